//! What the scheduler knows of a step. It knows none by name.

use crate::config::StatedImpact;
use crate::engine::head_start::Traffic;
use crate::engine::{Context, Resource, Step};
use crate::error::Result;
use crate::event::{Change, PlannedStep};

/// What a change costs a host that already serves. Consent, pace, snapshots and health checks
/// follow from this alone.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Impact {
    #[default]
    None,
    /// A unit restarts, and pods keep running.
    Reload,
    /// The kubelet or a static pod restarts with new settings.
    Restart,
    /// The node's pods must leave first.
    Drain,
    /// A node or data is lost.
    Destroy,
}

impl Impact {
    pub fn name(self) -> &'static str {
        match self {
            Self::None => "none",
            Self::Reload => "reload",
            Self::Restart => "restart",
            Self::Drain => "drain",
            Self::Destroy => "destroy",
        }
    }

    pub fn needs_consent(self) -> bool {
        self >= Self::Restart
    }

    /// Whether the host must wait for a place in the window. What destroys is not meant to keep
    /// the cluster serving, so its playbook alone gives the order.
    pub fn is_paced(self) -> bool {
        (Self::Reload..=Self::Drain).contains(&self)
    }
}

impl From<StatedImpact> for Impact {
    fn from(stated: StatedImpact) -> Self {
        match stated {
            StatedImpact::None => Self::None,
            StatedImpact::Reload => Self::Reload,
            StatedImpact::Restart => Self::Restart,
            StatedImpact::Drain => Self::Drain,
        }
    }
}

/// The two steps around a drained change. They run only if a step between them needs it, or if an
/// earlier run left the node drained.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Bracket {
    Drain,
    Uncordon,
}

/// A step, with all that decides when it may run.
#[derive(Clone)]
pub(crate) struct Definition {
    pub step: Step,
    /// The planner raises it for a step that restarts a unit, or writes a file with an impact.
    pub impact: Impact,
    /// Where this is false, the step's own impact does not apply.
    pub impact_if: fn(&Context) -> bool,
    pub bracket: Option<Bracket>,
    /// `--only` and `--skip` may not leave it out of a run that drains or destroys.
    pub required: bool,
    /// It moves many bytes, so on a new cluster it lets the first control plane go first.
    pub heavy: bool,
    /// Once the first control plane has done it, the other hosts may do this much.
    pub opens: Option<Traffic>,
    /// It is one of the ways for a host other than the founder to become a member.
    pub joins: bool,
}

impl Definition {
    pub const fn new(
        name: &'static str,
        about: &'static str,
        declare: fn(&Context) -> Result<Vec<Resource>>,
    ) -> Self {
        Self::of(Step::new(name, about, declare))
    }

    pub const fn of(step: Step) -> Self {
        Self {
            step,
            impact: Impact::None,
            impact_if: |_| true,
            bracket: None,
            required: false,
            heavy: false,
            opens: None,
            joins: false,
        }
    }

    /// A step whose work its command hands over as an `Act`, since it concerns several hosts, or
    /// one that is gone.
    pub const fn act(name: &'static str, about: &'static str) -> Self {
        Self::new(name, about, |_| Ok(Vec::new()))
    }

    pub const fn impact(mut self, impact: Impact) -> Self {
        self.impact = impact;
        self
    }

    pub const fn impact_if(mut self, impact: Impact, test: fn(&Context) -> bool) -> Self {
        self.impact_if = test;
        self.impact(impact)
    }

    pub const fn bracket(mut self, bracket: Bracket) -> Self {
        self.bracket = Some(bracket);
        self.impact(Impact::Drain).required()
    }

    pub const fn required(mut self) -> Self {
        self.required = true;
        self
    }

    pub const fn heavy(mut self) -> Self {
        self.heavy = true;
        self
    }

    pub const fn opens(mut self, traffic: Traffic) -> Self {
        self.opens = Some(traffic);
        self
    }

    pub const fn joins(mut self) -> Self {
        self.joins = true;
        self
    }

    pub fn name(&self) -> &str {
        self.step.name()
    }
}

/// A step that has work to do on one host.
#[derive(Clone)]
pub(crate) struct Due<'a> {
    pub step: &'a Definition,
    pub impact: Impact,
    pub changes: Vec<Change>,
    /// Those that are not right yet.
    pub resources: Vec<Resource>,
    /// Left out by `--only` or `--skip`.
    pub skipped: bool,
}

pub(crate) fn to_run<'a, 'b>(plan: &'b [Due<'a>]) -> impl Iterator<Item = &'b Due<'a>> {
    plan.iter().filter(|due| !due.skipped)
}

/// The greatest impact among the steps that will run.
pub(crate) fn impact_of(plan: &[Due]) -> Impact {
    let impacts = to_run(plan).map(|due| due.impact);
    impacts.max().unwrap_or_default()
}

pub(crate) fn shown(plan: &[Due]) -> Vec<PlannedStep> {
    let shown = to_run(plan).map(|due| PlannedStep {
        step: due.step.name().to_owned(),
        changes: due.changes.clone(),
    });
    shown.collect()
}
