//! `boot node reboot`.

use super::{App, flags};
use crate::config::Config;
use crate::error::Result;
use crate::ops::apply::Request;
use crate::ops::reboot::reboot;
use crate::steps::reboot::Choice;

/// Drain and reboot the nodes: control planes one at a time, then workers in batches
#[derive(clap::Args)]
#[command(after_help = "Example:\n  boot node reboot --update --if-required --allow reboot")]
pub struct Args {
    /// Only hosts whose distribution asks for a reboot
    #[arg(long)]
    if_required: bool,
    /// Install the operating system's updates first
    #[arg(long)]
    update: bool,
    /// Show what would change, and change nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    fleet: flags::Fleet,
    #[command(flatten)]
    steps: flags::StepFilter,
    #[command(flatten)]
    ssh: flags::Ssh,
}

impl Args {
    pub async fn run(self, app: &App) -> Result<()> {
        let (config, env) = (Config::load(&app.folder)?, app.env(&self.ssh)?);
        let request = self.fleet.narrow(Request {
            dry_run: self.dry_run,
            filter: self.steps.filter(),
            ..Request::default()
        });
        let choice = Choice {
            if_required: self.if_required,
            update: self.update,
        };
        reboot(&env, &config, request, choice).await
    }
}
