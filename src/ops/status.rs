//! `boot status`: asks every host and the API at once, and changes nothing.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::Node as ApiNode;
use serde::Serialize;
use time::OffsetDateTime;

use super::membership::Identity;
use super::{Env, hosted_plane, registered, resolve};
use crate::addons::{self, Applied};
use crate::config::{Config, Lock, Role};
use crate::engine::{Cluster, Machine, Node};
use crate::error::{Cause, Error, Kind, Result};
use crate::host::etcd::{self, Member};
use crate::host::health::Health;
use crate::host::{Facts, Remote, Script};
use crate::kube::{Kube, is_ready, node_info};
use crate::pki::Store;

const LOOKS_AT_ONCE: usize = 128;
/// For a host that has let boot log in, and for each API server.
const PATIENCE: Duration = Duration::from_secs(30);

#[derive(Serialize)]
pub struct Status {
    pub api: bool,
    pub nodes: Vec<Row>,
    pub addons: Vec<AddonRow>,
}

#[derive(Default, Serialize)]
pub struct Row {
    pub name: String,
    /// Its label in `cluster.toml`.
    pub host: Option<String>,
    pub role: String,
    pub address: Option<IpAddr>,
    pub state: &'static str,
    pub cordoned: bool,
    pub listed: bool,
    pub kubelet: Option<String>,
    pub runtime: Option<String>,
    pub etcd: Option<&'static str>,
    pub certificate_days: Option<i64>,
    /// What boot could not find out, and why.
    pub problem: Option<String>,
}

#[derive(Serialize)]
pub struct AddonRow {
    pub name: String,
    pub version: Option<String>,
    pub state: &'static str,
}

/// What a host says of itself.
struct Seen {
    row: Row,
    member: Option<Visited>,
    attempt: Option<Visited>,
}

/// A member of this cluster that answered.
pub(super) struct Visited {
    pub label: String,
    pub node: Node,
    pub remote: Remote,
    pub facts: Arc<Facts>,
    pub health: Health,
}

/// All that `status` has read. Its links stay open until it is dropped.
pub(super) struct Survey {
    pub status: Status,
    pub members: Vec<Visited>,
    /// Hosts on which `kubeadm init` or `join` has not succeeded.
    pub attempts: Vec<Visited>,
    pub kube: Option<Kube>,
    pub nodes: Vec<ApiNode>,
    /// etcd's members, each with whether it is healthy.
    pub etcd: Option<Vec<(Member, bool)>>,
}

pub async fn status(env: &Env, config: &Config) -> Result<Status> {
    Ok(survey(env, config).await?.close().await)
}

impl Survey {
    pub async fn close(self) -> Status {
        let closed = join_all(
            self.members
                .iter()
                .chain(&self.attempts)
                .map(|own| own.remote.connection.close()),
        );
        let _ = tokio::time::timeout(Duration::from_secs(2), closed).await;
        self.status
    }
}

