//! `boot node reset` and `boot cluster reset`.

use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;

use super::fleet::Fleet;
use super::membership::Identity;
use super::procedure::Procedure;
use super::{Env, remove};
use crate::config::{Config, Host, Lock, Role};
use crate::engine::{Act, Filter, Machine};
use crate::error::{Error, Result};
use crate::host::{Facts, LockMode, Script, etcd};
use crate::pki::Store;
use crate::steps::{playbooks, removal};
use crate::wait;

/// How long after its kubelet has started an etcd may still be coming up.
const STARTUP: Duration = Duration::from_secs(120);

/// Cleans one host, listed or not. It stays in `cluster.toml`, and its Node stays in the cluster.
pub async fn node(env: &Env, config: &Config, given: &Host, dry_run: bool) -> Result<()> {
    node_with(env, config, given, dry_run, &Filter::default()).await
}

pub(crate) async fn node_with(
    env: &Env,
    config: &Config,
    given: &Host,
    dry_run: bool,
    filter: &Filter,
) -> Result<()> {
    let host = config.reach(given);
    let (machine, label) = (
        Machine::new(&host, &env.access(config, dry_run)),
        host.label(),
    );
    let explain = |error: Error| error.within(format!("cannot reset {label}"));
    let look = async {
        machine.connect(env.ssh.wait.unwrap_or_default()).await?;
        if !dry_run {
            machine.lock(LockMode::Exclusive).await?;
        }
        let facts = machine.look().await?;
        Ok((is_our_etcd_member(env, &machine, &facts).await?, facts))
    };
    let (member, facts) = env.unless_interrupted(look).await.map_err(explain)?;
    let what = if member { "the control plane " } else { "" };
    let procedure = Procedure {
        env,
        config,
        playbook: playbooks::reset_node()?,
        filter,
        dry_run,
        hosts: vec![label.clone()],
        question: format!("Reset {what}{label}? Its pods stop at once, without a drain."),
    };
    if member {
        // Control planes are locked together, in a fixed order.
        machine.close().await;
        let mut config = config.clone();
        config.hosts.retain(|other| other.label() != label);
        let role = Role::ControlPlane;
        config.hosts.push(Host { role, ..host });
        let fleet = Fleet::reach(env, &config, &[config.hosts.len() - 1], dry_run).await?;
        let plan = async |fleet: &Fleet| remove::plan_reset(env, &config, fleet, &label).await;
        return procedure.run_on(fleet, plan).await;
    }
    let plan = async |again: bool| {
        let facts = if again {
            machine.look().await?
        } else {
            facts.clone()
        };
        if again
            && is_our_etcd_member(env, &machine, &facts)
                .await
                .map_err(explain)?
        {
            return Err(explain(Error::failed(
                "it has become a member of etcd meanwhile",
            )));
        }
        let snapshot = snapshot(env, &machine, &facts).await?;
        Ok(snapshot
            .into_iter()
            .chain(removal::clean(&machine, &facts))
            .collect())
    };
    let ended = procedure.run(plan).await;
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
            // One that began with others votes in their etcd, whatever became of its own start.
            let began_alone = facts.first_members().is_none()
                && facts.attempt.as_ref().is_some_and(|attempt| attempt.init);
            let never_served = began_alone && !lock.has_served();
            Ok(record.control_plane && facts.has_control_plane_state() && !never_served)
        }
        // Our record beside another CA: someone has since joined the host elsewhere by hand.
        Err(error) if lock.cluster.is_some_and(|pin| pin.id == record.cluster_id) => Err(error),
        Err(_) if removal::own_etcd(facts).is_some() && has_live_etcd(machine, facts).await? => {
            let cluster = &record.cluster_name;
            Err(Error::failed(format!("it is a live etcd member of another cluster, `{cluster}`"))
                .with_hint("use that cluster's folder or, if it is lost, first run `kubeadm reset` on the host"))
        }
        Err(_) => Ok(false),
    }
}

