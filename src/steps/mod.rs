//! The built-in steps, a file per family, and the playbooks that order them.

mod addons;
mod api;
mod certificates;
mod cri;
mod files;
mod firewall;
mod hooks;
mod hosted;
mod images;
mod kernel;
pub mod kubeadm;
mod kubelet;
mod kubernetes;
mod labels;
mod network;
mod node;
mod os_updates;
mod packages;
mod pki;
mod playbooks;
pub mod preflight;
pub mod reconfigure;
mod security;
mod supplied;
mod swap;
pub mod upgrade;
mod vip;

pub use files::render_user_file;
pub use hosted::pending_requests;
pub use pki::fetch_admin_conf;
pub use playbooks::Playbooks;
pub use vip::settings as vip_settings;

use crate::engine::{Context, Download, Step};
use crate::release::{Arch, Artifact};

fn all() -> Vec<Step> {
    [
        addons::STEPS,
        api::STEPS,
        certificates::STEPS,
        cri::STEPS,
        files::STEPS,
        firewall::STEPS,
        hooks::STEPS,
        hosted::STEPS,
        images::STEPS,
        kernel::STEPS,
        kubeadm::STEPS,
        kubelet::STEPS,
        kubernetes::STEPS,
        labels::STEPS,
        network::STEPS,
        node::STEPS,
        os_updates::STEPS,
        packages::STEPS,
        pki::STEPS,
        preflight::STEPS,
        security::STEPS,
        swap::STEPS,
        reconfigure::STEPS,
        upgrade::STEPS,
        vip::STEPS,
    ]
    .concat()
}

/// Whether the host is a member with work that restarts or drains what it runs.
pub fn may_disrupt(context: &Context) -> bool {
    let steps = [certificates::STEPS, reconfigure::STEPS, upgrade::STEPS];
    let mut declared = steps.into_iter().flatten().map(|s| s.declare(context));
    declared.any(|resources| resources.is_ok_and(|resources| !resources.is_empty()))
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

/// The marker of work that must still succeed once; see `Facts::owes`.
fn pending(work: &str) -> String {
    format!("/var/lib/boot/pending/{work}")
}
