//! The smaller tables: SSH, the runtime, add-ons, and where downloads and images come from.

use std::collections::BTreeMap;
use std::time::Duration;

use semver::Version;

use super::passthrough::Kind;
use super::{files, optional, path};
use crate::config::document::At;
use crate::config::lenient::{List, TextOr};
use crate::config::{
    AddonSettings, Containerd, Crio, Downloads, Folder, Proxy, Registry, RuntimeChoice, Source,
    Ssh, Target, names, shape, target,
};
use crate::error::{Error, Result};
use crate::release::Mirrors;

const WEB: &[&str] = &["https", "http"];
const WEEK: Duration = Duration::from_secs(7 * 24 * 3600);

pub fn ssh(file: shape::Ssh, at: &At, folder: &Folder) -> Result<Ssh> {
    if file.port == Some(0) {
        return Err(at
            .at("port")
            .error("the port must be a number from 1 to 65535"));
    }
    Ok(Ssh {
        user: optional(file.user, at, "user", names::user)?,
        port: file.port,
        identity: path(file.identity, at, "identity", folder)?,
        bastion: optional(file.bastion, at, "bastion", target::bastion)?,
        config: path(file.config, at, "config", folder)?,
        strict_host_keys: file.strict_host_keys,
        wait: optional(file.wait.map(|wait| wait.0), at, "wait", duration)?,
    })
}

pub fn duration(text: &str) -> Result<Duration> {
    // humantime reads "5M" as five months.
    let duration = humantime::parse_duration(&text.trim().to_ascii_lowercase()).ok();
    duration
        .filter(|duration| *duration <= WEEK)
        .ok_or_else(|| {
            Error::usage(format!("{text:?} is not a duration of up to a week"))
                .with_hint("write a number and a unit, such as \"90s\" or \"5m\"")
        })
}

/// In the `unix://` form that kubeadm wants.
pub fn socket(text: &str) -> Result<String> {
    let path = files::host_path(text.trim().trim_start_matches("unix://"))?;
    match names::is_made_of(&path, "-_./@") {
        true => Ok(format!("unix://{path}")),
        false => Err(Error::usage(format!(
            "{text:?} is not the path of a socket"
        ))),
    }
}

pub fn version(text: &str) -> Result<Version> {
    Version::parse(text.trim().trim_start_matches(['v', 'V'])).map_err(|_| {
        Error::usage(format!("{text:?} is not an exact version"))
            .with_hint("write all three numbers, such as \"2.1.0\"")
    })
}

pub fn containerd(file: shape::Containerd, at: &At) -> Result<Containerd> {
    let containerd = optional(file.version, at, "version", version)?;
    if let Some(old) = containerd.as_ref().filter(|version| version.major < 2) {
        return Err(at
            .at("version")
            .error(format!(
                "containerd {old} is too old: boot installs 2.0 and later"
            ))
            .with_hint(
                "remove `version`, or set runtime = \"external\" to keep the hosts' own containerd",
            ));
    }
    Ok(Containerd {
        version: containerd,
        runc_version: optional(file.runc_version, at, "runc_version", version)?,
        cni_plugins_version: optional(
            file.cni_plugins_version,
            at,
            "cni_plugins_version",
            version,
        )?,
        config: Kind::Containerd.convert(file.config, &at.at("config"))?,
    })
}

