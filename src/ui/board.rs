//! The live display: a line per host, or for a large fleet, totals with the slowest and the failed.

use std::collections::HashMap;
use std::time::Instant;

use console::{measure_text_width, truncate_str};

use super::lines;
use super::screen::Size;
use super::text::{BOLD, CYAN, DIM, GREEN, RED, YELLOW, count, duration, one_line, pad, paint};
use crate::event::Event;

const SPINNER: [char; 10] = ['⠋', '⠙', '⠹', '⠸', '⠼', '⠴', '⠦', '⠧', '⠇', '⠏'];
/// Rows left free, so that the latest warnings stay in view.
const MARGIN: usize = 4;
const FOLDED_ROWS: usize = 12;
/// Fits most step names, so that the columns seldom move.
const STEP_WIDTH: usize = 19;
const BAR_WIDTH: u64 = 10;

#[derive(Default)]
pub struct Board {
    started: Option<Instant>,
    rows: Vec<Row>,
    by_host: HashMap<String, usize>,
}

#[derive(Clone, Copy, PartialEq)]
enum Status {
    Queued,
    Running,
    Done,
    Failed,
    Stopped,
}

struct Row {
    host: String,
    status: Status,
    step: String,
    /// The step's first reason, the activity, or how the host ended.
    detail: String,
    /// Shown in place of `detail` while it lasts.
    transfer: Option<String>,
    /// The start of the step, or between steps, of the activity.
    since: Instant,
}

impl Board {
    pub fn update(&mut self, event: &Event, now: Instant) {
        match event {
            Event::Summary(_) => *self = Self::default(),
            Event::Started { hosts, .. } => {
                for host in hosts {
                    self.row(host, now);
                }
            }
            Event::Notice { .. } | Event::Warning { .. } => {}
            // A control plane that is only consulted has no later event to end its line.
            Event::Activity { host, message }
                if message == "connecting" && !self.by_host.contains_key(host) => {}
            _ => {
                if let Some(host) = lines::host(event) {
                    self.row(host, now).update(event, now);
                }
            }
        }
    }

    pub fn frame(&self, size: Size, now: Instant) -> Vec<String> {
        let Some(started) = self.started else {
            return Vec::new();
        };
        let room = size.rows.saturating_sub(MARGIN).max(1);
        let mut lines = Vec::new();
        let shown = if self.rows.len() <= room {
            self.rows.iter().collect()
        } else {
            lines.push(self.totals(duration((now - started).as_secs_f64())));
            self.notable(FOLDED_ROWS.min(room - 1))
        };
        let spinner = SPINNER[((now - started).as_millis() / 100) as usize % SPINNER.len()];
        let hosts = self.rows.iter().map(|row| measure_text_width(&row.host));
        let host_width = hosts.max().unwrap_or(0).min(size.columns / 3);
        let steps = shown.iter().map(|row| measure_text_width(&row.step));
        let step_width = steps.fold(STEP_WIDTH, usize::max);
        lines.extend(
            shown
                .iter()
                .map(|row| row.line(spinner, host_width, step_width, now)),
        );
        let fit = |line: &String| {
            truncate_str(line.trim_end(), size.columns.max(2) - 1, "…").into_owned()
        };
        lines.iter().map(fit).collect()
    }

    fn row(&mut self, host: &str, now: Instant) -> &mut Row {
        self.started.get_or_insert(now);
        let index = *self.by_host.entry(host.to_owned()).or_insert_with(|| {
            self.rows.push(Row {
                host: one_line(host),
                status: Status::Queued,
                step: String::new(),
                detail: String::new(),
                transfer: None,
                since: now,
            });
            self.rows.len() - 1
        });
        &mut self.rows[index]
    }

    fn with(&self, status: Status) -> impl Iterator<Item = &Row> {
        self.rows.iter().filter(move |row| row.status == status)
    }

