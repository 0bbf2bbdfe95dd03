//! What this copy of the folder is known to have seen, which tells a revert from a stale copy.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{Read, Seek, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use time::OffsetDateTime;
use toml::{Table, Value};

use super::document::{FORMAT, SIZE_LIMIT};
use super::{Folder, Lock, Target, from_toml, range, target};
use crate::error::{Cause, Result};
use crate::local::{self, MIB};

const NOTES: &str = ".boot/seen.toml";
const MAX_REMOVALS: usize = 1000;
const MAX_COMMITS: usize = 1000;
const GIT_LIMIT: Duration = Duration::from_secs(10);
const GIT_OUTPUT_LIMIT: u64 = 256 * MIB;

pub(crate) struct Seen {
    notes: Notes,
    pinned: BTreeMap<String, String>,
    git: Git,
}

impl Seen {
    /// Reads `boot.lock` too, so call this before the run moves the add-ons' pins.
    pub(crate) fn load(folder: &Folder) -> Result<Self> {
        Ok(Self {
            notes: Notes::load(folder)?,
            pinned: Lock::load(folder)?.addons,
            git: Git(folder.root().to_owned()),
        })
    }

    /// Whether the folder has had the add-on that was first applied at `added`. May run git.
    pub(crate) fn had_addon(&self, name: &str, added: OffsetDateTime) -> bool {
        self.notes.addons.contains(name)
            || self.pinned.contains_key(name)
            || self.git.had_addon(name) == Some(true)
            || self.git.is_shallow_and_newer(added) == Some(true)
    }

    /// Whether the folder knows that the host was removed at `removed`. May run git.
    pub(crate) fn saw_removal(&self, label: &str, removed: OffsetDateTime) -> bool {
        let noted = self.notes.removed.get(label);
        noted.is_some_and(|at| *at >= removed.unix_timestamp())
            || self.git.changed_host(label, removed) == Some(true)
            || self.git.is_shallow_and_newer(removed) == Some(true)
    }

    /// Replaces the list of the add-ons that the folder has applied.
    pub(crate) fn note_addons(folder: &Folder, names: &[&str]) -> Result<()> {
        Notes::edit(folder, |notes| {
            notes.addons = names.iter().map(|&name| name.to_owned()).collect();
        })
    }

    /// `removed` must be the time that the cluster records.
    pub(crate) fn note_removal(
        folder: &Folder,
        label: &str,
        removed: OffsetDateTime,
    ) -> Result<()> {
        Notes::edit(folder, |notes| {
            let all = &mut notes.removed;
            all.insert(label.to_owned(), removed.unix_timestamp());
            let oldest = all.iter().min_by_key(|(_, at)| **at);
            if let Some((oldest, _)) = oldest.filter(|_| all.len() > MAX_REMOVALS) {
                all.remove(&oldest.clone());
            }
        })
    }
}

/// What runs in this very folder have done.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct Notes {
    format: u32,
    #[serde(default)]
    addons: BTreeSet<String>,
    /// Unix times, by the host's label.
    #[serde(default)]
    removed: BTreeMap<String, i64>,
}

impl Notes {
    fn load(folder: &Folder) -> Result<Self> {
        let Some(text) = local::read_text(&folder.root().join(NOTES), SIZE_LIMIT)? else {
            return Ok(Self::default());
        };
        from_toml(&text, NOTES).map_err(|error| {
            error.or_hint("delete it; boot may then ask before it prunes or joins")
        })
    }

    fn edit(folder: &Folder, change: impl FnOnce(&mut Self)) -> Result<()> {
        let _held = local::lock_folder(folder.root())?;
        let before = Self::load(folder)?;
        let mut after = before.clone();
        change(&mut after);
        if after == before {
            return Ok(());
        }
        after.format = FORMAT;
        let text = toml::to_string(&after).or_failed(format!("cannot write {NOTES}"))?;
        let path = folder.root().join(NOTES);
        // A line in the folder's own .gitignore would be a change to commit.
        local::write(&path.with_file_name(".gitignore"), "*\n", 0o600)?;
        local::write(&path, text, 0o600)
    }
}

/// The history of a folder. Each method gives `None` if git cannot tell.
struct Git(PathBuf);

impl Git {
    /// Whether any commit had the add-on enabled.
    fn had_addon(&self, name: &str) -> Option<bool> {
        let path = format!("addons/{name}");
        // Patches alone do not enable a built-in add-on.
        let patches = format!(":(exclude){path}/patches");
        let is_own = !self.commits(&["--", &path, &patches])?.is_empty();
        let commits = self.commits(&["--", "cluster.toml", &path])?;
        let names = commits
            .iter()
            .flat_map(|(_, id)| [format!("{id}:./cluster.toml"), format!("{id}:./{path}")]);
        Some(self.objects(names)?.chunks_exact(2).any(|pair| {
            let has_files = is_own && pair[1].is_some();
            parse(&pair[0]).is_some_and(|config| enables(&config, name, has_files))
        }))
    }

