//! The containerd that boot installs and owns.

use serde_json::{Value, json};

use super::{CONTAINERD_SOCKET, registries};
use crate::config::{Registry, merge};
use crate::engine::{Action, Context, File, Problem, Resource, Unit, UnitGoal};
use crate::error::{Cause, Result};
use crate::host::{Facts, Script};
use crate::kube::is_ready;
use crate::release::Artifact;
use crate::shell::quote;
use crate::steps::download;
use crate::supply::needs::default_sandbox;
use crate::template;

const IMAGES_PLUGIN: &str = "io.containerd.cri.v1.images";
pub(super) const RUNTIME_PLUGIN: &str = "io.containerd.cri.v1.runtime";

const NAME: &str = "containerd";
const UNIT: &str = "/etc/systemd/system/containerd.service";
const PROXY_DROP_IN: &str = "/etc/systemd/system/containerd.service.d/boot-proxy.conf";
/// Apart from the drop-in, since systemd shows a unit's own `Environment=` to every user.
const PROXY_VARIABLES: &str = "/etc/containerd/boot-proxy.env";

pub fn problems(facts: &Facts) -> Vec<Problem> {
    // A package whose unit is masked is still installed.
    let installed = |unit: &str| {
        facts.unit(unit).exists || facts.exists(&format!("/lib/systemd/system/{unit}.service"))
    };
    let (name, message) = if facts.claimed.contains(UNIT) || facts.is_member() {
        return Vec::new();
    } else if installed("docker") {
        (
            "DockerInstalled",
            "it has Docker, which would share the containerd that boot installs and configures",
        )
    } else if installed(NAME) || facts.exists(CONTAINERD_SOCKET) {
        (
            "ContainerdInstalled",
            "it has a containerd that boot did not install, and would replace and restart",
        )
    } else {
        return Vec::new();
    };
    let fix = "set runtime = \"external\" to use the host's runtime as it is, or uninstall it; a member can move to boot's later";
    let mut problem = Problem::error(name, message, fix);
    if !installed("docker") && !installed(NAME) {
        // A containerd that was killed leaves its socket's file, with nothing behind it.
        problem = problem.unless(format!("! grep -q '{CONTAINERD_SOCKET}$' /proc/net/unix"));
    }
    vec![problem]
}

pub fn install(context: &Context) -> Vec<Resource> {
    let mut containerd = download(context, Artifact::Containerd, "/usr/local/bin");
    containerd.restart.push(NAME.to_owned());
    vec![
        download(context, Artifact::Runc, "/usr/local/sbin/runc").into(),
        containerd.into(),
        download(context, Artifact::CniPlugins, "/opt/cni/bin").into(),
    ]
}

pub fn snapshotter(context: &Context) -> String {
    let settings = settings(context);
    let chosen = settings["plugins"][IMAGES_PLUGIN]["snapshotter"].as_str();
    chosen.unwrap_or("overlayfs").to_owned()
}

pub fn sandbox(context: &Context) -> String {
    let settings = settings(context);
    let chosen = settings["plugins"][IMAGES_PLUGIN]["pinned_images"]["sandbox"].as_str();
    chosen.unwrap_or_default().to_owned()
}

/// The folder of its images and its containers' files.
pub fn root(context: &Context) -> String {
    let settings = settings(context);
    let chosen = settings["root"].as_str();
    chosen.unwrap_or("/var/lib/containerd").to_owned()
}

/// `config.toml`, without the registries' logins.
pub(super) fn settings(context: &Context) -> Value {
    let sandbox = default_sandbox(context.config, &context.cluster.versions);
    let mut settings = json!({
        "version": 3,
        "plugins": {
            IMAGES_PLUGIN: {
                "pinned_images": { "sandbox": sandbox },
                "registry": { "config_path": registries::FOLDER },
            },
            RUNTIME_PLUGIN: { "containerd": { "runtimes": { "runc": {
                "runtime_type": "io.containerd.runc.v2",
                "options": { "SystemdCgroup": true },
            }}}},
        },
    });
    if context.facts.selinux_enforcing.is_some() {
        settings["plugins"][RUNTIME_PLUGIN]["enable_selinux"] = json!(true);
    }
    merge(&mut settings, &context.config.containerd.config);
    settings
}

