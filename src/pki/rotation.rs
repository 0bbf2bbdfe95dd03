//! The old and new CAs of one `boot cert rotate`, and the files that each of its passes writes.

use std::collections::BTreeMap;

use rcgen::KeyPair;
use serde::{Deserialize, Serialize};

use super::{Authority, Store, pem, random_id};
use crate::error::{Cause, Error, Result};

const FORMAT: u32 = 1;

/// Every host finishes a pass before any begins the next.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Pass {
    Trust,
    Sign,
    Drop,
}

/// Control planes keep it until the rotation ends, so that any workstation can resume.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Rotation {
    format: u32,
    pub id: String,
    /// By the names of [`Self::NAMES`].
    keys: BTreeMap<String, Keys>,
    /// The new cluster CA, signed by the old.
    pub cross_signed: Option<String>,
}

/// PEM. The old private key is not needed, and is not kept.
#[derive(Clone, Serialize, Deserialize)]
struct Keys {
    old_public: String,
    new_public: String,
    new_private: String,
}

impl Rotation {
    pub const CLUSTER: &str = "cluster";
    pub const ETCD: &str = "etcd";
    pub const KUBELET: &str = "kubelet";
    pub const SERVICE_ACCOUNT: &str = "service-account";

    /// The words of `--ca`, each with its public and its private file.
    pub const NAMES: [(&str, &str, &str); 5] = [
        (Self::CLUSTER, "ca.crt", "ca.key"),
        (Self::ETCD, "etcd/ca.crt", "etcd/ca.key"),
        ("front-proxy", "front-proxy-ca.crt", "front-proxy-ca.key"),
        (Self::KUBELET, "kubelet-ca.crt", "kubelet-ca.key"),
        (Self::SERVICE_ACCOUNT, "sa.pub", "sa.key"),
    ];

    /// Makes a successor for each of `names` in `pki`.
    pub fn new(pki: &Store, names: &[&str]) -> Result<Self> {
        let (id, mut keys) = (random_id()[..8].to_owned(), BTreeMap::new());
        for (name, public, private) in Self::NAMES.into_iter().filter(|own| names.contains(&own.0))
        {
            let old = pki.get(private).and(pki.get(public)).ok_or_else(|| {
                Error::usage(format!(
                    "the cluster has no {private}, so boot cannot rotate `{name}`"
                ))
                .with_hint("name the others with --ca")
            })?;
            let (new_public, new_private) = if name == Self::SERVICE_ACCOUNT {
                // RSA, as kubeadm makes it, since not all who verify tokens outside a cluster take others.
                let key = KeyPair::generate_for(&rcgen::PKCS_RSA_SHA256)
                    .or_failed("cannot generate a key")?;
                (key.public_key_pem(), key.serialize_pem())
            } else {
                // A name of its own keeps TLS libraries from confusing it with the old CA.
                let pair = Authority::generate(&format!("kubernetes-{name}-{id}"))?;
                (pair.cert, pair.key)
            };
            keys.insert(
                name.to_owned(),
                Keys {
                    old_public: pem::clean(old)?,
                    new_public,
                    new_private,
                },
            );
        }
        let mut rotation = Self {
            format: FORMAT,
            id,
            keys,
            cross_signed: None,
        };
        if let Some((old, new)) = pki
            .authority("ca")?
            .zip(rotation.new_authority(Self::CLUSTER)?)
        {
            rotation.cross_signed = Some(old.cross_sign(&new)?);
        }
        Ok(rotation)
    }

    /// The error never quotes the text.
    pub fn parse(text: &str) -> Result<Self> {
        let damaged = |_| Error::failed("boot's record of the unfinished rotation is damaged");
        let value: serde_json::Value = serde_json::from_str(text).map_err(damaged)?;
        if value["format"].as_u64() > Some(FORMAT.into()) {
            return Err(Error::failed("a newer boot began this rotation").with_hint("upgrade boot"));
        }
        serde_json::from_value(value).map_err(damaged)
    }

    pub fn names(&self) -> Vec<&str> {
        self.keys.keys().map(String::as_str).collect()
    }

