//! Thins out progress events for JSON and logs.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use crate::event::Event;

#[derive(Default)]
pub struct Throttle {
    /// By host: when progress last passed, and whether it was the end of a transfer.
    last: HashMap<String, (Instant, bool)>,
}

impl Throttle {
    /// Lets through one progress event a second for each host, and the end of a transfer.
    pub fn admits(&mut self, event: &Event, now: Instant) -> bool {
        let Event::Progress {
            host, done, total, ..
        } = event
        else {
            return true;
        };
        let ends = Some(*done) == *total;
        let due = self
            .last
            .get(host)
            .is_none_or(|&(then, ended)| now - then >= Duration::from_secs(1) || (ends && !ended));
        if due {
            self.last.insert(host.clone(), (now, ends));
        }
        due
    }
}
