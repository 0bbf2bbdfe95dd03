//! Chooses a host's name and address in Kubernetes.

use std::net::IpAddr;

use crate::config::{Config, Host};
use crate::error::{Error, Result};
use crate::host::{Address, Facts};

/// Interfaces that container networks make. Their addresses are never the node's.
const VIRTUAL: &[&str] = &[
    "cali",
    "podman",
    "virbr",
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
        let subnets = config.network.families();
        let primary_is_ipv4 = subnets.first().is_none_or(|net| net.addr().is_ipv4());
        let primary = pick(primary_is_ipv4, reached_at)?;
        let dual_stack = subnets.len() > 1;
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

/// The host's addresses, without the VIP and those of container networks.
pub(super) fn own_addresses<'a>(
    config: &Config,
    facts: &'a Facts,
) -> impl Iterator<Item = &'a Address> {
    let is_virtual = |name: &str| {
        // Docker names a network's bridge after its id. `br-ex` is a real one.
        let id = name.strip_prefix("br-").filter(|id| id.len() == 12);
        id.is_some_and(|id| id.chars().all(|c| c.is_ascii_hexdigit()))
            || VIRTUAL.iter().any(|prefix| name.starts_with(prefix))
    };
    let vip = config.vip;
    (facts.addresses.iter())
        .filter(move |own| Some(own.net.addr()) != vip && !is_virtual(&own.interface))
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
    let usable: Vec<&Address> = own_addresses(config, facts)
        .filter(|own| own.net.addr().is_ipv4() == ipv4)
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Folder;
    use crate::engine::proxy_env;

    fn config(text: &str) -> Config {
        let text = format!("format = 1\nname = 'a'\nkubernetes = '1.34'\n{text}");
        Config::parse(&text, &Folder::new("/nowhere".as_ref()).unwrap()).unwrap()
    }

    /// As on a Vagrant box: the default route is on a card that leads to no other node.
    fn facts(more: &[(&str, &str)]) -> Facts {
        let cards = [
            ("eth0", "10.0.2.15/24"),
            ("eth0", "fd00:2::15/64"),
            ("eth1", "192.168.56.10/24"),
            ("eth1", "fd00:56::10/64"),
        ];
        let address = |(interface, net): &(&str, &str)| Address {
            interface: (*interface).to_owned(),
            net: net.parse().unwrap(),
        };
        Facts {
            hostname: "W1".to_owned(),
            addresses: more.iter().chain(&cards).map(address).collect(),
            default_interfaces: vec!["eth0".to_owned()],
            programs: ["ip".to_owned()].into(),
            ..Facts::default()
        }
    }

    fn chosen(text: &str, facts: &Facts, reached_at: &str) -> String {
        let config = config(text);
        let host = config.hosts.first().cloned().unwrap_or_default();
        match Node::choose(&config, &host, facts, reached_at.parse().ok()) {
            Ok(node) => format!("{} {:?}", node.name, node.addresses()),
            Err(error) => error.causes.concat(),
        }
    }

    #[test]
    fn each_rule_wins_over_those_after_it() {
        let (first, second) = ("w1 [10.0.2.15]", "w1 [192.168.56.10]");
        let nodes = "[network]\nnodes = '10.0.2.0/24'";
        let own = format!("{nodes}\n[[hosts]]\ntarget = 'w1'\naddress = '192.168.56.10'");
        for (text, reached_at, expected) in [
            ("", "a name", first),
            ("", "203.0.113.7", first),
            ("", "192.168.56.10", second),
            ("", "fd00:56::10", second),
            ("vip = '192.168.56.100'", "10.0.2.15", second),
            (nodes, "192.168.56.10", first),
            (&own, "10.0.2.15", second),
        ] {
            assert_eq!(chosen(text, &facts(&[]), reached_at), expected, "{text}");
        }
    }

    #[test]
    fn both_families_come_from_one_card_in_the_order_of_the_subnets() {
        let text = "[network]\npods = ['fd00:244::/56', '10.244.0.0/16']\n\
                    services = ['fd00:96::/112', '10.96.0.0/12']";
        assert_eq!(
            chosen(text, &facts(&[]), "192.168.56.10"),
            "w1 [fd00:56::10, 192.168.56.10]"
        );
    }

    #[test]
    fn the_vip_and_container_bridges_are_never_chosen() {
        let facts = facts(&[
            ("eth1", "192.168.56.100/24"),
            ("br-0123456789ab", "192.168.56.1/24"),
        ]);
        assert_eq!(
            chosen("vip = '192.168.56.100'", &facts, "192.168.56.100"),
            "w1 [192.168.56.10]"
        );
    }

    #[test]
    fn a_host_with_no_clear_choice_is_refused() {
        let mut facts = facts(&[]);
        let elsewhere = "[network]\nnodes = '172.20.0.0/24'";
        assert!(chosen(elsewhere, &facts, "").ends_with("none is in network.nodes"));
        facts.default_interfaces.clear();
        assert!(chosen("", &facts, "").ends_with("and no default route"));
    }

    #[test]
    fn no_proxy_covers_every_card_and_outlasts_a_join() {
        let config = config("vip = '192.168.56.100'\n[proxy]\nhttp = 'http://proxy.test:3128'");
        let before = proxy_env(&config, &facts(&[]));
        let direct = &before.last().unwrap().1;
        assert!(direct.contains(",10.0.2.0/24,192.168.56.0/24,"), "{direct}");
        let joined = facts(&[
            ("eth1", "192.168.56.100/32"),
            ("cni0", "10.244.1.1/24"),
            ("any-tunnel", "10.244.1.0/32"),
        ]);
        assert_eq!(proxy_env(&config, &joined), before);
    }
}
