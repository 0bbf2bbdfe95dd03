//! Turns the folder into plain data: versions pinned, sources fetched, add-ons rendered.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, Ipv4Addr};

use semver::Version;

use super::fleet::{Fleet, Found};
use super::{registered, sources};
use crate::config::{Config, Endpoint, Folder, Host, Lock, Role, Selector, Source};
use crate::engine::{Cluster, Machine, Node, UserFile, View, fetch_texts};
use crate::error::{Cause, Error, Result};
use crate::host::Secrets;
use crate::kube::Kube;
use crate::local::{self, MIB};
use crate::pki::random_id;
use crate::release::{self, Versions};
use crate::steps;
use crate::steps::render_user_file;

/// Stands for an address that only a host can tell. It is from a range kept for documentation.
pub const UNKNOWN_ADDRESS: IpAddr = IpAddr::V4(Ipv4Addr::new(192, 0, 2, 254));
const UNKNOWN_KUBELET_CA: &str = "KUBELET-CA-KNOWN-AFTER-THE-FIRST-RUN";

/// The cluster as far as the folder alone tells it, without `[[files]]`.
pub fn offline(folder: &Folder, config: &Config) -> Result<Cluster> {
    let lock = Lock::load(folder)?;
    let config = &as_pinned(config, &lock);
    let kubernetes =
        known_version(config, &lock).unwrap_or(release::row(config.kubernetes.minor).newest());
    let kubernetes = Version::new(1, config.kubernetes.minor, kubernetes.patch);
    let unknown = || Endpoint {
        host: UNKNOWN_ADDRESS.to_string(),
        port: Cluster::api_port(config),
    };
    let mut cluster = Cluster {
        folder: folder.with_policy()?,
        id: lock
            .cluster
            .as_ref()
            .map_or_else(random_id, |pin| pin.id.clone()),
        versions: versions(config, &lock, kubernetes),
        endpoint: known_endpoint(config, &lock).unwrap_or_else(unknown),
        config: config.clone(),
        lock,
        control_plane_addresses: Vec::new(),
        control_planes_known: true,
        files: Vec::new(),
        registry_passwords: BTreeMap::new(),
        registry_cas: BTreeMap::new(),
        addons: Vec::new(),
        ignored_checks: Vec::new(),
        renew: false,
        limited: false,
        supply: None,
    };
    for (name, registry) in &config.registries {
        if let Some(path) = &registry.ca {
            let missing = || {
                Error::usage(format!(
                    "the CA of the registry {name}, {}, does not exist",
                    path.display()
                ))
            };
            let pem = local::read_text(path, MIB)?.ok_or_else(missing)?;
            cluster.registry_cas.insert(name.clone(), pem);
        }
    }
    if cluster.crio_version().is_some() {
        // A bundle knows the pause image of boot's containerd by itself, and must be told CRI-O's.
        let pause = steps::crio_pause_image(&cluster);
        cluster.config.downloads.images.push(pause);
    }
    load_addons(&mut cluster, None)?;
    Ok(cluster)
}

/// `config` for when the server cannot be asked: it had the version in `boot.lock` last time.
fn as_pinned(config: &Config, lock: &Lock) -> Config {
    let mut config = config.clone();
    if let Some(pinned) = lock.versions.as_ref().filter(|_| config.follows_server) {
        config.kubernetes = release::Wanted {
            minor: pinned.kubernetes.minor,
            patch: None,
        };
    }
    config
}

pub fn load_addons(cluster: &mut Cluster, kubelet_ca: Option<&[u8]>) -> Result<()> {
    let pem = kubelet_ca.map_or(UNKNOWN_KUBELET_CA.into(), String::from_utf8_lossy);
    cluster.addons = cluster.addons_with(Some(&pem))?;
    Ok(())
}

/// Fetches the sources that are `in_cluster`, or else all the others.
pub async fn fetch_sources(
    cluster: &mut Cluster,
    in_cluster: bool,
    kube: Option<&Kube>,
    secrets: &Secrets,
) -> Result<()> {
    fetch_chosen(cluster, in_cluster, kube, secrets, &|_, _| true).await
}

/// Whether a run needs a source that is for the hosts of this selector.
pub(super) type Wanted<'a> = &'a (dyn Fn(&Source, &Selector) -> bool + Sync);

