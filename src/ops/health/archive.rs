//! `boot diagnose --archive`: logs and settings for a bug report.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use flate2::Compression;
use flate2::write::GzEncoder;
use futures::{StreamExt, stream};
use tempfile::NamedTempFile;

use super::Report;
use super::redact::{Redactor, settings};
use crate::config::Config;
use crate::error::{Cause, Error, Result};
use crate::host::Script;
use crate::local::{self, MIB};
use crate::ops::Env;
use crate::ops::status::Survey;

const HOSTS_AT_ONCE: usize = 32;
const LIMIT: Duration = Duration::from_secs(60);

/// By their names in the archive.
pub(super) type Files = BTreeMap<String, String>;

pub(super) struct Archive {
    path: PathBuf,
    staged: NamedTempFile,
}

impl Archive {
    /// Fails at once where the file cannot be written.
    pub fn new(path: &Path) -> Result<Self> {
        if path.exists() {
            return Err(Error::usage(format!("{} exists already", path.display()))
                .with_hint("name a new file"));
        }
        let staged = local::staged_in(local::folder_of(path))
            .or_usage(format!("cannot write {}", path.display()))?;
        Ok(Self {
            path: path.to_owned(),
            staged,
        })
    }

    pub fn write(self, config: &Config, mut files: Files, report: &Report) -> Result<()> {
        let failed = format!("cannot write {}", self.path.display());
        files.insert(
            "diagnosis.json".to_owned(),
            serde_json::to_string_pretty(report).or_failed(&failed)?,
        );
        files.insert(
            "version.txt".to_owned(),
            format!("boot {}\n", env!("CARGO_PKG_VERSION")),
        );
        let redactor = Redactor::new(config);
        let mut tar = tar::Builder::new(GzEncoder::new(
            self.staged.as_file(),
            Compression::default(),
        ));
        for (name, text) in files {
            let (text, mut header) = (redactor.apply(&text), tar::Header::new_gnu());
            header.set_size(text.len() as u64);
            header.set_mode(0o600);
            tar.append_data(
                &mut header,
                format!("boot-diagnosis/{name}"),
                text.as_bytes(),
            )
            .or_failed(&failed)?;
        }
        tar.into_inner()
            .and_then(GzEncoder::finish)
            .or_failed(&failed)?;
        self.staged.persist(&self.path).map(drop).or_failed(failed)
    }
}

/// What cannot be read is replaced by the reason.
pub(super) async fn gather(env: &Env, survey: &Survey) -> Files {
    let or_reason = |text: Result<String>| text.unwrap_or_else(|error| error.to_string());
    let read = |path: PathBuf| {
        local::read_text(&path, 8 * MIB)
            .ok()
            .flatten()
            .unwrap_or_default()
    };
    let mut files = Files::from([
        (
            "cluster.toml".to_owned(),
            settings(&read(env.folder.cluster_toml())),
        ),
        ("boot.lock".to_owned(), read(env.folder.lock_file())),
    ]);
    let script = Script::new(
        "gather logs",
        concat!("set +e\n", include_str!("archive.sh"), "\ntrue"),
    );
    let each = stream::iter(survey.members.iter().chain(&survey.attempts))
        .map(async |own| (own, own.remote.read(&script).await));
    for (own, output) in each.buffered(HOSTS_AT_ONCE).collect::<Vec<_>>().await {
        let output = output.unwrap_or_else(|error| format!("\n@@file error.txt\n{error}"));
        // A line of a log may look like a heading, and must not choose a path.
        let parts = output
            .split("\n@@file ")
            .filter_map(|part| part.split_once('\n'));
        for (name, text) in
            parts.filter(|(name, _)| !name.is_empty() && !name.contains('/') && *name != "..")
        {
            files.insert(
                format!("hosts/{}/{name}", own.label),
                own.remote.secrets.mask(text),
            );
        }
    }
    let lists = [
        ("nodes", "nodes"),
        ("pods", "pods"),
        ("workloads", "deployments,daemonsets"),
        ("warnings", "events --field-selector=type=Warning"),
    ];
    for (kube, (name, kinds)) in survey
        .kube
        .iter()
        .flat_map(|kube| lists.map(|list| (kube, list)))
    {
        let words = Vec::from_iter(
            ["get", "--all-namespaces", "--output=wide"]
                .into_iter()
                .chain(kinds.split(' ')),
        );
        files.insert(
            format!("cluster/{name}.txt"),
            or_reason(kube.kubectl(&words, None, LIMIT).await),
        );
    }
    files
}
