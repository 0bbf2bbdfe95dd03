//! What every operation is given: the folder, the display, SSH settings and consent.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use secrecy::{ExposeSecret, SecretString};
use tokio_util::sync::CancellationToken;

use super::consent::{Consent, Disruption};
use crate::config::{Config, Folder};
use crate::engine::Access;
use crate::error::{Error, Kind, Result};
use crate::event::{Event, Events};
use crate::host::{Holder, Secrets};
use crate::pki::random_id;
use crate::ssh::{self, Connector, Destination, Learn, Prompter};

/// What every operation is given.
pub struct Env {
    pub folder: Folder,
    pub events: Events,
    pub prompter: Arc<dyn Prompter>,
    pub ssh: SshFlags,
    pub consent: Consent,
    /// Ctrl-C.
    pub interrupt: CancellationToken,
    /// One that records host keys and one that does not. A command that visits the hosts several
    /// times reuses them, and so asks for each password once.
    pub connectors: [OnceLock<Connector>; 2],
}

/// SSH settings from the command line, which win over `cluster.toml`.
#[derive(Clone, Default)]
pub struct SshFlags {
    pub overrides: Destination,
    pub sudo_password: Option<SecretString>,
    pub login_password: Option<SecretString>,
    pub strict_host_keys: bool,
    pub wait: Option<Duration>,
    pub lock_timeout: Duration,
}

impl Env {
    /// With `read_only`, not even a new host key is written down.
    pub fn access(&self, config: &Config, read_only: bool) -> Access {
        let mut options = ssh::Options::new(self.folder.known_hosts(), self.prompter.clone());
        options.defaults = Destination {
            host: String::new(),
            user: config.ssh.user.clone(),
            port: config.ssh.port,
            identity: config.ssh.identity.clone(),
            bastion: config.ssh.bastion.clone(),
        };
        options.config.clone_from(&config.ssh.config);
        options.learn = match (
            self.ssh.strict_host_keys || config.ssh.strict_host_keys,
            read_only,
        ) {
            (true, _) => Learn::Strict,
            (false, true) => Learn::Memory,
            (false, false) => Learn::Record,
        };
        options.sudo_password.clone_from(&self.ssh.sudo_password);
        options.login_password.clone_from(&self.ssh.login_password);
        let secrets = Secrets::default();
        let passwords = self
            .ssh
            .sudo_password
            .iter()
            .chain(&self.ssh.login_password);
        passwords.for_each(|password| secrets.add(password.expose_secret()));
        let connector = &self.connectors[usize::from(read_only)];
        Access {
            connector: connector.get_or_init(|| Connector::new(options)).clone(),
            overrides: self.ssh.overrides.clone(),
            events: self.events.clone(),
            secrets,
            holder: Holder {
                run_id: random_id(),
                description: who_we_are(),
                patience: self.ssh.lock_timeout,
            },
        }
    }

    /// Succeeds if the user agrees, or has agreed to this kind already.
    pub async fn consent(&self, kind: Disruption, question: &str) -> Result<()> {
        (self.unless_interrupted(self.consent.require(kind, question))).await
    }

    /// Succeeds if a flag allows this kind, or the user agrees now. Says whether it had to ask.
    pub(crate) async fn confirm(&self, kind: &str, question: &str) -> Result<bool> {
        (self.unless_interrupted(self.consent.confirm(kind, question))).await
    }

    pub fn notice(&self, message: impl Into<String>) {
        self.events.emit(Event::Notice {
            host: None,
            message: message.into(),
        });
    }

    pub fn warn(&self, message: impl Into<String>, hint: Option<String>) {
        self.events.emit(Event::Warning {
            host: None,
            message: message.into(),
            hint,
        });
    }

    /// Abandons `work` on Ctrl-C. Only for what changes nothing.
    pub async fn unless_interrupted<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let ended = self.interrupt.run_until_cancelled(work).await;
        ended.unwrap_or_else(|| {
            Err(Error::new(
                Kind::Interrupted,
                "interrupted before any change",
            ))
        })
    }
}

fn who_we_are() -> String {
    let user = std::env::var("USER").unwrap_or_else(|_| "someone".to_owned());
    let uname = std::process::Command::new("uname").arg("-n").output();
    let machine = uname.map(|output| output.stdout).unwrap_or_default();
    let since = humantime::format_rfc3339_seconds(std::time::SystemTime::now());
    format!(
        "{user} on {} (process {}, since {since})",
        String::from_utf8_lossy(&machine).trim(),
        std::process::id()
    )
}
