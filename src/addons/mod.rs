//! Add-ons: rendered on the workstation, then compared, applied, pruned and awaited in the cluster.
//!
//! `load` reads and renders them (`source`, `spec`, `render`, `builtin`, `order`). `plan` compares
//! them with the cluster and with the `record` kept there. `apply` carries a plan out, `prune`
//! decides what may be deleted, and `wait` follows the `rollout`s.

mod apply;
mod builtin;
mod diff;
mod load;
mod order;
mod plan;
mod pod_network;
mod prune;
mod record;
mod render;
mod rollout;
mod source;
mod spec;
#[cfg(test)]
mod tests;
mod wait;

use std::collections::{BTreeMap, BTreeSet};
use std::slice;
use std::sync::Arc;
use std::time::Duration;

pub use apply::apply;
pub use load::{available, load};
pub use plan::{Plan, plan};
pub use record::{Applied, applied};
pub(crate) use rollout::is_done as has_rolled_out;
use serde_json::{Value, json};
pub use wait::{obstacles_on, wait};
pub(crate) use wait::{unready, why_unready};

use crate::config::{Config, Folder};
use crate::kube::{self, Chart, ChartSource};
use crate::template::{ClusterValues, to_yaml};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(5 * 60);

pub struct Inputs<'a> {
    pub folder: &'a Folder,
    pub config: &'a Config,
    pub cluster: &'a ClusterValues,
    /// The versions in `boot.lock`.
    pub pinned: &'a BTreeMap<String, String>,
    /// PEM, or a placeholder.
    pub kubelet_ca: Option<&'a str>,
}

/// An enabled add-on, rendered. It has no `Debug`, since it may hold Secrets.
#[derive(Clone)]
pub struct Addon {
    pub name: String,
    pub version: Option<String>,
    pub builtin: bool,
    /// Whether it is the pod network.
    pub network: bool,
    /// What must be open between nodes, such as `8472/udp`.
    pub ports: Vec<String>,
    after: Vec<String>,
    timeout: Duration,
    declared_images: Vec<String>,
    /// By the file that they came from.
    objects: Vec<(String, Vec<Value>)>,
    patches: Vec<(String, Vec<Value>)>,
    chart: Option<Chart>,
    takes_ownership: bool,
}

impl Addon {
    pub fn needs_helm(&self) -> bool {
        self.chart.is_some()
    }

    fn is_built_in_calico(&self) -> bool {
        self.builtin && self.name == "calico"
    }

    pub fn chart(&self) -> Option<&Chart> {
        self.chart.as_ref()
    }

    pub fn declares_images(&self) -> bool {
        !self.declared_images.is_empty()
    }

    /// Takes what the workstation has fetched and learned of its chart.
    pub fn supply_chart(&mut self, archive: Option<Arc<[u8]>>, images: &[String]) {
        self.declared_images.extend_from_slice(images);
        if let Some(chart) = &mut self.chart {
            chart.archive = archive;
        }
    }

    /// Files for a reviewer, by their path in the add-on's folder. Secrets are masked.
    pub fn render_files(&self) -> Vec<(String, Vec<u8>)> {
        let mut files = Vec::new();
        for (path, documents) in self.objects.iter().chain(&self.patches) {
            let masked: Vec<Value> = documents.iter().map(masked).collect();
            files.push((path.clone(), to_yaml(&masked).into_bytes()));
        }
        if let Some(chart) = &self.chart {
            let mut release = match &chart.source {
                ChartSource::Repository { url, name } => json!({"repository": url, "chart": name}),
                ChartSource::Oci(url) => json!({"chart": url}),
                ChartSource::Folder(inside) => {
                    let paths: Vec<&String> = inside.iter().map(|(path, _)| path).collect();
                    json!({"files": paths})
                }
            };
            release["release"] = json!(self.name);
            release["namespace"] = json!(chart.namespace);
            release["version"] = json!(self.version);
            files.push(("helm/release.yaml".into(), to_yaml(&[release]).into()));
            let values = to_yaml(slice::from_ref(&chart.values));
            files.push(("helm/values.yaml".into(), values.into()));
        }
        files
    }

    /// The images that its objects, its patches and its `images` list name. Only helm knows a chart's.
    pub fn images(&self) -> Vec<String> {
        let mut images: BTreeSet<String> = self.declared_images.iter().cloned().collect();
        for (_, documents) in self.objects.iter().chain(&self.patches) {
            images.extend(images_in(documents));
        }
        images.into_iter().collect()
    }

    fn all_objects(&self) -> Vec<Value> {
        self.objects
            .iter()
            .flat_map(|(_, found)| found.clone())
            .collect()
    }

    fn all_patches(&self) -> Vec<Value> {
        self.patches
            .iter()
            .flat_map(|(_, found)| found.clone())
            .collect()
    }
}

/// Also hides a patch that has a `target`, if that could be a Secret.
fn masked(document: &Value) -> Value {
    let mut masked = kube::mask(document, None);
    let target = kube::text(document, "/target/kind");
    if document.get("kind").is_none() && ["", "Secret"].contains(&target) {
        masked["patch"] = "(hidden)".into();
    }
    masked
}

pub fn images_in(objects: &[Value]) -> Vec<String> {
    let mut images = BTreeSet::new();
    (objects.iter()).for_each(|object| find_images(object, &mut images));
    images.into_iter().collect()
}

fn find_images(value: &Value, images: &mut BTreeSet<String>) {
    match value {
        Value::Array(items) => items.iter().for_each(|item| find_images(item, images)),
        Value::Object(table) => {
            let containers = ["/containers", "/initContainers"].map(|at| kube::items(value, at));
            let mut named: Vec<&Value> = containers
                .into_iter()
                .flatten()
                .map(|c| &c["image"])
                .collect();
            if table.contains_key("op") && kube::text(value, "/path").ends_with("/image") {
                named.push(&value["value"]);
            }
            images.extend(
                named
                    .into_iter()
                    .filter_map(Value::as_str)
                    .map(str::to_owned),
            );
            table.values().for_each(|inner| find_images(inner, images));
        }
        _ => {}
    }
}
