//! Decides what a person sees of each event.

use std::collections::HashMap;
use std::time::Instant;

use super::board::Board;
use super::lines;
use super::log::Log;
use super::plan::Plans;
use super::repeats::Repeats;
use super::screen::{Screen, Size};
use super::summary::Outcomes;
use super::text::{BOLD, one_line, paint};
use crate::event::Event;

#[derive(Default)]
pub struct Human {
    verbosity: i8,
    /// Only on a terminal.
    board: Option<Board>,
    plans: Plans,
    repeats: Repeats,
    outcomes: Outcomes,
    /// The last one printed, by host.
    activities: HashMap<String, String>,
    dry_run: bool,
}

impl Human {
    pub fn new(verbosity: i8, live: bool) -> Self {
        Self {
            verbosity,
            board: live.then(Board::default),
            ..Self::default()
        }
    }

    pub fn show(&mut self, screen: &mut Screen, log: &Log, event: &Event) {
        let quiet = self.verbosity < 0;
        if let Some(board) = &mut self.board {
            board.update(event, Instant::now());
        }
        self.outcomes.note(event);
        let text = match event {
            Event::Started { dry_run, .. } => return self.dry_run = *dry_run,
            // The plan itself says how each host stands.
            Event::HostFinished { .. } if self.dry_run => return,
            Event::Planned { host, steps } => return self.plans.add(host, steps),
            Event::Warning {
                host,
                message,
                hint,
            } => self
                .repeats
                .warning(host.as_deref(), message, hint.as_deref()),
            Event::HostFailed { host, step, error } => {
                self.repeats
                    .error(host, step.as_deref(), error, log.file(host).as_deref())
            }
            Event::Summary(summary) => {
                self.flush(screen);
                self.outcomes.render(summary, log.folder(), quiet)
            }
            Event::StepStarted { host, .. } => {
                screen.styled_data(&self.plans.flush(quiet));
                self.activities.remove(host);
                self.line(event)
            }
            Event::Activity { host, message } => {
                if self
                    .activities
                    .insert(host.clone(), message.clone())
                    .as_ref()
                    == Some(message)
                {
                    return;
                }
                self.line(event)
            }
            _ => self.line(event),
        };
        screen.message(&text);
    }

    /// Prints what was being collected.
    pub fn flush(&mut self, screen: &mut Screen) {
        screen.styled_data(&self.plans.flush(self.verbosity < 0));
        screen.message(&self.repeats.flush());
    }

    pub fn frame(&self, size: Size) -> Vec<String> {
        let board = self.board.as_ref();
        board.map_or_else(Vec::new, |board| board.frame(size, Instant::now()))
    }

    /// Empty if the event is not to be shown.
    fn line(&self, event: &Event) -> String {
        let needs = match event {
            Event::Progress { .. } => return String::new(),
            Event::Notice { .. } => 0,
            Event::Command { .. } | Event::Output { .. } => 1,
            _ => i8::from(self.board.is_some()),
        };
        let text = (self.verbosity >= needs).then(|| lines::describe(event));
        match (lines::host(event), text.flatten()) {
            (Some(host), Some(text)) => format!("{}: {text}", paint(BOLD, one_line(host))),
            (_, text) => text.unwrap_or_default(),
        }
    }
}
