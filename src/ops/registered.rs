//! What a Node object tells of its host.

use std::net::IpAddr;

use k8s_openapi::api::core::v1::Node;

use crate::config::{Host, Role};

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
