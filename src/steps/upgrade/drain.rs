//! Takes a node out of service for its upgrade, and brings it back.

use std::time::Duration;

use async_trait::async_trait;
use k8s_openapi::api::core::v1::Node;
use serde_json::json;

use super::{STAGED, UNFINISHED, is_due};
use crate::engine::{Context, Resource, Session, Task};
use crate::error::{Error, Kind, Result};
use crate::event::Change;
use crate::host::Script;
use crate::kube::{Kube, is_ready};
use crate::steps::pending;
use crate::steps::reconfigure::COMPONENTS;

/// Set in the same request as the cordon, so that no run mistakes an administrator's for its own.
const CORDONED: &str = "boot.cordoned-for-upgrade";
const READY_LIMIT: Duration = Duration::from_secs(300);
/// Starts the error of a drain after which the node serves as before.
pub const BLOCKED: &str = "the node keeps its kubelet and runtime, and is back in service";

pub fn drain(context: &Context) -> Result<Vec<Resource>> {
    Ok(Vec::from_iter(
        is_due(context).then(|| Resource::task(Drain)),
    ))
}

pub fn uncordon(context: &Context) -> Result<Vec<Resource>> {
    let task = Uncordon {
        network: context.has_pod_network(),
    };
    Ok(Vec::from_iter(
        is_due(context).then(|| Resource::task(task)),
    ))
}

struct Drain;

#[async_trait]
impl Task for Drain {
    fn changes(&self) -> Vec<Change> {
        vec![Change::new("cordon and drain the node")]
    }

    async fn run(&self, session: &Session<'_>) -> Result<()> {
        let (run, name, marker) = (session.run, &session.node.name, pending(UNFINISHED));
        let kube = run.api.kube().await?;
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
        // An earlier run may have left the node half upgraded.
        if error.kind == Kind::Link || session.facts.owes(UNFINISHED) {
            return Err(error);
        }
        release(&kube, name).await?;
        let unmark = Script::line(format!("rm -f {marker}"));
        session.remote.run(&unmark).await?;
        Err(error.within(BLOCKED))
    }
}

struct Uncordon {
    network: bool,
}

#[async_trait]
impl Task for Uncordon {
    fn changes(&self) -> Vec<Change> {
        vec![Change::new(
            "wait for the node, and uncordon it if boot cordoned it",
        )]
    }

    async fn run(&self, session: &Session<'_>) -> Result<()> {
        let (run, name) = (session.run, &session.node.name);
        // The Node's status is the old kubelet's until the new one has run for a moment.
        let settle = format!("{}\nboot_await_kubelet", COMPONENTS);
        let settle = Script::new("wait for the kubelet", settle);
        session.remote.run(&settle).await?;
        let kube = run.api.kube().await?;
        let version = format!("v{}", run.cluster.versions.kubernetes);
        let is_back = |node: &Node| {
            let info = node.status.as_ref().and_then(|s| s.node_info.as_ref());
            let reported = info.and_then(|info| info.kubelet_version.split(['-', '+']).next());
            reported == Some(&version) && (is_ready(node) || !self.network)
        };
        let what = format!("to be Ready at {version}");
        run.unless_stopped(kube.wait_for_node(name, &what, READY_LIMIT, is_back))
            .await?;
        release(&kube, name).await?;
        let done = format!("rm -rf --one-file-system {STAGED} {}", pending(UNFINISHED));
        session.remote.run(&Script::line(done)).await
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
