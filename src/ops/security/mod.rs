//! `boot security report`: reads the live hosts, and changes nothing.

mod checks;

use futures::future::join_all;
use serde::Serialize;

use super::Env;
use super::fleet::{Fleet, Found};
use crate::config::{Config, Policy};
use crate::engine::Machine;
use crate::error::{Error, Result};
use crate::event::Event;
use crate::host::{Keys, Posture, Script, etcd};
use crate::shell::quote;
use crate::steps::reconfigure::COMPONENTS;

#[derive(Debug, Serialize)]
pub(crate) struct Finding {
    /// The number in the CIS Kubernetes Benchmark, where it has one.
    pub id: Option<&'static str>,
    pub message: String,
    /// The key that mends it, or what else to do.
    pub fix: String,
    /// A choice that depends on the workloads or the team. `--check` lets it pass.
    pub advice: bool,
    pub hosts: Vec<String>,
}

/// A host that cannot be read is reported as failed, and the others are still checked.
pub(crate) async fn report(env: &Env, config: &Config) -> Result<Vec<Finding>> {
    let all = Vec::from_iter(0..config.hosts.len());
    let fleet = Fleet::survey(env, config, &env.access(config, true), &all, false).await?;
    let planes = fleet
        .control_planes
        .iter()
        .map(|own| check(config, &own.machine, own.found.clone()));
    let workers = fleet
        .workers
        .iter()
        .map(async |own| check(config, &own.machine, fleet.worker(own).await).await);
    let (planes, workers) = tokio::join!(join_all(planes), join_all(workers));
    let mut findings: Vec<Finding> = Vec::new();
    for (machine, found) in fleet.selected().zip(planes.into_iter().chain(workers)) {
        let host = machine.label().to_owned();
        let report = |error: Error| {
            env.events.emit(Event::HostFailed {
                host: host.clone(),
                step: None,
                error,
            })
        };
        for own in found.map_err(report).unwrap_or_default() {
            match findings
                .iter_mut()
                .find(|known| known.message == own.message)
            {
                Some(known) => known.hosts.push(host.clone()),
                None => findings.push(Finding {
                    hosts: vec![host.clone()],
                    ..own
                }),
            }
        }
    }
    fleet.close().await;
    if Policy::load(&env.folder)?.keys.is_plain() && env.folder.pki().join("ca.key").exists() {
        findings.push(checks::keys_in_the_clear());
    }
    findings.sort_by_key(|own| own.advice);
    Ok(findings)
}

async fn check(config: &Config, machine: &Machine, found: Result<Found>) -> Result<Vec<Finding>> {
    let facts = found?.facts;
    let record = facts.record.as_ref().filter(|_| facts.is_member());
    let record = record.ok_or_else(|| Error::failed("it has not joined the cluster"))?;
    let (remote, data) = (
        machine.remote().await?,
        config.etcd_data().unwrap_or(etcd::DATA),
    );
    let body = format!("{COMPONENTS}\nset -- {}\n{}", quote(data), Posture::PROBE);
    let posture = Posture::parse(
        &remote
            .read(&Script::new("read the components' settings", body))
            .await?,
    )?;
    let mut expected = vec!["kubelet"];
    if record.control_plane {
        expected.extend([
            "kube-apiserver",
            "kube-controller-manager",
            "kube-scheduler",
        ]);
        expected.extend(config.has_own_etcd().then_some("etcd"));
    }
    if let Some(name) = expected
        .iter()
        .find(|name| !posture.flags.contains_key(**name))
    {
        return Err(
            Error::failed(format!("{name} is not running, so it cannot be checked"))
                .with_hint("see `boot diagnose`"),
        );
    }
    let encrypts = record.control_plane
        && Keys::on_disk(&remote)
            .await?
            .is_some_and(|keys| keys.encrypts("secrets"));
    Ok(checks::all(&posture, encrypts, data))
}
