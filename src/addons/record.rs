//! What boot has applied, kept in the cluster as one ConfigMap with a key for each add-on.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use time::OffsetDateTime;

use crate::error::{Cause, Error, Result};
use crate::kube::{Kube, Ref};

const FORMAT: u64 = 1;
const NAMESPACE: &str = "kube-system";
const NAME: &str = "boot-addons";

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Record {
    pub version: Option<String>,
    /// The Unix time at which it was first applied. An older boot writes none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub added: Option<i64>,
    /// It has served as the pod network.
    pub network: bool,
    /// It is boot's Calico, and not an add-on of the folder's by that name.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub built_in_calico: bool,
    /// A run began to change it, and did not reach the end.
    pub unfinished: bool,
    /// Only `kept` is left of it.
    pub removed: bool,
    pub release: Option<Installed>,
    /// Written before they are applied, so that an interrupted run leaves nothing unknown.
    pub objects: BTreeSet<Ref>,
    /// Those of `objects` that were there before boot. They are never deleted.
    pub adopted: BTreeSet<Ref>,
    /// No longer wanted, and left in place until `prune_data` is set.
    pub kept: BTreeSet<Ref>,
}

impl Record {
    /// Its objects, and the workloads that Calico's operator makes of them.
    pub fn with_operated(&self) -> BTreeSet<Ref> {
        let operated =
            [("DaemonSet", "calico-node"), ("Deployment", "calico-typha")].map(|(kind, name)| {
                Ref {
                    api_version: "apps/v1".to_owned(),
                    kind: kind.to_owned(),
                    namespace: "calico-system".to_owned(),
                    name: name.to_owned(),
                }
            });
        self.objects
            .iter()
            .cloned()
            .chain(operated.into_iter().filter(|_| self.built_in_calico))
            .collect()
    }

    pub fn added_at(&self) -> Option<OffsetDateTime> {
        OffsetDateTime::from_unix_timestamp(self.added?).ok()
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Installed {
    pub namespace: String,
    /// Of the chart's source, values and patches. Empty while helm is at work.
    pub digest: String,
    pub revision: u64,
}

pub type Records = BTreeMap<String, Record>;

#[derive(Debug, Clone, Serialize)]
pub struct Applied {
    pub name: String,
    pub version: Option<String>,
    pub objects: usize,
}

pub async fn applied(kube: &Kube) -> Result<Vec<Applied>> {
    let records = read(kube).await?.into_iter();
    let present = records.filter(|(_, record)| !record.removed);
    let summary = |(name, record): (String, Record)| Applied {
        name,
        version: record.version,
        objects: record.objects.len(),
    };
    Ok(present.map(summary).collect())
}

/// The `added` of an add-on that is applied at `now`. One that is there already keeps what it has.
pub fn added(records: &Records, name: &str, now: OffsetDateTime) -> Option<i64> {
    let present = records.get(name).filter(|record| !record.removed);
    present.map_or(Some(now.unix_timestamp()), |record| record.added)
}

pub fn location() -> Ref {
    Ref::of(&encode(&Records::new()))
}

pub async fn read(kube: &Kube) -> Result<Records> {
    let path = format!("/api/v1/namespaces/{NAMESPACE}/configmaps/{NAME}");
    decode(kube.get::<Value>(&path).await?.as_ref())
}

pub async fn write(kube: &Kube, records: &Records) -> Result<()> {
    let written = kube.apply(&[encode(records)]).await;
    written.map_err(|error| error.within("cannot record the add-ons in the cluster"))
}

pub fn decode(config_map: Option<&Value>) -> Result<Records> {
    let Some(data) = config_map.and_then(|map| map["data"].as_object()) else {
        return Ok(Records::new());
    };
    let shown = format!("the ConfigMap {NAMESPACE}/{NAME}");
    let format = data.get("format").and_then(Value::as_str);
    if format != Some(&FORMAT.to_string()) {
        let format = format.unwrap_or("none");
        let message = format!("{shown} has format {format}, and this boot reads format {FORMAT}");
        return Err(Error::usage(message).with_hint("use a newer boot"));
    }
    let mut records = Records::new();
    for (key, text) in data {
        if let Some(name) = key.strip_suffix(".json") {
            let record = serde_json::from_str(text.as_str().unwrap_or_default())
                .or_failed(format!("cannot read {key} in {shown}"))
                .map_err(|error| {
                    error.with_hint(
                        "remove that key; boot then treats the add-on's objects as not its own",
                    )
                })?;
            records.insert(name.to_owned(), record);
        }
    }
    Ok(records)
}

fn encode(records: &Records) -> Value {
    let mut data = json!({"format": FORMAT.to_string()});
    for (name, record) in records {
        data[format!("{name}.json")] = json!(record).to_string().into();
    }
    let metadata = json!({"name": NAME, "namespace": NAMESPACE});
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data})
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_add_on_that_is_new_to_the_cluster_gets_a_time() {
        let map = json!({"data": {
            "format": "1",
            "old.json": "{}",
            "timed.json": r#"{"added":5}"#,
            "gone.json": r#"{"removed":true}"#,
        }});
        let records = decode(Some(&map)).unwrap();
        let now = OffsetDateTime::from_unix_timestamp(9).unwrap();
        let times = ["old", "timed", "gone", "new"].map(|name| added(&records, name, now));
        assert_eq!(times, [None, Some(5), Some(9), Some(9)]);
        assert!(
            !encode(&records)["data"]["old.json"]
                .to_string()
                .contains("added")
        );
        assert_eq!(decode(Some(&encode(&records))).unwrap(), records);
    }

    #[test]
    fn a_record_of_format_1_is_read_and_a_newer_one_refused() {
        let saved = r#"{"version":"v1","network":true,"objects":[{"kind":"Namespace","name":"a","apiVersion":"v1"}]}"#;
        let mut map = json!({"data": {"format": "1", "net.json": saved}});
        let records = decode(Some(&map)).unwrap();
        assert!(records["net"].network && records["net"].objects.iter().all(Ref::is_namespace));
        assert_eq!(decode(Some(&encode(&records))).unwrap(), records);
        map["data"]["format"] = "2".into();
        assert!(
            decode(Some(&map))
                .unwrap_err()
                .message
                .contains("has format 2")
        );
    }
}
