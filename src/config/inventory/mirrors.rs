//! Kubespray's mirrors of registries and of downloads.

use std::collections::BTreeMap;

use serde_json::Value;

use super::settings::Setting;
use super::variables::Variables;

const MIRRORS: &str = "containerd_registries_mirrors";
const REGISTRY_LIMIT: usize = 100;

/// Each variable replaces the start of the names of one registry's images.
const IMAGE_REPOSITORIES: [(&str, &str); 5] = [
    ("kube_image_repo", "registry.k8s.io"),
    ("docker_image_repo", "docker.io"),
    ("quay_image_repo", "quay.io"),
    ("github_image_repo", "ghcr.io"),
    ("gcr_image_repo", "gcr.io"),
];

/// Kubespray names either one file's URL or a replacement for its site.
struct Download {
    key: &'static str,
    file: &'static str,
    /// In the file's URL, the start of what boot adds to a mirror.
    below: &'static str,
    site: (&'static str, &'static str),
    path: &'static str,
}

const GITHUB: (&str, &str) = ("github_url", "https://github.com");

#[rustfmt::skip]
const DOWNLOADS: [Download; 5] = [
    Download { key: "kubernetes", file: "kubeadm_download_url", below: "/release/",
               site: ("dl_k8s_io_url", "https://dl.k8s.io"), path: "" },
    Download { key: "containerd", file: "containerd_download_url", below: "/v",
               site: GITHUB, path: "/containerd/containerd/releases/download" },
    Download { key: "runc", file: "runc_download_url", below: "/v",
               site: GITHUB, path: "/opencontainers/runc/releases/download" },
    Download { key: "cni_plugins", file: "cni_download_url", below: "/v",
               site: GITHUB, path: "/containernetworking/plugins/releases/download" },
    Download { key: "helm", file: "helm_download_url", below: "/helm-",
               site: ("get_helm_url", "https://get.helm.sh"), path: "" },
];

pub(crate) fn registries(vars: &mut Variables) -> Vec<Setting> {
    let mut mirrors: BTreeMap<String, Vec<String>> = BTreeMap::new();
    for entry in vars.list(MIRRORS) {
        let Some(prefix) = vars.text_of(MIRRORS, &entry["prefix"]) else {
            continue;
        };
        let urls: &mut Vec<String> = mirrors.entry(prefix.replace("_default", "*")).or_default();
        for mirror in entry["mirrors"].as_array().into_iter().flatten() {
            urls.extend(vars.text_of(MIRRORS, &mirror["host"]).map(with_scheme));
            for key in ["skip_verify", "ca", "client", "header"] {
                if !matches!(mirror[key], Value::Null | Value::Bool(false)) {
                    let what: String = format!("`{key}` for {}", prefix.escape_debug());
                    vars.leave_out(&what, "[registries] takes a `ca` file and a login");
                }
            }
        }
    }
    for url in vars.list("docker_registry_mirrors") {
        let url: Option<String> = vars.text_of("docker_registry_mirrors", &url);
        mirrors
            .entry("docker.io".to_owned())
            .or_default()
            .extend(url.map(with_scheme));
    }
    for (name, registry) in IMAGE_REPOSITORIES {
        let Some(repository) = vars.text(name).filter(|text| text != registry) else {
            continue;
        };
        let (host, path) = repository.split_once('/').unwrap_or((&repository, ""));
        // The list of mirrors is where Kubespray says that a registry speaks plain HTTP.
        let listed: Option<String> = mirrors.get(host).and_then(|urls| urls.first().cloned());
        let mut url: String = listed.unwrap_or_else(|| with_scheme(host.to_owned()));
        if !path.is_empty() {
            let is_root: bool = url.split('/').skip(3).any(|part| part == "v2");
            url += &format!("{}/{path}", if is_root { "" } else { "/v2" });
        }
        mirrors
            .entry(registry.to_owned())
            .or_default()
            .insert(0, url);
    }
    mirrors.retain(|registry, urls| {
        // boot asks the registry itself last, without being told to.
        let own: String = format!(
            "https://{}",
            registry.replace("docker.io", "registry-1.docker.io")
        );
        urls.retain(|url| *url != own);
        urls.dedup();
        !urls.is_empty()
    });
    if mirrors.len() > REGISTRY_LIMIT {
        vars.leave_out(
            MIRRORS,
            format!("it has more than the limit of {REGISTRY_LIMIT} registries"),
        );
        return Vec::new();
    }
    let setting = |(registry, urls): (String, Vec<String>)| {
        let from: String = format!("the list of mirrors for {}", registry.escape_debug());
        Setting::new(
            &from,
            &["registries", &registry, "mirrors"],
            toml_edit::Value::from_iter(urls),
        )
    };
    mirrors.into_iter().map(setting).collect()
}

fn with_scheme(url: String) -> String {
    let scheme: &str = if url.contains("://") { "" } else { "https://" };
    format!("{scheme}{}", url.trim_end_matches('/'))
}

pub(crate) fn downloads(vars: &mut Variables) -> Vec<Setting> {
    let keys: Vec<Setting> = DOWNLOADS
        .iter()
        .filter_map(|download| download.setting(vars))
        .collect();
    if !keys.is_empty() {
        vars.warnings.push(
            "the mirrors of downloads must also serve upstream's checksum files and containerd's static archive, which Kubespray does not fetch".to_owned(),
        );
    }
    keys
}

impl Download {
    fn setting(&self, vars: &mut Variables) -> Option<Setting> {
        let (site, upstream) = self.site;
        let (from, base): (&str, String) = match vars.value(self.file) {
            Some(url) => (self.file, self.base_of(url, vars)?),
            None => (
                site,
                format!("{}{}", vars.text(site)?.trim_end_matches('/'), self.path),
            ),
        };
        (base != format!("{upstream}{}", self.path))
            .then(|| Setting::new(from, &["downloads", "mirrors", self.key], base))
    }

    fn base_of(&self, url: &Value, vars: &mut Variables) -> Option<String> {
        let url: String = vars.fill(url.as_str().unwrap_or_default().to_owned());
        let is_address = |base: &&str| base.contains("://") || base.contains("{{");
        let Some(base) = url
            .rsplit_once(self.below)
            .map(|(base, _)| base)
            .filter(is_address)
        else {
            vars.leave_out(self.file, "it does not keep upstream's layout");
            return None;
        };
        vars.text_of(self.file, &base.into())
    }
}
