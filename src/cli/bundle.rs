//! `boot bundle`.

use std::path::PathBuf;

use super::{App, flags};
use crate::config::Config;
use crate::error::Result;
use crate::ops::bundle;
use crate::release::Arch;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Gather the programs, images and charts that this cluster needs into one file
    #[command(
        after_help = "Example:\n  boot bundle create prod.tar --arch amd64,arm64\n  boot apply --bundle prod.tar"
    )]
    Create {
        /// The file to write; only an earlier bundle is replaced
        file: PathBuf,
        /// The hosts' architectures: amd64, arm64
        #[arg(long, value_delimiter = ',', default_value = "amd64")]
        arch: Vec<Arch>,
    },
}

impl Command {
    pub async fn run(self, app: &App) -> Result<()> {
        let Self::Create { file, arch } = self;
        let (config, env) = (Config::load(&app.folder)?, app.env(&flags::Ssh::default())?);
        let architectures = arch.into_iter().collect();
        let created = bundle::create(&env, &config, &architectures, &file);
        let created = env.unless_interrupted(created).await?;
        let names = Vec::from_iter(architectures.iter().map(Arch::to_string));
        let text = format!(
            "wrote {}: Kubernetes {} for {}, {} MB; programs: {}, images: {}, charts: {}",
            file.display(),
            created.kubernetes,
            names.join(" and "),
            created.bytes.div_ceil(1_000_000),
            created.programs.len(),
            created.images.len(),
            created.charts.len(),
        );
        app.show("bundle", &created, &text);
        Ok(())
    }
}
