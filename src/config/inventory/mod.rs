//! Hosts from other tools' files, for `boot cluster init --from`.
//!
//! `ini` and `yaml` read Ansible's formats into `groups`, and `ansible` makes hosts of those.

mod ansible;
mod groups;
mod ini;
mod terraform;
mod yaml;

use std::path::Path;

use super::document::SIZE_LIMIT;
use super::excerpt::excerpt;
use super::{Host, Role, names};
use crate::error::{Cause, Error, Result};
use crate::local;

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Imported {
    /// Control planes first, and otherwise in the file's order.
    pub hosts: Vec<Host>,
    /// What was left out or changed.
    pub warnings: Vec<String>,
}

/// Reads an Ansible inventory, the output of `terraform output -json`, or a plain list of hosts.
pub fn import(path: &Path) -> Result<Imported> {
    let shown = path.display().to_string();
    if path.is_dir() {
        return Err(Error::usage(format!("{shown} is a folder"))
            .with_hint("name the inventory file, or save `ansible-inventory --list` to one"));
    }
    let text = local::read_text(path, SIZE_LIMIT)?;
    let text = text.ok_or_else(|| Error::usage(format!("{shown} does not exist")))?;
    let mut imported =
        parse(&text, &shown).map_err(|error| error.within(format!("cannot import {shown}")))?;
    for beside in ["group_vars", "host_vars"] {
        if path.with_file_name(beside).is_dir() {
            imported.warn(format!(
                "{beside}/ was not read; to include it, import the output of `ansible-inventory --list`"
            ));
        }
    }
    Ok(imported)
}

/// Goes by content, since inventories often have no extension and may come through a pipe.
fn parse(text: &str, shown: &str) -> Result<Imported> {
    let text = &text.replace("\r\n", "\n").replace('\r', "\n");
    let mut lines = text.lines().map(str::trim);
    let first = lines.find(|line| !line.is_empty() && !line.starts_with(['#', ';']));
    let first = first.unwrap_or_default();
    let word = first.split_whitespace().next().unwrap_or_default();
    let mut imported = if first.starts_with('{') {
        json(text, shown)?
    } else if matches!(word, "---" | "%YAML") || (word.ends_with(':') && !word.ends_with("::")) {
        ansible::hosts(&yaml::parse(text, shown)?)?
    } else {
        ansible::hosts(&ini::parse(text, shown)?)?
    };
    if imported.hosts.is_empty() {
        let error = Error::usage("it lists no hosts for the cluster");
        return Err(imported.warnings.iter().fold(error, Error::because));
    }
    imported.hosts.sort_by_key(|host| host.role);
    if imported.hosts[0].role != Role::ControlPlane {
        imported.warn("no host is a control plane: set `role` on one or three in cluster.toml");
    }
    Ok(imported)
}

fn json(text: &str, shown: &str) -> Result<Imported> {
    let document: super::Table = serde_json::from_str(text).map_err(|cause| {
        let place = excerpt(shown, text, offset(text, cause.line(), cause.column()));
        Error::usage("it is not valid JSON")
            .because(cause)
            .with_excerpt(place)
    })?;
    if document.contains_key("terraform_version") {
        return Err(Error::usage("it is Terraform's state or plan")
            .with_hint("import `terraform output -json`"));
    }
    if document.contains_key("_meta") {
        return ansible::hosts(&groups::from_list(document)?);
    }
    let is_output = |name: &&String| document[*name].get("value").is_some();
    match document.keys().find(|name| !is_output(name)) {
        None => terraform::hosts(&document),
        Some(name) if document.keys().any(|name| is_output(&name)) => {
            Err(Error::usage(format!("the output {name:?} has no `value`")))
        }
        Some(_) => ansible::hosts(&yaml::parse(text, shown)?),
    }
}

/// The byte offset of a line and column that count from 1.
fn offset(text: &str, line: usize, column: usize) -> usize {
    let before = text.split_inclusive('\n').take(line.saturating_sub(1));
    before.map(str::len).sum::<usize>() + column.saturating_sub(1)
}

impl Imported {
    /// Says each thing once, however many hosts it concerns.
    fn warn(&mut self, warning: impl Into<String>) {
        let warning = warning.into();
        if !self.warnings.contains(&warning) {
            self.warnings.push(warning);
        }
    }

    /// Other tools allow names, such as `web_1`, that Kubernetes does not.
    fn node_name(&mut self, name: &str) -> Result<String> {
        names::name(name, "node").or_else(|invalid| {
            self.warn("names that Kubernetes does not allow were changed, as web_1 to web-1");
            names::to_dns_label(name).ok_or(invalid)
        })
    }
}

/// A string, number or boolean as text.
fn scalar(value: &serde_json::Value, key: &str) -> Result<String> {
    use serde_json::Value;
    match value {
        Value::String(text) => Ok(text.trim().to_owned()),
        Value::Number(number) if !number.is_f64() => Ok(number.to_string()),
        Value::Bool(flag) => Ok(flag.to_string()),
        _ => Err(Error::usage(format!(
            "`{key}` must be a string or a whole number"
        ))),
    }
}

fn port(text: &str) -> Result<u16> {
    let port = text.parse::<std::num::NonZeroU16>();
    Ok(port.or_usage(format!("{text:?} is not a port"))?.get())
}

/// A relative path starts at the working directory, as it does for the tool that wrote it.
fn identity(text: &str) -> Result<std::path::PathBuf> {
    let here = std::env::current_dir().or_usage("cannot find the working directory")?;
    super::folder::resolve(&here, text)
}

fn labels(table: &super::Table) -> Result<std::collections::BTreeMap<String, String>> {
    let label = |(key, value): (&String, _)| {
        let value = scalar(value, key)?;
        names::check_pair(key, &value, "label")?;
        Ok((key.clone(), value))
    };
    table.iter().map(label).collect()
}
