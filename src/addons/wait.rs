//! Waits for rollouts, and finds out why one does not finish.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde_json::Value;
use tokio::time::{Instant, sleep};

use super::rollout::{self, Obstacle, State};
use super::{Addon, record};
use crate::error::{Error, Result};
use crate::event::Reporter;
use crate::kube::{Found, Kube, Ref, items, text};

const FIRST_PAUSE: Duration = Duration::from_millis(300);
const LONGEST_PAUSE: Duration = Duration::from_secs(3);

/// Waits for the workloads of every add-on, each up to its own `timeout`.
pub async fn wait(kube: &Kube, addons: &[Addon], report: &Reporter) -> Result<()> {
    if addons.is_empty() {
        return Ok(());
    }
    // The record has the objects as they were applied: patched, and with a chart's.
    let records = record::read(kube).await?;
    let recorded = addons
        .iter()
        .filter_map(|addon| Some((addon, records.get(&addon.name)?.with_operated())));
    let pending = recorded.flat_map(|(addon, objects)| workloads(addon, &objects));
    follow(kube, pending.collect(), report).await
}

/// What keeps each applied add-on from being ready, by its name. One that is ready has no entry.
pub(crate) async fn unready(kube: &Kube) -> Result<BTreeMap<String, Vec<String>>> {
    let records = record::read(kube).await?;
    let workloads = |record: &record::Record| {
        Vec::from_iter(
            record
                .with_operated()
                .into_iter()
                .filter(rollout::is_workload),
        )
    };
    let live = kube
        .find(&Vec::from_iter(records.values().flat_map(workloads)))
        .await?;
    let around = surroundings(
        kube,
        &Vec::from_iter(live.iter().filter(|found| !rollout::is_done(found))),
    )
    .await?;
    let mut all: BTreeMap<String, Vec<String>> = BTreeMap::new();
    for (name, record) in records.iter().filter(|(_, record)| !record.removed) {
        for id in workloads(record) {
            let why = match live.get(&id).map(|found| rollout::state(found, &around)) {
                // A Job may have cleaned itself up.
                None if id.kind != "Job" => "it is missing".to_owned(),
                None | Some(State::Done) => continue,
                Some(State::Waiting(what)) => format!("it is waiting for {what}"),
                Some(State::Rolling(obstacle) | State::Failed(obstacle)) => obstacle.reason,
            };
            all.entry(name.clone())
                .or_default()
                .push(format!("{id}: {why}"));
        }
    }
    Ok(all)
}

/// Why a pod is not ready, in its own words.
pub(crate) fn why_unready(pod: &Value) -> String {
    rollout::obstacle(pod).1.reason
}

/// Why each host-network pod on a node is not ready. The pod network is among these, and every
/// other pod only waits for it.
pub async fn obstacles_on(kube: &Kube, node: &str) -> Result<Vec<String>> {
    let path = format!("/api/v1/pods?fieldSelector=spec.nodeName%3D{node}");
    let pods: Value = kube.get(&path).await?.unwrap_or_default();
    let stuck = items(&pods, "/items").iter().filter(|pod| {
        let containers = items(pod, "/status/containerStatuses");
        pod["spec"]["hostNetwork"] == true && containers.iter().any(|one| one["ready"] != true)
    });
    let named = |pod: &Value| {
        format!(
            "pod {}: {}",
            text(pod, "/metadata/name"),
            rollout::obstacle(pod).1.reason
        )
    };
    Ok(stuck.map(named).collect())
}

pub(super) async fn rollout(
    kube: &Kube,
    addon: &Addon,
    objects: &BTreeSet<Ref>,
    report: &Reporter,
) -> Result<()> {
    follow(kube, workloads(addon, objects), report).await
}

fn workloads<'a>(addon: &'a Addon, objects: &BTreeSet<Ref>) -> Vec<(&'a Addon, Ref)> {
    let workloads = objects.iter().filter(|id| rollout::is_workload(id));
    workloads.map(|id| (addon, id.clone())).collect()
}

