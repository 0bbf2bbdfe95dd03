//! The library's way to take a single host through a playbook. It wraps the scheduler.

use std::sync::Arc;

use super::schedule::{self, Definition, Due, Group, Host, Impact, Listed, Phase, Proposal, Site};
use super::{
    Declared, Duties, Failure, Filter, LiveHost, Machine, Node, Plan, Playbook, Run, Stage,
};
use crate::config::Role;
use crate::error::{Error, Result};
use crate::host::Facts;

/// One host's part in a run.
pub struct Job<'a> {
    pub run: &'a Run,
    pub machine: Arc<Machine>,
    pub node: Node,
    pub facts: Arc<Facts>,
    pub duties: Duties,
    pub playbook: &'a Playbook,
    pub filter: Filter,
    /// Steps done so far.
    pub changed: usize,
}

impl Job<'_> {
    pub async fn plan(&self) -> Result<Plan> {
        let (mut host, view) = (self.host().await?, self.run.view());
        let declared = Declared::new(&self.playbook.stages, &host.context(&view), &self.filter)?;
        Ok(host.compare(declared).await?.0)
    }

    /// Carries out `plan`, stopping at the first failure. Consent and pace are the caller's concern.
    pub async fn drive(&mut self, plan: Plan) -> Result<(), Failure> {
        let phase = |stage: &Stage| Phase {
            name: stage.name.clone(),
            hosts: Group::selected(),
            wait_for: None,
            on_failure: None,
            needs_api: stage.needs_api,
            steps: vec![stage.steps.iter().cloned().map(Definition::of).collect()],
        };
        let playbook = schedule::Playbook {
            phases: self.playbook.stages.iter().map(phase).collect(),
            ..schedule::Playbook::default()
        };
        let plan = plan.steps.into_iter().filter_map(|planned| {
            Some(Due {
                step: (playbook.definitions()).find(|step| step.name() == planned.step)?,
                impact: Impact::None,
                changes: planned.changes,
                resources: planned.resources,
                skipped: planned.filtered,
            })
        });
        let listed = Listed {
            label: self.machine.label().to_owned(),
            group: Group::Worker,
            awaited: true,
            leads: self.duties.lead || self.machine.host.role == Role::ControlPlane,
        };
        let events = self.machine.report.events.clone();
        let options = self.run.options(&playbook, &self.filter, events);
        let opened = (self.host().await?, plan.collect());
        let (host, changed, ended) = schedule::run_alone(&Alone, listed, &options, opened).await;
        (self.facts, self.changed) = (host.facts, self.changed + changed);
        ended
    }

    pub async fn look(&mut self) -> Result<()> {
        let mut host = self.host().await?;
        host.look().await?;
        self.facts = host.facts;
        Ok(())
    }

    async fn host(&self) -> Result<LiveHost<'_>> {
        Ok(LiveHost {
            run: self.run,
            machine: self.machine.clone(),
            node: self.node.clone(),
            facts: self.facts.clone(),
            duties: self.duties,
            filter: &self.filter,
            remote: self.machine.remote().await?,
            problems: Vec::new(),
        })
    }
}

/// The site of a job, whose caller has reached the host and agreed to its plan.
struct Alone;

impl<'a> Site<'a> for Alone {
    type Host = LiveHost<'a>;

    async fn open(&self, _: usize) -> Result<(Self::Host, Vec<Due<'a>>), Failure> {
        Err(Error::failed("a job has no host but its own").into())
    }

    async fn confirm(&self, _: &[Proposal<'_, Self::Host>]) -> Result<()> {
        Ok(())
    }
}
