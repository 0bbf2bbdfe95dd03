//! The last words of a run.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;

use super::text::{GREEN, RED, YELLOW, count, duration, one_line, paint};
use super::{failure, hosts, lines};
use crate::event::{Event, Summary};

/// What the summary event does not carry: where each host ended, and what it left out.
#[derive(Default)]
pub struct Outcomes {
    ends: HashMap<String, String>,
    /// Steps and hosts, by reason.
    skipped: BTreeMap<String, BTreeMap<String, Vec<String>>>,
}

impl Outcomes {
    pub fn note(&mut self, event: &Event) {
        match event {
            Event::HostFailed {
                host,
                step: Some(step),
                ..
            } => {
                self.ends
                    .insert(host.clone(), format!(" in {}", one_line(step)));
            }
            Event::HostStopped {
                host,
                before,
                reason,
            } => {
                self.ends.insert(host.clone(), lines::stop(before, reason));
            }
            Event::StepSkipped { host, step, reason } => {
                let steps = self.skipped.entry(reason.clone()).or_default();
                steps.entry(step.clone()).or_default().push(host.clone());
            }
            _ => {}
        }
    }

    /// `logs` is this run's folder, if it has one. Quiet says nothing of a run that went well.
    pub fn render(&self, summary: &Summary, logs: Option<&Path>, quiet: bool) -> String {
        let mut lines = Vec::new();
        if let Some(error) = &summary.error {
            lines.push(failure::error(
                None,
                None,
                error,
                logs.filter(|_| summary.hosts == 0),
            ));
        }
        let trouble = trouble(summary);
        if summary.hosts == 0 || (quiet && trouble.is_none()) {
            return lines.join("\n");
        }
        lines.push(self.headline(summary, trouble));
        lines.extend(self.by_end("failed", &summary.failed_hosts));
        lines.extend(self.by_end("stopped", &summary.stopped_hosts));
        lines.extend(self.skips());
        lines.extend(logs.map(failure::log_line));
        lines.extend(
            summary
                .retry
                .iter()
                .map(|retry| failure::field("retry", retry)),
        );
        lines.join("\n")
    }

    fn headline(&self, summary: &Summary, trouble: Option<&str>) -> String {
        let (hosts, time) = (count(summary.hosts, "host"), duration(summary.seconds));
        let verb = if summary.dry_run {
            "would change"
        } else {
            "changed"
        };
        let changes = format!("{} {verb}", count(summary.changed, "step"));
        if let Some(word) = trouble {
            let ends = [
                (summary.failed, "failed"),
                (summary.stopped_hosts.len(), "stopped"),
            ];
            let ends = ends.iter().filter(|(number, _)| *number > 0);
            let ends: String = ends
                .map(|(number, end)| format!(", {number} {end}"))
                .collect();
            let style = if summary.interrupted { YELLOW } else { RED };
            return format!(
                "{} after {time}: {hosts}{ends}; {changes}.",
                paint(style.bold(), word)
            );
        }
        let good = |word| paint(GREEN.bold(), word);
        match summary.changed {
            0 if !self.skipped.is_empty() => {
                format!(
                    "{} on {hosts}, but steps with work to do were skipped.",
                    good("No changes")
                )
            }
            0 => {
                let verb = if summary.hosts == 1 { "is" } else { "are" };
                format!("{}: {hosts} {verb} up to date.", good("Nothing to do"))
            }
            _ if summary.dry_run => format!("{} in {time}: {hosts}; {changes}.", good("Planned")),
            _ => format!("{} in {time}: {hosts}; {changes}.", good("Done")),
        }
    }

    fn by_end(&self, label: &str, names: &[String]) -> Vec<String> {
        let mut groups: BTreeMap<&str, Vec<String>> = BTreeMap::new();
        for host in names {
            let end = self.ends.get(host).map_or("", String::as_str);
            groups.entry(end).or_default().push(host.clone());
        }
        let line = |(end, names): (_, Vec<_>)| failure::field(label, &(hosts::list(&names) + end));
        groups.into_iter().map(line).collect()
    }

    fn skips(&self) -> Vec<String> {
        let mut groups: BTreeMap<_, Vec<&str>> = BTreeMap::new();
        for (reason, steps) in &self.skipped {
            for (step, names) in steps {
                groups
                    .entry((hosts::list(names), reason))
                    .or_default()
                    .push(step);
            }
        }
        let lines = groups.iter().map(|((names, reason), steps)| {
            failure::field(
                "skipped",
                &format!("{} on {names} ({reason})", steps.join(", ")),
            )
        });
        lines.collect()
    }
}

/// One word for a run that did not go to its end.
fn trouble(summary: &Summary) -> Option<&'static str> {
    if summary.interrupted {
        Some("Interrupted")
    } else if summary.failed > 0 || summary.error.is_some() {
        Some("Failed")
    } else {
        (!summary.stopped_hosts.is_empty()).then_some("Stopped")
    }
}
