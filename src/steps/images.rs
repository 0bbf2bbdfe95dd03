//! Pulls images before kubeadm needs them, while other hosts are busy.

use std::time::Duration;

use super::kubeadm::documents;
use super::{cri, supplied};
use crate::addons::Addon;
use crate::config::Runtime;
use crate::engine::{Action, Context, Definition, Resource};
use crate::error::Result;
use crate::host::Script;
use crate::shell::{emit, join, quote};
use crate::supply::needs::image_repository;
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
    let config = context.config;
    // Only boot's own containerd is known to have ctr, which cannot use the CRI's credentials.
    let own = config.runtime == Runtime::Containerd && !cri::is_moving(context);
    let pull = if own && !cri::registries::has_login(config, image_repository(config)) {
        by_ctr_script(context)
    } else if own || context.is_control_plane() {
        format!("kubeadm config images pull --config {CONFIG}")
    } else {
        return Ok(Vec::new());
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

fn by_ctr_script(context: &Context) -> String {
    let socket = cri::socket(context);
    let wanted = if context.is_control_plane() {
        "."
    } else {
        "/(pause|kube-proxy):"
    };
    // The daemon pulls at half the cost. But it unpacks only for its default snapshotter, and
    // a member's has yet to learn of a proxy that came with the upgrade.
    let snapshotter = cri::snapshotter(context);
    let by_daemon = snapshotter == "overlayfs" && !context.facts.is_member();
    format!(
        "{functions}\nsocket={socket} hosts={hosts} snapshotter={snapshotter} by_client={by_client}
        boot_pull_images {CONFIG} '{wanted}' {network}",
        functions = include_str!("images.sh"),
        socket = quote(socket.trim_start_matches("unix://")),
        by_client = if by_daemon { "" } else { "yes" },
        network = join(network_images(context)),
        hosts = cri::registries::FOLDER,
        snapshotter = quote(snapshotter),
    )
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
