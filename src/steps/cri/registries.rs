//! `[registries]` as containerd reads it: a folder for each registry, consulted at every pull.

use std::collections::BTreeSet;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Map, Value, json};

use crate::config::{Config, Registry};
use crate::engine::{Action, Cluster, Context, File, Resource};
use crate::host::Script;
use crate::shell::quote;

pub const FOLDER: &str = "/etc/containerd/certs.d";
const HOSTS: &str = "hosts.toml";
/// Without hosts.toml, containerd would trust any `*.crt` beside it.
const CA: &str = "boot-ca.pem";

pub fn declare(context: &Context) -> Vec<Resource> {
    let cluster = context.cluster;
    let own = context.config.files.iter();
    let own = own.filter(|entry| entry.selector.matches(context.host));
    let users: BTreeSet<&str> = own.map(|entry| entry.path.as_str()).collect();
    let mut resources = Vec::new();
    let mut wanted = BTreeSet::new();
    for (name, registry) in &context.config.registries {
        let folder = format!("{FOLDER}/{}", if name == "*" { "_default" } else { name });
        let (ca, hosts) = (format!("{folder}/{CA}"), format!("{folder}/{HOSTS}"));
        if users.contains(hosts.as_str()) {
            continue;
        }
        let pem = cluster.registry_cas.get(name);
        if let Some(pem) = pem {
            resources.push(File::new(&ca, pem).into());
            wanted.insert(ca);
        }
        let password = cluster.registry_passwords.get(name).map(String::as_str);
        let login = registry.username.as_deref().zip(password);
        let file = File::new(&hosts, hosts_file(registry, pem.is_some(), login));
        resources.push(match login {
            Some(_) => file.secret().into(),
            None if registry.username.is_none() => file.into(),
            None => Resource::Later(format!("write {hosts} (known once its password is)")),
        });
        wanted.insert(hosts);
    }
    let claimed = context.facts.claimed.iter();
    let stale = claimed.filter(|path| !wanted.contains(*path) && !users.contains(path.as_str()));
    resources.extend(removals(stale));
    resources
}

fn removals<'a>(unwanted: impl Iterator<Item = &'a String>) -> Vec<Resource> {
    let mut resources = Vec::new();
    for path in unwanted.filter(|path| path.starts_with(&format!("{FOLDER}/"))) {
        let Some((folder, name @ (HOSTS | CA))) = path.rsplit_once('/') else {
            continue;
        };
        resources.push(Resource::Absent {
            path: path.clone(),
            restart: Vec::new(),
        });
        // Even an empty folder would hide `_default` from this registry.
        if name == HOSTS {
            let folder_word = quote(folder);
            let command =
                format!("[ ! -d {folder_word} ] || rmdir --ignore-fail-on-non-empty {folder_word}");
            resources.push(Action::new(format!("remove {folder}"), Script::line(command)).into());
        }
    }
    resources
}

/// Written in order, since containerd tries the mirrors as they stand in the file.
fn hosts_file(registry: &Registry, ca: bool, login: Option<(&str, &str)>) -> String {
    let mut access = String::new();
    if ca {
        access += &format!("ca = \"{CA}\"\n");
    }
    if let Some((user, password)) = login {
        let basic = STANDARD.encode(format!("{user}:{password}"));
        access += &format!("header = {{ Authorization = \"Basic {basic}\" }}\n");
    }
    let mut text = "# Written by boot.\n".to_owned();
    if registry.mirrors.is_empty() {
        // containerd 2.0 ignores a file that has no `host` table.
        return format!("{text}{access}\n[host]\n");
    }
    let mut seen = BTreeSet::new();
    for url in registry.mirrors.iter().filter(|url| seen.insert(*url)) {
        let key = toml::Value::from(url.as_str());
        text += &format!("\n[host.{key}]\ncapabilities = [\"pull\", \"resolve\"]\n{access}");
        // A project in Harbor, for one, comes after the API's root.
        if url.split('/').skip(3).any(|part| part == "v2") {
            text += "override_path = true\n";
        }
    }
    text
}

/// The logins again, for the images plugin. Not every containerd that has this table passes the
/// header of hosts.toml on to a token service. Upstream plans to drop the table in 2.4.
pub fn logins(cluster: &Cluster) -> Option<Value> {
    let version = &cluster.versions.containerd;
    let mut configs = Map::new();
    for (name, password) in &cluster.registry_passwords {
        let registry = cluster.config.registries.get(name)?;
        for host in login_hosts(name, registry) {
            let auth = json!({ "username": registry.username, "password": password });
            configs.insert(host.to_owned(), json!({ "auth": auth }));
        }
    }
    let needed = !configs.is_empty() && (version.major, version.minor) < (2, 4);
    needed.then(|| json!({ "registry": { "configs": configs } }))
}

fn login_hosts<'a>(name: &'a str, registry: &'a Registry) -> Vec<&'a str> {
    match (&registry.mirrors[..], name) {
        ([], "docker.io") => vec!["registry-1.docker.io"],
        ([], _) => vec![name],
        (urls, _) => urls.iter().filter_map(|u| u.split('/').nth(2)).collect(),
    }
}

/// A password that cannot be read just now must not be taken from a host that has it.
pub(super) fn has_unread_password(context: &Context) -> bool {
    let is_unread = |(name, registry): (&String, &Registry)| {
        registry.password.is_some() && !context.cluster.registry_passwords.contains_key(name)
    };
    context.facts.is_member() && context.config.registries.iter().any(is_unread)
}

/// Whether pulling from `repository`, such as `registry.k8s.io`, uses a login.
pub fn has_login(config: &Config, repository: &str) -> bool {
    let host = repository.split('/').next().unwrap_or_default();
    let registry = config.registries.get(host).or(config.registries.get("*"));
    registry.is_some_and(|registry| registry.username.is_some())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn registry(mirrors: &[&str]) -> Registry {
        Registry {
            mirrors: mirrors.iter().map(|url| (*url).to_owned()).collect(),
            ..Registry::default()
        }
    }

    #[test]
    fn a_mirrors_login_never_goes_to_the_registry_behind_it() {
        let registry = registry(&["https://z.test:5000", "https://a.test/v2/hub"]);
        let text = hosts_file(&registry, true, Some(("me", "\"\n")));
        assert!(text.find("z.test") < text.find("a.test"), "{text}");
        let file: Value = toml::from_str(&text).unwrap();
        assert_eq!(file.as_object().unwrap().len(), 1, "{text}");
        let first = &file["host"]["https://z.test:5000"];
        assert_eq!(first["header"]["Authorization"], "Basic bWU6Igo=");
        assert!(first["override_path"].is_null());
        assert_eq!(file["host"]["https://a.test/v2/hub"]["override_path"], true);
        assert_eq!(
            login_hosts("docker.io", &registry),
            ["z.test:5000", "a.test"]
        );
    }

    #[test]
    fn a_mirror_listed_twice_is_written_once() {
        let text = hosts_file(&registry(&["https://a.test"; 2]), false, None);
        assert_eq!(text.matches("a.test").count(), 1);
    }

    #[test]
    fn only_boots_own_kinds_of_file_are_removed() {
        let paths = [
            format!("{FOLDER}/a.test/client.key"),
            "/srv/hosts.toml".to_owned(),
        ];
        assert!(removals(paths.iter()).is_empty());
    }
}
