//! `boot addon`.

use serde_json::json;

use super::{App, flags};
use crate::config::Config;
use crate::error::Result;
use crate::ops::addon_list;
use crate::ui::table;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show which add-ons the folder wants, and which the cluster has
    #[command(after_help = "Example:\n  boot addon list")]
    List {
        #[command(flatten)]
        ssh: flags::Ssh,
    },
}

impl Command {
    pub async fn run(self, app: &App) -> Result<()> {
        let Self::List { ssh } = self;
        let (config, env) = (Config::load(&app.folder)?, app.env(&ssh)?);
        let addons = env
            .unless_interrupted(addon_list::list(&env, &config))
            .await?;
        let cell = |present: Option<bool>, version: &Option<String>| match present {
            Some(true) => version.clone().unwrap_or("yes".to_owned()),
            Some(false) => "no".to_owned(),
            None => "unknown".to_owned(),
        };
        let rows: Vec<Vec<String>> = (addons.iter())
            .map(|row| {
                vec![
                    row.name.clone(),
                    cell(Some(row.wanted), &row.wanted_version),
                    cell(row.applied, &row.applied_version),
                ]
            })
            .collect();
        app.show(
            "addons",
            &json!({ "addons": addons }),
            &table(&["ADD-ON", "WANTED", "APPLIED"], &rows),
        );
        Ok(())
    }
}
