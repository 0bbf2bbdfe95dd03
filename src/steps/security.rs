//! AppArmor and SELinux. Neither is weakened unless the user asks.

use std::time::Duration;

use crate::config::Selinux;
use crate::engine::{Action, Context, Definition, Resource};
use crate::error::Result;
use crate::host::Script;

pub(super) const STEPS: &[Definition] = &[
    Definition::new(
        "apparmor.start",
        "Starts AppArmor where the kernel has it",
        apparmor,
    ),
    Definition::new(
        "selinux.configure",
        "Labels Kubernetes' folders for SELinux, and makes it permissive if asked",
        selinux,
    ),
];

fn apparmor(context: &Context) -> Result<Vec<Resource>> {
    let unit = context.facts.unit("apparmor");
    if !context.facts.apparmor
        || (unit.active && unit.enabled)
        || super::adopted::is_as_found(context)
    {
        return Ok(Vec::new());
    }
    let mut start = action("enable and start apparmor", "apparmor_start");
    // Until the parser is installed, the lack of a unit means nothing.
    if context.facts.has("apparmor_parser") {
        start = start.unless(call("apparmor_is_settled"));
    }
    Ok(vec![start.into()])
}

fn selinux(context: &Context) -> Result<Vec<Resource>> {
    if context.facts.selinux_enforcing.is_none() {
        return Ok(Vec::new());
    }
    let mut actions = Vec::new();
    if context.config.selinux == Selinux::Permissive {
        let summary = "make SELinux permissive, now and at each boot";
        actions.push(action(summary, "selinux_permit").unless(call("selinux_is_permissive")));
    }
    if super::adopted::is_as_found(context) {
        return Ok(actions.into_iter().map(Resource::from).collect());
    }
    // Static pods run confined, and the runtime does not relabel what they mount from the host.
    let shared = if context.is_control_plane() {
        "/etc/kubernetes /var/lib/etcd"
    } else {
        ""
    };
    actions.push(
        action(
            "label Kubernetes' folders and programs for SELinux",
            &format!("selinux_label {shared}"),
        )
        .unless(call(&format!("selinux_is_labelled {shared}")))
        .hint("check that the container-selinux policy is loaded: `semodule -l`"),
    );
    Ok(actions.into_iter().map(Resource::from).collect())
}

fn action(summary: &str, function: &str) -> Action {
    // Each change to SELinux's rules rebuilds the whole policy.
    let script = Script::new(summary, call(function)).detached(Duration::from_secs(600));
    Action::new(summary, script)
}

fn call(function: &str) -> String {
    format!("{}\n{function}", include_str!("security.sh"))
}
