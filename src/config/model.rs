//! `cluster.toml` as plain data, after it has been read and checked.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use ipnet::IpNet;
use semver::Version;
use serde_json::{Map, Value};

use crate::release::{Mirrors, Wanted};

/// A pass-through table, in upstream's own key names.
pub type Table = Map<String, Value>;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Config {
    pub name: String,
    pub kubernetes: Wanted,
    /// The control plane is hosted and the file names no version, so `kubernetes` is a guess.
    pub follows_server: bool,
    /// Accept a Kubernetes minor that is newer than the version table.
    pub allow_untested_version: bool,
    pub vip: Option<IpAddr>,
    /// VRRP router id, 1 to 255; derived from the VIP when unset.
    pub vip_router_id: Option<u8>,
    pub endpoint: Option<Endpoint>,
    /// Joins workers to a hosted control plane. Absolute, like every path here.
    pub kubeconfig: Option<PathBuf>,
    pub schedule_on_control_plane: bool,
    /// Whether kubelets serve with certificates from boot's kubelet CA. On by default.
    pub kubelet_ca: bool,
    pub runtime: Runtime,
    /// With an external runtime; detected when unset.
    pub cri_socket: Option<String>,
    pub swap: Swap,
    pub firewall: Firewall,
    pub selinux: Selinux,
    pub os_updates: bool,
    pub max_unavailable: Window,
    pub drain_timeout: Duration,
    pub ssh: Ssh,
    pub network: Network,
    /// With ranges expanded, in the file's order.
    pub hosts: Vec<Host>,
    pub files: Vec<FileEntry>,
    pub hooks: Hooks,
    pub addons: BTreeMap<String, AddonSettings>,
    pub containerd: Containerd,
    /// `[helm] version`.
    pub helm_version: Option<Version>,
    pub proxy: Proxy,
    /// `[registries."docker.io"]`; `"*"` stands for every other registry.
    pub registries: BTreeMap<String, Registry>,
    pub downloads: Downloads,
    pub kubelet: Table,
    pub kube_proxy: Table,
    pub kubeadm: Kubeadm,
}

impl Config {
    /// Whether each control plane runs a member of etcd.
    pub fn has_own_etcd(&self) -> bool {
        let etcd = self.kubeadm.cluster.get("etcd");
        self.kubeconfig.is_none() && etcd.is_none_or(|etcd| etcd["external"].is_null())
    }

    /// `[kubeadm.cluster]` as kubeadm takes it, with each `extraArgs` as a list.
    pub(crate) fn cluster_settings(&self) -> Value {
        let mut settings = Value::Null;
        super::merge(&mut settings, &self.kubeadm.cluster);
        settings
    }

    pub(crate) fn has_kubeadms_dns(&self) -> bool {
        let skipped = self
            .kubeadm
            .init
            .get("skipPhases")
            .and_then(Value::as_array);
        let is_skipped = skipped
            .into_iter()
            .flatten()
            .any(|phase| phase == "addon/coredns" || phase == "addon");
        !is_skipped
            && self
                .kubeadm
                .cluster
                .get("dns")
                .is_none_or(|dns| dns["disabled"] != true)
    }

    /// The folder of etcd's data, if it is not kubeadm's default.
    pub fn etcd_data(&self) -> Option<&str> {
        self.kubeadm.cluster.get("etcd")?["local"]["dataDir"].as_str()
    }
}

