//! `boot node`.

use std::net::IpAddr;
use std::path::PathBuf;

use super::{App, flags};
use crate::config::edit::{self, Starter};
use crate::config::{Config, Host, Role, Target};
use crate::error::{Cause, Result};
use crate::ops::apply::Request;
use crate::ops::node;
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
    /// Forget the key of a host that was replaced
    #[command(after_help = "Example:\n  boot node forget-key w1.example.com")]
    ForgetKey {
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
        node::add(&env, &app.tally, &host, kubeconfig.as_deref(), request).await
    }
}

async fn forget_key(app: &App, target: Target, ssh: &flags::Ssh) -> Result<()> {
    let folder = &app.folder;
    let config = if folder.has_config() {
        Config::load(folder)?
    } else {
        Config::parse(&edit::starter_text(folder, &Starter::default()), folder)?
    };
    let given = Host {
        target,
        ..Host::default()
    };
    let by_name = config
        .hosts
        .iter()
        .find(|host| host.label() == given.label());
    let by_target = config.find(&given).map(|at| &config.hosts[at]);
    let host = by_name.or(by_target).unwrap_or(&given);
    let access = app.env(ssh)?.access(&config, false);
    let forgotten = access
        .connector
        .forget_key(&access.destination(host))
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
