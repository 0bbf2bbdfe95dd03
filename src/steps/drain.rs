//! Takes a node out of service for a change that its pods must not see, and brings it back.
//! The scheduler keeps these steps only around such a change.

use std::time::Duration;

use k8s_openapi::api::core::v1::Node;
use serde_json::json;

use super::diagnosis::explained;
use super::reconfigure::COMPONENTS;
use super::upgrade::STAGED;
use super::{adopted, api, pending};
use crate::engine::schedule::Bracket;
use crate::engine::{BuiltinTask, Context, DRAINED, Definition, Resource, Session};
use crate::error::{Error, Kind, Result};
use crate::event::Change;
use crate::host::{Script, etcd};
use crate::kube::{Kube, is_ready, node_info};
use crate::wait;

pub(super) const DRAIN: (&str, &str) = (
    "node.drain",
    "Cordons and drains a node for an upgrade, a reboot or another change that needs it",
);
pub(super) const UNCORDON: (&str, &str) = (
    "node.uncordon",
    "Waits for a drained node to be healthy, and uncordons it if boot cordoned it",
);

pub(super) const STEPS: &[Definition] = &[
    Definition::new(DRAIN.0, DRAIN.1, drain).bracket(Bracket::Drain),
    Definition::new(UNCORDON.0, UNCORDON.1, uncordon).bracket(Bracket::Uncordon),
];

/// Set in the same request as the cordon, so that no run mistakes an administrator's for its own.
const CORDONED: &str = "boot.cordoned-for-upgrade";
const READY_LIMIT: Duration = Duration::from_secs(300);
/// Starts the error of a drain after which the node serves as before.
pub const BLOCKED: &str = "the node keeps its kubelet and runtime, and is back in service";

pub(super) fn drain(context: &Context) -> Result<Vec<Resource>> {
    Ok(Vec::from_iter(
        context.member().map(|_| Resource::task(Drain)),
    ))
}

pub(super) fn uncordon(context: &Context) -> Result<Vec<Resource>> {
    let task = context.member().map(|record| {
        // An adopted host's own kubelet may be of an earlier patch.
        let version = (context.facts.in_force.versions.contains_key("kubelet")
            || !adopted::was_adopted(context.facts))
        .then(|| format!("v{}", record.kubernetes));
        Uncordon(Health::of(context, version))
    });
    Ok(Vec::from_iter(task.map(Resource::task)))
}

/// The wait that comes before an uncordon, at whichever version the kubelet has.
pub(super) fn await_health(context: &Context) -> Resource {
    Resource::task(Health::of(context, None))
}

/// Whether some run of boot has cordoned the node, and not yet put it back in service.
pub(crate) fn is_cordoned_by_boot(node: &Node) -> bool {
    let cordoned = node.spec.as_ref().and_then(|spec| spec.unschedulable);
    let annotations = node.metadata.annotations.as_ref();
    cordoned == Some(true) && annotations.is_some_and(|all| all.contains_key(CORDONED))
}

struct Drain;

impl BuiltinTask for Drain {
    fn changes(&self) -> Vec<Change> {
        vec![Change::new("cordon and drain the node")]
    }

    async fn run(&self, session: &Session<'_>) -> Result<()> {
        let (run, name, marker) = (session.run, &session.node.name, pending(DRAINED));
        let kube = api::reach(session).await?;
        let mark = Script::line(format!(": | boot_write {marker} 600"));
        session.remote.run(&mark).await?;
        let spec = node(&kube, name).await?.spec.unwrap_or_default();
        if spec.unschedulable != Some(true) {
            set_cordon(&kube, name, true).await?;
        }
        session.remote.report.activity("draining");
        let drained = kube.drain(name, run.cluster.config.drain_timeout);
        let Err(error) = run.unless_stopped(drained).await else {
            return Ok(());
        };
        // An earlier run may have left the node half changed.
        if error.kind == Kind::Link || session.facts.owes(DRAINED) {
            return Err(error);
        }
        release(&kube, name).await?;
        let unmark = Script::line(format!("rm -f {marker}"));
        session.remote.run(&unmark).await?;
        Err(error.within(BLOCKED).harmless())
    }
}

