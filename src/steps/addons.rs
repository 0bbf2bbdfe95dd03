//! The add-ons, which one host deploys for the whole cluster.

use std::sync::Arc;

use async_trait::async_trait;

use super::pending;
use crate::addons;
use crate::engine::{Context, Resource, Session, Step, Task};
use crate::error::Result;
use crate::event::Change;
use crate::host::Script;

pub const STEPS: &[Step] = &[
    Step::new(
        "addons.deploy",
        "Applies the add-ons, and prunes what they no longer hold",
        deploy,
    ),
    Step::new(
        "addons.ready",
        "Waits for changed add-ons to roll out",
        ready,
    ),
];

const ROLLOUT: &str = "addons";

fn changes(context: &Context) -> Vec<Change> {
    if !context.duties.lead {
        return Vec::new();
    }
    match &context.view.addons {
        Some(plan) => plan.changes.clone(),
        None => (context.cluster.addons.iter())
            .map(|addon| {
                Change::new(format!(
                    "apply {} (its objects are compared once the API serves)",
                    addon.name
                ))
            })
            .collect(),
    }
}

fn deploy(context: &Context) -> Result<Vec<Resource>> {
    let task = Deploy {
        changes: changes(context),
        plan: context.view.addons.clone(),
    };
    Ok((!task.changes.is_empty())
        .then(|| Resource::task(task))
        .into_iter()
        .collect())
}

fn ready(context: &Context) -> Result<Vec<Resource>> {
    let needed = !changes(context).is_empty() || context.duties.lead && context.facts.owes(ROLLOUT);
    Ok(needed
        .then(|| Resource::task(Rollout))
        .into_iter()
        .collect())
}

struct Deploy {
    changes: Vec<Change>,
    plan: Option<Arc<addons::Plan>>,
}

#[async_trait]
impl Task for Deploy {
    fn changes(&self) -> Vec<Change> {
        self.changes.clone()
    }

    async fn run(&self, session: &Session<'_>) -> Result<()> {
        let (kube, cluster) = (session.run.api.kube().await?, &session.run.cluster);
        let plan = match &self.plan {
            Some(plan) => plan.clone(),
            None => Arc::new(addons::plan(&kube, &cluster.config, &cluster.addons).await?),
        };
        // So that a rollout that fails is reported by the next run too.
        session
            .remote
            .run(&Script::line(format!("touch {}", pending(ROLLOUT))))
            .await?;
        addons::apply(&kube, &plan, &session.remote.report).await
    }
}

struct Rollout;

#[async_trait]
impl Task for Rollout {
    fn changes(&self) -> Vec<Change> {
        vec![Change::new("wait for the add-ons to roll out")]
    }

    fn only_waits(&self) -> bool {
        true
    }

    async fn run(&self, session: &Session<'_>) -> Result<()> {
        let (run, report) = (session.run, &session.remote.report);
        // Some pods have nowhere to run until the workers have joined.
        report.activity("waiting for the other hosts");
        run.others_done().await;
        addons::wait(&run.api.kube().await?, &run.cluster.addons, report).await?;
        session
            .remote
            .run(&Script::line(format!("rm -f {}", pending(ROLLOUT))))
            .await
    }
}
