//! Hosts from other tools' files, for `boot cluster init --from`.
//!
//! `ini` and `yaml` read Ansible's formats into `groups`, `var_files` adds to those, and `ansible`
//! makes hosts of them. `kubespray` and `mirrors` turn the other `variables` into `settings`.

mod ansible;
mod groups;
mod ini;
mod kubespray;
mod mirrors;
mod settings;
mod ssh_arguments;
mod terraform;
mod var_files;
mod variables;
mod yaml;

use std::collections::HashSet;
use std::path::Path;

use self::groups::Inventory;
pub(crate) use self::settings::Settings;
use self::variables::Variables;
use super::document::SIZE_LIMIT;
use super::excerpt::excerpt;
use super::{Host, Role, names};
use crate::error::{Cause, Error, Result};
use crate::local;

const BOTH_ROLES: &str =
    "some control planes are also workers: set schedule_on_control_plane = true";

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Imported {
    /// Control planes first, and otherwise in the file's order.
    pub hosts: Vec<Host>,
    /// What was left out or changed.
    pub warnings: Vec<String>,
}

/// Reads an Ansible inventory, the output of `terraform output -json`, or a plain list of hosts.
pub fn import(path: &Path) -> Result<Imported> {
    import_with_settings(path).map(|(imported, _)| imported)
}

pub(crate) fn import_with_settings(path: &Path) -> Result<(Imported, Settings)> {
    let shown = path.display().to_string();
    if path.is_dir() {
        return Err(Error::usage(format!("{shown} is a folder"))
            .with_hint("name the inventory file, or save `ansible-inventory --list` to one"));
    }
    let text = local::read_text(path, SIZE_LIMIT)?;
    let text = text.ok_or_else(|| Error::usage(format!("{shown} does not exist")))?;
    let read = parse(&text, &shown).and_then(|parsed| convert(parsed, path));
    read.map_err(|error| error.within(format!("cannot import {shown}")))
}

enum Parsed {
    Ansible(Inventory),
    Terraform(super::Table),
}

/// Goes by content, since inventories often have no extension and may come through a pipe.
fn parse(text: &str, shown: &str) -> Result<Parsed> {
    let text = &text.replace("\r\n", "\n").replace('\r', "\n");
    let mut lines = text.lines().map(str::trim);
    let first = lines.find(|line| !line.is_empty() && !line.starts_with(['#', ';']));
    let first = first.unwrap_or_default();
    let word = first.split_whitespace().next().unwrap_or_default();
    if first.starts_with('{') {
        json(text, shown)
    } else if matches!(word, "---" | "%YAML") || (word.ends_with(':') && !word.ends_with("::")) {
        yaml::parse(text, shown).map(Parsed::Ansible)
    } else {
        ini::parse(text, shown).map(Parsed::Ansible)
    }
}

fn convert(parsed: Parsed, path: &Path) -> Result<(Imported, Settings)> {
    let (mut imported, settings): (Imported, Settings) = match parsed {
        Parsed::Terraform(outputs) => (terraform::hosts(&outputs)?, Settings::default()),
        Parsed::Ansible(mut inventory) => {
            let mut imported: Imported = Imported::default();
            inventory.add_k8s_cluster();
            var_files::read(path, &mut inventory, &mut imported)?;
            let members = ansible::hosts(&inventory, &mut imported)?;
            let settings: Settings = kubespray::settings(Variables::new(&members), &imported.hosts);
            (imported, settings)
        }
    };
    if imported.hosts.is_empty() {
        let error = Error::usage("it lists no hosts for the cluster");
        return Err(imported.warnings.iter().fold(error, Error::because));
    }
    imported.hosts.sort_by_key(|host| host.role);
    imported.merge_roles();
    if imported.hosts[0].role != Role::ControlPlane {
        imported.warn("no host is a control plane: set `role` on one or three in cluster.toml");
    }
    Ok((imported, settings))
}

fn json(text: &str, shown: &str) -> Result<Parsed> {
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
        return groups::from_list(document).map(Parsed::Ansible);
    }
    let is_output = |name: &&String| document[*name].get("value").is_some();
    match document.keys().find(|name| !is_output(name)) {
        None => Ok(Parsed::Terraform(document)),
        Some(name) if document.keys().any(|name| is_output(&name)) => {
            Err(Error::usage(format!("the output {name:?} has no `value`")))
        }
        Some(_) => yaml::parse(text, shown).map(Parsed::Ansible),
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

    /// A machine that is listed once for each role, perhaps under two names, is a control plane.
    fn merge_roles(&mut self) {
        let route = |host: &Host| {
            (
                host.machine(),
                host.target.port.unwrap_or(22),
                host.bastion.clone(),
            )
        };
        let is_plane = |host: &Host| host.role == Role::ControlPlane;
        let planes: HashSet<_> = self
            .hosts
            .iter()
            .filter(|host| is_plane(host))
            .map(route)
            .collect();
        let listed: usize = self.hosts.len();
        self.hosts
            .retain(|host| is_plane(host) || !planes.contains(&route(host)));
        if self.hosts.len() < listed {
            self.warn(BOTH_ROLES);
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

fn first_few<'a>(names: impl IntoIterator<Item = &'a str>) -> String {
    let mut names = names.into_iter();
    let shown: Vec<&str> = names.by_ref().take(10).collect();
    shown.join(", ") + names.next().map_or("", |_| " and more")
}

/// About how many bytes a copy of `value` takes.
fn size(value: &serde_json::Value) -> usize {
    value
        .as_str()
        .map_or_else(|| value.to_string().len(), str::len)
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
