//! Fetches programs and images into the cache, by their digests in `boot.lock`.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Mutex;
use std::time::Instant;

use reqwest::Client;
use semver::Version;

use super::cache::Cache;
use super::image::{Descriptor, LARGEST_MANIFEST, Manifest, Platform};
use super::registry::Registries;
use super::retry::{Failures, patiently};
use super::{Blob, Image, Reference, web};
use crate::config::{Config, Folder, Lock};
use crate::error::{Cause, Error, Kind, Result};
use crate::event::{Event, Events};
use crate::local::{MIB, held};
use crate::release::{Arch, Artifact, Mirrors, ReleaseFile};

const LARGEST_PROGRAM: u64 = 2048 * MIB;
/// Bounds indexes that nest.
const MAX_MANIFESTS: usize = 32;
const FILE_HINT: &str = "check the versions in cluster.toml, and that this machine can reach the address; \
    or set HTTPS_PROXY or [downloads.mirrors]";
const IMAGE_HINT: &str = "check its name, its login in [registries] and any line for it in boot.lock; \
    or list it in downloads.skip_images, and leave it to the hosts";

/// Where things come from. Passwords and CAs are by the registry's name in `cluster.toml`.
pub struct Origins<'a> {
    pub config: &'a Config,
    pub passwords: &'a BTreeMap<String, String>,
    pub cas: &'a BTreeMap<String, String>,
}

pub struct Gatherer {
    pub(super) cache: Cache,
    client: Client,
    pub(super) mirrors: Mirrors,
    registries: Registries,
    /// `None` in a dry run, whose pins stay in memory.
    folder: Option<Folder>,
    lock: Mutex<Lock>,
    /// Held while a name is turned into a digest, so that only the first host asks.
    resolving: tokio::sync::Mutex<()>,
    unresolved: Failures,
    events: Events,
    announced: Mutex<BTreeSet<String>>,
}

impl Gatherer {
    pub fn new(origins: &Origins, folder: &Folder, dry_run: bool, events: &Events) -> Result<Self> {
        let client = web::client(None)?;
        Ok(Self {
            cache: Cache::open()?,
            mirrors: origins.config.downloads.mirrors.clone(),
            registries: Registries::new(origins, &client)?,
            client,
            folder: (!dry_run).then(|| folder.clone()),
            lock: Mutex::new(Lock::load(folder)?),
            resolving: tokio::sync::Mutex::default(),
            unresolved: Failures::default(),
            events: events.clone(),
            announced: Mutex::default(),
        })
    }

    pub async fn digest(
        &self,
        artifact: Artifact,
        version: &Version,
        arch: Arch,
    ) -> Result<String> {
        self.digest_of(&artifact.file(version, arch, &self.mirrors))
            .await
    }

    pub async fn file(&self, artifact: Artifact, version: &Version, arch: Arch) -> Result<Blob> {
        self.blob_of(&artifact.file(version, arch, &self.mirrors))
            .await
    }

    pub(super) async fn digest_of(&self, file: &ReleaseFile) -> Result<String> {
        let (key, queued): (String, Instant) = (file.key(), Instant::now());
        let _turn = self.resolving.lock().await;
        if let Some(digest) = self.pinned(&key) {
            return Ok(digest);
        }
        let text = self
            .unresolved
            .share(&key, queued, text(&self.client, &file.checksum_url))
            .await?;
        self.pin(&key, file.parse_checksum(&text)?)
    }

    pub(super) async fn blob_of(&self, file: &ReleaseFile) -> Result<Blob> {
        let digest = self.digest_of(file).await?;
        let request = |from| {
            self.announce(format!("{} {} for {}", file.name, file.version, file.arch));
            web::get(&self.client, &file.url, from)
        };
        let fetched = self.cache.fetch(&digest, LARGEST_PROGRAM, request).await;
        fetched.map_err(failure(&file.url, FILE_HINT))
    }

    pub fn image_digest(&self, name: &Reference) -> Option<String> {
        let own = name.sha256().map(str::to_owned);
        own.or_else(|| self.pinned(&name.key()))
    }

    pub async fn image(&self, name: &Reference, arch: Arch) -> Result<Image> {
        let image = self.walk(name, arch).await;
        image.map_err(failure(&name.to_string(), IMAGE_HINT))
    }

