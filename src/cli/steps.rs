//! `boot steps`.

use serde_json::{Value, json};

use super::App;
use crate::config::user_steps;
use crate::error::Result;
use crate::steps::Playbooks;
use crate::ui::table;

/// List each playbook's steps in order, with your own in their places
#[derive(clap::Args)]
#[command(after_help = "Example:\n  boot steps --output json")]
pub struct Args {}

impl Args {
    pub fn run(self, app: &App) -> Result<()> {
        for playbook in Playbooks::load(&user_steps::load(&app.folder)?)?.all() {
            let rows: Vec<Vec<String>> = (playbook.stages.iter())
                .flat_map(|stage| {
                    stage.steps.iter().map(|step| {
                        [step.name(), &stage.name, step.about()]
                            .map(str::to_owned)
                            .into()
                    })
                })
                .collect();
            let steps: Vec<Value> = rows
                .iter()
                .map(|row| json!({ "step": row[0], "stage": row[1], "about": row[2] }))
                .collect();
            let text = format!(
                "{}: {}\n{}\n",
                playbook.name,
                playbook.about,
                table(&["STEP", "STAGE", "WHAT IT DOES"], &rows)
            );
            app.show(
                "playbook",
                &json!({ "playbook": playbook.name, "steps": steps }),
                &text,
            );
        }
        Ok(())
    }
}
