//! `boot cluster`.

use std::net::IpAddr;
use std::path::PathBuf;

use super::App;
use crate::config::edit::{self, Starter};
use crate::config::inventory::{self, Settings};
use crate::config::{Config, Endpoint, Folder};
use crate::error::{Error, Result};
use crate::ops::reset;
use crate::release::{Wanted, check_support};

#[derive(clap::Subcommand)]
pub enum Command {
    Init(Init),
    Adopt(super::adopt::Args),
    /// Destroy the cluster: clean every listed host, and make the folder forget it
    #[command(after_help = "Example:\n  boot cluster reset --dry-run")]
    Reset {
        /// Show what would change, and change nothing
        #[arg(long)]
        dry_run: bool,
        #[command(flatten)]
        steps: super::flags::StepFilter,
        #[command(flatten)]
        ssh: super::flags::Ssh,
    },
}

/// Write a short cluster.toml to start from
#[derive(clap::Args)]
#[command(after_help = "Example:\n  boot cluster init prod --vip 10.0.0.100 --from inventory.ini")]
pub struct Init {
    /// The new cluster folder [default: that of -C]
    dir: Option<PathBuf>,
    /// A minor such as 1.36, or an exact release
    #[arg(long, value_name = "VERSION")]
    kubernetes: Option<Wanted>,
    /// A load balancer in front of the control planes
    #[arg(
        long,
        alias = "control-plane",
        value_name = "HOST[:PORT]",
        conflicts_with = "vip"
    )]
    endpoint: Option<Endpoint>,
    /// A free address on the control planes' subnet, for keepalived
    #[arg(long, value_name = "ADDRESS")]
    vip: Option<IpAddr>,
    /// Hosts and settings from an Ansible inventory, or hosts from `terraform output -json` or a plain list
    #[arg(long, value_name = "INVENTORY")]
    from: Option<PathBuf>,
}

impl Command {
    pub async fn run(self, app: &App) -> Result<()> {
        match self {
            Self::Init(init) => init.run(app),
            Self::Adopt(adopt) => adopt.run(app).await,
            Self::Reset {
                dry_run,
                steps,
                ssh,
            } => {
                let (config, mut env) = (Config::load(&app.folder)?, app.env(&ssh)?);
                env.ssh.wait.get_or_insert_default();
                reset::cluster_with(&env, &config, dry_run, &steps.filter()).await
            }
        }
    }
}

impl Init {
    fn run(self, app: &App) -> Result<()> {
        let folder = match &self.dir {
            Some(dir) => Folder::new(&app.folder.root().join(dir))?,
            None => app.folder.clone(),
        };
        let mut starter = Starter {
            kubernetes: self.kubernetes,
            endpoint: self.endpoint,
            vip: self.vip,
            ..Starter::default()
        };
        let today = time::OffsetDateTime::now_utc().date();
        let mut warnings: Vec<String> = Vec::new();
        let mut settings = Settings::default();
        if let Some(path) = &self.from {
            let (imported, mut found) = inventory::import_with_settings(path)?;
            starter.hosts = imported.hosts;
            starter.kubernetes = self.kubernetes.or_else(|| found.version(today));
            warnings = imported.warnings;
            settings = found;
        }
        warnings.extend(check_support(
            starter.kubernetes.unwrap_or_default(),
            false,
            today,
        )?);
        let path = folder.cluster_toml();
        let text = settings.add_to(&edit::starter_text(&folder, &starter), &folder)?;
        if !edit::create_from(&folder, &text)? {
            return Err(Error::usage(format!("{} exists already", path.display()))
                .with_hint("edit it, or name another folder"));
        }
        warnings.extend(settings.warnings);
        warnings.extend(Config::load(&folder)?.warnings());
        warnings.into_iter().for_each(|message| app.warn(message));
        app.notice(match starter.hosts.len() {
            0 => format!(
                "wrote {}; list your hosts in it, then run `boot plan` there",
                path.display()
            ),
            hosts => format!(
                "wrote {} with {}; read it, then run `boot plan` there",
                path.display(),
                crate::ui::count(hosts, "host")
            ),
        });
        Ok(())
    }
}
