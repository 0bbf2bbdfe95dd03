//! `boot security` and `boot secrets`.

use super::app::App;
use super::flags;
use crate::config::Config;
use crate::error::Result;
use crate::ops::{rotate, security};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Check the live hosts, and name each finding with the key that mends it
    #[command(after_help = "Example:\n  boot security report --check")]
    Report {
        /// Exit with 3 if there is a finding
        #[arg(long)]
        check: bool,
        #[command(flatten)]
        ssh: flags::Ssh,
    },
}

#[derive(clap::Subcommand)]
pub enum Secrets {
    /// Replace the key that encrypts Secrets, and write each Secret again
    #[command(after_help = "Example:\n  boot secrets rotate-key --allow rotate")]
    RotateKey(flags::Rotation),
}

impl Command {
    pub async fn run(self, app: &App) -> Result<()> {
        let Self::Report { check, ssh } = self;
        let (config, env) = (Config::load(&app.folder)?, app.env(&ssh)?);
        let findings = env
            .unless_interrupted(security::report(&env, &config))
            .await?;
        for own in &findings {
            let id = own.id.map_or(String::new(), |id| format!(" [CIS {id}]"));
            let hosts = if own.hosts.is_empty() {
                String::new()
            } else {
                format!("\n  on: {}", own.hosts.join(", "))
            };
            let kind = if own.advice { "advice" } else { "finding" };
            app.show(
                "finding",
                own,
                &format!("{kind}: {}{id}{hosts}\n  fix: {}", own.message, own.fix),
            );
        }
        let count = findings.iter().filter(|own| !own.advice).count();
        app.notice(format!(
            "{}. This checks part of the CIS benchmark, and is no certification",
            crate::ui::count(count, "finding")
        ));
        app.found_something(check && count > 0);
        Ok(())
    }
}

impl Secrets {
    pub async fn run(self, app: &App) -> Result<()> {
        let Self::RotateKey(flags) = self;
        let (config, env) = (Config::load(&app.folder)?, app.env(&flags.ssh)?);
        rotate::secrets_key(&env, &config, flags.request()).await
    }
}
