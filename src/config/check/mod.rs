//! Turns `cluster.toml` as written into checked, plain data.

mod files;
mod hosts;
mod network;
mod passthrough;
pub(super) mod security;
mod settings;

use std::path::PathBuf;
use std::time::Duration;

pub(super) use hosts::selector;
pub(super) use network::address;
use passthrough::Kind;
pub(super) use settings::{crio, duration};

use super::document::{At, Document, SIZE_LIMIT};
use super::{Config, Folder, Hooks, Kubeadm, Role, Runtime, RuntimeChoice, names, shape};
use crate::config::{Balancer, CniChoice, Crio};
use crate::error::{Error, Result};
use crate::{local, release};

/// kubeadm's own default. It does not follow the folder, whose name differs between checkouts.
pub(super) const DEFAULT_NAME: &str = "kubernetes";

impl Config {
    pub fn load(folder: &Folder) -> Result<Self> {
        Self::parse(&read(folder)?, folder)
    }

    /// Relative paths start at `folder`. No other file is read.
    pub fn parse(text: &str, folder: &Folder) -> Result<Self> {
        let document = Document::new(text, "cluster.toml");
        let root = document.root();
        let config = convert(document.read(&shape::tables())?, &root, folder)?;
        check_version(&config, &root)?;
        check_endpoint(&config, &root)?;
        network::check(&config, &root)?;
        Ok(config)
    }
}

pub(super) fn read(folder: &Folder) -> Result<String> {
    local::read_text(&folder.cluster_toml(), SIZE_LIMIT)?.ok_or_else(|| {
        Error::usage(format!(
            "there is no cluster.toml in {}",
            folder.root().display()
        ))
        .with_hint("make one with `boot cluster init`, or name its folder with -C DIR")
    })
}

fn convert(mut file: shape::Cluster, root: &At, folder: &Folder) -> Result<Config> {
    let hosted = file.kubeconfig.is_some();
    if hosted {
        // Somebody else's cluster gets no add-on by default.
        file.network.cni.get_or_insert(CniChoice::None);
    }
    if hosted && file.kubelet_ca == Some(true) {
        return Err(root
            .at("kubelet_ca")
            .error("a hosted control plane cannot trust boot's kubelet CA")
            .with_hint(
                "remove `kubelet_ca`; the cluster itself signs the kubelets' certificates",
            ));
    }
    check_balancer(&file, root)?;
    crio(&file, root)?;
    let ssh = settings::ssh(file.ssh, &root.at("ssh"), folder)?;
    let network = network::convert(file.network, &root.at("network"))?;
    let hosts = hosts::convert(file.hosts, root, folder, &ssh, &network)?;
    if let Some((_, at)) = hosts
        .iter()
        .find(|(host, _)| hosted && host.role == Role::ControlPlane)
    {
        return Err(at
            .at("role")
            .error("a cluster with `kubeconfig` can list only workers")
            .with_hint("`kubeconfig` is for a hosted control plane: remove it, or this host"));
    }
    let hosts: Vec<_> = hosts.into_iter().map(|(host, _)| host).collect();
    if file.cri_socket.is_some() && file.runtime != RuntimeChoice::External {
        return Err(root
            .at("cri_socket")
            .error("`cri_socket` is for a runtime that the hosts bring")
            .with_hint("set runtime = \"external\", or remove `cri_socket`"));
    }
    let (hooks, kubeadm) = (root.at("hooks"), root.at("kubeadm"));
    let drain = file.drain_timeout.map(|limit| limit.0);
    let window = file.max_unavailable.map(|window| window.0);
    let mut config = Config {
        name: optional(file.name, root, "name", |name| names::name(name, "cluster"))?
            .unwrap_or_else(|| DEFAULT_NAME.to_owned()),
        kubernetes: file.kubernetes.unwrap_or_default(),
        follows_server: hosted && file.kubernetes.is_none(),
        allow_untested_version: file.allow_untested_version,
        vip: optional(file.vip, root, "vip", network::address)?,
        vip_router_id: file.vip_router_id,
        endpoint: optional(file.endpoint, root, "endpoint", str::parse)?
            .or(file.balancer.map(|_| Balancer::endpoint())),
        kubeconfig: path(file.kubeconfig, root, "kubeconfig", folder)?,
        schedule_on_control_plane: file.schedule_on_control_plane,
        kubelet_ca: file.kubelet_ca.unwrap_or(!hosted),
        runtime: match file.runtime {
            RuntimeChoice::External | RuntimeChoice::Crio => Runtime::External,
            RuntimeChoice::Containerd | RuntimeChoice::Any => Runtime::Containerd,
        },
        cri_socket: match file.runtime {
            RuntimeChoice::Crio => Some(format!("unix://{}", Crio::SOCKET)),
            _ => optional(file.cri_socket, root, "cri_socket", settings::socket)?,
        },
        swap: file.swap,
        firewall: file.firewall,
        selinux: file.selinux,
        os_updates: file.os_updates,
        max_unavailable: optional(window, root, "max_unavailable", str::parse)?.unwrap_or_default(),
        drain_timeout: optional(drain, root, "drain_timeout", duration)?
            .unwrap_or(Duration::from_secs(300)),
        files: files::convert(file.files, &root.at("files"), folder, &hosts)?,
        hooks: Hooks {
            pre_kubeadm: file
                .hooks
                .pre_kubeadm
                .each(&hooks.at("pre_kubeadm"), names::command)?,
            post_kubeadm: file
                .hooks
                .post_kubeadm
                .each(&hooks.at("post_kubeadm"), names::command)?,
        },
        addons: settings::addons(file.addons, &root.at("addons"))?,
        containerd: settings::containerd(file.containerd, &root.at("containerd"))?,
        helm_version: optional(
            file.helm.version,
            &root.at("helm"),
            "version",
            settings::version,
        )?,
        proxy: settings::proxy(file.proxy, &root.at("proxy"))?,
        registries: settings::registries(file.registries, &root.at("registries"), folder)?,
        downloads: settings::downloads(file.downloads, &root.at("downloads"), folder)?,
        kubelet: Kind::Kubelet.convert(file.kubelet, &root.at("kubelet"))?,
        kube_proxy: Kind::KubeProxy.convert(file.kube_proxy, &root.at("kube_proxy"))?,
        kubeadm: Kubeadm {
            cluster: Kind::Cluster.convert(file.kubeadm.cluster, &kubeadm.at("cluster"))?,
            init: Kind::Node.convert(file.kubeadm.init, &kubeadm.at("init"))?,
            join: Kind::Node.convert(file.kubeadm.join, &kubeadm.at("join"))?,
        },
        ssh,
        network,
        hosts,
    };
    security::expand(file.security, &root.at("security"), folder, &mut config)?;
    Ok(config)
}