/// As [`fetch_sources`]. What is not fetched is left as it is on the hosts.
pub(super) async fn fetch_chosen(
    cluster: &mut Cluster,
    in_cluster: bool,
    kube: Option<&Kube>,
    secrets: &Secrets,
    wanted: Wanted<'_>,
) -> Result<()> {
    let (config, folder) = (&cluster.config, &cluster.folder);
    for entry in config.files.iter().filter(|entry| {
        sources::is_in_cluster(&entry.source) == in_cluster
            && wanted(&entry.source, &entry.selector)
    }) {
        let fetched = sources::fetch(&entry.source, folder, kube).await;
        let decoded = fetched.and_then(|bytes| sources::decode(bytes, entry.encoding));
        let bytes = decoded
            .map_err(|error| error.within(format!("cannot get the content of {}", entry.path)))?;
        if entry.secret {
            secrets.add(&String::from_utf8_lossy(&bytes));
        }
        let file = UserFile {
            entry: entry.clone(),
            bytes: bytes.into(),
        };
        // A template's mistakes must show now, not on the tenth host.
        let node = Node {
            name: "node".to_owned(),
            address: UNKNOWN_ADDRESS,
            second_address: None,
        };
        let hosts = config
            .hosts
            .iter()
            .filter(|host| entry.template && entry.selector.matches(host));
        hosts.into_iter().try_for_each(|host: &Host| {
            render_user_file(&file, &cluster.values(), host, &node).map(drop)
        })?;
        cluster.files.push(file);
    }
    for (name, registry) in &config.registries {
        if let Some(source) = registry
            .password
            .as_ref()
            .filter(|s| sources::is_in_cluster(s) == in_cluster && wanted(s, &Selector::default()))
        {
            let what = format!("cannot get the password of the registry {name}");
            let bytes = sources::fetch(source, folder, kube)
                .await
                .map_err(|error| error.within(&what))?;
            let password = String::from_utf8(bytes)
                .or_usage(what)?
                .trim_end_matches(['\r', '\n'])
                .to_owned();
            secrets.add(&password);
            cluster.registry_passwords.insert(name.clone(), password);
        }
    }
    for url in config.proxy.http.iter().chain(&config.proxy.https) {
        let login = url
            .split_once("://")
            .and_then(|(_, rest)| rest.rsplit_once('@'));
        login.into_iter().for_each(|(login, _)| secrets.add(login));
    }
    Ok(())
}

/// Completes `cluster` with what only the hosts can tell. `first` is a member or the founder.
pub async fn online(
    cluster: &mut Cluster,
    fleet: &Fleet,
    first: (&Machine, &Found),
    view: &View,
) -> Result<()> {
    let (config, lock) = (&cluster.config, &fleet.lock);
    let (machine, found) = first;
    let record = found
        .facts
        .record
        .as_ref()
        .filter(|_| found.facts.is_member());
    let running = record.map(|record| &record.kubernetes);
    let kept = running.filter(|version| cluster.renew || config.kubernetes.accepts(version));
    let kubernetes = match known_version(config, lock).or(kept.cloned()) {
        Some(version) => version,
        None => newest_patch(config, machine, found).await?,
    };
    let joined_by = record
        .map(|record| record.endpoint.parse::<Endpoint>())
        .transpose()?;
    let own = || Endpoint {
        host: found.node.address.to_string(),
        port: Cluster::api_port(config),
    };
    // The lock may name an endpoint that a failed move never reached.
    let named = config.endpoint.is_some() || config.vip.is_some();
    cluster.endpoint = (joined_by.filter(|_| !named))
        .or(known_endpoint(config, lock))
        .unwrap_or_else(own);
    cluster.versions = versions(config, lock, kubernetes);
    let id = lock
        .cluster
        .as_ref()
        .map(|pin| &pin.id)
        .or(record.map(|record| &record.cluster_id));
    cluster.id = id.unwrap_or(&cluster.id).clone();
    cluster.lock = lock.clone();
    cluster.control_plane_addresses = control_plane_addresses(fleet, view);
    cluster.control_planes_known =
        view.nodes.is_some() || fleet.control_planes.iter().all(|plane| plane.found.is_ok());
    load_addons(cluster, view.pki.get("kubelet-ca.crt"))
}

