//! The Lease that lets one run at a time disrupt workers.
//!
//! Machines' clocks may disagree, so a lease's own times are never read. A waiting run measures
//! for itself how long the lease has stayed the same.

use std::time::Duration;

use serde_json::{Value, json};
use time::OffsetDateTime;
use time::macros::format_description;
use tokio::time::{Instant, sleep};

use super::{Kube, text};
use crate::error::{Cause, Error, Result};

const PATH: &str = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/boot-rollout";
const HOLDER: &str = "/spec/holderIdentity";
const DESCRIPTION: &str = "boot/holder";
/// A lease that stays the same for this long belongs to a run that has died.
const LIFETIME: Duration = Duration::from_secs(30);
const POLL: Duration = Duration::from_secs(1);
const TRIES: usize = 5;

/// What a waiting run has seen of the lease. Times count from the start of its wait.
#[derive(Default)]
struct Watch {
    version: Option<String>,
    since: Duration,
    has_changed: bool,
}

#[derive(Debug, PartialEq)]
enum Decision {
    Take,
    Wait,
    GiveUp,
}

impl Watch {
    fn see(&mut self, lease: &Value, now: Duration) {
        let version = text(lease, "/metadata/resourceVersion");
        if self.version.as_deref() != Some(version) {
            self.has_changed = self.version.is_some();
            (self.version, self.since) = (Some(version.to_owned()), now);
        }
    }

    /// A run gives up only on a holder that shows life. Otherwise one with less patience than
    /// `LIFETIME` could never take over from a dead one.
    fn decide(&self, lease: &Value, run_id: &str, now: Duration, patience: Duration) -> Decision {
        if !is_taken(lease, run_id) || now - self.since >= LIFETIME {
            Decision::Take
        } else if now >= patience && self.has_changed {
            Decision::GiveUp
        } else {
            Decision::Wait
        }
    }
}

impl Kube {
    /// Waits for another run to finish, and calls `report` once with that run's description.
    /// The wait ends after `patience`, or within 30 seconds if that is needed to tell whether the
    /// other run is alive.
    pub(crate) async fn take_rollout_lease(
        &self,
        run_id: &str,
        description: &str,
        patience: Duration,
        report: impl Fn(&str),
    ) -> Result<()> {
        let (start, mut watch) = (Instant::now(), Watch::default());
        let (mut reported, mut lost) = (false, 0);
        loop {
            let lease = self.rollout_lease().await?;
            let now = start.elapsed();
            watch.see(&lease, now);
            match watch.decide(&lease, run_id, now, patience) {
                Decision::Take => {
                    if self.claim(lease, run_id, description).await? {
                        return Ok(());
                    }
                    lost += 1;
                    if lost >= TRIES && now >= patience {
                        return Err(keeps_changing());
                    }
                }
                Decision::Wait if reported => {}
                Decision::Wait => {
                    report(&described(&lease));
                    reported = true;
                }
                Decision::GiveUp => {
                    let waited = humantime::format_duration(Duration::from_secs(now.as_secs()));
                    let message = format!("waited {waited} for another run to finish with workers");
                    return Err(Error::failed(message)
                        .because(format!("the lease is held by {}", described(&lease)))
                        .with_hint("try again when that run has ended"));
                }
            }
            sleep(POLL).await;
        }
    }

    /// False if another run has the lease now. One that nobody has is taken again.
    pub(crate) async fn renew_rollout_lease(&self, run_id: &str) -> Result<bool> {
        for _ in 0..TRIES {
            let lease = self.rollout_lease().await?;
            if is_taken(&lease, run_id) {
                return Ok(false);
            }
            let description = match text(&lease, HOLDER) == run_id {
                true => described(&lease),
                false => String::new(),
            };
            if self.claim(lease, run_id, &description).await? {
                return Ok(true);
            }
        }
        Err(keeps_changing())
    }

    /// Empties the lease, since deleting it could remove one that another run has just taken.
    pub(crate) async fn release_rollout_lease(&self, run_id: &str) -> Result<()> {
        for _ in 0..TRIES {
            let mut lease = self.rollout_lease().await?;
            if text(&lease, HOLDER) != run_id {
                return Ok(());
            }
            lease["spec"] = json!({});
            if self.replace(PATH, &lease).await? {
                return Ok(());
            }
        }
        Err(keeps_changing())
    }

