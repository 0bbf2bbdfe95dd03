//! Everything that a step may read while it declares resources. All of it is plain data.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use k8s_openapi::api::certificates::v1::CertificateSigningRequest;
use k8s_openapi::api::core::v1 as core;
use time::OffsetDateTime;

use super::{Download, Node};
use crate::addons::{self, Addon};
use crate::config::{
    Cni, Config, Endpoint, FileEntry, Folder, Host, Lock, Policy, Role, RuntimeChoice,
};
use crate::error::Result;
use crate::host::{Facts, Record};
use crate::kube;
use crate::pki::{Certificate, Store};
use crate::release::{self, Arch, Minor, ReleaseFile, Versions};
use crate::supply::{Needs, Supply};
use crate::template::ClusterValues;

#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub cluster: &'a Cluster,
    pub config: &'a Config,
    pub view: &'a View,
    pub host: &'a Host,
    pub node: &'a Node,
    pub facts: &'a Facts,
    pub duties: Duties,
}

/// The cluster that the folder describes, with versions pinned and sources fetched.
#[derive(Clone)]
pub struct Cluster {
    pub folder: Folder,
    pub config: Config,
    /// As it was when the run began.
    pub lock: Lock,
    pub id: String,
    pub versions: Versions,
    pub endpoint: Endpoint,
    /// The primary address of every control plane that is known, sorted.
    pub control_plane_addresses: Vec<IpAddr>,
    /// False when neither a control plane nor the API could be asked for its address.
    pub control_planes_known: bool,
    pub files: Vec<UserFile>,
    /// By the registry's name in `cluster.toml`.
    pub registry_passwords: BTreeMap<String, String>,
    /// PEM, likewise.
    pub registry_cas: BTreeMap<String, String>,
    pub addons: Vec<Addon>,
    /// `--ignore-preflight-errors`, in lower case. kubeadm gets them too.
    pub ignored_checks: Vec<String>,
    /// Certificates are renewed however long they have left.
    pub renew: bool,
    /// `--limit` leaves some hosts out.
    pub limited: bool,
    /// Set when the workstation uploads what the hosts would otherwise download.
    pub supply: Option<Arc<Supply>>,
}

/// A `[[files]]` entry with its content fetched and decoded.
#[derive(Clone)]
pub struct UserFile {
    pub entry: FileEntry,
    pub bytes: Arc<[u8]>,
}

/// What is known of the running cluster and of the folder's secrets.
#[derive(Clone)]
pub struct View {
    pub now: OffsetDateTime,
    /// From the folder and, for what that lacks, from a control plane.
    pub pki: Store,
    /// What the folder itself holds.
    pub saved_pki: Store,
    /// The client certificate in the folder's `admin.conf`.
    pub saved_admin: Option<Certificate>,
    /// `None` while there is no API to ask.
    pub nodes: Option<Arc<BTreeMap<String, core::Node>>>,
    pub addons: Option<Arc<addons::Plan>>,
    /// Every host that this run has looked at.
    pub peers: Vec<Arc<Peer>>,
    pub hosted: Option<Hosted>,
}

/// What is known of a control plane that boot cannot log in to.
#[derive(Clone)]
pub struct Hosted {
    pub version: semver::Version,
    /// Of the Service `kube-dns`.
    pub dns_address: Option<IpAddr>,
    /// Whether that Service has pods.
    pub has_dns: bool,
    /// Those that exist of the objects that a join needs.
    pub objects: Arc<kube::Found>,
    /// Undecided requests for kubelets' serving certificates.
    pub requests: Vec<CertificateSigningRequest>,
}

pub struct Peer {
    pub label: String,
    pub node: Node,
    pub facts: Arc<Facts>,
}

/// What a host does in this run beyond its role. None of it outlasts the run.
#[derive(Debug, Clone, Copy, Default)]
pub struct Duties {
    /// Runs `kubeadm init`.
    pub founder: bool,
    /// Carries the cluster-wide steps: the add-ons.
    pub lead: bool,
    /// Brings the folder's `pki/` and `admin.conf` up to date.
    pub courier: bool,
}

impl Cluster {
    pub(crate) fn policy(&self) -> &Policy {
        self.folder.policy()
    }

