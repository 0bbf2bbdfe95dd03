//! Moves a member to other versions of Kubernetes or its runtime. The ordinary steps install the
//! programs; these fetch them first, and run kubeadm.

mod interrupted;
mod stage;

use std::time::Duration;

pub use super::drain::BLOCKED;
use super::kubeadm::{FUNCTIONS, documents};
use super::reconfigure::{COMPONENTS, Part, SEAL, Settings};
use super::{certificates, cri, drain, kubelet, kubespray, mark, pending, preflight};
use crate::engine::{Action, Context, DRAINED, Definition, Impact, Resource, Step};
use crate::error::Result;
use crate::host::{Record, Script};
use crate::kube::items;
use crate::release::Artifact;
use crate::shell::join;

/// For the library, whose callers have no scheduler to drop a drain that nothing needs.
pub const STEPS: &[Step] = &[
    STAGE,
    UPGRADE,
    Step::new(drain::DRAIN.0, drain::DRAIN.1, |context| {
        match is_due(context) {
            true => drain::drain(context),
            false => Ok(Vec::new()),
        }
    }),
    Step::new(
        drain::UNCORDON.0,
        drain::UNCORDON.1,
        |context| match is_due(context) {
            true => drain::uncordon(context),
            false => Ok(Vec::new()),
        },
    ),
];
pub(super) const DEFINITIONS: &[Definition] = &[
    Definition::of(STAGE).required(),
    Definition::of(UPGRADE).impact(Impact::Drain).required(),
];

const STAGE: Step = Step::new(
    "upgrade.stage",
    "Fetches an upgrade's programs and images before any host is disrupted, and mends a host whose upgrade was cut short",
    stage::declare,
);
const UPGRADE: Step = Step::new(
    "kubeadm.upgrade",
    "Upgrades a member's control plane and its kubelet's settings",
    kubeadm,
);

/// Marks a host from its first disruption until it is back in service.
pub const UNFINISHED: &str = DRAINED;
/// Holds the new kubeadm until it is installed, and copies of the files that it rewrites.
/// `/var` may forbid running programs.
pub(super) const STAGED: &str = "/usr/local/lib/boot-upgrade";
const RETRY: &str = include_str!("retry.sh");
const HASTEN: &str = include_str!("hasten.sh");
const LIMIT: Duration = Duration::from_secs(30 * 60);

/// Whether the host is a member that must be drained for new programs.
pub(super) fn is_due(context: &Context) -> bool {
    let Some(record) = context.member() else {
        return false;
    };
    let versions = &context.cluster.versions;
    let differs = |name: &str, wanted: &semver::Version| {
        let now = context.facts.in_force.versions.get(name);
        now.is_some_and(|now| now != wanted)
    };
    let runtime = cri::of(context);
    record.kubernetes != versions.kubernetes
        || differs(Artifact::Kubelet.name(), &versions.kubernetes)
        || runtime
            .releases(context)
            .iter()
            .any(|own| differs(own.name, &own.version))
        || runtime.replaces_the_hosts(context)
        || kubespray::is_unmoved(context.facts)
        || context.facts.owes(UNFINISHED)
}

fn kubeadm(context: &Context) -> Result<Vec<Resource>> {
    let version = &context.cluster.versions.kubernetes;
    let Some(record) = context.member().filter(|now| now.kubernetes != *version) else {
        return Ok(Vec::new());
    };
    let mut planes = context.view.member_planes();
    let first = record.control_plane && !planes.any(|other| other.kubernetes == *version);
    let target = format!("v{version}");
    let mut arguments = if first {
        vec!["upgrade", "apply", &target, "--yes"]
    } else {
        vec!["upgrade", "node"]
    };
    arguments.extend(["--patches", documents::patches_folder(context)]);
    arguments.extend(
        record
            .control_plane
            .then_some("--certificate-renewal=false"),
    );
    let own = Settings::recorded(record).own;
    let wanted = Settings::wanted(context).own;
    let configured = items(&wanted, "/nodeRegistration/ignorePreflightErrors").iter();
    let mut ignored: Vec<&str> = configured.filter_map(|name| name.as_str()).collect();
    let waived = preflight::waived(context);
    ignored.extend((context.cluster.ignored_checks.iter().chain(&waived)).map(String::as_str));
    // kubeadm refuses `all` beside any other name.
    let all = ignored.contains(&"all");
    let ignored = if all { "all".into() } else { ignored.join(",") };
    if !ignored.is_empty() {
        arguments.extend(["--ignore-preflight-errors", &ignored]);
    }
    let after = Record {
        kubernetes: version.clone(),
        applied: Settings::published(context, own).documents(),
        ..record.clone()
    };
    let generated = Part::all(context).into_iter().map(Part::generated);
    let is_resumed = record.control_plane && context.facts.owes(UNFINISHED);
    let mut upgrade = format!("{RETRY}\nboot_upgrade {}", join(&arguments));
    if record.control_plane {
        // kubeadm's upgrade would renew in place, where a fault can part a certificate from its key.
        let renew = certificates::renew_with_kubeadm(context, record);
        let owe = mark(certificates::PODS_UNFINISHED);
        upgrade = format!("{owe}{renew}({COMPONENTS}\n{HASTEN}\nboot_hasten $$) &\n{upgrade}");
        // A resumed kubeadm does not restart the components that it has upgraded already.
        if !is_resumed {
            upgrade += &format!("\nrm -f {}", pending(certificates::PODS_UNFINISHED));
        }
    }
    // Each upgrade leaves a copy of etcd's data under /etc/kubernetes/tmp, and nothing else removes it.
    let body = format!(
        "{SEAL}\n{FUNCTIONS}
        {marker}{patch}PATH={STAGED}:$PATH
        {upgrade}
        rm -rf --one-file-system /etc/kubernetes/tmp/kubeadm-backup-*
        boot_keep_last_good {generated}
        {record}",
        marker = mark(UNFINISHED),
        patch = kubelet::first_patch(context),
        upgrade = interrupted::guard(context, &upgrade),
        generated = join(generated),
        record = after.script(),
    );
    let script = Script::new(format!("kubeadm {}", join(&arguments)), body).detached(LIMIT);
    let summary = format!("upgrade from {} to {version}", record.kubernetes);
    let hint = "mend the cause, then run the same command again: the upgrade goes on from here";
    // kubeadm gives up at once on a control plane that is still starting.
    let wait = is_resumed.then(|| drain::await_health(context));
    let upgrade = Action::new(summary, script).hint(hint).into();
    Ok(wait.into_iter().chain([upgrade]).collect())
}
