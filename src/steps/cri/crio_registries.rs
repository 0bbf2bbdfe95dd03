//! `[registries]` as CRI-O reads it: one file of mirrors, one of logins, and a folder for each CA.

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Map, Value, json};

use super::crio::NAME;
use crate::config::{Config, Registry};
use crate::engine::{Context, File, Problem, Resource};
use crate::error::{Cause, Result};

pub(super) const LOGINS: &str = "/etc/crio/boot-logins.json";
const MIRRORS: &str = "/etc/containers/registries.conf.d/10-boot.conf";
const CA: &str = "boot-ca.crt";

/// What `"*"` stands for, since CRI-O has no entry that matches every registry.
const PUBLIC: [&str; 8] = [
    "docker.io",
    "gcr.io",
    "ghcr.io",
    "mcr.microsoft.com",
    "nvcr.io",
    "public.ecr.aws",
    "quay.io",
    "registry.k8s.io",
];

/// A mirror's URL as the start of an image's name. `None` if the API is not at the server's `/v2`.
fn location(url: &str) -> Option<String> {
    match url.split('/').skip(2).collect::<Vec<&str>>()[..] {
        [host] => Some(host.to_owned()),
        [host, "v2", ref project @ ..] => Some([&[host], project].concat().join("/")),
        _ => None,
    }
}

pub(super) fn problems(config: &Config) -> Vec<Problem> {
    let urls = config
        .registries
        .values()
        .flat_map(|registry| &registry.mirrors);
    let problem = |url: &String| {
        Problem::error(
            "RuntimeRegistries",
            format!("CRI-O cannot use the mirror {url}"),
            "write it as https://HOST, or as https://HOST/v2/PROJECT for one that keeps images below a project",
        )
    };
    urls.filter(|url| location(url).is_none())
        .map(problem)
        .collect()
}

pub(super) fn declare(context: &Context) -> Result<Vec<Resource>> {
    let (cluster, config) = (context.cluster, context.config);
    let (mut entries, mut logins, mut cas) = (Vec::new(), Map::new(), Vec::<File>::new());
    for (written, registry) in &config.registries {
        let mut names = vec![written.as_str()];
        if written == "*" {
            names = Vec::from_iter(
                PUBLIC
                    .into_iter()
                    .filter(|name| !config.registries.contains_key(*name)),
            );
        }
        entries.extend(names.iter().map(|name| entry(name, registry)));
        // As with containerd, the login and the CA are those of the mirrors, if there are any.
        let mut places = Vec::from_iter(registry.mirrors.iter().filter_map(|url| location(url)));
        if registry.mirrors.is_empty() {
            places.extend(names.into_iter().map(str::to_owned));
        }
        for place in places {
            if let Some((user, password)) = registry
                .username
                .as_ref()
                .zip(cluster.registry_passwords.get(written))
            {
                logins.insert(
                    place.clone(),
                    json!({ "auth": STANDARD.encode(format!("{user}:{password}")) }),
                );
            }
            let host = place.split('/').next().unwrap_or_default();
            let path = format!("/etc/containers/certs.d/{host}/{CA}");
            if !cas.iter().any(|own| own.path == path) {
                cas.extend(
                    cluster
                        .registry_cas
                        .get(written)
                        .map(|pem| File::new(path, pem)),
                );
            }
        }
    }
    // From 1.34, CRI-O refuses a short name such as `nginx` if it could be in several registries.
    let mirrors = json!({ "unqualified-search-registries": ["docker.io"], "registry": entries });
    let mirrors = toml::to_string(&mirrors).or_usage("[registries] is not valid")?;
    let mut resources = vec![
        File::new(MIRRORS, format!("# Written by boot.\n{mirrors}"))
            .restarts(NAME)
            .into(),
        File::new(LOGINS, json!({ "auths": logins }).to_string())
            .secret()
            .into(),
    ];
    let is_stale = |path: &&String| {
        path.starts_with("/etc/containers/certs.d/")
            && path.ends_with(CA)
            && !cas.iter().any(|own| own.path == **path)
    };
    let stale = context.facts.claimed.iter().filter(is_stale).cloned();
    resources.extend(stale.map(|path| Resource::Absent {
        path,
        restart: Vec::new(),
    }));
    resources.extend(cas.into_iter().map(Resource::from));
    Ok(resources)
}

fn entry(name: &str, registry: &Registry) -> Value {
    let mirror = |url: &String| {
        Some(json!({ "location": location(url)?, "insecure": url.starts_with("http://") }))
    };
    json!({ "location": name, "mirror": Vec::from_iter(registry.mirrors.iter().filter_map(mirror)) })
}

#[cfg(test)]
mod tests {
    use super::location;

    #[test]
    fn a_mirror_becomes_the_start_of_a_name() {
        assert_eq!(
            location("http://m.example.com:5000").unwrap(),
            "m.example.com:5000"
        );
        assert_eq!(
            location("https://m.example.com/v2").unwrap(),
            "m.example.com"
        );
        assert_eq!(
            location("https://m.example.com/v2/hub/a").unwrap(),
            "m.example.com/hub/a"
        );
        assert_eq!(location("https://m.example.com/hub"), None);
    }
}
