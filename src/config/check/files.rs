//! `[[files]]`, and the sources of content.

use std::collections::HashMap;

use super::{optional, path, selector};
use crate::config::document::At;
use crate::config::{FileEntry, Folder, Host, ObjectKey, Selector, Source, names, shape};
use crate::error::{Error, Result};

pub fn convert(
    entries: Vec<shape::File>,
    at: &At,
    folder: &Folder,
    hosts: &[Host],
) -> Result<Vec<FileEntry>> {
    let mut files: Vec<FileEntry> = Vec::new();
    let mut by_path: HashMap<String, Vec<(usize, Vec<usize>)>> = HashMap::new();
    for (index, entry) in entries.into_iter().enumerate() {
        let file = file(entry, &at.at(index), folder)?;
        let chosen: Vec<_> = (0..hosts.len())
            .filter(|&host| file.selector.matches(&hosts[host]))
            .collect();
        let earlier = by_path.entry(file.path.clone()).or_default();
        let clash = earlier.iter().find(|(other, theirs)| {
            always_overlap(&files[*other].selector, &file.selector)
                || theirs.iter().any(|host| chosen.binary_search(host).is_ok())
        });
        if let Some((other, _)) = clash {
            return Err(at
                .at(index)
                .at("path")
                .error(format!("{} is listed twice for the same hosts", file.path))
                .with_hint(format!(
                    "it is also on line {}: keep one, or part them with `roles`, `hosts` or `pools`",
                    at.at(other).at("path").line()
                )));
        }
        earlier.push((index, chosen));
        files.push(file);
    }
    Ok(files)
}

/// Whether both would select some host, even if none is listed yet.
fn always_overlap(a: &Selector, b: &Selector) -> bool {
    let any_role = a.roles.is_empty() || b.roles.is_empty();
    a.hosts == b.hosts && (any_role || a.roles.iter().any(|role| b.roles.contains(role)))
}

fn file(entry: shape::File, at: &At, folder: &Folder) -> Result<FileEntry> {
    let source = match (entry.content, entry.from) {
        (Some(content), None) => Source::Inline(content),
        (None, Some(from)) => source(from, &at.at("from"), folder)?,
        (Some(_), Some(_)) => {
            return Err(at
                .at("from")
                .error("a file cannot have both `content` and `from`")
                .with_hint("keep one"));
        }
        (None, None) => {
            return Err(at
                .error("a file needs `content` or `from`")
                .with_hint("add content = \"TEXT\", or from = { file = \"PATH\" }"));
        }
    };
    let secret = entry.secret
        || matches!(
            source,
            Source::Env(_) | Source::Command(_) | Source::Secret(_)
        );
    let mode = match entry.mode {
        Some(written) => at.at("mode").check(mode(&written))?,
        None if secret => 0o600,
        None => 0o644,
    };
    Ok(FileEntry {
        path: at.at("path").check(host_path(&entry.path))?,
        owner: optional(entry.owner, at, "owner", owner)?.unwrap_or_else(|| "root:root".to_owned()),
        mode,
        encoding: entry.encoding,
        template: entry.template,
        secret: secret || mode & 0o004 == 0,
        selector: selector(entry.roles, entry.hosts, entry.pools, entry.labels, at)?,
        restart: entry.restart.each(&at.at("restart"), unit)?,
        source,
    })
}

/// An absolute path on a host, with one spelling for each file.
pub fn host_path(text: &str) -> Result<String> {
    let parts: Vec<_> = text
        .split('/')
        .filter(|part| !matches!(*part, "" | "."))
        .collect();
    let why = match text {
        _ if text.contains(char::is_control) => "it holds a control character",
        _ if text != text.trim() => "it starts or ends with a space",
        _ if !text.starts_with('/') => "it must be absolute, starting with /",
        _ if parts.contains(&"..") => "write it without ..",
        _ if text.ends_with('/') || text.ends_with("/.") => "it must name a file, not a folder",
        _ if text.len() > 4095 || parts.iter().any(|part| part.len() > 255) => "it is too long",
        _ => return Ok(format!("/{}", parts.join("/"))),
    };
    Err(Error::usage(format!("{text:?} is not a valid path on a host")).because(why))
}

