//! The second probe: the present state of exactly what the steps declared.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write as _;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;

use super::facts::{UnitState, parse_units};
use super::sections::Sections;
use crate::error::Result;
use crate::local::sha256;
use crate::shell::{emit, join, quote};

/// As long as `sh/unit.sh` watches a unit that has been exiting.
const SETTLE_SECONDS: u64 = 10;

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Queries {
    /// By path. With the wanted digest, a file that differs is read too.
    pub files: BTreeMap<String, Option<String>>,
    pub units: BTreeSet<String>,
    pub downloads: BTreeSet<String>,
    pub sysctls: BTreeSet<String>,
    pub modules: BTreeSet<String>,
    /// Scripts that succeed when there is nothing to do.
    pub checks: BTreeSet<String>,
}

#[derive(Debug, Clone, Default)]
pub struct Observed {
    pub files: BTreeMap<String, FileState>,
    pub units: BTreeMap<String, UnitState>,
    /// Units whose files changed since they last started.
    pub owed_restarts: BTreeSet<String>,
    pub downloads: BTreeMap<String, Installed>,
    pub sysctls: BTreeMap<String, String>,
    pub modules: BTreeSet<String>,
    /// The digests of the checks that succeeded.
    pub passed: BTreeSet<String>,
}

#[derive(Debug, Clone, Default)]
pub struct FileState {
    pub sha256: String,
    pub mode: u32,
    /// The name and the number of each.
    pub user: [String; 2],
    pub group: [String; 2],
    pub text: Option<String>,
}

#[derive(Debug, Clone)]
pub struct Installed {
    pub version: String,
    pub sha256: String,
    pub intact: bool,
}

impl Queries {
    pub(super) fn script(&self) -> String {
        let mut script = include_str!("sh/observe.sh").to_owned();
        let mut call = |line: String| {
            let _ = writeln!(script, "{line}");
        };
        if !self.files.is_empty() {
            call(format!("see_files {}", join(self.files.keys())));
        }
        for (path, digest) in &self.files {
            if let Some(digest) = digest {
                call(format!("see_content {} {digest}", quote(path)));
            }
        }
        if !self.units.is_empty() {
            call(format!("see_units {}", join(&self.units)));
        }
        for name in &self.downloads {
            call(format!("see_download {}", quote(name)));
        }
        if !self.sysctls.is_empty() {
            let paths = self.sysctls.iter().map(|key| sysctl_path(key));
            call(format!("see_sysctls {}", join(paths)));
        }
        for name in &self.modules {
            call(format!("see_module {}", quote(name)));
        }
        for check in &self.checks {
            call(format!("{} | see_check {}", emit(check), sha256(check)));
        }
        script + "section end\n"
    }

    pub(super) fn parse(&self, output: &str) -> Result<Observed> {
        let sections = Sections::whole(output)?;
        let mut files: BTreeMap<String, FileState> =
            sections.lines("stat").filter_map(parse_stat).collect();
        for (digest, path) in sections.lines("sums").filter_map(|l| l.split_once("  ")) {
            files.entry(path.to_owned()).or_default().sha256 = digest.to_owned();
        }
        for (path, encoded) in sections.of_kind("content") {
            let bytes = STANDARD.decode(encoded).unwrap_or_default();
            files.entry(path.to_owned()).or_default().text = String::from_utf8(bytes).ok();
        }
        let names = |kind: &str| sections.of_kind(kind).map(|(n, _)| n.to_owned()).collect();
        let (units, uptime) = (sections.text("units"), sections.text("uptime").parse().ok());
        let blocks = units.split("\n\n").filter(|block| !block.is_empty());
        let states = parse_units(units)
            .zip(blocks)
            .map(|((_, state), block)| UnitState {
                queued: state.active && is_restarting(block, uptime).unwrap_or(false),
                ..state
            });
        let sysctl = |key: &String| {
            let prefix = format!("{}:", sysctl_path(key));
            let mut lines = sections.lines("sysctls");
            let value = lines.find_map(|line| line.strip_prefix(&prefix))?;
            Some((key.clone(), value.to_owned()))
        };
        Ok(Observed {
            files,
            units: self.units.iter().cloned().zip(states).collect(),
            owed_restarts: sections.lines("restart").map(str::to_owned).collect(),
            downloads: (sections.of_kind("download"))
                .filter_map(|(name, line)| Some((name.to_owned(), parse_installed(line)?)))
                .collect(),
            sysctls: self.sysctls.iter().filter_map(sysctl).collect(),
            modules: names("module"),
            passed: names("check"),
        })
    }
}

