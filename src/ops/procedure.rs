//! Gives the scheduler the acts of a removal, a reset or a restore.

use std::cell::RefCell;
use std::sync::Arc;

use tokio::sync::Semaphore;

use super::Env;
use super::fleet::Fleet;
use crate::config::{Config, Role};
use crate::engine::schedule::{
    self, Condition, Due, Group, Host, Listed, Options, Playbook, Proposal, Site,
};
use crate::engine::{Act, Definition, Failure, Filter, Stop};
use crate::error::{Error, Result};
use crate::event::{Event, Events, Sink};

pub(super) struct Procedure<'a> {
    pub env: &'a Env,
    pub config: &'a Config,
    pub playbook: Playbook,
    pub filter: &'a Filter,
    pub dry_run: bool,
    /// These are reported on even if they have nothing to do.
    pub hosts: Vec<String>,
    pub question: String,
}

impl<'a> Procedure<'a> {
    /// As [`Self::run`], for acts that are planned from `fleet`. It releases the fleet's locks.
    pub async fn run_on(
        &self,
        fleet: Fleet,
        plan: impl AsyncFn(&Fleet) -> Result<Vec<Act<'a>>>,
    ) -> Result<()> {
        let plan = async |again: bool| match again {
            true => plan(&fleet.look_again(self.env, self.config).await?).await,
            false => plan(&fleet).await,
        };
        let ended = self.run(plan).await;
        fleet.close().await;
        ended
    }

    /// `plan` gives the acts, and is told when it must look at the hosts again first: the user may
    /// have taken any time to answer. Hosts' failures are events.
    pub async fn run(&self, plan: impl AsyncFn(bool) -> Result<Vec<Act<'a>>>) -> Result<()> {
        let (env, mut labels) = (self.env, self.hosts.clone());
        self.filter.check(&self.playbook.step_names())?;
        let acts = env.unless_interrupted(plan(false)).await?;
        for act in &acts {
            labels.extend((!labels.contains(&act.host)).then(|| act.host.clone()));
        }
        let hosts = labels.iter().filter(|label| *label != Act::FOLDER);
        env.events.emit(Event::Started {
            hosts: hosts.cloned().collect(),
            dry_run: self.dry_run,
        });
        let listed: Vec<Listed> = labels.into_iter().map(|label| self.listed(label)).collect();
        let options = Options {
            playbook: &self.playbook,
            filter: self.filter,
            dry_run: self.dry_run,
            max_failures: None,
            // An act runs once. The next run plans from what is left.
            reconnects: 0,
            slots: &Semaphore::new(listed.len()),
            stop: &Stop::new(&env.interrupt),
            events: Arc::new(WithoutFolder(env.events.clone())),
        };
        let site = Acts {
            procedure: self,
            listed: &listed,
            acts: &RefCell::new(acts),
            plan,
        };
        schedule::run(&site, &listed, &options).await
    }

    fn listed(&self, label: String) -> Listed {
        let host = self.config.hosts.iter().find(|host| host.label() == label);
        Listed {
            group: match host.map(|host| host.role) {
                Some(Role::ControlPlane) => Group::ControlPlane,
                _ => Group::Worker,
            },
            label,
            awaited: true,
            leads: false,
        }
    }
}

struct Acts<'p, 'a, F> {
    procedure: &'p Procedure<'a>,
    listed: &'p [Listed],
    /// Those that have not begun.
    acts: &'p RefCell<Vec<Act<'a>>>,
    plan: F,
}

struct Actor<'p, 'a> {
    label: &'p str,
    filter: &'p Filter,
    acts: &'p RefCell<Vec<Act<'a>>>,
}

impl<'p, 'a, F: AsyncFn(bool) -> Result<Vec<Act<'a>>>> Site<'p> for Acts<'p, 'a, F> {
    type Host = Actor<'p, 'a>;

    async fn open(&self, index: usize) -> Result<(Self::Host, Vec<Due<'p>>), Failure> {
        let mut actor = Actor {
            label: &self.listed[index].label,
            filter: self.procedure.filter,
            acts: self.acts,
        };
        let steps = self.procedure.playbook.steps_of(self.listed[index].group);
        let plan = actor.plan(&steps).await?;
        Ok((actor, plan))
    }

    async fn confirm(&self, _: &[Proposal<'_, Self::Host>]) -> Result<()> {
        let Procedure {
            env,
            playbook,
            question,
            ..
        } = self.procedure;
        if !env.confirm(&playbook.consent, question).await? {
            return Ok(());
        }
        let now = env.unless_interrupted((self.plan)(true)).await?;
        let outline = |act: &Act| (act.host.clone(), act.step.clone());
        if !(now.iter().map(outline)).eq(self.acts.borrow().iter().map(outline)) {
            return Err(
                Error::failed("the cluster changed while boot waited for the answer").with_hint(
                    "nothing was changed; run the same command again to see the new plan",
                ),
            );
        }
        self.acts.replace(now);
        Ok(())
    }
}

impl<'p> Host<'p> for Actor<'p, '_> {
    fn condition(&self) -> Condition {
        Condition {
            member: true,
            ..Condition::default()
        }
    }

    async fn look(&mut self) -> Result<()> {
        Ok(())
    }

    async fn plan(&mut self, steps: &[&'p Definition]) -> Result<Vec<Due<'p>>> {
        let acts = self.acts.borrow();
        let due = |step: &&'p Definition| {
            let act = acts.iter().find(|act| self.owns(act, step))?;
            Some(Due {
                step,
                impact: step.impact,
                changes: act.changes.clone(),
                resources: Vec::new(),
                skipped: !self.filter.allows(step.name()),
            })
        };
        Ok(steps.iter().filter_map(due).collect())
    }

    async fn run(&self, due: &Due<'p>) -> Result<()> {
        let act = (self
            .acts
            .borrow_mut()
            .extract_if(.., |act| self.owns(act, due.step)))
        .next();
        let act = act.ok_or_else(|| Error::failed("the step has run already"))?;
        let done = act.work.await;
        done.map_err(|error| {
            error.or_hint("mend the cause, then run the same command again to go on")
        })
    }
}

impl Actor<'_, '_> {
    fn owns(&self, act: &Act, step: &Definition) -> bool {
        act.host == self.label && act.step == step.name()
    }
}

/// The folder has steps, but is no host, so only its failure is reported as an end.
struct WithoutFolder(Events);

impl Sink for WithoutFolder {
    fn emit(&self, event: Event) {
        match &event {
            Event::HostFinished { host, .. }
            | Event::HostStopped { host, .. }
            | Event::Activity { host, .. }
                if host == Act::FOLDER => {}
            _ => self.0.emit(event),
        }
    }
}
