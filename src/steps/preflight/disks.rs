//! The mounts under the folders that boot installs to, and that programs run from.

use super::error_unless;
use crate::engine::{Context, Problem};
use crate::host::Family;
use crate::shell::{join, quote};
use crate::steps::kubeadm::documents;
use crate::steps::{cri, packages, vip};

pub const FUNCTIONS: &str = include_str!("disks.sh");

pub fn problems(context: &Context) -> Vec<Problem> {
    let member = context.facts.is_member();
    let layout = cri::of(context).layout(context);
    let mut programs = vec![
        ("/usr/local/bin", "the kubelet"),
        ("/opt/cni/bin", "the CNI plugins"),
    ];
    programs.extend(layout.as_ref().map(|own| own.programs));
    if context.is_control_plane() && context.config.vip.is_some() {
        programs.push((vip::CHECK_FOLDER, "keepalived's check"));
    }
    let no_exec = |(folder, what): &(&str, &str)| no_exec(member, folder, what);
    let mut problems: Vec<Problem> = programs.iter().map(no_exec).collect();
    if member {
        return problems;
    }
    // With its own runtime, a host may have its own plugins too.
    let written =
        (programs.iter()).filter(|(folder, _)| layout.is_some() || *folder != "/opt/cni/bin");
    problems.extend(written.map(|(folder, what)| read_only(folder, what)));
    problems.push(self::no_exec(
        true,
        &kubelet_root(context),
        "programs in pods' emptyDir volumes",
    ));
    problems.extend(package_scripts(context));
    problems.extend(layout.and_then(images));
    problems
}

fn no_exec(lenient: bool, folder: &str, what: &str) -> Problem {
    error_unless(
        lenient,
        "NoExec",
        format!("{folder} is on a noexec mount, so {what} cannot run"),
        "remount it with exec, and take noexec out of its line in /etc/fstab",
    )
    .unless(without("noexec", folder))
}

fn read_only(folder: &str, what: &str) -> Problem {
    Problem::error(
        "ReadOnly",
        format!("{folder} is on a read-only mount, so boot cannot install {what}"),
        "remount it with rw, or mount a writable folder there",
    )
    .unless(without("ro", folder))
}

fn without(option: &str, folder: &str) -> String {
    format!("{FUNCTIONS}\nis_mounted_without {}", join([option, folder]))
}

/// dpkg runs each package's scripts from its own folder. Hardened hosts have apt remount it meanwhile.
fn package_scripts(context: &Context) -> Option<Problem> {
    const FOLDER: &str = "/var/lib/dpkg";
    let installs = !packages::missing(context).is_empty();
    (installs && Family::of(context.facts) == Some(Family::Debian)).then(|| {
        let check = without("noexec", FOLDER) + " || apt-config dump | grep -q Pre-Invoke.*remount";
        no_exec(false, FOLDER, "the scripts of the packages that it needs").unless(check)
    })
}

fn images(layout: cri::Layout) -> Option<Problem> {
    let root = layout.root;
    match layout.snapshotter.as_str() {
        // An overlay is a mount with options of its own, so noexec below it does no harm.
        "overlayfs" => Some(
            Problem::error(
                "Snapshotter",
                format!("{root} is on a file system that cannot hold containers' overlays"),
                format!("mount ext4 or XFS there, or set `root` in {}", layout.table),
            )
            .unless(format!("{FUNCTIONS}\ncan_hold_overlays {}", quote(&root))),
        ),
        "native" => Some(no_exec(false, &root, "containers")),
        _ => None,
    }
}

fn kubelet_root(context: &Context) -> String {
    let own = documents::all(context).swap_remove(0);
    let flags = own["nodeRegistration"]["kubeletExtraArgs"].as_array();
    let flag = flags
        .into_iter()
        .flatten()
        .rfind(|flag| flag["name"] == "root-dir");
    let chosen = flag.and_then(|flag| flag["value"].as_str());
    chosen.unwrap_or("/var/lib/kubelet").to_owned()
}
