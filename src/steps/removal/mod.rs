//! The steps that take a node out of the cluster, and those that reset hosts.

mod clean;

use std::fs;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use time::OffsetDateTime;

pub(super) use self::clean::cri_socket;
pub(crate) use self::clean::{clean, own_etcd};
use super::{balancer, fetch_admin_conf, vip};
use crate::config::{Config, Folder, Lock, Seen, edit};
use crate::engine::{Act, Cluster, Definition, Impact, Machine};
use crate::error::{Cause, Result};
use crate::host::etcd::{self, Member};
use crate::host::{Facts, Remote, Script};
use crate::kube::{Kube, RemovedHost};
use crate::local;

pub(super) const STEPS: &[Definition] = &[
    SNAPSHOT, DRAIN, LEAVE_ETCD, DELETE, CLEAN, PEERS, BALANCERS, PUBLISH, UNLIST, FORGET,
];

const SNAPSHOT: Definition = Definition::act(
    "etcd.snapshot",
    "Saves etcd's data in `backups/`, even if etcd is down",
)
.required();
const DRAIN: Definition = destroys(
    "node.drain",
    "Cordons a node that is leaving, and evicts its pods",
)
.required();
const LEAVE_ETCD: Definition = destroys(
    "etcd.remove",
    "Takes a control plane out of etcd, after a snapshot",
)
.required();
const DELETE: Definition =
    destroys("node.delete", "Stops the kubelet, and deletes its Node").required();
const CLEAN: Definition =
    destroys("node.clean", "Undoes what boot and kubeadm did to the host").required();
const PEERS: Definition = destroys(
    "vip.configure",
    "Drops a control plane that has left from the VIP's peers",
);
const BALANCERS: Definition = destroys(
    "balancer.configure",
    "Drops a control plane that has left from every balancer, and from `admin.conf`",
);
const PUBLISH: Definition = destroys(
    "settings.publish",
    "Brings the cluster's ConfigMaps up to the control planes' settings",
);
const UNLIST: Definition = destroys("folder.unlist", "Takes the host out of `cluster.toml`");
const FORGET: Definition = destroys(
    "folder.forget",
    "Moves the keys into `backups/`, and clears the cluster from `boot.lock`",
);

pub(super) const fn destroys(name: &'static str, about: &'static str) -> Definition {
    Definition::act(name, about).impact(Impact::Destroy)
}

/// `data` is etcd's folder on the host of `remote`.
pub(crate) fn snapshot(folder: &Folder, remote: Remote, data: String) -> Act<'_> {
    let host = remote.report.host.clone();
    // Several hosts may be saved within one second, and each needs a file of its own.
    let why = format!("reset-{host}");
    let work = async move {
        let saved = etcd::last_snapshot(folder, &remote, &data, &why).await.map_err(|error| {
            error.or_hint(format!("nothing was reset; mend that or, to do without a copy, move {data}/member away on the host"))
        })?;
        remote.report.notice(format!("saved {}", saved.display()));
        Ok(())
    };
    Act::new(&SNAPSHOT, &host, "save a snapshot in backups/", work)
}

pub(crate) fn drain<'a>(label: &str, kube: Kube, node: String, limit: Duration) -> Act<'a> {
    let summary = format!("cordon {node} and evict its pods, within their disruption budgets");
    Act::new(&DRAIN, label, summary, async move {
        kube.drain(&node, limit).await
    })
}

/// `peer` is a member that stays. `host` is the one that leaves, if boot has reached it.
pub(crate) fn leave_etcd<'a>(
    folder: &'a Folder,
    label: &str,
    host: Option<(&Arc<Machine>, &Facts)>,
    peer: Remote,
    member: Member,
) -> Act<'a> {
    let has_vip = |(_, facts): &(_, &Facts)| facts.claimed.contains(vip::SETTINGS);
    let vip_holder = host.filter(has_vip).map(|(machine, _)| machine.clone());
    let (why, summary) = (
        format!("remove-{label}"),
        format!("remove the etcd member {}", member.label()),
    );
    let work = async move {
        etcd::safety_snapshot(folder, &peer, &why).await?;
        if let Some(machine) = vip_holder {
            // This hands the VIP over at once; its health check would take seconds to notice.
            let stop = Script::line("systemctl stop keepalived");
            machine.remote().await?.run(&stop).await?;
        }
        etcd::remove(&peer, &member).await
    };
    Act::new(&LEAVE_ETCD, label, "save a snapshot in backups/", work).and(summary)
}

/// The cluster keeps a note of it, so that an older copy of the folder does not join the host again.
/// A host that leaves the cluster.
#[derive(Clone)]
pub(crate) struct Departure<'a> {
    pub folder: &'a Folder,
    pub label: String,
    pub kube: Kube,
    pub node: String,
}

