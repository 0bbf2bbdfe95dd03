//! Carries out a plan.

use std::time::Duration;

use serde_json::Value;
use time::OffsetDateTime;
use tokio::time::{Instant, sleep};

use super::order::{self, Stage};
use super::plan::{Plan, Work};
use super::record::{self, Installed, Records};
use super::{prune, wait};
use crate::error::{Error, Result};
use crate::event::Reporter;
use crate::kube::{Chart, KEEP, Kube, Ref, items, text};

const ESTABLISH_LIMIT: Duration = Duration::from_secs(60);

pub async fn apply(kube: &Kube, plan: &Plan, report: &Reporter) -> Result<()> {
    if plan.changes.is_empty() {
        return Ok(());
    }
    let mut work = plan.work.clone();
    let mut records = plan.records.clone();
    for work in &mut work {
        work.added = record::added(&plan.records, &work.addon.name, OffsetDateTime::now_utc());
        announce(work, &mut records);
    }
    if records != plan.records {
        record::write(kube, &records).await?;
    }
    let announced = records.clone();
    let mut outcome = deploy(kube, plan, &mut work, &mut records, report).await;
    if outcome.is_ok() && plan.may_prune {
        outcome = tidy(kube, plan, &work, &mut records, report).await;
    }
    // After a failure too, so that what did finish is not done again.
    if records != announced {
        outcome = outcome.and(record::write(kube, &records).await);
    }
    outcome
}

/// Records what is about to exist beside what does, so that any later run can prune either.
fn announce(work: &Work, records: &mut Records) {
    if !work.apply && !work.install {
        return;
    }
    let record = records.entry(work.addon.name.clone()).or_default();
    (record.unfinished, record.removed) = (true, false);
    record.added = work.added;
    record.objects.extend(work.refs());
    // One that someone has deleted is about to be created by boot.
    let still_there = |id: &Ref| work.adopted.contains(id) || !work.refs().contains(id);
    record.adopted.retain(still_there);
    record.adopted.extend(work.adopted.iter().cloned());
    if let Some(chart) = work.addon.chart.as_ref().filter(|_| work.install) {
        record.release = Some(Installed {
            namespace: chart.namespace.clone(),
            ..Installed::default()
        });
    }
}

async fn deploy(
    kube: &Kube,
    plan: &Plan,
    work: &mut [Work],
    records: &mut Records,
    report: &Reporter,
) -> Result<()> {
    let is_foundation = |object: &&Value| order::stage(&Ref::of(object)) == Stage::Foundation;
    let changed = work
        .iter()
        .filter(|work| work.apply)
        .flat_map(|work| &work.objects);
    let foundations: Vec<Value> = changed.filter(is_foundation).cloned().collect();
    kube.apply(&foundations)
        .await
        .map_err(|error| error.within("cannot apply the add-ons' namespaces and CRDs"))?;
    establish(kube, &foundations).await?;

    for index in 0..work.len() {
        let (earlier, rest) = work.split_at_mut(index);
        let work = &mut rest[0];
        if !work.apply && !work.install {
            continue;
        }
        let name = work.addon.name.clone();
        for other in earlier
            .iter()
            .filter(|other| work.addon.after.contains(&other.addon.name))
        {
            let rolled_out = wait::rollout(kube, &other.addon, &other.refs(), report).await;
            rolled_out.map_err(|error| {
                error.within(format!("{name} comes after {}", other.addon.name))
            })?;
        }
        report.activity(format!("applying {name}"));
        let failed =
            |error: Error| explain(error.within(format!("cannot apply the add-on {name}")));
        let record = records.entry(name.clone()).or_default();
        if let Some(chart) = work.addon.chart.clone().filter(|_| work.install) {
            let before = plan.records.get(&name).and_then(|old| old.release.as_ref());
            let interrupted = before.is_some_and(|old| old.digest.is_empty());
            install(kube, work, &chart, interrupted)
                .await
                .map_err(failed)?;
            record.objects.extend(work.refs());
            record.release = work.record().release;
        }
        if work.apply {
            let rest = work.objects.iter().filter(|object| !is_foundation(object));
            kube.apply(&rest.cloned().collect::<Vec<_>>())
                .await
                .map_err(failed)?;
        }
        record.version = work.addon.version.clone();
        record.network = work.addon.network;
        record.built_in_calico = work.addon.is_built_in_calico();
    }
    Ok(())
}

