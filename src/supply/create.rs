//! Gathers all that a folder needs, and writes it as one bundle.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::Permissions;
use std::io::{self, BufReader};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use futures::{StreamExt, TryStreamExt, stream};
use serde::Serialize;
use tempfile::NamedTempFile;

use super::blob::{self, CHUNK};
use super::bundle::{self, CONTENTS, ChartEntry, Contents, FORMAT};
use super::needs::RuntimeFile;
use super::{Blob, Gatherer, Needs, Stream, charts, programs};
use crate::error::{Cause, Error, Result};
use crate::release::Arch;

const DOWNLOADS: usize = 4;

#[derive(Serialize)]
pub struct Created {
    pub kubernetes: String,
    pub architectures: BTreeSet<Arch>,
    pub programs: Vec<String>,
    pub images: Vec<String>,
    pub charts: Vec<String>,
    pub bytes: u64,
}

/// Each blob once, however many images share it.
#[derive(Default)]
struct Blobs(BTreeMap<String, Blob>);

impl Blobs {
    fn add(&mut self, blob: Blob) -> String {
        let digest = blob.sha256.clone();
        self.0.insert(digest.clone(), blob);
        digest
    }
}

pub async fn create(
    gatherer: &Gatherer,
    needs: &Needs<'_>,
    architectures: &BTreeSet<Arch>,
    path: &Path,
) -> Result<Created> {
    create_with(gatherer, needs, &|_| None, architectures, path).await
}

pub(crate) async fn create_with(
    gatherer: &Gatherer,
    needs: &Needs<'_>,
    runtime: RuntimeFile<'_>,
    architectures: &BTreeSet<Arch>,
    path: &Path,
) -> Result<Created> {
    // Mistakes must show before the downloads, not after them.
    let staged = stage(path)?;
    needs.images_for(false, &[])?;

    let (contents, blobs) = gather(gatherer, needs, runtime, architectures).await?;
    let listing = serde_json::to_vec_pretty(&contents).or_failed("cannot list the bundle")?;
    let first = [(CONTENTS.to_owned(), Stream::of(listing))];
    let tar = Stream::tar(first.into_iter().chain(blobs.0.values().map(blob::entry)));
    let bytes = tar.size;
    let written = write(tar, staged, path).await;
    written.or_failed(format!("cannot write {}", path.display()))?;
    Ok(Created {
        kubernetes: contents.kubernetes.to_string(),
        architectures: contents.architectures,
        programs: contents.files.into_keys().collect(),
        images: contents.images.into_keys().collect(),
        charts: contents.charts.into_keys().collect(),
        bytes,
    })
}

fn stage(path: &Path) -> Result<NamedTempFile> {
    let replaceable = |is_empty: bool| is_empty || bundle::is_bundle(path);
    if (path.metadata()).is_ok_and(|old| !old.is_file() || !replaceable(old.len() == 0)) {
        let message = format!("{} exists, and is not a bundle", path.display());
        return Err(Error::usage(message).with_hint("choose another name"));
    }
    NamedTempFile::with_prefix_in(".boot-bundle", crate::local::folder_of(path))
        .map_err(|error| error.kind())
        .or_usage(format!("cannot write {}", path.display()))
}

async fn write(tar: Stream, staged: NamedTempFile, path: &Path) -> io::Result<()> {
    // The thread gets only a handle, so that Ctrl-C still removes the staged file.
    let mut file = staged.as_file().try_clone()?;
    let copy = move || {
        io::copy(&mut BufReader::with_capacity(CHUNK, tar), &mut file)?;
        file.set_permissions(Permissions::from_mode(0o644))?;
        file.sync_all()
    };
    tokio::task::spawn_blocking(copy).await??;
    staged.persist(path)?;
    Ok(())
}

async fn gather(
    gatherer: &Gatherer,
    needs: &Needs<'_>,
    runtime: RuntimeFile<'_>,
    architectures: &BTreeSet<Arch>,
) -> Result<(Contents, Blobs)> {
    let (versions, mut blobs) = (needs.versions, Blobs::default());
    let wanted = Vec::from_iter(
        architectures
            .iter()
            .flat_map(|arch| needs.files(*arch, runtime)),
    );
    let mut fetched = stream::iter(wanted)
        .map(|file| async move { Ok::<_, Error>((file.key(), gatherer.blob_of(&file).await?)) })
        .buffer_unordered(DOWNLOADS);
    let mut files = BTreeMap::new();
    while let Some((key, blob)) = fetched.try_next().await? {
        files.insert(key, blobs.add(blob));
    }
    let mut contents = Contents {
        format: FORMAT,
        kubernetes: versions.kubernetes.clone(),
        architectures: architectures.clone(),
        tags: programs::tags(gatherer, versions).await,
        files,
        images: BTreeMap::new(),
        charts: BTreeMap::new(),
    };

    let (charts, mut addons) = (
        charts::gather(gatherer, needs).await?,
        needs.addons.to_vec(),
    );
    charts::complete(&charts, &mut addons);
    for (key, packed) in charts {
        let digest = packed.archive.map(|(blob, _)| blobs.add(blob));
        let images = packed.images;
        contents.charts.insert(key, ChartEntry { digest, images });
    }

    let (addons, mut wanted) = (&addons, Vec::new());
    for name in (Needs { addons, ..*needs }).images(&contents.tags)? {
        if name.version == "latest" {
            let message = format!("by default the kubelet asks the registry for {name} every time");
            gatherer.warn(message, "name a version, or set imagePullPolicy");
        }
        wanted.extend(architectures.iter().map(|arch| (name.clone(), *arch)));
    }
    let mut fetched =
        stream::iter(wanted)
            .map(|(name, arch)| async move {
                Ok::<_, Error>((gatherer.image(&name, arch).await?, arch))
            })
            .buffer_unordered(DOWNLOADS);
    while let Some((image, arch)) = fetched.try_next().await? {
        let entry = contents.images.entry(image.name.to_string()).or_default();
        entry.digest = blobs.add(image.root);
        let parts = image.parts.into_iter().map(|part| blobs.add(part));
        entry.parts.insert(arch, parts.collect());
    }
    Ok((contents, blobs))
}
