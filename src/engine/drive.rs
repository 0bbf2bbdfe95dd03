//! Takes one host through its playbook: look, plan, do, and again after a dropped link.

use std::sync::Arc;
use std::time::Instant;

use tokio::sync::{MutexGuard, SemaphorePermit};

use super::head_start::{HEAVY, PATIENCE};
use super::{
    Context, Declared, Download, Duties, Filter, Machine, Node, Plan, Playbook, Resource, Run,
    Session, Stage, StepPlan,
};
use crate::config::Role;
use crate::error::{Error, Kind, Result};
use crate::event::Event;
use crate::host::{Facts, UnitState};
use crate::pki::Certificate;

const RECONNECTS: usize = 3;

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

pub struct Failure {
    pub step: Option<String>,
    pub error: Error,
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self { step: None, error }
    }
}

impl Failure {
    pub fn at(step: &str) -> impl FnOnce(Error) -> Self {
        let step = Some(step.to_owned());
        |error| Self { step, error }
    }
}

impl<'a> Job<'a> {
    pub async fn plan(&self) -> Result<Plan> {
        self.plan_stages(&self.playbook.stages).await
    }

    async fn plan_stages(&self, stages: &[Stage]) -> Result<Plan> {
        let (cluster, view) = (&self.run.cluster, self.run.view());
        let context = Context {
            cluster,
            config: &cluster.config,
            view: &view,
            host: &self.machine.host,
            node: &self.node,
            facts: &self.facts,
            duties: self.duties,
        };
        let declared = Declared::new(stages, &context, &self.filter)?;
        let mut queries = declared.queries();
        // systemd is slow to say that it has no such unit, and the look has asked already.
        let known = |unit: &String| self.facts.units.get(unit);
        queries
            .units
            .retain(|unit| known(unit) != Some(&UnitState::default()));
        let seen = self.machine.remote().await?.observe(&queries).await?;
        Ok(declared.plan(&seen, &cluster.lock))
    }

    /// Carries out `plan`, stopping at the first failure.
    pub async fn drive(&mut self, mut plan: Plan) -> Result<(), Failure> {
        // Taken once: after a reconnect, every turn may be held by hosts that wait for this one.
        let mut slot = self.take_turn(&plan).await?;
        // Only now, since hosts that follow it hold turns.
        let steps: Vec<&str> = plan.to_run().map(|step| step.step.as_str()).collect();
        let _leading = self
            .duties
            .founder
            .then(|| self.run.head_start.lead(&steps));
        let mut reconnects = 0;
        loop {
            match self.stages(&plan, &mut slot).await {
                Err(failure) if failure.error.kind == Kind::Link && reconnects < RECONNECTS => {
                    reconnects += 1;
                    let message = format!("{}; connecting and looking again", failure.error);
                    self.machine.report.warn(message, None);
                    let run = self.run;
                    let again = async {
                        self.look().await?;
                        self.plan().await
                    };
                    let step = failure.step;
                    plan = (run.unless_stopped(again).await)
                        .map_err(|error| Failure { step, error })?;
                }
                ended => return ended,
            }
        }
    }

    pub async fn look(&mut self) -> Result<()> {
        let facts = self.machine.look().await?;
        if self.was_taken_over(&facts) {
            return Err(Error::failed(
                "another run joined this host to a cluster while the link was down",
            )
            .with_hint("run the same command again"));
        }
        self.facts = facts;
        // kubeadm may have finished while the link was down.
        if self.facts.is_member() && self.facts.api_ready && !self.run.api.is_up() {
            self.run
                .api_is_up(&self.machine, &self.node, &self.facts)
                .await?;
        }
        Ok(())
    }

    /// A dropped link loses the host's lock, and what this run decided may no longer hold.
    fn was_taken_over(&self, now: &Facts) -> bool {
        let id = |facts: &Facts| {
            facts
                .record
                .as_ref()
                .map(|record| record.cluster_id.clone())
        };
        let own_ca = self
            .run
            .view()
            .pki
            .get("kubelet-ca.crt")
            .and_then(|pem| Certificate::parse(pem).ok());
        let cas = own_ca.zip(now.kubelet_ca.clone());
        let ours = id(now).as_ref() == Some(&self.run.cluster.id)
            && cas.is_none_or(|(own, theirs)| own.key_sha256 == theirs.key_sha256);
        now.has_cluster_state() && !self.facts.has_cluster_state() && !ours
    }

