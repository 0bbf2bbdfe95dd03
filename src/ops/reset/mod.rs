//! `boot node reset` and `boot cluster reset`.

use std::fs;
use std::time::Duration;

use futures::future::join_all;

use super::consent::Disruption;
use super::fleet::Fleet;
use super::membership::Identity;
use super::procedure::{Act, FOLDER, Procedure};
use super::{Env, backup, remove};
use crate::config::{Config, Folder, Host, Lock, Role};
use crate::engine::Machine;
use crate::error::{Cause, Error, Result};
use crate::host::{Facts, LockMode, Script, etcd};
use crate::pki::Store;
use crate::shell::join;

const LIMIT: Duration = Duration::from_secs(15 * 60);
pub(super) const SOCKET: &str = "/nodeRegistration/criSocket";
pub(super) const CONTAINERD: &str = "unix:///run/containerd/containerd.sock";

/// What kubeadm was told on this host, at a JSON pointer.
pub(super) fn setting<'a>(facts: &'a Facts, pointer: &str) -> Option<&'a str> {
    let mut documents = facts.record.iter().flat_map(|record| &record.applied);
    documents.find_map(|document| document.pointer(pointer)?.as_str())
}

/// The data of the etcd that kubeadm started here. Any other etcd on the host is the user's.
fn own_etcd(facts: &Facts) -> Option<&str> {
    let record = facts.record.as_ref()?;
    let external = (record.applied.iter()).any(|document| document["etcd"]["external"].is_object());
    let data = setting(facts, "/etcd/local/dataDir").unwrap_or(etcd::DATA);
    (record.control_plane && !external).then_some(data)
}

/// Nothing if boot has left no trace on the host.
pub(super) fn clean<'a>(machine: &'a Machine, facts: &Facts) -> Option<Act<'a>> {
    let data = own_etcd(facts);
    let socket = setting(facts, SOCKET).unwrap_or(CONTAINERD);
    let arguments = join([socket, data.unwrap_or_default()]);
    let body = format!("{}\nboot_reset {arguments}", include_str!("clean.sh"));
    let script = Script::new("undo boot's changes", body).detached(LIMIT);
    let files = facts.claimed.len();
    let mut act = Act::script(
        machine,
        format!("remove or put back boot's {files} files, and undo its other changes"),
        script,
    );
    if let Some(record) = &facts.record {
        act = act.and(format!(
            "delete the pods, keys and Kubernetes state of `{}`",
            record.cluster_name
        ));
        if data.is_some() {
            act = act.and("delete etcd's data");
        }
    }
    facts.exists("/var/lib/boot").then_some(act)
}

/// Cleans one host, listed or not. It stays in `cluster.toml`, and its Node stays in the cluster.
pub async fn node(env: &Env, config: &Config, given: &Host, dry_run: bool) -> Result<()> {
    let host = config.reach(given);
    let machine = Machine::new(&host, &env.access(config, dry_run));
    let look = async {
        machine.connect(env.ssh.wait.unwrap_or_default()).await?;
        if !dry_run {
            machine.lock(LockMode::Exclusive).await?;
        }
        let facts = machine.look().await?;
        Ok((is_our_etcd_member(env, &machine, &facts).await?, facts))
    };
    let label = host.label();
    let looked = env.unless_interrupted(look).await;
    let (member, facts) = looked.map_err(|error| error.within(format!("cannot reset {label}")))?;
    if member {
        // Control planes are locked together, in a fixed order.
        machine.close().await;
        let mut config = config.clone();
        config.hosts.retain(|other| other.label() != label);
        config.hosts.push(Host {
            role: Role::ControlPlane,
            ..host
        });
        return remove::reset_member(env, &config, config.hosts.len() - 1, dry_run).await;
    }
    let mut procedure = Procedure::default();
    procedure.step("node.clean", clean(&machine, &facts));
    let question = format!("Reset {label}? Its pods stop at once, without a drain.");
    let ended = procedure
        .run(env, vec![label], dry_run, (Disruption::Reset, &question))
        .await;
    machine.close().await;
    ended
}

/// Refuses a host that is not boot's, or that another cluster's etcd depends on.
async fn is_our_etcd_member(env: &Env, machine: &Machine, facts: &Facts) -> Result<bool> {
    let lock = Lock::load(&env.folder)?;
    let identity = Identity::new(&lock, &Store::load(&env.folder.pki())?)?;
    let Some(record) = &facts.record else {
        return match facts.has_cluster_state() {
            true => identity.check(Role::Worker, facts).map(|()| false),
            false => Ok(false),
        };
    };
    let role = if record.control_plane {
        Role::ControlPlane
    } else {
        Role::Worker
    };
    match identity.check(role, facts) {
        Ok(()) => {
            let never_served =
                !lock.has_served() && facts.attempt.as_ref().is_some_and(|attempt| attempt.init);
            return Ok(record.control_plane && facts.has_control_plane_state() && !never_served);
        }
        // Our record beside another CA: someone has since joined the host elsewhere by hand.
        Err(error) if lock.cluster.is_some_and(|pin| pin.id == record.cluster_id) => {
            return Err(error);
        }
        Err(_) if !record.control_plane => return Ok(false),
        Err(_) => {}
    }
    let remote = machine.remote().await?;
    if etcd::healthy(&remote).await? {
        let message = format!(
            "it is a live etcd member of another cluster, `{}`",
            record.cluster_name
        );
        return Err(Error::failed(message).with_hint(
            "use that cluster's folder or, if it is lost, first run `kubeadm reset` on the host",
        ));
    }
    Ok(false)
}

