//! Connects to the hosts of a run, locks them and looks at them.

use std::sync::Arc;
use std::time::Duration;

use futures::future::{BoxFuture, Shared, join_all};
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use tokio::sync::{Semaphore, watch};
use tokio_util::task::AbortOnDropHandle;

use super::membership::Identity;
use super::{Env, hosted_plane};
use crate::config::{Config, Lock, Role};
use crate::engine::{Access, Machine, Node, Peer};
use crate::error::{Cause, Kind, Result};
use crate::host::{Facts, LockMode};
use crate::pki::Store;

/// How long a new machine gets for sshd to come up, unless the user says.
const NEW_HOST_WAIT: Duration = Duration::from_secs(45);
/// Checks between hosts wait for more workers only while they keep arriving this often.
const STRAGGLER_GRACE: Duration = Duration::from_secs(3);
/// Bounds the workstation's processes and handshakes, whatever the fleet's size.
const LOOKS_AT_ONCE: usize = 128;

#[derive(Clone)]
pub struct Found {
    pub facts: Arc<Facts>,
    pub node: Node,
}

#[derive(Clone)]
pub struct ControlPlane {
    pub machine: Arc<Machine>,
    pub selected: bool,
    /// An error if it is unreachable, or is not this cluster's to use.
    pub found: Result<Found>,
}

#[derive(Clone)]
pub struct Worker {
    pub machine: Arc<Machine>,
    /// Goes on in the background, so that no host waits for a slow one.
    look: Shared<BoxFuture<'static, Result<Found>>>,
}

/// Every listed control plane, and the selected workers.
#[derive(Clone)]
pub struct Fleet {
    pub access: Access,
    pub control_planes: Vec<ControlPlane>,
    pub workers: Vec<Worker>,
    /// Read once the control planes were locked, since an earlier run may have just changed them.
    pub lock: Lock,
    pub saved_pki: Store,
    /// The keys that a restore starts blank control planes with. They need not be in the folder.
    pub restored_pki: Option<Store>,
    pub identity: Identity,
}

impl Fleet {
    /// For a command that only asks the control planes, and takes no lock.
    pub(super) async fn control_planes_only(env: &Env, config: &Config) -> Result<Self> {
        Self::survey(env, config, &env.access(config, true), &[], false).await
    }

