//! What someone added to the static pods by hand, which kubeadm's next rewrite would drop.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::config::Table;
use crate::host::PKI_FOLDER;
use crate::host::layout::Pods;
use crate::kube::{items, text};
use crate::pki::SHARED;

/// Each static pod, and its table in the ClusterConfiguration.
const TABLES: [(&str, &str); 4] = [
    ("etcd", "/etcd/local"),
    ("kube-apiserver", "/apiServer"),
    ("kube-controller-manager", "/controllerManager"),
    ("kube-scheduler", "/scheduler"),
];
/// kubeadm works these out when a member joins, and etcd ignores them once it has data.
const JOIN_FLAGS: [&str; 2] = ["initial-cluster", "initial-cluster-state"];
const CONTAINER: &str = "/spec/containers/0";

#[derive(Default)]
pub(super) struct Edits {
    /// To merge into the ClusterConfiguration.
    pub settings: Table,
    /// Edits that no setting can express.
    pub lost: Vec<String>,
}

/// `own` are the host's name and address. A value with one of them cannot hold for every host.
pub(super) fn compare(live: &Pods, generated: &Pods, own: [&str; 2]) -> Edits {
    let (mut settings, mut lost) = (json!({}), Vec::new());
    for (name, table) in TABLES {
        let Some((live, generated)) = live.get(name).zip(generated.get(name)) else {
            continue;
        };
        let mut set = |key: &str, value: Value| {
            let path = table.split('/').skip(1);
            path.fold(&mut settings, |inner, key| &mut inner[key])[key] = value;
        };
        let (mut now, mut plain) = (flags(live), flags(generated));
        let (mut mounted, plain_mounts) = (mounts(live), mounts(generated));
        mounted.retain(|mount| !plain_mounts.contains(mount));
        // A restore by hand often moves etcd's data, by the flag, the volume or both.
        if let Some(data) = now.remove("data-dir").and_then(|mut all| all.pop()) {
            let folder = on_host(&mounts(live), &data);
            mounted.retain(|mount| !Path::new(&data).starts_with(text(mount, "/mountPath")));
            if plain.remove("data-dir") != Some(vec![folder.clone()]) {
                set("dataDir", json!(folder));
            }
        }
        let (mut arguments, mut variables, mut volumes) = (Vec::new(), Vec::new(), Vec::new());
        for (flag, values) in now
            .iter()
            .filter(|(flag, values)| plain.get(*flag) != Some(values))
        {
            let words = values
                .iter()
                .flat_map(|value| value.split(|c| ",=/[]".contains(c)));
            let mut hosts =
                words.flat_map(|word| [word, word.rsplit_once(':').unwrap_or_default().0]);
            if flag == "name" || hosts.any(|word| own.contains(&word)) {
                lost.push(format!("{name}'s --{flag}, which suits only this host"));
            } else {
                arguments.extend(
                    values
                        .iter()
                        .map(|value| json!({ "name": flag, "value": value })),
                );
            }
        }
        let env = format!("{CONTAINER}/env");
        for variable in items(live, &env)
            .iter()
            .filter(|own| !items(generated, &env).contains(own))
        {
            match may_be_secret(variable) {
                true => lost.push(format!(
                    "{name}'s {}, which may be a secret",
                    text(variable, "/name")
                )),
                false => variables.push(variable.clone()),
            }
        }
        for mount in mounted {
            match name != "etcd" && mount["hostPath"].is_string() {
                true => volumes.push(mount),
                false => lost.push(format!("{name}'s volume at {}", text(&mount, "/mountPath"))),
            }
        }
        let lists = [
            ("extraArgs", arguments),
            ("extraEnvs", variables),
            ("extraVolumes", volumes),
        ];
        for (key, list) in lists.into_iter().filter(|(_, list)| !list.is_empty()) {
            set(key, Value::Array(list));
        }
        let removed = plain.keys().filter(|flag| !now.contains_key(*flag));
        lost.extend(removed.map(|flag| format!("the removal of {name}'s --{flag}")));
        let fields =
            ["image", "resources", "securityContext"].map(|key| format!("{CONTAINER}/{key}"));
        for pointer in fields
            .iter()
            .map(String::as_str)
            .chain(["/spec/containers/1", "/spec/hostAliases"])
        {
            if live.pointer(pointer) != generated.pointer(pointer) {
                lost.push(format!("{name}'s {}", &pointer[1..].replace('/', ".")));
            }
        }
    }
    Edits {
        settings: settings.as_object().cloned().unwrap_or_default(),
        lost,
    }
}

