//! The keys of `cluster.toml` that `Config` has no field for, since the library has promised its
//! fields. Steps read them through `Context::policy`.

use semver::Version;

use super::document::Document;
use super::{Config, Endpoint, Folder, Host, Selector, Table, check, shape};
use crate::error::Result;

/// The `impact` of one of the user's files or steps.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum StatedImpact {
    #[default]
    None,
    Reload,
    Restart,
    Drain,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Prune {
    #[default]
    Auto,
    Ask,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum RuntimeChoice {
    #[default]
    Containerd,
    External,
    /// `Config` has it as an external runtime, with CRI-O's socket.
    Crio,
    /// A host that has a runtime keeps it, and the others get boot's. `Config` has the latter.
    Any,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum CniChoice {
    Flannel,
    Cilium,
    /// `Config` has no pod network then, and the add-ons supply this one.
    Calico,
    None,
}

/// `Config` has it as an endpoint on each node's loopback.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Balancer {
    Local,
}

impl Balancer {
    /// Not 6443, since control planes have a balancer beside their API server.
    pub const PORT: u16 = 7443;

    pub fn endpoint() -> Endpoint {
        Endpoint {
            host: "127.0.0.1".to_owned(),
            port: Self::PORT,
        }
    }
}

/// The CRI-O that boot installs.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Crio {
    pub version: Option<Version>,
    /// Replaces upstream's base URL.
    pub mirror: Option<String>,
    pub config: Table,
}

impl Crio {
    pub const SOCKET: &str = "/run/crio/crio.sock";
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Hardening {
    #[default]
    None,
    Cis,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum PodSecurity {
    Privileged,
    Baseline,
    Restricted,
}

/// How the folder keeps the cluster's keys.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct KeyStorage {
    /// `save_keys = false`.
    pub unsaved: bool,
    pub recipients: Vec<String>,
}

impl KeyStorage {
    pub fn is_plain(&self) -> bool {
        !self.unsaved && self.recipients.is_empty()
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Policy {
    pub has_balancer: bool,
    pub has_calico: bool,
    pub crio: Crio,
    /// `None` if the folder does not say.
    pub encrypt_secrets: Option<bool>,
    pub hardening: Hardening,
    pub keys: KeyStorage,
    pub prune: Prune,
    pub runtime: RuntimeChoice,
    files: Vec<(String, Selector, StatedImpact)>,
}

impl Policy {
    /// A folder without `cluster.toml`, as in a first dry run, has the defaults.
    pub fn load(folder: &Folder) -> Result<Self> {
        if !folder.has_config() {
            return Ok(Self::default());
        }
        let text = check::read(folder)?;
        let document = Document::new(&text, "cluster.toml");
        let file: shape::Cluster = document.read(&shape::tables())?;
        let crio = check::crio(&file, &document.root())?;
        let mut files = Vec::new();
        if file.files.iter().any(|entry| entry.impact.is_some()) {
            for (checked, entry) in Config::parse(&text, folder)?
                .files
                .into_iter()
                .zip(file.files)
            {
                files.extend((entry.impact).map(|impact| (checked.path, checked.selector, impact)));
            }
        }
        Ok(Self {
            has_balancer: file.balancer.is_some(),
            has_calico: file.network.cni == Some(CniChoice::Calico),
            crio,
            encrypt_secrets: file.security.encrypt_secrets,
            hardening: file.security.hardening,
            keys: KeyStorage {
                unsaved: file.security.save_keys == Some(false),
                recipients: (file.security.recipients.0.iter())
                    .map(|key| key.trim().to_owned())
                    .collect(),
            },
            prune: file.prune,
            runtime: file.runtime,
            files,
        })
    }

    pub fn impact_of(&self, path: &str, host: &Host) -> StatedImpact {
        let mut files = self.files.iter();
        let own = files.find(|(own, selector, _)| own == path && selector.matches(host));
        own.map(|(.., impact)| *impact).unwrap_or_default()
    }
}
