//! One watch on the nodes, shared by every host that waits for its own.

use std::collections::BTreeMap;
use std::process::Stdio;
use std::sync::Mutex;
use std::time::Duration;

use k8s_openapi::api::core::v1::{Node, NodeCondition, NodeSystemInfo};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::WatchEvent;
use semver::Version;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::Command;
use tokio::sync::watch;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::Kube;
use super::run::Place;
use super::servers::Servers;
use crate::error::{Cause, Error, Kind, Result};
use crate::local::held;

/// The server ends each watch after this time, which bounds the life of one that has gone silent.
const PATH: &str = "/api/v1/nodes?watch=true&timeoutSeconds=120";
const RESTART_PAUSE: Duration = Duration::from_millis(500);

#[derive(Default)]
struct Seen {
    nodes: BTreeMap<String, Node>,
    /// Why the watcher has ended for good.
    ended: Option<Error>,
}

struct Running {
    seen: watch::Receiver<Seen>,
    /// The task reads it before each round, since control planes may join while it runs.
    servers: watch::Sender<Servers>,
    _stop: DropGuard,
}

/// Dropping it stops the task, and so kubectl.
#[derive(Default)]
pub struct Watcher(Mutex<Option<Running>>);

impl Watcher {
    fn subscribe(&self, servers: &Servers) -> watch::Receiver<Seen> {
        let mut running = held(&self.0);
        running.take_if(|running| running.seen.borrow().ended.is_some());
        let running = running.get_or_insert_with(|| {
            let (sender, seen) = watch::channel(Seen::default());
            let (servers, latest) = watch::channel(servers.clone());
            let stop = CancellationToken::new();
            let task = keep_watching(latest, sender);
            tokio::spawn(stop.clone().run_until_cancelled_owned(task));
            Running {
                seen,
                servers,
                _stop: stop.drop_guard(),
            }
        });
        if servers.has_fallbacks() {
            running.servers.send_replace(servers.clone());
        }
        running.seen.clone()
    }
}

/// Watches through each server in turn, until every link is lost.
async fn keep_watching(servers: watch::Receiver<Servers>, seen: watch::Sender<Seen>) {
    loop {
        let round = servers.borrow().in_order();
        let mut lost = Vec::new();
        for server in &round {
            let ended = watch_once(&server.place, &seen).await.err();
            lost.extend(ended.filter(|error| error.kind == Kind::Link));
            // The next watch starts with every node, and says nothing of those deleted meanwhile.
            seen.send_replace(Seen::default());
        }
        if lost.len() >= servers.borrow().in_order().len() {
            seen.send_modify(|seen| seen.ended = lost.into_iter().next());
            return;
        }
        tokio::time::sleep(RESTART_PAUSE).await;
    }
}

async fn watch_once(place: &Place, seen: &watch::Sender<Seen>) -> Result<()> {
    let (before, kubectl) = place.launch("kubectl");
    // Neither sshd nor a dying boot signals kubectl, so the end of stdin has to.
    let script = format!(
        "{before}exec 3<&0\n\
        {kubectl} get --raw '{PATH}' 2>/dev/null & watch=$!\n\
        {{ read -r _ <&3; kill $watch; }} >/dev/null 2>&1 & guard=$!\n\
        wait $watch; kill $guard 2>/dev/null\n"
    );
    match place {
        Place::Host { connection, .. } => {
            let mut process = connection.spawn(&script).await?;
            while let Some(line) = process.next_line().await? {
                note(seen, &line);
            }
        }
        Place::Local { .. } => {
            let mut child = Command::new("sh")
                .args(["-c", &script])
                .stdin(Stdio::piped())
                .stdout(Stdio::piped())
                .stderr(Stdio::null())
                .spawn()
                .or_failed("cannot run sh")?;
            let Some(stdout) = child.stdout.take() else {
                return Ok(());
            };
            let mut lines = BufReader::new(stdout).lines();
            while let Some(line) = lines.next_line().await.or_failed("cannot read kubectl")? {
                note(seen, &line);
            }
        }
    }
    Ok(())
}

fn note(seen: &watch::Sender<Seen>, line: &str) {
    let name = |node: &Node| node.metadata.name.clone().unwrap_or_default();
    seen.send_modify(|seen| match serde_json::from_str(line) {
        Ok(WatchEvent::Added(node) | WatchEvent::Modified(node)) => {
            seen.nodes.insert(name(&node), node);
        }
        Ok(WatchEvent::Deleted(node)) => {
            seen.nodes.remove(&name(&node));
        }
        // After an error the server ends the watch, and a new one starts.
        _ => {}
    });
}

impl Kube {
    /// Waits until the node passes `test`. `what` ends the sentence "waited 5m for NAME ...",
    /// as `to be Ready` does.
    pub async fn wait_for_node(
        &self,
        name: &str,
        what: &str,
        limit: Duration,
        test: impl Fn(&Node) -> bool + Send,
    ) -> Result<Node> {
        let mut seen = self.watcher.subscribe(&self.servers);
        let deadline = tokio::time::Instant::now() + limit;
        loop {
            {
                let seen = seen.borrow_and_update();
                if let Some(error) = &seen.ended {
                    return Err(error.clone());
                }
                if let Some(node) = seen.nodes.get(name).filter(|node| test(node)) {
                    return Ok(node.clone());
                }
            }
            let changed = tokio::time::timeout_at(deadline, seen.changed()).await;
            if !matches!(changed, Ok(Ok(()))) {
                break;
            }
        }
        let limit = humantime::format_duration(limit);
        let late = format!("waited {limit} for {name} {what}");
        // Asking directly also finds the reason when it is the API that is down.
        let cause = match self.get::<Node>(&format!("/api/v1/nodes/{name}")).await {
            Err(error) => return Err(error.within(late)),
            Ok(Some(node)) if test(&node) => return Ok(node),
            Ok(Some(node)) => match ready(&node).and_then(|ready| ready.message.as_ref()) {
                Some(message) => format!("the node says: {message}"),
                None => "the node has reported no status".to_owned(),
            },
            Ok(None) => "the node has not registered".to_owned(),
        };
        Err(Error::failed(late)
            .because(cause)
            .with_hint(format!("see `journalctl -u kubelet` on {name}")))
    }
}

fn ready(node: &Node) -> Option<&NodeCondition> {
    let conditions = node.status.as_ref()?.conditions.as_ref()?;
    conditions.iter().find(|found| found.type_ == "Ready")
}

/// What the kubelet reports of its host.
pub(crate) fn node_info(node: &Node) -> Option<&NodeSystemInfo> {
    node.status.as_ref()?.node_info.as_ref()
}

/// Without any suffix of a vendor's.
pub(crate) fn kubelet_version(node: &Node) -> Option<Version> {
    let version: Version = node_info(node)?
        .kubelet_version
        .strip_prefix('v')?
        .parse()
        .ok()?;
    Some(Version::new(version.major, version.minor, version.patch))
}

pub fn is_ready(node: &Node) -> bool {
    ready(node).is_some_and(|ready| ready.status == "True")
}
