//! A member's own API server.

use std::time::Duration;

use async_trait::async_trait;

use crate::engine::{Cluster, Context, Resource, Session, Step, Task};
use crate::error::Result;
use crate::event::Change;
use crate::host::Script;
use crate::shell::quote;

pub const STEPS: &[Step] = &[Step::new(
    "api.ready",
    "Waits for a control plane's API server that is down; it resets nothing",
    ready,
)];

fn ready(context: &Context) -> Result<Vec<Resource>> {
    let down = context.facts.is_member() && !context.facts.api_ready;
    Ok(down.then(|| Resource::task(Wait)).into_iter().collect())
}

struct Wait;

#[async_trait]
impl Task for Wait {
    fn changes(&self) -> Vec<Change> {
        vec![Change::new("wait for the API server (it is down)")]
    }

    fn only_waits(&self) -> bool {
        true
    }

    async fn run(&self, session: &Session<'_>) -> Result<()> {
        let url = format!(
            "{}/readyz",
            Cluster::api_url(&session.run.cluster.config, session.node.address)
        );
        let body = format!(
            "{}\nboot_wait_for_api {}",
            include_str!("api.sh"),
            quote(&url)
        );
        let script = Script::new(format!("curl {url}"), body).within(Duration::from_secs(240));
        session.remote.run(&script).await?;
        session
            .run
            .api_is_up(session.machine, session.node, &session.facts)
            .await
    }
}