fn explain(error: Error) -> Error {
    match format!("{error}\n{}", error.excerpt.as_deref().unwrap_or_default()) {
        said if said.contains("immutable") => error
            .or_hint("that field cannot change: delete the object, and boot will create it again"),
        said if said.contains("failed calling webhook") || said.contains("no matches for kind") => {
            error.or_hint("if another add-on provides that, name it in `after` in addon.toml")
        }
        _ => error,
    }
}

async fn install(kube: &Kube, work: &mut Work, chart: &Chart, interrupted: bool) -> Result<()> {
    let addon = &work.addon;
    if let Some(release) = &work.release {
        // helm refuses to go on from a revision that it never finished.
        if interrupted && release.status.starts_with("pending") {
            let newest = release.history.last().cloned();
            kube.remove(newest.as_slice(), addon.timeout).await?;
        }
        // helm would delete these if the chart has dropped them. Pruning decides that instead.
        let precious: Vec<Ref> = release
            .objects
            .iter()
            .map(Ref::of)
            .filter(prune::holds_data)
            .collect();
        let present: Vec<Ref> = kube.find(&precious).await?.iter().map(Ref::of).collect();
        kube.annotate(&present, &format!("{KEEP}=keep")).await?;
    }
    kube.install_with(
        &addon.name,
        chart,
        &addon.all_patches(),
        addon.timeout,
        addon.takes_ownership,
    )
    .await?;
    work.release = kube.release(&addon.name, &chart.namespace).await?;
    establish(kube, work.release.as_ref().map_or(&[], |new| &new.objects)).await
}

/// Waits until the API serves the CRDs among `objects`.
async fn establish(kube: &Kube, objects: &[Value]) -> Result<()> {
    let crds: Vec<Ref> = objects.iter().map(Ref::of).filter(Ref::is_crd).collect();
    let deadline = Instant::now() + ESTABLISH_LIMIT;
    loop {
        let found = kube.find(&crds).await?;
        let conditions = |id| {
            found
                .get(id)
                .map_or(&[][..], |crd| items(crd, "/status/conditions"))
        };
        let established = |c: &Value| c["type"] == "Established" && c["status"] == "True";
        let Some(late) = crds
            .iter()
            .find(|id| !conditions(id).iter().any(established))
        else {
            return Ok(());
        };
        if Instant::now() > deadline {
            let limit = humantime::format_duration(ESTABLISH_LIMIT);
            let error = Error::failed(format!("waited {limit} for {late} to be established"));
            let against = conditions(late).iter().filter(|c| c["status"] == "False");
            return Err(against.fold(error, |error, c| error.because(text(c, "/message"))));
        }
        sleep(Duration::from_millis(250)).await;
    }
}

/// Looks again, since only now is it known what a chart has dropped.
async fn tidy(
    kube: &Kube,
    plan: &Plan,
    work: &[Work],
    records: &mut Records,
    report: &Reporter,
) -> Result<()> {
    let prunings = prune::decide(kube, work, records, &plan.prune_data).await?;
    for pruning in prunings
        .iter()
        .filter(|pruning| !pruning.changes().is_empty())
    {
        let name = &pruning.name;
        report.activity(format!("pruning {name}"));
        let pruned = pruning.carry_out(kube).await;
        pruned.map_err(|error| error.within(format!("cannot prune the add-on {name}")))?;
        pruning
            .spared
            .iter()
            .for_each(|what| report.notice(format!("{name}: {what}")));
    }
    *records = prune::records_after(work, &prunings);
    Ok(())
}
