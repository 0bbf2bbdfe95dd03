//! What a static pod sees of its host, and the flags that name a file outside that.

use std::path::Path;

use serde_json::Value;

use super::parts::{API_SERVER, CONTROLLER_MANAGER, ETCD, Part};
use crate::engine::{Context, Problem};
use crate::host::{PKI_FOLDER, etcd};
use crate::kube::{items, text};
use crate::shell::quote;
use crate::steps::kubeadm::documents;

const CHECK: &str = "FlagFile";

/// kubeadm mounts these in the API server and the controller manager.
const CERTIFICATES: [&str; 7] = [
    PKI_FOLDER,
    "/etc/ssl/certs",
    "/etc/pki/ca-trust",
    "/etc/pki/tls/certs",
    "/etc/ca-certificates",
    "/usr/share/ca-certificates",
    "/usr/local/share/ca-certificates",
];

/// The value of one of a part's `extraArgs`.
pub(super) fn flag<'a>(cluster: &'a Value, part: Part, name: &str) -> Option<&'a str> {
    let mut flags = items(cluster, &format!("{}/extraArgs", part.table)).iter();
    flags.rfind(|flag| flag["name"] == name)?["value"].as_str()
}

/// The folders that kubeadm mounts by itself, each under its own path.
fn own_mounts(cluster: &Value, part: Part) -> Vec<&str> {
    let external = ["caFile", "certFile", "keyFile"].into_iter();
    let external = external.filter_map(|key| cluster["etcd"]["external"][key].as_str());
    let external = external.filter_map(|file| Path::new(file).parent()?.to_str());
    let data = cluster["etcd"]["local"]["dataDir"].as_str();
    match part {
        API_SERVER => CERTIFICATES.into_iter().chain(external).collect(),
        CONTROLLER_MANAGER => CERTIFICATES.to_vec(),
        ETCD => vec!["/etc/kubernetes/pki/etcd", data.unwrap_or(etcd::DATA)],
        _ => Vec::new(),
    }
}

/// The host's file that the part sees at `inside`, if a volume covers that.
pub(super) fn on_host(cluster: &Value, part: Part, inside: &str) -> Option<String> {
    let extra = items(cluster, &format!("{}/extraVolumes", part.table)).iter();
    let extra = extra.map(|volume| (text(volume, "/hostPath"), text(volume, "/mountPath")));
    let own = own_mounts(cluster, part).into_iter().map(|at| (at, at));
    let covering = own.chain(extra).filter_map(|(source, mount)| {
        let rest = Path::new(inside).strip_prefix(mount).ok()?;
        (!mount.is_empty()).then_some((source, rest))
    });
    let (source, rest) = covering.min_by_key(|(_, rest)| rest.components().count())?;
    let path: std::path::PathBuf = Path::new(source).join(rest).components().collect();
    Some(path.display().to_string())
}

/// Each flag with a path that its value names. Some take lists, such as `a.crt,a.key:name`.
fn named_paths(cluster: &Value, part: Part) -> Vec<(&str, &str)> {
    let mut named = Vec::new();
    for flag in items(cluster, &format!("{}/extraArgs", part.table)) {
        let words = text(flag, "/value").split([',', ':']);
        let paths = words.filter(|word| word.starts_with('/'));
        named.extend(paths.map(|path| (text(flag, "/name"), path)));
    }
    named
}

/// A static pod exits if it cannot open a file that one of its flags names.
pub(crate) fn problems(context: &Context) -> Vec<Problem> {
    let (cluster, files) = (documents::cluster(context), &context.config.files);
    let listed = |path: &str| files.iter().any(|entry| entry.path == path);
    let own = || (files.iter()).filter(|entry| entry.selector.matches(context.host));
    let mut problems = Vec::new();
    for part in Part::pods(context) {
        let patches = format!("{}/{}", documents::patches_folder(context), part.name);
        // A patch may add any volume.
        if own().any(|entry| entry.path.starts_with(&patches)) {
            continue;
        }
        for (flag, path) in named_paths(&cluster, part) {
            let flag = format!("--{flag} of {}", part.name);
            match on_host(&cluster, part, path) {
                None if listed(path) => {
                    let message = format!("{flag} names {path}, which no volume puts in its pod");
                    let unless = format!("grep -qs volumeMounts {}*", quote(&patches));
                    problems
                        .push(Problem::error(CHECK, message, remedy(part, path)).unless(unless));
                }
                Some(file) if listed(&file) && !own().any(|entry| entry.path == file) => {
                    let message =
                        format!("{flag} needs {file}, which [[files]] gives only to other hosts");
                    let fix = "add this host to that entry's `roles` or `hosts`";
                    let unless = format!("test -e {}", quote(&file));
                    problems.push(Problem::error(CHECK, message, fix).unless(unless));
                }
                _ => {}
            }
        }
    }
    problems
}

fn remedy(part: Part, path: &str) -> String {
    match part {
        ETCD => "put the file in /etc/kubernetes/pki/etcd".to_owned(),
        _ => format!(
            "add {{ name = \"NAME\", hostPath = {path:?}, mountPath = {path:?} }} to extraVolumes in [kubeadm.cluster{}]",
            part.table.replace('/', ".")
        ),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_path_is_seen_through_the_nearest_volume_of_its_own_pod() {
        let cluster = json!({ "apiServer": { "extraVolumes": [
            { "hostPath": "/srv/keys/", "mountPath": "/etc/keys" },
            { "hostPath": "/srv/one.yaml", "mountPath": "/etc/keys/one.yaml" },
        ]}});
        let seen = |part, path| on_host(&cluster, part, path);
        assert_eq!(seen(API_SERVER, "/etc/keys/a").unwrap(), "/srv/keys/a");
        assert_eq!(
            seen(API_SERVER, "/etc/keys/one.yaml").unwrap(),
            "/srv/one.yaml"
        );
        let in_pki = "/etc/kubernetes/pki/oidc.crt";
        assert_eq!(seen(API_SERVER, in_pki).unwrap(), in_pki);
        for (part, path) in [
            (API_SERVER, "/srv/keys/a"),
            (API_SERVER, "/etc/keys.yaml"),
            (API_SERVER, "/etc/kubernetes/audit.yaml"),
            (CONTROLLER_MANAGER, "/etc/keys/a"),
            (ETCD, in_pki),
        ] {
            assert_eq!(seen(part, path), None, "{path}");
        }
    }

    #[test]
    fn every_path_in_a_list_is_named() {
        let flag = json!({ "name": "tls-sni-cert-key", "value": "/a.crt,/a.key:api.test" });
        let cluster = json!({ "apiServer": { "extraArgs": [flag] } });
        let (_, paths): (Vec<_>, Vec<_>) = named_paths(&cluster, API_SERVER).into_iter().unzip();
        assert_eq!(paths, ["/a.crt", "/a.key"]);
    }
}
