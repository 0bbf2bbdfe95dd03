//! How a host's part in a run failed.

use crate::error::Error;

pub struct Failure {
    pub step: Option<String>,
    pub error: Error,
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self { step: None, error }
    }
}

impl Failure {
    pub fn at(step: &str) -> impl FnOnce(Error) -> Self {
        let step = Some(step.to_owned());
        |error| Self { step, error }
    }
}
