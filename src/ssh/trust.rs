//! Decides whether a host's key is the right one, and remembers new hosts.

use std::collections::HashMap;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use russh::keys::{Certificate, HashAlg, PublicKey, PublicKeyOrCertificate};

use super::known_hosts::{self, Entry, Role, fingerprint};
use super::route::Route;
use super::{Forgotten, Learn, Options, Prompter};
use crate::error::{Cause, Error, Result};
use crate::local::held;
use crate::{local, shell};

/// Its methods read and write files, so they block.
pub struct Trust {
    own: PathBuf,
    learn: Learn,
    prompter: Arc<dyn Prompter>,
    files: Mutex<HashMap<PathBuf, Arc<Vec<Entry>>>>,
    /// Keys first seen in this run, by name.
    learned: Mutex<HashMap<String, Vec<u8>>>,
}

/// What the files say about one host.
pub struct Record {
    /// As known_hosts spells it.
    name: String,
    /// Without the port.
    host: String,
    entries: Vec<Entry>,
    /// Entries for the bare name of a host on another port. As in OpenSSH they can vouch for its
    /// key, but they may be about another sshd, so they cannot contradict it.
    portless: Vec<Entry>,
}

impl Record {
    fn all(&self, role: Role) -> impl Iterator<Item = &Entry> {
        let entries = self.entries.iter().chain(&self.portless);
        entries.filter(move |entry| entry.role == role)
    }

    /// The key types on record, the most telling first.
    pub fn algorithms(&self) -> Vec<&str> {
        self.all(Role::HostKey).map(|e| &*e.algorithm).collect()
    }

    pub fn has_authority(&self) -> bool {
        self.all(Role::Authority).next().is_some()
    }
}

impl Trust {
    pub fn new(options: &Options) -> Self {
        Self {
            own: options.known_hosts.clone(),
            learn: options.learn,
            prompter: options.prompter.clone(),
            files: Mutex::default(),
            learned: Mutex::default(),
        }
    }

    pub fn record(&self, route: &Route) -> Result<Record> {
        let host = route.key_alias.as_ref().unwrap_or(&route.hostname);
        let host = host.to_lowercase();
        let name = match (&route.key_alias, route.port) {
            (Some(_), _) | (None, 22) => host.clone(),
            (None, port) => format!("[{host}]:{port}"),
        };
        let (mut entries, mut portless) = (Vec::new(), Vec::new());
        for file in [&self.own].into_iter().chain(&route.known_hosts) {
            for entry in self.entries(file)?.iter() {
                if entry.covers(&name) {
                    entries.push(entry.clone());
                } else if name != host && entry.covers(&host) {
                    portless.push(entry.clone());
                }
            }
        }
        Ok(Record {
            name,
            host,
            entries,
            portless,
        })
    }

    fn entries(&self, file: &Path) -> Result<Arc<Vec<Entry>>> {
        let mut files = held(&self.files);
        if let Some(entries) = files.get(file) {
            return Ok(entries.clone());
        }
        let entries = Arc::new(known_hosts::parse(&known_hosts::read(file)?, file));
        files.insert(file.to_owned(), entries.clone());
        Ok(entries)
    }

    /// Returns the fingerprint of a key that is trusted.
    pub fn check(
        &self,
        route: &Route,
        record: &Record,
        shown: &PublicKeyOrCertificate,
    ) -> Result<String> {
        let public = shown.public_key();
        let key = wire_format(&public)?;
        let signer = |certificate: &Certificate| certificate.signature_key().clone().into();
        let signer = shown.certificate().map(|c| wire_format(&signer(c)));
        let signer = signer.transpose()?;
        let is_signer = |entry: &Entry| Some(&entry.key) == signer.as_ref();

        let mut revoked = record.all(Role::Revoked);
        if let Some(entry) = revoked.find(|entry| entry.key == key || is_signer(entry)) {
            let cause = format!("{} revokes {}", entry.place(), fingerprint(&entry.key));
            return Err(
                Error::failed(format!("the host key of {} is revoked", route.place()))
                    .because(cause)
                    .with_hint("give the host new keys"),
            );
        }
        if record.all(Role::HostKey).any(|entry| entry.key == key) {
            return Ok(fingerprint(&key));
        }
        if let Some(certificate) = shown.certificate()
            && record.all(Role::Authority).any(is_signer)
        {
            let invalid = format!("the host certificate of {} is not valid", route.place());
            validate(certificate, &record.host)
                .or_failed(invalid)
                .map_err(|error| error.with_hint("have the host's key signed again"))?;
            return Ok(fingerprint(&key));
        }
        let algorithm = public.algorithm().to_string();
        self.compare(route, record, &record.entries, &algorithm, &key)?;
        self.first_contact(route, record, &algorithm, &key)?;
        Ok(fingerprint(&key))
    }

