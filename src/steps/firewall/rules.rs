//! What a node must let in, and how each firewall spells it.

use std::fmt;
use std::net::IpAddr;

use ipnet::IpNet;
use serde_json::Value;

use crate::engine::{Cluster, Context, Problem};
use crate::steps::kubeadm::documents;

/// Ports are written `6443/tcp` or `2379-2380/tcp`.
pub struct Rules {
    public: Vec<String>,
    between_nodes: Vec<String>,
    /// Who may use `between_nodes`; anyone when empty.
    nodes: Vec<IpNet>,
    /// The address for whose sake `network.nodes` was set aside.
    left_out: Option<IpAddr>,
    pub pods: Vec<IpNet>,
    /// The VIP, on a host that may hold it.
    pub vrrp: Option<IpAddr>,
}

impl Rules {
    pub fn of(context: &Context) -> Self {
        let (config, network) = (context.config, &context.config.network);
        let cluster = documents::cluster(context);
        let (mut public, mut between_nodes) = (Vec::new(), Vec::new());
        if context.is_control_plane() {
            public.push(format!("{}/tcp", Cluster::api_port(config)));
            if config.has_own_etcd() {
                between_nodes.push("2379-2380/tcp".to_owned());
            }
        }
        let node_ports = node_ports(&cluster);
        public.extend(["10250/tcp", "10256/tcp"].map(str::to_owned));
        public.extend(["tcp", "udp"].map(|protocol| format!("{node_ports}/{protocol}")));
        let addons = context.cluster.addons.iter();
        between_nodes.extend(addons.flat_map(|addon| addon.ports.clone()));
        between_nodes.sort();
        between_nodes.dedup();
        // A list that leaves out one of this node's own addresses cannot be all of the nodes.
        let mut own = context.node.addresses().into_iter();
        let left_out = own.find(|own| !network.nodes.iter().any(|net| net.contains(own)));
        let nodes = network.nodes.iter().filter(|_| left_out.is_none());
        Self {
            public,
            between_nodes,
            nodes: nodes.map(IpNet::trunc).collect(),
            left_out: left_out.filter(|_| !network.nodes.is_empty()),
            pods: network.pods.clone(),
            vrrp: config.vip.filter(|_| context.is_control_plane()),
        }
    }

    pub fn warning(&self) -> Option<Problem> {
        let address = self.left_out.filter(|_| !self.between_nodes.is_empty())?;
        let ports = self.between_nodes.join(", ");
        Some(Problem::warning(
            "FirewallSource",
            format!("its address {address} is outside network.nodes, so anyone may use {ports}"),
            "add that address's subnet to `nodes` under [network]",
        ))
    }

    fn ports(&self) -> Vec<(&str, &str, Option<&IpNet>)> {
        let mut ports: Vec<_> = self.public.iter().map(|port| (port, None)).collect();
        for port in &self.between_nodes {
            ports.extend(self.nodes.is_empty().then_some((port, None)));
            ports.extend(self.nodes.iter().map(|net| (port, Some(net))));
        }
        (ports.into_iter())
            .filter_map(|(port, from)| port.split_once('/').map(|(n, kind)| (n, kind, from)))
            .collect()
    }

    /// As `firewall-cmd` lists them. They are rich rules because firewalld merges plain ports
    /// with the user's own, which a reset would then remove too.
    pub fn for_firewalld(&self) -> Vec<String> {
        let ports = self.ports().into_iter().map(|(port, protocol, from)| {
            let source = from.map_or(String::new(), |net| {
                let family = if net.addr().is_ipv4() { 4 } else { 6 };
                format!(r#"family="ipv{family}" source address="{net}" "#)
            });
            format!(r#"rule {source}port port="{port}" protocol="{protocol}" accept"#)
        });
        let vrrp = r#"rule protocol value="112" accept"#.to_owned();
        ports.chain(self.vrrp.and(Some(vrrp))).collect()
    }

    /// As `ufw show added` lists them.
    pub fn for_ufw(&self) -> Vec<String> {
        let ports = self.ports().into_iter().map(|(port, protocol, from)| {
            let port = port.replace('-', ":");
            let Some(net) = from else {
                return format!("allow {port}/{protocol}");
            };
            let from = if net.prefix_len() == net.max_prefix_len() {
                net.addr().to_string()
            } else {
                net.to_string()
            };
            format!("allow from {from} to any port {port} proto {protocol}")
        });
        let pods = self.pods.iter().flat_map(|net| {
            ["allow from", "route allow from", "route allow to"].map(|how| format!("{how} {net}"))
        });
        ports.chain(pods).collect()
    }
}

impl fmt::Display for Rules {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let mut all = [&self.public[..], &self.between_nodes].concat();
        all.extend(self.vrrp.map(|_| "VRRP".to_owned()));
        write!(f, "{} and pod traffic", all.join(", "))
    }
}

/// The API server takes `FIRST-LAST`, `FIRST+COUNT` or one port.
fn node_ports(cluster: &Value) -> String {
    let mut arguments = cluster["apiServer"]["extraArgs"]
        .as_array()
        .into_iter()
        .flatten();
    let given = arguments.rfind(|argument| argument["name"] == "service-node-port-range");
    let range = given.and_then(|argument| argument["value"].as_str());
    let range = range.unwrap_or_default().trim();
    let number = |text: &str| text.parse::<u16>().ok();
    let (first, second) = range.split_once(['-', '+']).unwrap_or((range, range));
    match number(first).zip(number(second)) {
        Some((first, more)) if range.contains('+') => {
            format!("{first}-{}", first.saturating_add(more))
        }
        Some((first, last)) if first == last => first.to_string(),
        Some((first, last)) => format!("{first}-{last}"),
        None => "30000-32767".to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn node_ports_follow_the_api_servers_flag() {
        let with = |value: &str| {
            let flag = json!({ "name": "service-node-port-range", "value": value });
            node_ports(&json!({ "apiServer": { "extraArgs": [flag] } }))
        };
        assert_eq!(node_ports(&json!({})), "30000-32767");
        assert_eq!(with("20000-22767"), "20000-22767");
        assert_eq!(with("20000+100"), "20000-20100");
        assert_eq!(with("20000"), "20000");
    }
}
