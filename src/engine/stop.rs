//! Tells the hosts of a run to stop, and why.

use std::sync::OnceLock;

use tokio_util::sync::CancellationToken;

use crate::error::{Error, Kind, Result};

pub(crate) struct Stop {
    token: CancellationToken,
    reason: OnceLock<String>,
}

impl Stop {
    /// `interrupt` is Ctrl-C.
    pub fn new(interrupt: &CancellationToken) -> Self {
        Self {
            token: interrupt.child_token(),
            reason: OnceLock::new(),
        }
    }

    /// Asks every host to stop before its next step. The first reason stands.
    pub fn request(&self, reason: impl Into<String>) {
        if !self.token.is_cancelled() {
            self.reason.get_or_init(|| reason.into());
        }
        self.token.cancel();
    }

    pub fn check(&self) -> Result<()> {
        match self.token.is_cancelled() {
            true => Err(self.error()),
            false => Ok(()),
        }
    }

    /// Abandons `wait` if the run is stopped. Only for what is safe to abandon.
    pub async fn or<T>(&self, wait: impl Future<Output = Result<T>>) -> Result<T> {
        let ended = self.token.run_until_cancelled(wait).await;
        ended.unwrap_or_else(|| Err(self.error()))
    }

    fn error(&self) -> Error {
        let reason = self.reason.get().map_or("interrupted", String::as_str);
        Error::new(Kind::Interrupted, reason)
    }
}
