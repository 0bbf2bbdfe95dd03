//! Simulated hosts for the scheduler to drive. They keep no rule themselves, and note each breach.

use std::cell::{RefCell, RefMut};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use fastrand::Rng;
use tokio::sync::Semaphore;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use crate::engine::schedule::{
    self, Bracket, Condition, Due, Group, Host, Listed, Options, Playbook, Proposal, Site,
};
use crate::engine::{Definition, Failure, Filter, Impact, Stop};
use crate::error::{Error, Result};
use crate::event::{Event, Sink};
use crate::wait;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Breach {
    TwoControlPlanes,
    TooManyWorkers,
    NoCanary,
    NoConsent,
    NoSnapshot,
    NoDrain,
}

pub struct Machine {
    pub listed: Listed,
    pub member: bool,
    /// The steps that have work to do, each with its impact.
    pub work: BTreeMap<String, Impact>,
    /// Work that shows only once some step has run.
    pub hidden: Option<(String, Impact)>,
    /// A restart has begun, and has not succeeded.
    pub broken: bool,
    /// It is down by no fault of boot's, until the next run.
    crashed: bool,
    pub drained: bool,
    /// A step that restarts something is running.
    pub busy: bool,
    pub agreed: Impact,
    /// Its drain fails, and leaves it in service.
    pub blocked: bool,
}

pub struct State {
    pub rng: Rng,
    pub machines: Vec<Machine>,
    pub breaches: BTreeSet<Breach>,
    /// Of a hundred steps, this many fail, and as many lose their link.
    pub fault_rate: u8,
    /// How many more questions get a yes.
    pub yeses: usize,
    pub steps_run: usize,
    snapshot: bool,
    a_worker_is_back: bool,
}

pub struct World {
    pub playbook: Playbook,
    pub max_unavailable: usize,
    pub max_failures: Option<usize>,
    pub parallel: usize,
    pub filter: Filter,
    pub interrupt: CancellationToken,
    state: RefCell<State>,
    events: Arc<Log>,
}

#[derive(Default)]
struct Log(Mutex<Vec<Event>>);

impl Sink for Log {
    fn emit(&self, event: Event) {
        self.0.lock().unwrap().push(event);
    }
}

impl Machine {
    /// A member with nothing to do.
    pub fn new(label: String, group: Group) -> Self {
        Self {
            listed: Listed {
                label,
                group,
                awaited: true,
                leads: group != Group::Worker,
            },
            member: true,
            work: BTreeMap::new(),
            hidden: None,
            broken: false,
            crashed: false,
            drained: false,
            busy: false,
            agreed: Impact::None,
            blocked: false,
        }
    }

    fn is_down(&self) -> bool {
        !self.is_worker() && (self.broken || self.crashed)
    }

    fn is_worker(&self) -> bool {
        self.listed.group == Group::Worker
    }
}

impl World {
    pub fn new(playbook: Playbook, machines: Vec<Machine>, mut rng: Rng) -> Self {
        Self {
            playbook,
            max_unavailable: rng.usize(1..=3),
            max_failures: None,
            parallel: rng.usize(1..=8),
            filter: Filter::default(),
            interrupt: CancellationToken::new(),
            events: Arc::default(),
            state: RefCell::new(State {
                rng,
                machines,
                breaches: BTreeSet::new(),
                fault_rate: 0,
                yeses: usize::MAX,
                steps_run: 0,
                snapshot: false,
                a_worker_is_back: false,
            }),
        }
    }

