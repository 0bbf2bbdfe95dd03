//! `boot.lock`: exact versions, digests, and which cluster this folder stands for.

use std::collections::{BTreeMap, BTreeSet};

use semver::Version;
use serde::{Deserialize, Serialize};

use super::Folder;
use super::document::{Document, FORMAT, SIZE_LIMIT};
use super::folder::rewrite;
use crate::error::{Cause, Error, Result};
use crate::local;
use crate::release::{Arch, Artifact, Versions, is_sha256};

const HEADER: &str = "# Written by boot. Commit it; `boot lock update` moves the versions.\n";

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Lock {
    #[serde(default)]
    format: Option<u32>,
    /// The hashes of the CAs that this cluster had before `boot cert rotate`.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub(crate) former_cas: BTreeSet<String>,
    /// The version of CRI-O, in a cluster that has boot's.
    pub(crate) crio: Option<Version>,
    pub cluster: Option<ClusterPin>,
    pub versions: Option<Versions>,
    /// The version of each add-on.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub addons: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    digests: BTreeMap<String, String>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ClusterPin {
    pub id: String,
    pub ca_sha256: Option<String>,
    pub endpoint: Option<String>,
}

impl Default for Lock {
    fn default() -> Self {
        Self {
            format: Some(FORMAT),
            former_cas: BTreeSet::new(),
            crio: None,
            cluster: None,
            versions: None,
            addons: BTreeMap::new(),
            digests: BTreeMap::new(),
        }
    }
}

impl Lock {
    /// A folder without the file has pinned nothing yet.
    pub fn load(folder: &Folder) -> Result<Self> {
        match local::read_text(&folder.lock_file(), SIZE_LIMIT)? {
            Some(text) => {
                Self::parse(&text).map_err(|e| e.or_hint("restore boot.lock from version control"))
            }
            None => Ok(Self::default()),
        }
    }

    fn parse(text: &str) -> Result<Self> {
        let document = Document::new(text, "boot.lock");
        let mut lock: Self = document.read(&[])?;
        // An emptied file must not pass for a folder that has no cluster yet.
        if lock.format.is_none() {
            return Err(Error::usage("boot.lock is damaged: it has no `format`"));
        }
        if !lock.former_cas.iter().all(|digest| is_sha256(digest)) {
            return Err(document
                .root()
                .at("former_cas")
                .error("each of these must be a SHA-256 digest"));
        }
        for (key, digest) in &mut lock.digests {
            if !is_sha256(digest) {
                return Err(document
                    .root()
                    .at("digests")
                    .at(key)
                    .error("this is not a SHA-256 digest"));
            }
            digest.make_ascii_lowercase();
        }
        Ok(lock)
    }

    /// Reads the file afresh, applies `change`, and writes it if that changed anything. Other boot
    /// processes wait meanwhile, so `change` must be quick and must not edit the folder itself.
    pub fn edit<T>(folder: &Folder, change: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let _held = local::lock_folder(folder.root())?;
        let before = Self::load(folder)?;
        let mut after = before.clone();
        let outcome = change(&mut after)?;
        if after != before {
            let text =
                HEADER.to_owned() + &toml::to_string(&after).or_failed("cannot write boot.lock")?;
            Self::parse(&text)?;
            rewrite(&folder.lock_file(), &text)?;
        }
        Ok(outcome)
    }

    /// Pins the CA that a control plane of this cluster has. One that is still behind in a
    /// rotation does not move the pin back.
    pub(crate) fn pin_ca(&mut self, sha256: &str) {
        if let Some(pin) = self
            .cluster
            .as_mut()
            .filter(|_| !self.former_cas.contains(sha256))
        {
            let before = pin.ca_sha256.replace(sha256.to_owned());
            self.former_cas
                .extend(before.filter(|before| before != sha256));
        }
    }

    /// Whether the cluster has ever run.
    pub fn has_served(&self) -> bool {
        (self.cluster.as_ref()).is_some_and(|pin| pin.ca_sha256.is_some())
    }

    pub fn digest(&self, artifact: Artifact, version: &Version, arch: Arch) -> Option<&str> {
        self.pinned(&Self::key(artifact, version, arch))
    }

    pub fn set_digest(
        &mut self,
        artifact: Artifact,
        version: &Version,
        arch: Arch,
        digest: String,
    ) {
        self.digests
            .insert(Self::key(artifact, version, arch), digest);
    }

    /// A program's key. Those of images start with `image/`, and those of charts with `chart/`.
    pub fn key(artifact: Artifact, version: &Version, arch: Arch) -> String {
        format!("{}/{version}/{arch}", artifact.name())
    }

    pub fn pinned(&self, key: &str) -> Option<&str> {
        self.digests.get(key).map(String::as_str)
    }

    /// Returns the pin that stands, which is the first.
    pub fn pin(&mut self, key: &str, digest: String) -> String {
        self.digests.entry(key.to_owned()).or_insert(digest).clone()
    }

    /// Unlike a release, an image's tag may be meant to move.
    pub fn unpin_images(&mut self) {
        self.digests.retain(|key, _| !key.starts_with("image/"));
    }
}
