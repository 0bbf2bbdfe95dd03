//! The one error type: what failed, why, and what to do about it.

use std::fmt;

use serde::Serialize;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What a caller may conclude from an error.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    /// Bad usage or configuration, found before anything was touched.
    Usage,
    /// A host or step failed.
    Failed,
    /// A host did not answer, or its link dropped. Connecting again may help.
    Link,
    /// The user asked boot to stop.
    Interrupted,
}

/// Boxed, so that `Result` stays small.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[serde(transparent)]
pub struct Error(Box<Details>, #[serde(skip)] Aftermath);

/// What a failed step has left of its host.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Aftermath {
    Unknown,
    /// It serves as before, and the cause was its own, so other hosts may still be tried.
    Harmless,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Details {
    pub kind: Kind,
    pub message: String,
    /// Outermost first.
    pub causes: Vec<String>,
    /// The command that failed on a host.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub command: Option<String>,
    /// Lines shown as they are: the end of a command's output, or a place in a file.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub excerpt: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hint: Option<String>,
}

impl Error {
    pub fn new(kind: Kind, message: impl Into<String>) -> Self {
        let details = Details {
            kind,
            message: message.into(),
            causes: Vec::new(),
            command: None,
            excerpt: None,
            hint: None,
        };
        Self(Box::new(details), Aftermath::Unknown)
    }

    pub fn usage(message: impl Into<String>) -> Self {
        Self::new(Kind::Usage, message)
    }

    pub fn failed(message: impl Into<String>) -> Self {
        Self::new(Kind::Failed, message)
    }

    pub fn link(message: impl Into<String>) -> Self {
        Self::new(Kind::Link, message)
    }

    pub fn because(mut self, cause: impl fmt::Display) -> Self {
        self.0.causes.push(cause.to_string());
        self
    }

    pub fn with_hint(mut self, hint: impl Into<String>) -> Self {
        self.0.hint = Some(hint.into());
        self
    }

    /// Adds a hint unless a more specific one is there already.
    pub fn or_hint(mut self, hint: impl Into<String>) -> Self {
        self.0.hint.get_or_insert_with(|| hint.into());
        self
    }

    pub fn with_command(mut self, command: impl Into<String>) -> Self {
        self.0.command = Some(command.into());
        self
    }

    pub fn with_excerpt(mut self, excerpt: impl Into<String>) -> Self {
        self.0.excerpt = Some(excerpt.into()).filter(|text: &String| !text.trim().is_empty());
        self
    }

    pub fn with_kind(mut self, kind: Kind) -> Self {
        self.0.kind = kind;
        self
    }

    /// Puts `message` on top, and makes the present message its first cause.
    pub fn within(mut self, message: impl Into<String>) -> Self {
        let inner = std::mem::replace(&mut self.0.message, message.into());
        self.0.causes.insert(0, inner);
        self
    }

    pub(crate) fn harmless(self) -> Self {
        Self(self.0, Aftermath::Harmless)
    }

    pub(crate) fn is_harmless(&self) -> bool {
        self.1 == Aftermath::Harmless
    }

    pub fn exit_code(&self) -> u8 {
        match self.kind {
            Kind::Usage => 2,
            Kind::Failed | Kind::Link => 1,
            Kind::Interrupted => 130,
        }
    }
}

impl std::ops::Deref for Error {
    type Target = Details;

    fn deref(&self) -> &Details {
        &self.0
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)?;
        self.causes.iter().try_for_each(|c| write!(f, ": {c}"))
    }
}

impl std::error::Error for Error {}

/// Turns another library's error into the cause of one of ours.
pub trait Cause<T> {
    fn or_failed(self, message: impl Into<String>) -> Result<T>;
    fn or_usage(self, message: impl Into<String>) -> Result<T>;
}

impl<T, E: fmt::Display> Cause<T> for Result<T, E> {
    fn or_failed(self, message: impl Into<String>) -> Result<T> {
        self.map_err(|cause| Error::failed(message).because(cause))
    }

    fn or_usage(self, message: impl Into<String>) -> Result<T> {
        self.map_err(|cause| Error::usage(message).because(cause))
    }
}
