//! The cluster folder's `pki/`: the CAs and keys that every control plane shares.

use std::collections::BTreeMap;
use std::fmt;
use std::fs::File;
use std::path::Path;

use time::OffsetDateTime;

use super::{Authority, Certificate, KeyChange, Pair, Rotation, authority, pem};
use crate::error::{Error, Result};
use crate::local;

/// The files that every control plane shares, by their path under `/etc/kubernetes/pki` and under
/// the folder's `pki/`.
pub const SHARED: [&str; 10] = [
    "ca.crt",
    "ca.key",
    "front-proxy-ca.crt",
    "front-proxy-ca.key",
    "etcd/ca.crt",
    "etcd/ca.key",
    "sa.key",
    "sa.pub",
    KUBELET_CERT,
    KUBELET_KEY,
];

const KUBELET_CA: &str = "kubelet-ca";
const KUBELET_CERT: &str = "kubelet-ca.crt";
const KUBELET_KEY: &str = "kubelet-ca.key";

#[derive(Clone, Default)]
pub struct Store {
    files: BTreeMap<String, Vec<u8>>,
    /// Set only in the keys of a run's view.
    pub(crate) due: Due,
}

/// What a run has to do about the cluster's keys.
#[derive(Clone, Default)]
pub(crate) struct Due {
    /// The changes that bring the folder's copy up to date.
    pub folder: Vec<String>,
    pub encryption: Option<KeyChange>,
    pub rotation: Option<Rotation>,
}

impl Store {
    /// Whatever of [`SHARED`] is in `dir`, which need not exist.
    pub fn load(dir: &Path) -> Result<Self> {
        let mut store = Self::default();
        for name in SHARED {
            if let Some(text) = read(dir, name)? {
                store.insert(name, text.into_bytes());
            }
        }
        Ok(store)
    }

    pub fn get(&self, name: &str) -> Option<&[u8]> {
        self.files.get(name).map(Vec::as_slice)
    }

    pub fn insert(&mut self, name: &str, bytes: Vec<u8>) {
        self.files.insert(name.to_owned(), bytes);
    }

    pub fn files(&self) -> impl Iterator<Item = (&str, &[u8])> {
        self.files.iter().map(|(n, bytes)| (n.as_str(), &bytes[..]))
    }

    /// Takes the files of `other` that this lacks.
    pub(crate) fn fill_from(&mut self, other: &Self) {
        for (name, bytes) in &other.files {
            self.files
                .entry(name.clone())
                .or_insert_with(|| bytes.clone());
        }
    }

    /// Checks what the user supplied for a new cluster.
    pub fn validate(&self, now: OffsetDateTime) -> Result<()> {
        for (name, _) in self.files() {
            let partner = partner(name);
            // The key alone is what an interrupted `ensure_kubelet_ca` leaves, and then completes.
            if self.get(&partner).is_none() && name != KUBELET_KEY {
                return Err(incomplete(name, &partner));
            }
            if let Some(stem) = name.strip_suffix(".crt")
                && let Some(authority) = self.authority(stem)?
            {
                in_date(authority.certificate(), now).map_err(unusable(name))?;
            }
        }
        if let (Some(key), Some(public)) = (self.get("sa.key"), self.get("sa.pub"))
            && !same_key(("sa.key", key), ("sa.pub", public))?
        {
            return Err(Error::usage("pki/sa.key does not match pki/sa.pub")
                .with_hint("`openssl pkey -in pki/sa.key -pubout` prints the matching sa.pub"));
        }
        Ok(())
    }

    /// The cluster's CA, if it is there and readable.
    pub fn ca(&self) -> Option<Certificate> {
        Certificate::parse(self.get("ca.crt")?).ok()
    }

    /// The CA in `STEM.crt` and `STEM.key`, or `None` unless both are there.
    pub fn authority(&self, stem: &str) -> Result<Option<Authority>> {
        let (cert, key) = (format!("{stem}.crt"), format!("{stem}.key"));
        let pair = self.get(&cert).zip(self.get(&key));
        pair.map(|(cert, key)| Authority::load(cert, key))
            .transpose()
            .map_err(|error| error.within(format!("cannot use pki/{cert} with pki/{key}")))
    }

    /// Writes the files that `dir` lacks, and returns their names. Writes nothing if a file there
    /// belongs to a different CA or key.
    pub fn save(&self, dir: &Path) -> Result<Vec<String>> {
        let _lock = lock(dir)?;
        let mut missing = Vec::new();
        for (name, bytes) in self.files() {
            for there in [name, &partner(name)] {
                match read(dir, there)? {
                    Some(text) if !same_key((name, bytes), (there, text.as_bytes()))? => {
                        return Err(different(dir, there));
                    }
                    None if there == name => missing.push(name.to_owned()),
                    _ => {}
                }
            }
        }
        // Keys first: a crash must not leave a certificate that nothing can sign for.
        let (keys, rest): (Vec<_>, Vec<_>) = missing.iter().partition(|n| n.ends_with(".key"));
        for name in keys.into_iter().chain(rest) {
            local::write(&dir.join(name), &self.files[name], 0o600)?;
        }
        Ok(missing)
    }
}