    /// The lease, or an empty one with no `resourceVersion` if there is none.
    async fn rollout_lease(&self) -> Result<Value> {
        let metadata = json!({"name": "boot-rollout", "namespace": "kube-system"});
        let empty =
            json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": metadata});
        Ok(self.get(PATH).await?.unwrap_or(empty))
    }

    /// False if the lease has changed since it was read.
    async fn claim(&self, lease: Value, run_id: &str, description: &str) -> Result<bool> {
        let lease = claimed(lease, run_id, description, OffsetDateTime::now_utc())?;
        match text(&lease, "/metadata/resourceVersion") {
            "" => self.create(&lease).await,
            _ => self.replace(PATH, &lease).await,
        }
    }
}

fn is_taken(lease: &Value, run_id: &str) -> bool {
    !["", run_id].contains(&text(lease, HOLDER))
}

/// `renewTime` makes each write differ: the API keeps the `resourceVersion` of one that does not.
fn claimed(mut lease: Value, run_id: &str, about: &str, utc: OffsetDateTime) -> Result<Value> {
    // The API takes exactly six decimals.
    let format =
        format_description!("[year]-[month]-[day]T[hour]:[minute]:[second].[subsecond digits:6]Z");
    lease["metadata"]["annotations"][DESCRIPTION] = about.into();
    lease["spec"] = json!({
        "holderIdentity": run_id,
        "leaseDurationSeconds": LIFETIME.as_secs(),
        "renewTime": utc.format(format).or_failed("cannot write the time")?,
    });
    Ok(lease)
}

/// Who holds the lease, fit for a terminal.
fn described(lease: &Value) -> String {
    let description = lease["metadata"]["annotations"][DESCRIPTION].as_str();
    let description = description.filter(|text| !text.is_empty());
    let shown = description.unwrap_or(text(lease, HOLDER));
    shown.replace(char::is_control, " ")
}

fn keeps_changing() -> Error {
    Error::failed("the Lease kube-system/boot-rollout keeps changing")
}

#[cfg(test)]
mod tests {
    use time::macros::datetime;

    use super::Decision::{GiveUp, Take, Wait};
    use super::*;

    fn lease(holder: &str, version: u64) -> Value {
        let metadata = json!({"resourceVersion": version.to_string()});
        json!({"metadata": metadata, "spec": {"holderIdentity": holder}})
    }

    /// How and at which second the wait of the run `me` ends, given the lease at each second.
    fn outcome(patience: u64, at: impl Fn(u64) -> Value) -> (Decision, u64) {
        let (mut watch, patience) = (Watch::default(), Duration::from_secs(patience));
        let mut decisions = (0..1000).map(|second| {
            let (lease, now) = (at(second), Duration::from_secs(second));
            watch.see(&lease, now);
            (watch.decide(&lease, "me", now, patience), second)
        });
        decisions.find(|(decision, _)| *decision != Wait).unwrap()
    }

    #[test]
    fn a_lease_that_no_other_run_has_is_taken_at_once() {
        assert_eq!(outcome(0, |_| json!({})), (Take, 0));
        assert_eq!(outcome(0, |_| lease("", 1)), (Take, 0));
        assert_eq!(outcome(0, |_| lease("me", 1)), (Take, 0));
        let released = |second| lease(if second < 7 { "other" } else { "" }, second);
        assert_eq!(outcome(60, released), (Take, 7));
    }

    #[test]
    fn a_lease_that_is_renewed_is_never_taken() {
        let renewed = |second| lease("other", second / 10);
        assert_eq!(outcome(300, renewed), (GiveUp, 300));
        assert_eq!(outcome(0, renewed), (GiveUp, 10));
    }

    #[test]
    fn a_lease_is_taken_over_30_seconds_after_its_last_change() {
        assert_eq!(outcome(300, |s| lease("other", s.min(40))), (Take, 70));
        assert_eq!(outcome(0, |_| lease("other", 1)), (Take, 30));
    }

    #[test]
    fn a_claim_keeps_the_version_that_it_read() {
        let noon = datetime!(2026-01-01 12:00 UTC);
        let mine = claimed(lease("other", 7), "me", "boot\napply", noon).unwrap();
        assert_eq!(mine["metadata"]["resourceVersion"], "7");
        assert_eq!(mine["spec"]["renewTime"], "2026-01-01T12:00:00.000000Z");
        assert!(is_taken(&mine, "other") && !is_taken(&mine, "me"));
        assert_eq!(described(&mine), "boot apply");
        assert_eq!(described(&lease("other", 7)), "other");
    }
}
