//! Arguments, and a file per command. The work is in `ops`.

mod addon;
mod adopt;
mod app;
mod apply;
mod bundle;
mod cert;
mod cluster;
mod diagnose;
mod etcd;
mod exec;
mod flags;
mod kubeconfig;
mod lock;
mod node;
mod open_files;
mod reboot;
mod reference;
mod render;
mod security;
mod status;
mod steps;

use std::process::ExitCode;

use clap::error::{ContextKind, ContextValue};
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

use self::app::App;
use self::flags::Global;
use crate::error::{Error, Result};

/// Turns Linux hosts into a standard kubeadm cluster over SSH, and keeps it that way
#[derive(Parser)]
#[command(name = "boot", version, max_term_width = 100)]
#[command(
    after_help = "Example:\n  boot node bootstrap --target ops@cp1.example.com\n  boot node join --target ops@w1.example.com"
)]
struct Cli {
    #[command(flatten)]
    global: Global,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Work on the cluster as a whole
    #[command(subcommand)]
    Cluster(cluster::Command),
    /// Work on one host
    #[command(subcommand)]
    Node(node::Command),
    Plan(apply::Plan),
    Apply(apply::Apply),
    Status(status::Args),
    Diagnose(diagnose::Args),
    Exec(exec::Exec),
    Ssh(exec::Login),
    /// List, renew and rotate certificates
    #[command(subcommand)]
    Cert(cert::Command),
    /// Work on the encryption of Secrets
    #[command(subcommand)]
    Secrets(security::Secrets),
    /// Check the cluster's security
    #[command(subcommand)]
    Security(security::Command),
    Kubeconfig(kubeconfig::Args),
    Render(render::Args),
    Steps(steps::Args),
    /// Back up and restore the cluster's data
    #[command(subcommand)]
    Etcd(etcd::Command),
    /// Inspect add-ons
    #[command(subcommand)]
    Addon(addon::Command),
    /// Work on boot.lock
    #[command(subcommand)]
    Lock(lock::Command),
    /// Prepare for hosts without internet
    #[command(subcommand)]
    Bundle(bundle::Command),
    #[command(flatten)]
    Reference(reference::Command),
}

impl Command {
    async fn run(self, app: &App) -> Result<()> {
        match self {
            Self::Cluster(command) => command.run(app).await,
            Self::Node(command) => command.run(app).await,
            Self::Plan(args) => args.run(app).await,
            Self::Apply(args) => args.run(app).await,
            Self::Status(args) => args.run(app).await,
            Self::Diagnose(args) => args.run(app).await,
            Self::Exec(args) => args.run(app).await,
            Self::Ssh(args) => args.run(app).await,
            Self::Cert(command) => command.run(app).await,
            Self::Secrets(command) => command.run(app).await,
            Self::Security(command) => command.run(app).await,
            Self::Kubeconfig(args) => args.run(app).await,
            Self::Render(args) => args.run(app).await,
            Self::Steps(args) => args.run(app),
            Self::Lock(command) => command.run(app).await,
            Self::Etcd(command) => command.run(app).await,
            Self::Addon(command) => command.run(app).await,
            Self::Bundle(command) => command.run(app).await,
            Self::Reference(command) => command.run(app),
        }
    }
}

/// The whole command line. A group of commands shows the examples of its members.
pub fn command() -> clap::Command {
    Cli::command().mut_subcommands(|group| {
        let examples: String = (group.get_subcommands())
            .filter_map(|member| Some(member.get_after_help()?.to_string()))
            .map(|help| help.replace("Example:", ""))
            .collect();
        match group.has_subcommands() {
            true => group.after_help(format!("Example:{examples}")),
            false => group,
        }
    })
}

/// Someone who types `node restart` must not be pointed to `node reset`.
fn without_dangerous_guesses(mut error: clap::Error) -> clap::Error {
    const DESTRUCTIVE: [&str; 5] = ["reset", "remove", "restore", "rotate", "rotate-key"];
    if let Some(ContextValue::Strings(mut guesses)) = error.remove(ContextKind::SuggestedSubcommand)
    {
        guesses.retain(|guess| !DESTRUCTIVE.contains(&guess.as_str()));
        if !guesses.is_empty() {
            error.insert(
                ContextKind::SuggestedSubcommand,
                ContextValue::Strings(guesses),
            );
        }
    }
    error
}

#[tokio::main]
pub async fn main() -> ExitCode {
    open_files::raise_limit();
    let matches = command()
        .try_get_matches()
        .map_err(without_dangerous_guesses);
    let mut cli = match matches.and_then(|matches| Cli::from_arg_matches(&matches)) {
        Ok(cli) => cli,
        Err(error) if error.use_stderr() && flags::asks_for_json() => {
            let text = error.to_string();
            let message = text
                .lines()
                .next()
                .unwrap_or_default()
                .trim_start_matches("error: ");
            return app::refuse(true, Error::usage(message).with_excerpt(&text));
        }
        Err(error) => error.exit(),
    };
    // The run's logs belong in the new folder too.
    if let Command::Cluster(cluster::Command::Adopt(adopt)) = &cli.command {
        cli.global.folder.extend(&adopt.dir);
    }
    let app = match App::new(&cli.global) {
        Ok(app) => app,
        Err(error) => return app::refuse(cli.global.json(), error),
    };
    let ended = tokio::select! {
        ended = cli.command.run(&app) => ended,
        error = app.watch_signals() => Err(error),
    };
    // A prompt may still be blocking a thread, which the runtime would wait for.
    std::process::exit(app.finish(ended).into())
}
