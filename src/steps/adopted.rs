//! Hosts that boot has adopted. Such a host stays as it was found until its first upgrade, or its
//! move to boot's containerd, drains it. boot then installs its own programs and units there.

use std::sync::Arc;
use std::time::Duration;

use super::kubeadm::documents;
use super::kubespray::AsFound;
use super::reconfigure::{SEAL, Settings, sealed_files};
use super::{kubelet, labels, mark, upgrade};
use crate::engine::{Act, Context, Definition, Machine, Resource};
use crate::error::{Error, Result};
use crate::host::{Facts, LockMode, Record, Script};
use crate::kube::Kube;
use crate::local::sha256;
use crate::shell::{emit, join};
use crate::template::to_yaml;

pub(super) const STEPS: &[Definition] = &[WRITE, PUBLISH, LABELS, RECORD];

pub(crate) const WRITE: Definition = Definition::act(
    "folder.write",
    "Writes `cluster.toml`, `boot.lock`, `pki/` and `admin.conf` for an adopted cluster",
);
const PUBLISH: Definition = Definition::act(
    "adopt.publish",
    "Puts settings that were made by hand into kubeadm's ConfigMap, which upgrades and joins read",
);
const LABELS: Definition = Definition::act(
    "adopt.labels",
    "Notes on a Node that its labels and taints now come from `cluster.toml`",
);
const RECORD: Definition = Definition::act(
    "adopt.record",
    "Writes boot's record of the host in `/var/lib/boot`",
);

const ADOPTED: &str = "adopted";

pub(super) fn was_adopted(facts: &Facts) -> bool {
    facts.owes(ADOPTED)
}

/// Whether the host keeps the programs, units and kernel settings that it came with.
pub(super) fn is_as_found(context: &Context) -> bool {
    let facts = context.facts;
    was_adopted(facts) && !facts.claimed.contains(kubelet::UNIT) && !upgrade::is_due(context)
}

/// For a step that only makes a working host's setup boot's own.
pub(super) fn unless_as_found(
    context: &Context,
    declare: fn(&Context) -> Result<Vec<Resource>>,
) -> Result<Vec<Resource>> {
    match is_as_found(context) {
        true => Ok(Vec::new()),
        false => declare(context),
    }
}

/// Whether the kubelet had the settings of this patch when it was adopted. The patch itself is
/// written only with the first change, so a marker stands in for it.
pub(super) fn came_with_patch(context: &Context, digest: &str) -> bool {
    is_as_found(context) && context.facts.owes(&patch_marker(digest))
}

fn patch_marker(digest: &str) -> String {
    format!("{ADOPTED}-with-{digest}")
}

/// `context` describes the cluster as it runs, and is that of a control plane.
pub(crate) fn publish<'a>(context: &Context, machine: &Arc<Machine>) -> Act<'a> {
    let documents = to_yaml(&[documents::init(context), documents::cluster(context)]);
    let body = format!(
        "{} | kubeadm init phase upload-config kubeadm --config /dev/stdin",
        emit(documents)
    );
    let script = Script::new("kubeadm init phase upload-config kubeadm", body);
    Act::script(
        &PUBLISH,
        machine,
        "update the ConfigMap kubeadm-config",
        script,
    )
}

/// Nothing if the Node needs no note.
pub(crate) fn claim_labels<'a>(context: &Context, kube: Kube) -> Result<Option<Act<'a>>> {
    let (wanted, name) = (labels::Wanted::of(context)?, context.node.name.clone());
    let Some((wanted, node)) = wanted.zip(context.registered().cloned()) else {
        return Ok(None);
    };
    let work = async move { wanted.apply(&kube, &name, node).await };
    let summary = "note which labels and taints are boot's";
    Ok(Some(Act::new(
        &LABELS,
        &context.host.label(),
        summary,
        work,
    )))
}

/// The record is written last, so a host that has one is wholly adopted.
pub(crate) fn record<'a>(
    context: &Context,
    machine: &Arc<Machine>,
    kubernetes: semver::Version,
    found: Option<AsFound>,
) -> Result<Act<'a>> {
    let mut record = context.new_record(kubernetes, Settings::wanted(context).documents());
    let patch = patch_marker(&sha256(&kubelet::patch_file(context).bytes));
    let mut marks = vec![ADOPTED, &patch];
    marks.extend(
        found
            .into_iter()
            .flat_map(|found| found.describe_in(&mut record)),
    );
    let body = format!(
        "{SEAL}\nboot_keep_last_good {}\n{}{}",
        join(sealed_files(context)?),
        String::from_iter(marks.into_iter().map(mark)),
        record.script()
    );
    let script = Script::new(format!("write {}", Record::PATH), body);
    let (own, boot_id) = (machine.clone(), context.facts.boot_id.clone());
    let work = async move {
        own.connect(Duration::ZERO).await?;
        own.lock(LockMode::Exclusive).await?;
        let now = own.look().await?;
        if now.boot_id != boot_id || now.record.is_some() {
            return Err(Error::failed("the host has changed since boot read it"));
        }
        own.remote().await?.run(&script).await
    };
    Ok(Act::new(
        &RECORD,
        machine.label(),
        format!("write {}", Record::PATH),
        work,
    ))
}
