//! What an earlier Kubernetes has left on a host that is no longer in any cluster.

use super::{disks, error_unless};
use crate::config::Cni;
use crate::engine::{Context, Problem};
use crate::host::etcd;
use crate::shell::quote;
use crate::steps::files;

const CA: &str = "/etc/kubernetes/pki/ca.crt";
const CNI_FOLDER: &str = "/etc/cni/net.d/";

pub fn problems(context: &Context) -> Vec<Problem> {
    // After an attempt of boot's, the files are its own.
    if context.facts.record.is_some() || context.facts.attempt.is_some() {
        return Vec::new();
    }
    let mut problems = kubeadm_files(context);
    problems.extend(etcd_data(context).map(|(folder, name)| {
        Problem::error(
            &name,
            format!("{folder} is not empty"),
            "move its files away, or give etcd another `dataDir`",
        )
        .unless(holds_no_data(folder))
    }));
    if context.config.network.cni == Cni::Flannel {
        problems.extend(pod_network(context, "flannel"));
    } else if context.cluster.policy().has_calico {
        problems.extend(pod_network(context, "calico"));
    }
    problems
}

/// Shell that sets the positional parameters to flags for kubeadm, which waive its checks of
/// harmless things. It runs just before kubeadm, since a hook may have mounted a disk.
pub(in crate::steps) fn kubeadm_waivers(context: &Context) -> String {
    let waive = |name: &str| {
        let flag = quote(format!("--ignore-preflight-errors={name}"));
        format!("set -- \"$@\" {flag}")
    };
    let mut lines = Vec::new();
    if let Some((folder, name)) = etcd_data(context) {
        lines.push(format!("{} && {}", holds_no_data(folder), waive(&name)));
    }
    // A host with another cluster's CA has been refused.
    if context.facts.ca.is_some() {
        lines.push(waive(&check_name("FileAvailable", CA)));
    }
    lines.join("\n")
}

fn check_name(kind: &str, path: &str) -> String {
    format!("{kind}-{}", path.replace('/', "-"))
}

/// The folder, and the name of kubeadm's check that it is empty.
fn etcd_data<'a>(context: &Context<'a>) -> Option<(&'a str, String)> {
    let folder = context.config.etcd_data().unwrap_or(etcd::DATA);
    (context.is_control_plane() && context.config.has_own_etcd())
        .then(|| (folder, check_name("DirAvailable", folder)))
}

fn holds_no_data(folder: &str) -> String {
    format!("{}\nholds_no_data {}", disks::FUNCTIONS, quote(folder))
}

/// Files that kubeadm refuses, or that it or the kubelet would use in place of new ones.
fn kubeadm_files(context: &Context) -> Vec<Problem> {
    let facts = context.facts;
    let mut paths = vec![
        "/etc/kubernetes/bootstrap-kubelet.conf",
        "/etc/kubernetes/manifests/kube-controller-manager.yaml",
        "/etc/kubernetes/manifests/kube-scheduler.yaml",
    ];
    // Beside this cluster's CA, these are credentials that the cluster accepts.
    if facts.ca.is_none() {
        paths.extend([CA, "/var/lib/kubelet/pki/kubelet-client-current.pem"]);
        if context.is_control_plane() {
            paths.extend([
                "/etc/kubernetes/pki/apiserver.crt",
                "/etc/kubernetes/controller-manager.conf",
                "/etc/kubernetes/scheduler.conf",
                "/etc/kubernetes/super-admin.conf",
            ]);
        }
    }
    paths.retain(|path| facts.exists(path) && !files::provides(context, path));
    let problem = |path: &&str| {
        Problem::error(
            &check_name("FileAvailable", path),
            format!("{path} is left from an earlier cluster"),
            "check the target, then delete the file",
        )
    };
    paths.iter().map(problem).collect()
}

/// The runtime uses the first file in the folder, and `kubeadm reset` removes none.
fn pod_network(context: &Context, network: &str) -> Vec<Problem> {
    let (facts, own) = (context.facts, format!("10-{network}.conflist"));
    let paths = (facts.paths.iter()).filter(|path| !files::provides(context, path));
    let names = paths.filter_map(|path| path.strip_prefix(CNI_FOLDER));
    let is_read = |name: &&str| {
        [".conf", ".conflist", ".json"]
            .iter()
            .any(|end| name.ends_with(end))
    };
    let problem = |name: &str| {
        let later = name > own.as_str();
        let when = if later {
            format!("until {network} starts")
        } else {
            format!("in place of {network}")
        };
        error_unless(
            later,
            "PodNetwork",
            format!("pods would use the network in {CNI_FOLDER}{name} {when}"),
            "move the file away",
        )
    };
    let others = names.filter(is_read).filter(|name| *name != own);
    let mut problems: Vec<Problem> = others.map(problem).collect();
    if let Some(bridge) = facts.addresses.iter().find(|own| own.interface == "cni0") {
        problems.push(Problem::error(
            "PodNetwork",
            format!(
                "its bridge cni0 has {} from an earlier pod network",
                bridge.net
            ),
            "run `ip link delete cni0`, or reboot",
        ));
    }
    problems
}
