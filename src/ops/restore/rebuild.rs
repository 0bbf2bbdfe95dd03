//! Runs `apply` on the control planes as one step of a restore.

use std::sync::{Arc, Mutex};

use futures::future::join_all;

use crate::config::{Config, Source};
use crate::engine::Filter;
use crate::error::{Error, Kind, Result};
use crate::event::{Event, Events, Sink};
use crate::host::LockMode;
use crate::host::etcd::Archive;
use crate::local::held;
use crate::ops::Env;
use crate::ops::apply::{Request, apply};
use crate::ops::consent::Consent;
use crate::ops::fleet::Fleet;
use crate::steps::Playbooks;

/// Installs all that comes before kubeadm, and starts nothing.
pub async fn prepare(env: &Env, config: &Config, fleet: &Fleet) -> Result<()> {
    let playbooks = Playbooks::load(&[])?;
    let steps = playbooks.bootstrap.stages[0].steps.iter();
    let filter = Filter {
        only: steps.map(|step| step.name().to_owned()).collect(),
        // A control plane that is to join would wait for the API at this step.
        skip: vec!["pki.upload".to_owned()],
    };
    run(
        env,
        config,
        fleet,
        Request {
            filter,
            limit: vec!["control-plane".to_owned()],
            restoring: true,
            ..Request::default()
        },
    )
    .await?;
    // In the order that every run locks them.
    let mut planes = Vec::new();
    for plane in &fleet.control_planes {
        let key = plane
            .machine
            .remote()
            .await?
            .connection
            .peer()
            .fingerprint
            .clone();
        planes.push((key, &plane.machine));
    }
    planes.sort_by_key(|(key, machine)| (key.clone(), machine.label()));
    for (_, machine) in planes {
        machine.lock(LockMode::Exclusive).await?;
    }
    Ok(())
}

/// Leaves the members out: what is due on them may need a consent that a restore does not give.
pub async fn finish(env: &Env, config: &Config, fleet: &Fleet, hosts: Vec<String>) -> Result<()> {
    let request = Request {
        limit: hosts,
        ..Request::default()
    };
    run(env, config, fleet, request).await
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

async fn run(env: &Env, config: &Config, fleet: &Fleet, request: Request) -> Result<()> {
    // `apply` takes the locks for itself.
    join_all(
        fleet
            .control_planes
            .iter()
            .map(|plane| plane.machine.close()),
    )
    .await;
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
        consent: Consent::new(&[], |_| None),
        interrupt: env.interrupt.clone(),
    };
    let request = Request {
        parallel: fleet.control_planes.len(),
        ..request
    };
    Box::pin(apply(&env, config, &request)).await?;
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
