//! Images: their names, their manifests, and the archive that containerd imports.

use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;

use serde::Deserialize;
use serde_json::json;

use super::blob::{self, Blob, Stream};
use crate::error::{Cause, Error, Result};
use crate::local::MIB;
use crate::release::{Arch, is_sha256};

pub const LARGEST_MANIFEST: u64 = 4 * MIB;
const OCI_INDEX: &str = "application/vnd.oci.image.index.v1+json";
const OCI_MANIFEST: &str = "application/vnd.oci.image.manifest.v1+json";
pub const MANIFEST_TYPES: [&str; 4] = [
    OCI_INDEX,
    OCI_MANIFEST,
    "application/vnd.docker.distribution.manifest.list.v2+json",
    "application/vnd.docker.distribution.manifest.v2+json",
];

/// An image's name, completed as the runtime completes it before it looks the image up.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Reference {
    pub registry: String,
    pub repository: String,
    /// A tag, or `sha256:…`.
    pub version: String,
}

impl Reference {
    pub fn sha256(&self) -> Option<&str> {
        self.version.strip_prefix("sha256:")
    }

    /// Its key in `boot.lock`.
    pub(super) fn key(&self) -> String {
        format!("image/{self}")
    }
}

impl FromStr for Reference {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (name, digest) = match text.trim().split_once('@') {
            Some((name, digest)) => (name, Some(digest)),
            None => (text.trim(), None),
        };
        let tagged = name.rsplit_once(':').filter(|(_, tag)| !tag.contains('/'));
        let (name, tag) = tagged.unwrap_or((name, "latest"));
        let is_host = |first: &str| first.contains(['.', ':']) || first == "localhost";
        let (registry, path) = match name.split_once('/').filter(|(first, _)| is_host(first)) {
            None => ("docker.io", name),
            Some(("index.docker.io", path)) => ("docker.io", path),
            Some(parts) => parts,
        };
        let made_of = |text: &str, others: &str| {
            let allowed = |c: char| c.is_ascii_alphanumeric() || others.contains(c);
            text.chars().all(allowed) && !text.is_empty() && !text.starts_with(['.', '-'])
        };
        let valid = made_of(registry, ".-:[]")
            && path.split('/').all(|part| made_of(part, "._-"))
            && !path.contains(|c: char| c.is_ascii_uppercase())
            && made_of(tag, "._-")
            && digest.is_none_or(|digest| hex_of(digest).is_some());
        if !valid {
            return Err(Error::usage(format!("{text:?} is not an image's name"))
                .with_hint("write REGISTRY/NAME:TAG or REGISTRY/NAME@sha256:DIGEST"));
        }
        let official = registry == "docker.io" && !path.contains('/');
        Ok(Self {
            registry: registry.to_owned(),
            repository: format!("{}{path}", if official { "library/" } else { "" }),
            version: digest.unwrap_or(tag).to_owned(),
        })
    }
}

impl fmt::Display for Reference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (registry, repository) = (&self.registry, &self.repository);
        let mark = if self.sha256().is_some() { '@' } else { ':' };
        write!(f, "{registry}/{repository}{mark}{}", self.version)
    }
}

/// Digests become paths in the cache, so nothing else may pass for one.
fn hex_of(digest: &str) -> Option<&str> {
    let lower = |hex: &&str| is_sha256(hex) && **hex == hex.to_ascii_lowercase();
    digest.strip_prefix("sha256:").filter(lower)
}

/// An index, which has `manifests`, or the manifest of one platform.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Manifest {
    media_type: Option<String>,
    pub manifests: Vec<Descriptor>,
    pub config: Option<Descriptor>,
    pub layers: Vec<Descriptor>,
}

#[derive(Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Descriptor {
    #[serde(default)]
    pub media_type: String,
    digest: String,
    pub size: u64,
    pub platform: Option<Platform>,
}

/// As an index has it, and an image's configuration too.
#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Platform {
    os: String,
    architecture: String,
    variant: String,
}

impl Manifest {
    pub fn read(blob: &Blob) -> Result<Self> {
        let bytes = blob.bytes("its manifest", LARGEST_MANIFEST)?;
        serde_json::from_slice(&bytes).or_failed("its manifest is not valid")
    }
}

impl Descriptor {
    pub fn sha256(&self) -> Result<&str> {
        let other = || Error::failed(format!("{:?} is not a SHA-256 digest", self.digest));
        hex_of(&self.digest).ok_or_else(other)
    }
}

impl Platform {
    /// Only the baseline variant, which every host of the architecture runs.
    pub fn is(&self, arch: Arch) -> bool {
        let baseline = match arch {
            Arch::Amd64 => "v1",
            Arch::Arm64 => "v8",
        };
        self.os == "linux"
            && Arch::from_uname(&self.architecture) == Some(arch)
            && ["", baseline].contains(&self.variant.as_str())
    }
}

/// All of an image that one architecture needs.
pub struct Image {
    pub name: Reference,
    /// What the name stands for at the registry. Keeping it keeps the image's digest.
    pub root: Blob,
    pub parts: Vec<Blob>,
}

impl Image {
    /// An OCI archive, without the parts whose digests are `held` by the host already.
    pub fn archive(&self, held: &BTreeSet<String>) -> Result<Stream> {
        let root = Manifest::read(&self.root)?;
        let implied = root.config.map_or(OCI_INDEX, |_| OCI_MANIFEST);
        let index = json!({
            "schemaVersion": 2,
            "manifests": [{
                "mediaType": root.media_type.as_deref().unwrap_or(implied),
                "digest": format!("sha256:{}", self.root.sha256),
                "size": self.root.size,
                "annotations": { "io.containerd.image.name": self.name.to_string() },
            }],
        });
        let layout = json!({ "imageLayoutVersion": "1.0.0" });
        let texts = [("oci-layout", layout), ("index.json", index)]
            .map(|(path, value)| (path.to_owned(), Stream::of(value.to_string().into())));
        let lacking = (self.parts.iter()).filter(|part| !held.contains(&part.sha256));
        let blobs = [&self.root].into_iter().chain(lacking).map(blob::entry);
        Ok(Stream::tar(texts.into_iter().chain(blobs)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_completed_as_the_runtime_does() {
        let digest = format!("sha256:{}", "a".repeat(64));
        for (written, complete) in [
            ("busybox", "docker.io/library/busybox:latest"),
            ("index.docker.io/a/b:1", "docker.io/a/b:1"),
            ("team/app:V1_2", "docker.io/team/app:V1_2"),
            ("localhost/app", "localhost/app:latest"),
            ("r.test:5000/a/b", "r.test:5000/a/b:latest"),
            ("[fd00::1]:5000/a:1", "[fd00::1]:5000/a:1"),
            (
                &format!("r.test/a:1@{digest}"),
                &format!("r.test/a@{digest}"),
            ),
        ] {
            assert_eq!(written.parse::<Reference>().unwrap().to_string(), complete);
        }
        for text in ["", "-a", "a b", "A", "r.test/../a", "a:", "a@sha256:1"] {
            assert!(text.parse::<Reference>().is_err(), "{text}");
        }
    }
}
