//! For each kind of resource: what to ask the host, and what the answer means.

use std::collections::BTreeSet;

use super::{Download, File, Resource, Unit, UnitGoal};
use crate::config::Lock;
use crate::event::Change;
use crate::host::{Observed, Queries};
use crate::local::sha256;

/// Longer files are named in a plan, but not shown.
const DIFF_LIMIT: usize = 256 * 1024;

impl Resource {
    pub(super) fn ask(&self, queries: &mut Queries) {
        match self {
            Self::File(file) => {
                let digest = file.shown().map(|_| sha256(&file.bytes));
                queries.files.insert(file.path.clone(), digest);
            }
            Self::Download(download) => {
                queries
                    .downloads
                    .insert(download.artifact.name().to_owned());
            }
            Self::Unit(unit) => {
                queries.units.insert(unit.name.clone());
            }
            Self::Module { name, .. } => {
                queries.modules.insert(name.clone());
            }
            Self::Sysctl { key, .. } => {
                queries.sysctls.insert(key.clone());
            }
            Self::Action(action) => queries.checks.extend(action.unless.clone()),
            Self::Problem(problem) => queries.checks.extend(problem.unless.clone()),
            Self::Task(task) => queries.checks.extend(task.unless()),
            Self::Absent { .. } | Self::Later(_) => {}
        }
    }
}

/// Compares resources in order, since an earlier change can make a later restart necessary.
pub(super) struct Comparison<'a> {
    seen: &'a Observed,
    lock: &'a Lock,
    owed_restarts: BTreeSet<String>,
}

impl<'a> Comparison<'a> {
    pub fn new(seen: &'a Observed, lock: &'a Lock) -> Self {
        Self {
            seen,
            lock,
            owed_restarts: seen.owed_restarts.clone(),
        }
    }

    /// Why the resource must be applied; nothing if it is right already.
    pub fn changes(&mut self, resource: &mut Resource) -> Vec<Change> {
        let seen = self.seen;
        let change = match resource {
            Resource::File(file) => self.file(file),
            Resource::Absent { path, restart } => {
                self.owed_restarts.extend(restart.clone());
                Some(Change::new(format!("remove {path}")))
            }
            Resource::Download(download) => self.download(download),
            Resource::Unit(unit) => self.unit(unit).map(Change::new),
            Resource::Module { name, load } => {
                let verb = if *load { "load" } else { "find" };
                (!seen.modules.contains(name))
                    .then(|| Change::new(format!("{verb} the module {name}")))
            }
            Resource::Sysctl { key, value } => match seen.sysctls.get(key) {
                Some(now) if now == value => None,
                Some(now) => Some(Change::new(format!("set {key} to {value} (it is {now})"))),
                None => Some(Change::new(format!("set {key} to {value}"))),
            },
            Resource::Action(action) => {
                let done = action.unless.as_ref().is_some_and(|c| seen.has_passed(c));
                (!done).then(|| Change::new(&action.summary))
            }
            Resource::Task(task) if task.unless().is_some_and(|c| seen.has_passed(&c)) => None,
            Resource::Task(task) => {
                self.owed_restarts.extend(task.restarts());
                return task.changes();
            }
            Resource::Later(text) => Some(Change::new(&*text)),
            Resource::Problem(_) => None,
        };
        change.into_iter().collect()
    }

    fn file(&mut self, file: &mut File) -> Option<Change> {
        let path = &file.path;
        let (verb, before) = match self.seen.files.get(path) {
            None => ("create", Some("")),
            Some(_) if file.keep_existing => return None,
            Some(now) if now.sha256 != sha256(&file.bytes) => ("update", now.text.as_deref()),
            Some(now) => {
                let (user, group) = file.owner.split_once(':').unwrap_or((&file.owner, ""));
                let owned = now.user.iter().any(|known| known == user)
                    && (group.is_empty() || now.group.iter().any(|known| known == group));
                file.restart.clear();
                return (!owned || now.mode != file.mode).then(|| {
                    Change::new(format!(
                        "set {path} to {} {:04o} (it is {}:{} {:04o})",
                        file.owner, file.mode, now.user[0], now.group[0], now.mode
                    ))
                });
            }
        };
        self.owed_restarts.extend(file.restart.clone());
        // A file that others may not read might hold a secret, whatever is replacing it.
        let private = self
            .seen
            .files
            .get(path)
            .is_some_and(|now| now.mode & 0o004 == 0);
        Some(match (before, file.shown()) {
            (Some(before), Some(after)) if !private => {
                Change::new(format!("{verb} {path}")).with_diff(before, after)
            }
            _ => Change::new(format!("{verb} {path} (content not shown)")),
        })
    }

    fn download(&mut self, download: &Download) -> Option<Change> {
        let (name, version) = (download.artifact.name(), &download.version);
        let pinned = self.lock.digest(download.artifact, version, download.arch);
        let why = match self.seen.downloads.get(name) {
            None => String::new(),
            Some(now) if now.version != version.to_string() => format!(" (it is {})", now.version),
            Some(now) if !now.intact => " (its files were altered)".to_owned(),
            Some(now) if pinned.is_some_and(|digest| digest != now.sha256) => {
                " (its digest is not the one in boot.lock)".to_owned()
            }
            Some(_) => return None,
        };
        self.owed_restarts.extend(download.restart.clone());
        Some(Change::new(format!("install {name} {version}{why}")))
    }

    fn unit(&mut self, unit: &mut Unit) -> Option<String> {
        let name = &unit.name;
        let now = self.seen.units.get(name).copied().unwrap_or_default();
        let owed = self.owed_restarts.remove(name) && now.active;
        let restart = if unit.reload { "reload" } else { "restart" };
        match unit.goal {
            UnitGoal::Stopped => {
                (now.active || now.enabled).then(|| format!("stop and disable {name}"))
            }
            UnitGoal::Running if !now.active && !now.enabled => {
                Some(format!("enable and start {name}"))
            }
            UnitGoal::Running if !now.active => Some(format!("start {name} (it is not running)")),
            _ if owed => Some(format!("{restart} {name} (its files changed)")),
            UnitGoal::Running if now.queued => {
                Some(format!("see that {name} stays up (it has just exited)"))
            }
            UnitGoal::Running | UnitGoal::Enabled if !now.enabled => Some(format!("enable {name}")),
            _ => None,
        }
    }
}

impl File {
    /// The content, if a plan may show it.
    pub fn shown(&self) -> Option<&str> {
        let showable = !self.secret && self.bytes.len() < DIFF_LIMIT;
        std::str::from_utf8(&self.bytes).ok().filter(|_| showable)
    }
}
