//! What the hosts of one run share.

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, OnceLock};

use tokio::sync::{Semaphore, watch};
use tokio_util::sync::CancellationToken;

use super::gathering::Gathering;
use super::head_start::HeadStart;
use super::schedule::{Options, Playbook};
use super::{Api, Cluster, Context, Duties, Filter, Machine, Node, Pins, Stop, View, proxy_env};
use crate::config::{ClusterPin, Config, Host, Lock, Runtime, RuntimeChoice};
use crate::error::Result;
use crate::event::Events;
use crate::host::{Facts, read_pki};
use crate::kube::{DnsPods, JoinTokens};
use crate::local::held;

const RECONNECTS: usize = 3;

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
    slots: Semaphore,
    pub(crate) head_start: HeadStart,
    pub(crate) gathering: Gathering,
    /// The settings for a host that keeps its own runtime, with `runtime = "any"`.
    external: OnceLock<Config>,
    /// A host has been disrupted since the view's Nodes were read.
    pub(super) nodes_are_old: AtomicBool,
    view: Mutex<Arc<View>>,
    unfinished: watch::Sender<usize>,
    pub(crate) stop: Stop,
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
            gathering: Gathering::default(),
            view: Mutex::new(Arc::new(view)),
            unfinished: watch::Sender::new(0),
            stop: Stop::new(interrupt),

            external: OnceLock::new(),
            nodes_are_old: AtomicBool::new(false),
        }
    }

    /// For the scheduler, in a run that changes hosts and has no limit on failures.
    pub(crate) fn options<'a>(
        &'a self,
        playbook: &'a Playbook,
        filter: &'a Filter,
        events: Events,
    ) -> Options<'a> {
        Options {
            playbook,
            filter,
            dry_run: false,
            max_failures: None,
            reconnects: RECONNECTS,
            slots: &self.slots,
            stop: &self.stop,
            events,
        }
    }

    /// The cluster's settings, as they apply to this host.
    pub(crate) fn config_for(&self, facts: &Facts) -> &Config {
        let config = &self.cluster.config;
        if self.cluster.policy().runtime != RuntimeChoice::Any || !facts.has_own_runtime() {
            return config;
        }
        self.external.get_or_init(|| Config {
            runtime: Runtime::External,
            ..config.clone()
        })
    }

    /// The context of a host that has no duties, for checks that come before the plans.
    pub(crate) fn context<'a>(
        &'a self,
        view: &'a View,
        host: &'a Host,
        node: &'a Node,
        facts: &'a Facts,
    ) -> Context<'a> {
        Context {
            cluster: &self.cluster,
            config: self.config_for(facts),
            view,
            host,
            node,
            facts,
            duties: Duties::default(),
        }
    }

    pub(crate) async fn look_at_nodes(&self) -> Result<()> {
        let nodes = self.api.nodes_by_name().await?;
        self.update_view(|view| view.nodes = Some(Arc::new(nodes)));
        Ok(())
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
            cluster.pin_versions(lock);
            let pin = lock.cluster.get_or_insert_with(|| ClusterPin {
                id: cluster.id.clone(),
                ca_sha256: None,
                endpoint: None,
            });
            if let Some(ca) = ca {
                pin.endpoint = Some(cluster.endpoint.to_string());
                lock.pin_ca(&ca.key_sha256);
            }
            Ok(())
        })
    }

    /// Asks every host to stop before its next step.
    pub fn stop(&self, reason: impl Into<String>) {
        self.stop.request(reason);
    }

    pub fn check_stop(&self) -> Result<()> {
        self.stop.check()
    }

    /// Abandons `wait` if the run is stopped. Only for what is safe to abandon.
    pub async fn unless_stopped<T>(&self, wait: impl Future<Output = Result<T>>) -> Result<T> {
        self.stop.or(wait).await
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
