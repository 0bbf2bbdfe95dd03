//! One thing that is wrong, with its evidence and its fix.

use std::fmt;

use serde::Serialize;

use crate::error::Error;

/// What was checked. Each can cause those after it, so this is the order of a diagnosis.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Check {
    Host,
    Disk,
    Clock,
    Certificate,
    Runtime,
    Kubelet,
    Unit,
    Port,
    EtcdAlarm,
    StaticPod,
    Etcd,
    Endpoint,
    Api,
    Node,
    PodNetwork,
    Image,
    Dns,
    Addon,
    Unfinished,
    Reboot,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
enum Severity {
    Problem,
    /// Nothing is failing yet.
    Warning,
}

#[derive(Debug, Clone, Serialize)]
pub(crate) struct Finding {
    pub check: Check,
    severity: Severity,
    /// `None` for the cluster as a whole.
    pub host: Option<String>,
    pub message: String,
    pub evidence: Vec<String>,
    pub fix: String,
    /// An earlier problem may well be its cause.
    pub symptom: bool,
}

impl Finding {
    pub fn problem(check: Check, message: impl Into<String>, fix: impl Into<String>) -> Self {
        Self {
            check,
            severity: Severity::Problem,
            host: None,
            message: message.into(),
            evidence: Vec::new(),
            fix: fix.into(),
            symptom: false,
        }
    }

    /// A check that could not run must not pass.
    pub fn unread(check: Check, what: &str, error: &Error) -> Self {
        Self::problem(
            check,
            format!("boot cannot check {what}"),
            "mend the cause, or try again",
        )
        .shown_by([error.to_string()])
    }

    pub fn warning_if(mut self, mild: bool) -> Self {
        if mild {
            self.severity = Severity::Warning;
        }
        self
    }

    pub fn on(mut self, host: &str) -> Self {
        self.host = Some(host.to_owned());
        self
    }

    /// Empty lines are dropped.
    pub fn shown_by(mut self, lines: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.evidence.extend(
            lines
                .into_iter()
                .map(Into::into)
                .filter(|line: &String| !line.is_empty()),
        );
        self
    }

    pub fn is_problem(&self) -> bool {
        self.severity == Severity::Problem
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.host
            .iter()
            .try_for_each(|host| write!(f, "{host}: "))?;
        f.write_str(&self.message)
    }
}

/// Puts problems before warnings and causes before symptoms, and marks the symptoms.
pub(crate) fn order(findings: &mut [Finding]) {
    findings.sort_by_key(|own| (own.severity, own.check));
    for at in 0..findings.len() {
        let own = &findings[at];
        let is_cause = |earlier: &Finding| {
            let is_related =
                earlier.host == own.host || earlier.host.is_none() || own.host.is_none();
            earlier.check < own.check && is_related
        };
        findings[at].symptom = own.is_problem() && findings[..at].iter().any(is_cause);
    }
}
