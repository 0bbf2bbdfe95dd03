//! `cluster.toml` as it is written. These structs are the one definition of its keys, and
//! editors show their comments, through `boot schema`.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;

use super::explain::keys_of;
use super::lenient::{List, Scalar, TextOr};
use super::policy::{Hardening, PodSecurity, Prune, StatedImpact};
use super::{Encoding, Firewall, Role, Selinux, Swap, Table};
use crate::release::Wanted;

/// A Kubernetes cluster, as boot builds and keeps it.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(title = "cluster.toml")]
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
    /// Give each node a balancer of its own, in place of `vip` or `endpoint`.
    pub balancer: Option<super::Balancer>,
    /// The admin kubeconfig of a hosted control plane.
    pub kubeconfig: Option<String>,
    /// Let ordinary pods run on control planes.
    pub schedule_on_control_plane: bool,
    /// Sign the kubelets' serving certificates with a CA that the API server verifies.
    pub kubelet_ca: Option<bool>,
    /// The runtime that boot installs, or `external` for one that the hosts bring.
    pub runtime: super::RuntimeChoice,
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
    /// How many workers a change may disrupt at once.
    pub max_unavailable: Option<Scalar>,
    /// How long a drain waits for a node's pods to leave.
    pub drain_timeout: Option<Scalar>,
    /// Whether deleting what the add-ons no longer hold needs consent.
    pub prune: Prune,
    pub ssh: Ssh,
    pub network: Network,
    pub security: Security,
    /// The hosts of the cluster.
    pub hosts: Vec<Host>,
    /// Files to keep on hosts.
    pub files: Vec<File>,
    pub hooks: Hooks,
    /// Each add-on's settings, by its name.
    pub addons: BTreeMap<String, Addon>,
    pub containerd: Containerd,
    pub crio: Crio,
    pub helm: Helm,
    pub proxy: Proxy,
    /// How to pull from each image registry, by its host or `*`.
    pub registries: BTreeMap<String, Registry>,
    pub downloads: Downloads,
    /// Merged into KubeletConfiguration.
    #[schemars(with = "Table")]
    pub kubelet: toml::Table,
    /// Merged into KubeProxyConfiguration.
    #[schemars(with = "Table")]
    pub kube_proxy: toml::Table,
    pub kubeadm: Kubeadm,
}

/// How to reach every host.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Ssh {
    /// The login, for targets that name none.
    pub user: Option<String>,
    /// The port, for targets that name none.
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
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Network {
    /// Which pod network boot installs.
    pub cni: Option<super::CniChoice>,
    /// The pods' addresses.
    pub pods: List,
    /// The Services' addresses.
    pub services: List,
    /// Picks each host's address when it has several.
    pub nodes: List,
}

/// What protects the cluster, and the folder's keys.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Security {
    /// Encrypt Secrets in etcd.
    pub encrypt_secrets: Option<bool>,
    /// Keep an audit log: `true`, or the path of a policy.
    pub audit: Option<Scalar>,
    /// The Pod Security standard of namespaces that name none.
    pub pod_security: Option<PodSecurity>,
    /// Set what a benchmark asks that is safe for ordinary workloads.
    pub hardening: Hardening,
    /// age or SSH public keys to encrypt the folder's keys and snapshots to.
    pub recipients: List,
    /// Keep a copy of the cluster's keys in the folder.
    pub save_keys: Option<bool>,
    pub oidc: Option<Oidc>,
}

/// An OpenID Connect issuer whose tokens the API accepts.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Oidc {
    /// The issuer's HTTPS URL.
    pub issuer: String,
    /// The audience that tokens must have.
    pub client_id: String,
    /// A PEM file of the issuer's private CA.
    pub ca: Option<String>,
    /// The claim that names the user.
    pub username_claim: Option<String>,
    /// The claim that lists the user's groups.
    pub groups_claim: Option<String>,
    /// Put before each user and group, so that none can pass for one of the cluster's own.
    pub prefix: Option<String>,
}

/// One host, or several that are alike.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table with a `target`")]
pub struct Host {
    /// `[USER@]HOST[:PORT]`, or a list of them.
    pub target: List,
    /// A name for these hosts, to select them by.
    pub pool: Option<String>,
    /// The Node's name.
    pub name: Option<String>,
    /// A worker, unless this says otherwise.
    #[serde(default)]
    pub role: Role,
    /// The node's address, or one of each family.
    #[serde(default)]
    pub address: List,
    /// The Node's labels.
    #[serde(default)]
    pub labels: BTreeMap<String, Scalar>,
    /// Each `key[=value]:Effect`.
    #[serde(default)]
    pub taints: List,
    /// A private key file for this host.
    pub identity: Option<String>,
    /// Jump hosts for this host.
    pub bastion: Option<String>,
    /// Kubelet settings for this host alone.
    #[serde(default)]
    #[schemars(with = "Table")]
    pub kubelet: toml::Table,
}

/// A file to keep on hosts.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct File {
    /// An absolute path on the hosts.
    pub path: String,
    /// `user[:group]`.
    pub owner: Option<String>,
    /// In octal, in quotes.
    #[schemars(with = "Option<String>")]
    pub mode: Option<toml::Value>,
    /// How the content is encoded; the host gets it decoded.
    pub encoding: Option<Encoding>,
    /// Render the content as a template.
    #[serde(default)]
    pub template: bool,
    /// Keep the content out of plans and renders.
    #[serde(default)]
    pub secret: bool,
    /// Only hosts with these roles.
    #[serde(default)]
    pub roles: List,
    /// Names or globs.
    #[serde(default)]
    pub hosts: List,
    /// Only hosts in one of these pools.
    #[serde(default)]
    pub pools: List,
    /// Only hosts with all of these labels.
    #[serde(default)]
    pub labels: BTreeMap<String, Scalar>,
    /// Units to restart when the file changes.
    #[serde(default)]
    pub restart: List,
    /// What a change of the file costs a node that serves.
    pub impact: Option<StatedImpact>,
    /// The text itself.
    pub content: Option<String>,
    pub from: Option<Origin>,
}