    /// Whether the flag, or kubeadm's own setting, waives this preflight check.
    pub fn ignores(&self, check: &str) -> bool {
        let kubeadm = [&self.config.kubeadm.init, &self.config.kubeadm.join];
        let configured = kubeadm
            .into_iter()
            .filter_map(|table| table.get("nodeRegistration")?["ignorePreflightErrors"].as_array());
        let configured = configured.flatten().filter_map(|name| name.as_str());
        let mut ignored = configured.chain(self.ignored_checks.iter().map(String::as_str));
        ignored.any(|name| name == "all" || name.eq_ignore_ascii_case(check))
    }

    pub fn minor(&self) -> &'static Minor {
        release::row(self.versions.kubernetes.minor)
    }

    /// The port of each control plane's own API server.
    pub fn api_port(config: &Config) -> u16 {
        let local = config.kubeadm.init.get("localAPIEndpoint");
        let port = local.and_then(|endpoint| endpoint["bindPort"].as_u64());
        port.and_then(|port| port.try_into().ok()).unwrap_or(6443)
    }

    pub fn api_url(config: &Config, address: IpAddr) -> String {
        format!(
            "https://{}",
            SocketAddr::new(address, Self::api_port(config))
        )
    }

    pub fn needs(&self) -> Needs<'_> {
        Needs {
            config: &self.config,
            versions: &self.versions,
            addons: &self.addons,
        }
    }

    /// `None` unless boot installs CRI-O. A pin holds until Kubernetes moves to another minor.
    pub(crate) fn crio_version(&self) -> Option<semver::Version> {
        let (policy, minor) = (self.policy(), self.versions.kubernetes.minor);
        let pinned = self
            .lock
            .crio
            .clone()
            .filter(|pinned| pinned.minor == minor);
        let version = policy.crio.version.clone().or(pinned);
        (policy.runtime == RuntimeChoice::Crio).then(|| version.unwrap_or(release::crio(minor)))
    }

    pub(crate) fn crio_file(&self, arch: Arch) -> Option<ReleaseFile> {
        let mirror = self.policy().crio.mirror.as_deref();
        Some(ReleaseFile::crio(self.crio_version()?, arch, mirror))
    }

    pub(crate) fn file_of(&self, download: &Download) -> ReleaseFile {
        (download.artifact).file(
            &download.version,
            download.arch,
            &self.config.downloads.mirrors,
        )
    }

    /// Notes in `lock` the version of everything that this cluster runs.
    pub(crate) fn pin_versions(&self, lock: &mut Lock) {
        lock.versions = Some(self.versions.clone());
        lock.addons = self.addon_pins();
        lock.crio = self.crio_version();
    }

    /// The add-ons, rendered for this kubelet CA.
    pub(crate) fn addons_with(&self, kubelet_ca: Option<&str>) -> Result<Vec<Addon>> {
        let mut all = addons::load(&addons::Inputs {
            folder: &self.folder,
            config: &self.config,
            cluster: &self.values(),
            pinned: &self.lock.addons,
            kubelet_ca: kubelet_ca.filter(|_| self.config.kubelet_ca),
        })?;
        if let Some(supply) = &self.supply {
            supply.complete(&mut all);
        }
        Ok(all)
    }

    /// The built-in add-ons' versions, for `boot.lock`.
    pub fn addon_pins(&self) -> BTreeMap<String, String> {
        let built_in = self.addons.iter().filter(|addon| addon.builtin);
        built_in
            .filter_map(|addon| Some((addon.name.clone(), addon.version.clone()?)))
            .collect()
    }

    pub fn values(&self) -> ClusterValues {
        let network = &self.config.network;
        ClusterValues {
            name: self.config.name.clone(),
            version: self.versions.kubernetes.to_string(),
            minor: self.versions.kubernetes.minor,
            endpoint: self.endpoint.to_string(),
            pod_subnets: network.pods.iter().map(ToString::to_string).collect(),
            service_subnets: network.services.iter().map(ToString::to_string).collect(),
            dns_address: network.dns_address().to_string(),
            dns_domain: dns_domain(&self.config).to_owned(),
        }
    }
}

impl View {
    /// Whether a `boot cert rotate` has begun, and not finished.
    pub(crate) fn is_rotating(&self) -> bool {
        self.peers.iter().any(|peer| peer.facts.is_rotating())
    }