/// Gives the API server in `live` the values that these flags have in `generated`.
pub(super) fn disregard(live: &mut Pods, generated: &Pods, names: &[&str]) {
    let plain = generated
        .get("kube-apiserver")
        .map(flags)
        .unwrap_or_default();
    let command = live
        .get_mut("kube-apiserver")
        .and_then(|pod| pod.pointer_mut(&format!("{CONTAINER}/command")));
    for word in command.and_then(Value::as_array_mut).into_iter().flatten() {
        let has = |name: &&&str| {
            word.as_str()
                .is_some_and(|word| word.starts_with(&format!("--{name}=")))
        };
        if let Some((name, values)) = names
            .iter()
            .find(has)
            .and_then(|name| plain.get_key_value(*name))
        {
            *word = json!(format!("--{name}={}", values.concat()));
        }
    }
}

/// A flag may be repeated, may lack a value, and may have its value as the next word.
fn flags(pod: &Value) -> BTreeMap<String, Vec<String>> {
    let lists = ["command", "args"].map(|key| items(pod, &format!("{CONTAINER}/{key}")));
    let mut words = lists
        .into_iter()
        .flatten()
        .filter_map(Value::as_str)
        .peekable();
    let mut flags: BTreeMap<String, Vec<String>> = BTreeMap::new();
    while let Some(word) = words.next() {
        let Some(flag) = word.strip_prefix("--") else {
            continue;
        };
        let (name, value) = flag.split_once('=').unwrap_or_else(|| {
            (
                flag,
                words
                    .next_if(|next| !next.starts_with('-'))
                    .unwrap_or("true"),
            )
        });
        flags
            .entry(name.to_owned())
            .or_default()
            .push(value.to_owned());
    }
    flags.retain(|name, _| !JOIN_FLAGS.contains(&name.as_str()));
    flags
}

/// `cluster.toml` is committed, and every node may read kubeadm's ConfigMap.
fn may_be_secret(variable: &Value) -> bool {
    let name = text(variable, "/name").to_ascii_uppercase();
    let words = ["SECRET", "TOKEN", "PASS", "KEY", "CREDENTIAL"];
    text(variable, "/value").contains('@') || words.iter().any(|word| name.contains(word))
}

/// As items of `extraVolumes`. One that is not a whole path of the host has no `hostPath`.
fn mounts(pod: &Value) -> Vec<Value> {
    let each = items(pod, &format!("{CONTAINER}/volumeMounts"))
        .iter()
        .map(|mount| {
            let mut volumes = items(pod, "/spec/volumes").iter();
            let source =
                volumes.find(|own| own["name"] == mount["name"] && mount["subPath"].is_null());
            let source = &source.unwrap_or(&Value::Null)["hostPath"];
            let mut volume = json!({
                "name": mount["name"],
                "hostPath": source["path"],
                "mountPath": mount["mountPath"],
                "readOnly": mount["readOnly"] == true,
            });
            if let Some(kind) = source["type"].as_str().filter(|kind| !kind.is_empty()) {
                volume["pathType"] = json!(kind);
            }
            volume
        });
    each.collect()
}

/// The host's path for one inside a container with these `volumes`.
fn on_host(volumes: &[Value], inside: &str) -> String {
    let mapped = volumes.iter().filter_map(|volume| {
        let rest = Path::new(inside)
            .strip_prefix(volume["mountPath"].as_str()?)
            .ok()?;
        let path: PathBuf = Path::new(volume["hostPath"].as_str()?)
            .iter()
            .chain(rest)
            .collect();
        Some((rest.iter().count(), path.display().to_string()))
    });
    mapped
        .min()
        .map_or_else(|| inside.to_owned(), |(_, path)| path)
}

