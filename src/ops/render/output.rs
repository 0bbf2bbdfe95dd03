//! Writes a render, replacing and removing only what an earlier one wrote.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Component, Path};

use serde::{Deserialize, Serialize};

use super::Files;
use crate::config::Folder;
use crate::error::{Cause, Error, Result};
use crate::local::{self, MIB, sha256};

const INDEX: &str = ".boot-render.json";
const FORMAT: u32 = 1;
const SIZE_LIMIT: u64 = 64 * MIB;

/// Each file of the last render, with its digest.
#[derive(Default, Serialize, Deserialize)]
struct Index {
    format: u32,
    #[serde(default)]
    files: BTreeMap<String, String>,
}

pub fn write(folder: &Folder, root: &Path, files: &Files) -> Result<()> {
    refuse_input(folder, root)?;
    let earlier = read_index(root)?.files;
    let digests = files
        .iter()
        .map(|(path, bytes)| (path.clone(), sha256(bytes)));
    let index = Index {
        format: FORMAT,
        files: digests.collect(),
    };
    let mut present = BTreeMap::new();
    for path in earlier.keys().chain(index.files.keys()) {
        let Some(digest) = digest_of(root, path)? else {
            continue;
        };
        if ![earlier.get(path), index.files.get(path)].contains(&Some(&digest)) {
            let why = match earlier.contains_key(path) {
                true => "it was edited since the last render",
                false => "no render wrote it",
            };
            return Err(in_the_way(&root.join(path), why));
        }
        present.insert(path, digest);
    }

    for path in present.keys().filter(|path| !files.contains_key(**path)) {
        fs::remove_file(root.join(path)).or_failed(format!("cannot remove {path}"))?;
        // Only an empty folder can be removed.
        let _ = parents(path).try_for_each(|parent| fs::remove_dir(root.join(parent)));
    }
    for (path, bytes) in files {
        if present.get(path) != index.files.get(path) {
            local::write(&root.join(path), bytes, 0o644)?;
        }
    }
    let text = format!("{:#}\n", serde_json::json!(index));
    local::write(&root.join(INDEX), text, 0o644)
}

/// The next run would take the output for add-ons.
fn refuse_input(folder: &Folder, root: &Path) -> Result<()> {
    let real = |path: &Path| {
        let path = std::path::absolute(path).ok()?;
        let existing = path.ancestors().find(|part| part.exists())?;
        Some(
            existing
                .canonicalize()
                .ok()?
                .join(path.strip_prefix(existing).ok()?),
        )
    };
    let in_addons = real(root).zip(real(&folder.addons()));
    if root.join("cluster.toml").exists() || in_addons.is_some_and(|(a, b)| a.starts_with(b)) {
        let message = format!("{} is where boot reads a cluster from", root.display());
        return Err(Error::usage(message).with_hint("name a new folder: `boot render rendered`"));
    }
    Ok(())
}

fn read_index(root: &Path) -> Result<Index> {
    if root.exists() && !root.is_dir() {
        return Err(in_the_way(root, "it is not a folder"));
    }
    let path = root.join(INDEX);
    let Some(text) = local::read_text(&path, SIZE_LIMIT)? else {
        return Ok(Index::default());
    };
    let index = serde_json::from_str::<Index>(&text).ok();
    if index.as_ref().is_some_and(|index| index.format > FORMAT) {
        let message = format!("{} was written by a newer boot", path.display());
        return Err(Error::usage(message).with_hint("upgrade boot, or render into a new folder"));
    }
    let inside = |file: &String| {
        let mut parts = Path::new(file).components();
        parts.all(|part| matches!(part, Component::Normal(_)))
    };
    index
        .filter(|index| index.files.keys().all(inside))
        .ok_or_else(|| {
            Error::usage(format!("{} is damaged", path.display()))
                .with_hint("render into a new folder")
        })
}

/// `None` if no file is there. A link would lead out of the folder, so it is refused.
fn digest_of(root: &Path, path: &str) -> Result<Option<String>> {
    let mut parts = parents(path)
        .chain([Path::new(path)])
        .map(|part| root.join(part));
    if let Some(link) = parts.find(|part| part.is_symlink()) {
        return Err(in_the_way(&link, "it is a link"));
    }
    let file = root.join(path);
    if !file.is_file() {
        return Ok(None);
    }
    Ok(local::read(&file, SIZE_LIMIT)?.map(sha256))
}

/// Innermost first.
fn parents(path: &str) -> impl Iterator<Item = &Path> {
    let all = Path::new(path).ancestors().skip(1);
    all.filter(|parent| !parent.as_os_str().is_empty())
}

fn in_the_way(path: &Path, why: &str) -> Error {
    Error::usage(format!("{} is in the way", path.display()))
        .because(why)
        .with_hint("move it away, or render into another folder; nothing was written")
}
