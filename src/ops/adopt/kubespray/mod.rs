//! Turns the settings of a Kubespray cluster into those that it will have in boot's layout.

mod containerd;
mod etcd;

use std::collections::BTreeMap;

use serde_json::Value;

use super::report::Report;
use super::survey::{Member, Survey};
use crate::config::{Endpoint, Table};
use crate::error::Result;
use crate::host::kubespray::with_kubeadms_paths;
use crate::host::layout::{self, FoundFile};
use crate::kube::text;
use crate::pki::Store;
use crate::steps::kubespray::{AsFound, is_loopback};

/// The DaemonSets of the pod networks that Kubespray installs.
const NETWORKS: [&str; 5] = [
    "calico-node",
    "cilium",
    "kube-flannel",
    "kube-ovn-cni",
    "kube-router",
];

/// What changes when the cluster moves, and what `cluster.toml` needs beyond kubeadm's settings.
pub(super) struct Move {
    /// The ClusterConfiguration as it runs.
    pub published: Value,
    /// The nodes reach the API on their own loopback.
    pub has_balancer: bool,
    /// etcd's CA, if its members become static pods.
    pub etcd_ca: Option<Store>,
    /// `[containerd.config]`; `None` for another runtime, which stays.
    pub containerd: Option<Table>,
    /// Files that every node needs, by path.
    pub files: BTreeMap<String, FoundFile>,
}

impl Move {
    /// Changes `cluster` and `kube_proxy` from what runs to what will.
    pub async fn plan(
        survey: &Survey,
        cluster: &mut Value,
        kube_proxy: &mut Value,
        report: &mut Report,
    ) -> Result<Self> {
        let (members, published) = (&survey.members, cluster.clone());
        with_kubeadms_paths(cluster);
        // It would go stale as control planes come and go, and the API server no longer reads it.
        if let Some(flags) = cluster["apiServer"]["extraArgs"].as_array_mut() {
            flags.retain(|flag| flag["name"] != "apiserver-count");
        }
        // It is the first control plane's name, and each pod's own flag wins over it.
        if let Some(table) = kube_proxy.as_object_mut() {
            table.remove("hostnameOverride");
        }
        let has_balancer = members
            .iter()
            .filter_map(server)
            .any(|own| is_loopback(&own));
        report.note("this is a Kubespray cluster: `boot plan` shows its move to boot's layout, one drained node at a time; do not run Kubespray on it again");
        if has_balancer {
            report.note(
                "boot's balancer replaces nginx-proxy, and gets a place on the control planes too",
            );
        }
        let etcd_ca = etcd::plan(members, cluster, report).await?;
        let (containerd, files) = containerd::plan(members, report).await?;
        note_owners(survey, report).await?;
        Ok(Self {
            published,
            has_balancer,
            etcd_ca,
            containerd,
            files,
        })
    }

    pub fn as_found(&self, member: &Member) -> AsFound {
        AsFound {
            published: self.published.clone(),
            endpoint: server(member).filter(|_| self.has_balancer),
            has_etcd_unit: self.etcd_ca.is_some() && member.is_control_plane(),
        }
    }
}

fn server(member: &Member) -> Option<Endpoint> {
    member.visit.layout.kubespray.as_ref()?.server.parse().ok()
}

/// The folder of `kubeadm_patches`, if it holds any. It is boot's own too, so they go on applying.
pub(super) async fn patches(plane: &Member) -> Result<Option<&'static str>> {
    const FOLDER: &str = "/etc/kubernetes/patches";
    if plane.visit.layout.kubespray.is_none() {
        return Ok(None);
    }
    let files = layout::read_files(&plane.visit.remote, &[FOLDER.to_owned()]).await?;
    Ok((!files.is_empty()).then_some(FOLDER))
}

/// The kubelet settings that every node has. The ConfigMap holds few of them.
pub(super) fn shared_kubelet(members: &[Member]) -> Value {
    let all = || members.iter().map(|own| &own.visit.layout.kubelet_config);
    let mut shared = all()
        .next()
        .and_then(Value::as_object)
        .cloned()
        .unwrap_or_default();
    // In a cluster of one node, its own address would otherwise pass for everyone's.
    let is_own = |value: &Value| {
        let address = value.as_str().and_then(|text| text.parse().ok());
        address.is_some_and(|own| members[0].visit.facts.address(own).is_some())
    };
    shared.retain(|key, value| !is_own(value) && all().all(|other| other[key] == *value));
    shared.into()
}

/// Says who looks after each thing that Kubespray ran inside the cluster.
async fn note_owners(survey: &Survey, report: &mut Report) -> Result<()> {
    let (mut network, mut dns, mut rest) = (Vec::new(), Vec::new(), Vec::new());
    for kind in ["daemonsets", "deployments"] {
        let path = format!("/apis/apps/v1/namespaces/kube-system/{kind}");
        let list: Value = survey.kube.get(&path).await?.unwrap_or_default();
        for object in crate::kube::items(&list, "/items") {
            let group = match text(object, "/metadata/name") {
                "kube-proxy" => continue,
                name if NETWORKS.contains(&name) => &mut network,
                name if name.contains("dns") => &mut dns,
                _ => &mut rest,
            };
            group.push(text(object, "/metadata/name").to_owned());
        }
    }
    for (what, names) in [
        ("the pod network", network),
        ("DNS", dns),
        ("the rest of kube-system", rest),
    ] {
        if !names.is_empty() {
            report.note(format!("{what} ({}) keeps running, and is now yours: neither boot nor an upgrade changes it", names.join(", ")));
        }
    }
    report.note("kube-proxy and the certificates become boot's; the move stops k8s-certs-renew.timer, so run `boot apply` from cron instead");
    Ok(())
}
