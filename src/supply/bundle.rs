//! The bundle's format: a plain tar archive of `bundle.json` and then `blobs/sha256/DIGEST`.
//! It is read in place, and never unpacked.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use semver::Version;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::charts::{self, Charts, Packed};
use super::needs::Tags;
use super::{Blob, Image, Reference, blob};
use crate::addons::Addon;
use crate::error::{Cause, Error, Result};
use crate::local::MIB;
use crate::release::{Arch, ReleaseFile};

pub const FORMAT: u64 = 1;
pub const CONTENTS: &str = "bundle.json";
pub const AGAIN: &str = "run `boot bundle create` again with this cluster.toml and boot.lock";
const LARGEST_CONTENTS: u64 = 4 * MIB;
const MAX_BLOBS: usize = 50_000;

/// Digests are hexadecimal SHA-256. Files and charts have the keys that they have in `boot.lock`.
#[derive(Serialize, Deserialize)]
pub struct Contents {
    pub format: u64,
    pub kubernetes: Version,
    pub architectures: BTreeSet<Arch>,
    pub tags: Tags,
    pub files: BTreeMap<String, String>,
    pub images: BTreeMap<String, ImageEntry>,
    pub charts: BTreeMap<String, ChartEntry>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct ImageEntry {
    pub digest: String,
    pub parts: BTreeMap<Arch, Vec<String>>,
}

#[derive(Serialize, Deserialize)]
pub struct ChartEntry {
    /// `None` for a chart in the cluster folder.
    pub digest: Option<String>,
    pub images: Vec<String>,
}

pub struct Bundle {
    pub path: PathBuf,
    pub contents: Contents,
    pub(super) blobs: BTreeMap<String, Blob>,
}

impl Bundle {
    /// Reads the table of contents. No blob has been checked yet.
    pub fn open(path: &Path) -> Result<Self> {
        let shown = path.display();
        let unreadable = format!("cannot read the bundle {shown}");
        if !path.metadata().or_usage(&unreadable)?.is_file() {
            return Err(Error::usage(unreadable).because("it is not a regular file"));
        }
        let file = Arc::new(File::open(path).or_usage(&unreadable)?);
        let mut entries = entries(&file).or_usage(unreadable)?;
        let Some(listing) = entries.remove(CONTENTS) else {
            return Err(Error::usage(format!("{shown} is not a bundle"))
                .with_hint("make one with `boot bundle create FILE`, and do not compress it"));
        };
        let damaged = |cause: &dyn std::fmt::Display| {
            Error::usage(format!("the bundle {shown} is damaged"))
                .because(format!("{CONTENTS}: {cause}"))
                .with_hint(format!("copy it again, or {AGAIN}"))
        };
        let bytes = listing.bytes("it", LARGEST_CONTENTS);
        let value = serde_json::from_slice(&bytes.map_err(|error| damaged(&error))?);
        let value: Value = value.map_err(|error| damaged(&error))?;
        if let Some(format) = value["format"].as_u64().filter(|format| *format > FORMAT) {
            let message = format!("{shown} has format {format}, and this boot reads {FORMAT}");
            return Err(Error::usage(message).with_hint("use the boot that made it"));
        }
        let blobs = entries.into_iter().filter_map(|(path, blob)| {
            let sha256 = path.strip_prefix(blob::FOLDER)?.to_owned();
            Some((sha256.clone(), Blob { sha256, ..blob }))
        });
        Ok(Self {
            path: path.to_owned(),
            contents: serde_json::from_value(value).map_err(|error| damaged(&error))?,
            blobs: blobs.collect(),
        })
    }

    pub(super) fn file(&self, file: &ReleaseFile) -> Result<Blob> {
        let key = file.key();
        self.blob(self.contents.files.get(&key), &key)
    }

    pub(super) fn image_digest(&self, name: &Reference) -> Option<String> {
        Some(self.contents.images.get(&name.to_string())?.digest.clone())
    }

    pub(super) fn image(&self, name: &Reference, arch: Arch) -> Result<Image> {
        let what = format!("{name} for {arch}");
        let entry = self.contents.images.get(&name.to_string());
        let parts = entry.and_then(|entry| entry.parts.get(&arch));
        let root = self.blob(parts.and(entry).map(|entry| &entry.digest), &what)?;
        let parts = (parts.into_iter().flatten()).map(|part| self.blob(Some(part), &what));
        Ok(Image {
            name: name.clone(),
            root,
            parts: parts.collect::<Result<_>>()?,
        })
    }

    pub(super) fn charts(&self, addons: &[Addon]) -> Result<Charts> {
        let mut found = Charts::new();
        for key in addons.iter().filter_map(charts::key) {
            let Some(entry) = self.contents.charts.get(&key) else {
                continue;
            };
            let mut archive = None;
            if let Some(digest) = &entry.digest {
                let blob = self.blob(Some(digest), &key)?;
                let bytes = blob.bytes(&key, charts::LARGEST)?;
                archive = Some((blob, bytes.into()));
            }
            let images = entry.images.clone();
            found.insert(key, Packed { archive, images });
        }
        Ok(found)
    }

    fn blob(&self, digest: Option<&String>, what: &str) -> Result<Blob> {
        let found = digest.and_then(|digest| self.blobs.get(digest));
        let lacking = || Error::failed(format!("the bundle lacks {what}")).with_hint(AGAIN);
        found.cloned().ok_or_else(lacking)
    }
}

/// Whether the file begins as a bundle does, whatever state the rest is in.
pub fn is_bundle(path: &Path) -> bool {
    let entries = File::open(path).and_then(|file| entries(&Arc::new(file)));
    entries.is_ok_and(|entries| entries.contains_key(CONTENTS))
}

/// The archive's files by their paths, up to any damage, so that what is lost can be named.
fn entries(file: &Arc<File>) -> io::Result<BTreeMap<String, Blob>> {
    let mut archive = tar::Archive::new(&**file);
    // Raw, since a long name would be read into memory whatever its size.
    let entries = archive.entries_with_seek()?.raw(true);
    let entries = entries.map_while(io::Result::ok).take(MAX_BLOBS);
    let named = entries.map(|entry| {
        let blob = Blob {
            file: file.clone(),
            start: entry.raw_file_position(),
            size: entry.size(),
            sha256: String::new(),
        };
        (String::from_utf8_lossy(&entry.path_bytes()).into(), blob)
    });
    Ok(named.collect())
}
