//! Asks before anything that destroys or disrupts.

use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use tokio::sync::Mutex;

use crate::error::{Cause, Error, Result};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Disruption {
    Restart,
    Upgrade,
    Remove,
    Reset,
    Restore,
}

impl Disruption {
    pub const ALL: [Self; 5] = [
        Self::Restart,
        Self::Upgrade,
        Self::Remove,
        Self::Reset,
        Self::Restore,
    ];
}

impl fmt::Display for Disruption {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Restart => "restart",
            Self::Upgrade => "upgrade",
            Self::Remove => "remove",
            Self::Reset => "reset",
            Self::Restore => "restore",
        })
    }
}

impl FromStr for Disruption {
    type Err = String;

    fn from_str(word: &str) -> Result<Self, String> {
        let names = Self::ALL.map(|kind| kind.to_string());
        let at = names
            .iter()
            .position(|name| name.eq_ignore_ascii_case(word.trim()));
        at.map(|at| Self::ALL[at])
            .ok_or_else(|| format!("the kinds are {}", names.join(", ")))
    }
}

/// Blocks until the user answers. `None` if there is no terminal.
type Ask = dyn Fn(&str) -> Option<bool> + Send + Sync;

/// Every word of `--allow`. The library's [`Disruption`] has the first five.
pub(crate) const KINDS: [&str; 9] = [
    "restart", "upgrade", "remove", "reset", "restore", "reboot", "prune", "rejoin", "rotate",
];

/// What the user has agreed to. Clones share it.
#[derive(Clone)]
pub struct Consent {
    given: Arc<Mutex<BTreeSet<String>>>,
    ask: Arc<Ask>,
}

impl Consent {
    pub fn new(
        given: &[Disruption],
        ask: impl Fn(&str) -> Option<bool> + Send + Sync + 'static,
    ) -> Self {
        Self::allowing(given, ask)
    }

    pub(crate) fn allowing(
        kinds: &[impl ToString],
        ask: impl Fn(&str) -> Option<bool> + Send + Sync + 'static,
    ) -> Self {
        Self {
            given: Arc::new(Mutex::new(kinds.iter().map(ToString::to_string).collect())),
            ask: Arc::new(ask),
        }
    }

    /// A yes also covers every later question of this kind.
    pub async fn require(&self, kind: Disruption, question: &str) -> Result<()> {
        // Held while asking, so that several callers get one question.
        let (mut given, kind) = (self.given.lock().await, kind.to_string());
        if !given.contains(&kind) {
            self.ask(&kind, question).await?;
            given.insert(kind);
        }
        Ok(())
    }

    /// A yes covers only the plan that was shown. Says whether it had to ask.
    pub(crate) async fn confirm(&self, kind: &str, question: &str) -> Result<bool> {
        // Held while asking, so that questions do not overlap on the terminal.
        let given = self.given.lock().await;
        if given.contains(kind) {
            return Ok(false);
        }
        self.ask(kind, question).await.map(|()| true)
    }

    async fn ask(&self, kind: &str, question: &str) -> Result<()> {
        let (ask, text) = (self.ask.clone(), question.to_owned());
        let answer = tokio::task::spawn_blocking(move || ask(&text)).await;
        match answer.or_failed("cannot ask on the terminal")? {
            Some(true) => Ok(()),
            Some(false) => Err(Error::usage(format!("the {kind} was declined"))),
            None => Err(Error::usage(format!(
                "this {kind} needs consent, and there is no terminal to ask on"
            ))
            .because(format!("boot would ask: {question}"))
            .with_hint(format!("to agree, add --yes or --allow {kind}"))),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};

    use super::*;

    #[tokio::test]
    async fn without_a_terminal_only_the_allowed_kinds_pass() {
        let consent = Consent::new(&[" Restart".parse().unwrap()], |_| None);
        consent.require(Disruption::Restart, "?").await.unwrap();
        let error = consent.require(Disruption::Reset, "?").await.unwrap_err();
        assert_eq!(error.exit_code(), 2);
        let hint = error.hint.as_deref();
        assert_eq!(hint, Some("to agree, add --yes or --allow reset"));
    }

    #[tokio::test]
    async fn a_yes_covers_its_own_kind_only() {
        static ASKED: AtomicUsize = AtomicUsize::new(0);
        let consent = Consent::new(&[], |_| Some(ASKED.fetch_add(1, Ordering::Relaxed) == 0));
        consent.require(Disruption::Remove, "?").await.unwrap();
        consent.require(Disruption::Remove, "?").await.unwrap();
        assert!(consent.require(Disruption::Reset, "?").await.is_err());
        assert_eq!(ASKED.load(Ordering::Relaxed), 2);
    }

    #[tokio::test]
    async fn a_yes_to_one_plan_does_not_cover_the_next() {
        static ASKED: AtomicUsize = AtomicUsize::new(0);
        let consent = Consent::new(&[], |_| Some(ASKED.fetch_add(1, Ordering::Relaxed) == 0));
        assert!(consent.confirm("restart", "?").await.unwrap());
        assert!(consent.confirm("restart", "?").await.is_err());
    }
}