impl Departure<'_> {
    /// Keeps an old copy of the folder from joining the host again unasked.
    async fn note(&self) -> Result<()> {
        let removed = RemovedHost {
            label: self.label.clone(),
            node: self.node.clone(),
            at: OffsetDateTime::now_utc(),
        };
        self.kube.note_removed(&removed).await?;
        Seen::note_removal(self.folder, &removed.label, removed.at)
    }
}

pub(crate) fn delete(departure: Departure<'_>, host: Option<Arc<Machine>>) -> Act<'_> {
    let (summary, label) = (
        format!("delete the Node {}", departure.node),
        departure.label.clone(),
    );
    let work = async move {
        departure.note().await?;
        if let Some(machine) = host {
            // A kubelet that started again would register the Node anew.
            let stop = Script::line("systemctl disable --now --quiet kubelet");
            machine.remote().await?.run(&stop).await?;
        }
        let path = format!("/api/v1/nodes/{}", departure.node);
        departure.kube.delete(&path).await
    };
    Act::new(&DELETE, &label, summary, work)
}

/// For the control plane at `address`, which is one of those `staying`. Nothing without a VIP.
pub(crate) fn drop_peer<'a>(
    config: &Config,
    (machine, facts, address): (&Arc<Machine>, &Facts, IpAddr),
    staying: &[IpAddr],
    leaving: &str,
) -> Result<Option<Act<'a>>> {
    let Some(vip) = config.vip else {
        return Ok(None);
    };
    let file = vip::settings(config, vip, facts, address, staying)?;
    let reload = "boot_restart reload-or-restart keepalived\nrm -f /run/boot/restart/keepalived";
    let script = Script::new(format!("write {}", file.path), file.script() + reload);
    let summary = format!("drop {leaving} from the VIP's peers");
    Ok(Some(Act::script(&PEERS, machine, summary, script)))
}

/// `through` is one of the control planes that are `staying`, and `admin.conf` then names it.
pub(crate) fn drop_from_balancers<'a>(
    mut cluster: Cluster,
    through: &Arc<Machine>,
    staying: Vec<IpAddr>,
    leaving: &str,
) -> Result<Act<'a>> {
    let file = balancer::settings(&cluster.config, &staying)?;
    cluster.config.hosts.retain(|host| host.label() != leaving);
    cluster.control_plane_addresses = staying;
    let machine = through.clone();
    let work = async move {
        balancer::update_all(&machine, &cluster.config.hosts, &cluster.id, &file).await;
        let path = cluster.folder.admin_conf();
        if path.exists() {
            let admin = fetch_admin_conf(&cluster, &machine.remote().await?).await?;
            local::write(&path, admin.to_yaml(), 0o600)?;
        }
        Ok(())
    };
    Ok(Act::new(
        &BALANCERS,
        through.label(),
        format!("drop {leaving} from every node's balancer"),
        work,
    ))
}

/// For the first of `planes`, which is `machine` at `address`.
pub(crate) fn publish<'a>(
    config: &Config,
    machine: &Arc<Machine>,
    address: IpAddr,
    planes: &[&Facts],
) -> Option<Act<'a>> {
    let script = super::reconfigure::republish(config, planes, address)?;
    let summary = "bring the cluster's ConfigMaps up to the control planes' settings";
    Some(Act::script(&PUBLISH, machine, summary, script))
}

/// With `unnoted`, the Node was gone already, so no earlier step has noted the departure.
pub(crate) fn unlist(departure: Departure<'_>, unnoted: bool) -> Act<'_> {
    let summary = format!("take {} out of cluster.toml", departure.label);
    Act::new(&UNLIST, Act::FOLDER, summary, async move {
        if unnoted {
            departure.note().await?;
        }
        edit::remove_host(departure.folder, &departure.label)
    })
}

pub(crate) fn forget(folder: &Folder) -> Act<'_> {
    let work = async {
        let aside = etcd::backups_folder(folder)?.join(format!("reset-{}", etcd::timestamp()));
        for (path, name) in [(folder.admin_conf(), "admin.conf"), (folder.pki(), "pki")] {
            if path.exists() {
                let moved =
                    fs::create_dir_all(&aside).and_then(|()| fs::rename(&path, aside.join(name)));
                moved.or_failed(format!("cannot move {name} into {}", aside.display()))?;
            }
        }
        Lock::edit(folder, |lock| {
            lock.cluster = None;
            lock.former_cas.clear();
            Ok(())
        })
    };
    let summary = "move pki/ and admin.conf into backups/, and clear the cluster from boot.lock";
    Act::new(&FORGET, Act::FOLDER, summary, work)
}
