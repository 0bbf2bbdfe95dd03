//! Finds the add-ons of a cluster folder, and which of them are enabled.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::render::Renderer;
use super::source::{self, PATCHES, Source};
use super::spec::Spec;
use super::{Addon, Inputs, builtin, order};
use crate::config::{self, Table};
use crate::error::{Error, Result};
use crate::kube::Ref;

/// The enabled add-ons, rendered, in the order of applying them.
pub fn load(inputs: &Inputs) -> Result<Vec<Addon>> {
    let names = available(inputs)?;
    let enabled = names.iter().filter(|(_, enabled)| *enabled);
    let addons = enabled.map(|(name, _)| load_one(name, inputs));
    let addons = addons.collect::<Result<Vec<_>>>()?;
    refuse_duplicates(&addons)?;
    order::addons(addons, &names)
}

/// Every built-in and every add-on of the folder, by name, and whether it is enabled.
pub fn available(inputs: &Inputs) -> Result<Vec<(String, bool)>> {
    let settings = &inputs.config.addons;
    let mut found = BTreeMap::new();
    for name in builtin::names(inputs) {
        found.insert(name.to_owned(), builtin::is_enabled(name, inputs)?);
    }
    for name in source::visible(&inputs.folder.addons())? {
        let path = inputs.folder.addons().join(&name);
        if !path.is_dir() && source::is_manifest(&name) {
            return Err(Error::usage(format!("addons/{name} belongs to no add-on"))
                .with_hint(format!("move it into a folder, as in addons/NAME/{name}")));
        }
        // git leaves an empty folder behind when the last tracked file goes.
        if !path.is_dir() || source::visible(&path)?.is_empty() {
            continue;
        }
        if !is_name(&name) {
            return Err(
                Error::usage(format!("addons/{name} is not a valid name for an add-on"))
                    .with_hint("use up to 53 lower-case letters, digits and -"),
            );
        }
        let enabled = settings.get(&name).and_then(|addon| addon.enabled);
        found.entry(name).or_insert(enabled.unwrap_or(true));
    }
    for (name, addon) in settings {
        let is_network = ["flannel", "cilium"].contains(&name.as_str());
        if addon.enabled.is_none() && found.get(name) == Some(&false) && !is_network {
            let message = format!("[addons.{name}] has no effect, since {name} is not enabled");
            return Err(Error::usage(message).with_hint("add enabled = true to it, or false"));
        }
        // Its folder may be gone while its data is still to be deleted.
        let farewell = addon.enabled == Some(false) && addon.prune_data;
        if !found.contains_key(name) && !farewell {
            let hint = match config::suggest(name, found.keys().map(String::as_str)) {
                Some(meant) => format!("did you mean {meant}?"),
                None => format!("put its files in addons/{name}/, or remove the table"),
            };
            let message = format!("cluster.toml has [addons.{name}], but there is no such add-on");
            return Err(Error::usage(message).with_hint(hint));
        }
    }
    Ok(found.into_iter().collect())
}

/// A DNS label, within helm's limit for a release.
pub fn is_name(name: &str) -> bool {
    let allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
    (1..=53).contains(&name.len()) && name.chars().all(allowed) && name.trim_matches('-') == name
}