    pub fn state(&self) -> RefMut<'_, State> {
        self.state.borrow_mut()
    }

    /// One run of boot. Dropping the future is a kill.
    pub async fn run(&self) -> Result<()> {
        let mut listed = Vec::new();
        for machine in &mut self.state().machines {
            (machine.busy, machine.crashed, machine.agreed) = (false, false, Impact::None);
            listed.push(machine.listed.clone());
        }
        self.state().snapshot = false;
        self.state().a_worker_is_back = false;
        self.events.0.lock().unwrap().clear();
        let options = Options {
            playbook: &self.playbook,
            filter: &self.filter,
            dry_run: false,
            max_failures: self.max_failures,
            reconnects: 2,
            slots: &Semaphore::new(self.parallel),
            stop: &Stop::new(&self.interrupt),
            events: self.events.clone(),
        };
        schedule::run(&self, &listed, &options).await
    }

    /// How each host ended in the latest run.
    pub fn ends(&self) -> BTreeMap<String, &'static str> {
        let end = |event: &Event| match event {
            Event::HostFinished { host, .. } => Some((host.clone(), "finished")),
            Event::HostFailed { host, .. } => Some((host.clone(), "failed")),
            Event::HostStopped { host, .. } => Some((host.clone(), "stopped")),
            _ => None,
        };
        self.events
            .0
            .lock()
            .unwrap()
            .iter()
            .filter_map(end)
            .collect()
    }

    fn others_have_ended(&self) -> bool {
        self.ends().len() + 1 == self.state().machines.len()
    }

    /// Takes down some control plane that is idle, as a power cut would.
    fn crash_a_control_plane(&self) {
        let state = &mut *self.state();
        let at = state.rng.usize(..state.machines.len());
        let own = &mut state.machines[at];
        if own.member && !own.is_worker() && !own.busy {
            own.crashed = true;
        }
    }

    async fn pause(&self, most: u64) {
        let seconds = self.state().rng.u64(1..=most);
        sleep(Duration::from_secs(seconds)).await;
    }

    /// Notes every rule that it would break to start this step now.
    fn judge(&self, index: usize, due: &Due, impact: Impact) {
        let state = &mut *self.state();
        let own = &state.machines[index];
        let others = (state.machines.iter().enumerate())
            .filter(|(at, other)| *at != index && other.is_worker() == own.is_worker());
        let others: Vec<&Machine> = others.map(|(_, other)| other).collect();
        let busy = others.iter().filter(|other| other.busy).count();
        let out = others.iter().filter(|o| o.busy || o.drained).count();
        let restarts = impact >= Impact::Restart;
        let is_drain = due.step.bracket == Some(Bracket::Drain);
        let needs_drain = impact == Impact::Drain && due.step.name() == "kubernetes.install";
        let goes_down = restarts && !own.broken && due.step.bracket.is_none();
        let a_peer_is_down = goes_down && others.iter().any(|other| other.is_down());
        let (plane, worker) = (!own.is_worker(), own.is_worker());
        let found = [
            (
                Breach::TwoControlPlanes,
                plane && (busy > 0 || a_peer_is_down),
            ),
            (
                Breach::TooManyWorkers,
                worker && busy >= self.max_unavailable,
            ),
            (
                Breach::TooManyWorkers,
                worker && is_drain && !own.drained && out >= self.max_unavailable,
            ),
            (
                Breach::NoCanary,
                worker && busy > 0 && !state.a_worker_is_back,
            ),
            (Breach::NoConsent, restarts && impact > own.agreed),
            (Breach::NoSnapshot, plane && restarts && !state.snapshot),
            (Breach::NoDrain, needs_drain && !own.drained),
        ];
        let found = found.into_iter().filter(|(_, broken)| *broken);
        state.breaches.extend(found.map(|(breach, _)| breach));
    }
}

pub struct Simulated<'a> {
    world: &'a World,
    index: usize,
    /// As of the latest look, like a real host's.
    seen: (Condition, BTreeMap<String, Impact>),
}

