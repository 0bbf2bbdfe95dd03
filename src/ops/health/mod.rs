//! `boot status` and `boot diagnose`. Both read the same things and judge them by the same checks.
//! A diagnosis also sends probes between the hosts, and looks at the user's pods.

mod archive;
mod cluster;
mod network;
mod redact;

use std::collections::BTreeMap;
use std::path::Path;

use futures::future::join_all;
use serde::Serialize;
use serde_json::Value;
use time::OffsetDateTime;

use super::status::{self, AddonRow, Row, Survey, patiently};
use super::{Env, registered};
use crate::addons;
use crate::config::Config;
use crate::error::Result;
use crate::host::etcd::{self, Usage};
use crate::host::health::{Check, Disk, Finding, checks, order};
use crate::kube::items;

/// The library's `Status`, and all that its types have no field for.
#[derive(Serialize)]
pub(crate) struct Report {
    pub api: bool,
    pub nodes: Vec<NodeReport>,
    pub addons: Vec<AddonReport>,
    pub etcd: Option<EtcdReport>,
    pub findings: Vec<Finding>,
}

#[derive(Serialize)]
pub(crate) struct NodeReport {
    #[serde(flatten)]
    pub row: Row,
    /// Each of the Node's conditions, with its status.
    pub conditions: BTreeMap<String, String>,
    pub disks: Vec<Disk>,
    pub reboot_required: Option<bool>,
    pub restarting_units: Vec<String>,
}

#[derive(Serialize)]
pub(crate) struct AddonReport {
    #[serde(flatten)]
    pub row: AddonRow,
    pub ready: Option<bool>,
}

#[derive(Serialize)]
pub(crate) struct EtcdReport {
    pub members: Vec<EtcdMember>,
    /// Of the largest member.
    #[serde(flatten)]
    pub usage: Usage,
}

#[derive(Serialize)]
pub(crate) struct EtcdMember {
    pub name: String,
    pub healthy: bool,
    pub learner: bool,
}

/// What the API and etcd tell beyond the survey. Each is `None` if it could not be read.
#[derive(Default)]
struct Workloads {
    unready_addons: Option<BTreeMap<String, Vec<String>>>,
    dns_pods: Option<Vec<Value>>,
    etcd: Option<Usage>,
    /// One for each of those that boot tried to read, and could not.
    unread: Vec<Finding>,
}

pub(crate) async fn status(env: &Env, config: &Config) -> Result<Report> {
    let survey = status::survey(env, config).await?;
    let workloads = Workloads::read(config, &survey).await;
    let findings = findings(config, &survey, &workloads);
    Ok(report(survey, workloads, findings).await)
}

/// With `archive`, it also writes the files for a bug report there.
pub(crate) async fn diagnose(env: &Env, config: &Config, archive: Option<&Path>) -> Result<Report> {
    let archive = archive.map(archive::Archive::new).transpose()?;
    let survey = status::survey(env, config).await?;
    let workloads = Workloads::read(config, &survey).await;
    let mut findings = findings(config, &survey, &workloads);
    let dns_pods = workloads.dns_pods.as_deref().unwrap_or_default();
    let pending = pods(
        &survey,
        "pods?fieldSelector=status.phase%3DPending&limit=500",
    );
    let (probed, pending) = tokio::join!(network::probe(env, config, &survey, dns_pods), pending);
    findings.extend(probed);
    match pending.unwrap_or(Ok(Vec::new())) {
        Ok(pending) => findings.extend(cluster::images(&survey, &pending)),
        Err(error) => findings.push(Finding::unread(Check::Image, "the pending pods", &error)),
    }
    let files = match archive {
        Some(_) => archive::gather(env, &survey).await,
        None => BTreeMap::new(),
    };
    let report = report(survey, workloads, findings).await;
    if let Some(archive) = archive {
        archive.write(config, files, &report)?;
    }
    Ok(report)
}

fn findings(config: &Config, survey: &Survey, workloads: &Workloads) -> Vec<Finding> {
    let now = OffsetDateTime::now_utc();
    let hosts = survey.members.iter().flat_map(|own| {
        checks::all(&own.facts, &own.health, now)
            .into_iter()
            .map(|finding| finding.on(&own.label))
    });
    let attempts = survey.attempts.iter().flat_map(|own| {
        let found = checks::of_attempt(&own.facts, &own.health);
        found.into_iter().map(|finding| finding.on(&own.label))
    });
    hosts
        .chain(attempts)
        .chain(workloads.unread.clone())
        .chain(cluster::all(config, survey, workloads))
        .collect()
}

