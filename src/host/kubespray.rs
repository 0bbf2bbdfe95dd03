//! What Kubespray keeps on a host apart from kubeadm's files.

use std::collections::BTreeMap;

use semver::Version;
use serde_json::Value;

use super::layout::yaml;
use super::sections::Sections;
use crate::error::{Cause, Result};

/// The work that an adopted host owes until it has boot's layout; see `Facts::owes`.
pub(crate) const UNMOVED: &str = "kubespray";
/// Likewise, for a control plane whose member of etcd is a systemd unit, and may become a static pod.
pub(crate) const ETCD_UNIT: &str = "kubespray-etcd";
pub(crate) const ETCD_CA: &str = "/etc/ssl/etcd/ssl/ca.pem";
pub(crate) const ETCD_CA_KEY: &str = "/etc/ssl/etcd/ssl/ca-key.pem";
/// kubeadm's folder of keys is a link to this one.
pub(crate) const PKI: &str = "/etc/kubernetes/ssl";
pub(crate) const KUBELET_CONFIG: &str = "/etc/kubernetes/kubelet-config.yaml";

pub(crate) struct Kubespray {
    pub kubelet_config: Value,
    /// Where the kubelet looks for the API, as `HOST:PORT`.
    pub server: String,
    /// `config.toml`, and what the host's containerd does without one. Null with another runtime.
    pub containerd: Value,
    pub containerd_defaults: Value,
    /// The variables of `etcd.service`, without their `ETCD_`. None if it does not run.
    pub etcd: BTreeMap<String, String>,
    pub etcd_version: Option<Version>,
}

impl Kubespray {
    /// `None` on a host that Kubespray did not set up.
    pub(super) fn parse(sections: &Sections) -> Result<Option<Self>> {
        let Some(kubelet) = sections.get("kubespray-kubelet") else {
            return Ok(None);
        };
        let toml = |name: &str| -> Result<Value> {
            toml::from_str(sections.text(name)).or_failed("cannot read containerd's config.toml")
        };
        let variable = |line: &str| {
            let (name, value) = line.trim().strip_prefix("ETCD_")?.split_once('=')?;
            Some((name.to_owned(), value.trim_matches(['"', '\'']).to_owned()))
        };
        Ok(Some(Self {
            kubelet_config: yaml(kubelet, KUBELET_CONFIG)?,
            server: sections.text("kubespray-server").to_owned(),
            containerd: toml("kubespray-containerd")?,
            containerd_defaults: toml("containerd-defaults")?,
            etcd: sections
                .lines("kubespray-etcd")
                .filter_map(variable)
                .collect(),
            etcd_version: sections.text("kubespray-etcd-version").parse().ok(),
        }))
    }
}

/// Gives every path below Kubespray's folder of keys the name that it has below kubeadm's.
pub(crate) fn with_kubeadms_paths(value: &mut Value) {
    match value {
        Value::String(text) if text == PKI => super::PKI_FOLDER.clone_into(text),
        Value::String(text) => {
            *text = text.replace(&format!("{PKI}/"), &format!("{}/", super::PKI_FOLDER))
        }
        Value::Array(items) => items.iter_mut().for_each(with_kubeadms_paths),
        Value::Object(table) => table.values_mut().for_each(with_kubeadms_paths),
        _ => {}
    }
}
