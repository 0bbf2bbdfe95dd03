//! helm on the workstation, for the two things that need no cluster: fetching and rendering a chart.

use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::slice;
use std::time::Duration;

use semver::Version;
use serde_json::Value;
use tokio::process::Command;

use super::run::Call;
use super::{Chart, ChartSource, flatten};
use crate::error::{Cause, Error, Result};
use crate::local;
use crate::ssh::Output;
use crate::template::{from_yaml, to_yaml};

const LIMIT: Duration = Duration::from_secs(300);

pub struct LocalHelm<'a> {
    pub program: PathBuf,
    /// Private and temporary.
    pub folder: &'a Path,
}

impl LocalHelm<'_> {
    /// The chart's archive, from a repository with an index.
    pub async fn pull(&self, url: &str, name: &str, version: &str, limit: u64) -> Result<Vec<u8>> {
        let work = self.work()?;
        let args = ["pull", name, "--repo", url, "--version", version];
        self.run(work.path(), &args).await?;
        let found = std::fs::read_dir(work.path()).into_iter().flatten();
        let bytes = match found.flatten().next() {
            Some(entry) => local::read(&entry.path(), limit)?,
            None => None,
        };
        bytes.ok_or_else(|| Error::failed("helm pull wrote no archive"))
    }

    /// The objects of a first install, hooks included. A remote chart must have its `archive`.
    pub async fn template(&self, name: &str, chart: &Chart, of: &Version) -> Result<Vec<Value>> {
        let work = self.work()?;
        let write = |path: &str, bytes: &[u8]| local::write(&work.path().join(path), bytes, 0o600);
        let values = to_yaml(slice::from_ref(&chart.values));
        write("values.yaml", values.as_bytes())?;
        let path = if let ChartSource::Folder(files) = &chart.source {
            for (path, bytes) in files {
                write(&format!("chart/{path}"), bytes)?;
            }
            "./chart"
        } else {
            write("chart.tgz", chart.archive.as_deref().unwrap_or_default())?;
            "./chart.tgz"
        };
        let version = format!("--kube-version={of}");
        let mut args = vec!["template", name, path, "--namespace", &chart.namespace];
        args.extend([&version, "--values=values.yaml", "--skip-tests"]);
        let text = self.run(work.path(), &args).await?;
        Ok(flatten(from_yaml(&format!("the chart of {name}"), &text)?))
    }

    fn work(&self) -> Result<tempfile::TempDir> {
        tempfile::tempdir_in(self.folder).or_failed("cannot make a folder for helm")
    }

    async fn run(&self, work: &Path, args: &[&str]) -> Result<String> {
        let mut command = Command::new(&self.program);
        command.args(args).current_dir(work).stdin(Stdio::null());
        // The user's own repositories, plugins and cluster must make no difference.
        for name in ["CACHE", "CONFIG", "DATA"] {
            command.env(format!("HELM_{name}_HOME"), self.folder.join("home"));
        }
        command.env("KUBECONFIG", self.folder.join("no-cluster"));
        let output = tokio::time::timeout(LIMIT, command.kill_on_drop(true).output()).await;
        let output = output.or_failed(format!("helm did not finish within {LIMIT:?}"))?;
        let output = output.or_failed("cannot run helm on this machine");
        let output = output.map_err(|error| error.with_hint("off Linux, install helm on PATH"))?;
        let output = Output::from(output);
        match output.status {
            0 => Ok(output.stdout),
            _ => Err(Call::new("helm", args).failure(&output)),
        }
    }
}
