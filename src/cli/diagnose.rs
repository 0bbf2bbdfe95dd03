//! `boot diagnose`.

use std::path::PathBuf;

use super::app::App;
use super::{flags, status};
use crate::config::Config;
use crate::error::Result;
use crate::host::health::Finding;
use crate::ops::health;
use crate::ui::count;

/// Say what is wrong, with the evidence and the fix, causes first; works with the API down
#[derive(clap::Args)]
#[command(after_help = "Example:\n  boot diagnose --archive report.tar.gz")]
pub struct Args {
    /// Exit with 3 if there is a problem
    #[arg(long)]
    check: bool,
    /// Also write logs and settings, without secrets, to this file for a bug report
    #[arg(long, value_name = "FILE")]
    archive: Option<PathBuf>,
    #[command(flatten)]
    ssh: flags::Ssh,
}

impl Args {
    pub async fn run(self, app: &App) -> Result<()> {
        let (config, env) = (Config::load(&app.folder)?, app.env(&self.ssh)?);
        let report = env
            .unless_interrupted(health::diagnose(&env, &config, self.archive.as_deref()))
            .await?;
        let mut parts = Vec::from_iter(report.findings.iter().map(text));
        if !report.findings.iter().any(Finding::is_problem) {
            parts.push(format!(
                "No problems on {}.",
                count(report.nodes.len(), "node")
            ));
        }
        app.show("diagnosis", &report, &parts.join("\n\n"));
        if let Some(path) = self.archive {
            app.notice(format!(
                "wrote {}; it has names and addresses, so read it before you share it",
                path.display()
            ));
        }
        status::conclude(app, &report, self.check);
        Ok(())
    }
}

fn text(finding: &Finding) -> String {
    let evidence = finding
        .evidence
        .iter()
        .map(|line| format!("\n  evidence: {line}"));
    format!(
        "{}{}\n  fix: {}",
        status::headline(finding),
        String::from_iter(evidence),
        finding.fix
    )
}
