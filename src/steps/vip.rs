//! The floating API address, held by keepalived.

use std::net::IpAddr;

use serde_json::json;

use crate::config::Config;
use crate::engine::{Cluster, Context, Definition, File, Resource, Unit, UnitGoal};
use crate::error::Result;
use crate::host::Facts;
use crate::template;

pub(super) const STEPS: &[Definition] = &[Definition::new(
    "vip.configure",
    "Has keepalived hold the VIP on one healthy control plane",
    configure,
)];

pub(super) const SETTINGS: &str = "/etc/keepalived/keepalived.conf";
/// SELinux lets keepalived run scripts from this folder only.
pub(super) const CHECK_FOLDER: &str = "/usr/libexec/keepalived";
pub(super) const CHECK: &str = "/usr/libexec/keepalived/boot-check-api";

fn configure(context: &Context) -> Result<Vec<Resource>> {
    let Some(vip) = context.config.vip.filter(|_| context.is_control_plane()) else {
        return Ok(Vec::new());
    };
    let (config, address) = (context.config, context.node.address);
    let all = &context.cluster.control_plane_addresses;
    let settings = settings(config, vip, context.facts, address, all)?;
    let values = json!({ "url": format!("{}/readyz", Cluster::api_url(config, address)) });
    Ok(vec![
        File::new(CHECK, template::builtin("host/check-api", &values)?)
            .mode(0o755)
            .into(),
        // Dropping a peer that is merely down would let both sides hold the address later.
        File {
            keep_existing: !context.cluster.control_planes_known,
            ..settings
        }
        .into(),
        // A restart would drop the address.
        Unit {
            reload: true,
            ..Unit::new("keepalived", UnitGoal::Running)
        }
        .into(),
    ])
}

/// keepalived's file for the control plane at `address`, which is one of `all`.
pub fn settings(
    config: &Config,
    vip: IpAddr,
    facts: &Facts,
    address: IpAddr,
    all: &[IpAddr],
) -> Result<File> {
    let on_subnet = facts
        .addresses
        .iter()
        .find(|own| own.net.contains(&vip) && own.net.addr() != vip);
    let interface = on_subnet
        .or(facts.address(address))
        .map(|own| &own.interface);
    let peers = all.iter().filter(|peer| **peer != address);
    let values = json!({
        "check": CHECK,
        "interface": interface,
        "router_id": config.vip_router_id.unwrap_or(router_id(vip)),
        "address": address,
        "peers": peers.collect::<Vec<&IpAddr>>(),
        "vip": vip,
    });
    let settings = template::builtin("host/keepalived.conf", &values)?;
    Ok(File::new(SETTINGS, settings).restarts("keepalived"))
}

/// The VIP's last byte, which no other cluster on the same /24 can have.
fn router_id(vip: IpAddr) -> u8 {
    let last = match vip {
        IpAddr::V4(address) => address.octets()[3],
        IpAddr::V6(address) => address.octets()[15],
    };
    if last == 0 { u8::MAX } else { last }
}