pub(super) fn known_version(config: &Config, lock: &Lock) -> Option<Version> {
    let wanted = config.kubernetes;
    let pinned = lock.versions.as_ref().map(|versions| &versions.kubernetes);
    let exact = wanted
        .patch
        .map(|patch| Version::new(1, wanted.minor, patch));
    exact.or(pinned.filter(|version| wanted.accepts(version)).cloned())
}

/// Asks upstream, through a host, for the newest patch of the wanted minor.
pub async fn newest_patch(config: &Config, machine: &Machine, found: &Found) -> Result<Version> {
    if config.downloads.push {
        return crate::supply::newest_patch(config).await;
    }
    let minor = config.kubernetes.minor;
    if !found.facts.has("curl") && !found.facts.has("wget") {
        let version = Version::new(1, minor, release::row(minor).newest_patch);
        machine.report.warn(
            format!(
                "it has neither curl nor wget to ask for the newest patch, so boot takes {version}"
            ),
            None,
        );
        return Ok(version);
    }
    let url = config.downloads.mirrors.stable_url(minor);
    let texts = fetch_texts(
        &machine.remote().await?,
        config,
        &found.facts,
        std::slice::from_ref(&url),
    )
    .await?;
    config.kubernetes.named_in(&texts.concat(), &url)
}

/// `cluster.toml` wins over `boot.lock`, and that over this release's defaults.
pub fn versions(config: &Config, lock: &Lock, kubernetes: Version) -> Versions {
    let defaults = Versions::defaults(kubernetes.clone());
    let mut base = lock.versions.clone().unwrap_or_else(|| defaults.clone());
    // A new minor may have dropped the pinned series of containerd. Only an upgrade moves the pin,
    // since that drains each node anyway.
    let series = |version: &Version| (version.major, version.minor);
    if kubernetes.minor > base.kubernetes.minor
        && series(&base.containerd) < series(&defaults.containerd)
    {
        base.containerd = defaults.containerd;
    }
    let own = config.containerd.clone();
    Versions {
        kubernetes,
        containerd: own.version.unwrap_or(base.containerd),
        runc: own.runc_version.unwrap_or(base.runc),
        cni_plugins: own.cni_plugins_version.unwrap_or(base.cni_plugins),
        helm: config.helm_version.clone().unwrap_or(base.helm),
    }
}

fn known_endpoint(config: &Config, lock: &Lock) -> Option<Endpoint> {
    let vip = config.vip.map(|vip| Endpoint {
        host: vip.to_string(),
        port: Cluster::api_port(config),
    });
    let pinned = || lock.cluster.as_ref()?.endpoint.as_ref()?.parse().ok();
    config.endpoint.clone().or(vip).or_else(pinned)
}

fn control_plane_addresses(fleet: &Fleet, view: &View) -> Vec<IpAddr> {
    let listed = fleet
        .control_planes
        .iter()
        .filter_map(|plane| plane.found.as_ref().ok());
    let mut addresses: BTreeSet<IpAddr> = listed.map(|found| found.node.address).collect();
    let nodes = view.nodes.iter().flat_map(|nodes| nodes.values());
    let planes = nodes.filter(|node| registered::role(node) == Role::ControlPlane);
    addresses.extend(planes.filter_map(registered::address));
    addresses.into_iter().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_minor_upgrade_moves_containerd_to_a_newer_series() {
        let folder = tempfile::tempdir().unwrap();
        let folder = Folder::new(folder.path()).unwrap();
        let newest = release::row(35).containerd;
        for (own, from, pinned, to, expected) in [
            ("", 34, "2.0.11", 35, newest),
            ("", 35, "2.0.11", 36, newest),
            ("", 33, "2.0.11", 34, "2.0.11"),
            ("", 35, "2.0.11", 35, "2.0.11"),
            ("", 35, "2.3.4", 36, "2.3.4"),
            ("", 34, "2.4.0", 35, "2.4.0"),
            ("version = '2.0.12'", 34, "2.0.12", 35, "2.0.12"),
        ] {
            let config = Config::parse(&format!("[containerd]\n{own}"), &folder).unwrap();
            let mut lock = Lock::default();
            lock.versions = Some(Versions {
                containerd: pinned.parse().unwrap(),
                ..Versions::defaults(Version::new(1, from, 0))
            });
            let chosen = versions(&config, &lock, Version::new(1, to, 1)).containerd;
            assert_eq!(chosen.to_string(), expected, "{pinned}, 1.{from} to 1.{to}");
        }
    }
}
