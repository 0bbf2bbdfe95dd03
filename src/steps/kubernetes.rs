//! Kubernetes' own programs.

use super::download;
use crate::addons::Addon;
use crate::engine::{Context, Definition, Impact, Resource};
use crate::error::Result;
use crate::release::Artifact;

pub(super) const STEPS: &[Definition] = &[Definition::new(
    "kubernetes.install",
    "Installs kubeadm and the kubelet and, on control planes, kubectl and any helm",
    install,
)
.impact_if(Impact::Drain, super::upgrade::is_due)
.required()
.heavy()];

fn install(context: &Context) -> Result<Vec<Resource>> {
    let mut kubelet = download(context, Artifact::Kubelet, "/usr/local/bin/kubelet");
    kubelet.restart.push("kubelet".to_owned());
    let mut downloads = vec![
        download(context, Artifact::Kubeadm, "/usr/local/bin/kubeadm"),
        kubelet,
    ];
    if context.is_control_plane() {
        downloads.push(download(
            context,
            Artifact::Kubectl,
            "/usr/local/bin/kubectl",
        ));
        if context.cluster.addons.iter().any(Addon::needs_helm) {
            downloads.push(download(context, Artifact::Helm, "/usr/local/bin"));
        }
    }
    if super::adopted::is_as_found(context) {
        downloads.retain(|own| own.artifact == Artifact::Helm);
    }
    Ok(downloads.into_iter().map(Resource::from).collect())
}
