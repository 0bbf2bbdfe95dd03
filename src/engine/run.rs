//! What the hosts of one run share.

use std::sync::{Arc, Mutex, OnceLock};

use tokio::sync::{Semaphore, watch};
use tokio_util::sync::CancellationToken;

use super::head_start::HeadStart;
use super::{Api, Cluster, Machine, Node, Pins, View, proxy_env};
use crate::config::{ClusterPin, Lock};
use crate::error::{Error, Kind, Result};
use crate::host::{Facts, read_pki};
use crate::kube::{DnsPods, JoinTokens};
use crate::local::held;

pub struct Run {
    pub cluster: Cluster,
    pub api: Api,
    pub pins: Pins,
    pub tokens: JoinTokens,
    pub dns: DnsPods,
    /// etcd takes one new member at a time, and survives losing one at a time.
    pub control_plane_turn: tokio::sync::Mutex<()>,
    /// Every listed control plane, selected or not.
    pub control_planes: OnceLock<Vec<Arc<Machine>>>,
    /// `--parallel`.
    pub(super) slots: Semaphore,
    pub(super) head_start: HeadStart,
    view: Mutex<Arc<View>>,
    unfinished: watch::Sender<usize>,
    stop: CancellationToken,
    stop_reason: OnceLock<String>,
}

impl Run {
    /// `interrupt` is Ctrl-C.
    pub fn new(
        cluster: Cluster,
        view: View,
        api: Api,
        parallel: usize,
        interrupt: &CancellationToken,
    ) -> Self {
        Self {
            pins: Pins::new(cluster.lock.clone()),
            cluster,
            api,
            tokens: JoinTokens::default(),
            dns: DnsPods::default(),
            control_plane_turn: tokio::sync::Mutex::new(()),
            control_planes: OnceLock::new(),
            slots: Semaphore::new(parallel.clamp(1, Semaphore::MAX_PERMITS)),
            head_start: HeadStart::default(),
            view: Mutex::new(Arc::new(view)),
            unfinished: watch::Sender::new(0),
            stop: interrupt.child_token(),
            stop_reason: OnceLock::new(),
        }
    }

    pub fn view(&self) -> Arc<View> {
        held(&self.view).clone()
    }

    pub fn update_view(&self, change: impl FnOnce(&mut View)) {
        let mut view = held(&self.view);
        change(Arc::make_mut(&mut view));
    }

    /// Learns the cluster's PKI from a control plane that has begun to serve, records the CA in
    /// `boot.lock`, and lets the waiting hosts go on.
    pub async fn api_is_up(
        &self,
        machine: &Arc<Machine>,
        node: &Node,
        facts: &Facts,
    ) -> Result<()> {
        if !self.api.is_up() {
            let pki = read_pki(&machine.remote().await?).await?;
            self.update_view(|view| {
                for (name, bytes) in pki.files() {
                    view.pki.insert(name, bytes.to_vec());
                }
            });
            self.pin(true)?;
        }
        let config = &self.cluster.config;
        self.api.add(
            machine,
            Cluster::api_url(config, node.address),
            proxy_env(config, facts),
        );
        Ok(())
    }

    /// Writes `boot.lock`. Once the cluster has `served`, it names the CA, and from then on boot
    /// will not start the cluster anew.
    pub fn pin(&self, served: bool) -> Result<()> {
        let cluster = &self.cluster;
        let ca = self.view().pki.ca().filter(|_| served);
        Lock::edit(&cluster.folder, |lock| {
            lock.versions = Some(cluster.versions.clone());
            lock.addons = cluster.addon_pins();
            let pin = lock.cluster.get_or_insert_with(|| ClusterPin {
                id: cluster.id.clone(),
                ca_sha256: None,
                endpoint: None,
            });
            if let Some(ca) = ca {
                pin.ca_sha256.get_or_insert(ca.key_sha256);
                pin.endpoint = Some(cluster.endpoint.to_string());
            }
            Ok(())
        })
    }

    /// Asks every host to stop before its next step.
    pub fn stop(&self, reason: impl Into<String>) {
        if !self.stop.is_cancelled() {
            self.stop_reason.get_or_init(|| reason.into());
        }
        self.stop.cancel();
    }

    pub fn check_stop(&self) -> Result<()> {
        if self.stop.is_cancelled() {
            Err(self.stopped())
        } else {
            Ok(())
        }
    }

    fn stopped(&self) -> Error {
        let reason = self.stop_reason.get().map_or("interrupted", String::as_str);
        Error::new(Kind::Interrupted, reason)
    }

    /// Abandons `wait` if the run is stopped. Only for what is safe to abandon.
    pub async fn unless_stopped<T>(&self, wait: impl Future<Output = Result<T>>) -> Result<T> {
        let ended = self.stop.run_until_cancelled(wait).await;
        ended.unwrap_or_else(|| Err(self.stopped()))
    }

    /// Says how many hosts will call [`Self::host_done`].
    pub fn expect_hosts(&self, count: usize) {
        self.unfinished.send_replace(count);
    }

    pub fn host_done(&self) {
        self.unfinished
            .send_modify(|count| *count = count.saturating_sub(1));
    }

    /// Returns once the caller's host is the only one left.
    pub async fn others_done(&self) {
        let _ = self
            .unfinished
            .subscribe()
            .wait_for(|count| *count <= 1)
            .await;
    }
}