fn mode(written: &toml::Value) -> Result<u32> {
    let text = written.as_str().unwrap_or_default().trim();
    let digits = text.strip_prefix("0o").unwrap_or(text);
    match u32::from_str_radix(digits, 8) {
        Ok(mode @ ..=0o7777) if digits.len() >= 3 && !digits.starts_with('+') => Ok(mode),
        _ => Err(Error::usage(format!("{written} is not a file mode"))
            .with_hint("write octal digits in quotes, such as \"0644\"")),
    }
}

fn owner(text: &str) -> Result<String> {
    match text
        .trim()
        .splitn(2, ':')
        .all(|part| names::is_made_of(part, "-_."))
    {
        true => Ok(text.trim().to_owned()),
        false => Err(Error::usage(format!("{text:?} is not an owner"))
            .with_hint("write USER or USER:GROUP, as names or numbers")),
    }
}

fn unit(text: String) -> Result<String> {
    match names::is_made_of(text.trim(), "-_.:@\\") {
        true => Ok(text.trim().to_owned()),
        false => Err(
            Error::usage(format!("{text:?} is not the name of a systemd unit"))
                .with_hint("list units one by one: [\"containerd\", \"kubelet\"]"),
        ),
    }
}

pub fn source(from: shape::Origin, at: &At, folder: &Folder) -> Result<Source> {
    let kubeconfig = path(from.kubeconfig, at, "kubeconfig", folder)?;
    let for_object = from.secret.is_some() || from.config_map.is_some();
    let object = |text: &str| object(text, from.key.as_deref(), kubeconfig.clone());
    let sources = [
        path(from.file, at, "file", folder)?.map(Source::File),
        optional(from.env, at, "env", variable)?.map(Source::Env),
        optional(from.command, at, "command", |text| {
            names::command(text.to_owned())
        })?
        .map(Source::Command),
        optional(from.secret, at, "secret", object)?.map(Source::Secret),
        optional(from.config_map, at, "config_map", object)?.map(Source::ConfigMap),
    ];
    let mut sources = sources.into_iter().flatten();
    let (Some(source), None) = (sources.next(), sources.next()) else {
        return Err(at.error("give exactly one of file, env, command, secret and config_map"));
    };
    if !for_object && (from.key.is_some() || kubeconfig.is_some()) {
        return Err(at.error("`key` and `kubeconfig` go only with `secret` or `config_map`"));
    }
    Ok(source)
}

fn variable(text: &str) -> Result<String> {
    let name = text.trim();
    if names::is_made_of(name, "_") && !name.starts_with(|c: char| c.is_ascii_digit()) {
        return Ok(name.to_owned());
    }
    Err(
        Error::usage("`env` is not the name of an environment variable")
            .with_hint("write the bare name, without $"),
    )
}

fn object(
    text: &str,
    key: Option<&str>,
    kubeconfig: Option<std::path::PathBuf>,
) -> Result<ObjectKey> {
    let parts = text.trim().split_once('/');
    let valid = |(namespace, name): &(&str, &str)| {
        names::is_dns_label(namespace) && names::is_dns_name(name)
    };
    let Some((namespace, name)) = parts.filter(valid) else {
        return Err(Error::usage(format!("{text:?} does not name an object"))
            .with_hint("write NAMESPACE/NAME in lower case, such as \"kube-system/credentials\""));
    };
    let Some(key) = key.filter(|key| names::is_made_of(key, "-_.")) else {
        return Err(
            Error::usage(format!("{namespace}/{name} needs a valid `key`"))
                .with_hint("add key = \"NAME\", of letters, digits, -, _ and ."),
        );
    };
    Ok(ObjectKey {
        namespace: namespace.to_owned(),
        name: name.to_owned(),
        key: key.to_owned(),
        kubeconfig,
    })
}
