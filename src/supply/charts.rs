//! Fetches the add-ons' charts, and finds the images that they would run.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::gather::failure;
use super::image::Manifest;
use super::{Blob, Gatherer, Needs, Reference, programs};
use crate::addons::{self, Addon};
use crate::error::{Error, Result};
use crate::kube::{Chart, ChartSource, LocalHelm};
use crate::local::MIB;

pub const LARGEST: u64 = 16 * MIB;
const LAYER: &str = "application/vnd.cncf.helm.chart.content.v1.tar+gzip";
const HINT: &str = "check the chart's name and version, and that this machine can reach it; \
    or set `charts` in [downloads.mirrors]";

/// By [`key`].
pub type Charts = BTreeMap<String, Packed>;

pub struct Packed {
    /// `None` for a chart in the cluster folder.
    pub archive: Option<(Blob, Arc<[u8]>)>,
    pub images: Vec<String>,
}

/// A chart's key in a bundle and in `boot.lock`. It is the same through any mirror.
pub fn key(addon: &Addon) -> Option<String> {
    let chart = addon.chart()?;
    let name = match &chart.source {
        ChartSource::Repository { name, .. } => name,
        ChartSource::Oci(url) => url.rsplit('/').next()?,
        ChartSource::Folder(_) => return Some(format!("chart/{}", addon.name)),
    };
    let version = chart.version.as_deref()?;
    Some(format!("chart/{}/{name}/{version}", addon.name))
}

pub fn complete(charts: &Charts, addons: &mut [Addon]) {
    for addon in addons {
        if let Some(packed) = key(addon).and_then(|key| charts.get(&key)) {
            let archive = packed.archive.as_ref().map(|(_, bytes)| bytes.clone());
            addon.supply_chart(archive, &packed.images);
        }
    }
}

pub async fn gather(gatherer: &Gatherer, needs: &Needs<'_>) -> Result<Charts> {
    let mut charts = Charts::new();
    if !needs.addons.iter().any(Addon::needs_helm) {
        return Ok(charts);
    }
    let scratch = gatherer.cache.scratch()?;
    let helm = LocalHelm {
        program: programs::helm(gatherer, needs.versions, scratch.path()).await?,
        folder: scratch.path(),
    };
    for addon in needs.addons {
        let Some((key, chart)) = key(addon).zip(addon.chart()) else {
            continue;
        };
        let what = format!("the chart of {}", addon.name);
        let blob = archive(gatherer, &helm, &key, chart).await;
        let archive = match blob.map_err(failure(&what, HINT))? {
            Some(blob) => Some((blob.clone(), Arc::from(blob.bytes(&what, LARGEST)?))),
            None => None,
        };
        let chart = Chart {
            archive: archive.as_ref().map(|(_, bytes)| Arc::clone(bytes)),
            ..chart.clone()
        };
        let kubernetes = &needs.versions.kubernetes;
        let images = match helm.template(&addon.name, &chart, kubernetes).await {
            Ok(objects) => addons::images_in(&objects),
            // Some charts insist on a cluster to look at.
            Err(error) if addon.declares_images() => {
                let message = format!("cannot find the images of {what}: {error}");
                gatherer.warn(message, "`images` in its addon.toml must list them all");
                Vec::new()
            }
            Err(error) => {
                let error = error.within(format!("cannot find the images of {what}"));
                return Err(error.or_hint("mend its values, or list `images` in its addon.toml"));
            }
        };
        charts.insert(key, Packed { archive, images });
    }
    Ok(charts)
}

async fn archive(
    gatherer: &Gatherer,
    helm: &LocalHelm<'_>,
    key: &str,
    chart: &Chart,
) -> Result<Option<Blob>> {
    if let Some(pinned) = gatherer.pinned(key)
        && let Some(blob) = gatherer.cache.find(&pinned).await
    {
        return Ok(Some(blob));
    }
    let version = chart.version.as_deref().unwrap_or_default();
    let blob = match &chart.source {
        ChartSource::Folder(_) => return Ok(None),
        ChartSource::Oci(url) => from_registry(gatherer, url, version).await?,
        ChartSource::Repository { url, name } => {
            gatherer.announce(format!("the chart {name} {version}"));
            let bytes = helm.pull(url, name, version, LARGEST).await?;
            gatherer.cache.put(&bytes)?
        }
    };
    let pinned = gatherer.pin(key, blob.sha256.clone())?;
    if pinned != blob.sha256 {
        let actual = blob.sha256;
        let message = format!("it has the SHA-256 {actual}, but boot.lock has {pinned}");
        let hint = format!("if you trust the new one, delete the line of {key} from boot.lock");
        return Err(Error::failed(message).with_hint(hint));
    }
    Ok(Some(blob))
}

/// Not by helm, which would know nothing of `[registries]`.
async fn from_registry(gatherer: &Gatherer, url: &str, version: &str) -> Result<Blob> {
    // A tag cannot hold the + of a version.
    let (name, tag) = (url.trim_start_matches("oci://"), version.replace('+', "_"));
    let name: Reference = format!("{name}:{tag}").parse()?;
    let manifest = Manifest::read(&gatherer.tagged(&name).await?)?;
    let layer = (manifest.layers.iter()).find(|layer| layer.media_type == LAYER);
    let layer = layer.ok_or_else(|| Error::failed(format!("{name} is not a chart")))?;
    gatherer.part(&name, layer).await
}
