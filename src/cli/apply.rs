//! `boot plan` and `boot apply`.

use super::{App, flags};
use crate::config::Config;
use crate::error::Result;
use crate::ops::apply::apply;

/// Show what `apply` would change, and change nothing
#[derive(clap::Args)]
#[command(after_help = "Example:\n  boot plan --check --limit worker")]
pub struct Plan {
    /// Exit with 3 if anything would change
    #[arg(long)]
    check: bool,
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
        if self.check {
            app.treat_changes_as_drift();
        }
        self.shared.run(app, true).await
    }
}

impl Apply {
    pub async fn run(self, app: &App) -> Result<()> {
        self.shared.run(app, self.dry_run).await
    }
}

impl Shared {
    async fn run(self, app: &App, dry_run: bool) -> Result<()> {
        let config = Config::load(&app.folder)?;
        app.retry_with_limit();
        apply(
            &app.env(&self.ssh)?,
            &config,
            &self.fleet.narrow(self.steps.request(dry_run)),
        )
        .await
    }
}
