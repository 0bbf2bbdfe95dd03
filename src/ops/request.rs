//! What the user asks of a run on the listed hosts.

use std::path::PathBuf;

use crate::engine::Filter;

#[derive(Debug, Clone, Default)]
pub struct Request {
    pub limit: Vec<String>,
    pub filter: Filter,
    pub dry_run: bool,
    pub parallel: usize,
    pub max_failures: Option<usize>,
    pub ignore_preflight: Vec<String>,
    pub bundle: Option<PathBuf>,
    /// Refuses to start a cluster.
    pub join_only: bool,
    /// Prepares blank control planes for a cluster that has run before. `filter` must stop short of kubeadm.
    pub restoring: bool,
    /// The one selected host has just been added to `cluster.toml`.
    pub newly_listed: bool,
    /// Certificates are renewed however long they have left, and neither a bundle nor a newer
    /// version is looked for.
    pub renew: bool,
}
