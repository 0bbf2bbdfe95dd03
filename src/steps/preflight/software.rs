//! What the host lacks, and what it already runs that would be in the way.

use super::error_unless;
use crate::engine::{Cluster, Context, Problem};
use crate::host::{Facts, Family};
use crate::steps::{adopted, kernel, packages};

/// Each with the folder that it leaves, and the way to remove it.
const OTHER_KUBERNETES: [(&str, &str, &str); 4] = [
    ("k3s", "/var/lib/rancher/k3s", "k3s-uninstall.sh"),
    ("RKE2", "/var/lib/rancher/rke2", "rke2-uninstall.sh"),
    ("k0s", "/var/lib/k0s", "k0s reset"),
    (
        "MicroK8s",
        "/var/snap/microk8s/current",
        "snap remove microk8s",
    ),
];

/// The name of the other distribution of Kubernetes that the host has.
pub(crate) fn other_kubernetes(facts: &Facts) -> Option<&'static str> {
    let found = OTHER_KUBERNETES
        .iter()
        .find(|(_, folder, _)| facts.exists(folder));
    found.map(|(name, ..)| *name)
}

pub fn problems(context: &Context) -> Vec<Problem> {
    let facts = context.facts;
    let mut problems = Vec::from_iter(helpers(context));
    problems.extend(keepalived(context));
    problems.extend(packaged_kubelet(context));
    if !facts.is_member() {
        problems.extend(modules(context));
        let others = (OTHER_KUBERNETES.iter()).filter(|(_, folder, _)| facts.exists(folder));
        problems.extend(others.map(|(name, folder, removal)| {
            Problem::error(
                "OtherKubernetes",
                format!("it has {name}, in {folder}"),
                format!("check the target, or remove {name} with `{removal}`"),
            )
        }));
    }
    // After an attempt of boot's, the listeners are its own.
    if facts.record.is_none() && facts.attempt.is_none() {
        problems.extend(ports(context));
    }
    problems
}

fn helpers(context: &Context) -> Option<Problem> {
    let facts = context.facts;
    let missing: Vec<&str> = packages::missing(context)
        .iter()
        .map(|h| h.name())
        .collect();
    (Family::of(facts).is_none() && !missing.is_empty()).then(|| {
        error_unless(
            facts.is_member(),
            "Packages",
            format!(
                "it lacks {}, and has no package manager that boot knows",
                missing.join(", ")
            ),
            "install them with the host's own package manager",
        )
    })
}

/// Without modprobe, `kernel.check-modules` finds out once it has been installed.
fn modules(context: &Context) -> Vec<Problem> {
    let unloaded = kernel::unloaded(context).into_iter();
    let problem = |name: &str| {
        Problem::error(
            "KernelModule",
            format!(
                "its running kernel, {}, has no module {name}",
                context.facts.kernel
            ),
            "install that kernel's extra modules, or reboot if it has been upgraded",
        )
        .unless(format!(
            "grep -qw {name} /proc/filesystems || modprobe --dry-run {name}"
        ))
    };
    unloaded
        .filter(|_| context.facts.has("modprobe"))
        .map(problem)
        .collect()
}

fn keepalived(context: &Context) -> Option<Problem> {
    let facts = context.facts;
    let wanted = context.is_control_plane() && context.config.vip.is_some();
    let theirs = facts.unit("keepalived").active && !super::has_boots_keepalived(facts);
    (wanted && theirs).then(|| {
        Problem::error(
            "Keepalived",
            "keepalived runs with a configuration that boot would replace",
            "stop it, or keep it and give its address as `endpoint` in place of `vip`",
        )
    })
}

/// The drop-in of kubeadm's package applies to boot's unit too, and starts `/usr/bin/kubelet`.
fn packaged_kubelet(context: &Context) -> Option<Problem> {
    let mut paths = (["/etc", "/usr/lib"].into_iter())
        .map(|root| format!("{root}/systemd/system/kubelet.service.d/10-kubeadm.conf"));
    // On an adopted host, boot hides it when it installs its own kubelet.
    let path =
        paths.find(|path| context.facts.exists(path) && !adopted::was_adopted(context.facts))?;
    // An upgrade would drain the node, and then wait in vain for the new version.
    let wanted = &context.cluster.versions.kubernetes;
    Some(error_unless(
        context
            .member()
            .is_some_and(|own| own.kubernetes == *wanted),
        "KubeletPackage",
        format!("{path} would start another kubelet than boot's"),
        "uninstall the kubeadm and kubelet packages, or delete that file",
    ))
}

fn ports(context: &Context) -> Vec<Problem> {
    let mut ports = vec![10250];
    if context.is_control_plane() {
        ports.extend([Cluster::api_port(context.config), 10257, 10259]);
        if context.config.has_own_etcd() {
            ports.extend([2379, 2380]);
        }
    }
    ports.retain(|port| context.facts.listening.contains(port));
    let problem = |port: &u16| {
        Problem::error(
            &format!("Port-{port}"),
            format!("port {port} is in use"),
            format!("stop the program that `ss -ltnp sport = :{port}` shows"),
        )
    };
    ports.iter().map(problem).collect()
}
