//! The steps that take a cluster back to an archive.

mod member;

use std::net::IpAddr;
use std::sync::Arc;

pub(crate) use self::member::Member;
use super::removal::destroys;
use crate::config::{ClusterPin, Config, Folder, Lock};
use crate::engine::{Act, Cluster, Definition, Machine};
use crate::error::Result;
use crate::pki::Store;

pub(super) const STEPS: &[Definition] =
    &[ADOPT, PREPARE, UNPACK, STOP, REPLACE, START, JOIN, PUBLISH];

const ADOPT: Definition = destroys(
    "folder.adopt",
    "Saves the archive's keys and cluster in the folder",
)
.required();
const PREPARE: Definition = destroys(
    "hosts.prepare",
    "Runs the playbook `restore-prepare` on blank control planes",
)
.required();
const UNPACK: Definition =
    Definition::act("etcd.unpack", "Unpacks the snapshot beside the data in use").required();
const STOP: Definition = destroys(
    "control-plane.stop",
    "Stops the kubelet, etcd, the API server and the controllers",
)
.required();
const REPLACE: Definition = destroys(
    "etcd.replace",
    "Puts the snapshot in place, and sets the present data aside",
)
.required();
const START: Definition = destroys(
    "control-plane.start",
    "Starts the kubelet, and waits for etcd and the API",
)
.required();
const JOIN: Definition = destroys(
    "hosts.join",
    "Brings up the blank control planes, as `boot apply` would",
);

const PUBLISH: Definition = Definition::act(
    "pki.publish",
    "Puts the present CAs in the ConfigMaps, since the archive may have older ones",
);

/// For the control plane `machine`, which is at `address`.
pub(crate) fn publish_cas<'a>(config: &Config, machine: &Arc<Machine>, address: IpAddr) -> Act<'a> {
    let (own, url) = (machine.clone(), Cluster::api_url(config, address));
    let work = async move {
        super::rotation::publish_cas(&own.kube(&url, &[]).await?, &own.remote().await?).await
    };
    Act::new(&PUBLISH, machine.label(), "publish the present CAs", work)
}

pub(crate) fn adopt<'a>(folder: &'a Folder, keys: Option<&'a Store>, pin: ClusterPin) -> Act<'a> {
    let work = async move {
        folder.ensure_gitignore()?;
        keys.map(|keys| keys.save(&folder.pki())).transpose()?;
        Lock::edit(folder, |lock| {
            lock.cluster = Some(pin);
            Ok(())
        })
    };
    let summary = "save the archive's keys in pki/, and its cluster in boot.lock";
    Act::new(&ADOPT, Act::FOLDER, summary, work)
}

/// `work` is a run of its own, shown on the host `first`.
pub(crate) fn prepare<'a>(first: &str, work: impl Future<Output = Result<()>> + 'a) -> Act<'a> {
    Act::new(
        &PREPARE,
        first,
        "install what kubeadm needs, on every control plane",
        work,
    )
}

/// As [`prepare`], for the run that starts or joins `hosts`.
pub(crate) fn join<'a>(
    first: &str,
    hosts: &[String],
    work: impl Future<Output = Result<()>> + 'a,
) -> Act<'a> {
    let summary = format!("bring up {}, as `boot apply` would", hosts.join(", "));
    Act::new(&JOIN, first, summary, work)
}
