//! `boot plan` and `boot apply`.

use super::{App, flags};
use crate::config::Config;
use crate::error::Result;
use crate::ops::apply::{apply, plan_without_commands};
use crate::steps::changes_only_the_folder;

/// Show what `apply` would change, and change nothing
#[derive(clap::Args)]
#[command(after_help = "Example:\n  boot plan --check --limit worker")]
pub struct Plan {
    /// Exit with 3 if a host or the cluster would change
    #[arg(long)]
    check: bool,
    /// Run none of the folder's commands, here or on the hosts, as for a pull request
    #[arg(long)]
    no_exec: bool,
    #[command(flatten)]
    shared: Shared,
}

/// Make the hosts and the cluster match cluster.toml
#[derive(clap::Args)]
#[command(after_help = "Example:\n  boot apply --limit 'w*' --max-failures 3")]
pub struct Apply {
    /// The same as `boot plan`
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    shared: Shared,
}

#[derive(clap::Args)]
struct Shared {
    #[command(flatten)]
    fleet: flags::Fleet,
    #[command(flatten)]
    steps: flags::Steps,
    #[command(flatten)]
    ssh: flags::Ssh,
}

impl Plan {
    pub async fn run(self, app: &App) -> Result<()> {
        self.shared.run(app, true, self.no_exec).await?;
        let drifted = app
            .tally
            .planned_steps()
            .iter()
            .any(|step| !changes_only_the_folder(step));
        app.found_something(self.check && drifted);
        Ok(())
    }
}

impl Apply {
    pub async fn run(self, app: &App) -> Result<()> {
        self.shared.run(app, self.dry_run, false).await
    }
}

impl Shared {
    async fn run(self, app: &App, dry_run: bool, no_exec: bool) -> Result<()> {
        let config = Config::load(&app.folder)?;
        app.retry_with_limit();
        let (env, request) = (
            app.env(&self.ssh)?,
            self.fleet.narrow(self.steps.request(dry_run)),
        );
        match no_exec {
            true => plan_without_commands(&env, &config, &request).await,
            false => app.with_next_steps(apply(&env, &config, &request)).await,
        }
    }
}
