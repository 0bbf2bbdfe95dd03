//! Runs a playbook on the control planes as one step of a restore, under the restore's own locks.

use std::sync::{Arc, Mutex};

use crate::config::{Config, Source};
use crate::engine::schedule::Playbook;
use crate::error::{Error, Kind, Result};
use crate::event::{Event, Events, Sink};
use crate::host::etcd::Archive;
use crate::local::held;
use crate::ops::Env;
use crate::ops::apply::{self, Request};
use crate::ops::consent::Consent;
use crate::ops::fleet::Fleet;
use crate::steps::playbooks;

/// Installs all that comes before kubeadm, and starts nothing.
pub async fn prepare(env: &Env, config: &Config, fleet: Fleet) -> Result<()> {
    let request = Request {
        limit: vec!["control-plane".to_owned()],
        restoring: true,
        ..Request::default()
    };
    run(env, config, &fleet, request, &playbooks::restore_prepare()?).await
}

/// Leaves the members out: what is due on them may need a consent that a restore does not give.
pub async fn finish(env: &Env, config: Config, fleet: Fleet, hosts: Vec<String>) -> Result<()> {
    let request = Request {
        limit: hosts,
        ..Request::default()
    };
    run(
        env,
        &config,
        &fleet,
        request,
        &playbooks::apply(&env.folder)?,
    )
    .await
}

/// `config`, with the archive's encryption keys in place of any in `[[files]]`, which may be newer.
pub fn with_keys_of(archive: &Archive, config: &Config) -> Config {
    let mut config = config.clone();
    let path = archive.about.encryption_path.as_ref();
    for entry in (config.files.iter_mut()).filter(|entry| Some(&entry.path) == path) {
        if let Some(keys) = &archive.encryption {
            entry.source = Source::Inline(String::from_utf8_lossy(keys).into_owned());
            (entry.encoding, entry.template, entry.secret) = (None, false, true);
        }
    }
    config
}

async fn run(
    env: &Env,
    config: &Config,
    fleet: &Fleet,
    request: Request,
    playbook: &Playbook,
) -> Result<()> {
    let inner = Arc::new(Inner {
        next: env.events.clone(),
        failure: Mutex::default(),
    });
    let env = Env {
        connectors: env.connectors.clone(),
        folder: env.folder.clone(),
        events: inner.clone(),
        prompter: env.prompter.clone(),
        ssh: env.ssh.clone(),
        // The user agreed to a restore, and not to whatever else `cluster.toml` may ask for.
        // The archive may date from when one of these control planes had been removed.
        consent: Consent::allowing(&["rejoin"], |_| None),
        interrupt: env.interrupt.clone(),
    };
    let request = Request {
        parallel: fleet.control_planes.len(),
        ..request
    };
    let scope = apply::Scope {
        held: Some(fleet),
        ..apply::Scope::default()
    };
    Box::pin(apply::run(&env, config, &request, playbook, scope)).await?;
    let failure = held(&inner.failure).take();
    failure.map_or(Ok(()), Err)
}

/// Shows the inner run's steps as activity, and keeps its first failure.
struct Inner {
    next: Events,
    failure: Mutex<Option<Error>>,
}

impl Sink for Inner {
    fn emit(&self, event: Event) {
        let mut failure = held(&self.failure);
        let none_failed = failure
            .as_ref()
            .is_none_or(|error| error.kind == Kind::Interrupted);
        match event {
            Event::HostFailed { host, step, error } if none_failed => {
                *failure = Some(error.within(format!(
                    "{host}: {} failed",
                    step.as_deref().unwrap_or("apply")
                )));
            }
            Event::HostStopped { reason, .. } if failure.is_none() => {
                *failure = Some(Error::new(Kind::Interrupted, reason));
            }
            Event::StepStarted { host, step, .. } => self.next.emit(Event::Activity {
                host,
                message: step,
            }),
            Event::Notice { .. }
            | Event::Warning { .. }
            | Event::Progress { .. }
            | Event::Command { .. }
            | Event::Output { .. } => self.next.emit(event),
            _ => {}
        }
    }
}
