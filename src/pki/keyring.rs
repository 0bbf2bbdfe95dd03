//! The keys with which the API servers encrypt Secrets, and the way from one key to the next.

use std::collections::BTreeMap;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};

use super::token::{random_bytes, random_id};
use crate::error::{Error, Result};
use crate::template::{from_yaml, to_yaml};

/// Keys order by their names, and so by age. It has no `Debug`, since it holds a secret.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Provider {
    /// No encryption.
    Identity,
    Secretbox {
        name: String,
        secret: String,
    },
}

/// The providers of one API server. It writes with the first, and reads with all of them.
#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Keyring(Vec<Provider>);

/// Takes every control plane to `target` alone: each adds it, then each writes with it, and once
/// every Secret is rewritten each drops the rest.
#[derive(Clone)]
pub(crate) struct KeyChange {
    pub target: Provider,
    /// What the members had when the run began, by node name.
    pub held: BTreeMap<String, Keyring>,
    /// For a member that has no file.
    pub first: Keyring,
    /// False if the run lacks a control plane, without which no other may change its keys.
    pub possible: bool,
}

impl Provider {
    /// The random end keeps apart two keys that two runs made with the same number.
    fn generate(after: &Self) -> Self {
        let number: u32 = after
            .name()
            .split('-')
            .nth(1)
            .and_then(|text| text.parse().ok())
            .unwrap_or(0);
        Self::Secretbox {
            name: format!("key-{:04}-{}", number + 1, &random_id()[..6]),
            secret: STANDARD.encode(random_bytes::<32>()),
        }
    }

    pub fn name(&self) -> &str {
        match self {
            Self::Identity => "plain text",
            Self::Secretbox { name, .. } => name,
        }
    }

    /// Whether this provider wrote a value that etcd holds.
    pub fn wrote(&self, value: &[u8]) -> bool {
        match self {
            Self::Identity => !value.starts_with(b"k8s:enc:"),
            Self::Secretbox { name, .. } => {
                value.starts_with(format!("k8s:enc:secretbox:v1:{name}:").as_bytes())
            }
        }
    }
}

impl Keyring {
    pub const FLAG: &str = "encryption-provider-config";
    /// The file's name in `pki/`, which the API server's pod has mounted.
    pub const NAME: &str = "boot-encryption.yaml";
    pub const PATH: &str = "/etc/kubernetes/pki/boot-encryption.yaml";

    pub fn of(provider: &Provider) -> Self {
        Self(vec![provider.clone()])
    }

    /// The error never quotes the text.
    pub fn parse(text: &str) -> Result<Self> {
        let provider =
            |entry: &Value| match (&entry["identity"], entry["secretbox"]["keys"].as_array()) {
                (Value::Object(_), None) => Some(Provider::Identity),
                (_, Some(keys)) if keys.len() == 1 => Some(Provider::Secretbox {
                    name: keys[0]["name"].as_str()?.to_owned(),
                    secret: keys[0]["secret"].as_str()?.to_owned(),
                }),
                _ => None,
            };
        let read = || {
            let document = from_yaml(Self::NAME, text).ok()?.into_iter().next()?;
            let providers = document["resources"][0]["providers"].as_array()?.iter();
            let own = Self(providers.map(provider).collect::<Option<_>>()?);
            // Writing it again must lose nothing that someone has added by hand.
            (!own.0.is_empty() && own.document() == document).then_some(own)
        };
        read().ok_or_else(|| {
            Error::failed(format!("{} is not as boot wrote it", Self::NAME)).with_hint(
                "put back the copy from another control plane, or from the folder's pki/",
            )
        })
    }

    pub fn to_yaml(&self) -> String {
        to_yaml(&[self.document()])
    }

    fn document(&self) -> Value {
        let providers = self.0.iter().map(|provider| match provider {
            Provider::Identity => json!({ "identity": {} }),
            Provider::Secretbox { name, secret } => {
                json!({ "secretbox": { "keys": [{ "name": name, "secret": secret }] } })
            }
        });
        json!({
            "apiVersion": "apiserver.config.k8s.io/v1",
            "kind": "EncryptionConfiguration",
            "resources": [{ "resources": ["secrets"], "providers": Vec::from_iter(providers) }],
        })
    }

    pub fn secrets(&self) -> impl Iterator<Item = &str> {
        self.0.iter().filter_map(|provider| match provider {
            Provider::Identity => None,
            Provider::Secretbox { secret, .. } => Some(secret.as_str()),
        })
    }

