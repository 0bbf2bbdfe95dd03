//! Changes `cluster.toml` as a person would, keeping its comments, layout and line endings.

mod entries;
mod list;
mod starter;

use std::path::Path;

pub use starter::{Starter, create, starter_text};
pub(crate) use starter::{create_from, hosts_text};
use toml_edit::{DocumentMut, Table, TableLike, Value};

use super::folder::rewrite;
use super::{Config, Folder, Host, Role, Target, check, suggest};
use crate::error::{Cause, Error, Result};
use crate::local;

/// `text` with `host` listed. A host that [`Config::find`] already finds, even inside a range, gains
/// whatever `host` states anew and is otherwise left as it is.
pub fn with_host(text: &str, folder: &Folder, host: &Host) -> Result<String> {
    let config = Config::parse(text, folder)?;
    // What follows compares values, so they must be spelled as the file's are.
    let host = &as_read(host, folder)?;
    let Some(index) = config.find(host) else {
        return changed(text, folder, |document| {
            entries::push(document, entry(host, folder));
            Ok(())
        });
    };
    let listed = &config.hosts[index];
    if listed.role != host.role {
        let label = listed.label();
        return Err(Error::usage(format!(
            "cluster.toml lists {label} as a {}, not a {}",
            listed.role, host.role
        ))
        .with_hint(format!(
            "a node cannot change its role: keep it, or run `boot node remove {label}` first"
        )));
    }
    let mut updated = updated(listed, host);
    if updated.port(&config.ssh) == listed.port(&config.ssh) {
        // Spelling out the port would only change the host's label.
        updated.target.port = listed.target.port;
    }
    if updated == *listed {
        return Ok(text.to_owned());
    }
    changed(text, folder, |document| {
        let position = entries::isolate(document, index)?;
        let (before, after) = (entry(listed, folder), entry(&updated, folder));
        let table = entries::get(document, position);
        for (key, value) in after
            .iter()
            .filter_map(|(key, item)| Some((key, item.as_value()?)))
        {
            if before.get(key).map(ToString::to_string) != Some(value.to_string()) {
                set(table, key, value.clone());
            }
        }
        Ok(())
    })
}

pub fn add_host(folder: &Folder, host: &Host) -> Result<()> {
    edit(folder, |text| with_host(text, folder, host))
}

/// Splits a range if the host is inside one.
pub fn remove_host(folder: &Folder, label: &str) -> Result<()> {
    edit(folder, |text| without_host(text, folder, label))
}

pub fn set_kubeconfig(folder: &Folder, kubeconfig: &Path) -> Result<()> {
    edit(folder, |text| with_kubeconfig(text, folder, kubeconfig))
}

/// What [`set_kubeconfig`] would write.
pub fn with_kubeconfig(text: &str, folder: &Folder, kubeconfig: &Path) -> Result<String> {
    let written = folder.shorten(kubeconfig);
    if Config::parse(text, folder)?.kubeconfig == Some(folder.resolve(&written)?) {
        return Ok(text.to_owned());
    }
    changed(text, folder, |document| {
        set(document.as_table_mut(), "kubeconfig", written.into());
        Ok(())
    })
}

/// What [`remove_host`] would write.
pub fn without_host(text: &str, folder: &Folder, label: &str) -> Result<String> {
    let labels: Vec<_> = Config::parse(text, folder)?
        .hosts
        .iter()
        .map(Host::label)
        .collect();
    let Some(index) = labels
        .iter()
        .position(|other| other.eq_ignore_ascii_case(label.trim()))
    else {
        let error = Error::usage(format!("cluster.toml does not list {label}"));
        return Err(match suggest(label, labels.iter().map(String::as_str)) {
            Some(meant) => error.with_hint(format!("did you mean {meant}?")),
            None => error,
        });
    };
    changed(text, folder, |document| entries::remove(document, index))
}

/// Holds the folder's lock from reading to writing, so that concurrent edits all land.
fn edit(folder: &Folder, change: impl FnOnce(&str) -> Result<String>) -> Result<()> {
    let _held = local::lock_folder(folder.root())?;
    let before = check::read(folder)?;
    let after = change(&before)?;
    if after != before {
        rewrite(&folder.cluster_toml(), &after)?;
    }
    Ok(())
}