/// Cleans every listed host, and makes the folder forget its cluster.
pub async fn cluster(env: &Env, config: &Config, dry_run: bool) -> Result<()> {
    let (access, all) = (
        env.access(config, dry_run),
        Vec::from_iter(0..config.hosts.len()),
    );
    let fleet = env
        .unless_interrupted(Fleet::survey(env, config, &access, &all, !dry_run))
        .await?;
    let ended = async {
        let procedure = env.unless_interrupted(plan_cluster(env, &fleet)).await?;
        let hosts = config.hosts.iter().map(Host::label).collect();
        let question = format!(
            "Destroy the cluster `{}`, with everything that runs in it?",
            config.name
        );
        procedure
            .run(env, hosts, dry_run, (Disruption::Reset, &question))
            .await
    };
    let ended = ended.await;
    fleet.close().await;
    ended
}

async fn plan_cluster<'a>(env: &'a Env, fleet: &'a Fleet) -> Result<Procedure<'a>> {
    let workers = fleet
        .workers
        .iter()
        .map(async |worker| (&worker.machine, fleet.worker(worker).await));
    let planes = fleet
        .control_planes
        .iter()
        .map(|plane| (&plane.machine, plane.found.clone()));
    let (mut on_workers, mut on_planes, mut unusable) = (Vec::new(), Vec::new(), Vec::new());
    for (machine, found) in join_all(workers).await.into_iter().chain(planes) {
        match (found, machine.host.role) {
            (Ok(found), Role::Worker) => on_workers.extend(clean(machine, &found.facts)),
            (Ok(found), Role::ControlPlane) => on_planes.extend(clean(machine, &found.facts)),
            (Err(error), _) => unusable.push(format!("{}: {error}", machine.label())),
        }
    }
    if !unusable.is_empty() {
        let error = Error::failed("a cluster is reset only when every listed host is usable")
            .with_hint("mend that, or take those hosts out of cluster.toml; nothing was changed");
        return Err(unusable.into_iter().fold(error, Error::because));
    }
    let mut procedure = Procedure::default();
    procedure.step("etcd.snapshot", snapshot(env, fleet).await?);
    // A pod network may need the API to take a worker's pods down.
    procedure.step("node.clean", on_workers);
    procedure.step("node.clean", on_planes);
    let folder = &env.folder;
    let remembers =
        fleet.lock.cluster.is_some() || folder.pki().exists() || folder.admin_conf().exists();
    let summary = "move pki/ and admin.conf into backups/, and clear the cluster from boot.lock";
    procedure.step(
        "folder.forget",
        remembers.then(|| Act::new(FOLDER, summary, async { forget(folder) })),
    );
    Ok(procedure)
}

/// From the first healthy member of etcd, whether or not its API server runs.
async fn snapshot<'a>(env: &'a Env, fleet: &'a Fleet) -> Result<Option<Act<'a>>> {
    for (plane, found) in fleet.members() {
        let remote = plane.machine.remote().await?;
        if !etcd::healthy(&remote).await? {
            continue;
        }
        let save = async move {
            match backup::safety_snapshot(env, &remote, "reset").await {
                // What has broken the cluster must not also stop its reset.
                Err(error) if !found.facts.api_ready => env.warn(error.to_string(), None),
                saved => drop(saved?),
            }
            Ok(())
        };
        let summary = "save a snapshot in backups/";
        return Ok(Some(Act::new(plane.machine.label(), summary, save)));
    }
    Ok(None)
}

fn forget(folder: &Folder) -> Result<()> {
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
        Ok(())
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::host::Record;

    #[test]
    fn only_the_etcd_that_kubeadm_started_is_deleted() {
        let data = |control_plane: bool, etcd: &str| {
            let record = format!(
                r#"{{"format": 1, "cluster_id": "", "cluster_name": "", "endpoint": "", "name": "",
                "control_plane": {control_plane}, "addresses": [], "kubernetes": "1.34.0",
                "applied": [null, {{"etcd": {etcd}}}]}}"#
            );
            let facts = Facts {
                record: Some(Record::parse(&record).unwrap()),
                ..Facts::default()
            };
            own_etcd(&facts).map(str::to_owned)
        };
        assert_eq!(data(true, "null").unwrap(), "/var/lib/etcd");
        assert_eq!(data(true, r#"{"local": {"dataDir": "/e"}}"#).unwrap(), "/e");
        assert_eq!(data(true, r#"{"external": {"endpoints": []}}"#), None);
        assert_eq!(data(false, "null"), None);
    }
}