    async fn take_turn(&self, plan: &Plan) -> Result<Option<SemaphorePermit<'a>>, Failure> {
        let run = self.run;
        // Workers that hold every turn may be waiting for the pod network that this one deploys.
        let leading_worker = self.duties.lead && self.machine.host.role == Role::Worker;
        let Some(first) = plan.to_run().next().filter(|_| !leading_worker) else {
            return Ok(None);
        };
        if run.slots.available_permits() == 0 {
            self.machine.report.activity("waiting for a turn");
        }
        let turn = run.unless_stopped(async { Ok(run.slots.acquire().await.ok()) });
        turn.await.map_err(Failure::at(&first.step))
    }

    async fn stages(
        &mut self,
        plan: &Plan,
        slot: &mut Option<SemaphorePermit<'a>>,
    ) -> Result<(), Failure> {
        let (run, playbook) = (self.run, self.playbook);
        let (changed_at_start, mut changed_at_look) = (self.changed, self.changed);
        for stage in &playbook.stages {
            let in_stage = plan.steps.iter().filter(|step| step.stage == stage.name);
            let mut steps: Vec<StepPlan> = in_stage.cloned().collect();
            let next = steps.iter().find(|step| !step.filtered);
            let waits = next.filter(|_| stage.needs_api);
            if let Some(next) = waits.filter(|_| !run.api.is_up()) {
                self.machine
                    .report
                    .activity("waiting for the control plane");
                run.api.withdraw(self.machine.label());
                let api = run.unless_stopped(run.api.kube()).await;
                api.map_err(Failure::at(&next.step))?;
            }
            if waits.is_some() || self.changed > changed_at_start {
                if self.changed > changed_at_look {
                    self.look().await?;
                    changed_at_look = self.changed;
                }
                steps = self.plan_stages(std::slice::from_ref(stage)).await?.steps;
            }
            self.steps(&steps).await?;
            // Other hosts wait for these, so they must not keep a turn that those need.
            if self.machine.host.role == Role::ControlPlane || self.duties.lead {
                slot.take();
            }
        }
        Ok(())
    }

    async fn give_way(&self, steps: &[StepPlan]) -> Option<MutexGuard<'a, ()>> {
        let run = self.run;
        let is_heavy = |step: &StepPlan| !step.filtered && HEAVY.contains(&step.step.as_str());
        if self.duties.founder || run.head_start.is_open() || !steps.iter().any(is_heavy) {
            return None;
        }
        let report = &self.machine.report;
        report.activity("letting the first control plane go first");
        let follow = async { Ok(run.head_start.follow(PATIENCE).await) };
        // The first step is the one to say that the run was stopped.
        run.unless_stopped(follow).await.ok().flatten()
    }

    async fn steps(&mut self, steps: &[StepPlan]) -> Result<(), Failure> {
        if steps.is_empty() {
            return Ok(());
        }
        let _lane = self.give_way(steps).await;
        let session = Session {
            run: self.run,
            machine: &self.machine,
            remote: self.machine.remote().await?,
            node: &self.node,
            facts: self.facts.clone(),
        };
        let downloads: Vec<&Download> = (steps.iter().filter(|step| !step.filtered))
            .flat_map(|step| &step.resources)
            .filter_map(|resource| match resource {
                Resource::Download(download) => Some(download),
                _ => None,
            })
            .collect();
        let (run, founder) = (self.run, self.duties.founder);
        let ahead = async {
            if !downloads.is_empty() && run.check_stop().is_ok() {
                let _ = session.prefetch(&downloads).await;
            }
            std::future::pending().await
        };
        let changed = &mut self.changed;
        let in_order = async {
            for step in steps {
                let done = do_step(&session, step).await;
                *changed += usize::from(done.map_err(Failure::at(&step.step))?);
                if founder {
                    run.head_start.passed(&step.step);
                }
            }
            Ok(())
        };
        tokio::select! {
            ended = in_order => ended,
            never = ahead => never,
        }
    }
}

/// Whether the step ran.
async fn do_step(session: &Session<'_>, plan: &StepPlan) -> Result<bool> {
    let events = &session.remote.report.events;
    let (host, step) = (session.machine.label().to_owned(), plan.step.clone());
    if plan.filtered {
        let reason = "left out by --only or --skip".to_owned();
        events.emit(Event::StepSkipped { host, step, reason });
        return Ok(false);
    }
    session.run.check_stop()?;
    let began = Instant::now();
    events.emit(Event::StepStarted {
        host: host.clone(),
        step: step.clone(),
        changes: plan.changes.clone(),
    });
    for resource in &plan.resources {
        let applied = session.apply(resource);
        match resource {
            Resource::Task(task) if task.only_waits() => {
                session.run.unless_stopped(applied).await?
            }
            _ => applied.await?,
        }
    }
    let seconds = began.elapsed().as_secs_f64();
    events.emit(Event::StepFinished {
        host,
        step,
        seconds,
    });
    Ok(true)
}
