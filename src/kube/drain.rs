//! Empties a node with kubectl's own drain, which respects disruption budgets.

use std::collections::BTreeSet;
use std::time::Duration;

use serde_json::{Value, json};

use super::run::Call;
use super::{Kube, LIMIT, items, text};
use crate::error::{Error, Result};

impl Kube {
    pub async fn cordon(&self, node: &str, cordoned: bool) -> Result<()> {
        let patch = json!({ "spec": { "unschedulable": cordoned.then_some(true) } });
        self.patch_node(node, &patch, false).await.map(drop)
    }

    /// Cordons the node and evicts its pods; their `emptyDir` data goes with them. A pod that no
    /// controller would start again stops the drain. After a failure the node stays cordoned.
    pub async fn drain(&self, node: &str, limit: Duration) -> Result<()> {
        let timeout = format!("--timeout={}s", limit.as_secs().max(1));
        let flags = ["--ignore-daemonsets", "--delete-emptydir-data", &timeout];
        let call = Call::kubectl(&[&["drain", node], &flags[..]].concat()).limit(limit + LIMIT);
        let output = self.attempt(&call).await?;
        if output.status == 0 {
            return Ok(());
        }
        let failure = Error::failed(format!("cannot drain {node}"));
        let pods = format!("/api/v1/pods?fieldSelector=spec.nodeName%3D{node}");
        let budgets = self.get::<Value>("/apis/policy/v1/poddisruptionbudgets");
        let causes = match tokio::try_join!(self.get::<Value>(&pods), budgets) {
            Ok((Some(pods), Some(budgets))) => obstacles(&pods, &budgets),
            _ => BTreeSet::new(),
        };
        if causes.is_empty() {
            return Err(call.failure(&output).within(&failure.message));
        }
        Err(causes.iter().fold(failure, Error::because).with_hint(
            "give the workload room elsewhere, relax its budget or delete the pod, then run the same command again",
        ))
    }
}

fn obstacles(pods: &Value, budgets: &Value) -> BTreeSet<String> {
    let obstacle = |pod: &Value| {
        let namespace = text(pod, "/metadata/namespace");
        let name = format!("{namespace}/{}", text(pod, "/metadata/name"));
        let mut owners = items(pod, "/metadata/ownerReferences").iter();
        let controller = owners.find(|owner| owner["controller"] == true);
        let ended = matches!(text(pod, "/status/phase"), "Succeeded" | "Failed");
        match controller.map(|owner| text(owner, "/kind")) {
            Some("DaemonSet" | "Node") => return None,
            _ if pod["metadata"]["deletionTimestamp"].is_string() => {
                return Some(format!("pod {name} is still terminating"));
            }
            _ if ended => return None,
            None => {
                return Some(format!(
                    "pod {name} has no controller to start it elsewhere"
                ));
            }
            Some(_) => {}
        }
        let budget = items(budgets, "/items").iter().find(|budget| {
            text(budget, "/metadata/namespace") == namespace
                && budget["status"]["disruptionsAllowed"] == 0
                && selects(&budget["spec"]["selector"], &pod["metadata"]["labels"])
        })?;
        let budget = text(budget, "/metadata/name");
        Some(format!(
            "pod {name} is held by the disruption budget {namespace}/{budget}"
        ))
    };
    items(pods, "/items").iter().filter_map(obstacle).collect()
}

fn selects(selector: &Value, labels: &Value) -> bool {
    let mut pairs = selector["matchLabels"].as_object().into_iter().flatten();
    let holds = |rule: &Value| {
        let value = &labels[text(rule, "/key")];
        match text(rule, "/operator") {
            "In" => items(rule, "/values").contains(value),
            "NotIn" => !items(rule, "/values").contains(value),
            "Exists" => !value.is_null(),
            _ => value.is_null(),
        }
    };
    selector.is_object()
        && pairs.all(|(key, value)| labels[key] == *value)
        && items(selector, "/matchExpressions").iter().all(holds)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_pod_that_stays_is_named_with_its_reason() {
        let pod = |name: &str, owner: &str| {
            let owners = [json!({ "kind": owner, "controller": !owner.is_empty() })];
            json!({ "metadata": {
                "namespace": "shop", "name": name, "labels": { "app": name }, "ownerReferences": owners,
            }})
        };
        let pods = [
            pod("db", "StatefulSet"),
            pod("web", "ReplicaSet"),
            pod("logs", "DaemonSet"),
            pod("lone", ""),
        ];
        let rule = json!({ "key": "app", "operator": "In", "values": ["db", "logs"] });
        let budget = json!({
            "metadata": { "namespace": "shop", "name": "keep-db" },
            "spec": { "selector": { "matchExpressions": [rule] } },
            "status": { "disruptionsAllowed": 0 },
        });
        let found = obstacles(&json!({ "items": pods }), &json!({ "items": [budget] }));
        assert_eq!(
            Vec::from_iter(found),
            [
                "pod shop/db is held by the disruption budget shop/keep-db",
                "pod shop/lone has no controller to start it elsewhere"
            ]
        );
    }
}