/// The paths on the host that the components read, by the settings in `cluster`: files that a flag
/// names, and read-only volumes in `/etc/kubernetes`.
pub(super) fn inputs(cluster: &Value) -> Vec<String> {
    let external = ["caFile", "certFile", "keyFile"]
        .map(|key| text(cluster, &format!("/etcd/external/{key}")));
    let mut paths: Vec<String> = external.map(str::to_owned).into();
    for (_, table) in TABLES {
        let volumes = items(cluster, &format!("{table}/extraVolumes"));
        let flags = items(cluster, &format!("{table}/extraArgs")).iter();
        let is_output = |name: &str| {
            ["log-path", "log-file", "-dir", "log-outputs"]
                .iter()
                .any(|end| name.ends_with(end))
        };
        let flags = flags.filter(|flag| !is_output(text(flag, "/name")));
        // kubeadm's own mount of its keys lies over any volume at /etc/kubernetes.
        let seen = [
            volumes,
            &[json!({ "hostPath": PKI_FOLDER, "mountPath": PKI_FOLDER })],
        ]
        .concat();
        paths.extend(flags.map(|flag| on_host(&seen, text(flag, "/value"))));
        // Kubespray's admission settings are writable only so that other volumes can be mounted in them.
        let read_only = volumes
            .iter()
            .filter(|own| own["readOnly"] == true || own["mountPath"] == "/etc/kubernetes");
        let folders = read_only.map(|volume| text(volume, "/hostPath").to_owned());
        paths.extend(folders.filter(|path| path.starts_with("/etc/kubernetes/")));
    }
    // The distribution keeps its own files up to date, and a copy would set them back.
    let is_systems = |path: &str| {
        ["/etc/ssl/certs/", "/etc/pki/", "/usr/"]
            .iter()
            .any(|own| path.starts_with(own))
    };
    paths.retain(|path| path.starts_with('/') && path.len() > 1 && !is_systems(path));
    paths
}

/// Whether kubeadm or boot makes this file for each control plane, so that it must not be copied.
pub(super) fn is_generated(path: &str, external_etcd: bool) -> bool {
    let Some(rest) = path.strip_prefix("/etc/kubernetes/") else {
        return false;
    };
    let Some(name) = rest.strip_prefix("pki/") else {
        let kubeconfigs = [
            "admin",
            "super-admin",
            "kubelet",
            "scheduler",
            "controller-manager",
        ];
        return rest
            .strip_suffix(".conf")
            .is_some_and(|stem| kubeconfigs.contains(&stem))
            || rest.starts_with("manifests/")
            || rest.starts_with("tmp/");
    };
    let stem = name.rsplit_once('.').map_or(name, |(stem, _)| stem);
    let of_etcd = [
        "apiserver-etcd-client",
        "etcd/server",
        "etcd/peer",
        "etcd/healthcheck-client",
    ];
    SHARED.contains(&name)
        || [
            "apiserver",
            "apiserver-kubelet-client",
            "front-proxy-client",
        ]
        .contains(&stem)
        || !external_etcd && of_etcd.contains(&stem)
}

#[cfg(test)]
mod tests {
    use super::*;

    const OWN: [&str; 2] = ["cp1", "10.0.0.1"];

    fn pods(name: &str, container: Value, volumes: Value) -> Pods {
        let pod = json!({ "spec": { "containers": [container], "volumes": volumes } });
        [(name.to_owned(), pod)].into()
    }

