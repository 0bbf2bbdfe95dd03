//! Which hosts may go on: the barriers between phases, and the window of disrupted hosts.

use std::collections::BTreeSet;

use tokio::sync::watch;

use super::playbook::Barrier;
use super::site::Condition;
use crate::engine::Stop;
use crate::error::{Error, Kind, Result};

/// A host's claim to a place in the window. Claims are served in this order, so a control plane
/// that is down, and then a host that is out of service already, goes before the others.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Claim {
    phase: usize,
    worker: bool,
    serving: bool,
    in_service: bool,
    host: usize,
}

impl Claim {
    pub fn new(phase: usize, host: usize, worker: bool, condition: Condition) -> Self {
        Self {
            phase,
            worker,
            serving: !condition.down,
            in_service: !condition.drained,
            host,
        }
    }
}

#[derive(Default)]
struct State {
    /// Each unfinished host, after the number of phases that it has passed.
    all: BTreeSet<(usize, usize)>,
    /// Likewise, for those whose plan has an impact.
    disrupted: BTreeSet<(usize, usize)>,
    passed: Vec<usize>,
    queue: BTreeSet<Claim>,
    control_plane_out: Option<usize>,
    workers_out: BTreeSet<usize>,
    /// A worker has come back from this run's change, so the rest may take it several at a time.
    proven: bool,
    /// Why no further host may be disrupted.
    halted: Option<String>,
}

pub(super) struct Window<'a> {
    state: watch::Sender<State>,
    stop: &'a Stop,
}

impl State {
    fn is_open(&self, barrier: Barrier, phase: usize) -> bool {
        let hosts = match barrier {
            Barrier::All => &self.all,
            Barrier::Disrupted => &self.disrupted,
        };
        hosts.first().is_none_or(|(passed, _)| *passed >= phase)
    }

    fn has_room(&self, claim: Claim, workers: usize) -> bool {
        let first = Claim {
            serving: false,
            in_service: false,
            host: 0,
            ..claim
        };
        let is_next = self.queue.range(first..claim).next().is_none();
        is_next
            && match claim.worker {
                true => self.workers_out.len() < if self.proven { workers } else { 1 },
                false => self.control_plane_out.is_none(),
            }
    }
}

impl<'a> Window<'a> {
    pub fn new(hosts: usize, stop: &'a Stop) -> Self {
        let state = State {
            all: (0..hosts).map(|host| (0, host)).collect(),
            passed: vec![0; hosts],
            ..State::default()
        };
        Self {
            state: watch::Sender::new(state),
            stop,
        }
    }

    /// Notes that the host's plan has an impact, and in which phases it will need a place.
    pub fn expect(&self, host: usize, claims: impl IntoIterator<Item = Claim>) {
        self.update(|state| {
            state.disrupted.insert((state.passed[host], host));
            state.queue.extend(claims);
        });
    }

    pub fn is_open(&self, barrier: Barrier, phase: usize) -> bool {
        self.state.borrow().is_open(barrier, phase)
    }

    pub async fn await_barrier(&self, barrier: Barrier, phase: usize) -> Result<()> {
        self.until(|state| state.is_open(barrier, phase)).await
    }

    /// Waits for a place: the only one for control planes, or one of `workers`.
    pub async fn enter(&self, claim: Claim, workers: usize) -> Result<()> {
        self.until(|state| state.has_room(claim, workers)).await?;
        self.check(!claim.serving)?;
        // Every host is driven by one task, so none can have taken the place meanwhile.
        self.update(|state| {
            state.queue.remove(&claim);
            match claim.worker {
                true => drop(state.workers_out.insert(claim.host)),
                false => state.control_plane_out = Some(claim.host),
            }
        });
        Ok(())
    }

    /// The host is in service, and has finished this many phases.
    pub fn pass(&self, host: usize, phases: usize) {
        self.update(|state| {
            state.proven |= state.workers_out.contains(&host);
            advance(state, host, Some(phases));
        });
    }

    pub fn leave(&self, host: usize) {
        self.update(|state| advance(state, host, None));
    }

    /// Lets no further host in. The run stops once those in the window are back, since stopping
    /// them half-way would leave more nodes out of service.
    pub fn halt(&self, reason: String) {
        self.update(|state| state.halted = state.halted.take().or(Some(reason)));
    }

    /// Fails once the window is halted. A control plane that is `down` is still repaired, since
    /// the one that failed may have been waiting for it.
    pub fn check(&self, down: bool) -> Result<()> {
        match &self.state.borrow().halted {
            Some(reason) if !down => Err(Error::new(Kind::Interrupted, reason)),
            _ => self.stop.check(),
        }
    }

    async fn until(&self, test: impl Fn(&State) -> bool) -> Result<()> {
        let mut state = self.state.subscribe();
        let reached = async {
            // The sender outlives this wait, so it cannot fail.
            let _ = state.wait_for(|state| test(state)).await;
            Ok(())
        };
        self.stop.or(reached).await
    }

    fn update(&self, change: impl FnOnce(&mut State)) {
        self.state.send_modify(|state| {
            change(state);
            if let Some(reason) = &state.halted
                && state.control_plane_out.is_none()
                && state.workers_out.is_empty()
                && state.queue.iter().all(|claim| claim.serving)
            {
                self.stop.request(reason);
            }
        });
    }
}

/// Frees the host's place, and moves it past `phases`, or with `None` out of the run. A host that
/// repeats a phase after a dropped link never moves back.
fn advance(state: &mut State, host: usize, phases: Option<usize>) {
    state.workers_out.remove(&host);
    state.control_plane_out.take_if(|out| *out == host);
    let before = state.passed[host];
    let after = phases.map(|phases| phases.max(before));
    for hosts in [&mut state.all, &mut state.disrupted] {
        if hosts.remove(&(before, host)) {
            hosts.extend(after.map(|after| (after, host)));
        }
    }
    state.passed[host] = after.unwrap_or(usize::MAX);
    let passed = state.passed[host];
    (state.queue).retain(|claim| claim.host != host || claim.phase >= passed);
}