    /// `selected` indexes `config.hosts`. A run that is `changing` hosts takes their locks.
    pub async fn survey(
        env: &Env,
        config: &Config,
        access: &Access,
        selected: &[usize],
        changing: bool,
    ) -> Result<Self> {
        let explicit_wait = env.ssh.wait.or(config.ssh.wait);
        let wait = explicit_wait.unwrap_or(if changing {
            NEW_HOST_WAIT
        } else {
            Duration::ZERO
        });
        let (locked, workers_may_lock) = watch::channel(false);
        let (shared_config, slots) = (
            Arc::new(config.clone()),
            Arc::new(Semaphore::new(LOOKS_AT_ONCE)),
        );
        let hosts = selected.iter().map(|index| &config.hosts[*index]);
        let workers = hosts.filter(|host| host.role == Role::Worker).map(|host| {
            let machine = Machine::new(host, access);
            let (own, config, slots) = (machine.clone(), shared_config.clone(), slots.clone());
            let mut may_lock = workers_may_lock.clone();
            let task = AbortOnDropHandle::new(tokio::spawn(async move {
                let slot = slots.acquire().await;
                own.connect(wait).await?;
                drop(slot);
                if changing {
                    may_lock
                        .wait_for(|locked| *locked)
                        .await
                        .or_failed("the run ended")?;
                    own.lock(LockMode::Exclusive).await?;
                }
                look(&config, &own).await
            }));
            let look = task.map(|joined| joined.or_failed("looking at the host failed")?);
            Worker {
                machine,
                look: look.boxed().shared(),
            }
        });
        let workers: Vec<Worker> = workers.collect();

        // An outage should be reported, not waited for: only a host that may be new gets time.
        let exists = Lock::load(&env.folder)?
            .cluster
            .is_some_and(|pin| pin.ca_sha256.is_some());
        let may_be_new =
            |chosen: bool| !exists || chosen && (explicit_wait.is_some() || selected.len() == 1);
        let listed = config
            .hosts
            .iter()
            .enumerate()
            .filter(|(_, host)| host.role == Role::ControlPlane);
        let mut reached = join_all(listed.map(|(index, host)| async move {
            let (machine, chosen) = (Machine::new(host, access), selected.contains(&index));
            let remote = machine
                .connect(if may_be_new(chosen) {
                    wait
                } else {
                    Duration::ZERO
                })
                .await;
            (
                machine,
                chosen,
                remote.map(|remote| remote.connection.peer().fingerprint.clone()),
            )
        }))
        .await;
        if changing {
            let exclusive = reached.iter().any(|(_, chosen, _)| *chosen);
            let mode = if exclusive {
                LockMode::Exclusive
            } else {
                LockMode::Shared
            };
            // Host keys give every workstation the same order, whatever it calls the hosts.
            let mut in_order: Vec<_> = reached.iter_mut().filter(|(.., key)| key.is_ok()).collect();
            in_order
                .sort_by_key(|(machine, _, key)| (key.clone().ok(), machine.label().to_owned()));
            for (machine, _, key) in in_order {
                match machine.lock(mode).await {
                    Err(error) if error.kind == Kind::Link => *key = Err(error),
                    taken => taken.map_err(|error| {
                        error.within(format!("cannot lock {}", machine.label()))
                    })?,
                }
            }
        }
        locked.send_replace(true);

        let reached = reached.into_iter();
        let reached = reached.map(|(machine, selected, key)| (machine, selected, key.map(drop)));
        Self::assemble(env, config, access, reached.collect(), workers).await
    }

    /// A survey that Ctrl-C ends. Unless it is a dry run, it takes the locks.
    pub async fn reach(
        env: &Env,
        config: &Config,
        selected: &[usize],
        dry_run: bool,
    ) -> Result<Self> {
        let access = env.access(config, dry_run);
        (env.unless_interrupted(Self::survey(env, config, &access, selected, !dry_run))).await
    }

    /// The same hosts as they are now, over the same links and under the same locks.
    pub async fn look_again(&self, env: &Env, config: &Config) -> Result<Self> {
        let planes = self.control_planes.iter();
        let planes = planes.map(|own| {
            (
                own.machine.clone(),
                own.selected,
                own.found.clone().map(drop),
            )
        });
        let workers = self.workers.iter().map(|worker| {
            let (earlier, machine, config) =
                (worker.look.clone(), worker.machine.clone(), config.clone());
            let again = async move {
                earlier.await?;
                look(&config, &machine).await
            };
            Worker {
                machine: worker.machine.clone(),
                look: again.boxed().shared(),
            }
        });
        let fleet = Self::assemble(
            env,
            config,
            &self.access,
            planes.collect(),
            workers.collect(),
        )
        .await?;
        Ok(Self {
            restored_pki: self.restored_pki.clone(),
            ..fleet
        })
    }

    /// With only the control planes that have these labels selected.
    pub fn selecting(mut self, labels: &[String]) -> Self {
        for plane in &mut self.control_planes {
            plane.selected = labels.iter().any(|label| label == plane.machine.label());
        }
        self
    }

    /// Looks at each control plane that was reached. The flag says whether it is selected.
    async fn assemble(
        env: &Env,
        config: &Config,
        access: &Access,
        planes: Vec<(Arc<Machine>, bool, Result<()>)>,
        workers: Vec<Worker>,
    ) -> Result<Self> {
        let looks = planes
            .into_iter()
            .map(|(machine, selected, reached)| async move {
                let found = async {
                    reached?;
                    look(config, &machine).await
                }
                .await;
                ControlPlane {
                    machine,
                    selected,
                    found,
                }
            });
        let mut control_planes = join_all(looks).await;
        let (lock, saved_pki) = (Lock::load(&env.folder)?, Store::load(&env.folder.pki())?);
        let identity = hosted_plane::identity(config, &lock, &saved_pki).await?;
        for plane in &mut control_planes {
            let admit = |found: Found| {
                identity
                    .check(Role::ControlPlane, &found.facts)
                    .map(|()| found)
            };
            plane.found = plane.found.clone().and_then(admit);
        }
        Ok(Self {
            access: access.clone(),
            control_planes,
            workers,
            lock,
            saved_pki,
            restored_pki: None,
            identity,
        })
    }

