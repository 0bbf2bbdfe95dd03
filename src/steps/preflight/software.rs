//! What the host lacks, and what it already runs that would be in the way.

use super::error_unless;
use crate::config::Cni;
use crate::engine::{Cluster, Context, Problem};
use crate::host::{Facts, Family, missing_kernel_modules};
use crate::shell::quote;
use crate::steps::kubeadm::documents;
use crate::steps::{adopted, balancer, calico, cri, files, kernel, packages};

const FUNCTIONS: &str = include_str!("software.sh");

/// What boot's scripts or kubeadm run, and boot does not install. Each with its usual package.
const BASICS: [(&str, &str); 9] = [
    ("awk", "gawk"),
    ("find", "findutils"),
    ("flock", "util-linux"),
    ("ip", "iproute2"),
    ("losetup", "util-linux"),
    ("mount", "util-linux"),
    ("nsenter", "util-linux"),
    ("unshare", "util-linux"),
    ("xargs", "findutils"),
];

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
    problems.extend(balancer::port_problem(context));
    problems.extend(packaged_kubelet(context));
    problems.extend(fapolicyd(context));
    if !facts.is_member() {
        problems.extend(basics(context));
        problems.extend(userland(context));
        problems.extend(modules(context));
        problems.extend(external_etcd(context));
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

fn basics(context: &Context) -> Vec<Problem> {
    let missing = (BASICS.iter()).filter(|(program, _)| !context.facts.has(program));
    let problem = |(program, package): &(&str, &str)| {
        // From 1.33 kubeadm asks for losetup in place of nsenter.
        let asks_for_losetup = context.cluster.versions.kubernetes.minor >= 33;
        error_unless(
            *program
                == if asks_for_losetup {
                    "nsenter"
                } else {
                    "losetup"
                },
            &format!("FileExisting-{program}"),
            format!("it lacks the program {program}"),
            &format!("install it; most distributions have it in {package}"),
        )
    };
    missing.map(problem).collect()
}

/// 32-bit Raspberry Pi OS boots a 64-bit kernel, so `uname` does not tell.
fn userland(context: &Context) -> Option<Problem> {
    context.facts.arch()?;
    let problem = error_unless(
        // Of the programs that boot installs, only a runtime may need the host's C library.
        cri::of(context).layout(context).is_none(),
        "Architecture",
        "its kernel is 64-bit, but its programs and libraries are 32-bit".to_owned(),
        "install the 64-bit edition of its distribution",
    );
    Some(problem.unless(r#"[ "$(getconf LONG_BIT)" != 32 ]"#))
}

fn fapolicyd(context: &Context) -> Option<Problem> {
    context.facts.unit("fapolicyd").active.then(|| {
        error_unless(
            context.facts.is_member() || files::provides(context, "/etc/fapolicyd"),
            "Fapolicyd",
            "fapolicyd runs, and denies programs that no package installed".to_owned(),
            "add rules such as `allow perm=any all : dir=/opt/cni/` for that folder, /usr/local/, /run/containerd/ \
             and /var/lib/kubelet/ in /etc/fapolicyd/rules.d, and restart it",
        )
        .unless(format!("{FUNCTIONS}\nfapolicyd_allows /etc/fapolicyd"))
    })
}

/// Warnings only, since a hook or a step of the user's may yet bring the files or start etcd.
fn external_etcd(context: &Context) -> Vec<Problem> {
    if !context.is_control_plane() || context.config.has_own_etcd() {
        return Vec::new();
    }
    let etcd = &documents::cluster(context)["etcd"]["external"];
    let paths = ["caFile", "certFile", "keyFile"].map(|key| etcd[key].as_str());
    let paths = paths.into_iter().flatten();
    let absent = paths
        .filter(|path| !files::provides(context, path))
        .map(|path| {
            Problem::warning(
                "ExternalEtcdClientCertificates",
                format!("it lacks {path}, which kubeadm needs for the external etcd"),
                "put the file there, or add it to [[files]]",
            )
            .unless(format!("test -e {}", quote(path)))
        });
    let urls = etcd["endpoints"].as_array().into_iter().flatten();
    let silent = urls.filter_map(|url| url.as_str()).map(|url| {
        Problem::warning(
            "ExternalEtcdVersion",
            format!("it cannot connect to the external etcd at {url}"),
            "start that member, or open its port to the control planes",
        )
        .unless(format!("{FUNCTIONS}\naccepts_connections {}", quote(url)))
    });
    absent.chain(silent).collect()
}

/// Without modprobe, `kernel.check-modules` finds out once it has been installed.
fn modules(context: &Context) -> Vec<Problem> {
    // `packages.install` brings them.
    if missing_kernel_modules(context.facts).is_some() {
        return Vec::new();
    }
    // The kernel loads this one by itself, so it only has to exist.
    let mut ports = context.cluster.addons.iter().flat_map(|addon| &addon.ports);
    let vxlan = ports.any(|port| port == "8472/udp" || port == "4789/udp")
        && !context.facts.exists("/sys/module/vxlan");
    let unloaded = (kernel::unloaded(context).into_iter()).chain(vxlan.then_some("vxlan"));
    let problem = |name: &str| {
        Problem::error(
            "KernelModule",
            format!(
                "its running kernel, {}, has no module {name}",
                context.facts.kernel
            ),
            "install that kernel's extra modules (linux-modules-extra or kernel-modules-extra), or reboot if it has been upgraded",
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
    let own = context.host.kubelet.get("healthzPort");
    let health = own.or(context.config.kubelet.get("healthzPort"));
    ports.extend(health.map_or(Some(10248), |port| u16::try_from(port.as_u64()?).ok()));
    ports.extend(flannel_health_port(context));
    ports.extend(calico::ports(context));
    if context.is_control_plane() {
        ports.extend([Cluster::api_port(context.config), 10257, 10259]);
        if context.config.has_own_etcd() {
            ports.extend([2379, 2380]);
            let cluster = documents::cluster(context);
            let mut flags = cluster["etcd"]["local"]["extraArgs"]
                .as_array()
                .into_iter()
                .flatten();
            if !flags.any(|flag| flag["name"] == "listen-metrics-urls") {
                ports.push(2381);
            }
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

/// flannel runs on the host's network. The last of its flags wins.
fn flannel_health_port(context: &Context) -> Option<u16> {
    let settings = context.config.addons.get("flannel");
    let flags = settings.and_then(|own| own.values.get("extra_args")?.as_array());
    let mut flags = flags.into_iter().flatten().rev();
    let chosen =
        flags.find_map(|flag| flag.as_str()?.strip_prefix("--healthz-port=")?.parse().ok());
    (context.config.network.cni == Cni::Flannel).then_some(chosen.unwrap_or(8081))
}