pub(super) async fn survey(env: &Env, config: &Config) -> Result<Survey> {
    let (lock, pki) = (Lock::load(&env.folder)?, Store::load(&env.folder.pki())?);
    let identity = match hosted_plane::identity(config, &lock, &pki).await {
        // The hosts can be checked without the hosted API, whose silence is then a finding.
        Err(error) if error.kind != Kind::Usage && lock.has_served() => Identity::new(&lock, &pki)?,
        identity => identity?,
    };
    let access = env.access(config, true);
    let machines: Vec<_> = (config.hosts.iter())
        .map(|host| Machine::new(host, &access))
        .collect();
    let looks = stream::iter(machines.iter().enumerate())
        .map(async |(at, machine)| (at, look(config, &identity, machine).await));
    let mut seen: Vec<_> = looks.buffer_unordered(LOOKS_AT_ONCE).collect().await;
    seen.sort_by_key(|(at, _)| *at);
    let mut seen: Vec<Seen> = seen.into_iter().map(|(_, seen)| seen).collect();

    let (api, members) = tokio::join!(ask_api(env, config, &seen), ask_etcd(config, &seen));
    let (kube, api) = api.unzip();
    let (nodes, applied) = api.unzip();
    let mut unlisted: Vec<&ApiNode> = nodes.iter().flatten().collect();
    // Hosts that told their own name go first, so that no guess takes their Node.
    for known in [true, false] {
        let hosts = config.hosts.iter().zip(&mut seen);
        for (host, Seen { row, .. }) in hosts.filter(|(_, s)| s.row.address.is_some() == known) {
            let own = unlisted.iter().position(|node| match known {
                true => row.state != "foreign" && registered::name(node) == row.name,
                false => registered::may_be(host, node),
            });
            match own {
                Some(at) => add_node(row, unlisted.remove(at)),
                None if row.state == "unknown" && nodes.is_some() => row.state = "not registered",
                None => {}
            }
        }
    }
    let attempts = seen
        .iter_mut()
        .filter_map(|seen| seen.attempt.take())
        .collect();
    let (mut rows, visited): (Vec<Row>, Vec<_>) =
        seen.into_iter().map(|seen| (seen.row, seen.member)).unzip();
    rows.extend(unlisted.into_iter().map(|node| {
        let mut row = Row {
            role: registered::role(node).to_string(),
            state: "unknown",
            ..Row::default()
        };
        add_node(&mut row, node);
        row
    }));
    members
        .iter()
        .for_each(|all| add_etcd(&mut rows, all.clone()));
    Ok(Survey {
        status: Status {
            api: nodes.is_some(),
            nodes: rows,
            addons: addon_rows(env, config, applied.flatten()),
        },
        members: visited.into_iter().flatten().collect(),
        attempts,
        kube,
        nodes: nodes.unwrap_or_default(),
        etcd: members,
    })
}

async fn look(config: &Config, identity: &Identity, machine: &Machine) -> Seen {
    let host = &machine.host;
    let mut row = Row {
        name: host.label(),
        host: Some(host.label()),
        role: host.role.to_string(),
        state: "unreachable",
        listed: true,
        ..Row::default()
    };
    let (mut member, mut attempt) = (None, None);
    let mut ask = async |remote: Remote| {
        let facts = Arc::new(remote.facts().await?);
        row.state = "not joined";
        let reached_at = remote.connection.peer().hostname.parse().ok();
        let node = Node::choose(config, host, &facts, reached_at)?;
        (row.name, row.address) = (node.name.clone(), Some(node.address));
        let ours = identity.check(host.role, &facts);
        ours.inspect_err(|_| row.state = "foreign")?;
        if !facts.is_member() {
            if facts.attempt.is_some() {
                let health = Health::read(&remote, config.etcd_data()).await?;
                attempt = Some(Visited {
                    label: host.label(),
                    node,
                    remote,
                    facts,
                    health,
                });
            }
            return Ok(());
        }
        row.state = "unknown";
        let own = member.insert(Visited {
            label: host.label(),
            node,
            remote: remote.clone(),
            facts,
            health: Health::default(),
        });
        let script = Script::line("kubelet --version || echo; containerd --version || true");
        let versions = remote.read(&script).await?;
        let word = |line, at| versions.lines().nth(line)?.split_whitespace().nth(at);
        row.kubelet = word(0, 1).map(str::to_owned);
        row.runtime = word(1, 2).map(|v| format!("containerd://{}", v.trim_start_matches('v')));
        own.health = Health::read(&remote, config.etcd_data()).await?;
        let (all, now) = (own.health.certificates.iter(), OffsetDateTime::now_utc());
        row.certificate_days = all.map(|(_, cert)| cert.days_left(now)).min();
        Ok(())
    };
    let asked = async { patiently(ask(machine.connect(Duration::ZERO).await?)).await }.await;
    row.problem = asked.err().map(|error| error.to_string());
    if host.role == Role::ControlPlane && member.is_some() {
        // Stands unless some member of etcd answers.
        row.etcd = config.has_own_etcd().then_some("unhealthy");
    }
    Seen {
        row,
        member,
        attempt,
    }
}

pub(super) async fn patiently<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let late = format!("no answer within {} seconds", PATIENCE.as_secs());
    let ended = tokio::time::timeout(PATIENCE, work).await;
    ended.map_err(|_| Error::failed(late))?
}

