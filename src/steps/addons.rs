//! The add-ons, which one host deploys for the whole cluster.

use std::sync::Arc;

use super::pending;
use crate::addons;
use crate::config::{Prune, Seen};
use crate::engine::schedule::Playbook;
use crate::engine::{BuiltinTask, Cluster, Context, Definition, Filter, Resource, Run, Session};
use crate::error::Result;
use crate::event::Change;
use crate::host::Script;

pub(super) const STEPS: &[Definition] = &[
    Definition::new(
        DEPLOY,
        "Applies the add-ons, and prunes what they no longer hold",
        deploy,
    ),
    Definition::new(
        "addons.ready",
        "Waits for changed add-ons to roll out",
        ready,
    ),
];

const DEPLOY: &str = "addons.deploy";
const ROLLOUT: &str = "addons";

/// Whether the run may deploy the add-ons, and so must compare them with the cluster.
pub(crate) fn are_deployed_by(playbook: &Playbook, filter: &Filter) -> bool {
    filter.allows(DEPLOY) && playbook.step_names().contains(&DEPLOY)
}

/// The add-ons that the plan may prune only with consent: all of them if the folder says so, and
/// otherwise those that this folder has never had, since it may be an old copy.
pub(crate) fn prunes_to_confirm(run: &Run, plan: &addons::Plan) -> Result<Vec<String>> {
    let mut prunes = plan.prunes();
    if run.cluster.policy().prune == Prune::Auto && !prunes.is_empty() {
        let seen = Seen::load(&run.cluster.folder)?;
        prunes
            .retain(|own| own.whole && own.added.is_some_and(|at| !seen.had_addon(&own.name, at)));
    }
    Ok(prunes.into_iter().map(|own| own.name).collect())
}

/// Remembers the folder's add-ons, so that taking one out later is known to be deliberate.
pub(crate) fn note_seen(cluster: &Cluster) -> Result<()> {
    let names = cluster.addons.iter().map(|addon| addon.name.as_str());
    Seen::note_addons(&cluster.folder, &Vec::from_iter(names))
}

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

impl BuiltinTask for Deploy {
    fn changes(&self) -> Vec<Change> {
        self.changes.clone()
    }

    async fn run(&self, session: &Session<'_>) -> Result<()> {
        let (kube, cluster) = (session.run.api.kube().await?, &session.run.cluster);
        let plan = match &self.plan {
            Some(plan) => plan.clone(),
            None => {
                let mut plan = addons::plan(&kube, &cluster.config, &cluster.addons).await?;
                if let [name, ..] = &prunes_to_confirm(session.run, &plan)?[..] {
                    let message =
                        format!("{name} is not pruned, since the plan could not show that");
                    let hint = "run `boot apply` again, to see and confirm it".to_owned();
                    session.remote.report.warn(message, Some(hint));
                    plan.may_prune = false;
                }
                Arc::new(plan)
            }
        };
        // So that a rollout that fails is reported by the next run too.
        session
            .remote
            .run(&Script::line(format!("touch {}", pending(ROLLOUT))))
            .await?;
        addons::apply(&kube, &plan, &session.remote.report).await?;
        note_seen(cluster)
    }
}

struct Rollout;

impl BuiltinTask for Rollout {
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
