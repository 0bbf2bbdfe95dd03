//! Counts a run's events on their way to the display, for its summary.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Instant;

use crate::event::{Event, Events, Sink, Summary};

pub struct Tally {
    next: Events,
    began: Instant,
    summary: Mutex<Summary>,
    began_a_step: AtomicBool,
}

impl Tally {
    pub fn new(next: Events) -> Arc<Self> {
        Arc::new(Self {
            next,
            began: Instant::now(),
            summary: Mutex::default(),
            began_a_step: AtomicBool::new(false),
        })
    }

    /// Whether any host may have been changed.
    pub fn began_a_step(&self) -> bool {
        self.began_a_step.load(Ordering::Relaxed)
    }

    pub fn summary(&self) -> Summary {
        let mut summary = self
            .summary
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .clone();
        summary.failed = summary.failed_hosts.len();
        summary.seconds = self.began.elapsed().as_secs_f64();
        summary
    }
}

impl Sink for Tally {
    fn emit(&self, event: Event) {
        let mut summary = self.summary.lock().unwrap_or_else(PoisonError::into_inner);
        match &event {
            Event::Started { hosts, dry_run } => {
                (summary.hosts, summary.dry_run) = (hosts.len(), *dry_run)
            }
            Event::Planned { steps, .. } if summary.dry_run => summary.changed += steps.len(),
            Event::StepStarted { .. } => self.began_a_step.store(true, Ordering::Relaxed),
            Event::StepFinished { .. } => summary.changed += 1,
            Event::HostFailed { host, .. } => summary.failed_hosts.push(host.clone()),
            Event::HostStopped { host, .. } => summary.stopped_hosts.push(host.clone()),
            _ => {}
        }
        drop(summary);
        self.next.emit(event);
    }
}