    #[test]
    fn flags_and_volumes_become_settings_and_the_rest_is_named() {
        let plain = json!({ "command": ["kube-apiserver", "--a=1", "--b=1", "--gone=1"] });
        let edited = json!({
            "command": ["kube-apiserver", "--a=1", "--b=2", "--on", "--policy", "/in/p.yaml", "--audit-log-path=/log/a"],
            "volumeMounts": [{ "name": "p", "mountPath": "/in", "readOnly": true }, { "name": "e", "mountPath": "/e" }],
            "resources": { "limits": { "memory": "8Gi" } },
        });
        let volumes = json!([{ "name": "p", "hostPath": { "path": "/srv/p" } }, { "name": "e", "emptyDir": {} }]);
        let name = "kube-apiserver";
        let edits = compare(
            &pods(name, edited, volumes),
            &pods(name, plain, json!([])),
            OWN,
        );
        let settings = json!(edits.settings);
        let arguments = items(&settings, "/apiServer/extraArgs").iter();
        let arguments =
            arguments.map(|own| format!("{}={}", text(own, "/name"), text(own, "/value")));
        assert_eq!(
            Vec::from_iter(arguments),
            [
                "audit-log-path=/log/a",
                "b=2",
                "on=true",
                "policy=/in/p.yaml"
            ]
        );
        assert_eq!(inputs(&settings), ["/srv/p/p.yaml"]);
        let lost = [
            "kube-apiserver's volume at /e",
            "the removal of kube-apiserver's --gone",
            "kube-apiserver's spec.containers.0.resources",
        ];
        assert_eq!(edits.lost, lost);
    }

    #[test]
    fn a_volume_over_all_of_kubernetes_folder_is_copied_and_hides_no_key() {
        let flag = json!({ "name": "encryption-provider-config", "value": "/etc/kubernetes/pki/keys.yaml" });
        let volume =
            json!({ "hostPath": "/etc/kubernetes/admission", "mountPath": "/etc/kubernetes" });
        let cluster = json!({ "apiServer": { "extraArgs": [flag], "extraVolumes": [volume] } });
        assert_eq!(
            inputs(&cluster),
            ["/etc/kubernetes/pki/keys.yaml", "/etc/kubernetes/admission"]
        );
    }

    #[test]
    fn a_member_that_joined_etcd_has_no_edits() {
        let etcd = |flags: Value| pods("etcd", json!({ "command": flags }), json!([]));
        let joined = etcd(json!([
            "--initial-cluster=a,b",
            "--initial-cluster-state=existing"
        ]));
        let edits = compare(&joined, &etcd(json!(["--initial-cluster=b"])), OWN);
        assert!(edits.settings.is_empty() && edits.lost.is_empty());
    }

    #[test]
    fn etcds_data_is_followed_wherever_it_was_moved() {
        let etcd = |inside: &str, on_host: &str| {
            let mounts = json!([{ "name": "data", "mountPath": inside }]);
            let container =
                json!({ "command": [format!("--data-dir={inside}")], "volumeMounts": mounts });
            pods(
                "etcd",
                container,
                json!([{ "name": "data", "hostPath": { "path": on_host } }]),
            )
        };
        for inside in ["/var/lib/etcd", "/restored"] {
            let edits = compare(
                &etcd(inside, "/restored"),
                &etcd("/var/lib/etcd", "/var/lib/etcd"),
                OWN,
            );
            assert_eq!(
                json!(edits.settings),
                json!({ "etcd": { "local": { "dataDir": "/restored" } } })
            );
            assert!(edits.lost.is_empty());
        }
    }

    #[test]
    fn secrets_and_a_hosts_own_address_are_not_published() {
        let edited = json!({
            "command": ["--listen-metrics-urls=http://10.0.0.1:2381", "--other=10.0.0.10"],
            "env": [{ "name": "HTTPS_PROXY", "value": "http://me:pw@proxy" }],
        });
        let edits = compare(
            &pods("etcd", edited, json!([])),
            &pods("etcd", json!({}), json!([])),
            OWN,
        );
        let other = json!([{ "name": "other", "value": "10.0.0.10" }]);
        assert_eq!(
            json!(edits.settings),
            json!({ "etcd": { "local": { "extraArgs": other } } })
        );
        assert_eq!(edits.lost.len(), 2);
    }

    #[test]
    fn no_key_of_a_single_control_plane_is_copied() {
        let client = "/etc/kubernetes/pki/apiserver-etcd-client.key";
        assert!(is_generated(client, false) && !is_generated(client, true));
        assert!(is_generated("/etc/kubernetes/pki/apiserver.key", true));
        assert!(is_generated("/etc/kubernetes/admin.conf", true));
        assert!(!is_generated("/etc/kubernetes/pki/oidc-ca.crt", false));
    }
}