impl<'a> Host<'a> for Simulated<'a> {
    fn condition(&self) -> Condition {
        self.seen.0
    }

    async fn look(&mut self) -> Result<()> {
        self.world.pause(2).await;
        let own = &self.world.state().machines[self.index];
        let condition = Condition {
            member: own.member,
            down: own.broken && !own.is_worker(),
            drained: own.drained,
        };
        self.seen = (condition, own.work.clone());
        Ok(())
    }

    async fn plan(&mut self, steps: &[&'a Definition]) -> Result<Vec<Due<'a>>> {
        let due = |step: &&'a Definition| {
            let bracket = step.bracket.map(|_| step.impact);
            Some(Due {
                step,
                impact: bracket.or(self.seen.1.get(step.name()).copied())?,
                changes: Vec::new(),
                resources: Vec::new(),
                skipped: !self.world.filter.allows(step.name()),
            })
        };
        Ok(steps.iter().filter_map(due).collect())
    }

    async fn run(&self, due: &Due<'a>) -> Result<()> {
        let (world, name, bracket) = (self.world, due.step.name(), due.step.bracket);
        let own = || RefMut::map(world.state(), |state| &mut state.machines[self.index]);
        let stated = own().work.get(name).copied().unwrap_or(due.step.impact);
        let impact = if own().member { stated } else { Impact::None };
        let restarts = impact >= Impact::Restart && bracket.is_none();
        world.state().steps_run += 1;
        if impact > Impact::None {
            world.judge(self.index, due, impact);
            own().busy = true;
        }
        own().broken |= restarts;
        own().drained |= bracket == Some(Bracket::Drain);
        world.pause(60).await;
        // As the real step does, on the host that carries the add-ons.
        while name == "addons.ready" && self.index == 0 && !world.others_have_ended() {
            sleep(Duration::from_secs(50)).await;
        }
        own().busy = false;
        if bracket == Some(Bracket::Drain) && own().blocked {
            own().drained = false;
            return Err(Error::failed("a budget holds a pod").harmless());
        }
        let rate = world.state().fault_rate;
        if bracket == Some(Bracket::Drain) && rate > 0 && world.state().rng.u8(..4) == 0 {
            world.crash_a_control_plane();
        }
        let luck = world.state().rng.u8(..100);
        if luck < rate {
            return Err(Error::failed("a seeded fault"));
        }
        own().broken &= !restarts;
        own().drained &= bracket != Some(Bracket::Uncordon);
        own().work.remove(name);
        let hidden = own().hidden.take();
        own().work.extend(hidden);
        match luck < 2 * rate {
            true => Err(Error::link("a seeded drop")),
            false => Ok(()),
        }
    }

    async fn await_api(&self) -> Result<()> {
        self.world.pause(5).await;
        Ok(())
    }

    fn was_disrupted(&self) {
        let state = &mut *self.world.state();
        state.a_worker_is_back |= state.machines[self.index].is_worker();
    }
}

impl<'a> Site<'a> for &'a World {
    type Host = Simulated<'a>;

    async fn open(&self, index: usize) -> Result<(Simulated<'a>, Vec<Due<'a>>), Failure> {
        let listed = self.state().machines[index].listed.clone();
        self.pause(if listed.awaited { 2 } else { 200 }).await;
        let mut host = Simulated {
            world: self,
            index,
            seen: Default::default(),
        };
        host.look().await?;
        let plan = host.plan(&self.playbook.steps_of(listed.group)).await?;
        Ok((host, plan))
    }

    async fn confirm(&self, proposals: &[Proposal<'_, Simulated<'a>>]) -> Result<()> {
        self.pause(30).await;
        let state = &mut *self.state();
        state.yeses = state.yeses.checked_sub(1).ok_or(Error::usage("declined"))?;
        for proposal in proposals {
            if let Ok(host) = proposal.host {
                state.machines[host.index].agreed = proposal.impact;
            }
        }
        Ok(())
    }

    async fn reserve(&self, _: Impact) -> Result<usize> {
        Ok(self.max_unavailable)
    }

    async fn await_spare(&self, host: &Simulated<'a>) -> Result<()> {
        let probe = || async {
            let state = self.state();
            let mut all = state.machines.iter().enumerate();
            let down = all.any(|(at, own)| at != host.index && own.is_down());
            Ok(wait::unless(!down, "one is down"))
        };
        let (limit, pause) = (Duration::from_secs(60), Duration::from_secs(2));
        wait::until("the other control planes", limit, pause, probe).await
    }

    async fn snapshot(&self, _: Impact) -> Result<()> {
        self.pause(20).await;
        self.state().snapshot = true;
        Ok(())
    }
}