    /// Whether `entries` hold the key. It is an error if they hold only others.
    fn compare(
        &self,
        route: &Route,
        record: &Record,
        entries: &[Entry],
        algorithm: &str,
        key: &[u8],
    ) -> Result<bool> {
        let own = |entry: &&Entry| entry.role == Role::HostKey && entry.covers(&record.name);
        let known: Vec<&Entry> = entries.iter().filter(own).collect();
        if known.iter().any(|entry| entry.key == key) {
            return Ok(true);
        }
        let Some(old) = known.iter().min_by_key(|e| e.algorithm != algorithm) else {
            return Ok(false);
        };
        let held = match old.key.as_slice() {
            [] => "a damaged key".to_owned(),
            old_key => format!("{} {}", old.algorithm, fingerprint(old_key)),
        };
        let mut forget = format!("boot node forget-key {}", shell::quote(&route.name));
        if route.port != 22 && route.name == route.hostname {
            forget += &format!(" --port {}", route.port);
        }
        if let Some(other) = known.iter().find(|entry| *entry.file != self.own) {
            let file = shell::quote(other.file.to_string_lossy());
            let name = shell::quote(&record.name);
            forget += &format!("` and `ssh-keygen -f {file} -R {name}");
        }
        Err(changed(route, algorithm, key)
            .because(format!("{} has {held}", old.place()))
            .with_hint(format!(
                "if the host was replaced, run `{forget}`; if not, someone may be intercepting the connection"
            )))
    }

    fn first_contact(
        &self,
        route: &Route,
        record: &Record,
        algorithm: &str,
        key: &[u8],
    ) -> Result<()> {
        let (shown, own) = (fingerprint(key), self.own.display());
        if self.learn == Learn::Strict || route.strict {
            let line = known_hosts::with("", &record.name, algorithm, key);
            let message = format!("the host key of {} is not on record", route.place());
            return Err(Error::failed(message)
                .because(format!("it shows {algorithm} {shown}"))
                .because("strict host key checking is on")
                .with_hint(format!(
                    "check that fingerprint, then add this line to {own}: {}",
                    line.trim_end()
                )));
        }
        let mut learned = held(&self.learned);
        match learned.get(&record.name) {
            Some(first) if first == key => return Ok(()),
            Some(first) => {
                let cause = format!("earlier in this run it showed {}", fingerprint(first));
                return Err(changed(route, algorithm, key).because(cause));
            }
            None => {}
        }
        let mut fate = "trusted for this run only".to_owned();
        if self.learn == Learn::Record {
            // Another boot may have met the host since the file was read.
            let _folder = self.lock_folder()?;
            let text = known_hosts::read(&self.own)?;
            let entries = known_hosts::parse(&text, &self.own);
            if !self.compare(route, record, &entries, algorithm, key)? {
                let text = known_hosts::with(&text, &record.name, algorithm, key);
                local::write(&self.own, text, 0o644)?;
            }
            held(&self.files).remove(&self.own);
            fate = "saved in known_hosts".to_owned();
        }
        learned.insert(record.name.clone(), key.to_owned());
        let notice = format!("new host key {algorithm} {shown}, {fate}");
        self.prompter.notice(&route.name, &notice);
        Ok(())
    }

    pub fn forget(&self, route: &Route) -> Result<Forgotten> {
        let name = self.record(route)?.name;
        held(&self.learned).remove(&name);
        let folder = self.lock_folder()?;
        let (text, removed) = known_hosts::without(&known_hosts::read(&self.own)?, &name);
        if removed > 0 {
            local::write(&self.own, text, 0o644)?;
        }
        drop(folder);
        held(&self.files).clear();

        let left = self.record(route)?.entries;
        let left = left.iter().filter(|entry| entry.role == Role::HostKey);
        let mut elsewhere: Vec<PathBuf> = left.map(|entry| entry.file.to_path_buf()).collect();
        elsewhere.dedup();
        Ok(Forgotten { removed, elsewhere })
    }

    fn lock_folder(&self) -> Result<File> {
        local::lock_folder(local::folder_of(&self.own))
    }
}

fn changed(route: &Route, algorithm: &str, key: &[u8]) -> Error {
    Error::failed(format!("the host key of {} has changed", route.place()))
        .because(format!("it now shows {algorithm} {}", fingerprint(key)))
}

fn wire_format(key: &PublicKey) -> Result<Vec<u8>> {
    key.to_bytes().or_failed("cannot encode the host's key")
}

/// Checks a certificate whose authority is already known to be trusted.
fn validate(certificate: &Certificate, host: &str) -> Result<(), String> {
    let names = certificate.valid_principals();
    if !certificate.cert_type().is_host() {
        return Err("it is a user's certificate".to_owned());
    }
    if !certificate.critical_options().is_empty() {
        return Err("it has critical options".to_owned());
    }
    if !names.is_empty() && !names.iter().any(|name| known_hosts::matches(name, host)) {
        return Err(format!("it is for {names:?}, not for {host}"));
    }
    let authority = certificate.signature_key().fingerprint(HashAlg::Sha256);
    let valid = certificate.validate([&authority]);
    valid.map_err(|_| "it has expired, is not valid yet, or has a bad signature".to_owned())
}
