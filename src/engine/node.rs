//! Chooses a host's name and address in Kubernetes.

use std::net::IpAddr;

use crate::config::{Config, Host};
use crate::error::{Error, Result};
use crate::host::{Address, Facts};

/// Interfaces that container networks make. Their addresses are never the node's.
const VIRTUAL: [&str; 9] = [
    "cni",
    "flannel",
    "cilium",
    "lxc",
    "tunl",
    "vxlan",
    "docker",
    "kube-",
    "nodelocaldns",
];

/// A host's identity in Kubernetes.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Node {
    pub name: String,
    pub address: IpAddr,
    /// The other family's address, in a dual-stack cluster.
    pub second_address: Option<IpAddr>,
}

impl Node {
    /// A member keeps the identity that it joined with, since its certificates and etcd name it.
    /// `reached_at` is the address that SSH was given, if it was given one.
    pub fn choose(
        config: &Config,
        host: &Host,
        facts: &Facts,
        reached_at: Option<IpAddr>,
    ) -> Result<Self> {
        if let Some(record) = facts.record.as_ref().filter(|_| facts.is_member())
            && let [address, rest @ ..] = &record.addresses[..]
        {
            return Ok(Self {
                name: record.name.clone(),
                address: *address,
                second_address: rest.first().copied(),
            });
        }
        let pick = |ipv4: bool, beside: Option<IpAddr>| address(config, host, facts, ipv4, beside);
        let primary_is_ipv4 = config
            .network
            .pods
            .first()
            .is_none_or(|net| net.addr().is_ipv4());
        let primary = pick(primary_is_ipv4, reached_at)?;
        let dual_stack = config.network.pods.len() > 1;
        Ok(Self {
            name: host.name.clone().unwrap_or(facts.hostname.to_lowercase()),
            address: primary,
            second_address: dual_stack
                .then(|| pick(!primary_is_ipv4, Some(primary)))
                .transpose()?,
        })
    }

    pub fn addresses(&self) -> Vec<IpAddr> {
        [self.address]
            .into_iter()
            .chain(self.second_address)
            .collect()
    }
}

/// The host's address of one family: by its own setting, `network.nodes`, the VIP's subnet, the
/// interface of `beside`, and the default route, in that order.
fn address(
    config: &Config,
    host: &Host,
    facts: &Facts,
    ipv4: bool,
    beside: Option<IpAddr>,
) -> Result<IpAddr> {
    if let Some(given) = host.addresses.iter().find(|given| given.is_ipv4() == ipv4) {
        return Ok(*given);
    }
    let usable: Vec<&Address> = (facts.addresses.iter())
        .filter(|own| own.net.addr().is_ipv4() == ipv4 && Some(own.net.addr()) != config.vip)
        .filter(|own| {
            !VIRTUAL
                .iter()
                .any(|prefix| own.interface.starts_with(prefix))
        })
        .collect();
    let find = |test: &dyn Fn(&Address) -> bool| {
        usable
            .iter()
            .find(|own| test(own))
            .map(|own| own.net.addr())
    };
    let subnets: Vec<_> = (config.network.nodes.iter())
        .filter(|net| net.addr().is_ipv4() == ipv4)
        .collect();
    let chosen = if subnets.is_empty() {
        let beside_on = beside
            .and_then(|ip| facts.address(ip))
            .map(|own| &own.interface);
        let mut interfaces = beside_on.into_iter().chain(&facts.default_interfaces);
        find(&|own| config.vip.is_some_and(|vip| own.net.contains(&vip)))
            .or_else(|| find(&|own| Some(own.net.addr()) == beside))
            .or_else(|| interfaces.find_map(|name| find(&|own| own.interface == *name)))
            .or_else(|| find(&|_| usable.len() == 1))
    } else {
        find(&|own| subnets.iter().any(|net| net.contains(&own.net.addr())))
    };
    chosen.ok_or_else(|| {
        let family = if ipv4 { "IPv4" } else { "IPv6" };
        let own: Vec<String> = usable.iter().map(|own| own.net.to_string()).collect();
        let cause = match (facts.has("ip"), own.is_empty(), subnets.is_empty()) {
            (false, ..) => "it lacks the `ip` program, of iproute2".to_owned(),
            (_, true, _) => format!("it has no {family} address"),
            (.., true) => format!("it has {}, and no default route", own.join(", ")),
            _ => format!("it has {}, and none is in network.nodes", own.join(", ")),
        };
        Error::failed(format!("cannot choose the node's {family} address"))
            .because(cause)
            .with_hint("set `address` for this host, or `nodes` under [network]")
    })
}
