//! The few kinds of thing that a step can declare.

use std::sync::Arc;

use async_trait::async_trait;
use semver::Version;

use super::{Machine, Node, Run};
use crate::error::Result;
use crate::event::Change;
use crate::host::{Facts, Remote, Script};
use crate::release::{Arch, Artifact};

#[derive(Clone)]
pub enum Resource {
    File(File),
    /// A file that boot wrote and no longer wants. Whatever it replaced is put back.
    Absent {
        path: String,
        restart: Vec<String>,
    },
    Download(Download),
    Unit(Unit),
    /// A kernel feature. Without `load`, it is enough that it could be loaded.
    Module {
        name: String,
        load: bool,
    },
    Sysctl {
        key: String,
        value: String,
    },
    Action(Action),
    Task(Arc<dyn Task>),
    /// Stands in a plan for something that a later look will know. The text says after what.
    Later(String),
    Problem(Problem),
}

#[derive(Clone)]
pub struct File {
    pub path: String,
    pub bytes: Arc<[u8]>,
    pub mode: u32,
    /// `user:group`, by name or number.
    pub owner: String,
    /// Keeps the content, old and new, out of plans.
    pub secret: bool,
    /// Only restores a missing file.
    pub keep_existing: bool,
    /// Units that must restart when the content changes. A later [`Unit`] does it.
    pub restart: Vec<String>,
}

#[derive(Clone)]
pub struct Download {
    pub artifact: Artifact,
    pub version: Version,
    pub arch: Arch,
    /// The program's path or, for an archive, the folder for its programs.
    pub path: &'static str,
    pub archive: bool,
    pub restart: Vec<String>,
}

#[derive(Clone)]
pub struct Unit {
    pub name: String,
    pub goal: UnitGoal,
    /// Reloads rather than restarts when its files change.
    pub reload: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum UnitGoal {
    /// Enabled and active.
    Running,
    /// Enabled. kubeadm reloads systemd and starts it.
    Enabled,
    /// Disabled and inactive.
    Stopped,
    /// Left as it is, but for a restart that its files call for.
    Current,
}

/// A command. It runs whenever it is declared, unless its guard succeeds.
#[derive(Clone)]
pub struct Action {
    pub summary: String,
    pub script: Script,
    /// Shell that changes nothing, and succeeds when there is nothing to do.
    pub unless: Option<String>,
    pub hint: Option<String>,
}

/// A reason not to touch a host, or a warning about it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Problem {
    /// What `--ignore-preflight-errors` accepts.
    pub name: String,
    pub message: String,
    pub fix: String,
    pub fatal: bool,
    /// Shell that changes nothing, and succeeds when the host does not have the problem.
    pub unless: Option<String>,
}

/// Work that needs more than one script on one host, such as the API or a fresh key.
/// A step declares a task only when there is something to do.
#[async_trait]
pub trait Task: Send + Sync {
    fn changes(&self) -> Vec<Change>;

    /// Shell that changes nothing, and succeeds when there is nothing to do after all.
    fn unless(&self) -> Option<String> {
        None
    }

    /// Units that the task will owe a restart.
    fn restarts(&self) -> Vec<String> {
        Vec::new()
    }

    /// Whether it is safe to abandon at any moment, so that Ctrl-C need not wait for it.
    fn only_waits(&self) -> bool {
        false
    }

    async fn run(&self, session: &Session<'_>) -> Result<()>;
}

/// What a task may use while it runs.
pub struct Session<'a> {
    pub run: &'a Run,
    pub machine: &'a Arc<Machine>,
    pub remote: Remote,
    pub node: &'a Node,
    /// From the look that this stage was planned on.
    pub facts: Arc<Facts>,
}

impl File {
    pub fn new(path: impl Into<String>, content: impl AsRef<[u8]>) -> Self {
        Self {
            path: path.into(),
            bytes: content.as_ref().into(),
            mode: 0o644,
            owner: "root:root".to_owned(),
            secret: false,
            keep_existing: false,
            restart: Vec::new(),
        }
    }

    pub fn mode(mut self, mode: u32) -> Self {
        self.mode = mode;
        self
    }

    /// Readable by root alone, and never shown.
    pub fn secret(mut self) -> Self {
        self.secret = true;
        self.mode(0o600)
    }

    pub fn restarts(mut self, unit: &str) -> Self {
        self.restart.push(unit.to_owned());
        self
    }
}

impl Unit {
    pub fn new(name: impl Into<String>, goal: UnitGoal) -> Self {
        Self {
            name: name.into(),
            goal,
            reload: false,
        }
    }
}

impl Action {
    pub fn new(summary: impl Into<String>, script: Script) -> Self {
        Self {
            summary: summary.into(),
            script,
            unless: None,
            hint: None,
        }
    }

    pub fn unless(mut self, check: impl Into<String>) -> Self {
        self.unless = Some(check.into());
        self
    }

    pub fn hint(mut self, hint: impl Into<String>) -> Self {
        self.hint = Some(hint.into());
        self
    }
}

impl Problem {
    pub fn error(name: &str, message: impl Into<String>, fix: impl Into<String>) -> Self {
        Self {
            name: name.to_owned(),
            message: message.into(),
            fix: fix.into(),
            fatal: true,
            unless: None,
        }
    }

    pub fn warning(name: &str, message: impl Into<String>, fix: impl Into<String>) -> Self {
        Self {
            fatal: false,
            ..Self::error(name, message, fix)
        }
    }

    pub fn unless(mut self, check: impl Into<String>) -> Self {
        self.unless = Some(check.into());
        self
    }
}

impl Resource {
    pub fn task(task: impl Task + 'static) -> Self {
        Self::Task(Arc::new(task))
    }
}

macro_rules! into_resource {
    ($($kind:ident),*) => {$(
        impl From<$kind> for Resource {
            fn from(resource: $kind) -> Self {
                Self::$kind(resource)
            }
        }
    )*};
}

into_resource!(File, Download, Unit, Action, Problem);
