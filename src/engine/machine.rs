//! One host for the length of a run: its connection, its lock and the latest look at it.

use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use tokio::sync::Mutex;

use crate::config::Host;
use crate::error::{Error, Result};
use crate::event::{Events, Reporter};
use crate::host::{Facts, Holder, HostLock, LockMode, Remote, Script, Secrets};
use crate::kube::Kube;
use crate::ssh::{Connector, Destination};

const RECONNECT_LIMIT: Duration = Duration::from_secs(90);
const SETTLE_LIMIT: Duration = Duration::from_secs(20 * 60);

/// What all of a run's machines share.
#[derive(Clone)]
pub struct Access {
    pub connector: Connector,
    /// Settings from flags, which win over each host's own.
    pub overrides: Destination,
    pub events: Events,
    pub secrets: Secrets,
    pub holder: Holder,
}

pub struct Machine {
    pub host: Host,
    pub report: Reporter,
    access: Access,
    link: Mutex<Link>,
}

#[derive(Default)]
struct Link {
    remote: Option<Remote>,
    kube: Option<Kube>,
    mode: Option<LockMode>,
    lock: Option<HostLock>,
    reconnected: bool,
}

impl Access {
    pub fn destination(&self, host: &Host) -> Destination {
        let flags = self.overrides.clone();
        Destination {
            host: host.target.host.clone(),
            user: host.target.user.clone().or(flags.user),
            port: host.target.port.or(flags.port),
            identity: flags.identity.or(host.identity.clone()),
            bastion: flags.bastion.or(host.bastion.clone()),
        }
    }
}

impl Machine {
    pub fn new(host: &Host, access: &Access) -> Arc<Self> {
        Arc::new(Self {
            host: host.clone(),
            report: Reporter {
                host: host.label(),
                events: access.events.clone(),
            },
            access: access.clone(),
            link: Mutex::default(),
        })
    }

    /// Another host, reached in the same way.
    pub(crate) fn beside(&self, host: &Host) -> Arc<Self> {
        Self::new(host, &self.access)
    }

    pub fn label(&self) -> &str {
        &self.report.host
    }

    /// Connects unless the link is up, and takes again any lock that a dropped link held.
    pub async fn connect(&self, wait: Duration) -> Result<Remote> {
        let mut link = self.link.lock().await;
        if let Some(remote) = link.remote.as_ref().filter(|r| !r.connection.is_closed()) {
            return Ok(remote.clone());
        }
        self.report.activity("connecting");
        let destination = self.access.destination(&self.host);
        let remote = Remote {
            connection: (self.access.connector.connect(&destination, wait).boxed()).await?,
            report: self.report.clone(),
            secrets: self.access.secrets.clone(),
        };
        if let Some(mode) = link.mode {
            link.lock = Some(
                HostLock::take(&remote, mode, &self.access.holder)
                    .boxed()
                    .await?,
            );
        }
        link.kube = None;
        link.reconnected = link.remote.is_some();
        link.remote = Some(remote.clone());
        Ok(remote)
    }

    /// The live connection, or a new one if it dropped.
    pub async fn remote(&self) -> Result<Remote> {
        self.connect(RECONNECT_LIMIT).await
    }

    pub fn is_connected(&self) -> bool {
        // Whoever holds the link for more than an instant is connecting.
        let link = self.link.try_lock();
        link.is_ok_and(|link| {
            link.remote
                .as_ref()
                .is_some_and(|r| !r.connection.is_closed())
        })
    }

    /// Whether the link, and so the lock, has held since the first look.
    pub async fn kept_its_lock(&self) -> bool {
        let link = self.link.lock().await;
        let live = link
            .remote
            .as_ref()
            .is_some_and(|remote| !remote.connection.is_closed());
        live && !link.reconnected
    }

    pub async fn lock(&self, mode: LockMode) -> Result<()> {
        let remote = self.remote().await?;
        let lock = HostLock::take(&remote, mode, &self.access.holder).await?;
        let mut link = self.link.lock().await;
        (link.mode, link.lock) = (Some(mode), Some(lock));
        Ok(())
    }

    /// Probes the host. A run that holds its lock first waits for whatever is still changing it.
    pub async fn look(&self) -> Result<Arc<Facts>> {
        let remote = self.remote().await?;
        let facts = remote.facts().await?;
        let starting = facts.unit("cloud-final").queued;
        if !(facts.busy || starting) || self.link.lock().await.mode.is_none() {
            return Ok(Arc::new(facts));
        }
        let (what, command) = if facts.busy {
            (
                "a command that an earlier run began",
                "flock -s /run/boot/job.lock true",
            )
        } else {
            (
                "cloud-init",
                "while systemctl list-jobs | grep -q cloud-final; do sleep 1; done",
            )
        };
        self.report.notice(format!("waiting for {what} to finish"));
        let waited = remote
            .read(&Script::line(command).within(SETTLE_LIMIT))
            .await;
        waited.map_err(|error: Error| error.within(format!("gave up waiting for {what}")))?;
        Ok(Arc::new(remote.facts().await?))
    }

    /// kubectl on this host, against `server`. All callers share one node watcher.
    pub async fn kube(&self, server: &str, helm_env: &[(String, String)]) -> Result<Kube> {
        let remote = self.remote().await?;
        let make =
            || Kube::on_host(remote.connection, server.to_owned()).with_helm_env(helm_env.to_vec());
        Ok(self.link.lock().await.kube.get_or_insert_with(make).clone())
    }

    /// Releases the lock and hangs up.
    pub async fn close(&self) {
        let link = std::mem::take(&mut *self.link.lock().await);
        drop(link.lock);
        if let Some(remote) = link.remote {
            remote.connection.close().await;
        }
    }
}
