//! `boot etcd`.

use std::path::PathBuf;

use serde_json::json;

use super::{App, flags};
use crate::config::{Config, Policy};
use crate::error::Result;
use crate::ops::{backup, restore};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Write one checked archive of etcd's data and the cluster's keys
    #[command(after_help = "Example:\n  boot etcd backup ~/prod.tar.gz")]
    Backup {
        /// Where to write. It will hold the cluster's keys, so keep it out of git
        file: PathBuf,
        /// Encrypt to this age or SSH public key, with the `age` program; may be repeated [default: `recipients` in cluster.toml]
        #[arg(long, value_name = "KEY")]
        recipient: Vec<String>,
        #[command(flatten)]
        ssh: flags::Ssh,
    },
    /// Take the cluster back to an archive, on its own control planes or on blank ones
    #[command(after_help = "Example:\n  boot etcd restore ~/prod.tar.gz --dry-run")]
    Restore {
        /// An archive of `boot etcd backup`, or one from backups/
        file: PathBuf,
        /// The private key for an encrypted archive
        #[arg(long, value_name = "FILE")]
        age_identity: Option<PathBuf>,
        /// Check the archive, show what would change, and change nothing
        #[arg(long)]
        dry_run: bool,
        #[command(flatten)]
        steps: flags::StepFilter,
        #[command(flatten)]
        ssh: flags::Ssh,
    },
}

impl Command {
    pub async fn run(self, app: &App) -> Result<()> {
        let config = Config::load(&app.folder)?;
        match self {
            Self::Backup {
                file,
                recipient,
                ssh,
            } => {
                let env = app.env(&ssh)?;
                let recipient = match recipient.is_empty() {
                    true => Policy::load(&app.folder)?.keys.recipients,
                    false => recipient,
                };
                let about = env
                    .unless_interrupted(backup::backup(&env, &config, &file, &recipient))
                    .await?;
                let (file, revision) = (file.display().to_string(), about.revision);
                let text = format!(
                    "saved `{}` at revision {revision} in {file}",
                    about.cluster_name
                );
                let data = json!({ "file": file, "revision": revision, "encrypted": !recipient.is_empty() });
                app.show("backup", &data, &text);
                Ok(())
            }
            Self::Restore {
                file,
                age_identity,
                dry_run,
                steps,
                ssh,
            } => {
                let (env, archive) = (app.env(&ssh)?, (&*file, age_identity.as_deref()));
                restore::restore_with(&env, &config, archive, dry_run, &steps.filter()).await
            }
        }
    }
}
