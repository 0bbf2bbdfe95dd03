//! A node's name and addresses, by themselves and against every other host.

use k8s_openapi::api::core::v1 as core;

use crate::engine::{Context, Peer, Problem};
use crate::kube::{is_ready, node_info};

const RENAME: &str = "give the host another `name` in cluster.toml";
const NEW_MACHINE_ID: &str =
    "on the clone, run `rm /etc/machine-id && systemd-machine-id-setup`, then reboot";

pub fn problems(context: &Context) -> Vec<Problem> {
    let twins = others(context).filter(|peer| is_twin(context, peer));
    let mut problems: Vec<Problem> = twins
        .map(|twin| {
            Problem::error(
                "DuplicateHost",
                format!("it is the same host as {}", twin.label),
                "list each host once in cluster.toml",
            )
        })
        .collect();
    if context.facts.is_member() {
        member(context, &mut problems);
    } else {
        newcomer(context, &mut problems);
        against_hosts(context, &mut problems);
        against_nodes(context, &mut problems);
    }
    problems
}

fn member(context: &Context, problems: &mut Vec<Problem>) {
    let (host, node) = (context.host, context.node);
    let fix = "put the setting back, or remove the node and join it again";
    if let Some(name) = host.name.as_ref().filter(|name| **name != node.name) {
        let message = format!("it joined as {}, and cannot be renamed {name}", node.name);
        problems.push(Problem::error("NodeRenamed", message, fix));
    }
    for address in host
        .addresses
        .iter()
        .filter(|a| !node.addresses().contains(a))
    {
        let message = format!(
            "it joined at {}, and cannot move to {address}",
            node.address
        );
        problems.push(Problem::error("NodeMoved", message, fix));
    }
    for address in node
        .addresses()
        .into_iter()
        .filter(|a| context.facts.address(*a).is_none())
    {
        let message = format!("it joined at {address}, and no longer has that address");
        problems.push(Problem::error(
            "NodeMoved",
            message,
            "give it the address back, or remove the node and join it again",
        ));
    }
}

fn newcomer(context: &Context, problems: &mut Vec<Problem>) {
    let (node, network) = (context.node, &context.config.network);
    if !is_node_name(&node.name) {
        let message = format!("`{}` is not a usable node name", node.name);
        problems.push(Problem::error(
            "NodeName",
            message,
            format!("{RENAME}: at most 63 of a-z, 0-9, `-` and `.`"),
        ));
    }
    for address in node.addresses() {
        if context.facts.address(address).is_none() {
            let message = format!("it does not have the address {address}");
            problems.push(Problem::error(
                "NodeAddress",
                message,
                "set `address` to one that `ip addr` shows on the host",
            ));
        }
        for (key, subnets) in [("pods", &network.pods), ("services", &network.services)] {
            if let Some(subnet) = subnets.iter().find(|subnet| subnet.contains(&address)) {
                let message = format!("its address {address} is inside network.{key} ({subnet})");
                problems.push(Problem::error(
                    "SubnetOverlap",
                    message,
                    format!("set network.{key} to a range that no host uses"),
                ));
            }
        }
    }
}

fn others<'a>(context: &Context<'a>) -> impl Iterator<Item = &'a Peer> {
    let label = context.host.label();
    let peers = context.view.peers.iter().map(|peer| &**peer);
    peers.filter(move |peer| peer.label != label)
}

fn shares_machine_id(context: &Context, peer: &Peer) -> bool {
    let own = &context.facts.machine_id;
    peer.facts.machine_id == *own && !own.is_empty()
}

/// Whether `peer` is this very host, under another name.
fn is_twin(context: &Context, peer: &Peer) -> bool {
    shares_machine_id(context, peer)
        && peer.node.address == context.node.address
        && peer.facts.boot_id == context.facts.boot_id
}

fn against_hosts(context: &Context, problems: &mut Vec<Problem>) {
    for peer in others(context).filter(|peer| !is_twin(context, peer)) {
        let other = &peer.label;
        if shares_machine_id(context, peer) {
            problems.push(Problem::error(
                "MachineId",
                format!("it has the same machine-id as {other}"),
                NEW_MACHINE_ID,
            ));
        }
        if peer.node.address == context.node.address {
            let message = format!("{other} also has the address {}", peer.node.address);
            problems.push(Problem::error(
                "DuplicateAddress",
                message,
                "set `nodes` under [network] to the subnet that the hosts share",
            ));
        }
        if peer.node.name == context.node.name {
            problems.push(Problem::error(
                "DuplicateName",
                format!("{other} is also named {}", peer.node.name),
                RENAME,
            ));
        }
    }
}

/// Against the Nodes whose hosts this run has not looked at.
fn against_nodes(context: &Context, problems: &mut Vec<Problem>) {
    let (view, own) = (context.view, context.node);
    let seen = |name: &str| {
        view.peers
            .iter()
            .any(|peer| peer.node.name == name && peer.label != context.host.label())
    };
    for (name, node) in view.all_nodes().filter(|(name, _)| !seen(name)) {
        let same_machine = machine_id(node) == Some(&context.facts.machine_id);
        let mut addresses = node
            .status
            .iter()
            .flat_map(|status| status.addresses.iter().flatten());
        let same_address = addresses.any(|listed| listed.address == own.address.to_string());
        if *name == own.name && !same_address && (is_ready(node) || !same_machine) {
            let message = format!("another host is the Node {name}");
            problems.push(Problem::error(
                "DuplicateName",
                message,
                format!("{RENAME}, or remove the old node first"),
            ));
        } else if *name != own.name && same_machine && is_ready(node) {
            problems.push(Problem::error(
                "MachineId",
                format!("it has the same machine-id as the Node {name}"),
                NEW_MACHINE_ID,
            ));
        }
    }
}

fn machine_id(node: &core::Node) -> Option<&String> {
    Some(&node_info(node)?.machine_id)
}

/// A DNS name that is also short enough for the `kubernetes.io/hostname` label.
fn is_node_name(name: &str) -> bool {
    let label = |part: &str| {
        let inner = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
        !part.is_empty()
            && part.chars().all(inner)
            && !part.starts_with('-')
            && !part.ends_with('-')
    };
    name.len() <= 63 && name.split('.').all(label) && name.split('.').next() != Some("localhost")
}

#[cfg(test)]
mod tests {
    use super::is_node_name;

    #[test]
    fn a_node_name_is_a_short_dns_name() {
        for good in ["w1", "ip-10-0-0-1.ec2.internal", &"a".repeat(63)] {
            assert!(is_node_name(good), "{good}");
        }
        let long = "a".repeat(64);
        for bad in ["", "w_1", "W1", "-w", "w-", "a..b", "localhost.lan", &long] {
            assert!(!is_node_name(bad), "{bad}");
        }
    }
}
