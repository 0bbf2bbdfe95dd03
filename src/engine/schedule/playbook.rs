//! A playbook: the phases of one command, in order. `playbooks/` holds them.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::step::{Definition, Impact};
use crate::config::from_toml;
use crate::engine::unknown_step;
use crate::error::Result;

/// In a list of steps, it has those after it planned from a new look at the host.
const LOOK_AGAIN: &str = "(look again)";

/// `S` is a step: its name in the file, and then its definition.
#[derive(Clone, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Playbook<S = Batch> {
    #[serde(skip)]
    pub name: String,
    pub about: String,
    /// The word of `--allow` for a run that drains or destroys. A restart's is `restart`.
    #[serde(default)]
    pub consent: String,
    /// Hosts that have not joined have nothing to do.
    #[serde(default)]
    pub members_only: bool,
    pub phases: Vec<Phase<S>>,
}

/// Steps that are planned from one look.
pub(crate) type Batch = Vec<Definition>;

/// A host that a phase disrupts keeps its place in the window until the phase ends.
#[derive(Clone, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Phase<S = Batch> {
    pub name: String,
    #[serde(default = "Group::selected")]
    pub hosts: Vec<Group>,
    /// Without it, each host goes on as soon as it is ready.
    pub wait_for: Option<Barrier>,
    /// The phase waits until some control plane serves the API.
    #[serde(default)]
    pub needs_api: bool,
    pub steps: Vec<S>,
    /// It runs on a host that is in the window when one of `steps` fails there.
    pub on_failure: Option<S>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Group {
    /// A member, or the one that starts the cluster.
    ControlPlane,
    JoiningControlPlane,
    Worker,
    /// A member that `--limit` leaves out, but that must learn of a new control plane.
    OtherControlPlane,
}

/// The hosts that must have finished every earlier phase.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Barrier {
    All,
    /// Those whose plan has any impact. A build has none, so there it holds nobody up.
    Disrupted,
}

impl Group {
    pub fn selected() -> Vec<Self> {
        vec![Self::ControlPlane, Self::JoiningControlPlane, Self::Worker]
    }
}

impl Phase {
    pub fn definitions(&self) -> impl Iterator<Item = &Definition> {
        self.steps.iter().flatten()
    }

    /// A step that two phases name is a separate value in each, so its address tells them apart.
    pub fn holds(&self, step: &Definition) -> bool {
        self.definitions().any(|own| std::ptr::eq(own, step))
    }
}

impl Playbook {
    /// `shared` holds the lists that a playbook may name as `@NAME`.
    pub fn parse(name: &str, text: &str, shared: &str, known: &[Definition]) -> Result<Self> {
        let file: Playbook<String> = from_toml(text, name)?;
        let shared: BTreeMap<String, Vec<String>> = from_toml(shared, "shared")?;
        let find = |wanted: &&String| {
            let step = known.iter().find(|step| step.name() == *wanted).cloned();
            step.ok_or_else(|| unknown_step(wanted, known.iter().map(Definition::name)))
        };
        let mut phases = Vec::new();
        for phase in file.phases {
            let names = phase.steps.iter().flat_map(|name| {
                let list = name.strip_prefix('@').and_then(|list| shared.get(list));
                list.map_or(std::slice::from_ref(name), Vec::as_slice)
            });
            let names: Vec<&String> = names.collect();
            let batches = names.split(|name| *name == LOOK_AGAIN);
            let batches = batches.map(|batch| batch.iter().map(find).collect());
            phases.push(Phase {
                steps: batches.collect::<Result<_>>()?,
                on_failure: phase
                    .on_failure
                    .map(|name| find(&&name).map(|step| vec![step]))
                    .transpose()?,
                name: phase.name,
                hosts: phase.hosts,
                wait_for: phase.wait_for,
                needs_api: phase.needs_api,
            });
        }
        Ok(Self {
            name: name.to_owned(),
            about: file.about,
            consent: file.consent,
            members_only: file.members_only,
            phases,
        })
    }

    pub fn definitions(&self) -> impl Iterator<Item = &Definition> {
        self.phases.iter().flat_map(Phase::definitions)
    }

    /// Whether a change of this impact needs the playbook's `consent`, and not just `restart`.
    pub fn asks_in_its_own_name(&self, impact: Impact) -> bool {
        impact >= Impact::Drain
            || impact.needs_consent() && self.members_only && !self.consent.is_empty()
    }

    pub fn step_names(&self) -> Vec<&str> {
        self.definitions().map(Definition::name).collect()
    }

    pub fn phases_of(&self, group: Group) -> impl Iterator<Item = &Phase> {
        (self.phases.iter()).filter(move |phase| phase.hosts.contains(&group))
    }

    pub fn steps_of(&self, group: Group) -> Vec<&Definition> {
        self.phases_of(group).flat_map(Phase::definitions).collect()
    }
}
