//! Pulls images before kubeadm needs them, while other hosts are busy.

use std::time::Duration;

use super::cri::Puller;
use super::kubeadm::documents;
use super::{cri, supplied};
use crate::addons::Addon;
use crate::engine::{Action, Context, Definition, Resource};
use crate::error::Result;
use crate::host::Script;
use crate::shell::{emit, join};
use crate::template::to_yaml;

pub(super) const STEPS: &[Definition] = &[Definition::new(
    "images.pull",
    "Pulls the images that kubeadm lists for a new node, or uploads and pins supplied ones",
    pull,
)
.heavy()];

const CONFIG: &str = "/run/boot/images.yaml";

fn pull(context: &Context) -> Result<Vec<Resource>> {
    if let Some(supply) = &context.cluster.supply {
        return Ok(vec![supplied::images(context, supply, false)?]);
    }
    // A member's kubelet pulls what it needs, and may remove what it does not.
    if context.facts.is_member() {
        return Ok(Vec::new());
    }
    for_version(context)
}

/// Pulls the images of the wanted version, by the `kubeadm` on `PATH`.
pub(super) fn for_version(context: &Context) -> Result<Vec<Resource>> {
    if let Some(supply) = &context.cluster.supply {
        return Ok(vec![supplied::images(context, supply, true)?]);
    }
    let wanted = if context.is_control_plane() {
        "."
    } else {
        "/(pause|kube-proxy):"
    };
    let pull = match cri::of(context).puller(context) {
        Puller::Direct(functions) => format!(
            "{functions}\n{}\nboot_pull_images {CONFIG} '{wanted}' {}",
            include_str!("images.sh"),
            join(network_images(context)),
        ),
        Puller::Unknown if !context.is_control_plane() => return Ok(Vec::new()),
        Puller::Kubeadm | Puller::Unknown => {
            format!("kubeadm config images pull --config {CONFIG}")
        }
    };
    let documents = to_yaml(&[documents::init(context), documents::cluster(context)]);
    let body = format!(
        "{} | boot_write {CONFIG} 600\n{pull}\nrm {CONFIG}",
        emit(documents)
    );
    let script = Script::new("pull the images of `kubeadm config images list`", body)
        .with_env(&context.proxy_env())
        .within(Duration::from_secs(1800));
    let action = Action::new(
        "pull images (their list is known after kubernetes.install)",
        script,
    )
    .hint("check that this host can reach the registry, or set [proxy] or [registries]");
    Ok(vec![action.into()])
}

/// No node is Ready until these run. A failure is no error, since a pod may have a login of its own.
fn network_images(context: &Context) -> Vec<String> {
    let network = context.cluster.addons.iter().filter(|addon| addon.network);
    // ctr does not complete a short name as the kubelet does.
    let is_full = |image: &String| {
        image
            .split_once('/')
            .is_some_and(|(registry, _)| registry.contains('.'))
    };
    let images = network.flat_map(Addon::images);
    images
        .filter(|image| is_full(image) && !image.starts_with('-'))
        .collect()
}