/// The pods at a path below `/api/v1`. `None` if no API answers.
async fn pods(survey: &Survey, path: &str) -> Option<Result<Vec<Value>>> {
    let list = patiently(
        survey
            .kube
            .as_ref()?
            .get::<Value>(&format!("/api/v1/{path}")),
    )
    .await;
    Some(list.map(|list| items(&list.unwrap_or_default(), "/items").to_vec()))
}

impl Workloads {
    async fn read(config: &Config, survey: &Survey) -> Self {
        let unready = async { Some(patiently(addons::unready(survey.kube.as_ref()?)).await) };
        let planes = survey
            .members
            .iter()
            .filter(|own| own.facts.has_control_plane_state());
        let usages = join_all(planes.map(|own| patiently(etcd::usage(&own.remote))));
        let dns = pods(
            survey,
            "namespaces/kube-system/pods?labelSelector=k8s-app%3Dkube-dns",
        );
        let (unready_addons, usages, dns_pods) = tokio::join!(unready, usages, dns);
        let mut unread = Vec::new();
        if let Some(Err(error)) = &unready_addons {
            unread.push(Finding::unread(Check::Addon, "the add-ons", error));
        }
        if let Some(Err(error)) = &dns_pods {
            unread.push(Finding::unread(Check::Dns, "the DNS pods", error));
        }
        // The members of boot's own etcd have findings of their own. An external one may just refuse boot.
        if let Some(Err(error)) = usages
            .first()
            .filter(|_| !config.has_own_etcd() && usages.iter().all(Result::is_err))
        {
            unread.push(
                Finding::unread(Check::Etcd, "the external etcd", error)
                    .warning_if(survey.status.api),
            );
        }
        // A cluster that was built without kubeadm's DNS may have one by another name, or none.
        let is_expected = |pods: &Vec<Value>| {
            !pods.is_empty() || config.kubeconfig.is_none() && config.has_kubeadms_dns()
        };
        Self {
            unread,
            unready_addons: unready_addons.and_then(Result::ok),
            dns_pods: dns_pods.and_then(Result::ok).filter(is_expected),
            etcd: usages
                .into_iter()
                .flatten()
                .max_by_key(|usage| (usage.alarms.len(), usage.bytes)),
        }
    }
}

async fn report(mut survey: Survey, workloads: Workloads, mut findings: Vec<Finding>) -> Report {
    order(&mut findings);
    let rows = std::mem::take(&mut survey.status.nodes);
    let node = |row: Row| {
        let member = survey
            .members
            .iter()
            .find(|own| Some(&own.label) == row.host.as_ref());
        let node = survey
            .nodes
            .iter()
            .find(|node| registered::name(node) == row.name && row.state != "not joined");
        let conditions = node.and_then(|node| node.status.as_ref()?.conditions.as_ref());
        let units = member.iter().flat_map(|own| &own.health.units);
        NodeReport {
            conditions: conditions
                .into_iter()
                .flatten()
                .map(|own| (own.type_.clone(), own.status.clone()))
                .collect(),
            disks: member
                .map(|own| own.health.disks.clone())
                .unwrap_or_default(),
            reboot_required: member
                .filter(|_| row.problem.is_none())
                .map(|own| own.health.reboot_due),
            restarting_units: units
                .filter(|unit| unit.restarting)
                .map(|unit| unit.name.clone())
                .collect(),
            row,
        }
    };
    let nodes = rows.into_iter().map(node).collect();
    let members = survey
        .etcd
        .iter()
        .flatten()
        .map(|(member, healthy)| EtcdMember {
            name: member.label(),
            healthy: *healthy,
            learner: member.learner,
        });
    let etcd = workloads.etcd.map(|usage| EtcdReport {
        members: members.collect(),
        usage,
    });
    let status = survey.close().await;
    let addon = |row: AddonRow| {
        let known = workloads
            .unready_addons
            .as_ref()
            .filter(|_| matches!(row.state, "applied" | "unwanted"));
        AddonReport {
            ready: known.map(|unready| !unready.contains_key(&row.name)),
            row,
        }
    };
    Report {
        api: status.api,
        nodes,
        addons: status.addons.into_iter().map(addon).collect(),
        etcd,
        findings,
    }
}
