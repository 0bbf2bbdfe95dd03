//! `boot steps`.

use serde_json::{Value, json};

use super::App;
use crate::engine::Definition;
use crate::engine::schedule::Phase;
use crate::error::Result;
use crate::steps::{Playbooks, playbooks};
use crate::ui::table;

/// List each playbook's steps in order, with your own in their places
#[derive(clap::Args)]
#[command(after_help = "Example:\n  boot steps --output json")]
pub struct Args {}

impl Args {
    pub fn run(self, app: &App) -> Result<()> {
        let apply = playbooks::apply(&app.folder)?;
        for (view, group) in Playbooks::of(&apply)
            .all()
            .into_iter()
            .zip(Playbooks::GROUPS)
        {
            let stages =
                (view.stages.iter()).flat_map(|stage| stage.steps.iter().map(|_| &*stage.name));
            let rows = rows(apply.phases_of(group)).zip(stages);
            show(app, &view.name, &view.about, rows.collect());
        }
        for playbook in playbooks::others()? {
            let rows = rows(playbook.phases.iter()).map(|row| (row, row.0));
            show(app, &playbook.name, &playbook.about, rows.collect());
        }
        Ok(())
    }
}

/// A phase's name, and one of its steps.
type Row<'a> = (&'a str, &'a Definition);

fn rows<'a>(phases: impl Iterator<Item = &'a Phase>) -> impl Iterator<Item = Row<'a>> {
    phases.flat_map(|phase| phase.definitions().map(|step| (&*phase.name, step)))
}

/// Each row comes with its stage, which only the JSON has.
fn show(app: &App, name: &str, about: &str, rows: Vec<(Row, &str)>) {
    let (mut cells, mut steps): (Vec<Vec<String>>, Vec<Value>) = Default::default();
    for ((phase, own), stage) in rows {
        let (step, impact, about) = (own.name(), own.impact.name(), own.step.about());
        cells.push([step, phase, impact, about].map(str::to_owned).into());
        steps.push(json!({ "step": step, "stage": stage, "phase": phase, "impact": impact, "about": about }));
    }
    let table = table(&["STEP", "PHASE", "IMPACT", "WHAT IT DOES"], &cells);
    let data = json!({ "playbook": name, "steps": steps });
    app.show("playbook", &data, &format!("{name}: {about}\n{table}\n"));
}
