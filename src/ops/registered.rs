//! What a Node object tells of its host.

use std::net::IpAddr;

use k8s_openapi::api::core::v1::Node;

use super::fleet::Fleet;
use crate::config::{Host, Role};
use crate::engine::Run;
use crate::error::{Error, Result};

pub fn name(node: &Node) -> &str {
    node.metadata.name.as_deref().unwrap_or_default()
}

pub fn address(node: &Node) -> Option<IpAddr> {
    let mut all = node.status.as_ref()?.addresses.iter().flatten();
    all.find(|own| own.type_ == "InternalIP")?
        .address
        .parse()
        .ok()
}

pub fn role(node: &Node) -> Role {
    let mut labels = node.metadata.labels.iter().flatten();
    match labels.any(|(key, _)| key == "node-role.kubernetes.io/control-plane") {
        true => Role::ControlPlane,
        false => Role::Worker,
    }
}

/// Whether the entry of a host that cannot be asked fits this Node.
pub fn may_be(host: &Host, node: &Node) -> bool {
    if let Some(given) = &host.name {
        return given == name(node);
    }
    let target = host.target.host.to_ascii_lowercase();
    let at = |own: IpAddr| host.addresses.contains(&own) || target.parse() == Ok(own);
    target == name(node)
        || target.split('.').next() == Some(name(node))
        || address(node).is_some_and(at)
}

/// Refuses a new entry for a worker that is listed under another target, whose labels and taints
/// it would remove. That entry is not selected, so only its Node can give it away.
pub(super) async fn refuse_alias(run: &Run, fleet: &Fleet) -> Result<()> {
    let view = run.view();
    for worker in &fleet.workers {
        let found = fleet.worker(worker).await.ok();
        let member = found.filter(|found| found.facts.is_member());
        let node = member.and_then(|found| view.nodes.as_ref()?.get(&found.node.name));
        let (label, mut hosts) = (worker.machine.label(), run.cluster.config.hosts.iter());
        if let Some(node) = node
            && let Some(listed) = hosts.find(|host| host.label() != label && may_be(host, node))
        {
            let (name, listed) = (name(node), listed.label());
            let message = format!("{label} is the node {name}, which is listed as {listed}");
            return Err(Error::usage(message)
                .with_hint("edit that entry in cluster.toml, then run `boot apply`"));
        }
    }
    Ok(())
}
