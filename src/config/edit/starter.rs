//! The first `cluster.toml` of a folder.

use std::net::IpAddr;
use std::path::PathBuf;

use toml_edit::Value;

use super::entry;
use crate::config::check::DEFAULT_NAME;
use crate::config::document::FORMAT;
use crate::config::{Config, Endpoint, Folder, Host, names};
use crate::error::Result;
use crate::local;
use crate::release::Wanted;

#[derive(Debug, Clone, Default)]
pub struct Starter {
    /// By default the folder's name, made valid.
    pub name: Option<String>,
    pub kubernetes: Option<Wanted>,
    pub endpoint: Option<Endpoint>,
    pub vip: Option<IpAddr>,
    pub kubeconfig: Option<PathBuf>,
    pub hosts: Vec<Host>,
}

const ENDPOINT_ADVICE: &str = r#"
# For more than one control plane, set one of these before the first bootstrap.
# vip = "10.0.0.100"                  # a free address on the hosts' LAN
# balancer = "local"                  # a balancer on each node, for any network
# endpoint = "lb.example.com:6443"    # your load balancer, as in a cloud
"#;

const PRUNE: &str =
    "prune = \"ask\"                         # before add-ons' objects are deleted\n";

const SCHEDULING: &str = "
# schedule_on_control_plane = true    # for a cluster without workers
";

const SECURITY: &str = r#"
[security]                            # `boot security report` checks the running cluster
encrypt_secrets = true
hardening = "cis"
"#;

const SSH: &str = r#"
[ssh]                                 # your ssh_config and agent apply too
# user = "ops"
# identity = "~/.ssh/id_ed25519"
# bastion = "ops@gate.example.com"
"#;

const NETWORK: &str = r#"
[network]                             # cannot change once the cluster exists
# cni = "flannel"                     # or "calico", "cilium", "none"
# pods = "10.244.0.0/16"
# services = "10.96.0.0/12"
"#;

const DUAL_STACK: &str = r#"
[network]                             # cannot change once the cluster exists
# cni = "flannel"                     # or "calico", "cilium", "none"
pods = ["10.244.0.0/16", "fd00:10:244::/56"]   # both families, since an address here is IPv6
"#;

const HOST_ADVICE: &str = r#"
# `boot node bootstrap` and `boot node join` add hosts below. Or list them, and run `boot apply`:
# [[hosts]]
# target = "cp[1:3].example.com"
# role = "control-plane"              # the default is "worker"
"#;

pub fn starter_text(folder: &Folder, starter: &Starter) -> String {
    let from_folder = || names::to_dns_label(&folder.root().file_name()?.to_string_lossy());
    let name = starter.name.clone().or_else(from_folder);
    let keys = [
        ("name", name.or_else(|| Some(DEFAULT_NAME.to_owned()))),
        (
            "kubernetes",
            (starter.kubernetes)
                .or(starter.kubeconfig.is_none().then(Wanted::default))
                .map(|wanted| wanted.to_string()),
        ),
        ("vip", starter.vip.map(|vip| vip.to_string())),
        (
            "endpoint",
            starter.endpoint.as_ref().map(ToString::to_string),
        ),
        (
            "kubeconfig",
            starter.kubeconfig.as_ref().map(|path| folder.shorten(path)),
        ),
    ];
    let mut text = format!(
        "# What this cluster should be. `boot plan` shows what `boot apply` would change.\nformat = {FORMAT}\n"
    );
    for (key, value) in keys {
        text.extend(value.map(|value| format!("{key} = {}\n", Value::from(value))));
    }
    let own = starter.kubeconfig.is_none();
    let addresses = starter.hosts.iter().flat_map(|host| &host.addresses);
    let has_ipv6 = addresses.chain(&starter.vip).any(IpAddr::is_ipv6);
    let sections = [
        (PRUNE, true),
        (
            ENDPOINT_ADVICE,
            own && starter.vip.is_none() && starter.endpoint.is_none(),
        ),
        (SCHEDULING, own),
        (SECURITY, own),
        (SSH, true),
        (if has_ipv6 { DUAL_STACK } else { NETWORK }, own),
        (HOST_ADVICE, own && starter.hosts.is_empty()),
    ];
    text.extend(
        sections
            .iter()
            .filter(|(_, wanted)| *wanted)
            .map(|(section, _)| *section),
    );
    text + &hosts_text(&starter.hosts, folder)
}

/// An entry of `[[hosts]]` for each.
pub(crate) fn hosts_text(hosts: &[Host], folder: &Folder) -> String {
    let each = hosts
        .iter()
        .map(|host| format!("\n[[hosts]]\n{}", entry(host, folder)));
    each.collect()
}

/// Makes the folder, `cluster.toml` and `.gitignore`. Returns false, and touches nothing, if
/// `cluster.toml` exists.
pub fn create(folder: &Folder, starter: &Starter) -> Result<bool> {
    create_from(folder, &starter_text(folder, starter))
}

pub(crate) fn create_from(folder: &Folder, text: &str) -> Result<bool> {
    if folder.has_config() {
        return Ok(false);
    }
    Config::parse(text, folder)
        .map_err(|error| error.within("the new cluster.toml would be invalid"))?;
    folder.ensure_gitignore()?;
    let _held = local::lock_folder(folder.root())?;
    if folder.has_config() {
        return Ok(false);
    }
    local::write(&folder.cluster_toml(), text, 0o644)?;
    Ok(true)
}
