//! What must hold before members are disrupted, and before each control plane's turn.

use std::time::Duration;

use futures::future::try_join_all;
use tokio::time::{Instant, sleep};

use super::Rollout;
use super::turns::Entry;
use crate::engine::Machine;
use crate::error::{Error, Result};
use crate::host::etcd;
use crate::kube::is_ready;
use crate::steps::upgrade::UNFINISHED;

/// A control plane that has just restarted, or lost its etcd leader, gets this long.
const SETTLE_LIMIT: Duration = Duration::from_secs(60);
/// Steps that an upgrade cannot do without.
const TOGETHER: [&str; 8] = [
    "upgrade.stage",
    "kubeadm.upgrade",
    "node.drain",
    "cri.install",
    "cri.start",
    "kubernetes.install",
    "kubelet.enable",
    "node.uncordon",
];

impl Rollout<'_> {
    /// Refuses `--only` and `--skip` that would leave an upgrade without one of its parts.
    pub(super) fn check_filter(&self, entries: &[Entry]) -> Result<()> {
        let plans = entries.iter().filter_map(Entry::plan);
        let due = |step: &str| {
            plans
                .clone()
                .any(|p| p.steps.iter().any(|s| s.step == step))
        };
        let allows = |step: &&&str| self.request.filter.allows(step);
        let left_out = TOGETHER.iter().find(|step| !allows(step));
        let begins = TOGETHER[1..].iter().any(|step| allows(&step));
        match left_out.filter(|_| due("node.drain") && begins && !self.run.cluster.renew) {
            None => Ok(()),
            Some(step) => Err(Error::usage(format!(
                "an upgrade is due, and --only or --skip leaves out its step {step}"
            ))
            .with_hint("run without them; `--only upgrade.stage` fetches ahead of an upgrade")),
        }
    }

    /// An upgrade needs every selected host, and every control plane, healthy. A host that an
    /// earlier run left half-way is excused, since finishing is what mends it.
    pub(super) fn check_health(&self, entries: &[Entry]) -> Result<()> {
        let view = self.run.view();
        let mut faults = Vec::new();
        for plane in &self.fleet.control_planes {
            let label = plane.machine.label();
            match &plane.found {
                Err(error) if !plane.selected => faults.push(format!("{label}: {error}")),
                Ok(found) if found.facts.is_member() && found.facts.in_force.expired(view.now) => {
                    faults.push(format!("{label} needs `boot cert renew` first"));
                }
                Ok(found)
                    if found.facts.is_member()
                        && !found.facts.api_ready
                        && !found.facts.owes(UNFINISHED) =>
                {
                    faults.push(format!("the API server on {label} is down"));
                }
                _ => {}
            }
        }
        let nodes = view.nodes.iter().flat_map(|nodes| nodes.values());
        let has_network = nodes.clone().any(is_ready);
        for entry in entries {
            let label = entry.machine.label();
            match &entry.planned {
                Err(failure) => faults.push(format!("{label}: {}", failure.error)),
                Ok((job, _)) if job.facts.is_member() && !job.facts.owes(UNFINISHED) => {
                    let node = view.nodes.as_ref().and_then(|all| all.get(&job.node.name));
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
        let refusal = Error::failed("boot does not upgrade an unhealthy cluster");
        Err(faults.iter().fold(refusal, Error::because).with_hint(
            "nothing was changed; mend it with the versions as they were, or leave a worker out with --limit",
        ))
    }

    /// Waits until etcd can spare `own`, and another API server can stand in for it.
    pub(super) async fn others_serve(&self, own: &Machine) -> Result<()> {
        let planes = self.fleet.control_planes.iter();
        let others = planes.filter(|plane| plane.machine.label() != own.label());
        let serving = others.map(|plane| async move {
            let label = plane.machine.label();
            let refusal = |cause: String| {
                Error::failed("boot restarts a control plane only while all the others serve")
                    .because(cause)
                    .with_hint(format!(
                        "mend or remove {label}, then run the same command again"
                    ))
            };
            let found = plane.found.as_ref();
            let found = found.map_err(|error| refusal(format!("{label}: {error}")))?;
            if !found.facts.is_member() {
                return Ok(None);
            }
            let deadline = Instant::now() + SETTLE_LIMIT;
            loop {
                let remote = plane.machine.remote().await?;
                if remote.facts().await?.api_ready
                    && (!self.run.cluster.config.has_own_etcd() || etcd::healthy(&remote).await?)
                {
                    return Ok(Some(found.node.address));
                }
                if Instant::now() >= deadline {
                    return Err(refusal(format!("{label} was not healthy within a minute")));
                }
                own.report.activity(format!("waiting for {label}"));
                sleep(Duration::from_secs(2)).await;
            }
        });
        let serving: Vec<_> = try_join_all(serving).await?.into_iter().flatten().collect();
        if !self.run.cluster.config.has_own_etcd() {
            return Ok(());
        }
        // A wiped or unlisted control plane still counts towards etcd's quorum.
        let members = etcd::members(&own.remote().await?).await?;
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
}
