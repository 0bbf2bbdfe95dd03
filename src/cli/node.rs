//! `boot node`.

use std::net::IpAddr;
use std::path::PathBuf;

use super::{App, flags};
use crate::config::edit::{self, Starter};
use crate::config::{Config, Host, Role, Target};
use crate::error::{Cause, Result};
use crate::ops::apply::Request;
use crate::ops::{node, remove, reset};
use crate::ssh::Destination;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Start a cluster on a host, and list it in cluster.toml
    #[command(after_help = "Example:\n  boot node bootstrap --target ops@cp1.example.com")]
    Bootstrap(Add),
    /// Join a host to the cluster, and list it in cluster.toml
    #[command(after_help = "Example:\n  boot node join w1 --target ops@10.0.0.21")]
    Join {
        /// worker or control-plane [default: as listed, or worker]
        #[arg(long, short)]
        role: Option<Role>,
        /// Join a hosted control plane by its admin kubeconfig, and name that in cluster.toml
        #[arg(long, value_name = "FILE")]
        kubeconfig: Option<PathBuf>,
        #[command(flatten)]
        add: Add,
    },
    Reboot(super::reboot::Args),
    /// Drain a node, take it out of the cluster and cluster.toml, and clean its host
    #[command(after_help = "Example:\n  boot node remove w1")]
    Remove {
        /// The node, or its host as cluster.toml names it
        name: String,
        /// The host is gone for good, so neither drain nor clean it
        #[arg(long)]
        dead: bool,
        /// How long its pods get to leave
        #[arg(long, value_name = "DURATION", value_parser = flags::duration, default_value = "5m")]
        drain_timeout: std::time::Duration,
        /// Show what would change, and change nothing
        #[arg(long)]
        dry_run: bool,
        #[command(flatten)]
        steps: flags::StepFilter,
        #[command(flatten)]
        ssh: flags::Ssh,
    },
    /// Undo what boot did to a host, so that it can join again
    #[command(after_help = "Example:\n  boot node reset --target ops@10.0.0.21")]
    Reset {
        /// The host
        #[arg(long, short, value_name = "[USER@]HOST[:PORT]")]
        target: Target,
        /// Show what would change, and change nothing
        #[arg(long)]
        dry_run: bool,
        #[command(flatten)]
        steps: flags::StepFilter,
        #[command(flatten)]
        ssh: flags::Ssh,
    },
    /// Forget the key of a host that was replaced
    #[command(after_help = "Example:\n  boot node forget-key w1.example.com")]
    ForgetKey {
        /// The host, by its address or as cluster.toml names it
        #[arg(value_name = "HOST[:PORT]")]
        host: Target,
        #[command(flatten)]
        ssh: flags::Ssh,
    },
}

#[derive(clap::Args)]
pub struct Add {
    /// The node's name [default: the host's own]
    name: Option<String>,
    /// The host
    #[arg(long, short, value_name = "[USER@]HOST[:PORT]")]
    target: Target,
    /// The node's address, if the host has several; once for each family
    #[arg(long)]
    address: Vec<IpAddr>,
    /// Show what would change, and change nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    steps: flags::Steps,
    #[command(flatten)]
    ssh: flags::Ssh,
}

impl Command {
    pub async fn run(self, app: &App) -> Result<()> {
        match self {
            Self::Bootstrap(add) => add.run(app, Some(Role::ControlPlane), false, None).await,
            Self::Join {
                role,
                kubeconfig,
                add,
            } => add.run(app, role, true, kubeconfig).await,
            Self::Reboot(args) => args.run(app).await,
            Self::Remove {
                name,
                dead,
                drain_timeout,
                dry_run,
                steps,
                ssh,
            } => {
                let (config, mut env) = (Config::load(&app.folder)?, app.env(&ssh)?);
                // This is no new host, whose sshd would be worth waiting for.
                env.ssh.wait.get_or_insert_default();
                let request = remove::Request {
                    name,
                    dead,
                    dry_run,
                    drain_limit: drain_timeout,
                };
                remove::remove_with(&env, &config, &request, &steps.filter()).await
            }
            Self::Reset {
                target,
                dry_run,
                steps,
                ssh,
            } => {
                let port = target.port.or(ssh.port);
                let host = Host {
                    target: Target { port, ..target },
                    ..Host::default()
                };
                let (env, config) = (app.env(&ssh)?, config_or_default(app)?);
                reset::node_with(&env, &config, &host, dry_run, &steps.filter()).await
            }
            Self::ForgetKey { host, ssh } => forget_key(app, host, &ssh).await,
        }
    }
}

impl Add {
    /// The SSH flags describe this one host, and are saved with it.
    async fn run(
        self,
        app: &App,
        role: Option<Role>,
        join_only: bool,
        kubeconfig: Option<PathBuf>,
    ) -> Result<()> {
        let kubeconfig = kubeconfig.map(std::path::absolute).transpose();
        let kubeconfig = kubeconfig.or_usage("--kubeconfig is not a usable path")?;
        let mut env = app.env(&self.ssh)?;
        let identity = self
            .ssh
            .identity
            .as_deref()
            .map(std::path::absolute)
            .transpose();
        let mut host = Host {
            target: Target {
                user: self.target.user.or(self.ssh.user),
                host: self.target.host,
                port: self.target.port.or(self.ssh.port),
            },
            name: self.name,
            addresses: self.address,
            identity: identity.or_usage("--identity is not a usable path")?,
            bastion: self.ssh.bastion,
            ..Host::default()
        };
        env.ssh.overrides = Destination::default();
        let config = Config::load(&app.folder).ok();
        let listed = || config.and_then(|config| Some(config.hosts[config.find(&host)?].role));
        host.role = role.or_else(listed).unwrap_or_default();
        let request = Request {
            join_only,
            ..self.steps.request(self.dry_run)
        };
        app.with_next_steps(node::add(
            &env,
            &app.tally,
            &host,
            kubeconfig.as_deref(),
            request,
        ))
        .await
    }
}

async fn forget_key(app: &App, target: Target, ssh: &flags::Ssh) -> Result<()> {
    let config = config_or_default(app)?;
    let given = Host {
        target,
        ..Host::default()
    };
    let host = config.reach(&given);
    let access = app.env(ssh)?.access(&config, false);
    let forgotten = access
        .connector
        .forget_key(&access.destination(&host))
        .await?;
    app.notice(match forgotten.removed {
        0 => format!("the folder's known_hosts has no key of {}", host.label()),
        _ => format!("forgot the key of {}", host.label()),
    });
    for file in forgotten.elsewhere {
        app.notice(format!(
            "{} still has a key of it; remove that with `ssh-keygen -R`",
            file.display()
        ));
    }
    Ok(())
}

fn config_or_default(app: &App) -> Result<Config> {
    let folder = &app.folder;
    if folder.has_config() {
        Config::load(folder)
    } else {
        Config::parse(&edit::starter_text(folder, &Starter::default()), folder)
    }
}
