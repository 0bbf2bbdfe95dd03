//! The few helpers that come from the distribution.

use std::time::Duration;

use super::kernel;
use crate::engine::{Action, Context, Definition, Problem, Resource};
use crate::error::{Error, Result};
use crate::host::{Family, Helper, Script, missing_kernel_modules};
use crate::shell::join;

pub(super) const STEPS: &[Definition] = &[Definition::new(
    "packages.install",
    "Installs the helper packages that the host lacks",
    install,
)
.heavy()];

/// Long enough for a new VM's first unattended upgrade.
const LOCK_WAIT: Duration = Duration::from_secs(10 * 60);
const LIMIT: Duration = Duration::from_secs(25 * 60);

pub fn missing(context: &Context) -> Vec<Helper> {
    let facts = context.facts;
    let selinux = facts.selinux_enforcing.is_some();
    let updates = context.config.os_updates;
    let programs = [
        ("bash", true),
        ("curl", true),
        ("tar", true),
        ("gzip", true),
        ("iptables", true),
        ("modprobe", !kernel::unloaded(context).is_empty()),
        ("conntrack", context.cluster.versions.kubernetes.minor < 32),
        (
            "keepalived",
            context.is_control_plane() && context.config.vip.is_some(),
        ),
        // Where the kernel has AppArmor, the runtime starts no container without the parser.
        ("apparmor_parser", facts.apparmor),
        ("semanage", selinux),
        ("haproxy", context.cluster.policy().has_balancer),
        // The other families tell kured of a reboot by a file.
        (
            "needs-restarting",
            updates && Family::of(facts) == Some(Family::Rhel),
        ),
    ];
    // An adopted host runs without the rest already.
    let as_found = super::adopted::is_as_found(context);
    let is_asked_for = |helper: &Helper| {
        matches!(
            helper,
            Helper::Updater | Helper::Program("keepalived" | "haproxy" | "needs-restarting")
        )
    };
    (programs.into_iter())
        .filter_map(|(program, needed)| needed.then_some(Helper::Program(program)))
        .chain(
            super::cri::of(context)
                .helpers(context)
                .iter()
                .map(|name| Helper::Program(name)),
        )
        .chain([Helper::CaCertificates])
        .chain(selinux.then_some(Helper::ContainerPolicy))
        .chain(updates.then_some(Helper::Updater))
        .filter(|helper| !helper.is_on(facts) && (!as_found || is_asked_for(helper)))
        .collect()
}

/// The package manager, and the packages for it to install, if there are any.
fn wanted(context: &Context, helpers: Vec<Helper>) -> Option<(&'static str, String)> {
    // Preflight names what a host with no known package manager lacks.
    let family = Family::of(context.facts)?;
    let modules = missing_kernel_modules(context.facts);
    let packages: Vec<&str> = (helpers.into_iter())
        .filter_map(|helper| family.package_on(context.facts, helper))
        .chain(modules.as_deref())
        .collect();
    (!packages.is_empty()).then(|| (family.package_manager(), join(&packages)))
}

/// It takes seconds to find out, so only a host that may have no way out is asked.
pub fn unfetchable(context: &Context) -> Option<Problem> {
    let (manager, packages) = wanted(context, missing(context))?;
    let check = format!(
        "{}\nboot_can_fetch {manager} {packages}",
        include_str!("packages_fetchable.sh")
    );
    let check = Script::line(check).with_env(&context.proxy_env());
    let problem = Problem::error(
        "Packages",
        format!("it lacks the packages {packages}, which {manager} cannot fetch"),
        "install them from the distribution's media, or give the host a repository that it can reach",
    );
    let fatal = !context.facts.is_member();
    Some(Problem { fatal, ..problem }.unless(check.body))
}

const HAPROXY: Helper = Helper::Program("haproxy");

/// The balancer's step installs its own package, since that comes before all the others.
fn install(context: &Context) -> Result<Vec<Resource>> {
    install_some(context, |helper| *helper != HAPROXY)
}

pub(super) fn install_haproxy(context: &Context) -> Result<Vec<Resource>> {
    match HAPROXY.is_on(context.facts) {
        true => Ok(Vec::new()),
        false => install_some(context, |helper| *helper == HAPROXY),
    }
}

fn install_some(context: &Context, is_chosen: fn(&Helper) -> bool) -> Result<Vec<Resource>> {
    let helpers = missing(context).into_iter().filter(is_chosen).collect();
    let Some((manager, packages)) = wanted(context, helpers) else {
        return Ok(Vec::new());
    };
    let script = Script {
        command: format!("{manager} install {packages}"),
        ..script(context, "boot_packages", &packages)?
    };
    Ok(vec![
        Action::new(format!("install {packages}"), script).into(),
    ])
}

/// Calls a function of `packages.sh` for the host's package manager. `rest` ends the call.
pub(super) fn script(context: &Context, function: &str, rest: &str) -> Result<Script> {
    let unknown = || Error::failed("the host has none of apt-get, dnf and zypper");
    let manager = Family::of(context.facts)
        .ok_or_else(unknown)?
        .package_manager();
    let (functions, seconds) = (include_str!("packages.sh"), LOCK_WAIT.as_secs());
    let body = format!("{functions}\n{function} {seconds} {manager} {rest}");
    Ok(Script::new(manager, body)
        .with_env(&context.proxy_env())
        .detached(LIMIT))
}
