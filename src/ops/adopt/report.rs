//! What adoption found: obstacles, which stop it, and notes, which the user should know.

use crate::error::{Error, Result};

#[derive(Default)]
pub(super) struct Report {
    obstacles: Vec<String>,
    pub notes: Vec<String>,
}

impl Report {
    pub fn refuse(&mut self, obstacle: impl Into<String>) {
        self.obstacles.push(obstacle.into());
    }

    pub fn note(&mut self, note: impl Into<String>) {
        self.notes.push(note.into());
    }

    /// Turns a failure into an obstacle, so that the others are still looked for.
    pub fn take<T>(&mut self, subject: &str, result: Result<T>) -> Option<T> {
        result
            .map_err(|error| self.refuse(format!("{subject}: {error}")))
            .ok()
    }

    /// Fails with every obstacle so far.
    pub fn check(&self) -> Result<()> {
        match self.obstacles.is_empty() {
            true => Ok(()),
            false => Err(self.refusal()),
        }
    }

    pub fn refusal(&self) -> Error {
        let refusal = Error::failed("boot cannot adopt this cluster")
            .with_hint("nothing was written; mend these, then run the same command again");
        self.obstacles.iter().fold(refusal, Error::because)
    }
}