pub fn crio(file: &shape::Cluster, root: &At) -> Result<Crio> {
    let (at, chosen) = (root.at("crio"), file.runtime == RuntimeChoice::Crio);
    let mirrors = root.at("downloads").at("mirrors");
    let crio = Crio {
        version: optional(file.crio.version.clone(), &at, "version", version)?,
        mirror: optional(
            file.downloads.mirrors.crio.clone(),
            &mirrors,
            "crio",
            mirror,
        )?,
        config: super::passthrough::to_json(file.crio.config.clone(), &at.at("config"))?,
    };
    if !chosen && (crio.version.is_some() || !crio.config.is_empty()) {
        return Err(at
            .error("[crio] has no effect")
            .with_hint("set runtime = \"cri-o\", or remove the table"));
    }
    let containerd = &file.containerd;
    if chosen
        && (containerd.version.is_some()
            || containerd.runc_version.is_some()
            || !containerd.config.is_empty())
    {
        return Err(root
            .at("containerd")
            .error("only `cni_plugins_version` of [containerd] applies to CRI-O")
            .with_hint("remove the other keys; CRI-O's own settings go in [crio]"));
    }
    if crio.config.contains_key("crio") {
        return Err(at
            .at("config")
            .error("[crio.config] already stands for CRI-O's table [crio]")
            .with_hint("write [crio.config.runtime] for its [crio.runtime]"));
    }
    let minor = file.kubernetes.unwrap_or_default().minor;
    let is_known = file.kubernetes.is_some() || file.kubeconfig.is_none();
    if let Some(version) = crio
        .version
        .as_ref()
        .filter(|own| is_known && (own.major, own.minor) != (1, minor))
    {
        return Err(at
            .at("version")
            .error(format!("CRI-O {version} is not for Kubernetes 1.{minor}"))
            .with_hint(format!(
                "name a 1.{minor} release, or remove `version` to have boot choose"
            )));
    }
    Ok(crio)
}

pub fn addons(
    file: BTreeMap<String, shape::Addon>,
    at: &At,
) -> Result<BTreeMap<String, AddonSettings>> {
    let tag = |text: &str| match names::is_made_of(text.trim(), "-_.+") {
        true => Ok(text.trim().to_owned()),
        false => Err(Error::usage(format!("{text:?} is not an exact version"))),
    };
    let convert = |(name, addon): (String, shape::Addon)| {
        let at = at.at(&name);
        if !names::is_dns_label(&name) {
            let example = names::to_dns_label(&name).unwrap_or_else(|| "my-addon".to_owned());
            return Err(at
                .error(format!("{name:?} is not a valid add-on name"))
                .with_hint(format!(
                    "use lower-case letters, digits and -, as in {example:?}"
                )));
        }
        let settings = AddonSettings {
            enabled: addon.enabled,
            version: optional(addon.version, &at, "version", tag)?,
            values: super::passthrough::to_json(addon.values, &at.at("values"))?,
            prune_data: addon.prune_data,
        };
        Ok((name, settings))
    };
    file.into_iter().map(convert).collect()
}

/// The error does not repeat the URL, which may hold a password.
fn url(text: &str, schemes: &[&str]) -> Result<String> {
    let (scheme, rest) = text.trim().split_once("://").unwrap_or_default();
    let scheme = scheme.to_ascii_lowercase();
    let authority = rest.split('/').next().unwrap_or_default();
    let host = authority.rsplit('@').next().unwrap_or_default();
    let why = match () {
        () if !schemes.contains(&scheme.as_str()) => "it must start with https:// or http://",
        () if !rest
            .chars()
            .all(|c| c.is_ascii_graphic() && !"\"\\`<>{}|?#".contains(c)) =>
        {
            "it has a character that must be percent-encoded"
        }
        () if host.parse::<Target>().is_err() => "its host or port is not valid",
        () => return Ok(format!("{scheme}://{}", rest.trim_end_matches('/'))),
    };
    Err(Error::usage("this is not a valid URL").because(why))
}

/// Mirror URLs appear in plans and in commands' arguments, so they cannot hold a login.
fn mirror(text: &str) -> Result<String> {
    let url = url(text, WEB)?;
    match url
        .split('/')
        .nth(2)
        .is_some_and(|authority| authority.contains('@'))
    {
        true => Err(
            Error::usage("a mirror's URL cannot hold a user or password")
                .because("it is shown in plans and logs"),
        ),
        false => Ok(url),
    }
}