impl Observed {
    pub fn has_passed(&self, check: &str) -> bool {
        self.passed.contains(&sha256(check))
    }
}

/// A parameter's file under `/proc/sys`. As for sysctl, `/` in a key stands for a dot in a name.
pub fn sysctl_path(key: &str) -> String {
    let parts: Vec<String> = key.split('.').map(|part| part.replace('/', ".")).collect();
    parts.join("/")
}

/// Whether systemd has just started the unit again after an exit. One that keeps exiting is active
/// for a moment each time.
fn is_restarting(block: &str, uptime: Option<u64>) -> Option<bool> {
    let number = |key: &str| {
        let value = block.lines().find_map(|line| line.strip_prefix(key));
        value?.parse::<u64>().ok()
    };
    let since = number("ActiveEnterTimestampMonotonic=")? / 1_000_000;
    Some(number("NRestarts=")? > 0 && uptime?.checked_sub(since)? < SETTLE_SECONDS)
}

fn parse_stat(line: &str) -> Option<(String, FileState)> {
    let words: Vec<String> = line.splitn(6, ' ').map(str::to_owned).collect();
    let [mode, user, group, uid, gid, path] = <[String; 6]>::try_from(words).ok()?;
    let state = FileState {
        mode: u32::from_str_radix(&mode, 8).ok()?,
        user: [user, uid],
        group: [group, gid],
        ..FileState::default()
    };
    Some((path, state))
}

fn parse_installed(line: &str) -> Option<Installed> {
    let mut words = line.split(' ');
    Some(Installed {
        version: words.next()?.to_owned(),
        sha256: words.next()?.to_owned(),
        intact: words.next()? == "intact",
    })
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    #[test]
    fn a_unit_that_has_just_restarted_by_itself_has_not_finished_starting() {
        let queries = Queries {
            units: ["kubelet".to_owned()].into(),
            ..Queries::default()
        };
        let queued = |restarts: u32, uptime: u32| {
            let output = format!(
                "\n== units\nActiveState=active\nNRestarts={restarts}\n\
                 ActiveEnterTimestampMonotonic=100000000\n\n== uptime\n{uptime}\n\n== end\n"
            );
            queries.parse(&output).unwrap().units["kubelet"].queued
        };
        assert!(queued(3, 102));
        assert!(!queued(0, 102) && !queued(3, 160));
    }

    #[test]
    fn a_real_shell_reports_files_with_awkward_names_and_checks() {
        let folder = tempfile::tempdir().unwrap();
        let path = |name: &str| folder.path().join(name).display().to_string();
        let (same, edited) = (path("it's  $HOME *"), path("back\\slash"));
        std::fs::write(&same, "one\n").unwrap();
        std::fs::write(&edited, "two\n== end\n").unwrap();
        let wanted = Some(sha256("one\n"));
        let queries = Queries {
            files: [&same, &edited, &path("missing")]
                .map(|path| (path.clone(), wanted.clone()))
                .into(),
            checks: ["echo noise".to_owned(), "exit 3".to_owned()].into(),
            sysctls: ["kernel.pid_max".to_owned()].into(),
            ..Queries::default()
        };

        let script = queries.script();
        let output = Command::new("sh").args(["-c", &script]).output().unwrap();
        let seen = (queries.parse(&String::from_utf8_lossy(&output.stdout))).unwrap();

        assert_eq!(seen.files.len(), 2);
        assert_eq!(Some(&seen.files[&same].sha256), wanted.as_ref());
        assert_eq!(seen.files[&same].text, None);
        assert_eq!(seen.files[&edited].text.as_deref(), Some("two\n== end\n"));
        let pid_max = std::fs::read_to_string("/proc/sys/kernel/pid_max").unwrap();
        assert_eq!(seen.sysctls["kernel.pid_max"], pid_max.trim());
        assert!(seen.has_passed("echo noise") && !seen.has_passed("exit 3"));
    }
}
