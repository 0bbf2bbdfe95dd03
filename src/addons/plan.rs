//! Compares the add-ons with the cluster. Nothing here writes.

use std::collections::BTreeSet;

use futures::future::try_join_all;
use serde_json::{Value, json};

use super::prune::{self, Prune, Pruning};
use super::record::{self, Installed, Record, Records};
use super::{Addon, diff, order, pod_network};
use crate::config::Config;
use crate::error::{Error, Result};
use crate::event::Change;
use crate::kube::{Chart, Found, Kube, Ref, Release, complaints};
use crate::local::sha256;

pub struct Plan {
    /// Empty when there is nothing to do.
    pub changes: Vec<Change>,
    pub(super) work: Vec<Work>,
    /// Add-ons with a record that may lose volumes, CRDs and namespaces in use.
    pub(super) prune_data: BTreeSet<String>,
    pub(super) records: Records,
    prunes: Vec<Prune>,
    /// False when pruning needs a consent that the run could not ask for.
    pub(crate) may_prune: bool,
}

impl Plan {
    /// Leaves every other add-on as it is in the cluster, and prunes nothing.
    pub(crate) fn keep_only(&mut self, names: &[&str]) {
        self.work
            .retain(|work| names.contains(&work.addon.name.as_str()));
        self.may_prune = false;
    }

    /// The add-ons of which the plan would delete something. What a chart's upgrade drops is not
    /// known until helm has run.
    pub(crate) fn prunes(&self) -> Vec<Prune> {
        self.prunes.clone()
    }
}

/// One wanted add-on.
#[derive(Clone)]
pub(super) struct Work {
    pub addon: Addon,
    /// Patched, and in the order of applying them.
    pub objects: Vec<Value>,
    pub release: Option<Release>,
    /// Those of `objects` that boot did not create.
    pub adopted: BTreeSet<Ref>,
    /// From its record. A new add-on gets one when it is applied.
    pub added: Option<i64>,
    pub apply: bool,
    pub install: bool,
}

impl Work {
    async fn new(kube: &Kube, addon: &Addon) -> Result<Self> {
        let (mut objects, patches) = (addon.all_objects(), addon.all_patches());
        let mut release = None;
        if let Some(chart) = &addon.chart {
            release = kube.release(&addon.name, &chart.namespace).await?;
        } else if !patches.is_empty() {
            objects = kube.kustomize(&objects, &patches).await.map_err(|error| {
                let error = error.within(format!("cannot apply addons/{}/patches/", addon.name));
                error.or_hint("a patch must give its object's kind, name and namespace; `boot render` shows them")
            })?;
        }
        objects.sort_by_key(|object| order::stage(&Ref::of(object)));
        Ok(Self {
            addon: addon.clone(),
            objects,
            release,
            adopted: BTreeSet::new(),
            added: None,
            apply: false,
            install: false,
        })
    }

    fn of_chart(&self) -> &[Value] {
        self.release.as_ref().map_or(&[], |found| &found.objects)
    }

    pub fn refs(&self) -> BTreeSet<Ref> {
        self.objects
            .iter()
            .chain(self.of_chart())
            .map(Ref::of)
            .collect()
    }

    pub fn digest(&self) -> String {
        sha256(json!([self.addon.chart, self.addon.all_patches()]).to_string())
    }

    /// The record once all is done. `kept` is pruning's to fill.
    pub fn record(&self) -> Record {
        Record {
            version: self.addon.version.clone(),
            added: self.added,
            network: self.addon.network,
            built_in_calico: self.addon.is_built_in_calico(),
            release: self.addon.chart.as_ref().map(|chart| Installed {
                namespace: chart.namespace.clone(),
                digest: self.digest(),
                revision: self.release.as_ref().map_or(0, |found| found.revision),
            }),
            objects: self.refs(),
            adopted: self.adopted.clone(),
            ..Record::default()
        }
    }

    /// Why helm has to run, apart from drift.
    fn chart_change(&self, chart: &Chart, record: Option<&Record>) -> Result<Option<String>> {
        let name = &self.addon.name;
        let installed = record.and_then(|record| record.release.as_ref());
        if let Some(old) = installed.filter(|old| old.namespace != chart.namespace) {
            let message = format!(
                "the release {name} cannot move from {} to {}",
                old.namespace, chart.namespace
            );
            return Err(Error::usage(message)
                .with_hint("disable the add-on and apply, then enable it again"));
        }
        let version = chart.version.as_deref();
        let Some(release) = &self.release else {
            let version = version.unwrap_or("from its folder");
            return Ok(Some(format!(
                "install the chart {version} in {}",
                chart.namespace
            )));
        };
        let current = installed.filter(|old| old.digest == self.digest());
        if release.status == "deployed"
            && current.is_some_and(|old| old.revision == release.revision)
        {
            return Ok(None);
        }
        let mut reasons = Vec::new();
        if release.status != "deployed" {
            reasons.push(format!("it is {}", release.status));
        }
        let old = &release.chart_version;
        if let Some(new) =
            version.filter(|new| new.trim_start_matches('v') != old.trim_start_matches('v'))
        {
            reasons.push(format!("{old} to {new}"));
        }
        let keys = diff::changed_keys(&release.values, &chart.values);
        if !keys.is_empty() {
            reasons.push(format!("new values for {}", keys.join(", ")));
        }
        if reasons.is_empty() {
            reasons.push(match installed {
                Some(_) if current.is_some() => "helm was run by someone else".into(),
                Some(old) if !old.digest.is_empty() => "its chart or patches changed".into(),
                _ => "boot has no record of finishing it".into(),
            });
        }
        Ok(Some(format!(
            "upgrade the release ({})",
            reasons.join("; ")
        )))
    }
}

