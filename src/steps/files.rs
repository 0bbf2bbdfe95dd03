//! The user's `[[files]]`.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use serde_json::json;

use crate::config::Host;
use crate::engine::{Context, Definition, File, Node, Resource, Unit, UnitGoal, UserFile};
use crate::error::{Cause, Error, Result};
use crate::template::{self, ClusterValues};

pub(super) const STEPS: &[Definition] = &[Definition::new(
    "files.upload",
    "Writes the `[[files]]` that select this host, and restarts their units",
    upload,
)];

fn upload(context: &Context) -> Result<Vec<Resource>> {
    let mut resources = Vec::new();
    let mut units = BTreeSet::new();
    for file in &context.cluster.files {
        let entry = &file.entry;
        if entry.selector.matches(context.host) {
            let restart = entry
                .restart
                .iter()
                .map(|unit| unit.trim_end_matches(".service").to_owned());
            units.extend(restart.clone());
            resources.push(Resource::File(File {
                bytes: render_user_file(
                    file,
                    &context.cluster.values(),
                    context.host,
                    context.node,
                )?,
                mode: entry.mode,
                owner: entry.owner.clone(),
                secret: entry.secret,
                restart: restart.collect(),
                ..File::new(&entry.path, [])
            }));
        }
    }
    resources.extend(
        units
            .into_iter()
            .map(|unit| Unit::new(unit, UnitGoal::Current).into()),
    );
    Ok(resources)
}

/// Whether the user's files write `path` on this host or, if it is a folder, something below it.
pub(super) fn provides(context: &Context, path: &str) -> bool {
    let mut entries = context.config.files.iter();
    entries.any(|entry| {
        Path::new(&entry.path).starts_with(path) && entry.selector.matches(context.host)
    })
}

/// The file's bytes for one host, after the template pass if it has one.
pub fn render_user_file(
    file: &UserFile,
    cluster: &ClusterValues,
    host: &Host,
    node: &Node,
) -> Result<Arc<[u8]>> {
    let entry = &file.entry;
    if !entry.template {
        return Ok(file.bytes.clone());
    }
    let source = std::str::from_utf8(&file.bytes)
        .or_usage(format!("the template for {} is not text", entry.path))?;
    let values = json!({
        "cluster": cluster,
        "node": {
            "name": node.name,
            "address": node.address,
            "role": host.role,
            "labels": host.labels,
        },
    });
    match template::render(&entry.path, source, &values) {
        Ok(text) => Ok(text.as_bytes().into()),
        // A template's error quotes its source.
        Err(_) if entry.secret => Err(Error::usage(format!(
            "the template for {} is not valid",
            entry.path
        ))
        .with_hint("the details are withheld, since its content is secret")),
        Err(error) => Err(error),
    }
}
