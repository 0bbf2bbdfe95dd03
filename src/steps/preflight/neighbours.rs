//! What the network says: whether the node's name resolves, and whether the VIP is free.

use std::net::IpAddr;

use super::has_boots_keepalived;
use crate::engine::{Context, Problem};
use crate::shell::join;

const FUNCTIONS: &str = include_str!("neighbours.sh");

pub fn problems(context: &Context) -> Vec<Problem> {
    let new = !context.facts.is_member();
    let mut problems = Vec::from_iter(new.then(|| hostname(context)));
    if let Some(vip) = context.config.vip
        && context.is_control_plane()
        && (new || is_moving(context))
    {
        problems.extend(floating(context, vip));
    }
    problems
}

/// Whether the cluster runs, and is about to take its VIP for the first time.
fn is_moving(context: &Context) -> bool {
    let mut peers = context.view.peers.iter();
    context.view.member_planes().next().is_some()
        && !peers.any(|peer| has_boots_keepalived(&peer.facts))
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
    if ours || !(context.duties.founder || is_moving(context)) {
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
