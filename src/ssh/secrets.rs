//! Asks the user for secrets, and keeps a wrong password from being tried on every host.

use std::sync::Arc;

use secrecy::{ExposeSecret, SecretString};
use tokio::sync::{Mutex, MutexGuard};

use super::{Prompter, blocking};
use crate::error::{Error, Result};

/// Lets one question through at a time.
pub struct Terminal {
    prompter: Arc<dyn Prompter>,
    turn: Arc<Mutex<()>>,
}

impl Terminal {
    pub fn new(prompter: Arc<dyn Prompter>) -> Self {
        let turn = Arc::default();
        Self { prompter, turn }
    }

    pub async fn ask(&self, prompt: String) -> Option<SecretString> {
        let turn = self.turn.clone().lock_owned().await;
        let prompter = self.prompter.clone();
        // The question outlives a caller that gives up, so it holds the turn itself.
        let ask = move || (prompter.secret(&prompt), turn);
        blocking(ask).await.ok()?.0
    }
}

enum State {
    Unasked,
    Unavailable,
    Untried(SecretString),
    Good(SecretString),
    RefusedBy(String),
}

/// A password for all hosts. Until one has accepted it, hosts take turns, because a mistyped
/// password sent to many at once would lock the account.
pub struct Password {
    what: &'static str,
    state: Mutex<State>,
}

/// Permission to send the password once. Dropping it passes the turn on, with no verdict.
pub struct Attempt<'a> {
    pub secret: SecretString,
    trial: Option<MutexGuard<'a, State>>,
}

impl Password {
    pub fn new(what: &'static str, given: Option<SecretString>) -> Self {
        let state = Mutex::new(given.map_or(State::Unasked, State::Untried));
        Self { what, state }
    }

    pub fn is_proven(&self) -> bool {
        let state = self.state.try_lock();
        state.is_ok_and(|state| matches!(*state, State::Good(_)))
    }

    /// `None` if there is no password and no terminal to ask on.
    pub async fn attempt(&self, terminal: &Terminal, user: &str) -> Result<Option<Attempt<'_>>> {
        let what = self.what;
        let mut state = self.state.lock().await;
        if matches!(*state, State::Unasked) {
            let answer = terminal.ask(format!("{what} for {user}: ")).await;
            *state = answer.map_or(State::Unavailable, State::Untried);
        }
        let (secret, proven) = match &*state {
            State::Unasked | State::Unavailable => return Ok(None),
            State::Untried(secret) => (secret, false),
            State::Good(secret) => (secret, true),
            State::RefusedBy(host) => {
                return Err(Error::failed(format!("the {what} is wrong"))
                    .because(format!(
                        "{host} refused it, so it was sent to no other host"
                    ))
                    .with_hint("run the command again with the right password"));
            }
        };
        // A variable filled from a file keeps the file's line ending.
        let secret = secret.expose_secret().trim_end_matches(['\r', '\n']);
        if secret.contains(['\r', '\n', '\0']) {
            return Err(Error::failed(format!("the {what} has more than one line")));
        }
        let secret = secret.into();
        let trial = (!proven).then_some(state);
        Ok(Some(Attempt { secret, trial }))
    }
}

impl Attempt<'_> {
    pub fn accepted(self) {
        if let Some(mut state) = self.trial {
            *state = State::Good(self.secret);
        }
    }

    pub fn refused(self, host: &str) {
        if let Some(mut state) = self.trial {
            *state = State::RefusedBy(host.to_owned());
        }
    }
}