fn changed(
    text: &str,
    folder: &Folder,
    change: impl FnOnce(&mut DocumentMut) -> Result<()>,
) -> Result<String> {
    let plain = text.trim_start_matches('\u{feff}').replace("\r\n", "\n");
    let mut document: DocumentMut = plain.parse().or_usage("cannot edit cluster.toml")?;
    change(&mut document)?;
    let mut result = document.to_string();
    if text.contains("\r\n") {
        result = result.replace('\n', "\r\n");
    }
    Config::parse(&result, folder)
        .map_err(|error| error.within("the change would make cluster.toml invalid"))?;
    Ok(result)
}

/// `host` as it would be read back from a file of its own.
fn as_read(host: &Host, folder: &Folder) -> Result<Host> {
    let identity = host
        .identity
        .as_ref()
        .map(|path| folder.resolve(&folder.shorten(path)));
    Ok(Host {
        target: host.target.to_string().parse()?,
        name: host
            .name
            .as_deref()
            .map(|name| super::names::name(name, "node"))
            .transpose()?,
        bastion: host
            .bastion
            .as_deref()
            .map(super::target::bastion)
            .transpose()?,
        identity: identity.transpose()?,
        ..host.clone()
    })
}

/// `listed`, with whatever `given` states.
fn updated(listed: &Host, given: &Host) -> Host {
    let (mut host, given) = (listed.clone(), given.clone());
    host.target = Target {
        user: given.target.user.or(host.target.user),
        port: given.target.port.or(host.target.port),
        host: host.target.host,
    };
    host.name = given.name.or(host.name);
    host.identity = given.identity.or(host.identity);
    host.bastion = given.bastion.or(host.bastion);
    if !given.addresses.is_empty() {
        host.addresses = given.addresses;
    }
    host.labels.extend(given.labels);
    for taint in given.taints {
        match host
            .taints
            .iter_mut()
            .find(|old| old.key == taint.key && old.effect == taint.effect)
        {
            Some(old) => *old = taint,
            None => host.taints.push(taint),
        }
    }
    host.kubelet.extend(given.kubelet);
    host
}

/// A host's entry, without the keys that have their default.
fn entry(host: &Host, folder: &Folder) -> Table {
    let strings = |items: Vec<String>| (!items.is_empty()).then(|| Value::from_iter(items));
    let labels = host
        .labels
        .iter()
        .map(|(key, value)| (key.as_str(), value.as_str()));
    let values = [
        ("target", Some(host.target.to_string().into())),
        ("name", host.name.as_ref().map(Value::from)),
        (
            "role",
            (host.role != Role::default()).then(|| host.role.to_string().into()),
        ),
        (
            "address",
            match &host.addresses[..] {
                [only] => Some(only.to_string().into()),
                all => strings(all.iter().map(ToString::to_string).collect()),
            },
        ),
        (
            "labels",
            (!host.labels.is_empty()).then(|| labels.collect()),
        ),
        (
            "taints",
            strings(host.taints.iter().map(ToString::to_string).collect()),
        ),
        (
            "identity",
            host.identity
                .as_ref()
                .map(|path| folder.shorten(path).into()),
        ),
        ("bastion", host.bastion.as_ref().map(Value::from)),
        (
            "kubelet",
            (!host.kubelet.is_empty()).then(|| inline(&host.kubelet)),
        ),
    ];
    values
        .into_iter()
        .filter_map(|(key, value)| Some((key, value?)))
        .collect()
}

fn inline(table: &super::Table) -> Value {
    fn convert(value: &serde_json::Value) -> Option<Value> {
        use serde_json::Value as Json;
        match value {
            Json::Null => None,
            Json::Bool(flag) => Some((*flag).into()),
            Json::Number(number) => number
                .as_i64()
                .map(Value::from)
                .or(number.as_f64().map(Value::from)),
            Json::String(text) => Some(text.into()),
            Json::Array(items) => Some(items.iter().filter_map(convert).collect()),
            Json::Object(table) => Some(inline(table)),
        }
    }
    table
        .iter()
        .filter_map(|(key, value)| Some((key.as_str(), convert(value)?)))
        .collect()
}

/// Sets a key, keeping the spacing and the comments around its old value.
fn set(table: &mut dyn TableLike, key: &str, mut value: Value) {
    match table.get_mut(key).and_then(|item| item.as_value_mut()) {
        Some(old) => {
            *value.decor_mut() = old.decor().clone();
            *old = value;
        }
        None => drop(table.insert(key, value.into())),
    }
}