    pub fn replaces(&self, name: &str) -> bool {
        self.keys.contains_key(name)
    }

    /// Workers know nothing of etcd's CA or the front proxy's.
    pub fn concerns_workers(&self) -> bool {
        [Self::CLUSTER, Self::KUBELET, Self::SERVICE_ACCOUNT]
            .iter()
            .any(|name| self.replaces(name))
    }

    pub fn new_authority(&self, name: &str) -> Result<Option<Authority>> {
        let load =
            |own: &Keys| Authority::load(own.new_public.as_bytes(), own.new_private.as_bytes());
        self.keys.get(name).map(load).transpose()
    }

    /// What the public file of `name` holds after a pass. kubeadm signs with the first of a bundle.
    pub fn public(&self, name: &str, pass: Pass) -> Option<String> {
        let Keys {
            old_public: old,
            new_public: new,
            ..
        } = self.keys.get(name)?;
        Some(match pass {
            Pass::Trust => format!("{old}{new}"),
            Pass::Sign => format!("{new}{old}"),
            Pass::Drop => new.clone(),
        })
    }

    /// Each file that a pass writes in a control plane's `pki/`, with its content.
    pub fn files(&self, pass: Pass) -> Vec<(&'static str, String)> {
        let mut files = Vec::new();
        for (name, public, private) in Self::NAMES {
            let signing = self.keys.get(name).filter(|_| pass == Pass::Sign);
            files.extend(signing.map(|own| (private, own.new_private.clone())));
            files.extend(self.public(name, pass).map(|text| (public, text)));
        }
        files
    }
}

#[cfg(test)]
mod tests {
    use std::process::Command;
    use std::time::Duration;

    use super::*;

    fn cluster() -> Store {
        let (mut pki, pair) = (Store::default(), Authority::generate("kubernetes").unwrap());
        pki.insert("ca.crt", pair.cert.into());
        pki.insert("ca.key", pair.key.into());
        pki
    }

    #[test]
    fn a_new_server_is_accepted_by_clients_of_either_ca() {
        let (pki, dir) = (cluster(), tempfile::tempdir().unwrap());
        let rotation = Rotation::new(&pki, &[Rotation::CLUSTER]).unwrap();
        let new = rotation.new_authority(Rotation::CLUSTER).unwrap().unwrap();
        let server = new
            .issue_server("api", &["api".into()], Duration::from_secs(60))
            .unwrap();
        std::fs::write(dir.path().join("leaf"), server.cert).unwrap();
        std::fs::write(
            dir.path().join("chain"),
            rotation.cross_signed.as_ref().unwrap(),
        )
        .unwrap();
        let accepts = |ca: &[u8]| {
            std::fs::write(dir.path().join("ca"), ca).unwrap();
            let mut openssl = Command::new("openssl");
            openssl
                .args(["verify", "-CAfile", "ca", "-untrusted", "chain", "leaf"])
                .current_dir(&dir);
            openssl.output().unwrap().status.success()
        };
        assert!(accepts(pki.get("ca.crt").unwrap()));
        assert!(accepts(
            rotation
                .public(Rotation::CLUSTER, Pass::Drop)
                .unwrap()
                .as_bytes()
        ));
        assert!(!accepts(cluster().get("ca.crt").unwrap()));
    }

    #[test]
    fn after_each_pass_the_key_fits_the_first_certificate() {
        let mut pki = cluster();
        let rotation = Rotation::new(&pki, &[Rotation::CLUSTER]).unwrap();
        let rotation = Rotation::parse(&serde_json::to_string(&rotation).unwrap()).unwrap();
        for (pass, certificates) in [(Pass::Trust, 2), (Pass::Sign, 2), (Pass::Drop, 1)] {
            for (name, text) in rotation.files(pass) {
                pki.insert(name, text.into());
            }
            assert!(pki.authority("ca").unwrap().is_some());
            assert_eq!(
                pem::blocks(pki.get("ca.crt").unwrap()).unwrap().len(),
                certificates
            );
        }
        assert!(Rotation::new(&pki, &[Rotation::ETCD]).is_err());
    }
}
