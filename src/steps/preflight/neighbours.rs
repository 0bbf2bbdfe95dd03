//! What the network says: whether the node's name resolves, and whether the VIP is free.

use std::net::IpAddr;

use super::has_boots_keepalived;
use crate::engine::{Context, Problem};
use crate::shell::join;

const FUNCTIONS: &str = include_str!("neighbours.sh");

pub fn problems(context: &Context) -> Vec<Problem> {
    if context.facts.is_member() {
        return Vec::new();
    }
    let vip = context.config.vip.filter(|_| context.is_control_plane());
    let mut problems = vec![hostname(context)];
    problems.extend(vip.and_then(|vip| floating(context, vip)));
    problems
}

fn hostname(context: &Context) -> Problem {
    let (name, address) = (&context.node.name, context.node.address);
    let own = context.facts.addresses.iter();
    let own = join(own.map(|own| own.net.addr().to_string()));
    Problem::warning(
        "Hostname",
        format!("on the host, the name {name} does not resolve to the host itself"),
        format!("add `{address} {name}` to its /etc/hosts, or the name to DNS"),
    )
    .unless(format!("{FUNCTIONS}\nresolves_to {} {own}", join([name])))
}

fn floating(context: &Context, vip: IpAddr) -> Option<Problem> {
    let facts = context.facts;
    let others = || facts.addresses.iter().filter(|own| own.net.addr() != vip);
    if !others().any(|own| own.net.contains(&vip)) && facts.address(vip).is_none() {
        let subnets: Vec<String> = others().map(|own| own.net.trunc().to_string()).collect();
        return Some(Problem::error(
            "VipSubnet",
            format!(
                "the VIP {vip} is in none of its subnets ({})",
                subnets.join(", ")
            ),
            "choose a free address in a subnet that all control planes share, or use a load balancer as `endpoint`",
        ));
    }
    // A failed attempt may have left it with one of this cluster's control planes.
    let ours = (context.view.peers.iter())
        .any(|peer| peer.facts.address(vip).is_some() && has_boots_keepalived(&peer.facts));
    if !context.duties.founder || ours {
        return None;
    }
    let taken = |by: &str| {
        Problem::error(
            "VipTaken",
            format!("the VIP {vip} is already an address of {by}"),
            "choose one that nothing uses and DHCP does not hand out",
        )
    };
    Some(match facts.address(vip) {
        Some(own) => taken(&format!("its own {}", own.interface)),
        None => taken("another machine").unless(format!("{FUNCTIONS}\nis_unused {vip}")),
    })
}