    async fn walk(&self, name: &Reference, arch: Arch) -> Result<Image> {
        let root = self.root(name).await?;
        let (mut pending, mut parts) = (vec![root.clone()], BTreeMap::new());
        let (mut runs, mut manifests) = (false, 0);
        while let Some(blob) = pending.pop() {
            let manifest = Manifest::read(&blob)?;
            for inner in &manifest.manifests {
                if inner.platform.as_ref().is_some_and(|of| !of.is(arch)) {
                    continue;
                }
                manifests += 1;
                if manifests > MAX_MANIFESTS {
                    let message = format!("it has over {MAX_MANIFESTS} manifests for {arch}");
                    return Err(Error::failed(message));
                }
                let blob = self.manifest(name, inner.sha256()?).await?;
                parts.insert(blob.sha256.clone(), blob.clone());
                pending.push(blob);
            }
            let Some(config) = &manifest.config else {
                continue;
            };
            let config = self.part(name, config).await?;
            let bytes = config.bytes("its configuration", LARGEST_MANIFEST)?;
            let platform: Platform = serde_json::from_slice(&bytes).unwrap_or_default();
            runs |= platform.is(arch);
            parts.insert(config.sha256.clone(), config);
            for layer in &manifest.layers {
                let layer = self.part(name, layer).await?;
                parts.insert(layer.sha256.clone(), layer);
            }
        }
        if !runs {
            return Err(Error::failed(format!("it is not built for linux/{arch}")));
        }
        Ok(Image {
            name: name.clone(),
            root,
            parts: parts.into_values().collect(),
        })
    }

    async fn root(&self, name: &Reference) -> Result<Blob> {
        let (key, queued): (String, Instant) = (name.key(), Instant::now());
        let turn = self.resolving.lock().await;
        let digest = match self.image_digest(name) {
            Some(digest) => digest,
            None => {
                let tagged = self.unresolved.share(&key, queued, self.tagged(name));
                self.pin(&key, tagged.await?.sha256)?
            }
        };
        drop(turn);
        self.manifest(name, &digest).await
    }

    /// The manifest that the registry has under the name's tag now.
    pub(super) async fn tagged(&self, name: &Reference) -> Result<Blob> {
        let path = format!("manifests/{}", name.version);
        let request = || async {
            let response = self.registries.get(name, &path, 0).await?;
            Ok(web::read(response, LARGEST_MANIFEST).await?)
        };
        let bytes: Vec<u8> = patiently(request).await?;
        // A proxy's login page must not be pinned.
        serde_json::from_slice::<Manifest>(&bytes).or_failed("its manifest is not valid")?;
        self.cache.put(&bytes)
    }

    async fn manifest(&self, name: &Reference, sha256: &str) -> Result<Blob> {
        let path = format!("manifests/sha256:{sha256}");
        let request = |from| self.registries.get(name, &path, from);
        self.cache.fetch(sha256, LARGEST_MANIFEST, request).await
    }

    pub(super) async fn part(&self, name: &Reference, part: &Descriptor) -> Result<Blob> {
        let sha256 = part.sha256()?;
        let path = format!("blobs/sha256:{sha256}");
        let request = |from| {
            self.announce(name.to_string());
            self.registries.get(name, &path, from)
        };
        self.cache.fetch(sha256, part.size, request).await
    }

    pub(super) fn pinned(&self, key: &str) -> Option<String> {
        held(&self.lock).pinned(key).map(str::to_owned)
    }

    /// Returns the pin that stands, which is the first.
    pub(super) fn pin(&self, key: &str, digest: String) -> Result<String> {
        let digest = match &self.folder {
            Some(folder) => Lock::edit(folder, |lock| Ok(lock.pin(key, digest)))?,
            None => digest,
        };
        Ok(held(&self.lock).pin(key, digest))
    }

    pub(super) fn announce(&self, what: String) {
        let message = format!("downloading {what}");
        if held(&self.announced).insert(what) {
            let host = None;
            self.events.emit(Event::Notice { host, message });
        }
    }

    pub(super) fn warn(&self, message: String, hint: &str) {
        self.events.emit(Event::Warning {
            host: None,
            message,
            hint: Some(hint.to_owned()),
        });
    }
}

/// Asks upstream, from the workstation, for the newest patch of the wanted minor.
pub async fn newest_patch(config: &Config) -> Result<Version> {
    let url = config.downloads.mirrors.stable_url(config.kubernetes.minor);
    let text = text(&web::client(None)?, &url).await?;
    config.kubernetes.named_in(&text, &url)
}

async fn text(client: &Client, url: &str) -> Result<String> {
    let bytes = patiently(|| async { Ok(web::read(web::get(client, url, 0).await?, MIB).await?) });
    let bytes = bytes.await.map_err(failure(url, FILE_HINT))?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

/// The kind `Link` would make the engine connect to a host again, which mends nothing here.
pub(super) fn failure(what: &str, hint: &'static str) -> impl FnOnce(Error) -> Error + use<> {
    let message = format!("cannot download {what}");
    move |error| error.within(message).with_kind(Kind::Failed).or_hint(hint)
}
