//! The rules that a plan must meet before any of it runs. They are pure functions.

use super::playbook::Playbook;
use super::site::Condition;
use super::step::{Definition, Due, Impact, to_run};
use crate::engine::Filter;
use crate::error::{Error, Result};

/// Gives a host's plan its final impacts, and drops a drain that nothing needs.
pub(super) fn settle<'a>(mut plan: Vec<Due<'a>>, condition: Condition) -> Vec<Due<'a>> {
    if !condition.member {
        plan.iter_mut().for_each(|due| due.impact = Impact::None);
    }
    let needs_drain = |due: &Due| due.impact == Impact::Drain && due.step.bracket.is_none();
    if !condition.drained && !to_run(&plan).any(needs_drain) {
        plan.retain(|due| due.step.bracket.is_none());
    }
    plan
}

/// Refuses `--only` and `--skip` that would drain or destroy without a step that makes it safe.
pub(super) fn check_filter(playbook: &Playbook, filter: &Filter, impact: Impact) -> Result<()> {
    let left_out = |step: &&Definition| step.required && !filter.allows(step.name());
    match playbook.definitions().find(left_out) {
        Some(step) if playbook.asks_in_its_own_name(impact) => Err(Error::usage(format!(
            "--only or --skip leaves out {}, which this {} cannot do without",
            step.name(),
            playbook.consent
        ))
        .with_hint("run without them, or choose only steps that disrupt nothing")),
        _ => Ok(()),
    }
}
