//! `boot completion`, `boot man` and `boot schema`: boot, described to other programs.

use std::fs;
use std::path::PathBuf;

use clap_complete::Shell;
use serde_json::json;

use super::App;
use crate::config;
use crate::error::{Cause, Result};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Print the JSON Schema of cluster.toml, for editors
    #[command(after_help = "Example:\n  boot schema > cluster.schema.json")]
    Schema,
    /// Print a script that completes boot's commands and flags in a shell
    #[command(
        after_help = "Example:\n  boot completion bash > ~/.local/share/bash-completion/completions/boot"
    )]
    Completion {
        /// The shell
        #[arg(ignore_case = true)]
        shell: Shell,
    },
    /// Write a man page for boot, and one for each command
    #[command(after_help = "Example:\n  boot man ~/.local/share/man/man1")]
    Man {
        /// Where to write them
        dir: PathBuf,
    },
}

impl Command {
    pub fn run(self, app: &App) -> Result<()> {
        match self {
            Self::Schema => {
                let schema = config::schema();
                app.show(
                    "schema",
                    &json!({ "schema": schema }),
                    &format!("{schema:#}"),
                );
            }
            Self::Completion { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut super::command(), "boot", &mut script);
                let script = String::from_utf8_lossy(&script);
                app.show("completion", &json!({ "script": script }), &script);
            }
            Self::Man { dir } => {
                fs::create_dir_all(&dir)
                    .and_then(|()| clap_mangen::generate_to(super::command(), &dir))
                    .or_usage(format!("cannot write the man pages in {}", dir.display()))?;
                app.notice(format!("wrote the man pages in {}", dir.display()));
            }
        }
        Ok(())
    }
}
