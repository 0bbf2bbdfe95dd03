//! Mends a host whose upgrade was cut short, before any step that needs its runtime or its API server.

use super::{STAGED, UNFINISHED};
use crate::engine::{Action, Context, Resource};
use crate::host::Script;
use crate::shell::join;
use crate::steps::reconfigure::{COMPONENTS, Part};
use crate::steps::{cri, kubespray};

/// What kubeadm's upgrade may write, beside each part's own file.
const KUBELET_FILES: [&str; 3] = [
    "/etc/kubernetes/kubelet.conf",
    "/var/lib/kubelet/kubeadm-flags.env",
    "/var/lib/kubelet/instance-config.yaml",
];

fn functions() -> String {
    let functions = include_str!("interrupted.sh");
    format!("copies={STAGED}/before\n{functions}")
}

/// Wraps the shell that runs kubeadm's upgrade, so that [`mend`] has what it needs.
pub(super) fn guard(context: &Context, upgrade: &str) -> String {
    let generated = Part::all(context).into_iter().map(Part::generated);
    let files = join(generated.chain(KUBELET_FILES.map(str::to_owned)));
    format!(
        "{}
        boot_keep_copies {files}
        {upgrade}
        rm -rf --one-file-system \"$copies\"",
        functions()
    )
}

pub(super) fn mend(context: &Context) -> Vec<Resource> {
    let facts = context.facts;
    if !facts.owes(UNFINISHED) {
        return Vec::new();
    }
    let revive = cri::of(context).revive(context).map(|mut action| {
        // If a restart is not enough, the later steps must still get to rewrite the runtime's files.
        action.script.body = format!("({}\n) >/dev/null 2>&1 || true", action.script.body);
        Resource::from(action)
    });
    let mut resources = Vec::from_iter(revive);
    let (functions, restart) = (functions(), format!("{COMPONENTS}\nboot_wake_kubelet"));
    let summary = "put back the files that kubeadm left empty or missing, and restart the kubelet";
    let body = format!("{functions}\nboot_restore_lost_files\n{restart}");
    let whole = format!("{functions}\n[ -z \"$(boot_lost_files)\" ]");
    resources.push(
        Action::new(summary, Script::new(summary, body))
            .unless(whole)
            .into(),
    );
    // In the middle of a move, the kubelet's new files may not be ready to take effect.
    if context.is_control_plane() && !facts.api_ready && !kubespray::is_unmoved(facts) {
        let summary = "restart the kubelet (the API server is down)";
        resources.push(Action::new(summary, Script::new(summary, restart)).into());
    }
    resources
}
