//! kured's own lock, which lets one node reboot at a time. While boot holds it, none does.

use std::time::Duration;

use serde_json::{Value, json};
use time::OffsetDateTime;
use time::format_description::well_known::Rfc3339;

use super::{Kube, text};
use crate::error::{Cause, Error, Result};

const DAEMON_SET: &str = "/apis/apps/v1/namespaces/kube-system/daemonsets/kured";
const ANNOTATION: &str = "weave.works/kured-node-lock";
/// No node can have this name.
const HOLDER: &str = "boot upgrade";
const FOREVER: Duration = Duration::from_secs(7 * 24 * 3600);
const TRIES: usize = 5;

impl Kube {
    /// Takes the lock, or takes it again, until `lifetime` has passed. False without kured, or if
    /// it is stopped already: by hand, or by a node that has been removed.
    pub async fn hold_reboots(&self, lifetime: Duration) -> Result<bool> {
        let now = OffsetDateTime::now_utc();
        let set = self.get::<Value>(DAEMON_SET).await?.unwrap_or_default();
        let held = &set["metadata"]["annotations"][ANNOTATION];
        let mut absent = holder(held, now).filter(|other| other != HOLDER);
        if absent.is_some() && (self.nodes().await?.iter()).any(|n| n.metadata.name == absent) {
            absent = None;
        }
        // One that might end in the middle of the work is taken over instead.
        if absent.is_some() && holder(held, now + FOREVER).is_some() {
            return Ok(false);
        }
        let created = now.format(&Rfc3339).or_failed("cannot write the time")?;
        let lock = json!({ "nodeID": HOLDER, "created": created, "TTL": lifetime.as_nanos() });
        self.edit_lock(|annotations| match holder(&annotations[ANNOTATION], now) {
            Some(node) if node != HOLDER && Some(&node) != absent.as_ref() => Err(Error::failed(
                format!("kured's lock is held by {node}, so a node may be rebooting"),
            )
            .with_hint(format!(
                "nothing was changed; try again later or, if that node is not coming back, \
                 run `kubectl -n kube-system annotate daemonset kured {ANNOTATION}-`"
            ))),
            _ => {
                annotations[ANNOTATION] = json!(lock.to_string());
                Ok(())
            }
        })
        .await
    }

    pub async fn release_reboots(&self) -> Result<()> {
        let release = |annotations: &mut Value| {
            let own = holder(&annotations[ANNOTATION], OffsetDateTime::UNIX_EPOCH);
            if let Some(all) = annotations.as_object_mut()
                && own.as_deref() == Some(HOLDER)
            {
                all.remove(ANNOTATION);
            }
            Ok(())
        };
        self.edit_lock(release).await.map(drop)
    }

    async fn edit_lock(&self, edit: impl Fn(&mut Value) -> Result<()>) -> Result<bool> {
        for _ in 0..TRIES {
            let Some(mut set) = self.get::<Value>(DAEMON_SET).await? else {
                return Ok(false);
            };
            edit(&mut set["metadata"]["annotations"])?;
            if self.replace(DAEMON_SET, &set).await? {
                return Ok(true);
            }
        }
        Err(Error::failed("kured's DaemonSet keeps changing"))
    }
}

/// Who holds the lock at `now`. As in kured, one without a lifetime never ends.
fn holder(annotation: &Value, now: OffsetDateTime) -> Option<String> {
    let lock: Value = serde_json::from_str(annotation.as_str()?).ok()?;
    // With --concurrency, kured keeps a list.
    let lock = lock.pointer("/locks/0").unwrap_or(&lock);
    let created = OffsetDateTime::parse(text(lock, "/created"), &Rfc3339).ok();
    let lifetime = lock["TTL"].as_u64().filter(|nanoseconds| *nanoseconds > 0);
    let ended = (created.zip(lifetime.map(Duration::from_nanos)))
        .is_some_and(|(created, lifetime)| now - created >= lifetime);
    Some(lock["nodeID"].as_str().filter(|_| !ended)?.to_owned())
}

#[cfg(test)]
mod tests {
    use time::macros::datetime;

    use super::*;

    #[test]
    fn a_lock_is_held_until_its_lifetime_ends() {
        let at_noon =
            |lock: Value| holder(&json!(lock.to_string()), datetime!(2026-01-01 12:00 UTC));
        let since_eleven = |minutes: u64| json!({ "nodeID": "w1", "created": "2026-01-01T11:00:00.5Z", "TTL": minutes * 60_000_000_000 });
        assert_eq!(at_noon(since_eleven(59)), None);
        assert_eq!(at_noon(since_eleven(61)).unwrap(), "w1");
        assert_eq!(at_noon(since_eleven(0)).unwrap(), "w1");
        assert_eq!(
            at_noon(json!({ "locks": [since_eleven(0)] })).unwrap(),
            "w1"
        );
        assert_eq!(at_noon(json!({ "locks": [] })), None);
        assert_eq!(at_noon(json!({ "nodeID": "manual" })).unwrap(), "manual");
    }
}
