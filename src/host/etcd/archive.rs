//! The backup file: a gzipped tar of a manifest, the PKI, any encryption file and the snapshot.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read, Seek, Write};

use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use serde::{Deserialize, Serialize};

use crate::error::{Cause, Error, Result};
use crate::local::{self, MIB};
use crate::pki::{SHARED, Store};

const FORMAT: u64 = 1;
const MANIFEST: &str = "manifest.json";
const SNAPSHOT: &str = "snapshot.db";
const ENCRYPTION: &str = "encryption-provider.yaml";
/// etcd advises at most 8 GiB.
const SNAPSHOT_LIMIT: u64 = 64 * 1024 * MIB;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct About {
    pub created: String,
    pub cluster_name: String,
    pub cluster_id: String,
    pub endpoint: String,
    pub kubernetes: semver::Version,
    /// etcd's revision just before the snapshot, or 0 if etcd did not answer.
    pub revision: u64,
    /// Where a control plane keeps the encryption-provider file.
    pub encryption_path: Option<String>,
}

#[derive(Serialize, Deserialize)]
struct Manifest {
    format: u64,
    #[serde(flatten)]
    about: About,
    /// Of every other file.
    sha256: BTreeMap<String, String>,
}

pub struct Archive {
    pub about: About,
    pub pki: Store,
    pub encryption: Option<Vec<u8>>,
    pub snapshot: File,
}

impl Archive {
    pub fn write(&self, into: impl Write) -> io::Result<()> {
        let pki = self
            .pki
            .files()
            .map(|(name, bytes)| (format!("pki/{name}"), bytes));
        let encryption = self
            .encryption
            .as_deref()
            .map(|bytes| (ENCRYPTION.to_owned(), bytes));
        let small: Vec<(String, &[u8])> = pki.chain(encryption).collect();
        let digests = small
            .iter()
            .map(|(name, bytes)| (name.clone(), local::sha256(bytes)));
        let manifest = serde_json::to_vec_pretty(&Manifest {
            format: FORMAT,
            about: self.about.clone(),
            sha256: digests
                .chain([(SNAPSHOT.to_owned(), self.snapshot_sha256()?)])
                .collect(),
        })?;
        let mut tar = tar::Builder::new(GzEncoder::new(into, Compression::fast()));
        let mut add = |name: &str, size: u64, data: &mut dyn Read| {
            let mut header = tar::Header::new_gnu();
            header.set_size(size);
            header.set_mode(0o600);
            tar.append_data(&mut header, name, data)
        };
        add(MANIFEST, manifest.len() as u64, &mut &manifest[..])?;
        for (name, mut bytes) in small {
            add(&name, bytes.len() as u64, &mut bytes)?;
        }
        (&self.snapshot).rewind()?;
        add(
            SNAPSHOT,
            self.snapshot.metadata()?.len(),
            &mut &self.snapshot,
        )?;
        tar.into_inner()?.finish().map(drop)
    }

    /// Whether `from` begins as an archive does, whatever state the rest is in.
    pub fn begins(from: impl Read) -> bool {
        let mut name = [0; MANIFEST.len()];
        GzDecoder::new(from).read_exact(&mut name).is_ok() && name == MANIFEST.as_bytes()
    }

    /// Checks every byte. `snapshot` is an empty file to unpack into; no name in the archive is
    /// ever used as a path.
    pub fn read(from: impl Read, mut snapshot: File) -> Result<Self> {
        let mut tar = tar::Archive::new(GzDecoder::new(from));
        let mut small = BTreeMap::new();
        let mut manifest = None;
        for entry in tar.entries().map_err(damaged)?.raw(true) {
            let mut entry = entry.map_err(damaged)?;
            let name = String::from_utf8_lossy(&entry.path_bytes()).into_owned();
            if entry.size()
                > if name == SNAPSHOT {
                    SNAPSHOT_LIMIT
                } else {
                    MIB
                }
            {
                return Err(damaged(format!("{name:?} is too large")));
            }
            let shared = name
                .strip_prefix("pki/")
                .is_some_and(|name| SHARED.contains(&name));
            if name == SNAPSHOT && manifest.is_some() {
                unpack(&mut entry, &mut snapshot)?;
                continue;
            }
            let mut bytes = Vec::new();
            entry.read_to_end(&mut bytes).map_err(damaged)?;
            match &manifest {
                None if name == MANIFEST => manifest = Some(parse(&bytes)?),
                Some(_) if shared || name == ENCRYPTION => drop(small.insert(name, bytes)),
                _ => return Err(damaged(format!("{name:?} does not belong in it"))),
            }
        }
        // gzip checks its own sum only at the very end.
        io::copy(&mut tar.into_inner().take(MIB), &mut io::sink()).map_err(damaged)?;
        let manifest = manifest.ok_or_else(|| damaged("it is empty"))?;
        let mut archive = Self {
            about: manifest.about,
            pki: Store::default(),
            encryption: None,
            snapshot,
        };
        let digest = archive
            .snapshot_sha256()
            .or_failed("cannot read the unpacked snapshot")?;
        let mut found = BTreeMap::from([(SNAPSHOT.to_owned(), digest)]);
        for (name, bytes) in small {
            found.insert(name.clone(), local::sha256(&bytes));
            match name.strip_prefix("pki/") {
                Some(name) => archive.pki.insert(name, bytes),
                None => archive.encryption = Some(bytes),
            }
        }
        if found != manifest.sha256 {
            return Err(damaged("its files do not match its manifest"));
        }
        Ok(archive)
    }

