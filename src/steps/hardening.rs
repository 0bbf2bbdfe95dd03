//! The part of `hardening = "cis"` that is no flag: the owners and modes of kubeadm's files.

use super::kubelet;
use crate::config::Hardening;
use crate::engine::{Action, Context, Definition, Resource};
use crate::error::Result;
use crate::host::{Script, etcd};
use crate::shell::{join, quote};

pub(super) const STEPS: &[Definition] = &[Definition::new(
    "security.harden",
    "Makes the kubelet's settings private and gives etcd's folder to `etcd`, with `hardening`",
    harden,
)];

const FUNCTIONS: &str = include_str!("hardening.sh");

pub(super) fn is_on(context: &Context) -> bool {
    context.cluster.policy().hardening == Hardening::Cis
}

fn harden(context: &Context) -> Result<Vec<Resource>> {
    if !is_on(context) {
        return Ok(Vec::new());
    }
    let action = |summary: String, change: &str, check: &str, arguments: String| {
        let script = Script::new(&summary, format!("{FUNCTIONS}\n{change} {arguments}"));
        Resource::from(
            Action::new(summary, script).unless(format!("{FUNCTIONS}\n{check} {arguments}")),
        )
    };
    let files = ["/var/lib/kubelet/config.yaml", kubelet::UNIT];
    let summary = "make the kubelet's settings readable by root alone".to_owned();
    let mut resources = vec![action(
        summary,
        "boot_make_private",
        "boot_are_private",
        join(files),
    )];
    if context.is_control_plane() && context.config.has_own_etcd() {
        let data = context.config.etcd_data().unwrap_or(etcd::DATA);
        resources.push(action(
            format!("give {data} to the user etcd"),
            "boot_give_to_etcd",
            "boot_is_etcds",
            quote(data),
        ));
    }
    Ok(resources)
}
