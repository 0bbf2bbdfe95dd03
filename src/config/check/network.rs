//! `[network]`, and the addresses that must agree with it.

use std::net::IpAddr;

use ipnet::IpNet;

use crate::config::document::At;
use crate::config::{Cni, CniChoice, Config, Network, shape};
use crate::error::{Error, Result};

const DEFAULT_PODS: [&str; 2] = ["10.244.0.0/16", "fd00:10:244::/56"];
const DEFAULT_SERVICES: [&str; 2] = ["10.96.0.0/12", "fd00:10:96::/112"];

pub fn address(text: &str) -> Result<IpAddr> {
    let invalid = Error::usage(format!("{text:?} is not an IP address"));
    match (text.trim().parse::<IpAddr>(), text.trim().parse::<IpNet>()) {
        (Ok(ip), _) if ip.is_unspecified() || ip.is_loopback() || ip.is_multicast() => {
            Err(Error::usage(format!("other hosts cannot reach {ip}"))
                .with_hint("use an address on the hosts' network"))
        }
        (Ok(ip), _) => Ok(ip.to_canonical()),
        (_, Ok(net)) => Err(invalid.with_hint(format!("did you mean \"{}\"?", net.addr()))),
        _ => Err(invalid),
    }
}

fn subnet(text: &str) -> Result<IpNet> {
    text.trim().parse().map_err(|_| {
        Error::usage(format!("{text:?} is not a subnet")).with_hint(match text.contains(',') {
            true => "write several subnets as a list: [\"A\", \"B\"]",
            false => "write ADDRESS/BITS, such as \"10.244.0.0/16\"",
        })
    })
}

fn exact_subnet(text: String) -> Result<IpNet> {
    let net = subnet(&text)?;
    if net != net.trunc() {
        return Err(Error::usage(format!("{net} is not the start of a subnet"))
            .with_hint(format!("did you mean \"{}\"?", net.trunc())));
    }
    Ok(net)
}

fn is_v6(net: &IpNet) -> bool {
    net.addr().is_ipv6()
}

fn families(nets: &[IpNet]) -> String {
    let names = nets
        .iter()
        .map(|net| if is_v6(net) { "IPv6" } else { "IPv4" });
    names.collect::<Vec<_>>().join(" then ")
}

/// Fills an unset list with the default subnet of each family that `other` has.
fn or_default(nets: &[IpNet], other: &[IpNet], defaults: [&str; 2]) -> Result<Vec<IpNet>> {
    let default = |net| subnet(defaults[usize::from(is_v6(net))]);
    match (nets, other) {
        ([], []) => Ok(vec![subnet(defaults[0])?]),
        ([], _) => other.iter().map(default).collect(),
        _ => Ok(nets.to_vec()),
    }
}

pub fn convert(file: shape::Network, at: &At) -> Result<Network> {
    // With "none", the pod network hands out addresses without Kubernetes' help.
    let unmanaged = matches!(&file.pods.0[..], [only] if only.trim().eq_ignore_ascii_case("none"));
    if unmanaged && file.cni != Some(CniChoice::None) {
        return Err(at
            .at("pods")
            .error("boot's pod networks need a subnet")
            .with_hint("name one, or set cni = \"none\""));
    }
    let pods = match unmanaged {
        true => Vec::new(),
        false => file.pods.each(&at.at("pods"), exact_subnet)?,
    };
    let services = file.services.each(&at.at("services"), exact_subnet)?;
    for (key, nets) in [("pods", &pods), ("services", &services)] {
        if nets.len() > 2 || (nets.len() == 2 && is_v6(&nets[0]) == is_v6(&nets[1])) {
            let message = format!("`{key}` takes one subnet, or one IPv4 and one IPv6 subnet");
            return Err(at.at(key).error(message));
        }
    }
    let network = Network {
        cni: match file.cni {
            None | Some(CniChoice::Flannel) => Cni::Flannel,
            Some(CniChoice::Cilium) => Cni::Cilium,
            Some(CniChoice::Calico | CniChoice::None) => Cni::None,
        },
        pods: if unmanaged {
            Vec::new()
        } else {
            or_default(&pods, &services, DEFAULT_PODS)?
        },
        services: or_default(&services, &pods, DEFAULT_SERVICES)?,
        nodes: file
            .nodes
            .each(&at.at("nodes"), |text| Ok(subnet(&text)?.trunc()))?,
    };
    let (of_pods, of_services) = (families(&network.pods), families(&network.services));
    if of_pods != of_services && !unmanaged {
        return Err(at
            .at("services")
            .error(format!(
                "`pods` is {of_pods}, but `services` is {of_services}"
            ))
            .with_hint("give both the same families, in the same order"));
    }
    for (index, net) in network.services.iter().enumerate() {
        at.at("services").at(index).check(check_service_size(net))?;
    }
    // Each overlap is blamed on a key that the user wrote.
    let mut lists = [
        ("services", &network.services),
        ("pods", &network.pods),
        ("nodes", &network.nodes),
    ];
    if pods.is_empty() || !services.is_empty() {
        lists.swap(0, 1);
    }
    for (first, second) in [(0, 1), (0, 2), (1, 2)] {
        let ((other_key, others), (key, nets)) = (lists[first], lists[second]);
        for (index, net) in nets.iter().enumerate() {
            if let Some(other) = others.iter().find(|o| o.contains(net) || net.contains(*o)) {
                return Err(at
                    .at(key)
                    .at(index)
                    .error(format!("`{key}` ({net}) overlaps `{other_key}` ({other})"))
                    .with_hint(
                        "set `pods` and `services` in [network] to subnets that nothing else uses",
                    ));
            }
        }
    }
    Ok(network)
}

