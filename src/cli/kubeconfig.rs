//! `boot kubeconfig`.

use serde_json::json;

use super::{App, flags};
use crate::config::Config;
use crate::error::Result;
use crate::ops::kubeconfig;

/// Print the administrator's kubeconfig
#[derive(clap::Args)]
#[command(after_help = "Example:\n  boot kubeconfig > ~/.kube/prod")]
pub struct Args {
    #[command(flatten)]
    ssh: flags::Ssh,
}

impl Args {
    pub async fn run(self, app: &App) -> Result<()> {
        let (config, env) = (Config::load(&app.folder)?, app.env(&self.ssh)?);
        let text = env
            .unless_interrupted(kubeconfig::admin(&env, &config))
            .await?;
        app.show("kubeconfig", &json!({ "kubeconfig": text }), &text);
        Ok(())
    }
}