/// `HOST[:PORT]`; the port defaults to 6443. Displays with its port, and IPv6 in brackets.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Endpoint {
    pub host: String,
    pub port: u16,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Runtime {
    #[default]
    Containerd,
    External,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Swap {
    #[default]
    Off,
    Allow,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Firewall {
    #[default]
    Open,
    Disable,
    Leave,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Selinux {
    #[default]
    Leave,
    Permissive,
}

/// How many workers an upgrade may disrupt at once: `2` or `"25%"`. The default is 1.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Window {
    Count(usize),
    Percent(u8),
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Ssh {
    pub user: Option<String>,
    pub port: Option<u16>,
    pub identity: Option<PathBuf>,
    pub bastion: Option<String>,
    pub config: Option<PathBuf>,
    pub strict_host_keys: bool,
    /// How long to wait for a new host's sshd and cloud-init.
    pub wait: Option<Duration>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Network {
    pub cni: Cni,
    /// One subnet, or one of each family. The first is the primary.
    pub pods: Vec<IpNet>,
    pub services: Vec<IpNet>,
    /// Picks each host's address when it has several. May be empty.
    pub nodes: Vec<IpNet>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Cni {
    #[default]
    Flannel,
    Cilium,
    None,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Role {
    ControlPlane,
    #[default]
    Worker,
}

/// `[USER@]HOST[:PORT]`.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Target {
    pub user: Option<String>,
    pub host: String,
    pub port: Option<u16>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Host {
    pub target: Target,
    /// The Node's name. When unset it is the host's own host name, in lower case.
    pub name: Option<String>,
    pub role: Role,
    /// `address`: one, or one of each family. Chosen from the host's facts when empty.
    pub addresses: Vec<IpAddr>,
    pub labels: BTreeMap<String, String>,
    pub taints: Vec<Taint>,
    pub identity: Option<PathBuf>,
    pub bastion: Option<String>,
    /// Kubelet settings for this host alone.
    pub kubelet: Table,
}

/// Written `key[=value]:Effect`, as for kubectl.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Taint {
    pub key: String,
    pub value: Option<String>,
    pub effect: String,
}

/// `roles = [...]` and `hosts = [...]` (names or globs). Empty selects every host.
/// `pools` and `labels` are among `hosts`, each as `KEY=VALUE`.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Selector {
    pub roles: Vec<Role>,
    pub hosts: Vec<String>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct FileEntry {
    pub path: String,
    /// `user[:group]`; `root:root` by default.
    pub owner: String,
    /// By default 0644, or 0600 when the content is secret.
    pub mode: u32,
    pub encoding: Option<Encoding>,
    pub template: bool,
    /// Keeps the content out of plans and renders. Always so for `env`, `command` and `secret`
    /// sources, and for a mode that others cannot read.
    pub secret: bool,
    pub selector: Selector,
    /// Units to restart when the file changes.
    pub restart: Vec<String>,
    pub source: Source,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Encoding {
    Base64,
    Gzip,
    GzipBase64,
}

/// `content = "..."`, or `from = { file | env | command | secret | config_map = ... }`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Source {
    Inline(String),
    File(PathBuf),
    Env(String),
    /// Run by `sh -c` in the cluster folder.
    Command(String),
    Secret(ObjectKey),
    ConfigMap(ObjectKey),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ObjectKey {
    pub namespace: String,
    pub name: String,
    pub key: String,
    /// Another cluster; this one when unset.
    pub kubeconfig: Option<PathBuf>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Hooks {
    pub pre_kubeadm: Vec<String>,
    pub post_kubeadm: Vec<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct AddonSettings {
    pub enabled: Option<bool>,
    pub version: Option<String>,
    pub values: Table,
    /// Lets pruning delete volumes, CRDs and namespaces that hold other things.
    pub prune_data: bool,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Containerd {
    pub version: Option<Version>,
    pub runc_version: Option<Version>,
    pub cni_plugins_version: Option<Version>,
    pub config: Table,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Proxy {
    pub http: Option<String>,
    pub https: Option<String>,
    pub no_proxy: Vec<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Registry {
    /// URLs, tried in order before the registry itself.
    pub mirrors: Vec<String>,
    /// A PEM file of a private CA, for the mirrors or, with none, the registry itself.
    pub ca: Option<PathBuf>,
    pub username: Option<String>,
    /// A string, or a table like a file's `from`.
    pub password: Option<Source>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Downloads {
    pub push: bool,
    pub bundle: Option<PathBuf>,
    pub images: Vec<String>,
    /// Globs.
    pub skip_images: Vec<String>,
    /// `kubernetes`, `containerd`, `runc`, `cni_plugins`, `helm`: a base URL for each.
    pub mirrors: Mirrors,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Kubeadm {
    pub cluster: Table,
    pub init: Table,
    pub join: Table,
}