    /// The control planes that have joined this cluster, those that serve first.
    pub fn members(&self) -> Vec<(&ControlPlane, &Found)> {
        let found = self
            .control_planes
            .iter()
            .filter_map(|plane| Some((plane, plane.found.as_ref().ok()?)));
        let mut members: Vec<_> = found.filter(|(_, found)| found.facts.is_member()).collect();
        members.sort_by_key(|(plane, found)| (!found.facts.api_ready, !plane.selected));
        members
    }

    /// The selected hosts, control planes first.
    pub fn selected(&self) -> impl Iterator<Item = &Arc<Machine>> {
        let planes = self.control_planes.iter().filter(|plane| plane.selected);
        (planes.map(|plane| &plane.machine)).chain(self.workers.iter().map(|own| &own.machine))
    }

    pub async fn worker(&self, worker: &Worker) -> Result<Found> {
        let found = worker.look.clone().await?;
        self.identity.check(Role::Worker, &found.facts)?;
        Ok(found)
    }

    /// The hosts that have answered, once all have or the rest are slow.
    pub async fn gather(&self) -> Vec<Arc<Peer>> {
        let mut pending: FuturesUnordered<_> = self
            .workers
            .iter()
            .map(|worker| worker.look.clone())
            .collect();
        // With a hosted control plane, some worker must carry the cluster-wide steps.
        while self.control_planes.is_empty() && pending.next().await.is_some_and(|own| own.is_err())
        {
        }
        while let Ok(Some(_)) = tokio::time::timeout(STRAGGLER_GRACE, pending.next()).await {}
        let planes = self
            .control_planes
            .iter()
            .map(|plane| (&plane.machine, Some(&plane.found)));
        let workers = self
            .workers
            .iter()
            .map(|worker| (&worker.machine, worker.look.peek()));
        let answered = planes
            .chain(workers)
            .filter_map(|(machine, found)| Some(found?.as_ref().ok()?.peer(machine)));
        answered.collect()
    }

    /// Releases the locks at once, rather than when the hosts notice that boot has gone.
    pub async fn close(self) {
        let planes = self.control_planes.into_iter().map(|plane| plane.machine);
        let machines: Vec<Arc<Machine>> = planes
            .chain(self.workers.into_iter().map(|w| w.machine))
            .collect();
        let closed = join_all(machines.iter().map(|machine| machine.close()));
        let _ = tokio::time::timeout(Duration::from_secs(2), closed).await;
    }
}

impl ControlPlane {
    pub fn is_member(&self) -> bool {
        (self.found.as_ref()).is_ok_and(|found| found.facts.is_member())
    }
}

impl Worker {
    /// False until it has answered.
    pub fn is_known_member(&self) -> bool {
        matches!(self.look.peek(), Some(Ok(found)) if found.facts.is_member())
    }
}

impl Found {
    pub fn peer(&self, machine: &Machine) -> Arc<Peer> {
        Arc::new(Peer {
            label: machine.label().to_owned(),
            node: self.node.clone(),
            facts: self.facts.clone(),
        })
    }
}

async fn look(config: &Config, machine: &Machine) -> Result<Found> {
    let facts = machine.look().await?;
    let reached_at = machine
        .remote()
        .await?
        .connection
        .peer()
        .hostname
        .parse()
        .ok();
    let node = Node::choose(config, &machine.host, &facts, reached_at)?;
    Ok(Found { facts, node })
}
