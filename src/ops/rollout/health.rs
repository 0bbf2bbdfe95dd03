//! What must hold before any node is drained, and before each control plane restarts.

use std::net::IpAddr;
use std::time::Duration;

use futures::future::try_join_all;

use crate::config::Config;
use crate::engine::schedule::{Group, Playbook, Proposal};
use crate::engine::{DRAINED, Impact, LiveHost, Machine, View};
use crate::error::{Error, Kind, Result};
use crate::host::etcd;
use crate::kube::is_ready;
use crate::ops::fleet::{ControlPlane, Fleet};
use crate::wait;

/// A control plane that has just restarted, or lost its etcd leader, gets this long.
const SETTLE_LIMIT: Duration = Duration::from_secs(60);
const RESTART_LIMIT: Duration = Duration::from_secs(240);

/// A drain needs every selected host, and every control plane, healthy. A host that an earlier run
/// left drained is excused, since finishing is what mends it.
pub(super) fn check(view: &View, fleet: &Fleet, proposals: &[Proposal<LiveHost>]) -> Result<()> {
    let mut faults = Vec::new();
    for plane in &fleet.control_planes {
        let label = plane.machine.label();
        match &plane.found {
            Err(error) if !plane.selected => faults.push(format!("{label}: {error}")),
            Ok(found) if plane.is_member() && found.facts.in_force.expired(view.now) => {
                faults.push(format!("{label} needs `boot cert renew` first"));
            }
            Ok(found)
                if plane.is_member() && !found.facts.api_ready && !found.facts.owes(DRAINED) =>
            {
                faults.push(format!("the API server on {label} is down"));
            }
            _ => {}
        }
    }
    let mut nodes = view.nodes.iter().flat_map(|nodes| nodes.values());
    let has_network = nodes.any(is_ready);
    for proposal in proposals {
        let label = &proposal.listed.label;
        match proposal.host {
            Err(failure) => faults.push(format!("{label}: {}", failure.error)),
            Ok(host) if host.facts.is_member() && !host.facts.owes(DRAINED) => {
                let node = view.nodes.as_ref().and_then(|all| all.get(&host.node.name));
                if has_network && !node.is_some_and(is_ready) {
                    faults.push(format!("{label} is not Ready"));
                }
            }
            Ok(_) => {}
        }
    }
    if faults.is_empty() {
        return Ok(());
    }
    let refusal = Error::failed("boot does not drain the nodes of an unhealthy cluster");
    Err(faults.iter().fold(refusal, Error::because).with_hint(
        "nothing was changed; mend it with cluster.toml as it was, or leave a worker out with --limit",
    ))
}

/// kubeadm knows nothing of a second CA, so in the middle of a rotation it must not write a control
/// plane's files. A reboot does not run it.
pub(super) fn check_rotation(
    view: &View,
    playbook: &Playbook,
    proposals: &[Proposal<LiveHost>],
) -> Result<()> {
    let runs_kubeadm = |own: &&Proposal<LiveHost>| match own.listed.group {
        Group::JoiningControlPlane => !playbook.members_only,
        Group::ControlPlane => {
            own.impact >= Impact::Restart
                && !(playbook.members_only && playbook.asks_in_its_own_name(own.impact))
        }
        Group::Worker | Group::OtherControlPlane => false,
    };
    match proposals
        .iter()
        .find(runs_kubeadm)
        .filter(|_| view.is_rotating())
    {
        Some(own) => Err(Error::failed(format!(
            "{} cannot take this change while the CAs are being rotated",
            own.listed.label
        ))
        .with_hint("nothing was changed; finish with `boot cert rotate` first")),
        None => Ok(()),
    }
}

/// Waits until etcd can spare `own`, and another API server can stand in for it.
pub(super) async fn await_spare(config: &Config, fleet: &Fleet, own: &Machine) -> Result<()> {
    let others = (fleet.control_planes.iter()).filter(|plane| plane.machine.label() != own.label());
    let serving = others.map(|plane| async move {
        let label = plane.machine.label();
        await_serving(config, plane, own).await.map_err(|error| {
            Error::failed("boot restarts a control plane only while all the others serve")
                .because(format!("{label}: {error}"))
                .with_hint(format!(
                    "mend or remove {label}, then run the same command again"
                ))
        })
    });
    let serving: Vec<IpAddr> = try_join_all(serving).await?.into_iter().flatten().collect();
    if !config.has_own_etcd() {
        return Ok(());
    }
    // A wiped or unlisted control plane still counts towards etcd's quorum.
    let members = await_members(own).await?;
    let voters = members.iter().filter(|member| !member.learner);
    let is_serving = |member: &&etcd::Member| serving.iter().any(|at| member.is_at(*at));
    let (all, healthy) = (voters.clone().count(), voters.filter(is_serving).count());
    if healthy + 1 < all && healthy <= all / 2 {
        return Err(Error::failed(format!(
            "a restart would cost etcd its quorum: only {healthy} of its other {} members are known to be healthy",
            all - 1
        ))
        .with_hint("list every control plane in cluster.toml, and remove those that are gone"));
    }
    Ok(())
}

/// An earlier step may have just restarted the host's etcd, as a new kubelet does.
async fn await_members(own: &Machine) -> Result<Vec<etcd::Member>> {
    let probe = || async {
        match etcd::members(&own.remote().await?).await {
            Ok(members) => Ok(wait::Probed::Break(members)),
            Err(error) if error.kind == Kind::Link => Err(error),
            Err(error) => Ok(wait::Probed::Continue(error.to_string())),
        }
    };
    wait::until("its etcd", RESTART_LIMIT, Duration::from_secs(1), probe).await
}

/// The control plane's address once it is healthy, or nothing if it has not joined.
async fn await_serving(
    config: &Config,
    plane: &ControlPlane,
    waiting: &Machine,
) -> Result<Option<IpAddr>> {
    let found = plane.found.clone()?;
    if !found.facts.is_member() {
        return Ok(None);
    }
    let probe = || async {
        let remote = plane.machine.remote().await?;
        let api = remote.facts().await?.api_ready;
        let serves = api && (!config.has_own_etcd() || etcd::healthy(&remote).await?);
        if !serves {
            (waiting.report).activity(format!("waiting for {}", plane.machine.label()));
        }
        Ok(wait::unless(
            serves,
            if api {
                "its etcd is not healthy"
            } else {
                "its API server is down"
            },
        ))
    };
    wait::until("it", SETTLE_LIMIT, Duration::from_secs(2), probe).await?;
    Ok(Some(found.node.address))
}