/// An etcd that is down on a host that has only just started gets time to show that it is alive.
async fn has_live_etcd(machine: &Machine, facts: &Facts) -> Result<bool> {
    let remote = machine.remote().await?;
    let (starting, seconds) = (include_str!("../host/sh/starting.sh"), STARTUP.as_secs());
    let starting = Script::new(
        "systemctl show kubelet",
        format!("{starting}\nboot_kubelet_is_starting {seconds}"),
    );
    let may_start = facts.exists("/etc/kubernetes/manifests/etcd.yaml");
    let probe = || async {
        if etcd::healthy(&remote).await? {
            return Ok(wait::Probed::Break(true));
        }
        if !may_start || remote.read(&starting).await?.trim() != "yes" {
            return Ok(wait::Probed::Break(false));
        }
        machine
            .report
            .activity("waiting to see whether its etcd starts");
        Ok(wait::Probed::Continue(
            "its kubelet keeps starting".to_owned(),
        ))
    };
    wait::until(
        "its etcd to start or stay down",
        2 * STARTUP,
        Duration::from_secs(2),
        probe,
    )
    .await
}

/// Whatever state its etcd is in, a host that has data is not cleaned without a copy of it.
async fn snapshot<'a>(
    env: &'a Env,
    machine: &Arc<Machine>,
    facts: &Facts,
) -> Result<Option<Act<'a>>> {
    let Some(data) = removal::own_etcd(facts) else {
        return Ok(None);
    };
    let remote = machine.remote().await?;
    let holds_data = etcd::holds_data(&remote, data).await?;
    Ok(holds_data.then(|| removal::snapshot(&env.folder, remote, data.to_owned())))
}

/// Cleans every listed host, and makes the folder forget its cluster.
pub async fn cluster(env: &Env, config: &Config, dry_run: bool) -> Result<()> {
    cluster_with(env, config, dry_run, &Filter::default()).await
}

pub(crate) async fn cluster_with(
    env: &Env,
    config: &Config,
    dry_run: bool,
    filter: &Filter,
) -> Result<()> {
    let procedure = Procedure {
        env,
        config,
        playbook: playbooks::reset_cluster()?,
        filter,
        dry_run,
        hosts: config.hosts.iter().map(Host::label).collect(),
        question: format!(
            "Destroy the cluster `{}`, with everything that runs in it?",
            config.name
        ),
    };
    let fleet = Fleet::reach(env, config, &Vec::from_iter(0..config.hosts.len()), dry_run).await?;
    procedure
        .run_on(fleet, async |fleet| plan_cluster(env, fleet).await)
        .await
}

async fn plan_cluster<'a>(env: &'a Env, fleet: &Fleet) -> Result<Vec<Act<'a>>> {
    let workers = (fleet.workers.iter()).map(async |own| (&own.machine, fleet.worker(own).await));
    let planes = (fleet.control_planes.iter()).map(|own| (&own.machine, own.found.clone()));
    let (mut acts, mut unusable) = (Vec::new(), Vec::new());
    for (machine, found) in join_all(workers).await.into_iter().chain(planes) {
        match found {
            Ok(found) => acts.extend(removal::clean(machine, &found.facts)),
            Err(error) => unusable.push(format!("{}: {error}", machine.label())),
        }
    }
    if !unusable.is_empty() {
        let error = Error::failed("a cluster is reset only when every listed host is usable")
            .with_hint("mend that, or take those hosts out of cluster.toml; nothing was changed");
        return Err(unusable.into_iter().fold(error, Error::because));
    }
    // A healthy member has every change. Without one, any of the copies may be the newest.
    let mut snapshots = Vec::new();
    // A control plane whose start or restore was cut short is no member, but may hold data.
    for plane in &fleet.control_planes {
        let found = plane.found.clone()?;
        let healthy = etcd::healthy(&plane.machine.remote().await?).await?;
        let own = snapshot(env, &plane.machine, &found.facts).await?;
        if healthy && own.is_some() {
            snapshots = Vec::from_iter(own);
            break;
        }
        snapshots.extend(own);
    }
    acts.extend(snapshots);
    let folder = &env.folder;
    let remembers =
        fleet.lock.cluster.is_some() || folder.pki().exists() || folder.admin_conf().exists();
    acts.extend(remembers.then(|| removal::forget(folder)));
    Ok(acts)
}