async fn ask_api(
    env: &Env,
    config: &Config,
    seen: &[Seen],
) -> Option<(Kube, (Vec<ApiNode>, Option<Vec<Applied>>))> {
    let served = seen.iter().filter_map(|seen| {
        let Visited { remote, .. } = seen.member.as_ref().filter(|own| own.facts.api_ready)?;
        let url = Cluster::api_url(config, seen.row.address?);
        Some(Kube::on_host(remote.connection.clone(), url))
    });
    for kube in served.chain(config.kubeconfig.as_deref().map(Kube::local)) {
        match tokio::join!(patiently(kube.nodes()), patiently(addons::applied(&kube))) {
            (Ok(nodes), applied) => {
                let applied = applied.or_failed("cannot list the add-ons");
                let applied = applied.inspect_err(|error| env.warn(error.to_string(), None));
                return Some((kube, (nodes, applied.ok())));
            }
            (Err(error), _) => env.warn(error.to_string(), error.hint.clone()),
        }
    }
    None
}

/// Asks a healthy member if there is one, since a member that was cut off has an old list.
async fn ask_etcd(config: &Config, seen: &[Seen]) -> Option<Vec<(Member, bool)>> {
    let planes = seen.iter().filter_map(|seen| seen.member.as_ref());
    let mut planes: Vec<_> = planes
        .filter(|own| config.has_own_etcd() && own.facts.has_control_plane_state())
        .collect();
    planes.sort_by_key(|own| !own.facts.api_ready);
    for Visited { remote, .. } in planes {
        if let Ok(members) = patiently(etcd::roll_call(remote)).await {
            return Some(members);
        }
    }
    None
}

fn add_node(row: &mut Row, node: &ApiNode) {
    row.name = registered::name(node).to_owned();
    row.address = row.address.or(registered::address(node));
    row.cordoned = node.spec.as_ref().and_then(|spec| spec.unschedulable) == Some(true);
    if row.state == "unknown" {
        row.state = if is_ready(node) { "Ready" } else { "NotReady" };
    }
    // A blank host has taken the name of a Node that is gone, and runs none of its programs.
    if let Some(info) = node_info(node).filter(|_| row.state != "not joined") {
        row.kubelet = Some(info.kubelet_version.clone());
        row.runtime = Some(info.container_runtime_version.clone());
    }
}

fn add_etcd(rows: &mut Vec<Row>, mut members: Vec<(Member, bool)>) {
    let state = |(member, healthy): &(Member, bool)| match (member.learner, healthy) {
        (true, _) => "learner",
        (_, true) => "healthy",
        _ => "unhealthy",
    };
    let role = Role::ControlPlane.to_string();
    for row in rows.iter_mut().filter(|row| row.role == role) {
        let own = (members.iter()).position(|(member, _)| member.is(&row.name, row.address));
        row.etcd = Some(own.map_or("missing", |at| state(&members.remove(at))));
    }
    rows.extend(members.iter().map(|entry| Row {
        name: entry.0.label(),
        role: role.clone(),
        state: "not registered",
        etcd: Some(state(entry)),
        ..Row::default()
    }));
}

fn addon_rows(env: &Env, config: &Config, applied: Option<Vec<Applied>>) -> Vec<AddonRow> {
    let wanted = resolve::offline(&env.folder, config).map(|cluster| cluster.addons);
    let wanted = wanted.inspect_err(|error| env.warn(error.to_string(), None));
    let is_wanted =
        |name: &str| (wanted.as_ref()).map_or(true, |all| all.iter().any(|a| a.name == name));
    let present = applied.iter().flatten().map(|addon| AddonRow {
        name: addon.name.clone(),
        version: addon.version.clone(),
        state: if is_wanted(&addon.name) {
            "applied"
        } else {
            "unwanted"
        },
    });
    let absent = (wanted.iter().flatten())
        .filter(|addon| applied.iter().flatten().all(|a| a.name != addon.name))
        .map(|addon| AddonRow {
            name: addon.name.clone(),
            version: addon.version.clone(),
            state: if applied.is_some() {
                "missing"
            } else {
                "unknown"
            },
        });
    present.chain(absent).collect()
}