    pub fn snapshot_sha256(&self) -> io::Result<String> {
        (&self.snapshot).rewind()?;
        crate::local::sha256_of(&self.snapshot)
    }
}

/// Unlike `io::copy`, it tells the two sides' errors apart: a full disk is not a damaged archive.
fn unpack(from: &mut impl Read, into: &mut File) -> Result<()> {
    let mut buffer = vec![0; 1 << 18];
    while let read @ 1.. = from.read(&mut buffer).map_err(damaged)? {
        into.write_all(&buffer[..read]).map_err(|cause| {
            Error::failed("cannot unpack the snapshot in the cluster folder")
                .because(cause)
                .with_hint("make room on that folder's disk")
        })?;
    }
    Ok(())
}

fn parse(bytes: &[u8]) -> Result<Manifest> {
    let value: serde_json::Value = serde_json::from_slice(bytes).map_err(damaged)?;
    if value["format"].as_u64() > Some(FORMAT) {
        return Err(
            Error::usage("the archive was written by a newer boot").with_hint("upgrade boot")
        );
    }
    serde_json::from_value(value).map_err(damaged)
}

fn damaged(cause: impl std::fmt::Display) -> Error {
    Error::usage("the file is damaged, or is not an archive of `boot etcd backup`").because(cause)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn written() -> Vec<u8> {
        let mut archive = Archive {
            about: About {
                created: "2026-01-01T00:00:00Z".into(),
                cluster_name: "prod".into(),
                cluster_id: "1".into(),
                endpoint: "10.0.0.1:6443".into(),
                kubernetes: semver::Version::new(1, 34, 3),
                revision: 7,
                encryption_path: Some("/etc/keys.yaml".into()),
            },
            pki: Store::default(),
            encryption: Some(b"keys".to_vec()),
            snapshot: tempfile::tempfile().unwrap(),
        };
        archive.pki.insert("etcd/ca.crt", b"ca".to_vec());
        archive.snapshot.write_all(b"objects").unwrap();
        let mut bytes = Vec::new();
        archive.write(&mut bytes).unwrap();
        bytes
    }

    fn read(bytes: &[u8]) -> Result<Archive> {
        Archive::read(bytes, tempfile::tempfile().unwrap())
    }

    /// The archive with some text changed, and gzip's own sum made right again.
    fn edited(old: &str, new: &str) -> String {
        let mut tar = Vec::new();
        GzDecoder::new(&written()[..])
            .read_to_end(&mut tar)
            .unwrap();
        let at = tar
            .windows(old.len())
            .position(|w| w == old.as_bytes())
            .unwrap();
        tar[at..at + new.len()].copy_from_slice(new.as_bytes());
        let mut gzip = GzEncoder::new(Vec::new(), Compression::fast());
        gzip.write_all(&tar).unwrap();
        read(&gzip.finish().unwrap()).err().unwrap().to_string()
    }

    #[test]
    fn what_is_written_is_read() {
        let archive = read(&written()).unwrap();
        assert_eq!(archive.pki.get("etcd/ca.crt"), Some(&b"ca"[..]));
        assert_eq!(archive.encryption.as_deref(), Some(&b"keys"[..]));
        assert_eq!(archive.snapshot_sha256().unwrap(), local::sha256("objects"));
    }

    #[test]
    fn an_archive_that_is_cut_short_or_changed_is_refused() {
        let whole = written();
        for size in (0..whole.len()).rev().step_by(7) {
            assert!(read(&whole[..size]).is_err(), "{size} bytes passed");
        }
        assert!(edited("objects", "Objects").contains("do not match"));
    }

    #[test]
    fn a_failed_write_is_not_blamed_on_the_archive() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let read_only = File::open(file.path()).unwrap();
        let error = Archive::read(&written()[..], read_only).err().unwrap();
        assert!(error.message.starts_with("cannot unpack"), "{error}");
        assert_eq!(error.exit_code(), 1);
    }

    #[test]
    fn a_newer_format_is_refused() {
        assert!(edited("\"format\": 1", "\"format\": 2").contains("newer boot"));
    }
}
