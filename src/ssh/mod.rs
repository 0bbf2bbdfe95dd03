//! Root shells on hosts, over SSH. This is the only code that knows russh.
//!
//! [`Connector::connect`] goes through the files in this order: `route` asks `ssh -G` how to reach
//! the host, `dial` opens a byte stream, `session` shakes hands while `trust` checks the host's
//! key, `login` proves who we are, and `sudo` starts the loop in `root_shell`.

mod arguments;
mod channel;
mod connection;
mod connector;
mod destination;
mod dial;
mod keys;
mod known_hosts;
mod login;
mod process;
mod root_shell;
mod route;
mod secrets;
mod session;
mod ssh_config;
mod sudo;
mod trust;
mod wire;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

pub use connection::Connection;
pub use connector::Connector;
pub use destination::Destination;
pub use process::Process;
use secrecy::SecretString;

use crate::error::{Cause, Error, Result};

/// The usual value of [`Options::keepalive`].
pub const KEEPALIVE: Duration = Duration::from_secs(5);

/// What to do about a host whose key is not on record.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Learn {
    /// Trust it, and add it to the cluster folder's `known_hosts`.
    #[default]
    Record,
    /// Trust it for this run, and write nothing.
    Memory,
    /// Refuse it.
    Strict,
}

/// The way to the user.
pub trait Prompter: Send + Sync {
    /// Asks for a secret, and may block. Calls come one at a time. `None` if there is no terminal.
    fn secret(&self, prompt: &str) -> Option<SecretString>;
    /// Something the user should see, such as the fingerprint of a newly trusted key.
    fn notice(&self, host: &str, text: &str);
}

#[derive(Clone)]
pub struct Options {
    /// Fills what a [`Destination`] leaves out, and wins over ssh_config. Its `host` is unused.
    pub defaults: Destination,
    /// As `ssh -F`. `None` is the user's own.
    pub config: Option<PathBuf>,
    /// The cluster folder's file. The user's and the system's are read too, and never written.
    pub known_hosts: PathBuf,
    pub learn: Learn,
    /// If `None`, the prompter is asked once a host wants one.
    pub sudo_password: Option<SecretString>,
    /// If `None`, the prompter is asked once a host takes none of the keys.
    pub login_password: Option<SecretString>,
    /// How often to probe a quiet link. It is dead after three misses.
    pub keepalive: Duration,
    pub prompter: Arc<dyn Prompter>,
}

impl Options {
    pub fn new(known_hosts: impl Into<PathBuf>, prompter: Arc<dyn Prompter>) -> Self {
        Self {
            defaults: Destination::default(),
            config: None,
            known_hosts: known_hosts.into(),
            learn: Learn::default(),
            sudo_password: None,
            login_password: None,
            keepalive: KEEPALIVE,
            prompter,
        }
    }
}

/// Who is at the other end of a [`Connection`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Peer {
    /// After ssh_config.
    pub hostname: String,
    pub port: u16,
    pub user: String,
    /// Of the host's key, as `SHA256:…`.
    pub fingerprint: String,
    /// Whether it was reached with no bastion or ProxyCommand.
    pub direct: bool,
}

/// What a script printed, as lossy UTF-8, and how it ended.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Output {
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stream {
    Stdout,
    Stderr,
}

/// The result of [`Connector::forget_key`].
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Forgotten {
    pub removed: usize,
    /// Files that still hold a key for the host.
    pub elsewhere: Vec<PathBuf>,
}

/// Why one attempt to connect failed, in the terms that decide whether to make another.
#[derive(Clone, Debug)]
enum Setback {
    /// sshd said that it has too many logins in progress.
    Busy(Error),
    /// The other end hung up without a word, as an older sshd does when it is busy.
    HungUp(Error),
    /// No key was accepted. On a new machine, cloud-init may be about to install one.
    KeysRefused(Error),
    Other(Error),
}

impl Setback {
    fn within(self, message: String) -> Self {
        match self {
            Self::Busy(error) => Self::Busy(error.within(message)),
            Self::HungUp(error) => Self::HungUp(error.within(message)),
            Self::KeysRefused(error) => Self::KeysRefused(error.within(message)),
            Self::Other(error) => Self::Other(error.within(message)),
        }
    }

    fn into_error(self) -> Error {
        let (Self::Busy(error)
        | Self::HungUp(error)
        | Self::KeysRefused(error)
        | Self::Other(error)) = self;
        error
    }
}

impl From<std::process::Output> for Output {
    fn from(output: std::process::Output) -> Self {
        Self {
            status: output.status.code().unwrap_or(-1),
            stdout: String::from_utf8_lossy(&output.stdout).into_owned(),
            stderr: String::from_utf8_lossy(&output.stderr).into_owned(),
        }
    }
}

impl From<Error> for Setback {
    fn from(error: Error) -> Self {
        Self::Other(error)
    }
}

async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T> {
    let done = tokio::task::spawn_blocking(work).await;
    done.or_failed("a background task stopped")
}

/// The end of what a host said, without the control characters that would act on a terminal.
fn last_lines(text: &str) -> String {
    let lines = text.lines().rev().filter(|line| !line.trim().is_empty());
    let printable = |line: &str| line.chars().filter(|c| !c.is_control()).take(400).collect();
    let mut lines: Vec<String> = lines.take(10).map(printable).collect();
    lines.reverse();
    lines.join("\n")
}

fn spell(duration: Duration) -> String {
    let whole = Duration::new(duration.as_secs(), duration.subsec_millis() * 1_000_000);
    humantime::format_duration(whole).to_string()
}
