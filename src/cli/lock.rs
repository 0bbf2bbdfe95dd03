//! `boot lock`.

use serde_json::json;

use super::{App, flags};
use crate::config::Config;
use crate::error::Result;
use crate::ops::lock_update;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Pin the newest patch of Kubernetes, and this release's runtime and add-ons
    #[command(after_help = "Example:\n  boot lock update && boot plan")]
    Update {
        /// Show what would move, and write nothing
        #[arg(long)]
        dry_run: bool,
        #[command(flatten)]
        ssh: flags::Ssh,
    },
}

impl Command {
    pub async fn run(self, app: &App) -> Result<()> {
        let Self::Update { dry_run, ssh } = self;
        let (config, env) = (Config::load(&app.folder)?, app.env(&ssh)?);
        let moved = env
            .unless_interrupted(lock_update::update(&env, &config, dry_run))
            .await?;
        if moved.is_empty() {
            app.notice("every pinned version is the newest already");
        }
        for [name, from, to] in moved {
            app.show(
                "pin",
                &json!({ "name": name, "from": from, "to": to }),
                &format!("{name}: {from} -> {to}"),
            );
        }
        Ok(())
    }
}
