//! `[[hosts]]`, and the selectors that name them.

use std::collections::{BTreeMap, HashMap};

use super::passthrough::Kind;
use super::{network, optional, path};
use crate::config::document::At;
use crate::config::lenient::{List, Scalar};
use crate::config::range::{self, HOST_LIMIT};
use crate::config::select::POOL_LABEL;
use crate::config::{Folder, Host, Network, Selector, Ssh, Taint, Target, names, shape, target};
use crate::error::{Error, Result};

/// Every host, with the entry that it came from.
pub fn convert<'a>(
    entries: Vec<shape::Host>,
    root: &At<'a>,
    folder: &Folder,
    ssh: &Ssh,
    network: &Network,
) -> Result<Vec<(Host, At<'a>)>> {
    let (mut hosts, mut copied) = (Vec::new(), 0);
    for (index, mut entry) in entries.into_iter().enumerate() {
        let at = root.at("hosts").at(index);
        let targets = targets(std::mem::take(&mut entry.target), &at.at("target"))?;
        if hosts.len() + targets.len() > HOST_LIMIT {
            return Err(at.at("target").blame(range::too_many()));
        }
        let own = [
            ("name", entry.name.is_some()),
            ("address", !entry.address.0.is_empty()),
        ];
        if let Some((key, _)) = own.iter().find(|(_, set)| *set && targets.len() > 1) {
            return Err(at
                .at(key)
                .error(format!("{} hosts cannot share one `{key}`", targets.len()))
                .with_hint(format!(
                    "remove `{key}` from the range, or give each host its own [[hosts]] entry"
                )));
        }
        let shared = settings(entry, &at, folder, network)?;
        copied += size(&shared) * targets.len();
        at.at("target").check(range::check_copies(copied))?;
        hosts.extend(targets.into_iter().map(|target| {
            (
                Host {
                    target,
                    ..shared.clone()
                },
                at.clone(),
            )
        }));
    }
    check_unique(&hosts, ssh)?;
    Ok(hosts)
}

/// About how many bytes of settings each host of a range gets a copy of.
fn size(host: &Host) -> usize {
    let taints: Vec<String> = host.taints.iter().map(ToString::to_string).collect();
    let identity = host.identity.as_ref().map(|path| path.to_string_lossy());
    let all = serde_json::json!([host.labels, taints, host.kubelet, host.bastion, identity]);
    all.to_string().len()
}

fn targets(patterns: List, at: &At) -> Result<Vec<Target>> {
    let mut all: Vec<Target> = Vec::new();
    for (index, pattern) in patterns.0.iter().enumerate() {
        for text in at.at(index).check(range::expand(pattern))? {
            all.push(at.at(index).check(text.parse())?);
        }
        if all.len() > HOST_LIMIT {
            return Err(at.blame(range::too_many()));
        }
    }
    match all.is_empty() {
        true => Err(at
            .error("the list of targets is empty")
            .with_hint("remove the entry")),
        false => Ok(all),
    }
}

/// All of an entry but its target.
fn settings(entry: shape::Host, at: &At, folder: &Folder, network: &Network) -> Result<Host> {
    let addresses = entry.address.each(&at.at("address"), |text| {
        let address = network::address(&text)?;
        network::check_outside(network, address)?;
        if !network
            .families()
            .iter()
            .any(|net| net.addr().is_ipv6() == address.is_ipv6())
        {
            return Err(Error::usage(format!(
                "the cluster has no subnets of the family of {address}"
            ))
            .with_hint("give `pods` and `services` in [network] a subnet of that family"));
        }
        Ok(address)
    })?;
    if addresses.len() > 2 || matches!(addresses[..], [a, b] if a.is_ipv6() == b.is_ipv6()) {
        return Err(at
            .at("address")
            .error("`address` takes one address, or one IPv4 and one IPv6 address"));
    }
    let mut labels = BTreeMap::new();
    for (key, value) in entry.labels {
        at.at("labels")
            .at(&key)
            .check(names::check_pair(&key, &value.0, "label"))?;
        labels.insert(key, value.0);
    }
    if let Some(pool) = optional(entry.pool, at, "pool", pool)? {
        labels.insert(POOL_LABEL.to_owned(), pool);
    }
    let taints: Vec<Taint> = entry.taints.each(&at.at("taints"), |text| text.parse())?;
    let mut seen = HashMap::new();
    for (index, Taint { key, effect, .. }) in taints.iter().enumerate() {
        if seen.insert((key, effect), index).is_some() {
            return Err(at
                .at("taints")
                .at(index)
                .error(format!("the taint {key}:{effect} is listed twice")));
        }
    }
    Ok(Host {
        target: Target::default(),
        name: optional(entry.name, at, "name", |name| names::name(name, "node"))?,
        role: entry.role,
        addresses,
        labels,
        taints,
        identity: path(entry.identity, at, "identity", folder)?,
        bastion: optional(entry.bastion, at, "bastion", target::bastion)?,
        kubelet: Kind::Kubelet.convert(entry.kubelet, &at.at("kubelet"))?,
    })
}

fn check_unique(hosts: &[(Host, At)], ssh: &Ssh) -> Result<()> {
    let (mut routes, mut labels, mut addresses) = (HashMap::new(), HashMap::new(), HashMap::new());
    for (host, at) in hosts {
        let bastion = host.bastion.as_ref().or(ssh.bastion.as_ref());
        let route = (host.machine(), host.port(ssh), bastion);
        if let Some(first) = routes.insert(route, at) {
            return Err(at
                .at("target")
                .error(format!("the host {} is listed twice", host.target.host))
                .with_hint(format!(
                    "it is also on line {}: keep one",
                    first.at("target").line()
                )));
        }
        if let Some(first) = labels.insert(host.label(), at) {
            return Err(at
                .at("name")
                .error(format!("two hosts are named {}", host.label()))
                .with_hint(format!(
                    "the other is on line {}: give each its own `name`",
                    first.at("name").line()
                )));
        }
        for address in &host.addresses {
            if let Some(first) = addresses.insert(address, at) {
                return Err(at
                    .at("address")
                    .error(format!("two hosts have the address {address}"))
                    .with_hint(format!(
                        "the other is on line {}",
                        first.at("address").line()
                    )));
            }
        }
    }
    Ok(())
}

fn pool(text: &str) -> Result<String> {
    names::name(text, "pool")
}

/// The keys of the table at `at` that choose hosts.
pub fn selector(
    roles: List,
    hosts: List,
    pools: List,
    labels: BTreeMap<String, Scalar>,
    at: &At,
) -> Result<Selector> {
    let glob = |text: String| match names::is_made_of(text.trim(), "-_.:*?[]") {
        true => range::expand(text.trim()).map(|_| text.trim().to_ascii_lowercase()),
        false => Err(
            Error::usage(format!("{text:?} is not a host's name or a glob"))
                .with_hint("list names and globs one by one: [\"cp1\", \"w*\"]"),
        ),
    };
    let mut hosts = hosts.each(&at.at("hosts"), glob)?;
    hosts.extend(pools.each(&at.at("pools"), |name| {
        Ok(format!("{POOL_LABEL}={}", pool(&name)?))
    })?);
    for (key, Scalar(value)) in labels {
        at.at("labels")
            .at(&key)
            .check(names::check_pair(&key, &value, "label"))?;
        hosts.push(format!("{key}={value}"));
    }
    Ok(Selector {
        roles: roles.each(&at.at("roles"), |text| text.parse())?,
        hosts,
    })
}