fn load_one(name: &str, inputs: &Inputs) -> Result<Addon> {
    let folder = inputs.folder.addons().join(name);
    let theirs = Source::read(&folder, format!("addons/{name}"))?;
    let ours = builtin::names(inputs)
        .contains(&name)
        .then(|| Source::builtin(name));
    check_files(name, &theirs, ours.is_some())?;
    let source = ours.as_ref().unwrap_or(&theirs);
    let mut spec = Spec::read(source)?;
    if let Some(url) = spec.chart.as_mut().and_then(|c| c.repository.as_mut()) {
        *url = inputs.config.downloads.mirrors.chart_repository(url);
    }
    spec.check_kubernetes(name, &inputs.cluster.version)?;

    let settings = inputs.config.addons.get(name).cloned().unwrap_or_default();
    let mut values = Value::Object(spec.values.clone());
    overlay(&mut values, &settings.values);
    let version = if ours.is_some() {
        if spec.chart.is_none() {
            check_values(name, &spec.values, &settings.values)?;
        }
        builtin::check(name, inputs.config, &values)?;
        spec.after
            .retain(|other| builtin::is_enabled(other, inputs).unwrap_or(true));
        Some(builtin::version(name, inputs, spec.version.as_deref())?)
    } else {
        settings.version.or(spec.version.clone())
    };
    let renderer = Renderer {
        spec: &spec,
        context: json!({
                   "cluster": inputs.cluster,
                   "values": values,
                   "version": version,
                   "kubelet_ca": inputs.kubelet_ca,
        "kube_proxy_mode": inputs.config.kube_proxy.get("mode").and_then(Value::as_str).unwrap_or("iptables"),
               }),
    };
    Ok(Addon {
        name: name.to_owned(),
        builtin: ours.is_some(),
        network: spec.network,
        ports: spec.ports.clone(),
        after: spec.after.clone(),
        timeout: spec.timeout()?,
        declared_images: renderer.images(source)?,
        objects: renderer.objects(source)?,
        patches: renderer.patches(&theirs)?,
        chart: renderer.chart(name, source, &folder)?,
        takes_ownership: spec
            .chart
            .as_ref()
            .is_some_and(|chart| chart.take_ownership),
        version,
    })
}

fn check_files(name: &str, theirs: &Source, builtin: bool) -> Result<()> {
    match (theirs.own_file(), builtin) {
        (Some(file), true) => Err(Error::usage(format!(
            "{} would be ignored, since {name} is built in",
            theirs.shown(file)
        ))
        .with_hint(format!(
            "put patches in addons/{name}/{PATCHES}, and other objects in a folder of another name"
        ))),
        (None, false) => {
            let hint = match config::suggest(name, builtin::NAMES) {
                Some(meant) => {
                    format!("to patch the built-in {meant}, name the folder addons/{meant}")
                }
                None => "add a .yaml file, or an addon.toml with a [chart]".to_owned(),
            };
            Err(Error::usage(format!("addons/{name} has no objects and no chart")).with_hint(hint))
        }
        _ => Ok(()),
    }
}

/// A built-in declares every value that it reads, so any other is a mistake.
fn check_values(name: &str, declared: &Table, given: &Table) -> Result<()> {
    for (key, value) in given {
        let Some(default) = declared.get(key) else {
            let known: Vec<&str> = declared.keys().map(String::as_str).collect();
            let hint = match config::suggest(key, known.iter().copied()) {
                Some(meant) => format!("did you mean {meant}?"),
                None => format!(
                    "its values are {}; a patch can change anything else",
                    known.join(", ")
                ),
            };
            return Err(
                Error::usage(format!("the add-on {name} has no value `{key}`")).with_hint(hint),
            );
        };
        if std::mem::discriminant(value) != std::mem::discriminant(default) {
            return Err(Error::usage(format!(
                "`{key}` in [addons.{name}.values] has the wrong type"
            ))
            .with_hint(format!("write it like its default, {default}")));
        }
    }
    Ok(())
}

/// Tables merge deeply and all else replaces, as in helm. `config::merge` would also reshape
/// `extraArgs` for kubeadm, which charts do not expect.
pub fn overlay(base: &mut Value, over: &Table) {
    if !base.is_object() {
        *base = json!({});
    }
    for (key, value) in over {
        match value {
            Value::Object(table) => overlay(&mut base[key], table),
            _ => base[key] = value.clone(),
        }
    }
}

/// Two versions of one object would undo each other on every run.
fn refuse_duplicates(addons: &[Addon]) -> Result<()> {
    let mut seen = BTreeMap::new();
    for addon in addons {
        for (file, objects) in &addon.objects {
            for object in objects {
                let id = Ref::of(object);
                let place = format!("addons/{}/{file}", addon.name);
                match seen.insert(id.identity().map(str::to_owned), (place.clone(), object)) {
                    Some((first, same)) if !(id.is_namespace() && same == object) => {
                        return Err(Error::usage(format!("{id} is in both {first} and {place}"))
                            .with_hint("keep one, and use a patch to change it"));
                    }
                    _ => {}
                }
            }
        }
    }
    Ok(())
}