async fn follow(kube: &Kube, mut pending: Vec<(&Addon, Ref)>, report: &Reporter) -> Result<()> {
    let (start, mut pause, mut said) = (Instant::now(), FIRST_PAUSE, String::new());
    loop {
        let refs: Vec<Ref> = pending.iter().map(|(_, id)| id.clone()).collect();
        let live = kube.find(&refs).await?;
        let unfinished: Vec<&Value> = live
            .iter()
            .filter(|found| !rollout::is_done(found))
            .collect();
        let around = surroundings(kube, &unfinished).await?;
        let (mut rolling, mut activity) = (Vec::new(), None);
        for (addon, id) in pending {
            let name = &addon.name;
            // A Job may have cleaned itself up. Anything else that is missing is the next plan's.
            match live
                .get(&id)
                .map_or(State::Done, |found| rollout::state(found, &around))
            {
                State::Done => {}
                State::Waiting(what) => {
                    report.notice(format!("{name}: {id} is waiting for {what}"))
                }
                State::Failed(obstacle) => {
                    return Err(failure(
                        kube,
                        format!("{name}: {id} cannot roll out"),
                        &id,
                        obstacle,
                    )
                    .await);
                }
                State::Rolling(obstacle) if start.elapsed() >= addon.timeout => {
                    let limit = humantime::format_duration(addon.timeout);
                    let message = format!("{name}: waited {limit} for {id} to roll out");
                    return Err(failure(kube, message, &id, obstacle).await);
                }
                State::Rolling(obstacle) => {
                    activity.get_or_insert(format!("waiting for {id}: {}", obstacle.reason));
                    rolling.push((addon, id));
                }
            }
        }
        let Some(activity) = activity else {
            return Ok(());
        };
        if activity != said {
            report.activity(&activity);
        }
        (pending, said) = (rolling, activity);
        sleep(pause).await;
        pause = LONGEST_PAUSE.min(pause * 5 / 4);
    }
}

/// The nodes, and the pods and ReplicaSets that `workloads` may own.
async fn surroundings(kube: &Kube, workloads: &[&Value]) -> Result<Found> {
    let mut around = Found::default();
    if workloads.is_empty() {
        return Ok(around);
    }
    let mut by_namespace: BTreeMap<&str, Vec<&Value>> = BTreeMap::new();
    for workload in workloads {
        by_namespace
            .entry(text(workload, "/metadata/namespace"))
            .or_default()
            .push(workload);
    }
    let mut queries = vec![("nodes", None, String::new())];
    for (namespace, workloads) in by_namespace {
        // One query for the namespace, narrowed by the labels that all its workloads select.
        let labels = |workload: &Value| workload["spec"]["selector"]["matchLabels"].clone();
        let first = labels(workloads[0]);
        let shared = first.as_object().into_iter().flatten();
        let shared =
            shared.filter(|(key, value)| workloads.iter().all(|w| labels(w)[key] == **value));
        let terms: Vec<String> = shared
            .map(|(key, value)| format!("{key}={}", text(value, "")))
            .collect();
        queries.push(("pods,replicasets.apps", Some(namespace), terms.join(",")));
    }
    let lists = queries
        .iter()
        .map(|(kinds, namespace, selector)| kube.list(kinds, *namespace, selector));
    for list in futures::future::try_join_all(lists).await? {
        around.extend(list.iter().cloned());
    }
    Ok(around)
}

async fn failure(kube: &Kube, message: String, workload: &Ref, obstacle: Obstacle) -> Error {
    let subject = obstacle.pod.as_ref().unwrap_or(workload);
    let (name, namespace) = (&subject.name, subject.namespace_or_default());
    let (cause, hint) = match obstacle.pod {
        Some(_) => (
            format!("pod {name}: {}", obstacle.reason),
            format!(
                "see `kubectl -n {namespace} describe pod {name}` and `kubectl -n {namespace} logs {name}`"
            ),
        ),
        None => {
            let kind = workload.kind.to_lowercase();
            (
                obstacle.reason,
                format!("see `kubectl -n {namespace} describe {kind} {name}`"),
            )
        }
    };
    let lines = kube.warnings(namespace, name).await;
    Error::failed(message)
        .because(cause)
        .with_excerpt(lines.join("\n"))
        .with_hint(hint)
}
