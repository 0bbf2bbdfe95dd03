//! The built-in playbooks, with the user's own steps in their places.

use super::{adopted, reboot, removal, restore};
use crate::config::user_steps::{self, Place, UserStep};
use crate::config::{Folder, StatedImpact};
use crate::engine::schedule::{Bracket, Group, Phase, Playbook};
use crate::engine::{Definition, Impact, Step, unknown_step};
use crate::error::{Error, Result};

const SHARED: &str = include_str!("../../playbooks/shared.toml");

macro_rules! built_in {
    ($name:literal, $steps:expr) => {
        Playbook::parse(
            $name,
            include_str!(concat!("../../playbooks/", $name, ".toml")),
            SHARED,
            $steps,
        )
    };
}

pub(crate) fn apply(folder: &Folder) -> Result<Playbook> {
    apply_with(&user_steps::load_with_impacts(folder)?)
}

pub(super) fn apply_with(own: &[(UserStep, Option<StatedImpact>)]) -> Result<Playbook> {
    let mut playbook = built_in!("apply", &super::all())?;
    for (step, impact) in own {
        let (name, file) = (&step.name, step.file.display());
        insert(&mut playbook, step, *impact)
            .map_err(|error| error.within(format!("cannot place the step `{name}` of {file}")))?;
    }
    Ok(playbook)
}

pub(crate) fn renew() -> Result<Playbook> {
    built_in!("renew", &super::all())
}

pub(crate) fn reboot(choice: reboot::Choice) -> Result<Playbook> {
    built_in!("reboot", &[super::all(), reboot::steps(choice)].concat())
}

pub(crate) fn rotate_key() -> Result<Playbook> {
    built_in!("rotate-key", &super::all())
}

pub(crate) fn rotate_cas(keep_old: bool) -> Result<Playbook> {
    let mut playbook = built_in!("rotate-cas", &super::all())?;
    playbook
        .phases
        .retain(|phase| !(keep_old && phase.name == "drop"));
    Ok(playbook)
}

pub(crate) fn adopt() -> Result<Playbook> {
    built_in!("adopt", adopted::STEPS)
}

pub(crate) fn remove() -> Result<Playbook> {
    built_in!("remove", removal::STEPS)
}

pub(crate) fn reset_node() -> Result<Playbook> {
    built_in!("reset-node", removal::STEPS)
}

pub(crate) fn reset_cluster() -> Result<Playbook> {
    built_in!("reset-cluster", removal::STEPS)
}

pub(crate) fn restore() -> Result<Playbook> {
    built_in!("restore", &[restore::STEPS, removal::STEPS].concat())
}

pub(crate) fn restore_prepare() -> Result<Playbook> {
    built_in!("restore-prepare", &super::all())
}

/// Every playbook but that of `apply`.
pub(crate) fn others() -> Result<Vec<Playbook>> {
    let reboot = reboot(reboot::Choice::default());
    let all = [
        renew(),
        reboot,
        rotate_key(),
        rotate_cas(false),
        remove(),
        reset_node(),
        reset_cluster(),
        restore(),
        restore_prepare(),
        adopt(),
    ];
    all.into_iter().collect()
}

/// Puts a user's step beside the one it names, in each phase that has that one.
fn insert(playbook: &mut Playbook, step: &UserStep, stated: Option<StatedImpact>) -> Result<()> {
    let (Place::Before(anchor) | Place::After(anchor)) = &step.place;
    let names = playbook.step_names();
    if names.contains(&step.name.as_str()) {
        return Err(Error::usage("another step has that name"));
    }
    if !names.contains(&anchor.as_str()) {
        return Err(unknown_step(anchor, names));
    }
    // A host that --limit leaves out runs none of the user's steps.
    let phases = playbook.phases.iter_mut();
    for phase in phases.filter(|phase| phase.hosts != [Group::OtherControlPlane]) {
        let has_anchor = |own: &Definition| own.name() == anchor;
        let Some(batch) = phase
            .steps
            .iter_mut()
            .find(|batch| batch.iter().any(has_anchor))
        else {
            continue;
        };
        let mut at = batch.iter().take_while(|own| !has_anchor(own)).count();
        let impact = stated.map_or_else(|| implied(&step.place, &batch[at]), Impact::from);
        if let Place::After(_) = step.place {
            // Steps that follow the same one keep the order in which they were written.
            let follows = |own: &&Definition| matches!(&own.step, Step::User(user) if matches!(user.place, Place::After(_)));
            at += 1 + batch[at + 1..].iter().take_while(follows).count();
        }
        batch.insert(
            at,
            Definition::of(Step::User(Box::new(step.clone()))).impact(impact),
        );
        check_place(phase, &step.name, impact)?;
    }
    Ok(())
}

/// A step that is placed just inside a drain, or beside another that needs one, needs it too.
fn implied(place: &Place, anchor: &Definition) -> Impact {
    match (place, anchor.bracket, &anchor.step) {
        (Place::After(_), Some(Bracket::Drain), _) => Impact::Drain,
        (Place::Before(_), Some(Bracket::Uncordon), _) => Impact::Drain,
        (_, _, Step::User(_)) if anchor.impact == Impact::Drain => Impact::Drain,
        _ => Impact::None,
    }
}

/// Elsewhere, hosts wait for each other, and could not do so one at a time.
fn check_place(phase: &Phase, name: &str, impact: Impact) -> Result<()> {
    let earlier = phase.definitions().take_while(|own| own.name() != name);
    let drained = earlier.filter_map(|own| own.bracket).last() == Some(Bracket::Drain);
    // Nothing has an impact on a host that is joining.
    if impact == Impact::None || drained || phase.hosts == [Group::JoiningControlPlane] {
        return Ok(());
    }
    Err(Error::usage("a step with an impact must come between node.drain and node.uncordon")
        .with_hint("name one of the steps that `boot steps` lists there, such as after = \"files.upload\""))
}

#[cfg(test)]
mod simulation;
#[cfg(test)]
mod tests;
