//! Takes one host through the phases: wait, plan, get leave to disrupt, do, and after a dropped
//! link do so again.

use std::time::Instant;

use tokio::sync::{OnceCell, Semaphore, SemaphorePermit};

use super::playbook::{Group, Phase, Playbook};
use super::review::{check_filter, settle};
use super::site::{Condition, Host, Listed, Proposal, Site};
use super::step::{Definition, Due, Impact, impact_of, shown, to_run};
use super::window::{Claim, Window};
use crate::engine::{Failure, Filter, Stop};
use crate::error::{Error, Kind, Result};
use crate::event::{Event, Events, Reporter};

pub(crate) struct Options<'a> {
    pub playbook: &'a Playbook,
    pub filter: &'a Filter,
    pub dry_run: bool,
    pub max_failures: Option<usize>,
    /// How often a host may lose its link, look again and go on.
    pub reconnects: usize,
    /// `--parallel`.
    pub slots: &'a Semaphore,
    pub stop: &'a Stop,
    pub events: Events,
}

pub(super) struct Scheduler<'a, 's, S> {
    pub site: &'s S,
    pub listed: &'s [Listed],
    pub options: &'s Options<'a>,
    pub window: Window<'a>,
    snapshot: OnceCell<()>,
}

/// How far one host has come.
pub(super) struct Progress<'a, H> {
    pub host: H,
    /// Steps done so far.
    pub changed: usize,
    index: usize,
    /// The host's condition when the run began, which gives its place in the queue.
    first: Condition,
    /// The steps still to do, by the latest plan.
    plan: Vec<Due<'a>>,
    /// The greatest impact in the plan that was reviewed.
    agreed: Impact,
    /// The greatest impact that it has leave for in this phase.
    admitted: Impact,
    /// The phase to go on from after a dropped link.
    resume: usize,
    /// A control plane that serves, and may restart only while the others can stand in for it.
    needs_spare: bool,
    needs_look: bool,
    needs_plan: bool,
    slot: Option<SemaphorePermit<'a>>,
    had_slot: bool,
}

impl<'a, H: Host<'a>> Progress<'a, H> {
    pub fn new(index: usize, host: H, plan: Vec<Due<'a>>) -> Self {
        Self {
            first: host.condition(),
            agreed: impact_of(&plan),
            host,
            changed: 0,
            index,
            plan,
            admitted: Impact::None,
            resume: 0,
            needs_spare: false,
            needs_look: false,
            needs_plan: false,
            slot: None,
            had_slot: false,
        }
    }

    /// `None` if the phase has no step to run.
    fn impact_in(&self, phase: &Phase) -> Option<Impact> {
        let own = to_run(&self.plan).filter(|due| phase.holds(due.step));
        own.map(|due| due.impact).max()
    }

    async fn look(&mut self) -> Result<()> {
        self.host.look().await?;
        (self.needs_look, self.needs_plan) = (false, true);
        Ok(())
    }
}

