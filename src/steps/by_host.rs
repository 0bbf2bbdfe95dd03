//! The playbook of `apply` as each kind of host runs it: the form that the library, `boot steps`
//! and `boot render` show.

use super::{playbooks, upgrade};
use crate::config::user_steps::UserStep;
use crate::engine::schedule::{self, Group};
use crate::engine::{Definition, Playbook, Stage, Step};
use crate::error::Result;

pub struct Playbooks {
    pub bootstrap: Playbook,
    pub join_control_plane: Playbook,
    pub join_worker: Playbook,
}

impl Playbooks {
    /// The kind of host that each of [`Self::all`] is for.
    pub(crate) const GROUPS: [Group; 3] = [
        Group::ControlPlane,
        Group::JoiningControlPlane,
        Group::Worker,
    ];

    pub fn load(user_steps: &[UserStep]) -> Result<Self> {
        let own: Vec<_> = user_steps.iter().map(|step| (step.clone(), None)).collect();
        Ok(Self::of(&playbooks::apply_with(&own)?))
    }

    pub(crate) fn of(apply: &schedule::Playbook) -> Self {
        let view = |name: &str, about: &str, group: Group| Playbook {
            name: name.to_owned(),
            about: about.to_owned(),
            stages: stages(apply, group),
        };
        Self {
            bootstrap: view(
                "bootstrap",
                "Starts the cluster on its first control plane, and keeps every control plane right",
                Group::ControlPlane,
            ),
            join_control_plane: view(
                "join-control-plane",
                "Joins a control plane to the cluster",
                Group::JoiningControlPlane,
            ),
            join_worker: view(
                "join-worker",
                "Joins a worker to the cluster, and keeps it right",
                Group::Worker,
            ),
        }
    }

    pub fn all(&self) -> Vec<&Playbook> {
        vec![&self.bootstrap, &self.join_control_plane, &self.join_worker]
    }

    pub fn step_names(&self) -> Vec<&str> {
        let steps = self.all().into_iter().flat_map(Playbook::steps);
        steps.map(Step::name).collect()
    }
}

/// Stages are coarser than phases: all up to the first new look is `prepare`, and the rest of
/// that phase is `change`.
fn stages(apply: &schedule::Playbook, group: Group) -> Vec<Stage> {
    let mut stages: Vec<Stage> = Vec::new();
    for phase in apply.phases_of(group) {
        for (at, batch) in phase.steps.iter().enumerate() {
            let name = match at {
                0 if stages.len() <= 1 && !phase.needs_api => "prepare",
                0 => &phase.name,
                _ => "change",
            };
            match stages.last_mut().filter(|last| last.name == name) {
                Some(last) => last.steps.extend(batch.iter().map(unscheduled)),
                None => stages.push(Stage {
                    name: name.to_owned(),
                    needs_api: phase.needs_api,
                    steps: batch.iter().map(unscheduled).collect(),
                }),
            }
        }
    }
    stages
}

/// Outside the scheduler nothing drops a needless drain, so those steps must decide for themselves.
fn unscheduled(own: &Definition) -> Step {
    let public = upgrade::STEPS.iter().find(|step| step.name() == own.name());
    public.unwrap_or(&own.step).clone()
}