fn check_version(config: &Config, root: &At) -> Result<()> {
    let oldest = release::rows()[0].minor;
    if config.kubernetes.minor < oldest {
        return Err(root
            .at("kubernetes")
            .error(format!("Kubernetes {} is too old", config.kubernetes))
            .with_hint(format!(
                "boot installs 1.{} and later, and renders from 1.{oldest}",
                release::OLDEST_ON_HOSTS
            )));
    }
    Ok(())
}

fn check_balancer(file: &shape::Cluster, root: &At) -> Result<()> {
    let others = [
        ("vip", &file.vip),
        ("endpoint", &file.endpoint),
        ("kubeconfig", &file.kubeconfig),
    ];
    match others.iter().find(|(_, value)| value.is_some()) {
        Some((key, _)) if file.balancer.is_some() => Err(root
            .at("balancer")
            .error(format!("`balancer` and `{key}` cannot both be set"))
            .with_hint("each is a way for nodes to reach the API: keep one")),
        _ => Ok(()),
    }
}

fn check_endpoint(config: &Config, root: &At) -> Result<()> {
    let (key, message, hint) = match (config.vip, config.vip_router_id) {
        (Some(_), _) if config.endpoint.is_some() => (
            "vip",
            "`vip` and `endpoint` cannot both be set",
            "keep `vip` for an address that boot moves between control planes, or `endpoint` for your own load balancer",
        ),
        (Some(_), _) if config.kubeconfig.is_some() => (
            "vip",
            "`vip` and `kubeconfig` cannot both be set",
            "a hosted control plane has its own address: remove `vip`",
        ),
        (None, Some(_)) => (
            "vip_router_id",
            "`vip_router_id` needs `vip`",
            "set `vip`, or remove `vip_router_id`",
        ),
        (_, Some(0)) => ("vip_router_id", "0 is not a router id", "use 1 to 255"),
        _ => return Ok(()),
    };
    Err(root.at(key).error(message).with_hint(hint))
}

/// Converts the value of an optional key, and blames that key if it fails.
fn optional<T>(
    value: Option<String>,
    table: &At,
    key: &str,
    convert: impl FnOnce(&str) -> Result<T>,
) -> Result<Option<T>> {
    value
        .map(|text| table.at(key).check(convert(&text)))
        .transpose()
}

fn path(value: Option<String>, table: &At, key: &str, folder: &Folder) -> Result<Option<PathBuf>> {
    optional(value, table, key, |written| folder.resolve(written))
}
