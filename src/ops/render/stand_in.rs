//! Placeholders for what only hosts and secret stores can tell. Each is valid in its place, so
//! that kubeadm can check the documents, and the addresses are from ranges kept for documentation.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use time::OffsetDateTime;

use crate::config::{Config, Endpoint, Host, Role, Source, Target};
use crate::engine::{Cluster, Node, View};
use crate::error::Result;
use crate::host::{Address, Facts, Os};
use crate::ops::resolve::UNKNOWN_ADDRESS;
use crate::pki::{Authority, Store};

pub const TOKEN: &str = "000000.placeholder00000";
pub const SYSTEM: &str =
    "a bare Debian host on amd64, with the interface placeholder0, stands for the real one";
const HOSTNAME: &str = "placeholder-hostname";

/// A host as it might answer.
pub struct StandIn {
    pub host: Host,
    pub node: Node,
    pub facts: Facts,
    /// What stands for what.
    pub notes: Vec<String>,
}

/// `config` with hosts to render, and with no source that is a secret or needs an API.
pub fn config(config: &Config) -> Config {
    let mut config = config.clone();
    if config.hosts.is_empty() {
        let own_plane = config.kubeconfig.is_none().then_some(Role::ControlPlane);
        let roles = own_plane.into_iter().chain([Role::Worker]);
        config.hosts.extend(roles.map(|role| Host {
            target: Target {
                host: format!("placeholder-{role}"),
                ..Target::default()
            },
            role,
            ..Host::default()
        }));
    }
    for entry in &mut config.files {
        let text = match &entry.source {
            _ if entry.secret => String::new(),
            Source::ConfigMap(at) => format!(
                "PLACEHOLDER for the key {} of the ConfigMap {}/{}\n",
                at.key, at.namespace, at.name
            ),
            _ => continue,
        };
        (entry.source, entry.encoding, entry.template) = (Source::Inline(text), None, false);
    }
    for password in config.registries.values_mut().flat_map(|r| &mut r.password) {
        *password = Source::Inline("***".to_owned());
    }
    config
}

pub fn hosts(config: &Config) -> Result<Vec<StandIn>> {
    // Control planes name each other, so each needs an address of its own.
    let mut numbers = (2..=254).rev();
    let stand_in = |host: &Host| {
        let number = match host.role {
            Role::ControlPlane => numbers.next().unwrap_or(1),
            Role::Worker => 1,
        };
        let mut notes = Vec::new();
        if host.name.is_none() {
            notes.push(format!("{HOSTNAME} stands for the host's name"));
        }
        let mut completed = host.clone();
        for ipv4 in config
            .network
            .families()
            .iter()
            .map(|net| net.addr().is_ipv4())
        {
            if !host.addresses.iter().any(|own| own.is_ipv4() == ipv4) {
                let address = address(ipv4, number);
                notes.push(format!("{address} stands for the host's address"));
                completed.addresses.push(address);
            }
        }
        let facts = facts(&completed.addresses);
        Ok(StandIn {
            node: Node::choose(config, &completed, &facts, None)?,
            host: host.clone(),
            facts,
            notes,
        })
    };
    config.hosts.iter().map(stand_in).collect()
}

/// Fills in what a run learns from the control planes, and says what stands for what.
pub fn complete(cluster: &mut Cluster, hosts: &[StandIn]) -> Vec<String> {
    if cluster.lock.cluster.is_none() {
        cluster.id = "placeholder".to_owned();
    }
    let planes = hosts
        .iter()
        .filter(|own| own.host.role == Role::ControlPlane);
    let first = planes.clone().next();
    cluster.control_plane_addresses = planes.map(|own| own.node.address).collect();
    cluster.control_plane_addresses.sort();
    let mut notes = Vec::new();
    if cluster.endpoint.host == UNKNOWN_ADDRESS.to_string() {
        let address = first.map_or(UNKNOWN_ADDRESS, |own| own.node.address);
        cluster.endpoint = Endpoint {
            host: address.to_string(),
            ..cluster.endpoint
        };
        if first.is_none_or(|own| !own.host.addresses.contains(&address)) {
            notes.push(format!("{} stands for the endpoint", cluster.endpoint));
        }
    }
    if cluster.config.follows_server && cluster.lock.versions.is_none() {
        let version = &cluster.versions.kubernetes;
        notes.push(format!("{version} stands for the server's version"));
    }
    notes
}

/// Before any cluster exists. The kubelet CA lets steps declare their files, which stay hidden.
pub fn view() -> Result<View> {
    let (mut pki, pair) = (Store::default(), Authority::generate("kubelet-ca")?);
    pki.insert("kubelet-ca.crt", pair.cert.into_bytes());
    pki.insert("kubelet-ca.key", pair.key.into_bytes());
    Ok(View {
        now: OffsetDateTime::now_utc(),
        saved_pki: Store::default(),
        pki,
        saved_admin: None,
        nodes: None,
        addons: None,
        peers: Vec::new(),
        hosted: None,
    })
}

fn address(ipv4: bool, number: u8) -> IpAddr {
    if ipv4 {
        Ipv4Addr::new(192, 0, 2, number).into()
    } else {
        Ipv6Addr::new(0x2001, 0xdb8, 0, 0, 0, 0, 0, number.into()).into()
    }
}

fn facts(addresses: &[IpAddr]) -> Facts {
    let interface = "placeholder0".to_owned();
    let own = addresses.iter().map(|address| Address {
        interface: interface.clone(),
        net: (*address).into(),
    });
    Facts {
        hostname: HOSTNAME.to_owned(),
        machine: "x86_64".to_owned(),
        os: Os {
            ids: vec!["debian".to_owned()],
            ..Os::default()
        },
        cgroup_controllers: Some(Vec::new()),
        addresses: own.collect(),
        default_interfaces: vec![interface],
        programs: ["apt-get".to_owned()].into(),
        ..Facts::default()
    }
}
