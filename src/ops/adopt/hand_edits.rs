//! What someone added to the static pods by hand, which kubeadm's next rewrite would drop.

use std::collections::BTreeMap;
use std::path::Path;

use serde_json::{Value, json};

use crate::config::Table;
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

pub(super) fn compare(live: &Pods, generated: &Pods) -> Edits {
    let (mut settings, mut lost) = (json!({}), Vec::new());
    for (name, table) in TABLES {
        let Some((live, generated)) = live.get(name).zip(generated.get(name)) else {
            continue;
        };
        let (now, plain) = (flags(live), flags(generated));
        let changed = now
            .iter()
            .filter(|(flag, values)| plain.get(*flag) != Some(values));
        let arguments = changed.flat_map(|(flag, values)| {
            values
                .iter()
                .map(move |value| json!({ "name": flag, "value": value }))
        });
        let added = |list: &str| {
            let pointer = format!("{CONTAINER}/{list}");
            let all = items(live, &pointer).iter();
            Vec::from_iter(all.filter(|item| !items(generated, &pointer).contains(item)))
        };
        let mut volumes = Vec::new();
        for mount in added("volumeMounts") {
            match volume(live, mount).filter(|_| name != "etcd") {
                Some(volume) => volumes.push(volume),
                None => lost.push(format!("{name}'s volume at {}", text(mount, "/mountPath"))),
            }
        }
        let lists = [
            ("extraArgs", arguments.collect()),
            ("extraEnvs", added("env").into_iter().cloned().collect()),
            ("extraVolumes", volumes),
        ];
        for (key, list) in lists.into_iter().filter(|(_, list)| !list.is_empty()) {
            let path = table.split('/').skip(1);
            path.fold(&mut settings, |inner, key| &mut inner[key])[key] = Value::Array(list);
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

/// As an item of `extraVolumes`, which can mount only a whole path of the host.
fn volume(pod: &Value, mount: &Value) -> Option<Value> {
    let mut volumes = items(pod, "/spec/volumes").iter();
    let source = &volumes.find(|own| own["name"] == mount["name"])?["hostPath"];
    let mut volume = json!({
        "name": mount["name"],
        "hostPath": source["path"].as_str().filter(|_| mount["subPath"].is_null())?,
        "mountPath": mount["mountPath"],
        "readOnly": mount["readOnly"] == true,
    });
    if let Some(kind) = source["type"].as_str().filter(|kind| !kind.is_empty()) {
        volume["pathType"] = json!(kind);
    }
    Some(volume)
}

/// The paths on the host that the components read, by the settings in `cluster`: files that a flag
/// names, and read-only volumes in `/etc/kubernetes`.
pub(super) fn inputs(cluster: &Value) -> Vec<String> {
    let external = ["caFile", "certFile", "keyFile"]
        .map(|key| text(cluster, &format!("/etcd/external/{key}")));
    let mut paths: Vec<String> = external.map(str::to_owned).into();
    for (_, table) in TABLES {
        let volumes = items(cluster, &format!("{table}/extraVolumes"));
        let on_host = |inside: &str| {
            let mapped = volumes.iter().find_map(|volume| {
                let rest = Path::new(inside)
                    .strip_prefix(text(volume, "/mountPath"))
                    .ok()?;
                let path: std::path::PathBuf = Path::new(text(volume, "/hostPath"))
                    .iter()
                    .chain(rest)
                    .collect();
                Some(path.display().to_string())
            });
            mapped.unwrap_or_else(|| inside.to_owned())
        };
        let flags = items(cluster, &format!("{table}/extraArgs")).iter();
        let is_output = |name: &str| {
            ["log-path", "log-file", "-dir", "log-outputs"]
                .iter()
                .any(|end| name.ends_with(end))
        };
        let flags = flags.filter(|flag| !is_output(text(flag, "/name")));
        paths.extend(flags.map(|flag| on_host(text(flag, "/value"))));
        let read_only = volumes.iter().filter(|volume| volume["readOnly"] == true);
        let folders = read_only.map(|volume| text(volume, "/hostPath").to_owned());
        paths.extend(folders.filter(|path| path.starts_with("/etc/kubernetes/")));
    }
    paths.retain(|path| path.starts_with('/') && path.len() > 1);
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
        let edits = compare(&pods(name, edited, volumes), &pods(name, plain, json!([])));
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
    fn a_member_that_joined_etcd_has_no_edits() {
        let etcd = |flags: Value| pods("etcd", json!({ "command": flags }), json!([]));
        let joined = etcd(json!([
            "--initial-cluster=a,b",
            "--initial-cluster-state=existing"
        ]));
        let edits = compare(&joined, &etcd(json!(["--initial-cluster=b"])));
        assert!(edits.settings.is_empty() && edits.lost.is_empty());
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
