//! The Node's registration and readiness.

use std::time::Duration;

use k8s_openapi::api::core::v1::Node;

use super::diagnosis::explained;
use super::network::UNVERIFIED;
use crate::addons::obstacles_on;
use crate::engine::{Action, BuiltinTask, Context, Definition, Resource, Session};
use crate::error::{Error, Kind, Result};
use crate::event::Change;
use crate::host::Script;
use crate::kube::is_ready;

pub(super) const STEPS: &[Definition] = &[Definition::new(
    "node.ready",
    "Waits until the node is Ready",
    ready,
)];

const REGISTER_LIMIT: Duration = Duration::from_secs(60);
const EXPLAIN_AFTER: Duration = Duration::from_secs(45);
const READY_LIMIT: Duration = Duration::from_secs(300);

fn ready(context: &Context) -> Result<Vec<Resource>> {
    let network = context.has_pod_network();
    let unverified = network && context.facts.owes(UNVERIFIED);
    let fresh = !context.facts.is_member() || unverified;
    let fine = context
        .registered()
        .is_some_and(|node| !network || is_ready(node));
    let wait = (fresh || !fine).then(|| Resource::task(Wait { network }));
    Ok(wait.into_iter().collect())
}

/// A kubelet registers only when it starts, so one whose Node was deleted must restart.
pub fn register_again(context: &Context) -> Option<Resource> {
    let deleted =
        context.facts.is_member() && context.view.nodes.is_some() && context.registered().is_none();
    let restart = Script::line("systemctl restart kubelet");
    deleted.then(|| Action::new("restart kubelet (its Node was deleted)", restart).into())
}

/// The host's Node, once its kubelet has registered.
pub async fn registered(session: &Session<'_>) -> Result<Node> {
    let kube = session.run.api.kube().await?;
    let found = kube.wait_for_node(&session.node.name, "to register", REGISTER_LIMIT, |_| true);
    let found = explained(session, found).await;
    found.map_err(|error| error.or_hint("see `journalctl -u kubelet` on the host"))
}

struct Wait {
    network: bool,
}

impl BuiltinTask for Wait {
    fn changes(&self) -> Vec<Change> {
        let state = if self.network { "be Ready" } else { "register" };
        vec![Change::new(format!("wait for the node to {state}"))]
    }

    fn only_waits(&self) -> bool {
        true
    }

    async fn run(&self, session: &Session<'_>) -> Result<()> {
        registered(session).await?;
        if !self.network {
            session
                .remote
                .report
                .notice("joined; it will be Ready once you add a pod network");
            return Ok(());
        }
        let kube = session.run.api.kube().await?;
        let name = &session.node.name;
        // The kubelet says only that the network is not ready; the network's pod says why.
        let explain = async {
            tokio::time::sleep(EXPLAIN_AFTER).await;
            for obstacle in obstacles_on(&kube, name).await.unwrap_or_default() {
                session
                    .remote
                    .report
                    .notice(format!("not Ready yet: {obstacle}"));
            }
            std::future::pending().await
        };
        let wait = kube.wait_for_node(name, "to be Ready", READY_LIMIT, is_ready);
        let waited = tokio::select! {
            waited = explained(session, wait) => waited,
            never = explain => never,
        };
        match waited {
            Err(error) if error.kind == Kind::Failed => {
                let obstacles = obstacles_on(&kube, name).await.unwrap_or_default();
                let error = obstacles.into_iter().fold(error, Error::because);
                Err(error.or_hint("see `journalctl -u kubelet` on the host"))
            }
            other => other.map(drop),
        }
    }
}
