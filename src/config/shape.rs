//! `cluster.toml` as it is written. These structs are the one definition of its keys.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::explain::keys_of;
use super::lenient::{List, Scalar, TextOr};
use super::{Cni, Encoding, Firewall, Role, Runtime, Selinux, Swap};
use crate::release::{Mirrors, Wanted};

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Cluster {
    /// The version of this file's format.
    pub format: Option<u32>,
    /// The cluster's name.
    pub name: Option<String>,
    /// A Kubernetes minor, or one patch of it.
    pub kubernetes: Option<Wanted>,
    /// Accept a minor that is newer than this boot knows.
    pub allow_untested_version: bool,
    /// A free address that the control planes share.
    pub vip: Option<String>,
    /// The VRRP router id of `vip`.
    pub vip_router_id: Option<u8>,
    /// `HOST[:PORT]` of a load balancer in front of the API servers.
    pub endpoint: Option<String>,
    /// The admin kubeconfig of a hosted control plane.
    pub kubeconfig: Option<String>,
    /// Let ordinary pods run on control planes.
    pub schedule_on_control_plane: bool,
    /// Sign the kubelets' serving certificates with a CA that the API server verifies.
    pub kubelet_ca: Option<bool>,
    /// Whether boot installs containerd or the hosts bring a runtime.
    pub runtime: Runtime,
    /// The socket of an external runtime.
    pub cri_socket: Option<String>,
    /// What to do about swap.
    pub swap: Swap,
    /// What to do about a host firewall.
    pub firewall: Firewall,
    /// What to do about SELinux.
    pub selinux: Selinux,
    /// Turn on the distribution's automatic updates, with kured for reboots.
    pub os_updates: bool,
    /// How many workers an upgrade may disrupt at once.
    pub max_unavailable: Option<Scalar>,
    /// How long an upgrade waits for a node's pods to leave.
    pub drain_timeout: Option<Scalar>,
    pub ssh: Ssh,
    pub network: Network,
    pub hosts: Vec<Host>,
    pub files: Vec<File>,
    pub hooks: Hooks,
    pub addons: BTreeMap<String, Addon>,
    pub containerd: Containerd,
    pub helm: Helm,
    pub proxy: Proxy,
    pub registries: BTreeMap<String, Registry>,
    pub downloads: Downloads,
    /// Merged into KubeletConfiguration.
    pub kubelet: toml::Table,
    /// Merged into KubeProxyConfiguration.
    pub kube_proxy: toml::Table,
    pub kubeadm: Kubeadm,
}

/// How to reach every host.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Ssh {
    pub user: Option<String>,
    pub port: Option<u16>,
    /// A private key file.
    pub identity: Option<String>,
    /// Jump hosts, as for `ProxyJump`.
    pub bastion: Option<String>,
    /// An `ssh_config` file to use instead of the user's own.
    pub config: Option<String>,
    /// Refuse a host whose key is not on record.
    pub strict_host_keys: bool,
    /// How long to wait for a new host's sshd and cloud-init.
    pub wait: Option<Scalar>,
}

/// The pod network. Each subnet key takes one subnet, or one of each family.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Network {
    pub cni: Option<Cni>,
    pub pods: List,
    pub services: List,
    /// Picks each host's address when it has several.
    pub nodes: List,
}

/// One host, or a range of them.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table with a `target`")]
pub struct Host {
    /// `[USER@]HOST[:PORT]`.
    pub target: String,
    /// The Node's name.
    pub name: Option<String>,
    #[serde(default)]
    pub role: Role,
    /// The node's address, or one of each family.
    #[serde(default)]
    pub address: List,
    #[serde(default)]
    pub labels: BTreeMap<String, Scalar>,
    /// Each `key[=value]:Effect`.
    #[serde(default)]
    pub taints: List,
    pub identity: Option<String>,
    pub bastion: Option<String>,
    /// Kubelet settings for this host alone.
    #[serde(default)]
    pub kubelet: toml::Table,
}

/// A file to keep on hosts.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct File {
    pub path: String,
    /// `user[:group]`.
    pub owner: Option<String>,
    /// In octal, in quotes.
    pub mode: Option<toml::Value>,
    /// How the content is encoded; the host gets it decoded.
    pub encoding: Option<Encoding>,
    /// Render the content as a template.
    #[serde(default)]
    pub template: bool,
    /// Keep the content out of plans and renders.
    #[serde(default)]
    pub secret: bool,
    #[serde(default)]
    pub roles: List,
    /// Names or globs.
    #[serde(default)]
    pub hosts: List,
    /// Units to restart when the file changes.
    #[serde(default)]
    pub restart: List,
    pub content: Option<String>,
    pub from: Option<Origin>,
}

/// Where content comes from: exactly one of the first five keys.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table such as { file = \"PATH\" }")]
pub struct Origin {
    pub file: Option<String>,
    pub env: Option<String>,
    pub command: Option<String>,
    /// `NAMESPACE/NAME`.
    pub secret: Option<String>,
    /// `NAMESPACE/NAME`.
    pub config_map: Option<String>,
    /// The key within the Secret or ConfigMap.
    pub key: Option<String>,
    /// The cluster that holds the Secret or ConfigMap, if not this one.
    pub kubeconfig: Option<String>,
}

/// Commands to run as root around `kubeadm init` and `kubeadm join`.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Hooks {
    pub pre_kubeadm: List,
    pub post_kubeadm: List,
}

/// The settings of one add-on.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Addon {
    pub enabled: Option<bool>,
    pub version: Option<String>,
    pub values: toml::Table,
    /// Let pruning delete volumes, CRDs and namespaces that hold other things.
    pub prune_data: bool,
}

/// The runtime that boot installs.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Containerd {
    pub version: Option<String>,
    pub runc_version: Option<String>,
    pub cni_plugins_version: Option<String>,
    /// Merged into containerd's `config.toml`.
    pub config: toml::Table,
}

/// The helm that installs charts.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Helm {
    pub version: Option<String>,
}

/// The hosts' HTTP proxy.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Proxy {
    pub http: Option<String>,
    pub https: Option<String>,
    pub no_proxy: List,
}

/// How to pull from one image registry.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Registry {
    /// URLs, tried in order before the registry itself.
    pub mirrors: List,
    /// A PEM file of a private CA.
    pub ca: Option<String>,
    pub username: Option<String>,
    pub password: Option<TextOr<Origin>>,
}

/// Where release files come from.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Downloads {
    pub mirrors: Mirrors,
}

/// Merged into kubeadm's ClusterConfiguration, InitConfiguration and JoinConfiguration.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Kubeadm {
    pub cluster: toml::Table,
    pub init: toml::Table,
    pub join: toml::Table,
}

/// Every table below the top level, and its keys.
pub fn tables() -> [(&'static str, &'static [&'static str]); 14] {
    [
        ("[ssh]", keys_of::<Ssh>()),
        ("[network]", keys_of::<Network>()),
        ("[[hosts]]", keys_of::<Host>()),
        ("[[files]]", keys_of::<File>()),
        ("`from`, in [[files]]", keys_of::<Origin>()),
        ("[hooks]", keys_of::<Hooks>()),
        ("[containerd]", keys_of::<Containerd>()),
        ("[addons.NAME]", keys_of::<Addon>()),
        ("[helm]", keys_of::<Helm>()),
        ("[proxy]", keys_of::<Proxy>()),
        ("[registries.\"HOST\"]", keys_of::<Registry>()),
        ("[downloads]", keys_of::<Downloads>()),
        ("[downloads.mirrors]", keys_of::<Mirrors>()),
        ("[kubeadm]", keys_of::<Kubeadm>()),
    ]
}
