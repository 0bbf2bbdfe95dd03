//! `boot exec` and `boot ssh`.

use std::os::unix::process::CommandExt;
use std::time::Duration;

use super::app::App;
use super::flags;
use crate::config::Config;
use crate::error::{Error, Result};
use crate::ops::exec::{self, Outcome, Request};
use crate::ui::{count, host_list};

/// Run a command as root on many hosts at once
#[derive(clap::Args)]
#[command(after_help = "Example:\n  boot exec --limit workers -- df -h /var/lib")]
pub struct Exec {
    /// Only these hosts: names, globs, roles, pools or KEY=VALUE labels; `!NAME` leaves one out
    #[arg(long, short, value_name = "HOSTS")]
    limit: Vec<String>,
    /// How many hosts at once
    #[arg(long, value_name = "N", default_value_t = flags::PARALLEL, value_parser = flags::at_least_one())]
    parallel: usize,
    /// End the command after this long
    #[arg(long, value_name = "DURATION", value_parser = flags::duration, default_value = "1h")]
    timeout: Duration,
    /// A program and its arguments, which no shell reads; for pipes, use sh -c '...'
    #[arg(last = true, required = true, value_name = "COMMAND")]
    words: Vec<String>,
    #[command(flatten)]
    ssh: flags::Ssh,
}

/// Log in to a host with the folder's login, bastion and host keys
#[derive(clap::Args)]
#[command(after_help = "Example:\n  boot ssh cp1 -- sudo journalctl -fu kubelet")]
pub struct Login {
    /// A host of cluster.toml, or a Node's name
    host: String,
    /// A program and its arguments, in place of a shell
    #[arg(last = true, value_name = "COMMAND")]
    words: Vec<String>,
    #[command(flatten)]
    ssh: flags::Ssh,
}

impl Exec {
    pub async fn run(self, app: &App) -> Result<()> {
        let (config, env) = (Config::load(&app.folder)?, app.env(&self.ssh)?);
        let request = Request {
            limit: self.limit,
            words: self.words,
            parallel: self.parallel,
            timeout: self.timeout,
        };
        let ran = env
            .interrupt
            .run_until_cancelled(exec::exec(&env, &config, &request))
            .await;
        let outcomes = ran.ok_or_else(|| {
            Error::failed("interrupted; the command goes on where it has begun")
        })??;
        for own in &outcomes {
            app.show("exec", own, &text(own));
        }
        let failed = outcomes
            .iter()
            .filter(|own| own.status != Some(0))
            .flat_map(|own| own.hosts.clone());
        let failed: Vec<String> = failed.collect();
        app.count_hosts(
            outcomes.iter().map(|own| own.hosts.len()).sum(),
            failed.clone(),
        );
        match failed.len() {
            0 => Ok(()),
            hosts => Err(Error::failed(format!(
                "the command failed on {}: {}",
                count(hosts, "host"),
                host_list(&failed)
            ))),
        }
    }
}

fn text(outcome: &Outcome) -> String {
    let end = match outcome.status {
        Some(0) => String::new(),
        Some(124) => " (exit 124: timed out)".to_owned(),
        Some(status) => format!(" (exit {status})"),
        None => " (no result)".to_owned(),
    };
    let heading = format!("== {}{end}", host_list(&outcome.hosts));
    let parts =
        [&heading, &outcome.stdout, &outcome.stderr].map(|part| part.trim_end_matches('\n'));
    Vec::from_iter(parts.into_iter().filter(|part| !part.is_empty())).join("\n")
}

impl Login {
    /// On success ssh takes the place of this process, and so gives the exit code.
    pub async fn run(self, app: &App) -> Result<()> {
        let (config, env) = (Config::load(&app.folder)?, app.env(&self.ssh)?);
        let error = exec::ssh(&env, &config, &self.host, &self.words)
            .await?
            .exec();
        Err(Error::failed("cannot run ssh")
            .because(error)
            .with_hint("install the OpenSSH client"))
    }
}
