//! What a host needs for Calico, beyond the ports that its add-on names.

use super::preflight::error_unless;
use crate::config::Firewall;
use crate::engine::schedule::Definition;
use crate::engine::{Context, File, Problem, Resource, Unit, UnitGoal};
use crate::error::Result;

pub(super) const STEPS: &[Definition] = &[Definition::new(
    "network-manager.configure",
    "Keeps NetworkManager away from Calico's interfaces",
    network_manager,
)];

const NETWORK_MANAGER: &str = "NetworkManager";
const OLDEST_KERNEL: (u32, u32) = (5, 10);

/// Typha's, and the health checks of Typha and Felix. They listen on the host's network.
pub(super) fn ports(context: &Context) -> &'static [u16] {
    if context.cluster.policy().has_calico {
        &[5473, 9098, 9099]
    } else {
        &[]
    }
}

pub(super) fn problems(context: &Context) -> Vec<Problem> {
    let (facts, mut problems) = (context.facts, Vec::new());
    if !context.cluster.policy().has_calico || facts.is_member() {
        return problems;
    }
    let mut numbers = facts
        .kernel
        .split(['.', '-'])
        .map_while(|part| part.parse::<u32>().ok());
    if numbers
        .next()
        .zip(numbers.next())
        .is_some_and(|own| own < OLDEST_KERNEL)
    {
        // RHEL 8's 4.18 has much of what came later.
        problems.push(error_unless(
            facts.kernel.contains(".el"),
            "CalicoKernel",
            format!(
                "Calico asks for Linux 5.10 or later, and it has {}",
                facts.kernel
            ),
            "boot a newer kernel",
        ));
    }
    if facts.unit("firewalld").active && context.config.firewall != Firewall::Disable {
        problems.push(Problem::warning(
            "CalicoFirewall",
            "firewalld runs, and its rules can get in the way of Calico's",
            "set firewall = \"disable\", and protect the host with Calico's policies or a firewall in front of it",
        ));
    }
    problems
}

/// It would otherwise change the routes of Calico's interfaces.
fn network_manager(context: &Context) -> Result<Vec<Resource>> {
    if !context.cluster.policy().has_calico || !context.facts.unit(NETWORK_MANAGER).active {
        return Ok(Vec::new());
    }
    let names = [
        "cali*",
        "tunl*",
        "vxlan.calico",
        "vxlan-v6.calico",
        "wireguard.cali",
        "wg-v6.cali",
    ];
    let devices = names.map(|name| format!("interface-name:{name}")).join(";");
    // `+=` keeps the devices that other files list.
    let text = format!("# Written by boot.\n[keyfile]\nunmanaged-devices+={devices}\n");
    Ok(vec![
        File::new("/etc/NetworkManager/conf.d/boot-calico.conf", text)
            .restarts(NETWORK_MANAGER)
            .into(),
        Unit {
            reload: true,
            ..Unit::new(NETWORK_MANAGER, UnitGoal::Current)
        }
        .into(),
    ])
}
