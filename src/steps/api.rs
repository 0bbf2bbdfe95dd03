//! A member's own API server.

use std::time::Duration;

use super::diagnosis::explained;
use crate::config::Role;
use crate::engine::{BuiltinTask, Cluster, Context, Definition, Resource, Session};
use crate::error::{Error, Result};
use crate::event::Change;
use crate::host::Script;
use crate::kube::Kube;
use crate::shell::quote;

const READY: &str = "api.ready";
const OUTAGE_LIMIT: Duration = Duration::from_secs(10 * 60);

pub(super) const STEPS: &[Definition] = &[Definition::new(
    READY,
    "Waits for a control plane's API server that is down; it resets nothing",
    ready,
)];

fn ready(context: &Context) -> Result<Vec<Resource>> {
    let down = context.facts.is_member() && !context.facts.api_ready;
    Ok(down.then(|| Resource::task(Wait)).into_iter().collect())
}

/// The step to blame for an outage that a run may not repair.
pub(crate) fn outage_step() -> String {
    READY.to_owned()
}

/// The API, for a step that comes before the one above. A control plane cannot leave it to that
/// later step of its own to bring the API up.
pub(super) async fn reach(session: &Session<'_>) -> Result<Kube> {
    let reached = async {
        if !session.run.api.is_up() {
            await_own(session).await?;
        }
        // The control planes' own wait has a deadline, but `--skip` may have left it out.
        let late = Error::failed("no control plane served the API within 10 minutes");
        let served = tokio::time::timeout(OUTAGE_LIMIT, session.run.api.kube()).await;
        served.unwrap_or(Err(late))
    };
    session.run.unless_stopped(reached).await
}

/// Waits for this host's API server, if it has one.
pub(super) async fn await_own(session: &Session<'_>) -> Result<()> {
    let (run, node) = (session.run, session.node);
    if session.machine.host.role != Role::ControlPlane {
        return Ok(());
    }
    let url = format!(
        "{}/readyz",
        Cluster::api_url(&run.cluster.config, node.address)
    );
    let body = format!(
        "{}\nboot_wait_for_api {}",
        include_str!("api.sh"),
        quote(&url)
    );
    let script = Script::new(format!("curl {url}"), body).within(Duration::from_secs(240));
    explained(session, session.remote.run(&script)).await?;
    run.api_is_up(session.machine, node, &session.facts).await
}

struct Wait;

impl BuiltinTask for Wait {
    fn changes(&self) -> Vec<Change> {
        vec![Change::new("wait for the API server (it is down)")]
    }

    fn only_waits(&self) -> bool {
        true
    }

    async fn run(&self, session: &Session<'_>) -> Result<()> {
        await_own(session).await
    }
}
