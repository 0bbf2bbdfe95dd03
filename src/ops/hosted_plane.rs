//! What a hosted control plane says of itself.

use std::net::IpAddr;
use std::path::Path;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use semver::Version;
use serde_json::Value;

use super::membership::Identity;
use crate::config::{Config, Lock};
use crate::error::{Error, Result};
use crate::kube::{Found, Kube, Ref, text};
use crate::local::{self, MIB};
use crate::pki::{Certificate, Kubeconfig, Store};
use crate::template::from_yaml;

/// An object's `apiVersion`, kind, namespace and name.
pub type Name = [&'static str; 4];

pub const CLUSTER_INFO: Name = ["v1", "ConfigMap", "kube-public", "cluster-info"];
pub const KUBEADM: Name = ["v1", "ConfigMap", "kube-system", "kubeadm-config"];
pub const API_SERVICE: Name = ["v1", "Service", "default", "kubernetes"];
pub const SERVICE_RANGE: Name = ["networking.k8s.io/v1", "ServiceCIDR", "", "kubernetes"];
const ROOT_CA: Name = ["v1", "ConfigMap", "kube-system", "kube-root-ca.crt"];
const DNS_SERVICE: Name = ["v1", "Service", "kube-system", "kube-dns"];

pub struct Plane {
    pub version: Version,
    /// PEM.
    pub ca: Vec<u8>,
    /// The URL by which the workstation reaches it.
    pub server: String,
    pub found: Found,
}

impl Plane {
    pub async fn read(path: &Path) -> Result<Self> {
        let (kubeconfig, kube) = (load(path)?, Kube::local(path));
        let names = [
            CLUSTER_INFO,
            ROOT_CA,
            KUBEADM,
            API_SERVICE,
            SERVICE_RANGE,
            DNS_SERVICE,
        ];
        let names = names.map(to_ref);
        let asked = tokio::try_join!(kube.get::<Value>("/version"), kube.find(&names));
        let (version, found) = asked.map_err(|error| unusable(path, error))?;
        let version = version.unwrap_or_default();
        let version = text(&version, "/gitVersion");
        Ok(Self {
            version: upstream_version(version).ok_or_else(|| {
                Error::failed(format!("cannot read the server's version, {version:?}"))
            })?,
            ca: ca(&found, &kubeconfig)?,
            server: kubeconfig.server().unwrap_or_default().to_owned(),
            found,
        })
    }

    pub fn get(&self, name: Name) -> &Value {
        get(&self.found, name)
    }

    pub fn dns_address(&self) -> Option<IpAddr> {
        text(self.get(DNS_SERVICE), "/spec/clusterIP").parse().ok()
    }
}

/// What the folder knows its cluster by. A hosted one is asked, so that no command acts through a
/// kubeconfig of another.
pub async fn identity(config: &Config, lock: &Lock, saved: &Store) -> Result<Identity> {
    match &config.kubeconfig {
        Some(path) => identify(path, &read_ca(path).await?, lock, saved),
        None => Identity::new(lock, saved),
    }
}

async fn read_ca(path: &Path) -> Result<Vec<u8>> {
    let (kubeconfig, names) = (load(path)?, [CLUSTER_INFO, ROOT_CA].map(to_ref));
    let found = Kube::local(path).find(&names).await;
    ca(&found.map_err(|error| unusable(path, error))?, &kubeconfig)
}

/// Refuses a CA that is not the one which the folder knows its cluster by.
pub fn identify(path: &Path, ca: &[u8], lock: &Lock, saved: &Store) -> Result<Identity> {
    let theirs = Certificate::parse(ca)?.key_sha256;
    let pinned = lock.cluster.as_ref().and_then(|pin| pin.ca_sha256.clone());
    let known = pinned.or(saved.ca().map(|ca| ca.key_sha256));
    if let Some(own) = known.filter(|own| *own != theirs) {
        return Err(Error::usage(format!(
            "{} is the kubeconfig of another cluster",
            path.display()
        ))
        .because(format!(
            "its CA is sha256:{theirs}, and this folder's is sha256:{own}"
        ))
        .with_hint("check its current context; give each cluster a folder of its own"));
    }
    let mut store = Store::default();
    store.insert("ca.crt", ca.to_vec());
    Identity::new(lock, &store)
}

/// The YAML document under one key of a ConfigMap, or nothing.
pub fn embedded(config_map: &Value, key: &str) -> Value {
    let documents = from_yaml(key, text(config_map, &format!("/data/{key}")));
    let first = documents.ok().and_then(|all| all.into_iter().next());
    first.unwrap_or_default()
}

pub(super) fn load(path: &Path) -> Result<Kubeconfig> {
    let missing = || Error::usage(format!("the kubeconfig {} does not exist", path.display()));
    let text = local::read_text(path, 4 * MIB)?.ok_or_else(missing)?;
    Kubeconfig::parse(&text).map_err(|error| error.within(format!("cannot use {}", path.display())))
}

fn unusable(path: &Path, error: Error) -> Error {
    let error = error.within(format!("cannot read the cluster of {}", path.display()));
    error
        .or_hint("check that `kubectl --kubeconfig FILE get nodes` works here, as an administrator")
}

/// kubeadm gives a node the CA of cluster-info. A kubeconfig's comes last, as it may be a proxy's.
fn ca(found: &Found, kubeconfig: &Kubeconfig) -> Result<Vec<u8>> {
    let info = embedded(get(found, CLUSTER_INFO), "kubeconfig");
    let published = STANDARD.decode(text(
        &info,
        "/clusters/0/cluster/certificate-authority-data",
    ));
    let root = text(get(found, ROOT_CA), "/data/ca.crt").into();
    let candidates = [published.ok(), Some(root), kubeconfig.ca()];
    let mut candidates = candidates.into_iter().flatten();
    candidates
        .find(|pem| Certificate::parse(pem).is_ok())
        .ok_or_else(|| {
            Error::failed("the cluster publishes no CA, and the kubeconfig embeds none")
                .with_hint("embed it with `kubectl config view --minify --flatten`")
        })
}

/// The upstream release behind a vendor's version, such as `v1.34.3-eks-1234` or `v1.34.3+k0s`.
fn upstream_version(git_version: &str) -> Option<Version> {
    let plain = git_version.trim_start_matches('v').split(['-', '+']).next();
    plain?.parse().ok()
}

fn get(found: &Found, name: Name) -> &Value {
    found.get(&to_ref(name)).unwrap_or(&Value::Null)
}

fn to_ref(name: Name) -> Ref {
    let [api_version, kind, namespace, name] = name.map(str::to_owned);
    Ref {
        kind,
        namespace,
        name,
        api_version,
    }
}
