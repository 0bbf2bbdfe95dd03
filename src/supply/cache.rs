//! The workstation's cache. A file gets its digest as its name only once it has been checked, and
//! an unfinished one is continued by the next run.

use std::collections::BTreeMap;
use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use reqwest::{Response, StatusCode};
use tempfile::TempDir;
use tokio::time::{sleep, timeout};

use super::retry::{Failures, Retries, Setback};
use super::{Blob, web};
use crate::error::{Cause, Error, Result};
use crate::local::{self, held};

/// For one file, with any wait for another run that is fetching it. A stall fails much sooner.
const LIMIT: Duration = Duration::from_secs(2 * 3600);

pub struct Cache {
    root: PathBuf,
    /// What this run has hashed, so that a hundred hosts cost one check and one open file.
    checked: Mutex<BTreeMap<String, Blob>>,
    failures: Failures,
}

impl Cache {
    pub fn open() -> Result<Self> {
        let named = std::env::var_os("XDG_CACHE_HOME").map(PathBuf::from);
        let base = (named.filter(|path| path.is_absolute()))
            .or_else(|| Some(std::env::home_dir()?.join(".cache")))
            .ok_or_else(|| Error::usage("there is no folder for a cache; set XDG_CACHE_HOME"))?;
        let root = base.join("boot/sha256");
        // Images from a private registry end up here.
        let made = (fs::DirBuilder::new().recursive(true).mode(0o700)).create(&root);
        made.or_usage(format!("cannot create {}", root.display()))
            .map_err(|error| error.with_hint("set XDG_CACHE_HOME to a folder that you own"))?;
        Ok(Self {
            root,
            checked: Mutex::default(),
            failures: Failures::default(),
        })
    }

    /// A folder for programs to run from, which `/tmp` often forbids.
    pub fn scratch(&self) -> Result<TempDir> {
        self.io(tempfile::tempdir_in(&self.root))
    }

    /// `None` if it is missing or damaged.
    pub async fn find(&self, sha256: &str) -> Option<Blob> {
        if let Some(blob) = self.known(sha256) {
            return Some(blob);
        }
        let blob = Blob::whole(File::open(self.root.join(sha256)).ok()?, sha256).ok()?;
        blob.is_intact().await.then(|| self.remember(blob))
    }

    fn known(&self, sha256: &str) -> Option<Blob> {
        held(&self.checked).get(sha256).cloned()
    }

    fn remember(&self, blob: Blob) -> Blob {
        let mut checked = held(&self.checked);
        checked.entry(blob.sha256.clone()).or_insert(blob).clone()
    }

    pub fn put(&self, bytes: &[u8]) -> Result<Blob> {
        let sha256 = local::sha256(bytes);
        let path = self.root.join(&sha256);
        local::write(&path, bytes, 0o600)?;
        self.io(File::open(path).and_then(|file| Blob::whole(file, &sha256)))
    }

    /// The cached file, downloaded first if need be. `request` asks for it from an offset.
    pub async fn fetch<F: Future<Output = Result<Response, Setback>>>(
        &self,
        sha256: &str,
        largest: u64,
        request: impl Fn(u64) -> F,
    ) -> Result<Blob> {
        if let Some(blob) = self.known(sha256) {
            return Ok(blob);
        }
        let work = async {
            let queued: Instant = Instant::now();
            let _turn = self.lock(sha256).await?;
            match self.find(sha256).await {
                Some(blob) => Ok(blob),
                None => {
                    let download = self.download(sha256, largest, &request);
                    self.failures.share(sha256, queued, download).await
                }
            }
        };
        let late = |_| Error::failed(format!("waited {} hours for it", LIMIT.as_secs() / 3600));
        timeout(LIMIT, work).await.map_err(late)?
    }

    async fn lock(&self, sha256: &str) -> Result<File> {
        let file = self.io(File::create(self.root.join(format!("{sha256}.lock"))))?;
        loop {
            match file.try_lock() {
                Ok(()) => return Ok(file),
                Err(TryLockError::WouldBlock) => sleep(Duration::from_millis(100)).await,
                Err(TryLockError::Error(error)) => return self.io(Err(error)),
            }
        }
    }

    async fn download<F: Future<Output = Result<Response, Setback>>>(
        &self,
        sha256: &str,
        largest: u64,
        request: &impl Fn(u64) -> F,
    ) -> Result<Blob> {
        let path = self.root.join(format!("{sha256}.part"));
        let mut options = File::options();
        let part = self.io(options.read(true).append(true).create(true).open(&path))?;
        let (mut retries, mut furthest) = (Retries::default(), 0);
        loop {
            let from = self.io(part.metadata())?.len();
            let received = async { Ok(self.receive(request(from).await?, &part, largest).await?) };
            let received: Result<(), Setback> = received.await;
            let blob = self.io(part.try_clone().and_then(|file| Blob::whole(file, sha256)))?;
            if let Err(setback) = received {
                if blob.size > furthest {
                    (retries, furthest) = (Retries::default(), blob.size);
                }
                sleep(retries.pause(setback)?).await;
                continue;
            }
            let actual = self.io(blob.actual_sha256().await)?;
            if actual == sha256 {
                self.io(fs::rename(&path, self.root.join(sha256)))?;
                return Ok(self.remember(blob));
            }
            self.io(part.set_len(0))?;
            // Otherwise the fault may be in what an earlier try left.
            if from == 0 {
                return Err(Error::failed(format!("it has the SHA-256 {actual}, not {sha256}"))
                    .with_hint("run the same command again, and if the digest stays wrong, distrust the download's source"));
            }
        }
    }

    async fn receive(&self, mut response: Response, mut part: &File, largest: u64) -> Result<()> {
        match response.status() {
            StatusCode::RANGE_NOT_SATISFIABLE => return Ok(()),
            StatusCode::PARTIAL_CONTENT => {}
            _ => self.io(part.set_len(0))?,
        }
        let mut size = self.io(part.metadata())?.len();
        while let Some(chunk) = response.chunk().await.map_err(web::lost)? {
            size += chunk.len() as u64;
            if size > largest {
                self.io(part.set_len(0))?;
                return Err(web::too_large(largest));
            }
            self.io(part.write_all(&chunk))?;
        }
        Ok(())
    }

    fn io<T>(&self, result: io::Result<T>) -> Result<T> {
        result.map_err(|cause| {
            Error::failed(format!("cannot use the cache in {}", self.root.display()))
                .because(cause)
                .with_hint("free some space there, or set XDG_CACHE_HOME")
        })
    }
}
