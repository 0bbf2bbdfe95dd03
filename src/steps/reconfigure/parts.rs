//! The programs that kubeadm configures on a host, and the files that each depends on.

use std::path::Path;

use serde_json::Value;

use crate::engine::Context;
use crate::error::Result;
use crate::host::PKI_FOLDER;
use crate::kube::{items, text};
use crate::local::sha256;
use crate::steps::kubeadm::documents;
use crate::steps::{kubelet, render_user_file};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Part {
    pub name: &'static str,
    /// Its table in the ClusterConfiguration.
    pub table: &'static str,
}

pub const ETCD: Part = Part::new("etcd", "/etcd/local");
pub(super) const API_SERVER: Part = Part::new("kube-apiserver", "/apiServer");
pub(super) const CONTROLLER_MANAGER: Part =
    Part::new("kube-controller-manager", "/controllerManager");
const SCHEDULER: Part = Part::new("kube-scheduler", "/scheduler");
pub const KUBELET: Part = Part::new("kubelet", "");

/// A file of the user's or of boot's that a part reads when it starts.
pub struct Input {
    pub path: String,
    pub sha256: String,
}

impl Part {
    const fn new(name: &'static str, table: &'static str) -> Self {
        Self { name, table }
    }

    /// The host's static pods, in the order that they restart.
    pub fn pods(context: &Context) -> Vec<Self> {
        let all = [ETCD, API_SERVER, CONTROLLER_MANAGER, SCHEDULER];
        let runs = |part: &Self| *part != ETCD || context.config.has_own_etcd();
        let pods = all.into_iter().filter(runs);
        pods.filter(|_| context.is_control_plane()).collect()
    }

    pub fn all(context: &Context) -> Vec<Self> {
        [Self::pods(context), vec![KUBELET]].concat()
    }

    /// The file that kubeadm writes for it.
    pub fn generated(self) -> String {
        match self {
            KUBELET => "/var/lib/kubelet/config.yaml".to_owned(),
            _ => format!("/etc/kubernetes/manifests/{}.yaml", self.name),
        }
    }

    pub fn inputs(self, context: &Context) -> Result<Vec<Input>> {
        let mut inputs = Vec::new();
        if self == KUBELET {
            let patch = kubelet::patch_file(context);
            inputs.push(Input {
                sha256: sha256(&patch.bytes),
                path: patch.path,
            });
        }
        let files = context.cluster.files.iter();
        let own = files.filter(|file| file.entry.selector.matches(context.host));
        let patches = format!("{}/{}", documents::patches_folder(context), self.name);
        for file in own {
            let path = &file.entry.path;
            if path.starts_with(&patches) || self.mounts(&documents::cluster(context), path) {
                let values = context.cluster.values();
                let bytes = render_user_file(file, &values, context.host, context.node)?;
                inputs.push(Input {
                    path: path.clone(),
                    sha256: sha256(&bytes),
                });
            }
        }
        Ok(inputs)
    }

    fn mounts(self, cluster: &Value, path: &str) -> bool {
        let table = cluster.pointer(self.table).unwrap_or(&Value::Null);
        let under = |folder: &str| !folder.is_empty() && Path::new(path).starts_with(folder);
        let mut volumes = items(table, "/extraVolumes").iter();
        let mut flags = items(table, "/extraArgs").iter();
        volumes.any(|volume| under(text(volume, "/hostPath")))
            || flags.any(|flag| flag["value"] == path)
            || self == API_SERVER && under(PKI_FOLDER)
    }
}

/// Every file that the host's parts depend on.
pub fn sealed_files(context: &Context) -> Result<Vec<String>> {
    let mut paths = Vec::new();
    for part in Part::all(context) {
        paths.push(part.generated());
        paths.extend(part.inputs(context)?.into_iter().map(|input| input.path));
    }
    paths.sort();
    paths.dedup();
    Ok(paths)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_file_belongs_to_the_parts_that_mount_it() {
        let cluster = json!({ "apiServer": { "extraVolumes": [{ "hostPath": "/etc/audit/" }] } });
        assert!(API_SERVER.mounts(&cluster, "/etc/audit/policy.yaml"));
        assert!(API_SERVER.mounts(&cluster, "/etc/kubernetes/pki/oidc.crt"));
        assert!(!API_SERVER.mounts(&cluster, "/etc/auditd.conf"));
        assert!(!SCHEDULER.mounts(&cluster, "/etc/audit/policy.yaml"));
        assert!(!KUBELET.mounts(&cluster, "/etc/audit/policy.yaml"));
    }
}
