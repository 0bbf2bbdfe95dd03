//! Labels and taints. An annotation lists those that boot set, so that it removes only its own.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::core::v1 as core;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::kubeadm::documents;
use crate::config::Taint;
use crate::engine::{BuiltinTask, Context, Definition, Resource, Session};
use crate::error::{Cause, Error, Result};
use crate::event::Change;
use crate::kube::Kube;

pub(super) const STEPS: &[Definition] = &[Definition::new(
    "node.label",
    "Sets the host's labels and taints, and removes those that boot set earlier",
    label,
)];

const ANNOTATION: &str = "boot/managed";
const FORMAT: u32 = 1;
const CONFLICT_RETRIES: usize = 10;

#[derive(Default, PartialEq, Serialize, Deserialize)]
struct Managed {
    format: u32,
    labels: BTreeSet<String>,
    /// `key:Effect`.
    taints: BTreeSet<String>,
}

#[derive(Clone, Default)]
pub(super) struct Wanted {
    labels: BTreeMap<String, String>,
    taints: Vec<Taint>,
    /// kubeadm's own taint, which is boot's to set or lift on a control plane.
    role_taint: Option<bool>,
    changes: Vec<Change>,
}

fn label(context: &Context) -> Result<Vec<Resource>> {
    Ok(Vec::from_iter(Wanted::of(context)?.map(Resource::task)))
}

impl Wanted {
    /// Nothing if the Node is as it should be.
    pub fn of(context: &Context) -> Result<Option<Self>> {
        let mut wanted = Self {
            labels: context.host.labels.clone(),
            taints: context.host.taints.clone(),
            role_taint: context
                .is_control_plane()
                .then_some(!context.config.schedule_on_control_plane),
            changes: Vec::new(),
        };
        let registering = core::Node {
            spec: Some(core::NodeSpec {
                taints: Some(documents::taints(context)),
                ..Default::default()
            }),
            ..Default::default()
        };
        wanted.changes = wanted
            .reconcile(context.registered().unwrap_or(&registering))?
            .0;
        Ok((!wanted.changes.is_empty()).then_some(wanted))
    }

    /// `node` is the Node `name`, as it was last seen.
    pub async fn apply(&self, kube: &Kube, name: &str, mut node: core::Node) -> Result<()> {
        for _ in 0..CONFLICT_RETRIES {
            let (changes, patch) = self.reconcile(&node)?;
            if changes.is_empty() || kube.patch_node(name, &patch, false).await? {
                return Ok(());
            }
            node = kube
                .get(&format!("/api/v1/nodes/{name}"))
                .await?
                .unwrap_or(node);
        }
        Err(
            Error::failed("the Node kept changing while boot labelled it")
                .with_hint("run the same command again"),
        )
    }

    /// The differences, and the merge patch that ends them.
    fn reconcile(&self, node: &core::Node) -> Result<(Vec<Change>, Value)> {
        let before = managed(node)?;
        let mut changes = Vec::new();
        let present = node.metadata.labels.clone().unwrap_or_default();
        let mut labels = Map::new();
        for (key, value) in self
            .labels
            .iter()
            .filter(|(key, value)| present.get(*key) != Some(value))
        {
            changes.push(format!("set the label {key}={value}"));
            labels.insert(key.clone(), json!(value));
        }
        // kubeadm sets it only once, and a restore can take away the Node that had it.
        let is_registered_plane = self.role_taint.is_some() && node.metadata.name.is_some();
        let role_label = documents::role_taint().key;
        if is_registered_plane && !present.contains_key(&role_label) {
            changes.push(format!("set the label {role_label}"));
            labels.entry(role_label).or_insert(json!(""));
        }
        for key in before
            .labels
            .iter()
            .filter(|key| !self.labels.contains_key(*key) && present.contains_key(*key))
        {
            changes.push(format!("remove the label {key}"));
            labels.insert(key.clone(), Value::Null);
        }

        let id = |taint: &core::Taint| format!("{}:{}", taint.key, taint.effect);
        let own: Vec<core::Taint> = self.taints.iter().map(documents::api_taint).collect();
        let role = documents::role_taint();
        let wanted: Vec<&core::Taint> = own
            .iter()
            .chain((self.role_taint == Some(true)).then_some(&role))
            .collect();
        let same = |a: &core::Taint, b: &core::Taint| {
            id(a) == id(b) && a.value.as_deref().unwrap_or("") == b.value.as_deref().unwrap_or("")
        };
        let mut taints = node
            .spec
            .as_ref()
            .and_then(|spec| spec.taints.clone())
            .unwrap_or_default();
        taints.retain(|taint| {
            let ours = before.taints.contains(&id(taint))
                || self.role_taint.is_some() && id(taint) == id(&role);
            let stale = ours && !wanted.iter().any(|w| id(w) == id(taint));
            changes.extend(stale.then(|| format!("remove the taint {}", id(taint))));
            !stale
        });
        for taint in wanted {
            if !taints.iter().any(|present| same(present, taint)) {
                changes.push(format!("set the taint {}", id(taint)));
                taints.retain(|present| id(present) != id(taint));
                taints.push(taint.clone());
            }
        }

        let after = Managed {
            format: before.format,
            labels: self.labels.keys().cloned().collect(),
            taints: own.iter().map(id).collect(),
        };
        if changes.is_empty() && after != before {
            changes.push("record which labels and taints are boot's".to_owned());
        }
        let record = json!(Managed {
            format: FORMAT,
            ..after
        })
        .to_string();
        let patch = json!({
            // The list of taints is replaced whole, so the patch must not outlive its view.
            "metadata": {
                "resourceVersion": node.metadata.resource_version,
                "labels": labels,
                "annotations": { ANNOTATION: record },
            },
            "spec": { "taints": taints },
        });
        Ok((changes.into_iter().map(Change::new).collect(), patch))
    }
}

