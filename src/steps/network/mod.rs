//! Proves the pod network from each new node. Ready only means that a CNI file exists.

mod pod;

use std::collections::BTreeSet;
use std::time::Duration;

use self::pod::Pod;
use super::diagnosis::explained;
use super::{cri, node, pending};
use crate::engine::{BuiltinTask, Context, Definition, Resource, Session};
use crate::error::{Error, Result};
use crate::event::Change;
use crate::host::Script;
use crate::kube::{DnsPod, Kube};
use crate::shell::{join, quote};
use crate::supply::needs::{default_sandbox, image_repository};

pub(super) const STEPS: &[Definition] = &[Definition::new(
    "network.verify",
    "Starts a pod on a new node, and resolves names from it",
    verify,
)];

pub(crate) const FUNCTIONS: &str = include_str!("verify.sh");
pub const UNVERIFIED: &str = "network";
/// The name, for `--ignore-preflight-errors`, of the check that pods resolve what their host does.
const OUTSIDE_NAMES: &str = "OutsideNames";
const START_SECONDS: u64 = 120;
const REACH_SECONDS: u64 = 60;
const ANSWER_SECONDS: u64 = 30;
/// Above the sum of the script's own waits.
const LIMIT: Duration = Duration::from_secs(420);

pub(super) fn has_dns(context: &Context) -> bool {
    if let Some(hosted) = &context.view.hosted {
        return hosted.has_dns;
    }
    context.config.has_kubeadms_dns()
}

fn verify(context: &Context) -> Result<Vec<Resource>> {
    let owed = !context.facts.is_member() || context.facts.owes(UNVERIFIED);
    if !owed || !context.has_pod_network() {
        return Ok(Vec::new());
    }
    let (dns, layout) = (has_dns(context), cri::of(context).layout(context));
    Ok(vec![Resource::task(Verify {
        external: layout.is_none(),
        image: layout.map_or(
            default_sandbox(context.config, &context.cluster.versions),
            |own| own.pause_image,
        ),
        dns,
        spread: dns && context.is_control_plane() && !context.duties.founder,
    })])
}

struct Verify {
    /// The pause image, which every node needs for any pod.
    image: String,
    /// The runtime is the host's own, and may use another.
    external: bool,
    dns: bool,
    spread: bool,
}

/// It does not claim that it only waits, since it has a pod to delete after Ctrl-C.
impl BuiltinTask for Verify {
    fn changes(&self) -> Vec<Change> {
        let changes = [
            Some("start a pod, and delete it"),
            self.dns.then_some("reach a DNS pod and its Service"),
            (self.spread).then_some("move a DNS pod, if all are on one node"),
        ];
        changes.into_iter().flatten().map(Change::new).collect()
    }

    async fn run(&self, session: &Session<'_>) -> Result<()> {
        let (run, report) = (session.run, &session.remote.report);
        let kube = run.unless_stopped(run.api.kube()).await?;
        let pod = Pod::of(&session.node.name);
        let started = self.start(session, &kube, &pod).await?;
        let proof = self.prove(session, &kube, started.then_some(&pod));
        let proved = run.unless_stopped(explained(session, proof)).await;
        let deleted = match started {
            true => pod.delete(&kube).await,
            false => Ok(()),
        };
        if !proved.and_then(|whole| deleted.map(|()| whole))? {
            report.notice("no node can run a DNS pod yet, so a later run will verify DNS");
            return Ok(());
        }
        let done = Script::line(format!("rm -f {}", pending(UNVERIFIED)));
        session.remote.run(&done).await?;
        if self.spread
            && let Some(pod) = run.dns.spread(&kube).await?
        {
            report.notice(format!(
                "replaced {pod}, so that DNS does not depend on one node"
            ));
        }
        Ok(())
    }
}

impl Verify {
    /// False if the API refuses the pod, which says nothing of the node.
    async fn start(&self, session: &Session<'_>, kube: &Kube, pod: &Pod) -> Result<bool> {
        let mut image = self.image.clone();
        if self.external {
            let node = session
                .run
                .unless_stopped(node::registered(session))
                .await?;
            image = pod::pause_image(&node).map_or(image, str::to_owned);
        }
        match pod.create(kube, &session.node.name, &image).await {
            Err(error) if is_refusal(&error) => {
                let message =
                    format!("no pod is tried on this node, since the cluster refuses it: {error}");
                session.remote.report.warn(message, None);
                Ok(false)
            }
            created => created.map(|()| true),
        }
    }

