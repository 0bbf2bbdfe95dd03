//! Finds the keys and certificates to offer a host, in files and in the agent.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use russh::keys::agent::AgentIdentity;
use russh::keys::agent::client::AgentClient;
use russh::keys::ssh_key::public::KeyData;
use russh::keys::{Certificate, PrivateKey, PublicKey, decode_secret_key};
use secrecy::{ExposeSecret, SecretString};
use tokio::sync::OnceCell;
use tokio::time::timeout;

use super::blocking;
use super::route::Route;
use super::secrets::Terminal;
use crate::error::{Cause, Error, Result};
use crate::local::{self, MIB, held};

const AGENT_LIMIT: Duration = Duration::from_secs(10);
const PASSPHRASE_TRIES: usize = 3;

#[derive(Clone)]
pub enum Holder {
    File(Arc<KeyFile>),
    Agent(PathBuf, Box<AgentIdentity>),
}

#[derive(Clone)]
pub struct Credential {
    /// `None` for an encrypted PEM file with no `.pub` beside it.
    pub public: Option<KeyData>,
    pub certificate: Option<Certificate>,
    pub holder: Holder,
}

pub struct KeyFile {
    pub path: PathBuf,
    text: SecretString,
    public: Option<KeyData>,
    private: OnceCell<Result<Arc<PrivateKey>>>,
}

impl KeyFile {
    fn load(path: &Path) -> Result<Option<Self>> {
        let Some(text) = read_tidy(path)? else {
            return Ok(None);
        };
        let unusable = format!("cannot use the key {}", path.display());
        let beside = || PublicKey::from_openssh(&read_tidy(&suffixed(path, ".pub")).ok()??).ok();
        let (public, private) = match decode_secret_key(&text, None) {
            Ok(key) => (
                Some(key.public_key().clone()),
                Some(able_to_sign(key, path)),
            ),
            Err(russh::keys::Error::KeyIsEncrypted) => {
                let sealed = PrivateKey::from_openssh(&text).ok();
                (sealed.map(|k| k.public_key().clone()).or_else(beside), None)
            }
            Err(_) if text.contains("ENCRYPTED") => (beside(), None),
            // A public key picks out one of the agent's.
            Err(error) => {
                let public = PublicKey::from_openssh(&text).map_err(|_| error);
                let public = public.or_usage(&unusable)?;
                let cause = "it is a public key, and the agent does not hold its private half";
                let error = Error::failed(unusable).because(cause);
                (Some(public), Some(Err(error)))
            }
        };
        Ok(Some(Self {
            path: path.to_owned(),
            text: text.into(),
            public: public.map(|key| key.key_data().clone()),
            private: OnceCell::new_with(private),
        }))
    }

    /// The key, if it can sign without a question to the user.
    pub fn ready(&self) -> Option<&Arc<PrivateKey>> {
        self.private.get()?.as_ref().ok()
    }

    /// Asks for the passphrase, on behalf of all hosts.
    pub async fn unlock(&self, terminal: &Terminal) -> Result<Arc<PrivateKey>> {
        let path = self.path.display();
        let ask = || async {
            for _ in 0..PASSPHRASE_TRIES {
                let Some(phrase) = terminal.ask(format!("passphrase for {path}: ")).await else {
                    return Err(Error::failed(format!(
                        "{path} has a passphrase, and there is no terminal to ask on; load it with ssh-add"
                    )));
                };
                let text = self.text.clone();
                let decode =
                    move || decode_secret_key(text.expose_secret(), Some(phrase.expose_secret()));
                if let Ok(key) = blocking(decode).await? {
                    return able_to_sign(key, &self.path);
                }
            }
            Err(Error::failed(format!("the passphrase for {path} is wrong")))
        };
        self.private.get_or_init(ask).await.clone()
    }
}

/// The file of a FIDO key holds only a handle to the hardware, which the agent can use.
fn able_to_sign(key: PrivateKey, path: &Path) -> Result<Arc<PrivateKey>> {
    if key.algorithm().as_str().starts_with("sk-") {
        let path = path.display();
        let message = format!("{path} is a hardware key; load it with ssh-add");
        return Err(Error::failed(message));
    }
    Ok(Arc::new(key))
}

fn read_tidy(path: &Path) -> Result<Option<String>> {
    let tidy = |text: String| Vec::from_iter(text.trim().lines().map(str::trim)).join("\n");
    Ok(local::read_text(path, MIB)?.map(tidy))
}

fn suffixed(path: &Path, suffix: &str) -> PathBuf {
    let mut path = path.as_os_str().to_owned();
    path.push(suffix);
    path.into()
}

fn read_certificate(path: &Path) -> Result<Option<Certificate>> {
    let parsed = read_tidy(path)?.map(|text| Certificate::from_openssh(&text));
    let unusable = format!("cannot use the certificate {}", path.display());
    parsed.transpose().or_usage(unusable)
}

/// Reads each file, and lists each agent, once for all hosts.
#[derive(Default)]
pub struct Keyring {
    files: Mutex<HashMap<PathBuf, Result<Option<Arc<KeyFile>>>>>,
    agents: tokio::sync::Mutex<HashMap<PathBuf, Result<Vec<AgentIdentity>>>>,
    /// What worked last is offered first, which spares most hosts a row of refusals.
    favourite: Mutex<Option<Credential>>,
}

