//! Moves an adopted host from Kubespray's layout to boot's. The ordinary steps replace the runtime,
//! the kubelet and the settings; these keep a way back, move etcd, and clear up.

use std::net::IpAddr;
use std::time::Duration;

use serde_json::Value;

use super::reconfigure::{self, ETCD, Settings, encryption};
use super::{drain, kubelet};
use crate::config::Endpoint;
use crate::engine::schedule::Playbook;
use crate::engine::{
    Action, Cluster, Context, DRAINED, Definition, Filter, Impact, Resource, View,
};
use crate::error::{Error, Result};
use crate::host::kubespray::{ETCD_UNIT, UNMOVED};
use crate::host::{Facts, Record, Script, etcd};
use crate::shell::{emit, quote};
use crate::template::to_yaml;

pub(super) const STEPS: &[Definition] = &[
    Definition::new(
        "kubespray.save",
        "Keeps a copy of Kubespray's layout, and writes kubeadm's files for the kubelet",
        save,
    )
    .impact(Impact::Drain),
    Definition::new(
        "kubespray.etcd",
        "Moves Kubespray's member of etcd into a static pod, with the same data",
        move_etcd,
    )
    .impact(Impact::Drain),
    Definition::new(
        "kubespray.retire",
        "Sets aside Kubespray's units, renewal timer and nginx-proxy",
        retire,
    ),
    Definition::new(
        "kubespray.restore",
        "After a step of the move has failed, gives the host Kubespray's layout again",
        restore,
    )
    .impact(Impact::Drain),
];

/// Marks a host that has a whole copy of its old layout.
const SAVED: &str = "kubespray-saved";
/// Marks a host that has moved, and may still have Kubespray's files.
const LEFTOVERS: &str = "kubespray-leftovers";
/// Above the sum of the scripts' own waits.
const LIMIT: Duration = Duration::from_secs(45 * 60);

/// How a host runs at its adoption, where that differs from what `cluster.toml` asks for.
pub(crate) struct AsFound {
    /// The ClusterConfiguration.
    pub published: Value,
    /// Its own way to the API, if that is not the cluster's endpoint.
    pub endpoint: Option<Endpoint>,
    pub has_etcd_unit: bool,
}

impl AsFound {
    /// Makes the record true, so that later plans show what differs. Returns the work that the host owes.
    pub(super) fn describe_in(self, record: &mut Record) -> Vec<&'static str> {
        for key in ["certificatesDir", "controlPlaneEndpoint"]
            .into_iter()
            .chain(self.has_etcd_unit.then_some("etcd"))
        {
            record.applied[1][key] = self.published[key].clone();
        }
        if let Some(endpoint) = self.endpoint {
            record.endpoint = endpoint.to_string();
        }
        [UNMOVED]
            .into_iter()
            .chain(self.has_etcd_unit.then_some(ETCD_UNIT))
            .collect()
    }
}

pub(crate) fn is_loopback(endpoint: &Endpoint) -> bool {
    endpoint.host == "localhost"
        || endpoint
            .host
            .parse()
            .is_ok_and(|own: IpAddr| own.is_loopback())
}

pub(super) fn is_unmoved(facts: &Facts) -> bool {
    facts.is_member() && facts.owes(UNMOVED)
}

/// Whether the host's member of etcd is to become a static pod, or has begun to.
pub(super) fn moves_etcd(context: &Context) -> bool {
    is_unmoved(context.facts) && context.facts.owes(ETCD_UNIT) && context.config.has_own_etcd()
}

/// Refuses `what`, which only hosts in boot's layout can take.
pub(crate) fn require_moved<'a>(
    mut hosts: impl Iterator<Item = &'a Facts>,
    what: &str,
) -> Result<()> {
    match hosts
        .find(|facts| is_unmoved(facts))
        .and_then(|facts| facts.record.as_ref())
    {
        Some(record) => Err(Error::usage(format!(
            "{what} must wait until the cluster has boot's layout"
        ))
        .because(format!("{} still has Kubespray's", record.name))
        .with_hint("finish the move with `boot apply`, and nothing else changed in cluster.toml")),
        None => Ok(()),
    }
}

