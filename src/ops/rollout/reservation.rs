//! Keeps other runs of boot, and kured, from taking nodes out of service while this run does.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use tokio::sync::OnceCell;
use tokio::time::{sleep, timeout};

use crate::engine::{DRAINED, Impact, Run};
use crate::error::{Error, Result};
use crate::ops::Env;
use crate::ops::fleet::Fleet;
use crate::steps::drain::is_cordoned_by_boot;

/// How long kured stays paused after boot is killed.
const KURED_LIFETIME: Duration = Duration::from_secs(30 * 60);
const KURED_RENEWAL: Duration = Duration::from_secs(5 * 60);
const LEASE_RENEWAL: Duration = Duration::from_secs(10);
/// A run ends even if the API has gone; both locks then end by themselves.
const RELEASE_LIMIT: Duration = Duration::from_secs(30);

pub(super) struct Reservation<'a> {
    env: &'a Env,
    run: &'a Run,
    fleet: &'a Fleet,
    /// The nodes that an earlier run left drained, and that this run does not take up.
    drained_elsewhere: OnceCell<Vec<String>>,
    has_lease: AtomicBool,
    kured_paused: OnceCell<bool>,
}

impl<'a> Reservation<'a> {
    pub fn new(env: &'a Env, run: &'a Run, fleet: &'a Fleet) -> Self {
        Self {
            env,
            run,
            fleet,
            drained_elsewhere: OnceCell::new(),
            has_lease: AtomicBool::new(false),
            kured_paused: OnceCell::new(),
        }
    }

    /// Returns how many workers this run may have out of service at once.
    pub async fn take(&self, impact: Impact) -> Result<usize> {
        let config = &self.run.cluster.config;
        let workers = config.hosts.len() - config.control_planes().count();
        let window = config.max_unavailable.of(workers);
        // Without the API nobody can drain a node, and this run may be what brings it back.
        if !self.run.api.is_up() {
            return Ok(window);
        }
        let elsewhere = self
            .drained_elsewhere
            .get_or_try_init(|| self.exclude_runs())
            .await?;
        let left = window.saturating_sub(elsewhere.len());
        let owed = (self.run.view().peers.iter()).any(|peer| peer.facts.owes(DRAINED));
        if left == 0 && impact == Impact::Drain && !owed && !self.fleet.workers.is_empty() {
            let names = elsewhere.join(", ");
            return Err(Error::failed(format!(
                "max_unavailable is {window}, and an earlier run left {names} drained"
            ))
            .with_hint("include those hosts in this run, remove dead ones with `boot node remove NAME --dead`, or raise max_unavailable"));
        }
        if impact >= Impact::Restart {
            self.kured_paused
                .get_or_try_init(|| self.pause_kured())
                .await?;
        }
        Ok(left.max(1))
    }

    async fn exclude_runs(&self) -> Result<Vec<String>> {
        let (run, holder) = (self.run, &self.fleet.access.holder);
        // A run that may change a control plane has them all locked, so no other is going on.
        if !self.fleet.control_planes.iter().any(|own| own.selected) {
            let report = |other: &str| {
                self.env
                    .notice(format!("waiting for {other} to finish with its workers"))
            };
            let kube = run.api.kube().await?;
            (kube.take_rollout_lease(&holder.run_id, &holder.description, holder.patience, report))
                .await?;
            self.has_lease.store(true, Ordering::Relaxed);
            run.look_at_nodes().await?;
        }
        let view = run.view();
        let is_ours = |name: &String| view.peer_named(name).is_some();
        let nodes = view.all_nodes();
        let drained = nodes.filter(|(name, node)| is_cordoned_by_boot(node) && !is_ours(name));
        Ok(drained.map(|(name, _)| name.clone()).collect())
    }

    async fn hold_kured(&self) -> Result<bool> {
        self.run
            .api
            .kube()
            .await?
            .hold_reboots(KURED_LIFETIME)
            .await
    }

    async fn pause_kured(&self) -> Result<bool> {
        let paused = self.hold_kured().await?;
        if paused {
            self.env.notice("paused kured");
        }
        Ok(paused)
    }

    /// Renews whatever `work` takes for as long as it runs, and then releases it.
    pub async fn during<T>(&self, work: impl Future<Output = T>) -> T {
        let ended = tokio::select! {
            ended = work => ended,
            (never, _) = async { tokio::join!(self.renew_lease(), self.renew_kured()) } => match never {},
        };
        let (api, run_id) = (&self.run.api, &self.fleet.access.holder.run_id);
        if self.kured_paused.get() == Some(&true) {
            let release = async { api.kube().await?.release_reboots().await };
            match timeout(RELEASE_LIMIT, release).await {
                Ok(Ok(())) => self.env.notice("resumed kured"),
                _ => self.env.warn(
                    "cannot resume kured",
                    Some("it resumes by itself within 30 minutes".to_owned()),
                ),
            }
        }
        if self.has_lease.load(Ordering::Relaxed) {
            let release = async { api.kube().await?.release_rollout_lease(run_id).await };
            let _ = timeout(RELEASE_LIMIT, release).await;
        }
        ended
    }

    async fn renew_lease(&self) -> std::convert::Infallible {
        let run_id = &self.fleet.access.holder.run_id;
        loop {
            sleep(LEASE_RENEWAL).await;
            let renew = async { self.run.api.kube().await?.renew_rollout_lease(run_id).await };
            if self.has_lease.load(Ordering::Relaxed) && renew.await == Ok(false) {
                self.has_lease.store(false, Ordering::Relaxed);
                self.run.stop("another run has taken over the workers");
            }
        }
    }

    async fn renew_kured(&self) {
        loop {
            sleep(KURED_RENEWAL).await;
            if self.kured_paused.get() == Some(&true) {
                // The API pauses during an upgrade, and the lock outlasts several tries.
                let _ = self.hold_kured().await;
            }
        }
    }
}
