//! The CRI-O that boot installs from upstream's static bundle, and owns.

use serde_json::{Value, json};

use super::{Layout, Puller, Runtime, cni_plugins, crio_registries, proxy, registries};
use crate::config::{self, merge};
use crate::engine::{
    BuiltinTask, Cluster, Context, File, Problem, Resource, Session, Unit, UnitGoal,
};
use crate::error::{Cause, Result};
use crate::event::Change;
use crate::release::{Arch, ReleaseFile};
use crate::shell::{join, quote};
use crate::supply::needs::default_sandbox;
use crate::template;

pub(super) const NAME: &str = "crio";
const UNIT: &str = "/etc/systemd/system/crio.service";
const SETTINGS: &str = "/etc/crio/crio.conf.d/10-boot.conf";
const POLICY: &str = "/etc/crio/policy.json";
const HELPERS: &str = "/usr/libexec/crio";
const FUNCTIONS: &str = include_str!("crio.sh");

pub(super) struct Crio;

impl Runtime for Crio {
    fn socket<'a>(&self, _: &Context<'a>) -> &'a str {
        config::Crio::SOCKET
    }

    fn problems(&self, context: &Context) -> Vec<Problem> {
        let facts = context.facts;
        let is_the_hosts = facts.unit(NAME).exists && !facts.claimed.contains(UNIT);
        let taken = is_the_hosts.then(|| {
            Problem::error(
                "CrioInstalled",
                "it has a CRI-O that boot did not install, and would replace and restart",
                "set runtime = \"external\" to use the host's runtime as it is, or uninstall it",
            )
        });
        taken
            .into_iter()
            .chain(fixed_settings(context))
            .chain(crio_registries::problems(context.config))
            .collect()
    }

    fn install(&self, context: &Context) -> Vec<Resource> {
        let install = |file: ReleaseFile| {
            let pinned = context
                .cluster
                .lock
                .pinned(&file.key())
                .unwrap_or_default()
                .to_owned();
            Resource::task(Install {
                file,
                pinned,
                root: root(&settings(context.cluster)),
            })
        };
        self.releases(context)
            .into_iter()
            .map(install)
            .chain(cni_plugins(context))
            .collect()
    }

    fn configure(&self, context: &Context) -> Result<Vec<Resource>> {
        if registries::has_unread_password(context) {
            return Ok(Vec::new());
        }
        let mut settings = settings(context.cluster);
        if context.facts.selinux_enforcing.is_some() && settings["runtime"]["selinux"].is_null() {
            settings["runtime"]["selinux"] = json!(true);
        }
        let text =
            toml::to_string(&json!({ NAME: settings })).or_usage("[crio.config] is not valid")?;
        let files = [
            File::new(SETTINGS, format!("# Written by boot.\n{text}")),
            // Like containerd, it asks for no signature unless `signature_policy` names another file.
            File::new(
                POLICY,
                format!(
                    "{:#}\n",
                    json!({ "default": [{ "type": "insecureAcceptAnything" }] })
                ),
            ),
            File::new(UNIT, template::builtin("host/crio.service", &json!({}))?),
        ];
        let mut resources = Vec::from(files.map(|file| file.restarts(NAME).into()));
        resources.extend(proxy::declare(context, NAME));
        resources.extend(crio_registries::declare(context)?);
        Ok(resources)
    }

    fn start(&self, _: &Context) -> Vec<Resource> {
        vec![Unit::new(NAME, UnitGoal::Running).into()]
    }

    fn releases(&self, context: &Context) -> Vec<ReleaseFile> {
        // Preflight refuses any other architecture.
        Vec::from_iter(
            context
                .cluster
                .crio_file(context.facts.arch().unwrap_or(Arch::Amd64)),
        )
    }

    /// Nothing in CRI-O's bundle can load an image, or copy etcd's out for a restore.
    fn helpers(&self, context: &Context) -> &'static [&'static str] {
        if context.cluster.supply.is_some() || context.is_control_plane() {
            &["skopeo"]
        } else {
            &[]
        }
    }

    fn layout(&self, context: &Context) -> Option<Layout> {
        let settings = settings(context.cluster);
        let snapshotter = match settings["storage_driver"].as_str().unwrap_or_default() {
            "overlay" => "overlayfs",
            "vfs" => "native",
            other => other,
        };
        Some(Layout {
            programs: (HELPERS, "crun and conmon"),
            root: root(&settings),
            snapshotter: snapshotter.to_owned(),
            table: "[crio.config]",
            pause_image: pause_image(context.cluster),
        })
    }

    fn puller(&self, context: &Context) -> Puller {
        Puller::Direct(self.image_store(context))
    }

    fn image_store(&self, context: &Context) -> String {
        let settings = settings(context.cluster);
        let [driver, root, run] = ["storage_driver", "root", "runroot"]
            .map(|key| settings[key].as_str().unwrap_or_default());
        format!(
            "socket={} store={}\n{}",
            config::Crio::SOCKET,
            quote(format!("{driver}@{root}+{run}")),
            include_str!("crio_images.sh")
        )
    }
}