    /// None while there is no API to ask.
    pub(crate) fn all_nodes(&self) -> impl Iterator<Item = (&String, &core::Node)> {
        self.nodes.iter().flat_map(|nodes| nodes.iter())
    }

    /// The host of this Node, if the run has looked at it.
    pub(crate) fn peer_named(&self, name: &str) -> Option<&Arc<Peer>> {
        self.peers.iter().find(|peer| peer.node.name == name)
    }

    /// The records of the control planes that have joined.
    pub fn member_planes(&self) -> impl Iterator<Item = &Record> {
        let members = self.peers.iter().filter(|peer| peer.facts.is_member());
        let records = members.filter_map(|peer| peer.facts.record.as_ref());
        records.filter(|record| record.control_plane)
    }
}

impl Context<'_> {
    /// The host's record, once it has joined.
    pub fn member(&self) -> Option<&Record> {
        self.facts
            .record
            .as_ref()
            .filter(|_| self.facts.is_member())
    }

    /// For a host that joins, or is adopted.
    pub(crate) fn new_record(
        &self,
        kubernetes: semver::Version,
        applied: Vec<serde_json::Value>,
    ) -> Record {
        Record {
            format: Record::FORMAT,
            cluster_id: self.cluster.id.clone(),
            cluster_name: self.config.name.clone(),
            endpoint: self.cluster.endpoint.to_string(),
            name: self.node.name.clone(),
            control_plane: self.is_control_plane(),
            addresses: self.node.addresses(),
            kubernetes,
            applied,
        }
    }

    pub fn is_control_plane(&self) -> bool {
        self.host.role == Role::ControlPlane
    }

    /// This host's Node object, as it was when the run began.
    pub fn registered(&self) -> Option<&core::Node> {
        self.view.nodes.as_ref()?.get(&self.node.name)
    }

    /// Whether nodes can become Ready. With `cni = "none"` that is up to the user.
    pub fn has_pod_network(&self) -> bool {
        let mut nodes = self.view.nodes.iter().flat_map(|nodes| nodes.values());
        self.config.network.cni != Cni::None
            || self.cluster.addons.iter().any(|addon| addon.network)
            || nodes.any(kube::is_ready)
    }

    pub fn proxy_env(&self) -> Vec<(String, String)> {
        proxy_env(self.config, self.facts)
    }
}

fn dns_domain(config: &Config) -> &str {
    let networking = config.kubeadm.cluster.get("networking");
    let domain = networking.and_then(|table| table["dnsDomain"].as_str());
    domain.unwrap_or("cluster.local")
}

/// The proxy variables for a host, in both letter cases; none without `[proxy]`.
///
/// `NO_PROXY` names subnets rather than nodes, so that adding a node changes no other host.
pub fn proxy_env(config: &Config, facts: &Facts) -> Vec<(String, String)> {
    let (proxy, network) = (&config.proxy, &config.network);
    if proxy.http.is_none() && proxy.https.is_none() {
        return Vec::new();
    }
    let mut direct: Vec<String> = ["localhost", "127.0.0.1", "::1", ".svc"]
        .map(str::to_owned)
        .into();
    direct.push(format!(".{}", dns_domain(config)));
    direct.extend(config.vip.map(|vip| vip.to_string()));
    direct.extend(config.endpoint.iter().map(|e| e.host.clone()));
    let subnets = (network.pods.iter().chain(&network.services)).chain(&network.nodes);
    direct.extend(subnets.map(ToString::to_string));
    // The addresses that a host gains by joining must not count, or the list would change.
    let lans = super::node::own_addresses(config, facts)
        .filter(|own| network.claims(own.net.addr()).is_none())
        .map(|own| own.net.trunc());
    direct.extend(BTreeSet::from_iter(lans).iter().map(ToString::to_string));
    direct.extend(proxy.no_proxy.iter().cloned());
    let variables = [
        ("http_proxy", proxy.http.clone()),
        ("https_proxy", proxy.https.clone().or(proxy.http.clone())),
        ("no_proxy", Some(direct.join(","))),
    ];
    (variables.into_iter())
        .filter_map(|(name, value)| Some((name, value?)))
        .flat_map(|(name, value)| {
            [
                (name.to_uppercase(), value.clone()),
                (name.to_owned(), value),
            ]
        })
        .collect()
}