/// With nothing to do, and no charts or patches, this is two starts of kubectl side by side.
pub async fn plan(kube: &Kube, config: &Config, addons: &[Addon]) -> Result<Plan> {
    let mut work = try_join_all(addons.iter().map(|addon| Work::new(kube, addon))).await?;
    let wanted = work
        .iter()
        .flat_map(|work| work.objects.iter().chain(work.of_chart()));
    let wanted: Vec<Value> = wanted.cloned().collect();
    let refs: Vec<Ref> = wanted
        .iter()
        .map(Ref::of)
        .chain([record::location()])
        .collect();
    let (live, dry_run) = tokio::try_join!(kube.find(&refs), kube.dry_run(&wanted))?;
    let records = record::decode(live.get(&record::location()))?;
    pod_network::check(kube, addons, &records).await?;

    let mut changes = Vec::new();
    let known = Known::new(&records);
    for work in &mut work {
        let name = work.addon.name.clone();
        work.added = records.get(&name).and_then(|record| record.added);
        let compare = |objects| compare(kube, &name, objects, &live, dry_run.as_ref().ok());
        let mut of_chart = Vec::new();
        if let Some(chart) = &work.addon.chart {
            of_chart = match work.chart_change(chart, records.get(&name))? {
                Some(reason) => vec![Change::new(format!("{name}: {reason}"))],
                // What helm has installed is no reason to run it again, even if it is not strictly valid.
                None => compare(work.of_chart()).await?.0,
            };
        }
        let (mut own, refused) = compare(&work.objects).await?;
        if refused {
            // It may depend on a CRD or webhook that this same run puts right.
            own.push(Change::new(format!("{name}: apply without a diff")));
        }
        (work.install, work.apply) = (!of_chart.is_empty(), !own.is_empty());
        changes.extend(of_chart.into_iter().chain(own));
        let own = work.objects.iter().map(Ref::of);
        work.adopted = own
            .filter(|id| live.get(id).is_some() && !known.created(id))
            .collect();
    }

    if let Some(refusal) = dry_run.err().filter(|_| !changes.is_empty()) {
        let said = complaints(&refusal).map(|line| format!("the API refuses a dry run: {line}"));
        changes.extend(said.map(Change::new));
    }

    let consenting = config.addons.iter().filter(|(_, addon)| addon.prune_data);
    let mut plan = Plan {
        changes,
        work,
        prune_data: consenting.map(|(name, _)| name.clone()).collect(),
        records,
        prunes: Vec::new(),
        may_prune: true,
    };
    let pruning = prune::decide(kube, &plan.work, &plan.records, &plan.prune_data).await?;
    plan.prunes = prune::summary(&pruning, addons, &plan.records);
    plan.changes
        .extend(pruning.iter().flat_map(Pruning::changes));
    if plan.changes.is_empty() {
        plan.changes = bookkeeping(&plan.records, &prune::records_after(&plan.work, &pruning));
    }
    Ok(plan)
}

/// The objects that boot created, whichever add-on they were in.
struct Known(BTreeSet<[String; 4]>);

impl Known {
    fn new(records: &Records) -> Self {
        let created = records
            .values()
            .flat_map(|r| r.objects.difference(&r.adopted).chain(&r.kept));
        Self(created.map(|id| id.identity().map(str::to_owned)).collect())
    }

    fn created(&self, id: &Ref) -> bool {
        self.0.contains(&id.identity().map(str::to_owned))
    }
}

/// `dry_run` is missing when the API refused any object of any add-on, as it does when a
/// namespace or CRD is still to be made. Those that exist are then tried on their own; the flag
/// tells that they were refused too.
async fn compare(
    kube: &Kube,
    name: &str,
    objects: &[Value],
    live: &Found,
    dry_run: Option<&Found>,
) -> Result<(Vec<Change>, bool)> {
    let (mut changes, mut own_run, mut refused) = (Vec::new(), Found::default(), false);
    if dry_run.is_none() {
        let existing = objects
            .iter()
            .filter(|object| live.get(&Ref::of(object)).is_some());
        match kube.dry_run(&existing.cloned().collect::<Vec<_>>()).await? {
            Ok(found) => own_run = found,
            Err(_) => refused = true,
        }
    }
    let after = dry_run.unwrap_or(&own_run);
    for object in objects {
        let id = Ref::of(object);
        match (live.get(&id), after.get(&id)) {
            (None, _) => changes.push(diff::create(name, object)),
            (Some(live), Some(after)) => changes.extend(diff::update(name, live, after)),
            (Some(_), None) => {}
        }
    }
    Ok((changes, refused))
}

fn bookkeeping(before: &Records, after: &Records) -> Vec<Change> {
    let names: BTreeSet<&String> = before.keys().chain(after.keys()).collect();
    let stale = names
        .into_iter()
        .filter(|name| before.get(*name) != after.get(*name));
    stale
        .map(|name| Change::new(format!("{name}: update its record in the cluster")))
        .collect()
}
