//! Reads the state of a rollout from a workload, its pods and the nodes.

use serde_json::Value;

use crate::kube::{Found, Ref, items, text};

#[derive(Debug, PartialEq)]
pub enum State {
    Done,
    /// All that is left needs a node that the cluster does not have now. The text says which.
    Waiting(String),
    Rolling(Obstacle),
    /// Time will not mend it.
    Failed(Obstacle),
}

#[derive(Debug, Default, PartialEq)]
pub struct Obstacle {
    pub reason: String,
    pub pod: Option<Ref>,
}

pub fn is_workload(id: &Ref) -> bool {
    matches!(
        (id.group(), id.kind.as_str()),
        ("apps", "Deployment" | "DaemonSet" | "StatefulSet") | ("batch", "Job")
    )
}

fn number(object: &Value, pointer: &str) -> u64 {
    object.pointer(pointer).and_then(Value::as_u64).unwrap_or(0)
}

fn condition<'a>(object: &'a Value, kind: &str, status: &str) -> Option<&'a Value> {
    let mut conditions = items(object, "/status/conditions").iter();
    conditions.find(|found| found["type"] == kind && found["status"] == status)
}

/// How many pods it should have, and how many are both up to date and available.
fn counts(workload: &Value) -> (u64, u64) {
    let status = |field: &str| number(workload, &format!("/status/{field}"));
    let replicas = number(workload, "/spec/replicas");
    let by_hand = text(workload, "/spec/updateStrategy/type") == "OnDelete"
        || number(workload, "/spec/updateStrategy/rollingUpdate/partition") > 0;
    let updated = |field| if by_hand { u64::MAX } else { status(field) };
    match text(workload, "/kind") {
        "DaemonSet" => (
            status("desiredNumberScheduled"),
            status("numberAvailable").min(updated("updatedNumberScheduled")),
        ),
        "StatefulSet" => (
            replicas,
            status("readyReplicas").min(updated("updatedReplicas")),
        ),
        "Job" => (1, condition(workload, "Complete", "True").is_some().into()),
        _ => {
            let old = status("replicas").saturating_sub(status("updatedReplicas"));
            (replicas, status("availableReplicas").saturating_sub(old))
        }
    }
}

fn is_observed(workload: &Value) -> bool {
    workload["kind"] == "Job"
        || number(workload, "/status/observedGeneration")
            >= number(workload, "/metadata/generation")
}

/// Whether the workload alone shows that there is nothing to wait for.
pub fn is_done(workload: &Value) -> bool {
    let (wanted, ready) = counts(workload);
    let held = workload["spec"]["paused"] == true || workload["spec"]["suspend"] == true;
    held || is_observed(workload) && ready >= wanted
}

fn owned_by(object: &Value, owner: &Value) -> bool {
    let mut owners = items(object, "/metadata/ownerReferences").iter();
    owners.any(|found| found["uid"] == owner["metadata"]["uid"])
}

/// Pods of the newest template. An older one's crashes say nothing about the rollout that mends them.
fn current_pods<'a>(workload: &Value, around: &'a Found) -> Vec<&'a Value> {
    const REVISION: &str = "/metadata/annotations/deployment.kubernetes.io~1revision";
    const GENERATION: &str = "/metadata/annotations/deprecated.daemonset.template.generation";
    let newest_set =
        |set: &&Value| owned_by(set, workload) && text(set, REVISION) == text(workload, REVISION);
    let set = around
        .iter()
        .filter(|set| set["kind"] == "ReplicaSet")
        .find(newest_set);
    let is_current = |pod: &&Value| {
        let label = |name| text(&pod["metadata"]["labels"][name], "");
        match text(workload, "/kind") {
            "Deployment" => set.is_some_and(|set| owned_by(pod, set)),
            _ if !owned_by(pod, workload) => false,
            "DaemonSet" => label("pod-template-generation") == text(workload, GENERATION),
            "StatefulSet" => {
                label("controller-revision-hash") == text(workload, "/status/updateRevision")
            }
            _ => true,
        }
    };
    let alive =
        |pod: &&Value| pod["kind"] == "Pod" && pod["metadata"]["deletionTimestamp"].is_null();
    around.iter().filter(alive).filter(is_current).collect()
}