/// CRI-O would start with any of these changed, and lose sight of the containers that run.
fn fixed_settings(context: &Context) -> Vec<Problem> {
    let settings = settings(context.cluster);
    let problem = |pointer: &str| {
        let key = pointer.rsplit('/').next().unwrap_or_default();
        let line = format!(
            "{key} = {}",
            settings.pointer(pointer).unwrap_or(&Value::Null)
        );
        Problem::error(
            "RuntimeSettings",
            format!("CRI-O's `{key}` cannot change on a node that has joined"),
            "put it back in [crio.config], or remove the node and join it again",
        )
        .unless(format!(
            "[ ! -e {SETTINGS} ] || grep -qxF -- {} {SETTINGS}",
            quote(line)
        ))
    };
    let pointers = [
        "/root",
        "/runroot",
        "/storage_driver",
        "/runtime/default_runtime",
    ];
    pointers
        .into_iter()
        .filter(|_| context.facts.is_member())
        .map(problem)
        .collect()
}

pub(crate) fn pause_image(cluster: &Cluster) -> String {
    settings(cluster)["image"]["pause_image"]
        .as_str()
        .unwrap_or_default()
        .to_owned()
}

fn root(settings: &Value) -> String {
    settings["root"].as_str().unwrap_or_default().to_owned()
}

/// The table `[crio]`. The store is named in full, so that skopeo and a reset can find it.
fn settings(cluster: &Cluster) -> Value {
    let runtime = |name: &str| {
        json!({
            "runtime_path": format!("{HELPERS}/{name}"),
            "runtime_root": format!("/run/{name}"),
            "monitor_path": format!("{HELPERS}/conmon"),
        })
    };
    let mut settings = json!({
        "root": "/var/lib/containers/storage",
        "runroot": "/run/containers/storage",
        "storage_driver": "overlay",
        "image": {
            "pause_image": default_sandbox(&cluster.config, &cluster.versions),
            "signature_policy": POLICY,
            "global_auth_file": crio_registries::LOGINS,
            "pause_image_auth_file": crio_registries::LOGINS,
        },
        "runtime": {
            "cgroup_manager": "systemd",
            "default_runtime": "crun",
            "runtimes": { "crun": runtime("crun"), "runc": runtime("runc") },
        },
    });
    merge(&mut settings, &cluster.policy().crio.config);
    settings
}

struct Install {
    file: ReleaseFile,
    /// The digest in `boot.lock`, or nothing.
    pinned: String,
    root: String,
}

impl BuiltinTask for Install {
    fn changes(&self) -> Vec<Change> {
        vec![Change::new(format!(
            "install {} {}",
            self.file.name, self.file.version
        ))]
    }

    fn unless(&self) -> Option<String> {
        Some(format!(
            "{FUNCTIONS}\nboot_has_crio {}",
            join([&self.file.version.to_string(), &self.pinned])
        ))
    }

    fn restarts(&self) -> Vec<String> {
        vec![NAME.to_owned()]
    }

    async fn run(&self, session: &Session<'_>) -> Result<()> {
        let (digest, mut script) = session.obtain(&self.file).await?;
        let arguments = join([&self.file.version.to_string(), &digest, &self.root]);
        script.body += &format!("\n{FUNCTIONS}\nboot_install_crio {arguments}");
        session.remote.run(&script).await
    }
}
