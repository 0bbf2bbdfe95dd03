//! Finds the cluster's DNS pods, once for all the hosts that wait for them.

use std::time::{Duration, Instant, SystemTime};

use k8s_openapi::List;
use k8s_openapi::api::core::v1::{Pod, PodCondition};
use tokio::sync::Mutex;

use super::Kube;
use crate::error::{Error, Result};

const PODS: &str = "/api/v1/namespaces/kube-system/pods?labelSelector=k8s-app%3Dkube-dns";
const LIMIT: Duration = Duration::from_secs(240);
const POLL: Duration = Duration::from_millis(700);
/// A node's taints lag its readiness, so a pod is briefly unschedulable on any new cluster.
const UNSCHEDULABLE: Duration = Duration::from_secs(25);
const HURRY_LIMIT: usize = 10;
const GRACE_POLLS: usize = 4;
const REUSE: Duration = Duration::from_secs(5);

#[derive(Debug, Clone, PartialEq)]
pub struct DnsPod {
    pub node: String,
    pub address: String,
}

#[derive(Default)]
pub struct DnsPods(Mutex<Option<(Vec<DnsPod>, Instant)>>);

impl DnsPods {
    /// Waits for at least one. None means that no node can run them.
    pub async fn ready_pods(&self, kube: &Kube) -> Result<Vec<DnsPod>> {
        let began = Instant::now();
        let mut last = self.0.lock().await;
        if let Some((pods, _)) = last.as_ref().filter(|(_, at)| at.elapsed() < REUSE) {
            return Ok(pods.clone());
        }
        let (mut hurried, mut polls_since_ready) = (0, 0);
        loop {
            let list: Option<List<Pod>> = kube.get(PODS).await?;
            let pods = list.map(|list| list.items).unwrap_or_default();
            let ready: Vec<DnsPod> = pods.iter().filter_map(ready).collect();
            let starting: Vec<&str> = pods.iter().filter_map(starting).collect();
            if !starting.is_empty() && hurried < HURRY_LIMIT {
                hurried += 1;
                // It only saves time, so a failure does not matter.
                let _ = probe_now(kube, &starting).await;
            }
            let stuck =
                |pod: &Pod| condition(pod, "PodScheduled").is_some_and(|c| c.status == "False");
            let nowhere =
                !pods.is_empty() && pods.iter().all(stuck) && began.elapsed() > UNSCHEDULABLE;
            // The others are a moment behind the first, or ten seconds if nobody hurries them.
            polls_since_ready += usize::from(!ready.is_empty());
            let settled = !pods.iter().any(is_coming) || polls_since_ready > GRACE_POLLS;
            if !ready.is_empty() && settled || nowhere {
                *last = Some((ready.clone(), Instant::now()));
                return Ok(ready);
            }
            if ready.is_empty() && began.elapsed() > LIMIT {
                let error = Error::failed(format!(
                    "no DNS pod was ready within {} seconds",
                    LIMIT.as_secs()
                ));
                return Err(pods
                    .iter()
                    .filter_map(reason)
                    .chain(kube.pod_warnings(PODS).await)
                    .fold(error, Error::because)
                    .with_hint(
                        "see `kubectl -n kube-system describe pod -l k8s-app=kube-dns`; \
                     a DNS pod must be able to reach the API",
                    ));
            }
            tokio::time::sleep(POLL).await;
        }
    }

    /// kubeadm's DNS pods all start on the first node, whose loss would then take DNS down for
    /// minutes. This deletes one, and its replacement prefers another node. Returns its name.
    pub async fn spread(&self, kube: &Kube) -> Result<Option<String>> {
        let mut last = self.0.lock().await;
        let list: Option<List<Pod>> = kube.get(PODS).await?;
        let pods = list.map(|list| list.items).unwrap_or_default();
        let nodes: Vec<String> = pods.iter().filter_map(ready).map(|pod| pod.node).collect();
        let crowded = pods.len() > 1
            && nodes.len() == pods.len()
            && nodes.iter().all(|node| *node == nodes[0]);
        let name = pods
            .last()
            .and_then(|pod| pod.metadata.name.clone())
            .filter(|_| crowded);
        if let Some(name) = &name {
            kube.delete(&format!("/api/v1/namespaces/kube-system/pods/{name}"))
                .await?;
            *last = None;
        }
        Ok(name)
    }
}

/// CoreDNS often fails its first probe by a moment, and the next is ten seconds later. But the
/// kubelet probes a pod that is not ready whenever the pod changes.
async fn probe_now(kube: &Kube, pods: &[&str]) -> Result<String> {
    let note = format!(
        "boot/probed={}",
        humantime::format_rfc3339_millis(SystemTime::now())
    );
    let mut args = vec!["annotate", "--namespace=kube-system", "--overwrite", "pods"];
    args.extend(pods);
    args.push(&note);
    kube.kubectl(&args, None, super::LIMIT).await
}

/// The name of a pod that runs for the first time, and is not ready yet.
fn starting(pod: &Pod) -> Option<&str> {
    let container = pod.status.as_ref()?.container_statuses.as_ref()?.first()?;
    let runs = container.state.as_ref()?.running.is_some();
    let name = pod.metadata.name.as_deref();
    name.filter(|_| runs && !container.ready && container.restart_count == 0)
}

/// Whether the pod has a node and is on its first way to being ready.
fn is_coming(pod: &Pod) -> bool {
    let placed = condition(pod, "PodScheduled").is_some_and(|c| c.status == "True");
    let phase = pod
        .status
        .as_ref()
        .and_then(|status| status.phase.as_deref());
    starting(pod).is_some() || placed && phase == Some("Pending")
}

fn condition<'a>(pod: &'a Pod, kind: &str) -> Option<&'a PodCondition> {
    let conditions = pod.status.as_ref()?.conditions.as_ref()?;
    conditions.iter().find(|condition| condition.type_ == kind)
}

fn ready(pod: &Pod) -> Option<DnsPod> {
    let serving =
        condition(pod, "Ready")?.status == "True" && pod.metadata.deletion_timestamp.is_none();
    let found = DnsPod {
        node: pod.spec.as_ref()?.node_name.clone()?,
        address: pod.status.as_ref()?.pod_ip.clone()?,
    };
    serving.then_some(found)
}

fn reason(pod: &Pod) -> Option<String> {
    let container = pod.status.as_ref()?.container_statuses.as_ref()?.first()?;
    let waiting = container.state.as_ref()?.waiting.as_ref();
    let reason = waiting.and_then(|state| state.message.as_deref().or(state.reason.as_deref()));
    Some(format!(
        "{}: {}",
        pod.metadata.name.as_ref()?,
        reason.unwrap_or("running, but not ready")
    ))
}
