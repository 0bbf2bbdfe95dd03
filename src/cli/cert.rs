//! `boot cert`.

use super::{App, flags};
use crate::config::Config;
use crate::error::Result;
use crate::ops::apply::Request;
use crate::ops::cert::{self, Expiry};
use crate::ops::rotate;
use crate::pki::Rotation;

#[derive(clap::Subcommand)]
pub enum Command {
    /// List when each certificate expires
    #[command(after_help = "Example:\n  boot cert status --limit control-plane")]
    Status {
        /// Only these hosts: names, globs, roles, pools or KEY=VALUE labels; `!NAME` leaves one out
        #[arg(long, short, value_name = "HOSTS")]
        limit: Vec<String>,
        #[command(flatten)]
        ssh: flags::Ssh,
    },
    /// Renew the certificates now, expired ones too, and restart what uses them
    #[command(after_help = "Example:\n  boot cert renew --allow restart")]
    Renew {
        /// Show what would change, and change nothing
        #[arg(long)]
        dry_run: bool,
        #[command(flatten)]
        fleet: flags::Fleet,
        #[command(flatten)]
        steps: flags::StepFilter,
        #[command(flatten)]
        ssh: flags::Ssh,
    },
    /// Replace the CAs and the service-account key of the running cluster
    #[command(after_help = "Example:\n  boot cert rotate --keep-old --allow rotate")]
    Rotate {
        /// Only these: cluster, etcd, front-proxy, kubelet, service-account
        #[arg(long, value_name = "NAMES", value_delimiter = ',', value_parser = ca_name)]
        ca: Vec<&'static str>,
        /// Stop while the old ones are still trusted, so that outside clients can move
        #[arg(long)]
        keep_old: bool,
        #[command(flatten)]
        flags: flags::Rotation,
    },
}

fn ca_name(word: &str) -> Result<&'static str, String> {
    let names = Rotation::NAMES.map(|own| own.0);
    let found = names
        .into_iter()
        .find(|name| name.eq_ignore_ascii_case(word.trim()));
    found.ok_or_else(|| format!("the names are {}", names.join(", ")))
}

impl Command {
    pub async fn run(self, app: &App) -> Result<()> {
        let config = Config::load(&app.folder)?;
        match self {
            Self::Status { limit, ssh } => {
                let env = app.env(&ssh)?;
                let all = cert::status(&env, &config, &limit);
                show(app, &env.unless_interrupted(all).await?);
                Ok(())
            }
            Self::Rotate {
                ca,
                keep_old,
                flags,
            } => {
                let (env, dry_run) = (app.env(&flags.ssh)?, flags.dry_run);
                rotate::cas(&env, &config, flags.request(), ca, keep_old).await?;
                if !dry_run && app.is_whole() {
                    app.notice(match keep_old {
                        true => "the old keys still work; commit boot.lock, give outside clients new credentials, then run `boot cert rotate` again",
                        false => "the old keys no longer work; commit boot.lock, and take a new backup",
                    });
                }
                Ok(())
            }
            Self::Renew {
                dry_run,
                fleet,
                steps,
                ssh,
            } => {
                let request = fleet.narrow(Request {
                    dry_run,
                    filter: steps.filter(),
                    ..Request::default()
                });
                app.retry_with_limit();
                cert::renew(&app.env(&ssh)?, &config, request).await
            }
        }
    }
}

fn show(app: &App, all: &[Expiry]) {
    let host = |row: &Expiry| row.host.clone().unwrap_or("(folder)".to_owned());
    let width = all.iter().map(|row| host(row).len()).max().unwrap_or(0);
    for row in all {
        let left = match row.days_left {
            ..0 => "expired".to_owned(),
            days => format!("{days} days"),
        };
        let (expires, file) = (&row.expires, &row.file);
        let text = format!("{:width$}  {expires}  {left:>9}  {file}", host(row));
        app.show("certificate", row, &text);
    }
}
