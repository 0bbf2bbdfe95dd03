//! `boot render`.

use std::path::PathBuf;

use serde_json::json;

use super::App;
use crate::config::Config;
use crate::error::Result;
use crate::ops::render;

/// Write out all that boot would put on the hosts and in the API, without contacting either
#[derive(clap::Args)]
#[command(after_help = "Example:\n  boot render rendered")]
pub struct Args {
    /// Where to write. Only an earlier render's files are replaced or removed
    #[arg(value_name = "DIR")]
    output_folder: PathBuf,
}

impl Args {
    pub async fn run(self, app: &App) -> Result<()> {
        let config = Config::load(&app.folder)?;
        config.warnings().into_iter().for_each(|m| app.warn(m));
        let files = render::files(&app.folder, &config).await?;
        render::write(&app.folder, &self.output_folder, &files)?;
        let (folder, paths) = (self.output_folder.display(), Vec::from_iter(files.keys()));
        app.show(
            "rendered",
            &json!({ "folder": folder.to_string(), "files": paths }),
            &format!("rendered {} files in {folder}\n", paths.len()),
        );
        Ok(())
    }
}
