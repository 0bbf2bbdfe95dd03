//! What the workstation hands to hosts that do not download for themselves: programs, images and
//! charts, from a bundle or from its own cache.
//!
//! `needs` says what a cluster takes. `gather` fetches that (`web`, `registry`, `programs`) into
//! the `cache`, and `create` packs it as a `bundle`, which `check` compares with a later folder.

mod blob;
mod bundle;
mod cache;
mod charts;
mod check;
mod create;
mod gather;
mod image;
pub mod needs;
mod programs;
mod registry;
mod retry;
mod web;

pub use blob::{Blob, Stream};
pub use bundle::Bundle;
pub(crate) use create::create_with;
pub use create::{Created, create};
pub use gather::{Gatherer, Origins, newest_patch};
pub use image::{Image, Reference};
pub use needs::Needs;
use semver::Version;
use tokio::sync::{Semaphore, SemaphorePermit};

use self::charts::Charts;
use self::needs::RuntimeFile;
use crate::addons::Addon;
use crate::config::Lock;
use crate::error::Result;
use crate::release::{Arch, Artifact, Mirrors, ReleaseFile};

/// Uploads share one uplink, so more at once would only hold more memory.
const UPLOADS: usize = 8;

pub struct Supply {
    source: Source,
    charts: Charts,
    uploads: Semaphore,
}

enum Source {
    Bundle(Box<Bundle>),
    /// `downloads.push`. Each thing is fetched when the first host turns out to lack it.
    Cache(Box<Gatherer>),
}

impl Supply {
    /// Refuses a bundle that does not hold all of `needs`, undamaged and as `lock` pins it.
    pub async fn from_bundle(bundle: Bundle, needs: &Needs<'_>, lock: &Lock) -> Result<Self> {
        Self::from_bundle_with(bundle, needs, &|_| None, lock).await
    }

    pub(crate) async fn from_bundle_with(
        bundle: Bundle,
        needs: &Needs<'_>,
        runtime: RuntimeFile<'_>,
        lock: &Lock,
    ) -> Result<Self> {
        check::check(&bundle, needs, runtime, lock).await?;
        let charts = bundle.charts(needs.addons)?;
        Ok(Self::new(Source::Bundle(Box::new(bundle)), charts))
    }

    /// Charts are fetched now, since a plan must know their images.
    pub async fn from_cache(gatherer: Gatherer, needs: &Needs<'_>) -> Result<Self> {
        let charts = charts::gather(&gatherer, needs).await?;
        Ok(Self::new(Source::Cache(Box::new(gatherer)), charts))
    }

    fn new(source: Source, charts: Charts) -> Self {
        Self {
            source,
            charts,
            uploads: Semaphore::new(UPLOADS),
        }
    }

    pub fn bundle(&self) -> Option<&Bundle> {
        match &self.source {
            Source::Bundle(bundle) => Some(bundle),
            Source::Cache(_) => None,
        }
    }

    /// Gives each add-on its chart's archive and images.
    pub fn complete(&self, addons: &mut [Addon]) {
        charts::complete(&self.charts, addons);
    }

    pub async fn digest(
        &self,
        artifact: Artifact,
        version: &Version,
        arch: Arch,
    ) -> Result<String> {
        self.digest_of(&self.release_file(artifact, version, arch))
            .await
    }

    pub async fn file(&self, artifact: Artifact, version: &Version, arch: Arch) -> Result<Blob> {
        self.blob_of(&self.release_file(artifact, version, arch))
            .await
    }

    fn release_file(&self, artifact: Artifact, version: &Version, arch: Arch) -> ReleaseFile {
        match &self.source {
            Source::Bundle(_) => artifact.file(version, arch, &Mirrors::default()),
            Source::Cache(gatherer) => artifact.file(version, arch, &gatherer.mirrors),
        }
    }

    pub(crate) async fn digest_of(&self, file: &ReleaseFile) -> Result<String> {
        match &self.source {
            Source::Bundle(bundle) => Ok(bundle.file(file)?.sha256),
            Source::Cache(gatherer) => gatherer.digest_of(file).await,
        }
    }

    pub(crate) async fn blob_of(&self, file: &ReleaseFile) -> Result<Blob> {
        match &self.source {
            Source::Bundle(bundle) => bundle.file(file),
            Source::Cache(gatherer) => gatherer.blob_of(file).await,
        }
    }

    /// What `name` must stand for, if that is known without asking a registry.
    pub fn image_digest(&self, name: &Reference) -> Option<String> {
        match &self.source {
            Source::Bundle(bundle) => bundle.image_digest(name),
            Source::Cache(gatherer) => gatherer.image_digest(name),
        }
    }

    pub async fn image(&self, name: &Reference, arch: Arch) -> Result<Image> {
        match &self.source {
            Source::Bundle(bundle) => bundle.image(name, arch),
            Source::Cache(gatherer) => gatherer.image(name, arch).await,
        }
    }

    pub async fn upload_turn(&self) -> Option<SemaphorePermit<'_>> {
        self.uploads.acquire().await.ok()
    }
}
