//! `boot cluster adopt`.

use std::path::PathBuf;

use super::App;
use super::flags::Ssh;
use crate::config::{Host, Target};
use crate::error::Result;
use crate::ops::adopt::adopt;

/// Write a cluster folder for a running cluster of kubeadm or Kubespray; nothing restarts
#[derive(clap::Args)]
#[command(after_help = "Example:\n  boot cluster adopt prod --target ops@cp1.example.com")]
pub struct Args {
    /// The new cluster folder [default: that of -C]
    pub dir: Option<PathBuf>,
    /// A control plane; repeat it for any node that its name and addresses do not lead to
    #[arg(long, short, required = true, value_name = "[USER@]HOST[:PORT]")]
    target: Vec<Target>,
    /// Show what would be written, and write nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    ssh: Ssh,
}

impl Args {
    pub async fn run(self, app: &App) -> Result<()> {
        // The flags go into each host's entry, so that later commands need none.
        let login = |target: Target| Host {
            target: Target {
                user: target.user.or(self.ssh.user.clone()),
                port: target.port.or(self.ssh.port),
                ..target
            },
            identity: self.ssh.identity.clone(),
            bastion: self.ssh.bastion.clone(),
            ..Host::default()
        };
        let targets: Vec<Host> = self.target.into_iter().map(login).collect();
        adopt(&app.env(&self.ssh)?, &targets, self.dry_run).await?;
        if !self.dry_run && app.tally.summary().failed == 0 {
            let path = app.folder.cluster_toml();
            app.notice(format!(
                "adopted; read {}, then run `boot plan` there",
                path.display()
            ));
        }
        Ok(())
    }
}
