//! What each pass of a rotation does on one host.

use std::time::Duration;

use crate::engine::Context;
use crate::error::{Cause, Result};
use crate::host::{PKI_FOLDER, ROTATION_KEYS};
use crate::pki::{Pass, Rotation};
use crate::shell::{emit, join};
use crate::steps::reconfigure::{COMPONENTS, Part, SEAL};
use crate::steps::{certificates, kubelet};

/// Above the sum of the script's own waits.
pub(super) const LIMIT: Duration = Duration::from_secs(30 * 60);

const FUNCTIONS: &str = include_str!("passes.sh");
const CONTROLLER_MANAGER: &str = "/etc/kubernetes/manifests/kube-controller-manager.yaml";

pub(super) fn shell(context: &Context, rotation: &Rotation, pass: Pass) -> Result<String> {
    let (plane, new_ca) = (
        context.is_control_plane(),
        rotation.replaces(Rotation::CLUSTER),
    );
    let mut pods = Vec::from_iter(Part::pods(context).iter().map(|pod| pod.name));
    // etcd rereads its own certificates, but not its CA.
    pods.retain(|pod| *pod != "etcd" || rotation.replaces(Rotation::ETCD) && pass != Pass::Sign);
    let mut lines = vec![format!("{SEAL}\n{COMPONENTS}\n{FUNCTIONS}")];
    if pass == Pass::Trust {
        let record = serde_json::to_string(rotation).or_failed("cannot encode the rotation")?;
        lines.extend(plane.then(|| format!("{} | boot_write {ROTATION_KEYS} 600", emit(record))));
        lines.push(super::note_former_cas(context));
        lines.push(format!("boot_begin_rotation {}", rotation.id));
    }
    let write = |name: &str, text: &str| {
        let mode = if name.ends_with(".key") { 600 } else { 644 };
        format!("{} | boot_write {PKI_FOLDER}/{name} {mode}", emit(text))
    };
    for (name, text) in rotation.files(pass) {
        let is_for_workers =
            name == "ca.crt" || name == "kubelet-ca.crt" && context.facts.kubelet_ca.is_some();
        lines.extend((plane || is_for_workers).then(|| write(name, &text)));
    }
    if let Some(record) = context.member().filter(|_| pass == Pass::Sign) {
        lines.extend(
            rotation
                .cross_signed
                .iter()
                .map(|pem| write("ca-cross-signed.pem", pem)),
        );
        lines.push(certificates::renew_with_kubeadm(context, record));
    }
    if plane && new_ca {
        lines.push(format!("boot_point_signer {CONTROLLER_MANAGER}"));
    }
    lines.push(format!("boot_embed_cas\nboot_restart_all {}", join(&pods)));
    Ok(lines.join("\n"))
}

/// A kubelet that restarts also fetches new tokens for its pods, so this comes after every API
/// server signs with the new key.
pub(super) fn kubelet_shell(context: &Context, rotation: &Rotation) -> Result<String> {
    let (facts, node) = (context.facts, context.node);
    let mut body = format!("{COMPONENTS}\n{FUNCTIONS}\n");
    if let Some(authority) = rotation.new_authority(Rotation::CLUSTER)? {
        body += &kubelet::write_client_pair(&authority, node)?;
        if facts.exists("/var/lib/kubelet/pki/kubelet-server-current.pem") {
            body += &kubelet::write_requested_pair(&authority, node)?;
        }
    }
    if let Some(authority) = rotation
        .new_authority(Rotation::KUBELET)?
        .filter(|_| facts.kubelet_ca.is_some())
    {
        body += &kubelet::write_serving_pair(&authority, node)?;
    }
    Ok(body + "boot_restart_all")
}
