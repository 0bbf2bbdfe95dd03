//! What a run reports. The engine only emits these; bars, lines, JSON and logs all read them.

use std::sync::Arc;

use serde::Serialize;

use crate::error::Error;

/// The field names are the `--output json` contract.
#[derive(Debug, Clone, Serialize)]
#[serde(tag = "event", rename_all = "kebab-case")]
pub enum Event {
    Started {
        hosts: Vec<String>,
        dry_run: bool,
    },
    Notice {
        host: Option<String>,
        message: String,
    },
    Warning {
        host: Option<String>,
        message: String,
        hint: Option<String>,
    },
    /// What a host is busy with or waiting for, until its next event.
    Activity {
        host: String,
        message: String,
    },
    /// What would change on a host. No steps means that it is up to date.
    Planned {
        host: String,
        steps: Vec<PlannedStep>,
    },
    StepStarted {
        host: String,
        step: String,
        changes: Vec<Change>,
    },
    /// Bytes of a download or upload.
    Progress {
        host: String,
        item: String,
        done: u64,
        total: Option<u64>,
    },
    /// A command that starts on a host, without any payload.
    Command {
        host: String,
        command: String,
    },
    Output {
        host: String,
        line: String,
    },
    StepFinished {
        host: String,
        step: String,
        seconds: f64,
    },
    /// A step that had work to do, and was left out.
    StepSkipped {
        host: String,
        step: String,
        reason: String,
    },
    HostFinished {
        host: String,
        changed: usize,
    },
    /// The host was left between steps: by Ctrl-C, `--max-failures`, or another host's failure.
    HostStopped {
        host: String,
        before: Option<String>,
        reason: String,
    },
    HostFailed {
        host: String,
        step: Option<String>,
        error: Error,
    },
    /// Always last, on failure too.
    Summary(Summary),
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct PlannedStep {
    pub step: String,
    pub changes: Vec<Change>,
}

/// One reason for a step to run.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Change {
    pub summary: String,
    /// A unified diff, without file headers. Never set for secret content.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub diff: Option<String>,
}

impl Change {
    pub fn new(summary: impl Into<String>) -> Self {
        Self {
            summary: summary.into(),
            diff: None,
        }
    }

    pub fn with_diff(mut self, before: &str, after: &str) -> Self {
        let diff = similar::TextDiff::from_lines(before, after);
        self.diff = Some(diff.unified_diff().to_string()).filter(|text| !text.is_empty());
        self
    }
}

#[derive(Debug, Clone, Default, Serialize)]
pub struct Summary {
    pub hosts: usize,
    /// Steps that changed something, or in a dry run would.
    pub changed: usize,
    /// Hosts that failed.
    pub failed: usize,
    pub failed_hosts: Vec<String>,
    pub stopped_hosts: Vec<String>,
    pub dry_run: bool,
    pub interrupted: bool,
    pub seconds: f64,
    /// The command that tries the failed and stopped hosts again.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retry: Option<String>,
    /// A failure of the run as a whole.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<Error>,
}

pub trait Sink: Send + Sync {
    fn emit(&self, event: Event);
}

pub type Events = Arc<dyn Sink>;

/// Emits events on behalf of one host.
#[derive(Clone)]
pub struct Reporter {
    pub host: String,
    pub events: Events,
}

impl Reporter {
    pub fn activity(&self, message: impl Into<String>) {
        self.events.emit(Event::Activity {
            host: self.host.clone(),
            message: message.into(),
        });
    }

    pub fn notice(&self, message: impl Into<String>) {
        self.events.emit(Event::Notice {
            host: Some(self.host.clone()),
            message: message.into(),
        });
    }

    pub fn warn(&self, message: impl Into<String>, hint: Option<String>) {
        self.events.emit(Event::Warning {
            host: Some(self.host.clone()),
            message: message.into(),
            hint,
        });
    }

    pub fn command(&self, command: impl Into<String>) {
        self.events.emit(Event::Command {
            host: self.host.clone(),
            command: command.into(),
        });
    }

    pub fn output(&self, line: impl Into<String>) {
        self.events.emit(Event::Output {
            host: self.host.clone(),
            line: line.into(),
        });
    }

    pub fn progress(&self, item: impl Into<String>, done: u64, total: Option<u64>) {
        self.events.emit(Event::Progress {
            host: self.host.clone(),
            item: item.into(),
            done,
            total,
        });
    }
}