/// Where content comes from: exactly one of the first five keys.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table such as { file = \"PATH\" }")]
pub struct Origin {
    /// A file on the workstation.
    pub file: Option<String>,
    /// An environment variable.
    pub env: Option<String>,
    /// A shell command that prints it.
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
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Hooks {
    /// Before kubeadm.
    pub pre_kubeadm: List,
    /// After kubeadm.
    pub post_kubeadm: List,
}

/// The settings of one add-on.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(
    default,
    deny_unknown_fields,
    expecting = "a table such as { enabled = true }"
)]
pub struct Addon {
    /// Deploy it, or prune it.
    pub enabled: Option<bool>,
    /// An exact version.
    pub version: Option<String>,
    /// For its templates or chart.
    #[schemars(with = "Table")]
    pub values: toml::Table,
    /// Let pruning delete volumes, CRDs and namespaces that hold other things.
    pub prune_data: bool,
}

/// The containerd that boot installs.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Containerd {
    /// An exact version of containerd.
    pub version: Option<String>,
    /// An exact version of runc.
    pub runc_version: Option<String>,
    /// An exact version of the CNI plugins.
    pub cni_plugins_version: Option<String>,
    /// Merged into containerd's `config.toml`.
    #[schemars(with = "Table")]
    pub config: toml::Table,
}

/// The CRI-O that boot installs.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Crio {
    /// An exact version of CRI-O, of the cluster's Kubernetes minor.
    pub version: Option<String>,
    /// Merged into the table `[crio]` of CRI-O's configuration.
    #[schemars(with = "Table")]
    pub config: toml::Table,
}

/// The helm that installs charts.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Helm {
    /// An exact version of helm.
    pub version: Option<String>,
}

/// The hosts' HTTP proxy.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Proxy {
    /// The proxy's URL, for HTTP.
    pub http: Option<String>,
    /// The proxy's URL, for HTTPS.
    pub https: Option<String>,
    /// Further hosts, domains and subnets to reach directly.
    pub no_proxy: List,
}

/// How to pull from one image registry.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Registry {
    /// URLs, tried in order before the registry itself.
    pub mirrors: List,
    /// A PEM file of a private CA.
    pub ca: Option<String>,
    /// The login.
    pub username: Option<String>,
    /// A string, or a table like a file's `from`.
    pub password: Option<TextOr<Origin>>,
}

/// Where release files come from.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Downloads {
    /// Download programs, images and charts on this machine, and upload them to the hosts.
    pub push: bool,
    /// The bundle for every run that is given none.
    pub bundle: Option<String>,
    /// More images for every host, with a bundle or `push`.
    pub images: List,
    /// Globs of images that the hosts pull for themselves, even so.
    pub skip_images: List,
    pub mirrors: Mirrors,
}

/// Base URLs that replace upstream's.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a table of base URLs")]
pub struct Mirrors {
    /// Replaces `https://dl.k8s.io`.
    pub kubernetes: Option<String>,
    /// Replaces `https://github.com/containerd/containerd/releases/download`.
    pub containerd: Option<String>,
    /// Replaces `https://github.com/opencontainers/runc/releases/download`.
    pub runc: Option<String>,
    /// Replaces `https://github.com/containernetworking/plugins/releases/download`.
    pub cni_plugins: Option<String>,
    /// Replaces `https://storage.googleapis.com/cri-o/artifacts`.
    pub crio: Option<String>,
    /// Replaces `https://get.helm.sh`.
    pub helm: Option<String>,
    /// The start of a chart repository's URL, and what replaces it.
    pub charts: BTreeMap<String, String>,
}

/// kubeadm's own settings.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Kubeadm {
    /// Merged into ClusterConfiguration.
    #[schemars(with = "Table")]
    pub cluster: toml::Table,
    /// Merged into InitConfiguration.
    #[schemars(with = "Table")]
    pub init: toml::Table,
    /// Merged into JoinConfiguration.
    #[schemars(with = "Table")]
    pub join: toml::Table,
}

/// Every table below the top level, and its keys.
pub fn tables() -> [(&'static str, &'static [&'static str]); 17] {
    [
        ("[ssh]", keys_of::<Ssh>()),
        ("[network]", keys_of::<Network>()),
        ("[security]", keys_of::<Security>()),
        ("[security.oidc]", keys_of::<Oidc>()),
        ("[[hosts]]", keys_of::<Host>()),
        ("[[files]]", keys_of::<File>()),
        ("`from`, in [[files]]", keys_of::<Origin>()),
        ("[hooks]", keys_of::<Hooks>()),
        ("[containerd]", keys_of::<Containerd>()),
        ("[crio]", keys_of::<Crio>()),
        ("[addons.NAME]", keys_of::<Addon>()),
        ("[helm]", keys_of::<Helm>()),
        ("[proxy]", keys_of::<Proxy>()),
        ("[registries.\"HOST\"]", keys_of::<Registry>()),
        ("[downloads]", keys_of::<Downloads>()),
        ("[downloads.mirrors]", keys_of::<Mirrors>()),
        ("[kubeadm]", keys_of::<Kubeadm>()),
    ]
}