impl fmt::Debug for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.files.keys()).finish()
    }
}

/// Loads the kubelet CA from `dir`, or makes and saves one.
pub fn ensure_kubelet_ca(dir: &Path) -> Result<Pair> {
    let _lock = lock(dir)?;
    let save = |name, text: &str| local::write(&dir.join(name), text, 0o600);
    let pair = match (read(dir, KUBELET_CERT)?, read(dir, KUBELET_KEY)?) {
        (Some(cert), Some(key)) => Pair { cert, key },
        (Some(_), None) => return Err(incomplete(KUBELET_CERT, KUBELET_KEY)),
        // The key is written first, so this is the only state that a crash can leave.
        (None, Some(key)) => {
            let parsed = pem::private_key(key.as_bytes()).map_err(unusable(KUBELET_KEY))?;
            let cert = authority::self_sign(KUBELET_CA, &parsed)?;
            save(KUBELET_CERT, &cert)?;
            Pair { cert, key }
        }
        (None, None) => {
            let pair = Authority::generate(KUBELET_CA)?;
            save(KUBELET_KEY, &pair.key)?;
            save(KUBELET_CERT, &pair.cert)?;
            pair
        }
    };
    Authority::load(pair.cert.as_bytes(), pair.key.as_bytes()).map_err(|e| {
        e.within(format!(
            "cannot use pki/{KUBELET_CERT} with pki/{KUBELET_KEY}"
        ))
    })?;
    Ok(pair)
}

fn lock(dir: &Path) -> Result<File> {
    local::lock_folder(local::folder_of(dir))
}

fn read(dir: &Path, name: &str) -> Result<Option<String>> {
    let bytes = local::read(&dir.join(name), local::MIB)?;
    let text = bytes.map(|bytes| pem::clean(&bytes)).transpose();
    text.map_err(unusable(name))
}

/// The other half of a pair.
fn partner(name: &str) -> String {
    match name.rsplit_once('.') {
        Some(("sa", "key")) => "sa.pub".to_owned(),
        Some((stem, "key")) => format!("{stem}.crt"),
        Some((stem, _)) => format!("{stem}.key"),
        None => name.to_owned(),
    }
}

/// Whether two files, each a name and its content, are about one key.
fn same_key(one: (&str, &[u8]), other: (&str, &[u8])) -> Result<bool> {
    let (one, other) = (key_hashes(one)?, key_hashes(other)?);
    Ok(one.iter().any(|hash| other.contains(hash)))
}

/// Whether two copies of the file `name` have the same keys, however they were saved.
pub(crate) fn same_keys(name: &str, one: &[u8], other: &[u8]) -> bool {
    match (key_hashes((name, one)), key_hashes((name, other))) {
        (Ok(one), Ok(other)) => one == other,
        _ => pem::clean(one).ok() == pem::clean(other).ok(),
    }
}

fn key_hashes((name, bytes): (&str, &[u8])) -> Result<Vec<String>> {
    match name.rsplit_once('.') {
        Some((_, "key")) => pem::private_key(bytes).map(|key| vec![pem::key_sha256(&key)]),
        Some((_, "pub")) => pem::public_key_hashes(bytes),
        _ => Certificate::parse(bytes).map(|cert| vec![cert.key_sha256]),
    }
    .map_err(unusable(name))
}

fn in_date(cert: &Certificate, now: OffsetDateTime) -> Result<()> {
    if cert.not_after <= now {
        let message = format!("the certificate expired on {}", cert.not_after.date());
        return Err(
            Error::usage(message).with_hint("renew it, or remove the pair to get a new one")
        );
    }
    if cert.not_before > now {
        let (date, (hour, minute, _)) = (cert.not_before.date(), cert.not_before.to_hms());
        let message =
            format!("the certificate is not valid until {date} {hour:02}:{minute:02} UTC");
        return Err(Error::usage(message).with_hint("check this machine's clock"));
    }
    Ok(())
}

fn unusable(name: &str) -> impl FnOnce(Error) -> Error {
    move |error| error.within(format!("cannot use pki/{name}"))
}

fn incomplete(present: &str, absent: &str) -> Error {
    Error::usage(format!(
        "pki/{present} is there, but pki/{absent} is missing"
    ))
    .with_hint(format!(
        "add pki/{absent}, or remove pki/{present} to get a new pair"
    ))
}

fn different(dir: &Path, name: &str) -> Error {
    let path = dir.join(name);
    Error::failed(format!("{} belongs to a different CA or key than the cluster's", path.display()))
        .with_hint(format!(
            "check that this is the cluster's folder; if it is, move {} aside and run the same command again",
            dir.display()
        ))
}
