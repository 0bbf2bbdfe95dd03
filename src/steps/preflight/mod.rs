//! Reasons not to touch a host. Each has a name for `--ignore-preflight-errors`; where kubeadm
//! makes the same check, the name is kubeadm's.

mod disks;
mod identity;
mod leftovers;
mod neighbours;
mod resolver;
mod routes;
mod software;
mod system;
#[cfg(test)]
mod tests;

use wildmatch::WildMatch;

pub(super) use self::leftovers::kubeadm_waivers;
pub(crate) use self::software::other_kubernetes;
use super::kubeadm::documents;
use crate::engine::{Cluster, Context, Definition, Failure, Filter, Problem, Resource, Step};
use crate::error::{Error, Result};
use crate::event::Reporter;
use crate::host::Facts;

pub const STEPS: &[Step] = &[CHECK];
pub(super) const DEFINITIONS: &[Definition] = &[Definition::of(CHECK)];

const NAME: &str = "preflight.check";
const CHECK: Step = Step::new(
    NAME,
    "Finds every reason why the host cannot be a node, before any change",
    check,
);

impl Filter {
    pub fn allows(&self, step: &str) -> bool {
        let any = |patterns: &[String]| patterns.iter().any(|p| WildMatch::new(p).matches(step));
        // Narrowing a run is no reason to drop its checks; only --skip does that.
        let wanted = self.only.is_empty() || any(&self.only) || step == NAME;
        wanted && !any(&self.skip)
    }
}

/// Warns of some of the problems that a plan has found, and makes one failure of the others.
pub(crate) fn judge(
    cluster: &Cluster,
    report: &Reporter,
    problems: &[Problem],
) -> Result<(), Failure> {
    let is_fatal = |problem: &&Problem| problem.fatal && !cluster.ignores(&problem.name);
    let (errors, warnings): (Vec<&Problem>, Vec<&Problem>) = problems.iter().partition(is_fatal);
    for own in warnings {
        report.warn(
            format!("[{}] {}", own.name, own.message),
            Some(own.fix.clone()),
        );
    }
    let mut causes =
        (errors.iter()).map(|own| format!("[{}] {}; {}", own.name, own.message, own.fix));
    let Some(first) = causes.next() else {
        return Ok(());
    };
    let mut names: Vec<&str> = errors.iter().map(|own| own.name.as_str()).collect();
    names.dedup();
    let hint = format!(
        "the host was not changed; to go on regardless, add --ignore-preflight-errors={}",
        names.join(",")
    );
    let error = causes.fold(Error::failed(first), Error::because);
    Err(Failure::at(NAME)(error.with_hint(hint)))
}

fn check(context: &Context) -> Result<Vec<Resource>> {
    let problems = [
        system::problems(context.facts, &needs(context)),
        software::problems(context),
        identity::problems(context),
        super::cri::of(context).problems(context),
        super::calico::problems(context),
        super::reconfigure::volumes::problems(context),
        neighbours::problems(context),
        disks::problems(context),
        leftovers::problems(context),
        resolver::problems(context),
        routes::problems(context),
        super::selinux::problems(context),
    ];
    let problems = problems.into_iter().flatten().map(Resource::from);
    Ok(problems.chain(super::supplied::checks(context)).collect())
}

/// The check of kubeadm's that would refuse what boot, or the user in another way, has allowed.
pub fn waived(context: &Context) -> Option<String> {
    let on_v1 = context.facts.cgroup_controllers.is_none();
    let allowed = fail_cgroup_v1(context) == Some(false) && !context.cluster.minor().cgroup_v1;
    let odd_kernel = system::has_old_but_usable_kernel(context.facts)
        || system::lacks_kernel_config(context.facts);
    (on_v1 && allowed || odd_kernel).then(|| system::VERIFICATION.to_owned())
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
pub(super) fn error_unless(lenient: bool, name: &str, message: String, fix: &str) -> Problem {
    Problem {
        fatal: !lenient,
        ..Problem::error(name, message, fix)
    }
}

fn has_boots_keepalived(facts: &Facts) -> bool {
    facts.claimed.contains(super::vip::SETTINGS)
}
