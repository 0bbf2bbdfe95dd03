//! Proves the pod network from each new node. Ready only means that a CNI file exists.

use std::collections::BTreeSet;
use std::time::Duration;

use super::pending;
use crate::engine::{BuiltinTask, Context, Definition, Resource, Session};
use crate::error::Result;
use crate::event::Change;
use crate::host::Script;
use crate::shell::join;

pub(super) const STEPS: &[Definition] = &[Definition::new(
    "network.verify",
    "Reaches a DNS pod and its Service from a new node",
    verify,
)];

pub const UNVERIFIED: &str = "network";
const REACH_SECONDS: u64 = 60;

pub fn has_dns(context: &Context) -> bool {
    if let Some(hosted) = &context.view.hosted {
        return hosted.has_dns;
    }
    let kubeadm = &context.config.kubeadm;
    let skipped = kubeadm
        .init
        .get("skipPhases")
        .and_then(|phases| phases.as_array());
    let no_dns = kubeadm
        .cluster
        .get("dns")
        .is_some_and(|dns| dns["disabled"] == true)
        || skipped.is_some_and(|phases| {
            phases
                .iter()
                .any(|phase| phase == "addon/coredns" || phase == "addon")
        });
    !no_dns
}

fn verify(context: &Context) -> Result<Vec<Resource>> {
    let owed = !context.facts.is_member() || context.facts.owes(UNVERIFIED);
    let needed = owed && context.has_pod_network() && has_dns(context);
    let spread = context.is_control_plane() && !context.duties.founder;
    Ok(needed
        .then(|| Resource::task(Verify { spread }))
        .into_iter()
        .collect())
}

struct Verify {
    spread: bool,
}

impl BuiltinTask for Verify {
    fn changes(&self) -> Vec<Change> {
        let spread = self
            .spread
            .then_some("move a DNS pod, if all are on one node");
        let changes = ["reach a DNS pod and its Service"]
            .into_iter()
            .chain(spread);
        changes.map(Change::new).collect()
    }

    fn only_waits(&self) -> bool {
        true
    }

    async fn run(&self, session: &Session<'_>) -> Result<()> {
        let (run, report) = (session.run, &session.remote.report);
        report.activity("waiting for a DNS pod");
        let pods = run.dns.ready_pods(&run.api.kube().await?).await?;
        if pods.is_empty() {
            report.notice(
                "no node can run a DNS pod yet, so a later run will verify the pod network",
            );
            return Ok(());
        }
        // Only a pod on another node tests the path between nodes.
        let elsewhere = pods.iter().filter(|pod| pod.node != session.node.name);
        let mut addresses: Vec<&str> = elsewhere.map(|pod| pod.address.as_str()).collect();
        if addresses.is_empty() {
            addresses = pods.iter().map(|pod| pod.address.as_str()).collect();
        }
        let network = run.cluster.addons.iter().filter(|addon| addon.network);
        let ports: Vec<&str> = network
            .flat_map(|addon| &addon.ports)
            .map(String::as_str)
            .collect();
        let ports = if ports.is_empty() {
            "the pod network's ports (VXLAN is 8472/udp)".to_owned()
        } else {
            ports.join(", ")
        };
        let hosted = run.view().hosted.as_ref().and_then(|h| h.dns_address);
        let service = hosted.unwrap_or(run.cluster.config.network.dns_address());
        let service = service.to_string();
        let body = format!(
            "{}\nboot_verify_network {REACH_SECONDS} {}\nrm -f {}",
            include_str!("network.sh"),
            join(
                [ports.as_str(), &service]
                    .into_iter()
                    .chain(addresses.iter().copied())
            ),
            pending(UNVERIFIED),
        );
        let command = format!(
            "connect to port 53 of {} and {service}",
            addresses.join(" or ")
        );
        report.activity("reaching DNS");
        let script = Script::new(command, body).within(Duration::from_secs(3 * REACH_SECONDS));
        let reached = session.remote.run(&script).await;
        let nodes: BTreeSet<&str> = pods.iter().map(|pod| pod.node.as_str()).collect();
        let nodes = Vec::from_iter(nodes).join(", ");
        reached.map_err(|error| {
            error.because(format!(
                "the DNS pods are on {nodes}, which must be running"
            ))
        })?;
        if self.spread
            && let Some(pod) = run.dns.spread(&run.api.kube().await?).await?
        {
            report.notice(format!(
                "replaced {pod}, so that DNS does not depend on one node"
            ));
        }
        Ok(())
    }
}
