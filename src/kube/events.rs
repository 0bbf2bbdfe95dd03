//! The warnings about an object. A missing volume, a failed probe and a sandbox that cannot be
//! made show nowhere else.

use serde_json::Value;

use super::{Kube, items, text};

const SHOWN: usize = 5;

pub(crate) fn is_pod_ready(pod: &Value) -> bool {
    items(pod, "/status/conditions")
        .iter()
        .any(|own| own["type"] == "Ready" && own["status"] == "True")
}

impl Kube {
    /// The latest few, the oldest first. They only explain a failure, so an error gives none.
    pub(crate) async fn warnings(&self, namespace: &str, name: &str) -> Vec<String> {
        let path = format!(
            "/api/v1/namespaces/{namespace}/events?fieldSelector=type=Warning,involvedObject.name={name}"
        );
        let events = self.get::<Value>(&path).await.ok().flatten();
        let events = events.unwrap_or_default();
        let mut events: Vec<&Value> = items(&events, "/items").iter().collect();
        events.sort_by_key(|event| text(event, "/lastTimestamp"));
        let latest = &events[events.len().saturating_sub(SHOWN)..];
        let line =
            |event: &&Value| format!("{}: {}", text(event, "/reason"), text(event, "/message"));
        latest.iter().map(line).collect()
    }

    /// The last warning about each of the first few pods at an API path that are not ready.
    pub(crate) async fn pod_warnings(&self, path: &str) -> Vec<String> {
        let pods = self.get::<Value>(path).await.ok().flatten();
        let pods = pods.unwrap_or_default();
        let stuck = items(&pods, "/items")
            .iter()
            .filter(|pod| pod["status"]["phase"] != "Succeeded" && !is_pod_ready(pod));
        let mut stuck: Vec<&Value> = stuck.collect();
        // The pod network runs on the host's, and the other pods may only be waiting for it.
        stuck.sort_by_key(|pod| pod["spec"]["hostNetwork"] != true);
        let mut lines = Vec::new();
        for pod in stuck.into_iter().take(SHOWN) {
            let name = text(pod, "/metadata/name");
            let warnings = self.warnings(text(pod, "/metadata/namespace"), name).await;
            lines.extend(warnings.last().map(|last| format!("pod {name}: {last}")));
        }
        lines
    }
}