    /// Whether a commit since `since` added, dropped or edited the host.
    fn changed_host(&self, label: &str, since: OffsetDateTime) -> Option<bool> {
        let commits = self.commits(&["--no-merges", "--", "cluster.toml"])?;
        let names = commits
            .iter()
            .filter(|(time, _)| *time >= since.unix_timestamp())
            .flat_map(|(_, id)| {
                [
                    format!("{id}^:./cluster.toml"),
                    format!("{id}:./cluster.toml"),
                ]
            });
        Some(self.objects(names)?.chunks_exact(2).any(|pair| {
            // The first commit of a stale copy says nothing about any one host.
            let versions = parse(&pair[0]).zip(parse(&pair[1]));
            versions.is_some_and(|(old, new)| entry(&old, label) != entry(&new, label))
        }))
    }

    /// A shallow clone has no history to search, so only the age of its commit is left.
    fn is_shallow_and_newer(&self, event: OffsetDateTime) -> Option<bool> {
        if self.run(&["rev-parse", "--is-shallow-repository"], "")? != b"true\n" {
            return Some(false);
        }
        // The age of a repository says nothing about a folder that it does not track.
        self.run(&["cat-file", "-e", "HEAD:./cluster.toml"], "")?;
        let (time, _) = self.commits(&["--max-count=1", "--"])?.pop()?;
        Some(time > event.unix_timestamp())
    }

    /// The Unix times and ids of the newest commits that are reachable from HEAD.
    fn commits(&self, filter: &[&str]) -> Option<Vec<(i64, String)>> {
        let limit = format!("--max-count={MAX_COMMITS}");
        let args = ["rev-list", "--timestamp", "--full-history", &limit, "HEAD"];
        let output = String::from_utf8(self.run(&[&args, filter].concat(), "")?).ok()?;
        let commit = |line: &str| {
            let (time, id) = line.split_once(' ')?;
            Some((time.parse().ok()?, id.to_owned()))
        };
        output.lines().map(commit).collect()
    }

    /// The content of each `COMMIT:PATH` that exists, from one start of git.
    fn objects(&self, names: impl Iterator<Item = String>) -> Option<Vec<Option<Vec<u8>>>> {
        let input: String = names.map(|name| name + "\n").collect();
        let output = self.run(&["cat-file", "--batch=%(objectsize)"], &input)?;
        let (mut rest, mut objects) = (output.as_slice(), Vec::new());
        while let Some(end) = rest.iter().position(|byte| *byte == b'\n') {
            let size = str::from_utf8(&rest[..end]).ok()?.parse::<usize>();
            rest = &rest[end + 1..];
            objects.push(match size {
                Ok(size) => Some(rest.split_off(..size + 1)?[..size].to_vec()),
                Err(_) => None,
            });
        }
        Some(objects)
    }

    /// For plumbing commands only, since those start no hook, pager, filter or diff program.
    fn run(&self, args: &[&str], input: &str) -> Option<Vec<u8>> {
        // Unlike pipes, files cannot fill up and block either side.
        let (mut stdin, mut stdout) = (tempfile::tempfile().ok()?, tempfile::tempfile().ok()?);
        stdin.write_all(input.as_bytes()).ok()?;
        stdin.rewind().ok()?;
        let mut child = git(&self.0)
            .args(args)
            .stdin(stdin)
            .stdout(stdout.try_clone().ok()?)
            .stderr(Stdio::null())
            .spawn()
            .ok()?;
        let deadline = Instant::now() + GIT_LIMIT;
        while matches!(child.try_wait(), Ok(None)) && Instant::now() < deadline {
            sleep(Duration::from_millis(2));
        }
        child.kill().ok()?;
        child.wait().ok().filter(|status| status.success())?;
        let mut output = Vec::new();
        stdout.rewind().ok()?;
        let read = stdout.take(GIT_OUTPUT_LIMIT).read_to_end(&mut output);
        read.ok().map(|_| output)
    }
}

fn git(folder: &Path) -> Command {
    let mut command = Command::new("git");
    command.current_dir(folder);
    command.args(["--no-pager", "-c", "core.fsmonitor=false"]);
    // A partial clone would otherwise fetch what it lacks, and might ask for a password.
    command.env("GIT_NO_LAZY_FETCH", "1");
    command.env("GIT_ALLOW_PROTOCOL", "");
    // A git hook that runs boot passes these on, and they may name another repository.
    for name in ["GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE"] {
        command.env_remove(name);
    }
    command
}

