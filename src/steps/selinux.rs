//! SELinux: the labels that confined pods need. Its mode changes only if the user asks.

use std::path::Path;
use std::time::Duration;

use serde_json::Value;

use super::kubeadm::documents;
use super::vip;
use crate::config::Selinux;
use crate::engine::{Action, Context, Definition, Problem, Resource};
use crate::error::Result;
use crate::host::{Script, etcd};
use crate::shell::join;

pub(super) const STEPS: &[Definition] = &[Definition::new(
    "selinux.configure",
    "Labels Kubernetes' folders for SELinux, and makes it permissive if asked",
    configure,
)];

const FUNCTIONS: &str = include_str!("selinux.sh");
const LOCAL_PATH: &str = "/opt/local-path-provisioner";

/// Containers may read below these already, so a volume there rarely needs a label.
const READABLE: [&str; 2] = ["/etc", "/usr"];
/// The host's own services need the labels of everything below these.
const SYSTEM_TREES: [&str; 14] = [
    "/bin",
    "/boot",
    "/dev",
    "/lib",
    "/lib64",
    "/proc",
    "/root",
    "/run",
    "/sbin",
    "/sys",
    "/var/run",
    "/var/log/audit",
    "/var/log/journal",
    "/var/lib/kubelet",
];
/// A new folder below one of these may be labelled, but not the folder itself.
const SYSTEM_FOLDERS: [&str; 12] = [
    "/",
    "/home",
    "/media",
    "/mnt",
    "/opt",
    "/srv",
    "/tmp",
    "/var",
    "/var/cache",
    "/var/lib",
    "/var/log",
    "/var/tmp",
];

fn configure(context: &Context) -> Result<Vec<Resource>> {
    if context.facts.selinux_enforcing.is_none() {
        return Ok(Vec::new());
    }
    let mut actions = Vec::new();
    if context.config.selinux == Selinux::Permissive {
        let summary = "make SELinux permissive, now and at each boot";
        actions.push(action(summary, "selinux_permit", "selinux_is_permissive"));
    }
    if super::adopted::is_as_found(context) {
        return Ok(actions.into_iter().map(Resource::from).collect());
    }
    let shared = join(shared_folders(context).0);
    // SUSE's keepalived brings no such folder, and one that boot makes has its parent's label.
    let more = match context.is_control_plane() && context.config.vip.is_some() {
        true => format!(
            "folders=\"$folders {}\" programs=\"$programs {}\"\n",
            vip::CHECK_FOLDER,
            vip::CHECK
        ),
        false => String::new(),
    };
    actions.push(
        action(
            "label Kubernetes' folders and programs for SELinux",
            &format!("{more}selinux_label {shared}"),
            &format!("{more}selinux_is_labelled {shared}"),
        )
        .hint("check that the container-selinux policy is loaded: `semodule -l`"),
    );
    // The API server verifies OIDC issuers and webhooks by the CAs that kubeadm mounts from the host.
    if context.is_control_plane() {
        actions.push(action(
            "let containers read the system's CA certificates under SELinux",
            "selinux_share_certificates",
            "selinux_is_sharing_certificates",
        ));
    }
    Ok(actions.into_iter().map(Resource::from).collect())
}

/// Preflight's warnings of the folders that a pod writes, and boot will not label.
pub(super) fn problems(context: &Context) -> Vec<Problem> {
    if context.facts.selinux_enforcing != Some(true)
        || context.config.selinux == Selinux::Permissive
    {
        return Vec::new();
    }
    let problem = |path: &String| {
        Problem::warning(
            "SelinuxVolume",
            format!("SELinux will keep pods from writing {path}, and boot does not relabel it"),
            "use a folder of its own, such as /var/log/kubernetes/audit, or set readOnly = true on the volume",
        )
        .unless(format!("stat -L -c %C -- {} | grep -q :container_file_t:", join([path])))
    };
    shared_folders(context).1.iter().map(problem).collect()
}

/// What confined pods write on the host, which the runtime does not relabel: the folders that boot
/// labels, and the paths that it must leave alone.
fn shared_folders(context: &Context) -> (Vec<String>, Vec<String>) {
    let (mut labelled, mut left, mut wanted) = (Vec::new(), Vec::new(), Vec::new());
    let cluster = documents::cluster(context);
    if context.is_control_plane() {
        labelled.push("/etc/kubernetes".to_owned());
        if context.config.has_own_etcd() {
            wanted.push(context.config.etcd_data().unwrap_or(etcd::DATA));
        }
        for component in ["apiServer", "controllerManager", "scheduler"].map(|name| &cluster[name])
        {
            for volume in list(&component["extraVolumes"]).filter(|own| own["readOnly"] != true) {
                let path = volume["hostPath"].as_str().unwrap_or_default();
                if is_below(path, &READABLE) {
                    continue;
                } else if is_folder(volume, component) {
                    wanted.push(path);
                } else if volume["pathType"] == "FileOrCreate" {
                    left.push(path.to_owned());
                }
            }
        }
    }
    if (context.cluster.addons.iter()).any(|addon| addon.name == "local-path") {
        let settings = context.config.addons.get("local-path");
        let chosen = settings.and_then(|own| own.values.get("path")?.as_str());
        wanted.push(chosen.unwrap_or(LOCAL_PATH));
    }
    for path in wanted {
        let list = if is_the_systems(path) {
            &mut left
        } else {
            &mut labelled
        };
        list.push(path.to_owned());
    }
    (labelled, left)
}