pub fn proxy(file: shape::Proxy, at: &At) -> Result<Proxy> {
    let url = |text: &str| url(text, &["http", "https", "socks5", "socks5h"]);
    let exceptions = file.no_proxy.each(&at.at("no_proxy"), |text| {
        let items = text
            .split(',')
            .map(str::trim)
            .filter(|item| !item.is_empty());
        let item = |item: &str| match names::is_made_of(item, "-_.:/*[]") {
            true => Ok(item.to_owned()),
            false => Err(Error::usage(format!(
                "{item:?} is not a host, domain or subnet"
            ))),
        };
        items.map(item).collect::<Result<Vec<_>>>()
    })?;
    Ok(Proxy {
        http: optional(file.http, at, "http", url)?,
        https: optional(file.https, at, "https", url)?,
        no_proxy: exceptions.concat(),
    })
}

pub fn registries(
    file: BTreeMap<String, shape::Registry>,
    at: &At,
    folder: &Folder,
) -> Result<BTreeMap<String, Registry>> {
    let mut registries = BTreeMap::new();
    for (written, entry) in file {
        let at = at.at(&written);
        let host = written.trim().to_ascii_lowercase();
        if host != "*" && (host.contains(['@', '/']) || host.parse::<Target>().is_err()) {
            return Err(at
                .error(format!("{written:?} is not a registry"))
                .with_hint("write HOST[:PORT] as in an image's name, or \"*\" for all others"));
        }
        let registry = registry(entry, &at, folder)?;
        if host == "*" && registry.username.is_some() && registry.mirrors.is_empty() {
            return Err(at
                .error("this login would be sent to every registry")
                .with_hint("name the registry instead of \"*\", or add `mirrors`"));
        }
        if registries.insert(host, registry).is_some() {
            return Err(at.error(format!("the registry {written} is listed twice")));
        }
    }
    Ok(registries)
}

fn registry(entry: shape::Registry, at: &At, folder: &Folder) -> Result<Registry> {
    if entry.username.is_some() != entry.password.is_some() {
        return Err(at.error("a registry's `username` and `password` go together"));
    }
    let username =
        |text: &str| match text.is_empty() || text.contains(|c: char| c.is_control() || c == ':') {
            true => Err(Error::usage(
                "a `username` cannot be empty, or hold : or a control character",
            )),
            false => Ok(text.to_owned()),
        };
    Ok(Registry {
        mirrors: entry
            .mirrors
            .each(&at.at("mirrors"), |text| mirror(&text))?,
        ca: path(entry.ca, at, "ca", folder)?,
        username: optional(entry.username, at, "username", username)?,
        password: match entry.password {
            Some(TextOr::Text(password)) => Some(Source::Inline(password)),
            Some(TextOr::Table(from)) => Some(files::source(from, &at.at("password"), folder)?),
            None => None,
        },
    })
}

pub fn downloads(file: shape::Downloads, at: &At, folder: &Folder) -> Result<Downloads> {
    let base = |value, key| optional(value, &at.at("mirrors"), key, mirror);
    let repository = |text: &str| match text.trim().strip_prefix("oci://") {
        Some(rest) => Ok(mirror(&format!("https://{rest}"))?.replacen("https", "oci", 1)),
        None => mirror(text),
    };
    let mut charts = BTreeMap::new();
    for (from, to) in &file.mirrors.charts {
        let at = at.at("mirrors").at("charts").at(from);
        charts.insert(at.check(repository(from))?, at.check(repository(to))?);
    }
    let names = |list: List, key| list.each(&at.at(key), |name| Ok(name.trim().to_owned()));
    Ok(Downloads {
        push: file.push,
        bundle: path(file.bundle, at, "bundle", folder)?,
        images: names(file.images, "images")?,
        skip_images: names(file.skip_images, "skip_images")?,
        mirrors: Mirrors {
            kubernetes: base(file.mirrors.kubernetes, "kubernetes")?,
            containerd: base(file.mirrors.containerd, "containerd")?,
            runc: base(file.mirrors.runc, "runc")?,
            cni_plugins: base(file.mirrors.cni_plugins, "cni_plugins")?,
            helm: base(file.mirrors.helm, "helm")?,
            charts,
        },
    })
}
