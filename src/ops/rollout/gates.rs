//! What must hold before each control plane's turn.

use std::time::Duration;

use futures::future::try_join_all;
use tokio::time::{Instant, sleep};

use super::Rollout;
use crate::engine::Machine;
use crate::error::{Error, Result};
use crate::host::etcd;

/// A control plane that has just restarted, or lost its etcd leader, gets this long.
const SETTLE_LIMIT: Duration = Duration::from_secs(60);

impl Rollout<'_> {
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
