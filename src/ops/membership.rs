//! Whose a host is, and whether a cluster may be started. These rules never bend, so they are
//! pure functions, and no flag reaches them.

use std::collections::BTreeSet;

use crate::config::{Lock, Role};
use crate::error::{Error, Result};
use crate::host::Facts;
use crate::pki::Store;

/// What the folder knows its cluster by.
#[derive(Debug, Clone, Default)]
pub struct Identity {
    id: Option<String>,
    /// From `boot.lock` or, failing that, `pki/`.
    ca: Option<String>,
    /// A host may be behind in a rotation.
    former_cas: BTreeSet<String>,
}

impl Identity {
    pub fn new(lock: &Lock, pki: &Store) -> Result<Self> {
        let pinned = lock.cluster.as_ref().and_then(|pin| pin.ca_sha256.clone());
        let saved = pki.ca().map(|ca| ca.key_sha256);
        let is_former = saved
            .as_ref()
            .is_some_and(|ca| lock.former_cas.contains(ca));
        if pinned.is_some() && saved.is_some() && pinned != saved && !is_former {
            return Err(
                Error::usage("pki/ca.crt is not the CA of the cluster in boot.lock").with_hint(
                    "move pki/ away; boot then fetches this cluster's own from a control plane",
                ),
            );
        }
        Ok(Self {
            id: lock.cluster.as_ref().map(|pin| pin.id.clone()),
            ca: pinned.or(saved),
            former_cas: lock.former_cas.clone(),
        })
    }

    /// Lets through a blank host, or one of this cluster in the role that it is listed with.
    pub fn check(&self, role: Role, facts: &Facts) -> Result<()> {
        const RESET: &str = "check the target; if that cluster is truly gone, clean the host with `boot node reset --target HOST`";
        let host_ca = facts.ca.as_ref().map(|ca| &ca.key_sha256);
        let ours = match (&self.ca, host_ca) {
            (Some(own), Some(theirs)) => {
                own == theirs
                    || self.former_cas.contains(theirs)
                    || facts.former_cas().any(|former| former == own)
            }
            _ => facts
                .record
                .as_ref()
                .is_some_and(|record| Some(&record.cluster_id) == self.id.as_ref()),
        };
        if !facts.has_cluster_state() {
            return match host_ca {
                Some(_) if !ours => Err(Error::failed(
                    "the host has another cluster's CA in /etc/kubernetes/pki",
                )
                .with_hint("move it away there or, to build on it, put it in this folder's pki/")),
                _ => Ok(()),
            };
        }
        let Some(record) = &facts.record else {
            return Err(
                Error::failed("the host belongs to a cluster that boot did not build")
                    .because("it has kubeadm's files, and no record of boot's")
                    .with_hint("check the target; to manage that cluster, run `boot cluster adopt DIR --target CONTROL-PLANE`"),
            );
        };
        if !ours {
            let message = format!(
                "the host belongs to another cluster, `{}` at {}",
                record.cluster_name, record.endpoint
            );
            let hint = match (&self.id, &self.ca) {
                (None, None) => format!(
                    "check the target; if this folder is that cluster's, restore its boot.lock, or write one with \
                     `format = 1` and, under [cluster], `id = \"{}\"`",
                    record.cluster_id
                ),
                (Some(id), _) if *id == record.cluster_id => {
                    "its CA is not the one in this folder; move pki/ away if you put it there"
                        .to_owned()
                }
                _ => RESET.to_owned(),
            };
            return Err(Error::failed(message).with_hint(hint));
        }
        if record.control_plane != (role == Role::ControlPlane) {
            let joined = if record.control_plane {
                Role::ControlPlane
            } else {
                Role::Worker
            };
            return Err(Error::failed(format!(
                "the host joined as a {joined}, and is listed as a {role}"
            ))
            .with_hint("put its role back, or remove the node and join it again"));
        }
        Ok(())
    }
}

/// A listed control plane, as far as starting a cluster is concerned.
pub struct Candidate<'a> {
    pub label: &'a str,
    pub selected: bool,
    /// `None` if it is unreachable or refused.
    pub facts: Option<&'a Facts>,
}

/// Which control plane must run `kubeadm init`; none if the cluster exists.
/// `has_served` is any sign that it once did.
pub fn founder(candidates: &[Candidate], has_served: bool) -> Result<Option<usize>> {
    let with = |test: &dyn Fn(&Facts) -> bool| -> Vec<usize> {
        (0..candidates.len())
            .filter(|at| candidates[*at].facts.is_some_and(test))
            .collect()
    };
    if !with(&Facts::is_member).is_empty() {
        return Ok(None);
    }
    let unknown: Vec<&str> = candidates
        .iter()
        .filter(|c| c.facts.is_none())
        .map(|c| c.label)
        .collect();
    if !unknown.is_empty() {
        let message = if has_served {
            "no control plane of the cluster is usable"
        } else {
            "a cluster is started only when every listed control plane is usable"
        };
        return Err(Error::failed(message)
            .because(format!("boot could not use {}", unknown.join(", ")))
            .with_hint("mend that, or take a host that does not belong out of cluster.toml; nothing was changed"));
    }
    let unfinished_init =
        |facts: &Facts| facts.attempt.as_ref().is_some_and(|attempt| attempt.init);
    let begun = with(&|facts| facts.has_cluster_state() || facts.first_members().is_some());
    let start_of = |at: &usize| candidates[*at].facts.and_then(Facts::first_members);
    let founder = match begun[..] {
        [] if has_served => {
            return Err(Error::failed("this folder's cluster has run before, but no listed control plane holds it")
                .because("an empty cluster under the same CA would make surviving kubelets stop their pods")
                .with_hint("list its control planes, bring it back with `boot etcd restore FILE`, or give it up with `boot cluster reset`"));
        }
        [] => candidates.iter().position(|candidate| candidate.selected),
        [only] if with(&unfinished_init).contains(&only) => Some(only),
        // They began one etcd between them, so any of them can go on with it.
        [first, ..]
            if start_of(&first).is_some()
                && begun.iter().all(|at| start_of(at) == start_of(&first)) =>
        {
            Some(
                *begun
                    .iter()
                    .find(|at| candidates[**at].selected)
                    .unwrap_or(&first),
            )
        }
        _ => {
            return Err(Error::failed("the control planes hold unfinished joins, and none holds the cluster")
                .with_hint("list the control plane that they were joining, or use `boot etcd restore FILE` or `boot cluster reset`"));
        }
    };
    match founder {
        Some(at) if candidates[at].selected => Ok(Some(at)),
        Some(at) => Err(Error::failed(format!(
            "{} began to start the cluster, and did not finish",
            candidates[at].label
        ))
        .with_hint(format!(
            "finish it with `boot apply --limit {}`",
            start_of(&at).map_or(candidates[at].label, |_| "control-plane")
        ))),
        None => Err(no_cluster_yet()),
    }
}

pub fn no_cluster_yet() -> Error {
    Error::usage("there is no cluster to join yet")
        .with_hint("start one with `boot node bootstrap --target HOST`, or with `boot apply` for all the listed hosts")
}

#[cfg(test)]
mod tests;