/// kubeadm's limits. DNS takes the tenth address.
fn check_service_size(net: &IpNet) -> Result<()> {
    let full = net.max_prefix_len();
    let problem = match full - net.prefix_len() {
        ..4 => "has fewer than 10 addresses",
        21.. => "is too large",
        _ => return Ok(()),
    };
    Err(
        Error::usage(format!("the service subnet {net} {problem}")).with_hint(format!(
            "use a mask from /{} to /{}",
            full - 20,
            full - 4
        )),
    )
}

/// Refuses an address of the hosts' network that the cluster would route elsewhere.
pub fn check_outside(network: &Network, address: IpAddr) -> Result<()> {
    match network.claims(address) {
        Some((key, net)) => Err(Error::usage(format!("{address} is inside `{key}` ({net})"))
            .with_hint(format!(
                "set `{key}` in [network] to a subnet that nothing else uses"
            ))),
        None => Ok(()),
    }
}

impl Network {
    /// A subnet of each of the cluster's families, the primary one first. `pods` may have none.
    pub(crate) fn families(&self) -> &[IpNet] {
        if self.pods.is_empty() {
            &self.services
        } else {
            &self.pods
        }
    }

    /// The key and the subnet of pods or services that holds `address`.
    pub fn claims(&self, address: IpAddr) -> Option<(&'static str, IpNet)> {
        let pods = self.pods.iter().map(|net| ("pods", *net));
        let services = self.services.iter().map(|net| ("services", *net));
        pods.chain(services).find(|(_, net)| net.contains(&address))
    }
}

/// What depends on more than `[network]` itself.
pub fn check(config: &Config, root: &At) -> Result<()> {
    for (index, net) in config.network.pods.iter().enumerate() {
        let at = root.at("network").at("pods").at(index);
        at.check(check_pod_size(net, node_mask(config, net)))?;
    }
    if let Some(ip) = config.endpoint.as_ref().and_then(|e| e.host.parse().ok()) {
        root.at("endpoint")
            .check(check_outside(&config.network, ip))?;
    }
    let Some(vip) = config.vip else { return Ok(()) };
    let at = root.at("vip");
    at.check(check_outside(&config.network, vip))?;
    if !config
        .network
        .services
        .iter()
        .any(|net| is_v6(net) == vip.is_ipv6())
    {
        let families = families(&config.network.services);
        return Err(at
            .error(format!(
                "the cluster is {families}, and the VIP {vip} is not"
            ))
            .with_hint("use a VIP of the same family as `pods` and `services` in [network]"));
    }
    // keepalived talks to its peers at their first addresses, and holds only that family.
    let mut first = config.network.services.iter().take(1);
    if config.control_planes().count() > 1 && first.any(|net| is_v6(net) != vip.is_ipv6()) {
        return Err(at
            .error(format!("the VIP {vip} is of the cluster's second family"))
            .with_hint("with several control planes, use the family that `pods` lists first"));
    }
    let mut hosts = config.hosts.iter();
    match hosts.find(|host| host.addresses.contains(&vip) || host.target.host.parse() == Ok(vip)) {
        Some(host) => Err(at
            .error(format!(
                "the VIP {vip} is the address of the host {}",
                host.label()
            ))
            .with_hint("the VIP moves between hosts: choose an address that none of them has")),
        None => Ok(()),
    }
}

/// The mask of each node's share of the pod subnet, which the controller manager hands out.
fn node_mask(config: &Config, pods: &IpNet) -> u8 {
    let (flag, default) = match pods {
        IpNet::V4(_) => ("node-cidr-mask-size-ipv4", 24),
        IpNet::V6(_) => ("node-cidr-mask-size-ipv6", 64),
    };
    let cluster = config.cluster_settings();
    let arguments = cluster["controllerManager"]["extraArgs"].as_array();
    let mut arguments = arguments.into_iter().flatten();
    let set = arguments.rfind(|arg| arg["name"] == flag || arg["name"] == "node-cidr-mask-size");
    set.and_then(|arg| arg["value"].as_str()?.parse().ok())
        .unwrap_or(default)
}

fn check_pod_size(net: &IpNet, node_mask: u8) -> Result<()> {
    let problem = match node_mask.checked_sub(net.prefix_len()) {
        None => "small",
        Some(17..) => "large",
        Some(_) => return Ok(()),
    };
    Err(Error::usage(format!("the pod subnet {net} is too {problem} to give each node a /{node_mask}"))
        .with_hint(format!(
            "use a mask from /{} to /{node_mask}, or set node-cidr-mask-size in [kubeadm.cluster.controllerManager.extraArgs]",
            node_mask.saturating_sub(16)
        )))
}

impl Config {
    /// How many nodes the pod subnets have room for.
    pub(in crate::config) fn node_capacity(&self) -> usize {
        let bits = |net: &IpNet| node_mask(self, net).saturating_sub(net.prefix_len());
        1 << self.network.pods.iter().map(bits).fold(16, u8::min)
    }
}
