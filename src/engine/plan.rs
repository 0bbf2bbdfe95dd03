//! The planner: a pure function from declared resources and a host's state to what must be done.

use super::compare::Comparison;
use super::{Context, Filter, Problem, Resource, Stage, Step};
use crate::config::Lock;
use crate::error::Result;
use crate::event::{Change, PlannedStep};
use crate::host::{Observed, Queries};

/// What should be true of one host, step by step.
#[derive(Clone, Default)]
pub struct Declared {
    pub steps: Vec<StepPlan>,
}

#[derive(Clone)]
pub struct StepPlan {
    pub stage: String,
    pub step: String,
    /// Once planned, only those that are not right yet.
    pub resources: Vec<Resource>,
    pub changes: Vec<Change>,
    /// Left out by `--only` or `--skip`.
    pub filtered: bool,
}

#[derive(Clone, Default)]
pub struct Plan {
    /// The steps that have something to do, in order.
    pub steps: Vec<StepPlan>,
    pub problems: Vec<Problem>,
}

impl StepPlan {
    pub(super) fn declare(
        stage: &str,
        step: &Step,
        context: &Context,
        filter: &Filter,
    ) -> Result<Self> {
        let (name, resources) = (step.name(), step.declare(context));
        Ok(Self {
            stage: stage.to_owned(),
            step: name.to_owned(),
            resources: resources.map_err(|error| error.within(format!("cannot plan {name}")))?,
            changes: Vec::new(),
            filtered: !filter.allows(name),
        })
    }
}

impl Declared {
    pub fn new(stages: &[Stage], context: &Context, filter: &Filter) -> Result<Self> {
        let mut steps = Vec::new();
        for stage in stages {
            for step in &stage.steps {
                steps.push(StepPlan::declare(&stage.name, step, context, filter)?);
            }
        }
        Ok(Self { steps })
    }

    pub fn queries(&self) -> Queries {
        let mut queries = Queries::default();
        let resources = self.steps.iter().flat_map(|step| &step.resources);
        resources.for_each(|resource| resource.ask(&mut queries));
        queries
    }

    pub fn plan(self, seen: &Observed, lock: &Lock) -> Plan {
        let mut plan = Plan::default();
        let mut comparison = Comparison::new(seen, lock);
        for mut step in self.steps {
            // A step that will not run must not cause a restart in one that will.
            let mut apart = Comparison::new(seen, lock);
            let comparison = if step.filtered {
                &mut apart
            } else {
                &mut comparison
            };
            step.resources.retain_mut(|resource| {
                if let Resource::Problem(problem) = resource {
                    let absent = problem.unless.as_ref().is_some_and(|c| seen.has_passed(c));
                    plan.problems
                        .extend((!absent && !step.filtered).then(|| problem.clone()));
                }
                let changes = comparison.changes(resource);
                let needed = !changes.is_empty();
                step.changes.extend(changes);
                needed
            });
            if !step.resources.is_empty() {
                plan.steps.push(step);
            }
        }
        plan
    }
}

impl Plan {
    pub fn to_run(&self) -> impl Iterator<Item = &StepPlan> {
        self.steps.iter().filter(|step| !step.filtered)
    }

    pub fn shown(&self) -> Vec<PlannedStep> {
        let shown = self.to_run().map(|step| PlannedStep {
            step: step.step.clone(),
            changes: step.changes.clone(),
        });
        shown.collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::{File, Unit, UnitGoal};
    use crate::host::{FileState, UnitState};
    use crate::local::sha256;

    fn declared(file: File, skip_file: bool) -> Declared {
        let step = |name: &str, resource: Resource, filtered| StepPlan {
            stage: "prepare".into(),
            step: name.into(),
            resources: vec![resource],
            changes: Vec::new(),
            filtered,
        };
        let steps = vec![
            step("configure", file.restarts("app").into(), skip_file),
            step("start", Unit::new("app", UnitGoal::Running).into(), false),
        ];
        Declared { steps }
    }

    fn host(text: &str, mode: u32) -> Observed {
        let root = ["root".to_owned(), "0".to_owned()];
        let file = FileState {
            sha256: sha256(text),
            mode,
            user: root.clone(),
            group: root,
            text: Some(text.into()),
        };
        let unit = UnitState {
            exists: true,
            active: true,
            enabled: true,
            queued: false,
        };
        Observed {
            files: [("/app".into(), file)].into(),
            units: [("app".into(), unit)].into(),
            ..Observed::default()
        }
    }

    fn changes(declared: Declared, seen: &Observed) -> Vec<Change> {
        let steps = declared.plan(seen, &Lock::default()).shown();
        steps.into_iter().flat_map(|step| step.changes).collect()
    }

    fn summaries(declared: Declared, seen: &Observed) -> Vec<String> {
        changes(declared, seen)
            .into_iter()
            .map(|c| c.summary)
            .collect()
    }

    #[test]
    fn what_is_right_drops_out() {
        assert!(
            changes(
                declared(File::new("/app", "a\n"), false),
                &host("a\n", 0o644)
            )
            .is_empty()
        );
    }

    #[test]
    fn new_content_is_shown_and_restarts_its_unit() {
        let changes = changes(
            declared(File::new("/app", "b\n"), false),
            &host("a\n", 0o644),
        );
        assert!(changes[0].diff.as_ref().unwrap().ends_with("-a\n+b\n"));
        assert_eq!(changes[1].summary, "restart app (its files changed)");
    }

    #[test]
    fn a_wrong_mode_restarts_nothing() {
        assert_eq!(
            summaries(
                declared(File::new("/app", "a\n"), false),
                &host("a\n", 0o666)
            ),
            ["set /app to root:root 0644 (it is root:root 0666)"]
        );
    }

    #[test]
    fn a_skipped_step_restarts_nothing() {
        assert!(
            changes(
                declared(File::new("/app", "b\n"), true),
                &host("a\n", 0o644)
            )
            .is_empty()
        );
    }

    #[test]
    fn a_restart_that_a_killed_run_owed_is_still_done() {
        let mut seen = host("a\n", 0o644);
        seen.owed_restarts.insert("app".into());
        assert_eq!(
            summaries(declared(File::new("/app", "a\n"), false), &seen),
            ["restart app (its files changed)"]
        );
    }

    #[test]
    fn neither_new_nor_old_secrets_are_shown() {
        let new_secret = (File::new("/app", "b\n").secret(), 0o644);
        let old_secret = (File::new("/app", "b\n"), 0o600);
        for (file, mode) in [new_secret, old_secret] {
            let changes = changes(declared(file, false), &host("a\n", mode));
            assert_eq!(changes[0], Change::new("update /app (content not shown)"));
        }
    }
}
