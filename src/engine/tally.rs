//! Counts a run's events on their way to the display, for its summary.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use crate::event::{Event, Events, Sink, Summary};
use crate::local::held;

pub struct Tally {
    next: Events,
    began: Instant,
    summary: Mutex<Summary>,
    /// The hosts that have begun a step.
    touched: Mutex<BTreeSet<String>>,
    /// The steps that plans have shown.
    planned: Mutex<BTreeSet<String>>,
}

impl Tally {
    pub fn new(next: Events) -> Arc<Self> {
        Arc::new(Self {
            next,
            began: Instant::now(),
            summary: Mutex::default(),
            touched: Mutex::default(),
            planned: Mutex::default(),
        })
    }

    /// Whether any host may have been changed.
    pub fn began_a_step(&self) -> bool {
        !held(&self.touched).is_empty()
    }

    pub fn began_a_step_on(&self, host: &str) -> bool {
        held(&self.touched).contains(host)
    }

    pub(crate) fn planned_steps(&self) -> BTreeSet<String> {
        held(&self.planned).clone()
    }

    pub fn summary(&self) -> Summary {
        let mut summary = held(&self.summary).clone();
        summary.failed = summary.failed_hosts.len();
        summary.seconds = self.began.elapsed().as_secs_f64();
        summary
    }
}

impl Sink for Tally {
    fn emit(&self, event: Event) {
        let mut summary = held(&self.summary);
        match &event {
            Event::Started { hosts, dry_run } => {
                (summary.hosts, summary.dry_run) = (hosts.len(), *dry_run)
            }
            Event::Planned { steps, .. } if summary.dry_run => {
                summary.changed += steps.len();
                held(&self.planned).extend(steps.iter().map(|own| own.step.clone()));
            }
            Event::StepStarted { host, .. } => drop(held(&self.touched).insert(host.clone())),
            Event::StepFinished { .. } => summary.changed += 1,
            Event::HostFailed { host, .. } => summary.failed_hosts.push(host.clone()),
            Event::HostStopped { host, .. } => summary.stopped_hosts.push(host.clone()),
            _ => {}
        }
        drop(summary);
        self.next.emit(event);
    }
}
