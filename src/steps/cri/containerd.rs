//! The containerd that boot installs and owns.

use serde_json::{Value, json};

use super::{CONTAINERD_SOCKET, Layout, Puller, Runtime, cni_plugins, moving, proxy, registries};
use crate::config::merge;
use crate::engine::{Action, Context, Download, File, Problem, Resource, Unit, UnitGoal};
use crate::error::{Cause, Result};
use crate::host::{Facts, Script};
use crate::kube::is_ready;
use crate::release::{Artifact, ReleaseFile};
use crate::shell::quote;
use crate::steps::download;
use crate::supply::needs::{default_sandbox, image_repository};
use crate::template;

const IMAGES_PLUGIN: &str = "io.containerd.cri.v1.images";
pub(super) const RUNTIME_PLUGIN: &str = "io.containerd.cri.v1.runtime";

const NAME: &str = "containerd";
const UNIT: &str = "/etc/systemd/system/containerd.service";

pub(super) struct Containerd;

impl Runtime for Containerd {
    fn socket<'a>(&self, _: &Context<'a>) -> &'a str {
        CONTAINERD_SOCKET
    }

    fn problems(&self, context: &Context) -> Vec<Problem> {
        match self.replaces_the_hosts(context) {
            true => moving::problems(context),
            false => problems(context.facts),
        }
    }

    fn install(&self, context: &Context) -> Vec<Resource> {
        let programs = programs(context).map(Resource::from);
        programs.into_iter().chain(cni_plugins(context)).collect()
    }

    fn configure(&self, context: &Context) -> Result<Vec<Resource>> {
        configure(context)
    }

    fn start(&self, context: &Context) -> Vec<Resource> {
        let mut resources = vec![Unit::new(NAME, UnitGoal::Running).into()];
        resources.extend(self.revive(context).map(Resource::from));
        resources
    }

    fn revive(&self, context: &Context) -> Option<Action> {
        let is_in_doubt =
            context.facts.unit(NAME).active && !context.registered().is_some_and(is_ready);
        is_in_doubt.then(|| revive(context))
    }

    fn releases(&self, context: &Context) -> Vec<ReleaseFile> {
        programs(context)
            .map(|own| context.cluster.file_of(&own))
            .into()
    }

    fn replaces_the_hosts(&self, context: &Context) -> bool {
        context.facts.is_member() && context.facts.has_own_runtime()
    }

    fn layout(&self, context: &Context) -> Option<Layout> {
        let settings = settings(context);
        let pause_image = &settings["plugins"][IMAGES_PLUGIN]["pinned_images"]["sandbox"];
        Some(Layout {
            programs: ("/usr/local/sbin", "runc"),
            root: root(context),
            snapshotter: snapshotter(context),
            table: "[containerd.config]",
            pause_image: pause_image.as_str().unwrap_or_default().to_owned(),
        })
    }

    fn puller(&self, context: &Context) -> Puller {
        // A host's own containerd may lack ctr, and ctr cannot use the CRI's logins.
        if self.replaces_the_hosts(context) {
            return Puller::Unknown;
        } else if registries::has_login(context.config, image_repository(context.config)) {
            return Puller::Kubeadm;
        }
        // The daemon pulls at half the cost. But it unpacks only for its default snapshotter, and
        // a member's has yet to learn of a proxy that came with the upgrade.
        let by_daemon = snapshotter(context) == "overlayfs" && !context.facts.is_member();
        Puller::Direct(format!(
            "hosts={} by_client={}\n{}",
            registries::FOLDER,
            if by_daemon { "" } else { "yes" },
            self.image_store(context),
        ))
    }

    fn image_store(&self, context: &Context) -> String {
        image_store(context, CONTAINERD_SOCKET)
    }

    fn import_problem(&self, context: &Context) -> Option<Problem> {
        self.replaces_the_hosts(context)
            .then(|| lacks_ctr(&self.image_store(context)))
    }
}

pub(super) fn image_store(context: &Context, socket: &str) -> String {
    let (socket, snapshotter) = (quote(socket), quote(snapshotter(context)));
    format!(
        "socket={socket} snapshotter={snapshotter}\n{}",
        include_str!("containerd_images.sh")
    )
}

/// For a runtime that is not boot's. `functions` are those of [`image_store`].
pub(super) fn lacks_ctr(functions: &str) -> Problem {
    Problem::error(
        "RuntimeImport",
        "boot can load images into a host's own runtime only if that is containerd 1.7 or later, with its ctr",
        "start containerd, or serve the images from a registry that the host can reach",
    )
    .unless(format!("{functions}\nboot_ctr version && boot_ctr images import --help | grep -q -e --local"))
}

fn problems(facts: &Facts) -> Vec<Problem> {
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

fn programs(context: &Context) -> [Download; 2] {
    let mut containerd = download(context, Artifact::Containerd, "/usr/local/bin");
    containerd.restart.push(NAME.to_owned());
    [
        download(context, Artifact::Runc, "/usr/local/sbin/runc"),
        containerd,
    ]
}

pub fn snapshotter(context: &Context) -> String {
    let settings = settings(context);
    let chosen = settings["plugins"][IMAGES_PLUGIN]["snapshotter"].as_str();
    chosen.unwrap_or("overlayfs").to_owned()
}

/// The folder of its images and its containers' files.
fn root(context: &Context) -> String {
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

fn configure(context: &Context) -> Result<Vec<Resource>> {
    if registries::has_unread_password(context) {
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
    resources.extend(proxy::declare(context, NAME));
    resources.extend(registries::declare(context));
    Ok(resources)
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