fn managed(node: &core::Node) -> Result<Managed> {
    let Some(text) = node
        .metadata
        .annotations
        .as_ref()
        .and_then(|all| all.get(ANNOTATION))
    else {
        return Ok(Managed::default());
    };
    let managed: Managed = serde_json::from_str(text)
        .or_failed(format!("the Node's annotation {ANNOTATION} is damaged"))?;
    if managed.format > FORMAT {
        return Err(
            Error::failed(format!("a newer boot wrote the annotation {ANNOTATION}"))
                .with_hint("upgrade boot"),
        );
    }
    Ok(managed)
}

impl BuiltinTask for Wanted {
    fn changes(&self) -> Vec<Change> {
        self.changes.clone()
    }

    async fn run(&self, session: &Session<'_>) -> Result<()> {
        let (kube, name) = (session.run.api.kube().await?, &session.node.name);
        let node = super::node::registered(session).await?;
        self.apply(&kube, name, node).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn node(labels: Value, taints: Value, managed: Value) -> core::Node {
        let metadata =
            json!({ "labels": labels, "annotations": { ANNOTATION: managed.to_string() } });
        serde_json::from_value(json!({ "metadata": metadata, "spec": { "taints": taints } }))
            .unwrap()
    }

    #[test]
    fn only_what_boot_set_is_removed() {
        let node = node(
            json!({ "disk": "ssd", "team": "a" }),
            json!([{ "key": "gpu", "effect": "NoSchedule" }, { "key": "theirs", "effect": "NoExecute" }]),
            json!({ "format": 1, "labels": ["disk"], "taints": ["gpu:NoSchedule"] }),
        );
        let (changes, patch) = Wanted::default().reconcile(&node).unwrap();
        assert_eq!(
            changes,
            ["remove the label disk", "remove the taint gpu:NoSchedule"].map(Change::new)
        );
        assert_eq!(patch["metadata"]["labels"], json!({ "disk": null }));
        assert_eq!(
            patch["spec"]["taints"],
            json!([{ "key": "theirs", "effect": "NoExecute" }])
        );
    }

    #[test]
    fn a_control_plane_that_registered_again_gets_its_role_back() {
        let role = documents::role_taint().key;
        let wanted = Wanted {
            role_taint: Some(false),
            ..Wanted::default()
        };
        let labels_for = |present: Value| {
            let mut node = node(
                present,
                json!([]),
                json!({ "format": 1, "labels": [], "taints": [] }),
            );
            node.metadata.name = Some("cp1".to_owned());
            wanted.reconcile(&node).unwrap().1["metadata"]["labels"].clone()
        };
        assert_eq!(labels_for(json!({})), json!({ &role: "" }));
        assert_eq!(labels_for(json!({ &role: "" })), json!({}));
    }

    #[test]
    fn a_taint_with_a_new_value_replaces_the_old() {
        let managed = json!({ "format": 1, "labels": [], "taints": ["gpu:NoSchedule"] });
        let node = node(
            json!({}),
            json!([{ "key": "gpu", "value": "a", "effect": "NoSchedule" }]),
            managed,
        );
        let wanted = Wanted {
            taints: vec!["gpu=b:NoSchedule".parse().unwrap()],
            ..Wanted::default()
        };
        let patch = wanted.reconcile(&node).unwrap().1;
        assert_eq!(
            patch["spec"]["taints"],
            json!([{ "key": "gpu", "value": "b", "effect": "NoSchedule" }])
        );
    }

    #[test]
    fn a_plain_node_needs_no_annotation() {
        assert!(
            Wanted::default()
                .reconcile(&core::Node::default())
                .unwrap()
                .0
                .is_empty()
        );
    }
}
