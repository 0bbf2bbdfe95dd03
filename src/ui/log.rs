//! A log file for each host.
//!
//! Lines wait in memory until the run changes something or fails, so that a run from cron with
//! nothing to do leaves no trace. From then on each is appended at once, to outlive a crash.

use std::collections::{HashMap, HashSet};
use std::fs::OpenOptions;
use std::io::{self, Write};
use std::mem;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use time::OffsetDateTime;
use time::macros::format_description;

use super::summary::Outcomes;
use super::text::{clean, hang};
use super::{failure, lines, log_folder};
use crate::error::{Error, Result};
use crate::event::{Change, Event};

/// The most that waits in memory for one host. Beyond it, the older half goes.
const WAITING_LIMIT: usize = 256 * 1024;
const NAME_LIMIT: usize = 120;
/// For what concerns no single host.
const RUN_FILE: &str = "_run.log";

pub struct Log {
    /// `None` if no log is wanted, or writing it failed.
    root: Option<PathBuf>,
    started: OffsetDateTime,
    folder: Option<PathBuf>,
    /// By host.
    names: HashMap<String, String>,
    /// In lower case, since some file systems ignore case.
    taken: HashSet<String>,
    /// By file name.
    waiting: HashMap<String, String>,
    outcomes: Outcomes,
}

impl Log {
    pub fn new(root: Option<PathBuf>) -> Self {
        Self {
            root,
            started: OffsetDateTime::now_utc(),
            folder: None,
            names: HashMap::new(),
            taken: HashSet::from([RUN_FILE.to_owned()]),
            waiting: HashMap::new(),
            outcomes: Outcomes::default(),
        }
    }

    /// Fails at most once, and does nothing afterwards.
    pub fn record(&mut self, event: &Event) -> Result<()> {
        let Some(root) = self.root.clone() else {
            return Ok(());
        };
        self.append(&root, event).map_err(|cause| {
            *self = Self::new(None);
            Error::failed(format!("cannot keep a log in {}", root.display()))
                .because(cause)
                .with_hint("the run goes on without one")
        })
    }

    /// This run's folder, once it exists.
    pub fn folder(&self) -> Option<&Path> {
        self.folder.as_deref()
    }

    pub fn file(&self, host: &str) -> Option<PathBuf> {
        Some(self.folder()?.join(self.names.get(host)?))
    }

    fn append(&mut self, root: &Path, event: &Event) -> io::Result<()> {
        self.outcomes.note(event);
        let name = lines::host(event).map_or_else(|| RUN_FILE.to_owned(), |host| self.name(host));
        let entry = stamp(&self.entry(event))?;
        let waiting = self.waiting.entry(name).or_default();
        waiting.push_str(&entry);
        if self.folder.is_none() && self.worth_keeping(event) {
            self.folder = Some(log_folder::create(root, self.started)?);
        }
        let Some(folder) = &self.folder else {
            self.waiting.values_mut().for_each(drop_oldest);
            return Ok(());
        };
        // Opened anew each time: a descriptor for each host would pass the usual limit of 256 or 1024.
        let mut options = OpenOptions::new();
        options.create(true).append(true).mode(0o600);
        for (name, text) in mem::take(&mut self.waiting) {
            options
                .open(folder.join(name))?
                .write_all(text.as_bytes())?;
        }
        Ok(())
    }

    fn worth_keeping(&self, event: &Event) -> bool {
        match event {
            Event::StepStarted { .. } | Event::HostFailed { .. } => true,
            // An error before any host was reached is all on the screen.
            Event::Summary(summary) if !self.names.is_empty() => {
                summary.error.is_some()
                    || summary.failed > 0
                    || (summary.changed > 0 && !summary.dry_run)
            }
            _ => false,
        }
    }

    fn name(&mut self, host: &str) -> String {
        if let Some(name) = self.names.get(host) {
            return name.clone();
        }
        let safe = host.chars().take(NAME_LIMIT).enumerate().map(|(index, c)| {
            let plain = c.is_ascii_alphanumeric() || (index > 0 && "-.@".contains(c));
            if plain { c } else { '_' }
        });
        let stem: String = safe.collect();
        let (mut name, mut number) = (format!("{stem}.log"), 1);
        while !self.taken.insert(name.to_lowercase()) {
            number += 1;
            name = format!("{stem}+{number}.log");
        }
        self.names.insert(host.to_owned(), name.clone());
        name
    }

    fn entry(&self, event: &Event) -> String {
        match event {
            Event::Started { hosts, dry_run } => {
                let kind = if *dry_run { "a dry run" } else { "a run" };
                let version = env!("CARGO_PKG_VERSION");
                format!("boot {version} starts {kind} on {}", hosts.join(", "))
            }
            Event::Warning { message, hint, .. } => {
                failure::warning(None, message, hint.as_deref())
            }
            Event::Planned { steps, .. } if steps.is_empty() => "planned: nothing".to_owned(),
            Event::Planned { steps, .. } => {
                let steps = steps
                    .iter()
                    .map(|s| format!("planned: {}{}\n", s.step, reasons(&s.changes)));
                steps.collect()
            }
            Event::StepStarted { step, changes, .. } => format!("{step}{}", reasons(changes)),
            Event::HostFailed { step, error, .. } => whole_error(step.as_deref(), error),
            Event::Summary(summary) => self.outcomes.render(summary, None, false),
            _ => lines::describe(event).unwrap_or_default(),
        }
    }
}

fn reasons(changes: &[Change]) -> String {
    let reasons = changes.iter().map(|change| {
        let diff = change
            .diff
            .iter()
            .map(|diff| format!("\n    {}", hang(diff, 4)));
        format!("\n  {}{}", change.summary, diff.collect::<String>())
    });
    reasons.collect()
}

/// With the command and output that the screen cuts short.
fn whole_error(step: Option<&str>, error: &Error) -> String {
    let failed = step
        .map(|step| format!("{step} failed: "))
        .unwrap_or_default();
    let mut lines = vec![format!("error: {failed}{error}")];
    lines.extend(
        error
            .command
            .iter()
            .map(|text| failure::field("command", text)),
    );
    lines.extend(
        error
            .excerpt
            .iter()
            .map(|text| format!("    {}", hang(text, 4))),
    );
    lines.extend(error.hint.iter().map(|text| failure::field("hint", text)));
    lines.join("\n")
}

fn stamp(text: &str) -> io::Result<String> {
    let format =
        format_description!("[year]-[month]-[day]T[hour]:[minute]:[second].[subsecond digits:3]Z");
    let now = OffsetDateTime::now_utc()
        .format(format)
        .map_err(io::Error::other)?;
    Ok(clean(text)
        .lines()
        .map(|line| format!("{now} {line}\n"))
        .collect())
}

fn drop_oldest(waiting: &mut String) {
    if waiting.len() > WAITING_LIMIT {
        let cut = waiting.floor_char_boundary(waiting.len() - WAITING_LIMIT / 2);
        let cut = waiting[cut..].find('\n').map_or(cut, |end| cut + end + 1);
        waiting.replace_range(..cut, "(earlier lines were dropped)\n");
    }
}
