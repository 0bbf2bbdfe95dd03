//! The hosts that were removed from the cluster, so that a stale folder does not join them again.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use time::OffsetDateTime;
use time::format_description::well_known::Rfc3339;
use tokio::time::{Instant, sleep};

use super::{Kube, text};
use crate::error::{Cause, Error, Result};

const FORMAT: &str = "1";
const PATH: &str = "/api/v1/namespaces/kube-system/configmaps/boot-removed";
const SHOWN: &str = "the ConfigMap kube-system/boot-removed";
/// Keeps the list well within the 1 MiB that a ConfigMap may hold.
const MAX_HOSTS: usize = 1000;
/// How long to keep trying while other runs write the list.
const EDIT_LIMIT: Duration = Duration::from_secs(60);

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct RemovedHost {
    /// As `cluster.toml` listed it.
    pub label: String,
    /// The name of its Node.
    pub node: String,
    pub at: OffsetDateTime,
}

#[derive(Serialize, Deserialize)]
struct Stored {
    label: String,
    node: String,
    at: String,
}

impl Kube {
    /// Oldest first, with each label once.
    pub(crate) async fn removed_hosts(&self) -> Result<Vec<RemovedHost>> {
        decode(self.get(PATH).await?.as_ref())
    }

    pub(crate) async fn note_removed(&self, host: &RemovedHost) -> Result<()> {
        self.edit_removed(|hosts| add(hosts, host)).await
    }

    pub(crate) async fn forget_removed(&self, labels: &[String]) -> Result<()> {
        self.edit_removed(|hosts| hosts.retain(|host| !labels.contains(&host.label)))
            .await
    }

    /// Starts again from a fresh read if another run wrote first, so that neither edit is lost.
    async fn edit_removed(&self, edit: impl Fn(&mut Vec<RemovedHost>)) -> Result<()> {
        let deadline = Instant::now() + EDIT_LIMIT;
        while Instant::now() < deadline {
            let found: Option<Value> = self.get(PATH).await?;
            let before = decode(found.as_ref())?;
            let mut hosts = before.clone();
            edit(&mut hosts);
            let done = match found {
                _ if hosts == before => true,
                Some(map) => self.replace(PATH, &encode(map, &hosts)?).await?,
                None => self.create(&encode(empty(), &hosts)?).await?,
            };
            if done {
                return Ok(());
            }
            sleep(Duration::from_millis(100)).await;
        }
        let limit = humantime::format_duration(EDIT_LIMIT);
        let message = format!("waited {limit} for other runs to stop changing {SHOWN}");
        Err(Error::failed(message))
    }
}

/// The list keeps the order of writing, since the times come from different clocks.
fn add(hosts: &mut Vec<RemovedHost>, host: &RemovedHost) {
    hosts.retain(|other| other.label != host.label);
    hosts.push(host.clone());
    hosts.drain(..hosts.len().saturating_sub(MAX_HOSTS));
}

fn empty() -> Value {
    let metadata = json!({"name": "boot-removed", "namespace": "kube-system"});
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata})
}

fn decode(config_map: Option<&Value>) -> Result<Vec<RemovedHost>> {
    let Some(map) = config_map.filter(|map| map["data"].is_object()) else {
        return Ok(Vec::new());
    };
    let format = map["data"]["format"].as_str().unwrap_or("none");
    if format != FORMAT {
        let message = format!("{SHOWN} has format {format}, and this boot reads format {FORMAT}");
        return Err(Error::usage(message).with_hint("use a newer boot"));
    }
    let damaged = |cause: String| {
        Error::failed(format!("cannot read {SHOWN}"))
            .because(cause)
            .with_hint("delete it; boot then forgets which hosts were removed")
    };
    let stored: Vec<Stored> = serde_json::from_str(text(map, "/data/hosts.json"))
        .map_err(|error| damaged(error.to_string()))?;
    let host = |Stored { label, node, at }| {
        let at = OffsetDateTime::parse(&at, &Rfc3339).map_err(|e| damaged(e.to_string()))?;
        Ok(RemovedHost { label, node, at })
    };
    stored.into_iter().map(host).collect()
}

fn encode(mut config_map: Value, hosts: &[RemovedHost]) -> Result<Value> {
    let store = |host: &RemovedHost| {
        let RemovedHost { label, node, at } = host.clone();
        let at = at.format(&Rfc3339).or_failed("cannot write the time")?;
        Ok(Stored { label, node, at })
    };
    let stored = hosts.iter().map(store).collect::<Result<Vec<_>>>()?;
    config_map["data"] = json!({"format": FORMAT, "hosts.json": json!(stored).to_string()});
    Ok(config_map)
}

#[cfg(test)]
mod tests {
    use time::macros::datetime;

    use super::*;

    fn host(label: &str) -> RemovedHost {
        RemovedHost {
            label: label.into(),
            node: "n".into(),
            at: datetime!(2026-01-01 12:00 UTC),
        }
    }

    #[test]
    fn a_list_of_format_1_is_read_and_any_other_refused() {
        let saved = r#"[{"label":"w1","node":"n","at":"2026-01-01T12:00:00Z"}]"#;
        let data = json!({"format": "1", "hosts.json": saved});
        let mut map = json!({"metadata": {"resourceVersion": "7"}, "data": data});
        assert_eq!(decode(None).unwrap(), []);
        assert_eq!(decode(Some(&map)).unwrap(), [host("w1")]);

        let written = encode(map.clone(), &[host("w2")]).unwrap();
        assert_eq!(written["metadata"]["resourceVersion"], "7");
        assert_eq!(decode(Some(&written)).unwrap(), [host("w2")]);

        let refusal = |map: &Value| decode(Some(map)).unwrap_err().to_string();
        map["data"]["hosts.json"] = "[".into();
        assert!(refusal(&map).starts_with("cannot read"));
        map["data"]["format"] = "2".into();
        assert!(refusal(&map).contains("has format 2"));
    }

    #[test]
    fn the_list_keeps_the_newest_hosts_once_each() {
        let mut hosts: Vec<_> = (0..MAX_HOSTS).map(|n| host(&format!("w{n}"))).collect();
        add(&mut hosts, &host("w0"));
        add(&mut hosts, &host("new"));
        assert_eq!(hosts[0], host("w2"));
        assert_eq!(hosts[MAX_HOSTS - 2..], [host("w0"), host("new")]);
    }
}