    async fn servers(&self, session: &Session<'_>, kube: &Kube) -> Result<Vec<DnsPod>> {
        if !self.dns {
            return Ok(Vec::new());
        }
        session.remote.report.activity("waiting for a DNS pod");
        session.run.dns.ready_pods(kube).await
    }

    /// False if the cluster's DNS has nowhere to run yet.
    async fn prove(&self, session: &Session<'_>, kube: &Kube, pod: Option<&Pod>) -> Result<bool> {
        let mut servers = self.servers(session, kube).await?;
        let mut tried = query(session, pod, &servers).await;
        if tried
            .as_ref()
            .is_err_and(|error| error.message.contains("DNS pod"))
        {
            // Just after a restore, the API still has pods at the addresses that they had in the backup.
            let now = self.servers(session, kube).await?;
            if now != servers {
                (tried, servers) = (query(session, pod, &now).await, now);
            }
        }
        let nodes: BTreeSet<&str> = servers.iter().map(|pod| pod.node.as_str()).collect();
        let nodes = Vec::from_iter(nodes).join(", ");
        match tried {
            Err(error) if error.message.contains("DNS pod") => Err(error.because(format!(
                "the DNS pods are on {nodes}, which must be running"
            ))),
            tried => tried.map(|()| !self.dns || !servers.is_empty()),
        }
    }
}

async fn query(session: &Session<'_>, pod: Option<&Pod>, servers: &[DnsPod]) -> Result<()> {
    let body = FUNCTIONS.to_owned() + &calls(session, pod, servers).join("\n");
    session.remote.report.activity("trying a pod and DNS");
    let script = Script::new("find the pod, and query DNS from it", body);
    session.remote.run(&script.within(LIMIT)).await
}

/// By a policy, a quota or a webhook.
fn is_refusal(error: &Error) -> bool {
    let said = error.to_string().to_lowercase();
    ["forbidden", "denied", "webhook"]
        .iter()
        .any(|word| said.contains(word))
}

/// The calls of `verify.sh` that apply, in their order.
fn calls(session: &Session<'_>, pod: Option<&Pod>, servers: &[DnsPod]) -> Vec<String> {
    let find = pod.map(|pod| format!("boot_find_pod {START_SECONDS} {}", quote(pod.mark())));
    if servers.is_empty() {
        return Vec::from_iter(find);
    }
    let cluster = &session.run.cluster;
    // Only a pod on another node tests the path between nodes.
    let is_elsewhere = |pod: &&DnsPod| pod.node != session.node.name;
    let any_elsewhere = servers.iter().any(|pod| is_elsewhere(&pod));
    let chosen = servers
        .iter()
        .filter(|pod| is_elsewhere(pod) || !any_elsewhere);
    let addresses = join(chosen.map(|pod| &pod.address));
    let hosted = session
        .run
        .view()
        .hosted
        .as_ref()
        .and_then(|h| h.dns_address);
    let service = hosted.unwrap_or(cluster.config.network.dns_address());
    let ports = quote(ports(session));
    let mut calls = Vec::from_iter(find);
    calls.push(format!(
        "boot_verify_host {REACH_SECONDS} {ports} {service} {addresses}"
    ));
    if pod.is_none() {
        return calls;
    }
    let domain = quote(cluster.values().dns_domain);
    calls.push(format!(
        "boot_verify_dns {ANSWER_SECONDS} {domain} {service} {addresses}"
    ));
    if !cluster.ignores(OUTSIDE_NAMES) {
        // A name that the host has reason to look up anyway.
        let registry = image_repository(&cluster.config).split(['/', ':']).next();
        let name = quote(registry.unwrap_or_default());
        calls.push(format!(
            "boot_verify_forwarding {ANSWER_SECONDS} {name} {service}"
        ));
    }
    calls
}

fn ports(session: &Session<'_>) -> String {
    let network = session
        .run
        .cluster
        .addons
        .iter()
        .filter(|addon| addon.network);
    let ports = Vec::from_iter(network.flat_map(|addon| &addon.ports).map(String::as_str));
    match ports.is_empty() {
        true => "the pod network's ports (VXLAN is 8472/udp)".to_owned(),
        false => ports.join(", "),
    }
}
