//! The scheduler, which decides when each host may do each step, for every command.
//!
//! `run` takes a run from its plans to its end, `drive` takes one host through the phases of
//! a `playbook`, and `window` holds hosts back. All of it acts through the traits of `site`,
//! so `steps::playbooks::simulation` can test it on simulated hosts.

mod drive;
mod playbook;
mod review;
mod run;
mod site;
mod step;
mod window;

pub(crate) use drive::Options;
pub(crate) use playbook::{Group, Phase, Playbook};
pub(crate) use run::{run, run_alone};
pub(crate) use site::{Condition, Host, Listed, Proposal, Site};
pub(crate) use step::{Bracket, Definition, Due, Impact, to_run};