impl<'a, 's, S: Site<'a>> Scheduler<'a, 's, S> {
    pub fn new(site: &'s S, listed: &'s [Listed], options: &'s Options<'a>) -> Self {
        Self {
            site,
            listed,
            options,
            window: Window::new(listed.len(), options.stop),
            snapshot: OnceCell::new(),
        }
    }

    pub fn check(&self, impact: Impact, proposals: &[Proposal<S::Host>]) -> Result<()> {
        check_filter(self.options.playbook, self.options.filter, impact)?;
        self.site.check(proposals)
    }

    pub fn show(&self, index: usize, plan: &[Due]) {
        let (host, steps) = (self.listed[index].label.clone(), shown(plan));
        self.options.events.emit(Event::Planned { host, steps });
    }

    /// Queues the host for each phase in which its plan will disrupt it.
    pub fn expect(&self, index: usize, condition: Condition, plan: &[Due]) {
        let disrupts = |(_, phase): &(usize, &Phase)| {
            to_run(plan).any(|due| due.impact.is_paced() && phase.holds(due.step))
        };
        let phases = self.options.playbook.phases.iter().enumerate();
        let claims = (phases.filter(disrupts))
            .map(|(at, _)| Claim::new(at, index, self.is_worker(index), condition));
        if impact_of(plan) > Impact::None {
            self.window.expect(index, claims);
        }
    }

    /// Stops at the host's first failure.
    pub async fn drive(&self, own: &mut Progress<'a, S::Host>) -> Result<(), Failure> {
        let mut reconnects = 0;
        let mut failure = loop {
            let Err(failure) = self.phases(own).await else {
                return Ok(());
            };
            if failure.error.kind != Kind::Link || reconnects == self.options.reconnects {
                break failure;
            }
            reconnects += 1;
            let message = format!("{}; connecting and looking again", failure.error);
            self.reporter(own.index).warn(message, None);
            if let Err(error) = self.options.stop.or(own.look()).await {
                break Failure { error, ..failure };
            }
        };
        if failure.error.kind == Kind::Interrupted {
            let next = || Some(to_run(&own.plan).next()?.step.name().to_owned());
            failure.step = failure.step.or_else(next);
            // A host that was stopped with nothing left to do has finished.
            return failure.step.is_none().then_some(()).ok_or(failure);
        }
        // What broke one host would break the next, and a half-prepared drain is not begun.
        let at_stake = own.admitted > Impact::None || impact_of(&own.plan) >= Impact::Drain;
        if at_stake && !(failure.error.is_harmless() && self.is_worker(own.index)) {
            let label = &self.listed[own.index].label;
            self.window.halt(format!("{label} failed"));
        }
        Err(failure)
    }

    async fn phases(&self, own: &mut Progress<'a, S::Host>) -> Result<(), Failure> {
        let phases = self.options.playbook.phases.iter().enumerate();
        for (at, phase) in phases.skip(own.resume) {
            if phase.hosts.contains(&self.listed[own.index].group) {
                self.phase(own, at, phase).await?;
            }
            if own.admitted.is_paced() {
                // The next host plans by what this one has become.
                own.look().await?;
                own.host.was_disrupted();
                own.resume = at + 1;
            }
            own.admitted = Impact::None;
            self.window.pass(own.index, at + 1);
        }
        Ok(())
    }

    async fn phase(
        &self,
        own: &mut Progress<'a, S::Host>,
        at: usize,
        phase: &'a Phase,
    ) -> Result<(), Failure> {
        let idle = !own.needs_plan && own.impact_in(phase).is_none();
        if let Some(barrier) = phase.wait_for.filter(|_| !idle)
            && !self.window.is_open(barrier, at)
        {
            own.slot = None;
            self.reporter(own.index).activity("waiting for other hosts");
            self.window.await_barrier(barrier, at).await?;
        }
        if !idle && own.admitted == Impact::None {
            self.window.check(own.first.down)?;
        }
        let mut needs_api = phase.needs_api;
        for (batch, steps) in phase.steps.iter().enumerate() {
            loop {
                let impact = own.impact_in(phase);
                if needs_api && impact.is_some() {
                    own.slot = None;
                    self.options.stop.or(own.host.await_api()).await?;
                    (needs_api, own.needs_plan) = (false, true);
                } else if own.needs_plan {
                    self.plan_again(own, at, batch).await?;
                } else if let Some(impact) = impact.filter(|impact| *impact > own.admitted) {
                    self.admit(own, at, impact).await?;
                } else {
                    break;
                }
            }
            self.batch(own, phase, steps).await?;
        }
        Ok(())
    }

    /// Plans every step from this batch of this phase on.
    async fn plan_again(
        &self,
        own: &mut Progress<'a, S::Host>,
        at: usize,
        batch: usize,
    ) -> Result<()> {
        let (phases, group) = (&self.options.playbook.phases, self.listed[own.index].group);
        let later = (phases[at + 1..].iter()).filter(|phase| phase.hosts.contains(&group));
        let rest = phases[at].steps[batch..].iter().flatten();
        let steps: Vec<&Definition> = rest.chain(later.flat_map(Phase::definitions)).collect();
        let planned = async {
            if own.needs_look {
                own.look().await?;
            }
            own.host.plan(&steps).await
        };
        let plan = self.options.stop.or(planned).await?;
        (own.plan, own.needs_plan) = (settle(plan, own.host.condition()), false);
        Ok(())
    }

    /// Gets all that a change of this impact calls for: consent, a place in the window, a cluster
    /// that can spare the host, and a snapshot.
    async fn admit(
        &self,
        own: &mut Progress<'a, S::Host>,
        at: usize,
        impact: Impact,
    ) -> Result<()> {
        let (site, stop, worker) = (self.site, self.options.stop, self.is_worker(own.index));
        if impact > own.agreed {
            let proposal = [Proposal {
                listed: &self.listed[own.index],
                impact,
                host: Ok(&own.host),
            }];
            self.check(impact, &proposal)?;
            if impact.needs_consent() {
                self.show(own.index, &own.plan);
                site.confirm(&proposal).await?;
            }
            self.window.expect(own.index, []);
            own.agreed = impact;
        }
        if !impact.is_paced() {
            own.admitted = impact;
            return Ok(());
        }
        let workers = stop.or(site.reserve(impact)).await?;
        if own.admitted == Impact::None {
            own.slot = None;
            self.reporter(own.index).activity("waiting for other hosts");
            let claim = Claim::new(at, own.index, worker, own.first);
            self.window.enter(claim, workers).await?;
            (own.admitted, own.resume) = (Impact::Reload, at);
        }
        stop.or(own.look()).await?;
        if !worker && impact >= Impact::Restart {
            // One that was serving when the run began is not taken for down on a single look.
            own.needs_spare = !(own.first.down && own.host.condition().down);
            if own.needs_spare {
                stop.or(site.await_spare(&own.host)).await?;
            }
            let snapshot = self.snapshot.get_or_try_init(|| site.snapshot(impact));
            stop.or(snapshot).await?;
        }
        own.admitted = impact;
        Ok(())
    }

    async fn batch(
        &self,
        own: &mut Progress<'a, S::Host>,
        phase: &'a Phase,
        steps: &[Definition],
    ) -> Result<(), Failure> {
        let in_batch = |due: &&Due| steps.iter().any(|step| std::ptr::eq(step, due.step));
        let batch: Vec<Due> = own.plan.iter().filter(in_batch).cloned().collect();
        let (listed, slots) = (&self.listed[own.index], self.options.slots);
        // A host that leads may wait for the others in a step, so it takes a slot only to prepare.
        let is_exempt = listed.leads && (own.had_slot || phase.needs_api);
        let has_room = own.admitted.is_paced() || own.slot.is_some() || is_exempt;
        if !has_room && to_run(&batch).next().is_some() {
            if slots.available_permits() == 0 {
                self.reporter(own.index).activity("waiting for --parallel");
            }
            let slot = async { Ok(slots.acquire().await.ok()) };
            (own.slot, own.had_slot) = (self.options.stop.or(slot).await?, true);
        }
        let (host, needs_spare, mut over) = (&own.host, own.needs_spare, 0);
        let mut step_failed = false;
        let in_order = async {
            for due in &batch {
                // Another control plane may have failed during this one's drain or updates.
                if needs_spare && due.impact >= Impact::Restart && due.step.bracket.is_none() {
                    let spare = self.options.stop.or(self.site.await_spare(host)).await;
                    spare.map_err(Failure::at(due.step.name()))?;
                }
                let done = self.step(listed, host, due).await;
                step_failed = done
                    .as_ref()
                    .is_err_and(|error| !matches!(error.kind, Kind::Link | Kind::Interrupted));
                done.map_err(Failure::at(due.step.name()))?;
                over += 1;
            }
            Ok(())
        };
        let ended = host.assist(&batch, in_order).await;
        let is_at_fault = step_failed && own.admitted.is_paced();
        let changed = to_run(&batch[..over]).count();
        let is_over = |due: &Due| batch[..over].iter().any(|o| std::ptr::eq(o.step, due.step));
        own.plan.retain(|due| !is_over(due));
        own.changed += changed;
        own.needs_look |= changed > 0;
        own.needs_plan |= changed > 0;
        if let Some(steps) = phase.on_failure.as_ref().filter(|_| is_at_fault) {
            self.recover(own, steps).await;
        }
        ended
    }

    /// Runs a phase's `on_failure`. The failure that called for it stays the one to report.
    async fn recover(&self, own: &mut Progress<'a, S::Host>, steps: &'a [Definition]) {
        let (listed, report) = (&self.listed[own.index], self.reporter(own.index));
        let planned = async {
            own.look().await?;
            own.host.plan(&Vec::from_iter(steps)).await
        };
        for mut due in self.options.stop.or(planned).await.unwrap_or_default() {
            due.skipped = false;
            if let Err(error) = self.step(listed, &own.host, &due).await {
                report.warn(format!("{} failed too: {error}", due.step.name()), None);
            }
        }
    }

    async fn step(&self, listed: &Listed, host: &S::Host, due: &Due<'a>) -> Result<(), Error> {
        let (events, label) = (&self.options.events, || listed.label.clone());
        let step = due.step.name().to_owned();
        if due.skipped {
            let (host, reason) = (label(), "left out by --only or --skip".to_owned());
            events.emit(Event::StepSkipped { host, step, reason });
            return Ok(());
        }
        self.options.stop.check()?;
        let began = Instant::now();
        events.emit(Event::StepStarted {
            host: label(),
            step: step.clone(),
            changes: due.changes.clone(),
        });
        host.run(due).await?;
        events.emit(Event::StepFinished {
            host: label(),
            step,
            seconds: began.elapsed().as_secs_f64(),
        });
        Ok(())
    }

    fn is_worker(&self, index: usize) -> bool {
        self.listed[index].group == Group::Worker
    }

    fn reporter(&self, index: usize) -> Reporter {
        Reporter {
            host: self.listed[index].label.clone(),
            events: self.options.events.clone(),
        }
    }
}