/// `around` has the nodes, and the pods and ReplicaSets that the workload may own.
pub fn state(workload: &Value, around: &Found) -> State {
    if is_done(workload) {
        return State::Done;
    }
    let (wanted, ready) = counts(workload);
    let plain = |reason: String| Obstacle { reason, pod: None };
    if !is_observed(workload) {
        return State::Rolling(plain("its controller has not seen the change".into()));
    }
    let nodes: Vec<&Value> = around
        .iter()
        .filter(|found| found["kind"] == "Node")
        .collect();
    let down = nodes.iter().filter(|node| is_down(node));
    let down: Vec<&str> = down.map(|node| text(node, "/metadata/name")).collect();
    let pods = current_pods(workload, around);
    let unready: Vec<&Value> = pods
        .iter()
        .copied()
        .filter(|pod| condition(pod, "Ready", "True").is_none())
        .collect();
    let mut obstacles: Vec<(bool, Obstacle)> = unready.iter().map(|pod| obstacle(pod)).collect();
    obstacles.sort_by_key(|(fatal, _)| !fatal);

    if let Some(failed) = condition(workload, "Failed", "True") {
        let last = obstacles.pop().map(|(_, obstacle)| obstacle);
        return State::Failed(last.unwrap_or_else(|| plain(text(failed, "/message").into())));
    }
    if obstacles.first().is_some_and(|(fatal, _)| *fatal) {
        return State::Failed(obstacles.swap_remove(0).1);
    }
    if workload["kind"] == "DaemonSet" && waits_only_for(&down, workload, around, &pods) {
        return State::Waiting(format!("nodes that are not Ready: {}", down.join(", ")));
    }
    let unplaced = |pod: &&Value| condition(pod, "PodScheduled", "False").is_some();
    if !unready.is_empty()
        && unready.iter().all(unplaced)
        && nodes.iter().all(|node| is_control_plane_only(node))
    {
        return State::Waiting("a worker to run on".into());
    }
    let refused = condition(workload, "ReplicaFailure", "True")
        .map(|found| text(found, "/message").to_owned());
    let reason =
        refused.unwrap_or_else(|| format!("{ready} of {wanted} pods are up to date and ready"));
    State::Rolling(
        obstacles
            .into_iter()
            .next()
            .map_or(plain(reason), |(_, obstacle)| obstacle),
    )
}

/// Whether every pod of a DaemonSet that is not ready is on a node that is down. Those use up
/// `maxUnavailable`, so older pods elsewhere may rightly stay as they are.
fn waits_only_for(down: &[&str], set: &Value, around: &Found, current: &[&Value]) -> bool {
    let pods = around
        .iter()
        .filter(|pod| pod["kind"] == "Pod" && owned_by(pod, set));
    let (stuck, rest): (Vec<&Value>, Vec<&Value>) =
        pods.partition(|pod| down.contains(&node_of(pod)));
    let settled = |pod: &&Value| {
        condition(pod, "Ready", "True").is_some() && pod["metadata"]["deletionTimestamp"].is_null()
    };
    let all_there =
        (stuck.len() + rest.len()) as u64 >= number(set, "/status/desiredNumberScheduled");
    // Until the controller has replaced something, the rollout may just not have begun.
    let begun = !current.is_empty() || stuck.iter().any(|pod| !settled(pod));
    !stuck.is_empty() && all_there && begun && rest.iter().all(settled)
}

/// A DaemonSet's pod names its node in its affinity until it is scheduled.
fn node_of(pod: &Value) -> &str {
    const PINNED: &str = "/spec/affinity/nodeAffinity/requiredDuringSchedulingIgnoredDuringExecution\
        /nodeSelectorTerms/0/matchFields/0/values/0";
    match text(pod, "/spec/nodeName") {
        "" => text(pod, PINNED),
        name => name,
    }
}

/// A node that only lacks its pod network is not down: the rollout may be what brings that.
fn is_down(node: &Value) -> bool {
    let lacks_network = |found| text(found, "/message").contains("NetworkPluginNotReady");
    condition(node, "Ready", "True").is_none()
        && !condition(node, "Ready", "False").is_some_and(lacks_network)
}

fn is_control_plane_only(node: &Value) -> bool {
    let mut taints = items(node, "/spec/taints").iter();
    taints.any(|taint| {
        taint["key"] == "node-role.kubernetes.io/control-plane" && taint["effect"] == "NoSchedule"
    })
}

