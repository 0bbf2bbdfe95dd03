//! The few helpers that come from the distribution.

use std::time::Duration;

use crate::engine::{Action, Context, Resource, Step};
use crate::error::Result;
use crate::host::Script;

pub const STEPS: &[Step] = &[Step::new(
    "packages.install",
    "Installs the helper packages that the host lacks",
    install,
)];

fn install(context: &Context) -> Result<Vec<Resource>> {
    let facts = context.facts;
    let mut wanted = vec![
        ("curl", "curl"),
        ("tar", "tar"),
        ("gzip", "gzip"),
        ("iptables", "iptables"),
        ("modprobe", "kmod"),
    ];
    if context.cluster.versions.kubernetes.minor < 32 {
        wanted.push(("conntrack", "conntrack"));
    }
    if context.is_control_plane() && context.config.vip.is_some() {
        wanted.push(("keepalived", "keepalived"));
    }
    let missing = wanted
        .into_iter()
        .filter(|(program, _)| !facts.has(program));
    let packages = missing
        .map(|(_, package)| package)
        .collect::<Vec<&str>>()
        .join(" ");
    if packages.is_empty() {
        return Ok(Vec::new());
    }
    let command = format!("apt-get install -y -q --no-install-recommends {packages}");
    let body = format!(
        "export DEBIAN_FRONTEND=noninteractive\n{command} || {{ apt-get update -q && {command}; }}"
    );
    let script = Script::new(command, body).with_env(&context.proxy_env());
    let action = Action::new(
        format!("install {packages}"),
        script.detached(Duration::from_secs(900)),
    );
    Ok(vec![action.into()])
}
