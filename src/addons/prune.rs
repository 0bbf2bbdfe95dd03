//! Decides what to delete of the objects that are no longer wanted, and deletes it.

use std::collections::BTreeSet;

use serde_json::Value;
use time::OffsetDateTime;

use super::order::{self, Stage};
use super::plan::Work;
use super::record::{Record, Records};
use super::{Addon, DEFAULT_TIMEOUT};
use crate::error::Result;
use crate::event::Change;
use crate::kube::{Found, KEEP, Kube, Ref, Release, items, text};

/// What becomes of one add-on's unwanted objects.
#[derive(Default)]
pub struct Pruning {
    pub name: String,
    /// The release to remove, and its namespace.
    release: Option<(Release, String)>,
    /// Whether `helm uninstall` would delete something that has to stay.
    spares_from_helm: bool,
    delete: Vec<Ref>,
    /// Each with the reason, as a sentence for the user.
    pub spared: Vec<String>,
    kept: BTreeSet<Ref>,
}

/// An add-on of which a plan would delete something.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Prune {
    pub name: String,
    /// The add-on is no longer in the folder, or is disabled.
    pub whole: bool,
    /// When it was first applied. One with no time counts as seen by every folder.
    pub added: Option<OffsetDateTime>,
}

pub(super) fn summary(prunings: &[Pruning], wanted: &[Addon], records: &Records) -> Vec<Prune> {
    let deletes = |pruning: &&Pruning| pruning.release.is_some() || !pruning.delete.is_empty();
    let prune = |Pruning { name, .. }: &Pruning| Prune {
        name: name.clone(),
        whole: wanted.iter().all(|addon| addon.name != *name),
        added: records.get(name).and_then(Record::added_at),
    };
    prunings.iter().filter(deletes).map(prune).collect()
}

pub fn holds_data(id: &Ref) -> bool {
    let volume = id.group().is_empty() && id.kind.starts_with("PersistentVolume");
    volume || id.is_crd() || id.is_namespace() || id.kind.starts_with("VolumeSnapshot")
}

/// Asks the API only if a record has objects that are not wanted any more.
pub async fn decide(
    kube: &Kube,
    work: &[Work],
    records: &Records,
    prune_data: &BTreeSet<String>,
) -> Result<Vec<Pruning>> {
    let wanted: BTreeSet<Ref> = work.iter().flat_map(Work::refs).collect();
    let mut cases = Vec::new();
    for (name, record) in records {
        let work = work.iter().find(|work| work.addon.name == *name);
        let mut pruning = Pruning {
            name: name.clone(),
            ..Pruning::default()
        };
        let mut stale = record.objects.clone();
        if let Some(old) = record
            .release
            .as_ref()
            .filter(|_| work.is_none_or(|w| w.addon.chart.is_none()))
            && let Some(release) = kube.release(name, &old.namespace).await?
        {
            stale.extend(release.objects.iter().map(Ref::of));
            pruning.release = Some((release, old.namespace.clone()));
        }
        match prune_data.contains(name) {
            true => stale.extend(record.kept.iter().cloned()),
            false => pruning.kept = &record.kept - &wanted,
        }
        cases.push((pruning, record, &stale - &wanted));
    }
    let stale = cases.iter().flat_map(|(.., stale)| stale);
    let mut live = Found::default();
    if cases
        .iter()
        .any(|(pruning, _, stale)| !stale.is_empty() || pruning.release.is_some())
    {
        live = kube
            .find(&stale.chain(&wanted).cloned().collect::<Vec<_>>())
            .await?;
    }
    // By UID, since one object has many names: other API versions, or a namespace that it ignores.
    let in_use: BTreeSet<&str> = wanted
        .iter()
        .filter_map(|id| live.get(id))
        .map(uid)
        .collect();
    let mut doomed = BTreeSet::new();
    let mut namespaces = Vec::new();
    for (index, (pruning, record, stale)) in cases.iter_mut().enumerate() {
        let consent = prune_data.contains(&pruning.name);
        for id in stale.iter() {
            let Some(object) = live.get(id).filter(|object| !in_use.contains(uid(object))) else {
                continue;
            };
            if record.adopted.contains(id) {
                pruning.spared.push(format!(
                    "leave {}, which boot did not create",
                    Ref::of(object)
                ));
            } else if needed_by(object, &wanted, work) {
                pruning.keep(object, "an add-on still uses it");
            } else if id.is_namespace() && !consent && !has_keep(object) {
                namespaces.push((index, object));
            } else if (holds_data(id) || has_keep(object)) && !consent {
                pruning.keep(object, "it may hold data; prune_data = true deletes it");
            } else {
                doomed.insert(uid(object));
                pruning.delete.push(Ref::of(object));
            }
        }
    }
    let mut prunings: Vec<Pruning> = cases.into_iter().map(|(pruning, ..)| pruning).collect();
    for (index, namespace) in namespaces {
        let contents = kube.contents(text(namespace, "/metadata/name")).await;
        let pruning = &mut prunings[index];
        let other = contents.map(|found| {
            found
                .iter()
                .find(|o| !doomed.contains(uid(o)) && !pruning.is_residue(o))
                .map(Ref::of)
        });
        match other {
            Ok(None) => pruning.delete.push(Ref::of(namespace)),
            Ok(Some(other)) => pruning.keep(
                namespace,
                &format!("it holds {other}; prune_data = true deletes it"),
            ),
            Err(error) => pruning.keep(namespace, &format!("what it holds is unknown ({error})")),
        }
    }
    for pruning in &mut prunings {
        let of_release = pruning
            .release
            .iter()
            .flat_map(|(release, _)| &release.objects);
        let mut deleted_by_helm = of_release
            .filter(|o| !has_keep(o))
            .filter_map(|o| live.get(&Ref::of(o)));
        pruning.spares_from_helm =
            deleted_by_helm.any(|object| !pruning.delete.contains(&Ref::of(object)));
    }
    Ok(prunings)
}