impl Keyring {
    /// What to offer, in order, and why anything else that was named cannot be offered.
    pub async fn credentials(&self, route: &Route) -> Result<(Vec<Credential>, Vec<Error>)> {
        let mut problems = Vec::new();
        let mut files = Vec::new();
        if let Some(path) = &route.identity {
            let missing = || Error::usage(format!("the key {} does not exist", path.display()));
            let hint = "give a private key to --identity, or to `identity` under [ssh]";
            let file = self.file(path).and_then(|file| file.ok_or_else(missing));
            files.push(file.map_err(|error| error.or_hint(hint))?);
        }
        for path in &route.identity_files {
            files.extend(self.file(path).map_err(|e| problems.push(e)).ok().flatten());
        }
        // Certificates are read each time, since short-lived ones are renewed during a run.
        let mut certificates = Vec::new();
        let beside = files.iter().map(|file| suffixed(&file.path, "-cert.pub"));
        for path in route.certificate_files.iter().cloned().chain(beside) {
            let read = read_certificate(&path);
            certificates.extend(read.map_err(|e| problems.push(e)).ok().flatten());
        }
        let mut loaded = Vec::new();
        if let Some(socket) = &route.agent {
            let listed = self.agent(socket).await;
            loaded = listed.map_err(|e| problems.push(e)).unwrap_or_default();
        }

        let (mut keys, mut locked) = (Vec::new(), Vec::new());
        for file in files {
            let same = |key: &&Credential| key.public == file.public;
            let in_agent: Vec<Credential> = loaded.iter().filter(same).cloned().collect();
            let usable = file.ready().is_some();
            let named = route.identity.as_ref() == Some(&file.path);
            let own = Credential {
                public: file.public.clone(),
                certificate: None,
                holder: Holder::File(file),
            };
            if usable || (named && in_agent.is_empty()) {
                keys.push(own);
            } else if in_agent.is_empty() {
                locked.push(own);
            }
            keys.extend(in_agent);
        }
        if !route.identities_only {
            keys.extend(loaded);
        }
        keys.extend(locked);

        let mut offers: Vec<Credential> = Vec::new();
        for key in keys {
            let fits = |c: &&Certificate| Some(c.public_key()) == key.public.as_ref();
            let certified = certificates.iter().filter(fits).map(|c| Credential {
                certificate: Some(c.clone()),
                ..key.clone()
            });
            for offer in certified.chain([key.clone()]) {
                if !offers.iter().any(|earlier| earlier.is_same(&offer)) {
                    offers.push(offer);
                }
            }
        }
        if let Some(favourite) = &*held(&self.favourite) {
            offers.sort_by_key(|offer| !offer.is_same(favourite));
        }
        Ok((offers, problems))
    }

    pub fn worked(&self, credential: &Credential) {
        *held(&self.favourite) = Some(credential.clone());
    }

    fn file(&self, path: &Path) -> Result<Option<Arc<KeyFile>>> {
        let load = || Ok(KeyFile::load(path)?.map(Arc::new));
        let mut files = held(&self.files);
        files.entry(path.to_owned()).or_insert_with(load).clone()
    }

    async fn agent(&self, socket: &Path) -> Result<Vec<Credential>> {
        let mut agents = self.agents.lock().await;
        if !agents.contains_key(socket) {
            let list = async {
                AgentClient::connect_uds(socket)
                    .await?
                    .request_identities()
                    .await
            };
            let failed = format!("cannot use the agent at {}", socket.display());
            let listed = timeout(AGENT_LIMIT, list).await.or_failed(&failed);
            agents.insert(socket.to_owned(), listed.and_then(|l| l.or_failed(failed)));
        }
        let credential = |identity: AgentIdentity| {
            let (public, certificate) = match &identity {
                AgentIdentity::PublicKey { key, .. } => (key.key_data(), None),
                AgentIdentity::Certificate { certificate, .. } => {
                    (certificate.public_key(), Some(certificate.clone()))
                }
            };
            Credential {
                public: Some(public.clone()),
                certificate,
                holder: Holder::Agent(socket.to_owned(), Box::new(identity)),
            }
        };
        Ok(agents[socket]
            .clone()?
            .into_iter()
            .map(credential)
            .collect())
    }
}

impl Credential {
    fn is_same(&self, other: &Self) -> bool {
        self.public.is_some()
            && (&self.public, &self.certificate) == (&other.public, &other.certificate)
    }
}

#[cfg(test)]
mod tests {
    use russh::keys::ssh_key::{LineEnding, private, public};

    use super::*;

    #[test]
    fn a_hardware_key_is_left_to_the_agent() {
        let software = private::Ed25519Keypair::from_seed(&[1; 32]);
        let public = public::SkEd25519::new(software.public, "ssh:");
        let hardware = private::SkEd25519::new(public, 1, [2; 16]).unwrap();
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("key");
        for (key, ready) in [(PrivateKey::from(software), true), (hardware.into(), false)] {
            key.write_openssh_file(&path, LineEnding::LF).unwrap();
            let file = KeyFile::load(&path).unwrap().unwrap();
            assert_eq!(file.public.as_ref(), Some(key.public_key().key_data()));
            assert_eq!(file.ready().is_some(), ready);
        }
    }
}