    fn totals(&self, elapsed: String) -> String {
        let kinds = [
            (Status::Done, "done", GREEN),
            (Status::Running, "running", CYAN),
            (Status::Queued, "queued", DIM),
            (Status::Failed, "failed", RED),
            (Status::Stopped, "stopped", YELLOW),
        ];
        let parts = kinds.into_iter().filter_map(|(status, word, style)| {
            let number = self.with(status).count();
            (number > 0).then(|| paint(style, format!("{number} {word}")))
        });
        let hosts = paint(BOLD, count(self.rows.len(), "host"));
        format!(
            "{hosts} after {elapsed}: {}",
            parts.collect::<Vec<_>>().join(", ")
        )
    }

    /// The slowest, then the failed, who get at least a third of the rows if they need it.
    fn notable(&self, room: usize) -> Vec<&Row> {
        let mut rows: Vec<_> = self.with(Status::Running).collect();
        // A host between steps is most often waiting for one that is in a step.
        rows.sort_by_key(|row| (row.step.is_empty(), row.since));
        rows.truncate(room - self.with(Status::Failed).count().min(room.div_ceil(3)));
        rows.extend(self.with(Status::Failed).take(room - rows.len()));
        rows
    }
}

impl Row {
    fn update(&mut self, event: &Event, now: Instant) {
        if self.status == Status::Queued {
            self.enter(Status::Running, "", "", now);
        }
        match event {
            Event::StepStarted { step, changes, .. } => {
                let reason = changes.first().map_or("", |change| &change.summary);
                self.enter(Status::Running, step, reason, now);
            }
            Event::StepFinished { .. } => self.enter(Status::Running, "", "", now),
            Event::Activity { message, .. } => {
                let message = one_line(message);
                if self.step.is_empty() && self.detail != message {
                    self.since = now;
                }
                (self.detail, self.transfer) = (message, None);
            }
            Event::Progress {
                item, done, total, ..
            } => {
                let text = bar(*done, *total) + &lines::transfer(item, *done, *total);
                self.transfer = (Some(*done) != *total).then_some(text);
            }
            Event::HostFinished { .. } | Event::HostStopped { .. } => {
                let done = matches!(event, Event::HostFinished { .. });
                let status = if done { Status::Done } else { Status::Stopped };
                self.enter(status, "", &lines::describe(event).unwrap_or_default(), now);
            }
            Event::HostFailed { step, error, .. } => {
                let step = step.as_deref().unwrap_or_default();
                self.enter(Status::Failed, step, &error.message, now);
            }
            _ => {}
        }
    }

    fn enter(&mut self, status: Status, step: &str, detail: &str, now: Instant) {
        (self.step, self.detail) = (one_line(step), one_line(detail));
        (self.status, self.transfer, self.since) = (status, None, now);
    }

    fn line(&self, spinner: char, host_width: usize, step_width: usize, now: Instant) -> String {
        let mark = match self.status {
            Status::Queued => paint(DIM, '·'),
            Status::Running => paint(CYAN, spinner),
            Status::Done => paint(GREEN, '✓'),
            Status::Failed => paint(RED, '✗'),
            Status::Stopped => paint(YELLOW, '■'),
        };
        let host = paint(
            BOLD,
            pad(&truncate_str(&self.host, host_width, "…"), host_width),
        );
        let elapsed = match self.status {
            Status::Running => duration((now - self.since).as_secs_f64()),
            _ => String::new(),
        };
        let detail = self.transfer.as_ref().unwrap_or(&self.detail);
        let doing = match self.step.is_empty() {
            true => detail.clone(),
            false => format!("{}  {}", pad(&self.step, step_width), paint(DIM, detail)),
        };
        format!("{mark} {host} {elapsed:>7}  {doing}")
    }
}

fn bar(done: u64, total: Option<u64>) -> String {
    let filled =
        total.and_then(|total| done.min(total).saturating_mul(BAR_WIDTH).checked_div(total));
    filled.map_or_else(String::new, |filled| {
        format!(
            "[{}] ",
            pad(&"=".repeat(filled as usize), BAR_WIDTH as usize)
        )
    })
}