fn uid(object: &Value) -> &str {
    text(object, "/metadata/uid")
}

fn has_keep(object: &Value) -> bool {
    object["metadata"]["annotations"][KEEP] == "keep"
}

/// Whether deleting this namespace or CRD would take a wanted object or release with it.
fn needed_by(object: &Value, wanted: &BTreeSet<Ref>, work: &[Work]) -> bool {
    let id = Ref::of(object);
    let defined = (
        text(object, "/spec/group"),
        text(object, "/spec/names/kind"),
    );
    let mut charts = work.iter().filter_map(|work| work.addon.chart.as_ref());
    id.is_crd()
        && wanted
            .iter()
            .any(|other| (other.group(), other.kind.as_str()) == defined)
        || id.is_namespace() && wanted.iter().any(|other| other.namespace == id.name)
        || id.is_namespace() && charts.any(|chart| chart.namespace == id.name)
}

impl Pruning {
    fn keep(&mut self, object: &Value, reason: &str) {
        let id = Ref::of(object);
        self.spared.push(format!("keep {id}: {reason}"));
        self.kept.insert(id);
    }

    /// What Kubernetes itself puts in a namespace, or derives from an object that is judged itself.
    fn is_residue(&self, object: &Value) -> bool {
        const PARENTS: [&str; 8] = [
            "CronJob",
            "DaemonSet",
            "Deployment",
            "Job",
            "Pod",
            "ReplicaSet",
            "Service",
            "StatefulSet",
        ];
        let id = Ref::of(object);
        let mut owners = items(object, "/metadata/ownerReferences").iter();
        match id.kind.as_str() {
            _ if holds_data(&id) => false,
            "ServiceAccount" if id.name == "default" => true,
            "ConfigMap" if id.name == "kube-root-ca.crt" => true,
            "Endpoints" | "Lease" => true,
            _ if self
                .release
                .iter()
                .any(|(release, _)| release.history.contains(&id)) =>
            {
                true
            }
            _ => owners.any(|owner| PARENTS.contains(&text(owner, "/kind"))),
        }
    }

    pub fn changes(&self) -> Vec<Change> {
        let uninstall = self
            .release
            .iter()
            .map(|_| "uninstall the release".to_owned());
        let deletions = self.delete.iter().map(|id| format!("delete {id}"));
        let all = uninstall
            .chain(deletions)
            .chain(self.spared.iter().cloned());
        all.map(|what| Change::new(format!("{}: {what}", self.name)))
            .collect()
    }

    pub async fn carry_out(&self, kube: &Kube) -> Result<()> {
        if let Some((_, namespace)) = self.release.as_ref().filter(|_| !self.spares_from_helm) {
            kube.uninstall(&self.name, namespace, DEFAULT_TIMEOUT)
                .await?;
        }
        for stage in [
            Stage::Hook,
            Stage::Custom,
            Stage::Workload,
            Stage::Support,
            Stage::Foundation,
        ] {
            let due = self.delete.iter().filter(|id| order::stage(id) == stage);
            kube.remove(&due.cloned().collect::<Vec<_>>(), DEFAULT_TIMEOUT)
                .await
                .map_err(|error| {
                    error.or_hint(
                        "if an object stays, a finalizer holds it: see its metadata.finalizers",
                    )
                })?;
        }
        match self.release.as_ref().filter(|_| self.spares_from_helm) {
            Some((release, _)) => kube.remove(&release.history, DEFAULT_TIMEOUT).await,
            None => Ok(()),
        }
    }
}

pub fn records_after(work: &[Work], prunings: &[Pruning]) -> Records {
    let mut records: Records = work
        .iter()
        .map(|work| (work.addon.name.clone(), work.record()))
        .collect();
    for pruning in prunings.iter().filter(|pruning| !pruning.kept.is_empty()) {
        let removed = || Record {
            removed: true,
            ..Record::default()
        };
        records
            .entry(pruning.name.clone())
            .or_insert_with(removed)
            .kept = pruning.kept.clone();
    }
    records
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::addons::tests::loaded;

    #[test]
    fn only_add_ons_that_lose_something_are_prunes() {
        let object = json!({"kind": "ConfigMap"});
        let [mut flannel, mut dropped, mut spared] =
            ["flannel", "dropped", "spared"].map(|name| Pruning {
                name: name.into(),
                ..Pruning::default()
            });
        flannel.delete.push(Ref::of(&object));
        dropped.delete.push(Ref::of(&object));
        spared.keep(&object, "it may hold data");
        let record = Record {
            added: Some(0),
            ..Record::default()
        };
        let records = Records::from([("dropped".into(), record)]);
        let prunes = summary(&[flannel, dropped, spared], &loaded("", &[]), &records);
        let found: Vec<_> = prunes
            .iter()
            .map(|p| (&*p.name, p.whole, p.added))
            .collect();
        let epoch = Some(OffsetDateTime::UNIX_EPOCH);
        assert_eq!(found, [("flannel", false, None), ("dropped", true, epoch)]);
    }
}