/// Refuses an `apply` that would do more than the move, or only a part of it.
pub(crate) fn check(
    cluster: &Cluster,
    view: &View,
    playbook: &Playbook,
    filter: &Filter,
) -> Result<()> {
    let hosts = || view.peers.iter().map(|peer| &*peer.facts);
    let mut records = hosts()
        .filter(|facts| is_unmoved(facts))
        .flat_map(|facts| &facts.record);
    let splits_a_phase = playbook
        .phases
        .iter()
        .filter(|phase| phase.on_failure.is_some())
        .any(|phase| {
            let allowed = phase
                .definitions()
                .filter(|step| filter.allows(step.name()))
                .count();
            0 < allowed && allowed < phase.definitions().count()
        });
    let refused = [
        (hosts().any(|facts| !facts.is_member()), "a join"),
        (
            records.any(|record| record.kubernetes != cluster.versions.kubernetes),
            "an upgrade",
        ),
        (
            is_loopback(&cluster.endpoint) && !cluster.policy().has_balancer,
            "removing `balancer`",
        ),
        (splits_a_phase, "this --only or --skip"),
    ];
    refused
        .into_iter()
        .filter(|(is_asked, _)| *is_asked)
        .try_for_each(|(_, what)| require_moved(hosts(), what))
}

fn action(summary: &str, body: &str) -> Resource {
    let body = format!(
        "{}\n{}\n{}\n{body}",
        reconfigure::functions(),
        etcd::FUNCTIONS,
        include_str!("move.sh")
    );
    Action::new(summary, Script::new(summary, body).detached(LIMIT)).into()
}

fn save(context: &Context) -> Result<Vec<Resource>> {
    if !is_unmoved(context.facts) {
        return Ok(Vec::new());
    }
    let documents = reconfigure::for_kubelet(Settings::wanted(context).for_phases(context));
    let write = format!(
        "{}{} | boot_write_kubelet_files",
        kubelet::patch_file(context).script(),
        emit(to_yaml(&documents))
    );
    let keep = (!context.facts.owes(SAVED)).then(|| {
        action(
            "keep a copy of Kubespray's layout, to go back to",
            "boot_save_layout",
        )
    });
    let summary = "give the kubelet's settings to kubeadm's files, which it does not read yet";
    Ok(keep.into_iter().chain([action(summary, &write)]).collect())
}

fn move_etcd(context: &Context) -> Result<Vec<Resource>> {
    if !moves_etcd(context) {
        return Ok(Vec::new());
    }
    let data = context.config.etcd_data().unwrap_or(etcd::DATA);
    let documents = to_yaml(&Settings::wanted(context).for_phases(context)[..2]);
    let summary = format!(
        "replace etcd.service by {}, with the data in {data}",
        ETCD.generated()
    );
    Ok(vec![action(
        &summary,
        &format!("{} | boot_move_etcd {}", emit(documents), quote(data)),
    )])
}

fn retire(context: &Context) -> Result<Vec<Resource>> {
    let summary = "stop Kubespray's renewal timer and nginx-proxy, where it has them, and set its files aside";
    let is_due = is_unmoved(context.facts) || context.facts.owes(LEFTOVERS);
    Ok(Vec::from_iter(
        is_due.then(|| action(summary, "boot_retire_layout")),
    ))
}

fn restore(context: &Context) -> Result<Vec<Resource>> {
    let facts = context.facts;
    if !(is_unmoved(facts) && facts.owes(SAVED) && facts.owes(DRAINED)) {
        return Ok(Vec::new());
    }
    let keys = encryption::path(&Settings::wanted(context).cluster).unwrap_or_default();
    let back = action(
        "put Kubespray's layout back",
        &format!("boot_restore_layout {}", quote(keys)),
    );
    Ok([back]
        .into_iter()
        .chain(drain::uncordon(context)?)
        .collect())
}