struct Uncordon(Health);

impl BuiltinTask for Uncordon {
    fn changes(&self) -> Vec<Change> {
        vec![Change::new(
            "wait for the node, and uncordon it if boot cordoned it",
        )]
    }

    async fn run(&self, session: &Session<'_>) -> Result<()> {
        let kube = session.run.unless_stopped(self.0.reached(session)).await?;
        release(&kube, &session.node.name).await?;
        let done = format!("rm -rf --one-file-system {STAGED} {}", pending(DRAINED));
        session.remote.run(&Script::line(done)).await
    }
}

struct Health {
    /// The kubelet's, as the Node reports it.
    version: Option<String>,
    network: bool,
    etcd: bool,
}

impl BuiltinTask for Health {
    fn changes(&self) -> Vec<Change> {
        vec![Change::new("wait for the node to be healthy")]
    }

    async fn run(&self, session: &Session<'_>) -> Result<()> {
        session
            .run
            .unless_stopped(self.reached(session))
            .await
            .map(drop)
    }
}

impl Health {
    fn of(context: &Context, version: Option<String>) -> Self {
        Self {
            version,
            network: context.has_pod_network(),
            etcd: context.is_control_plane() && context.config.has_own_etcd(),
        }
    }

    async fn reached(&self, session: &Session<'_>) -> Result<Kube> {
        // The Node's status is the old kubelet's until the new one has run for a moment. After a
        // reboot, sshd may answer before systemd has started the kubelet.
        let started =
            "timeout 120 sh -c 'until systemctl is-active --quiet kubelet; do sleep 0.5; done'";
        let settle = format!("{COMPONENTS}\n{started} || true\nboot_await_kubelet");
        let settle = Script::new("wait for the kubelet", settle).within(READY_LIMIT);
        session.remote.run(&settle).await?;
        if self.etcd {
            let probe = || async {
                let healthy = etcd::healthy(&session.remote).await?;
                Ok(wait::unless(healthy, "its member is not healthy"))
            };
            let healthy = wait::until("etcd", READY_LIMIT, Duration::from_secs(1), probe);
            explained(session, healthy).await?;
        }
        api::await_own(session).await?;
        let kube = session.run.api.kube().await?;
        let is_back = |node: &Node| {
            node_info(node).is_some_and(|info| {
                let version = info.kubelet_version.split(['-', '+']).next();
                (self.version.is_none() || version == self.version.as_deref())
                    && info.boot_id == session.facts.boot_id
            }) && (is_ready(node) || !self.network)
        };
        let at = self.version.iter().map(|version| format!(" at {version}"));
        let what = format!("to be Ready{}", String::from_iter(at));
        let back = kube.wait_for_node(&session.node.name, &what, READY_LIMIT, is_back);
        explained(session, back).await?;
        Ok(kube)
    }
}

async fn node(kube: &Kube, name: &str) -> Result<Node> {
    let found = kube.get(&format!("/api/v1/nodes/{name}")).await?;
    found.ok_or_else(|| Error::failed(format!("the cluster has no Node {name}")))
}

async fn release(kube: &Kube, name: &str) -> Result<()> {
    let annotations = node(kube, name).await?.metadata.annotations;
    if annotations.is_some_and(|all| all.contains_key(CORDONED)) {
        set_cordon(kube, name, false).await?;
    }
    Ok(())
}

async fn set_cordon(kube: &Kube, name: &str, cordoned: bool) -> Result<()> {
    let patch = json!({
        "metadata": { "annotations": { CORDONED: cordoned.then_some("true") } },
        "spec": { "unschedulable": cordoned.then_some(true) },
    });
    kube.patch_node(name, &patch, false).await.map(drop)
}
