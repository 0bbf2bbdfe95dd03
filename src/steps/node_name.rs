//! Pins the kubelet to its node's name. kubeadm does that only for a name that is not the hostname,
//! and a hostname can change at any reboot.

use serde_json::json;

use crate::engine::{Action, BuiltinTask, Context, File, Resource, Session};
use crate::error::Result;
use crate::event::Change;
use crate::host::Script;
use crate::kube::{is_ready, node_info};
use crate::template;

/// A drop-in, since a change of the unit or of kubeadm's flags would restart every member's
/// kubelet. It sorts first, so that an administrator's own `ExecStart` still wins.
const DROP_IN: &str = "/etc/systemd/system/kubelet.service.d/00-boot-name.conf";

pub(super) fn pin(context: &Context) -> Result<Vec<Resource>> {
    let (facts, name) = (context.facts, &context.node.name);
    let text = template::builtin("host/kubelet-name.conf", &json!({ "name": name }))?;
    let mut resources = vec![File::new(DROP_IN, text).into()];
    if facts.is_member() && !facts.claimed.contains(DROP_IN) {
        let reload = Script::line("systemctl daemon-reload");
        resources.push(Action::new("have systemd read it, without a restart", reload).into());
    }
    let renamed = facts.is_member() && !facts.hostname.eq_ignore_ascii_case(name);
    // A Node stays Ready for a while after a reboot, but shows the earlier boot.
    let reports = context.registered().is_some_and(|node| {
        is_ready(node) && node_info(node).is_some_and(|info| info.boot_id == facts.boot_id)
    });
    resources.extend((renamed && !reports).then(|| Resource::task(TakeBack)));
    Ok(resources)
}

/// For a kubelet that has started under the new hostname already.
struct TakeBack;

impl BuiltinTask for TakeBack {
    fn changes(&self) -> Vec<Change> {
        vec![Change::new(
            "give the kubelet its node's name back (the hostname has changed)",
        )]
    }

    fn unless(&self) -> Option<String> {
        let pid = "pid=$(systemctl show -p MainPID --value kubelet)";
        let pinned = "[ \"$pid\" = 0 ] || grep -qa -e --hostname-override \"/proc/$pid/cmdline\"";
        Some(format!("{pid}\n{pinned}"))
    }

    fn restarts(&self) -> Vec<String> {
        vec!["kubelet".to_owned()]
    }

    async fn run(&self, session: &Session<'_>) -> Result<()> {
        let note = Script::new(
            "note that the kubelet must restart",
            "boot_owe_restart kubelet",
        );
        session.remote.run(&note).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_drop_in_adds_the_name_and_nothing_else_to_the_units_command() {
        let command = |path: &str| {
            let text = template::builtin(path, &json!({ "name": "w1" })).unwrap();
            let text = text.replace("\\\n", "");
            let line = text.lines().rfind(|line| line.starts_with("ExecStart="));
            Vec::from_iter(line.unwrap().split_whitespace().map(str::to_owned))
        };
        let mut expected = command("host/kubelet.service");
        expected.insert(1, "--hostname-override=w1".to_owned());
        assert_eq!(command("host/kubelet-name.conf"), expected);
    }
}
