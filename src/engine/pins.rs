//! The digests in `boot.lock`. One host fetches those that are missing, so that every host,
//! now and later, installs the same bytes.

use std::sync::Mutex;
use std::time::Duration;

use futures::future::try_join_all;

use super::{Download, Session, proxy_env};
use crate::config::{Config, Lock};
use crate::error::{Error, Result};
use crate::host::{Facts, Remote, Script};
use crate::local::held;
use crate::release::ReleaseFile;
use crate::shell::join;

/// How long a host defers to another that is already fetching, which may have no way out.
const PATIENCE: Duration = Duration::from_secs(5);

pub struct Pins {
    lock: Mutex<Lock>,
    fetching: tokio::sync::Mutex<()>,
}

impl Pins {
    pub fn new(lock: Lock) -> Self {
        Self {
            lock: Mutex::new(lock),
            fetching: tokio::sync::Mutex::new(()),
        }
    }

    /// The digest of each download, in order.
    pub async fn digests(
        &self,
        session: &Session<'_>,
        wanted: &[&Download],
    ) -> Result<Vec<String>> {
        let files = wanted
            .iter()
            .map(|download| session.run.cluster.file_of(download));
        self.digests_of(session, &Vec::from_iter(files)).await
    }

    pub(super) async fn digests_of(
        &self,
        session: &Session<'_>,
        wanted: &[ReleaseFile],
    ) -> Result<Vec<String>> {
        let all = || wanted.iter().map(|file| self.known(file)).collect();
        if let Some(digests) = all() {
            return Ok(digests);
        }
        let _fetching = tokio::time::timeout(PATIENCE, self.fetching.lock()).await;
        let cluster = &session.run.cluster;
        let missing = Vec::from_iter(wanted.iter().filter(|file| self.known(file).is_none()));
        let urls = Vec::from_iter(missing.iter().map(|file| file.checksum_url.clone()));
        let texts = match &cluster.supply {
            Some(supply) => try_join_all(missing.iter().map(|file| supply.digest_of(file))).await?,
            None => fetch_texts(&session.remote, &cluster.config, &session.facts, &urls).await?,
        };
        let lock = Lock::edit(&cluster.folder, |lock| {
            for (file, text) in missing.iter().zip(&texts) {
                // Another process may have pinned it meanwhile; the first pin stands.
                lock.pin(&file.key(), file.parse_checksum(text)?);
            }
            Ok(lock.clone())
        })?;
        *held(&self.lock) = lock;
        all().ok_or_else(|| {
            Error::failed("boot.lock lost a digest during the run")
                .with_hint("run the same command again")
        })
    }

    fn known(&self, file: &ReleaseFile) -> Option<String> {
        held(&self.lock).pinned(&file.key()).map(str::to_owned)
    }
}

/// Has a host fetch small files, all at once, without writing anything there.
pub async fn fetch_texts(
    remote: &Remote,
    config: &Config,
    facts: &Facts,
    urls: &[String],
) -> Result<Vec<String>> {
    if urls.is_empty() {
        return Ok(Vec::new());
    }
    let functions = include_str!("../host/sh/texts.sh");
    let body = format!("{functions}\nboot_fetch_texts {}", join(urls));
    let script = Script::new(format!("curl {}", urls[0]), body).with_env(&proxy_env(config, facts));
    let output = remote.read(&script).await.map_err(|error| {
        error.within("cannot fetch release information").with_hint(
            "check the versions in cluster.toml, and that this host can reach the address; \
             or set [proxy] or [downloads.mirrors]",
        )
    })?;
    let text_of = |index: usize| {
        let prefix = format!("{index} ");
        let lines = output.lines().filter_map(|line| line.strip_prefix(&prefix));
        lines.collect::<Vec<&str>>().join("\n")
    };
    Ok((0..urls.len()).map(text_of).collect())
}
