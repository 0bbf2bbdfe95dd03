//! Collects the hosts' plans, and prints what they share only once.

use std::collections::{BTreeMap, HashMap};
use std::mem;

use super::hosts;
use super::text::{BOLD, CYAN, DIM, GREEN, RED, clean, count, hang, one_line, paint};
use crate::event::PlannedStep;

#[derive(Default)]
pub struct Plans {
    pending: BTreeMap<String, Vec<PlannedStep>>,
    /// Each diff printed so far, and where to find it.
    diffs: HashMap<String, String>,
}

struct Group {
    hosts: Vec<String>,
    steps: Vec<PlannedStep>,
}

impl Plans {
    /// A later stage adds to the host's plan, and a step planned again replaces itself.
    pub fn add(&mut self, host: &str, steps: &[PlannedStep]) {
        let known = self.pending.entry(host.to_owned()).or_default();
        known.retain(|old| steps.iter().all(|new| new.step != old.step));
        known.extend_from_slice(steps);
    }

    /// The plans that have not been printed yet. Quiet leaves out hosts with nothing to do.
    pub fn flush(&mut self, quiet: bool) -> String {
        let (idle, busy): (Vec<_>, Vec<_>) = self
            .take_groups()
            .into_iter()
            .partition(|group| group.steps.is_empty());
        let mut blocks = Vec::new();
        let mut in_full: Vec<&Group> = Vec::new();
        for group in &busy {
            let model = in_full.iter().find(|model| group.resembles(model)).copied();
            blocks.push(self.render(group, model));
            if model.is_none() {
                in_full.push(group);
            }
        }
        for group in idle.iter().filter(|_| !quiet) {
            blocks.push(format!(
                "{}: up to date\n",
                paint(BOLD, hosts::list(&group.hosts))
            ));
        }
        blocks.join("\n")
    }

    fn take_groups(&mut self) -> Vec<Group> {
        let mut plans = Vec::from_iter(mem::take(&mut self.pending));
        plans.sort_by_cached_key(|(host, _)| hosts::order(host));
        let mut groups: Vec<Group> = Vec::new();
        for (host, steps) in plans {
            match groups.iter_mut().find(|group| group.steps == steps) {
                Some(group) => group.hosts.push(host),
                None => groups.push(Group {
                    hosts: vec![host],
                    steps,
                }),
            }
        }
        groups
    }

    /// With a `model`, only the steps that differ from its own.
    fn render(&mut self, group: &Group, model: Option<&Group>) -> String {
        let names = paint(BOLD, hosts::list(&group.hosts));
        let size = count(group.steps.len(), "step");
        let mut lines = vec![match model {
            Some(model) => format!("{names}: {size}, as for {} except", model.name()),
            None => format!("{names}: {size}"),
        }];
        for step in &group.steps {
            if model.is_some_and(|model| model.steps.contains(step)) {
                continue;
            }
            let name = one_line(&step.step);
            lines.push(format!("  {}", paint(BOLD, &name)));
            for change in &step.changes {
                lines.push(format!("    {}", hang(&change.summary, 6)));
                let Some(diff) = &change.diff else { continue };
                if let Some(place) = self.diffs.get(diff) {
                    lines.push(format!(
                        "      {}",
                        paint(DIM, format!("(same diff as {place})"))
                    ));
                } else {
                    lines.extend(clean(diff).lines().map(diff_line));
                    self.diffs
                        .insert(diff.clone(), format!("in {name} on {}", group.name()));
                }
            }
        }
        lines.join("\n") + "\n"
    }
}

impl Group {
    fn name(&self) -> String {
        one_line(&self.hosts[0])
    }

    /// The same steps in the same order, some of them with the same changes.
    fn resembles(&self, other: &Group) -> bool {
        let pairs = || self.steps.iter().zip(&other.steps);
        self.steps.len() == other.steps.len()
            && pairs().all(|(a, b)| a.step == b.step)
            && pairs().any(|(a, b)| a == b)
    }
}

fn diff_line(line: &str) -> String {
    let style = match line.chars().next() {
        Some('+') => GREEN,
        Some('-') => RED,
        Some('@') => CYAN,
        _ => return format!("      {line}").trim_end().to_owned(),
    };
    format!("      {}", paint(style, line))
}