    pub fn reads(&self, provider: &Provider) -> bool {
        self.0.contains(provider)
    }

    pub fn writes(&self, provider: &Provider) -> bool {
        self.0.first() == Some(provider)
    }

    pub fn reading(&self, provider: &Provider) -> Self {
        Self(
            self.0
                .iter()
                .chain((!self.reads(provider)).then_some(provider))
                .cloned()
                .collect(),
        )
    }

    pub fn writing(&self, provider: &Provider) -> Self {
        self.0
            .iter()
            .fold(Self::of(provider), |all, other| all.reading(other))
    }
}

impl KeyChange {
    /// `first` is what a member without a file reads with now. `replace` asks for a new key,
    /// unless an earlier change is unfinished: that one is finished instead.
    pub fn new(
        held: BTreeMap<String, Keyring>,
        first: Keyring,
        encrypt: bool,
        replace: bool,
    ) -> Self {
        let all = || held.values().chain([&first]).flat_map(|ring| &ring.0);
        let newest = all().max().unwrap_or(&Provider::Identity);
        let settled = all().all(|provider| provider == newest);
        let target = match newest {
            _ if !encrypt => Provider::Identity,
            Provider::Secretbox { .. } if !(replace && settled) => newest.clone(),
            _ => Provider::generate(newest),
        };
        Self {
            first: first.reading(&target),
            target,
            held,
            possible: true,
        }
    }

    pub fn keyring_of(&self, node: &str) -> &Keyring {
        self.held.get(node).unwrap_or(&self.first)
    }

    /// Whether every member has the target and nothing else.
    pub fn is_done(&self) -> bool {
        self.held
            .values()
            .chain([&self.first])
            .all(|ring| *ring == Keyring::of(&self.target))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_keyring_is_read_back_however_it_was_saved_and_an_edited_one_is_refused() {
        let key = Provider::generate(&Provider::Identity);
        let ring = Keyring::of(&key).reading(&Provider::Identity);
        assert!(Keyring::parse(&ring.to_yaml().replace('\n', "\r\n")).unwrap() == ring);
        let error = Keyring::parse(&ring.to_yaml().replace("secrets", "configmaps"))
            .err()
            .unwrap();
        assert!(!error.to_string().contains(ring.secrets().next().unwrap()));
    }

    /// Each run is killed after any number of its writes, and the next may have another goal.
    #[test]
    fn no_server_ever_meets_a_value_that_it_cannot_read() {
        let mut random = fastrand::Rng::with_seed(14);
        let mut rings = vec![Keyring::of(&Provider::Identity); 3];
        let mut stored = vec![Provider::Identity];
        for _ in 0..2000 {
            let held = rings
                .iter()
                .enumerate()
                .map(|(at, ring)| (at.to_string(), ring.clone()));
            let change = KeyChange::new(
                held.collect(),
                rings[0].clone(),
                random.bool(),
                random.bool(),
            );
            let (target, writes) = (&change.target, random.usize(..14).min(9));
            for write in 0..writes {
                if write == 6 {
                    stored = vec![target.clone()];
                }
                let ring = &mut rings[write % 3];
                *ring = [
                    ring.reading(target),
                    ring.writing(target),
                    Keyring::of(target),
                ][write / 3]
                    .clone();
                stored.extend(rings.iter().map(|ring| ring.0[0].clone()));
                assert!(
                    stored
                        .iter()
                        .all(|writer| rings.iter().all(|ring| ring.reads(writer)))
                );
            }
            assert!(writes < 9 || stored.iter().all(|writer| writer == target));
        }
    }

    #[test]
    fn a_rotation_that_was_cut_short_keeps_its_key() {
        let old = Keyring::of(&Provider::generate(&Provider::Identity));
        let held = |first: &Keyring| {
            BTreeMap::from([
                ("a".to_owned(), first.clone()),
                ("b".to_owned(), old.clone()),
            ])
        };
        let begun = KeyChange::new(held(&old), old.clone(), true, true);
        assert!(begun.target.name().starts_with("key-0002-") && !begun.is_done());
        assert!(KeyChange::new(held(&begun.first), old.clone(), true, true).target == begun.target);
        assert!(KeyChange::new(held(&old), old.clone(), true, false).is_done());
    }
}