fn list(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

/// A volume with no `pathType` may be a file, unless a flag names a path below it.
fn is_folder(volume: &Value, component: &Value) -> bool {
    match volume["pathType"].as_str().unwrap_or_default() {
        "" => {
            let inside = volume["mountPath"].as_str().unwrap_or_default();
            let below = format!("{}/", inside.trim_end_matches('/'));
            let mut values =
                list(&component["extraArgs"]).filter_map(|flag| flag["value"].as_str());
            values.any(|value| value.starts_with(&below))
        }
        kind => kind.starts_with("Directory"),
    }
}

fn is_below(path: &str, trees: &[&str]) -> bool {
    trees.iter().any(|tree| Path::new(path).starts_with(tree))
}

fn is_the_systems(path: &str) -> bool {
    let is_plain = path.starts_with('/') && !path.split('/').any(|part| part == "..");
    !is_plain
        || is_below(path, &READABLE)
        || is_below(path, &SYSTEM_TREES)
        || SYSTEM_FOLDERS
            .iter()
            .any(|folder| Path::new(path) == Path::new(folder))
}

fn action(summary: &str, change: &str, check: &str) -> Action {
    // Each change to SELinux's rules rebuilds the whole policy.
    let script =
        Script::new(summary, format!("{FUNCTIONS}\n{change}")).detached(Duration::from_secs(600));
    Action::new(summary, script).unless(format!("{FUNCTIONS}\n{check}"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::steps::fixture::Fixture;

    const SETTINGS: &str = r#"
        vip = "192.0.2.100"
        [addons.local-path]
        enabled = true
        [kubeadm.cluster]
        etcd.local.dataDir = "/data/etcd"
        [kubeadm.cluster.apiServer]
        extraArgs = { audit-log-path = "/logs/audit.log" }
        extraVolumes = [
          { name = "a", hostPath = "/var/log/api", mountPath = "/logs" },
          { name = "b", hostPath = "/srv/it's", mountPath = "/b", pathType = "DirectoryOrCreate" },
          { name = "c", hostPath = "/srv/token", mountPath = "/c" },
          { name = "d", hostPath = "/srv/keys", mountPath = "/d", pathType = "Directory", readOnly = true },
          { name = "e", hostPath = "/etc/ssl", mountPath = "/e", pathType = "Directory" },
          { name = "f", hostPath = "/var/log/audit", mountPath = "/f", pathType = "Directory" },
          { name = "g", hostPath = "/var/log/", mountPath = "/g", pathType = "Directory" },
        ]"#;

    fn scripts(mut host: Fixture) -> Vec<String> {
        host.facts.selinux_enforcing = Some(true);
        let body = |resource| match resource {
            Resource::Action(action) => action.script.body.replace(FUNCTIONS, ""),
            _ => unreachable!(),
        };
        configure(&host.context())
            .unwrap()
            .into_iter()
            .map(body)
            .collect()
    }

    #[test]
    fn a_control_plane_labels_what_its_pods_write() {
        let scripts = scripts(Fixture::control_plane(SETTINGS));
        let labels = r"selinux_label /etc/kubernetes /data/etcd /var/log/api '/srv/it'\''s' /opt/local-path-provisioner";
        assert!(scripts[0].ends_with(labels), "{}", scripts[0]);
        assert!(scripts[0].contains(vip::CHECK));
        assert_eq!(scripts[1].trim(), "selinux_share_certificates");
    }

    #[test]
    fn a_worker_labels_only_the_folder_of_local_path() {
        assert_eq!(
            scripts(Fixture::worker(SETTINGS)),
            [format!("\nselinux_label {LOCAL_PATH}")]
        );
        let defaults = include_str!("../../templates/addons/local-path/addon.toml");
        assert!(defaults.contains(&format!("path = \"{LOCAL_PATH}\"")));
    }

    #[test]
    fn a_folder_of_the_system_gets_a_warning_and_no_label() {
        let mut host = Fixture::control_plane(SETTINGS);
        assert_eq!(
            shared_folders(&host.context()).1,
            ["/var/log/audit", "/var/log/"]
        );
        assert_eq!(problems(&host.context()), []);
        host.facts.selinux_enforcing = Some(true);
        let fatal: Vec<bool> = problems(&host.context())
            .iter()
            .map(|own| own.fatal)
            .collect();
        assert_eq!(fatal, [false, false]);
    }
}