pub fn configure(context: &Context) -> Result<Vec<Resource>> {
    // A password that cannot be read just now must not be taken from a host that has it.
    let is_unread = |(name, registry): (&String, &Registry)| {
        registry.password.is_some() && !context.cluster.registry_passwords.contains_key(name)
    };
    if context.facts.is_member() && context.config.registries.iter().any(is_unread) {
        return Ok(Vec::new());
    }
    let mut settings = settings(context);
    if let Some(logins) = registries::logins(context.cluster) {
        let table = [("plugins".to_owned(), json!({ IMAGES_PLUGIN: logins }))];
        merge(&mut settings, &table.into_iter().collect());
    }
    let registry = &settings["plugins"][IMAGES_PLUGIN]["registry"];
    let has_logins = ["configs", "auths"].iter().any(|k| !registry[k].is_null());
    let text = toml::to_string(&settings).or_usage("[containerd.config] is not valid")?;
    let config = File::new(
        "/etc/containerd/config.toml",
        format!("# Written by boot.\n{text}"),
    );
    let config = if has_logins { config.secret() } else { config };
    let unit = File::new(
        UNIT,
        template::builtin("host/containerd.service", &json!({}))?,
    );
    let mut resources = vec![config.restarts(NAME).into(), unit.restarts(NAME).into()];
    resources.extend(proxy(&context.proxy_env(), context.facts));
    resources.extend(registries::declare(context));
    Ok(resources)
}

fn proxy(variables: &[(String, String)], facts: &Facts) -> Vec<Resource> {
    if variables.is_empty() {
        let paths = [PROXY_DROP_IN, PROXY_VARIABLES].into_iter();
        let written = paths.filter(|path| facts.claimed.contains(*path));
        let absent = |path: &str| Resource::Absent {
            path: path.to_owned(),
            restart: vec![NAME.to_owned()],
        };
        return written.map(absent).collect();
    }
    // Configuration refuses the characters that are special between double quotes.
    let lines = variables
        .iter()
        .map(|(name, value)| format!("{name}=\"{value}\"\n"));
    let drop_in = format!("# Written by boot.\n[Service]\nEnvironmentFile={PROXY_VARIABLES}\n");
    let files = [
        File::new(PROXY_VARIABLES, lines.collect::<String>()).secret(),
        File::new(PROXY_DROP_IN, drop_in),
    ];
    files.map(|file| file.restarts(NAME).into()).into()
}

pub fn start(context: &Context) -> Vec<Resource> {
    let mut resources = vec![Unit::new(NAME, UnitGoal::Running).into()];
    if context.facts.unit(NAME).active && !context.registered().is_some_and(is_ready) {
        resources.push(revive(context).into());
    }
    resources
}

/// A containerd that starts on a full disk stays up without the plugins that failed.
fn revive(context: &Context) -> Action {
    let root = root(context);
    let store = quote(format!("{root}/io.containerd.metadata.v1.bolt/meta.db"));
    let functions = include_str!("containerd.sh");
    let whole = format!("{functions}\nboot_cri_is_loaded {CONTAINERD_SOCKET}");
    let body = format!("{functions}\nboot_revive_containerd {CONTAINERD_SOCKET} {store}");
    let script = Script::new("systemctl restart containerd", body);
    Action::new("restart containerd (its CRI plugin failed)", script).unless(whole)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::host::UnitState;

    fn names(units: &[&str], claimed: &[&str]) -> Vec<String> {
        let installed = UnitState {
            exists: true,
            ..UnitState::default()
        };
        let facts = Facts {
            units: units.iter().map(|u| ((*u).into(), installed)).collect(),
            claimed: claimed.iter().map(|path| (*path).into()).collect(),
            ..Facts::default()
        };
        problems(&facts).into_iter().map(|p| p.name).collect()
    }

    #[test]
    fn only_a_containerd_that_is_not_boots_is_a_problem() {
        assert!(names(&[], &[]).is_empty());
        assert!(names(&["containerd", "docker"], &[UNIT]).is_empty());
        assert_eq!(names(&["containerd"], &[]), ["ContainerdInstalled"]);
        assert_eq!(names(&["containerd", "docker"], &[]), ["DockerInstalled"]);
    }

    #[test]
    fn a_masked_package_counts_and_a_socket_only_if_it_is_served() {
        let only = |path: &str| {
            let paths = [path.to_owned()].into();
            problems(&Facts {
                paths,
                ..Facts::default()
            })
            .remove(0)
        };
        assert_eq!(only("/lib/systemd/system/containerd.service").unless, None);
        assert!(only(CONTAINERD_SOCKET).unless.is_some());
    }
}