/// An old `cluster.toml` is read as plain TOML, since it need not pass today's checks.
fn parse(file: &Option<Vec<u8>>) -> Option<Value> {
    let text = str::from_utf8(file.as_ref()?).ok()?;
    let table: Table = text.trim_start_matches('\u{feff}').parse().ok()?;
    Some(table.into())
}

/// Pod networks are left out, since they are never pruned whole.
fn enables(config: &Value, name: &str, has_files: bool) -> bool {
    let said = || config.get("addons")?.get(name)?.get("enabled")?.as_bool();
    let implied = name == "kured" && config.get("os_updates") == Some(&true.into());
    said().unwrap_or(has_files || implied)
}

/// The host's entry as if it stood alone, so that a change to the rest of its range is none to it.
fn entry(config: &Value, label: &str) -> Option<Value> {
    config.get("hosts")?.as_array()?.iter().find_map(|entry| {
        let is_it = |written: &String| match entry.get("name").and_then(Value::as_str) {
            Some(name) => name.eq_ignore_ascii_case(label),
            None => (written.parse::<Target>())
                .is_ok_and(|to| target::join(&to.host, to.port).eq_ignore_ascii_case(label)),
        };
        let target = entry.get("target")?;
        let patterns = target
            .as_array()
            .into_iter()
            .flatten()
            .chain([target])
            .filter_map(Value::as_str);
        let own = patterns
            .flat_map(|pattern| range::expand(pattern).unwrap_or_default())
            .find(is_it)?;
        let mut alone = entry.clone();
        alone["target"] = own.into();
        Some(alone)
    })
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::MetadataExt;

    use tempfile::TempDir;

    use super::*;

    /// A cluster folder one level down in a temporary folder.
    struct Checkout {
        dir: TempDir,
        folder: Folder,
    }

    fn at(second: i64) -> OffsetDateTime {
        OffsetDateTime::from_unix_timestamp(1_800_000_000 + second).unwrap()
    }

    fn hosts(targets: &[&str]) -> String {
        let entry = |target| format!("[[hosts]]\ntarget = \"{target}\"\n");
        targets.iter().map(entry).collect()
    }

    impl Checkout {
        fn plain() -> Self {
            let dir = tempfile::tempdir().unwrap();
            let folder = Folder::new(&dir.path().join("my cluster")).unwrap();
            Self { dir, folder }
        }

        fn tracked(config: &str) -> Self {
            let copy = Self::plain();
            copy.git(0, &["init"]);
            copy.commit(0, config);
            copy
        }

        fn git(&self, second: i64, args: &[&str]) -> String {
            let output = git(self.dir.path())
                .args(["-c", "user.name=test", "-c", "user.email=test@example.com"])
                .args(args)
                .env("GIT_CONFIG_GLOBAL", "/dev/null")
                .env("GIT_ALLOW_PROTOCOL", "file")
                .env(
                    "GIT_COMMITTER_DATE",
                    format!("{} +0000", at(second).unix_timestamp()),
                )
                .output()
                .unwrap();
            assert!(output.status.success(), "{output:?}");
            String::from_utf8(output.stdout).unwrap()
        }

        fn write(&self, path: &str, text: &str) {
            local::write(&self.folder.root().join(path), text, 0o644).unwrap();
        }

        fn commit(&self, second: i64, config: &str) {
            self.write("cluster.toml", config);
            self.git(second, &["add", "--all"]);
            self.git(second, &["commit", "--allow-empty", "--message=edit"]);
        }

        fn cloned(&self, depth: &str) -> Self {
            let (clone, url) = (
                Self::plain(),
                format!("file://{}", self.dir.path().display()),
            );
            clone.git(0, &["clone", "--depth", depth, &url, "."]);
            clone
        }

        fn had(&self, name: &str, second: i64) -> bool {
            Seen::load(&self.folder)
                .unwrap()
                .had_addon(name, at(second))
        }

        fn saw(&self, label: &str, second: i64) -> bool {
            Seen::load(&self.folder)
                .unwrap()
                .saw_removal(label, at(second))
        }
    }

    #[test]
    fn without_git_the_notes_and_pins_are_the_evidence() {
        let copy = Checkout::plain();
        copy.write("boot.lock", "format = 1\n[addons]\nkured = \"1.22.1\"\n");
        assert!(copy.had("kured", 5) && !copy.had("a", 5) && !copy.saw("w1", 5));
        Seen::note_addons(&copy.folder, &["a", "b"]).unwrap();
        Seen::note_removal(&copy.folder, "w1", at(5)).unwrap();
        assert!(copy.had("a", 5));
        Seen::note_addons(&copy.folder, &["b"]).unwrap();
        assert!(!copy.had("a", 5) && copy.had("b", 5));
        assert!(copy.saw("w1", 5) && !copy.saw("w1", 6) && !copy.saw("w2", 5));
    }

    #[test]
    fn notes_are_private_ignored_and_written_only_on_change() {
        let copy = Checkout::tracked("");
        let file = || fs::metadata(copy.folder.root().join(NOTES));
        Seen::note_addons(&copy.folder, &[]).unwrap();
        assert!(file().is_err());
        Seen::note_addons(&copy.folder, &["a", "b"]).unwrap();
        let first = file().unwrap();
        Seen::note_addons(&copy.folder, &["b", "a"]).unwrap();
        assert_eq!(file().unwrap().ino(), first.ino());
        assert_eq!(first.mode() & 0o777, 0o600);
        assert_eq!(copy.git(0, &["status", "--porcelain"]), "");
    }

    #[test]
    fn notes_of_format_1_are_read_and_bounded_and_newer_ones_refused() {
        let copy = Checkout::plain();
        let line = |n| format!("w{n} = {}\n", at(n).unix_timestamp());
        let full: String = (0..MAX_REMOVALS as i64).map(line).collect();
        copy.write(
            NOTES,
            &format!("format = 1\naddons = [\"a\"]\n[removed]\n{full}"),
        );
        Seen::note_removal(&copy.folder, "[::1]:22", at(5000)).unwrap();
        assert!(copy.had("a", 0) && copy.saw("[::1]:22", 5000));
        assert!(!copy.saw("w0", 0) && copy.saw("w1", 1));
        copy.write(NOTES, "format = 2\n");
        let error = Seen::note_addons(&copy.folder, &["a"]).unwrap_err();
        assert!(error.message.contains("has format 2"));
    }

    #[test]
    fn a_revert_has_had_the_add_on_and_an_older_commit_has_not() {
        let copy = Checkout::tracked("");
        copy.write("addons/banner/a.yaml", "x");
        copy.commit(
            10,
            "os_updates = true\n[addons.local-path]\nenabled = true\n",
        );
        copy.git(30, &["revert", "--no-edit", "HEAD"]);
        let had = || ["banner", "kured", "local-path", "ban"].map(|name| copy.had(name, 20));
        assert_eq!(had(), [true, true, true, false]);
        copy.git(40, &["checkout", "HEAD~2"]);
        copy.commit(40, "# unrelated\n");
        assert_eq!(had(), [false; 4]);
    }

    #[test]
    fn an_add_on_that_was_never_enabled_was_not_had() {
        let copy = Checkout::tracked("");
        copy.write("addons/banner/a.yaml", "x");
        copy.write("addons/local-path/patches/a.yaml", "x");
        copy.commit(10, "[addons.banner]\nenabled = false\n");
        assert!(!copy.had("banner", 20) && !copy.had("local-path", 20));
        copy.commit(30, "");
        assert!(copy.had("banner", 20));
    }

    #[test]
    fn only_a_later_change_to_the_host_itself_shows_its_removal() {
        let copy = Checkout::tracked(&hosts(&["w[1:3]"]));
        assert!(!copy.saw("w2", -1));
        copy.commit(20, &hosts(&["w1", "w[2:4]"]));
        copy.commit(21, "not TOML");
        copy.commit(22, &hosts(&["w[1:4]"]));
        assert!(!copy.saw("w2", 10));
        copy.commit(30, &hosts(&["w1", "w[3:4]"]));
        copy.commit(40, &hosts(&["w[1:4]"]));
        assert!(copy.saw("w2", 10) && copy.saw("w2", 35));
        assert!(!copy.saw("w2", 50) && !copy.saw("w3", 10));
    }

    #[test]
    fn a_host_is_found_by_its_label() {
        let text = hosts(&["root@W[1:2]:2222", "10.0.0.1"]) + "name = \"DB\"\n";
        let config = parse(&Some(text.into_bytes())).unwrap();
        let found = ["w2:2222", "db", "w2", "10.0.0.1"].map(|l| entry(&config, l).is_some());
        assert_eq!(found, [true, true, false, false]);
    }

    #[test]
    fn a_shallow_clone_has_seen_what_came_before_its_commit() {
        let origin = Checkout::tracked(&hosts(&["w1"]));
        origin.commit(10, &hosts(&["w1"]));
        origin.commit(20, &hosts(&["w1"]));
        assert!(!origin.had("a", 15) && !origin.saw("w1", 15));
        for depth in ["1", "2"] {
            let mut clone = origin.cloned(depth);
            assert!(clone.had("a", 15) && clone.saw("w1", 15));
            assert!(!clone.had("a", 25) && !clone.saw("w1", 25));
            clone.folder = Folder::new(&clone.dir.path().join("untracked")).unwrap();
            clone.write("cluster.toml", "");
            assert!(!clone.had("a", 15));
        }
    }
}