/// The pod's own reason for not being ready, and whether it is beyond healing.
pub fn obstacle(pod: &Value) -> (bool, Obstacle) {
    let said = |found: &Value| {
        let parts = [text(found, "/reason"), text(found, "/message").trim()];
        parts
            .into_iter()
            .filter(|part| !part.is_empty())
            .collect::<Vec<_>>()
            .join(": ")
    };
    let statuses = ["/status/initContainerStatuses", "/status/containerStatuses"];
    let mut containers = statuses.into_iter().flat_map(|at| items(pod, at));
    let (mut fatal, mut reason) = (false, format!("it is {}", text(pod, "/status/phase")));
    if let Some(unplaced) = condition(pod, "PodScheduled", "False") {
        reason = said(unplaced);
    } else if !text(pod, "/status/reason").is_empty() {
        reason = said(&pod["status"]);
    } else if let Some(container) = containers.find(|container| container["ready"] != true) {
        let waiting = &container["state"]["waiting"];
        let exit = ["/state/terminated", "/lastState/terminated"]
            .into_iter()
            .find_map(|at| container.pointer(at));
        let mut parts = Vec::from_iter(waiting.is_object().then(|| said(waiting)));
        parts.extend(exit.map(|exit| format!("exit code {} ({})", exit["exitCode"], said(exit))));
        let detail = if parts.is_empty() {
            "running, but not ready".into()
        } else {
            parts.join("; ")
        };
        reason = format!("container {}: {detail}", text(container, "/name"));
        fatal = match text(waiting, "/reason") {
            "InvalidImageName" | "ErrImageNeverPull" => true,
            "ErrImagePull" | "ImagePullBackOff" => {
                text(waiting, "/message").contains("code = NotFound")
            }
            _ => false,
        };
    }
    let pod = Some(Ref::of(pod));
    (fatal, Obstacle { reason, pod })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn daemon_set() -> Value {
        json!({
            "kind": "DaemonSet",
            "metadata": {"uid": "d", "generation": 2, "annotations": {"deprecated.daemonset.template.generation": "2"}},
            "status": {"observedGeneration": 2, "desiredNumberScheduled": 2, "updatedNumberScheduled": 2, "numberAvailable": 1},
        })
    }

    fn ready(yes: bool) -> Value {
        json!([{"type": "Ready", "status": if yes { "True" } else { "Unknown" }}])
    }

    /// The first node's pod is well. The second's has `generation`, and waits for `reason`.
    fn around(second_node_up: bool, generation: &str, reason: &str) -> Found {
        let node = |name, up| json!({"kind": "Node", "metadata": {"name": name}, "status": {"conditions": ready(up)}});
        let pod = |node, generation, well| {
            json!({
                "kind": "Pod",
                "metadata": {"name": node, "ownerReferences": [{"uid": "d"}], "labels": {"pod-template-generation": generation}},
                "spec": {"nodeName": node},
                "status": {"conditions": ready(well), "containerStatuses": [
                    {"name": "c", "ready": well, "state": {"waiting": {"reason": reason}}},
                ]},
            })
        };
        let nodes = [node("a", true), node("b", second_node_up)];
        nodes
            .into_iter()
            .chain([pod("a", "2", true), pod("b", generation, false)])
            .collect()
    }

    #[test]
    fn a_node_that_is_down_does_not_hold_a_daemon_set() {
        let found = state(&daemon_set(), &around(false, "2", "ContainerCreating"));
        assert_eq!(found, State::Waiting("nodes that are not Ready: b".into()));
    }

    #[test]
    fn only_a_current_pod_that_cannot_heal_fails_early() {
        let of = |generation, reason| state(&daemon_set(), &around(true, generation, reason));
        assert!(matches!(of("2", "InvalidImageName"), State::Failed(_)));
        assert!(matches!(of("1", "InvalidImageName"), State::Rolling(_)));
        let State::Rolling(obstacle) = of("2", "CrashLoopBackOff") else {
            panic!("a crash can heal");
        };
        assert_eq!(obstacle.reason, "container c: CrashLoopBackOff");
    }

    #[test]
    fn old_pods_do_not_count_towards_a_deployment() {
        let deployment = |observed, all| {
            json!({"kind": "Deployment", "metadata": {"generation": 2}, "spec": {"replicas": 1}, "status": {
                "observedGeneration": observed, "replicas": all, "updatedReplicas": 1, "availableReplicas": 1,
            }})
        };
        assert!(is_done(&deployment(2, 1)));
        assert!(!is_done(&deployment(2, 2)) && !is_done(&deployment(1, 1)));
    }
}
