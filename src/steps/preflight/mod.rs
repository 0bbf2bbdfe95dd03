//! Reasons not to touch a host. Each has a name for `--ignore-preflight-errors`; where kubeadm
//! makes the same check, the name is kubeadm's.

mod identity;
mod neighbours;
mod software;
mod system;

use super::kubeadm::documents;
use crate::engine::{Context, Problem, Resource, Step};
use crate::error::Result;
use crate::host::Facts;

pub const STEPS: &[Step] = &[Step::new(
    "preflight.check",
    "Finds every reason why the host cannot be a node, before any change",
    check,
)];

fn check(context: &Context) -> Result<Vec<Resource>> {
    let problems = [
        system::problems(context.facts, &needs(context)),
        software::problems(context),
        identity::problems(context),
        super::cri::problems(context),
        neighbours::problems(context),
    ];
    let problems = problems.into_iter().flatten().map(Resource::from);
    Ok(problems.chain(super::supplied::checks(context)).collect())
}

/// The check of kubeadm's that would refuse what boot, or the user in another way, has allowed.
pub fn waived(context: &Context) -> Option<String> {
    let on_v1 = context.facts.cgroup_controllers.is_none();
    let allowed = fail_cgroup_v1(context) == Some(false) && !context.cluster.minor().cgroup_v1;
    (on_v1 && allowed || system::has_old_but_usable_kernel(context.facts))
        .then(|| system::VERIFICATION.to_owned())
}

fn needs(context: &Context) -> system::Needs {
    let minor = context.cluster.minor();
    system::Needs {
        control_plane: context.is_control_plane(),
        minor: context.cluster.versions.kubernetes.minor,
        cgroup_v2: fail_cgroup_v1(context).unwrap_or(!minor.cgroup_v1),
        swap: context.config.swap,
    }
}

fn fail_cgroup_v1(context: &Context) -> Option<bool> {
    let own = context.host.kubelet.get("failCgroupV1");
    let shared = documents::kubelet(context);
    own.unwrap_or(&shared["failCgroupV1"]).as_bool()
}

/// An error that is only a warning where it must not stand in the way of a repair.
fn error_unless(lenient: bool, name: &str, message: String, fix: &str) -> Problem {
    Problem {
        fatal: !lenient,
        ..Problem::error(name, message, fix)
    }
}

fn has_boots_keepalived(facts: &Facts) -> bool {
    facts.claimed.contains("/etc/keepalived/keepalived.conf")
}
