//! The built-in steps, a file per family, and the playbooks that order them.

pub(crate) mod addons;
pub(crate) mod adopted;
pub(crate) mod api;
mod apparmor;
pub(crate) mod balancer;
mod by_host;
mod calico;
mod certificates;
mod cri;
mod diagnosis;
pub(crate) mod drain;
mod files;
mod firewall;
#[cfg(test)]
mod fixture;
mod hardening;
mod hooks;
mod hosted;
mod images;
mod kernel;
pub mod kubeadm;
mod kubelet;
mod kubernetes;
pub(crate) mod kubespray;
mod labels;
mod network;
mod node;
mod node_name;
mod os_updates;
mod packages;
mod pki;
pub(crate) mod playbooks;
pub mod preflight;
pub(crate) mod reboot;
pub mod reconfigure;
pub(crate) mod removal;
pub(crate) mod restore;
pub(crate) mod rotation;
pub(crate) mod secrets;
mod selinux;
mod supplied;
mod swap;
pub mod upgrade;
mod vip;

pub use by_host::Playbooks;
pub(crate) use cri::crio_pause_image;
pub use files::render_user_file;
pub use hosted::pending_requests;
pub(crate) use network::{FUNCTIONS as NETWORK_FUNCTIONS, UNVERIFIED};
pub(crate) use pki::changes_only_the_folder;
pub use pki::fetch_admin_conf;
pub use vip::settings as vip_settings;

use crate::engine::{Context, Definition, Download};
use crate::host::Facts;
use crate::release::{Arch, Artifact};

/// The steps that are declared from one host's facts, apart from those of a reboot.
fn all() -> Vec<Definition> {
    [
        addons::STEPS,
        api::STEPS,
        apparmor::STEPS,
        balancer::STEPS,
        calico::STEPS,
        certificates::STEPS,
        cri::STEPS,
        drain::STEPS,
        files::STEPS,
        firewall::STEPS,
        hardening::STEPS,
        hooks::STEPS,
        hosted::STEPS,
        images::STEPS,
        kernel::STEPS,
        kubeadm::DEFINITIONS,
        kubelet::STEPS,
        kubernetes::STEPS,
        kubespray::STEPS,
        labels::STEPS,
        network::STEPS,
        node::STEPS,
        os_updates::STEPS,
        packages::STEPS,
        pki::STEPS,
        preflight::DEFINITIONS,
        rotation::STEPS,
        secrets::STEPS,
        selinux::STEPS,
        swap::STEPS,
        reconfigure::DEFINITIONS,
        upgrade::DEFINITIONS,
        vip::STEPS,
    ]
    .concat()
}

/// Whether the host is a member with work that restarts or drains what it runs.
pub fn may_disrupt(context: &Context) -> bool {
    let renewal = certificates::STEPS.iter().map(|own| &own.step);
    let steps = renewal.chain(reconfigure::STEPS).chain(upgrade::STEPS);
    let mut declared = steps.map(|step| step.declare(context));
    declared.any(|resources| resources.is_ok_and(|resources| !resources.is_empty()))
}

/// Whether an upgrade, a reboot or a change of settings was cut short on the host.
pub(crate) fn is_in_mid_change(facts: &Facts) -> bool {
    facts.owes(upgrade::UNFINISHED) || facts.owes(reconfigure::UNFINISHED)
}

/// The pinned version of `artifact` for this host.
fn download(context: &Context, artifact: Artifact, path: &'static str) -> Download {
    Download {
        artifact,
        version: context.cluster.versions.of(artifact).clone(),
        // Preflight refuses any other architecture.
        arch: context.facts.arch().unwrap_or(Arch::Amd64),
        path,
        archive: matches!(
            artifact,
            Artifact::Containerd | Artifact::CniPlugins | Artifact::Helm
        ),
        restart: Vec::new(),
    }
}

/// A line of shell that leaves the marker of `work`.
fn mark(work: &str) -> String {
    format!(": | boot_write {} 600\n", pending(work))
}

/// The marker of work that must still succeed once; see `Facts::owes`.
fn pending(work: &str) -> String {
    format!("/var/lib/boot/pending/{work}")
}
