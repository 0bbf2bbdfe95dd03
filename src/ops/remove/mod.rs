//! `boot node remove`. Each step is planned from what is still there, so a second run resumes.

mod leaver;
mod stragglers;

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::time::Duration;

use k8s_openapi::api::core::v1::Node;

use self::leaver::Leaver;
use super::consent::Disruption;
use super::fleet::{ControlPlane, Fleet, Found};
use super::procedure::{Act, FOLDER, Procedure};
use super::{Env, backup, registered, reset};
use crate::config::{Config, Role, edit};
use crate::engine::Machine;
use crate::error::{Error, Result};
use crate::host::etcd::{self, Member};
use crate::host::{Remote, Script};
use crate::kube::is_ready;
use crate::steps::reconfigure::{Settings, republish};
use crate::steps::vip_settings;

pub struct Request {
    /// A label in `cluster.toml`, or a Node's name.
    pub name: String,
    pub dead: bool,
    pub dry_run: bool,
    pub drain_limit: Duration,
}

pub async fn remove(env: &Env, config: &Config, request: &Request) -> Result<()> {
    let name = request.name.trim().to_lowercase();
    let mut index = config.hosts.iter().position(|host| host.label() == name);
    if index.is_none() {
        let access = env.access(config, request.dry_run);
        let fleet = Fleet::survey(env, config, &access, &[], false);
        let fleet = env.unless_interrupted(fleet).await?;
        let listed = env
            .unless_interrupted(leaver::find_listed(config, &fleet, &name))
            .await;
        fleet.close().await;
        index = listed?;
    }
    // An unlisted node may be a control plane, and then all of them must be locked.
    let planes = (0..config.hosts.len()).filter(|at| config.hosts[*at].role == Role::ControlPlane);
    let selected = index.map_or_else(|| planes.collect(), |at| vec![at]);
    let fleet = survey(env, config, &selected, request.dry_run).await?;
    let ended = async {
        let planned = plan(env, config, &fleet, (&name, index), request);
        let (label, procedure) = env.unless_interrupted(planned).await?;
        let question = format!("Remove {label} from the cluster `{}`?", config.name);
        procedure
            .run(
                env,
                vec![label],
                request.dry_run,
                (Disruption::Remove, &question),
            )
            .await
    };
    let ended = ended.await;
    fleet.close().await;
    ended
}

/// `node reset` of a control plane: it leaves etcd first, so that the rest keep their quorum.
pub(super) async fn reset_member(
    env: &Env,
    config: &Config,
    index: usize,
    dry_run: bool,
) -> Result<()> {
    let fleet = survey(env, config, &[index], dry_run).await?;
    let label = config.hosts[index].label();
    let ended = async {
        let (machine, found) = look_up(&fleet, &label).await?;
        let leaver = Leaver::reached(machine, found.clone());
        let (plane, seen) = leaver.others(&fleet)?[0];
        let witness = plane.machine.remote().await?;
        let member = leaver.member(config, &witness, seen).await?;
        stragglers::refuse(&env.access(config, dry_run), config, &leaver).await?;
        let mut procedure = Procedure::default();
        procedure.step(
            "etcd.remove",
            member.map(|member| leave_etcd(env, &leaver, witness, member)),
        );
        procedure.step("node.clean", reset::clean(machine, &found.facts));
        let question =
            format!("Reset the control plane {label}? Its pods stop at once, without a drain.");
        procedure
            .run(
                env,
                vec![label.clone()],
                dry_run,
                (Disruption::Reset, &question),
            )
            .await
    };
    let ended = ended.await;
    fleet.close().await;
    ended
}

async fn survey(env: &Env, config: &Config, selected: &[usize], dry_run: bool) -> Result<Fleet> {
    let access = env.access(config, dry_run);
    env.unless_interrupted(Fleet::survey(env, config, &access, selected, !dry_run))
        .await
}

async fn look_up<'a>(fleet: &'a Fleet, label: &str) -> Result<(&'a Machine, Found)> {
    if let Some(worker) = fleet
        .workers
        .iter()
        .find(|worker| worker.machine.label() == label)
    {
        return Ok((&worker.machine, fleet.worker(worker).await?));
    }
    let plane = fleet
        .control_planes
        .iter()
        .find(|plane| plane.machine.label() == label);
    let plane = plane.ok_or_else(|| Error::usage(format!("cluster.toml does not list {label}")))?;
    Ok((&plane.machine, plane.found.clone()?))
}

async fn plan<'a>(
    env: &'a Env,
    config: &'a Config,
    fleet: &'a Fleet,
    (name, index): (&str, Option<usize>),
    request: &'a Request,
) -> Result<(String, Procedure<'a>)> {
    let host = index.map(|at| &config.hosts[at]);
    let label = host.map_or(name.to_owned(), |host| host.label());
    let reached = match look_up(fleet, &label).await {
        Ok((machine, found)) => Some(Leaver::reached(machine, found)),
        Err(_) if request.dead => None,
        Err(error) => {
            let hint =
                "see `boot status` for the names; for a host that is gone for good, add --dead";
            return Err(error
                .within(format!("cannot remove {label}"))
                .with_hint(hint));
        }
    };
    if let Some(leaver) = reached.as_ref().filter(|leaver| leaver.is_present()) {
        if request.dead {
            return Err(Error::usage(format!("{label} is not dead: it answers"))
                .with_hint("leave out --dead, so that it is drained and cleaned"));
        }
        if leaver.role == Role::ControlPlane {
            leaver.others(fleet)?;
        }
    }
    let kube = leaver::kube(config, fleet, &label)
        .await?
        .ok_or_else(leaver::api_is_down)?;
    let nodes = kube.nodes().await?;
    let leaver = reached.map_or_else(|| Leaver::absent(name, host, &nodes), Ok)?;
    let name = leaver.name.clone();
    let node = nodes.iter().find(|node| leaver.owns(node));
    let (mut leaving, mut peers, mut publish) = (None, Vec::new(), None);
    if leaver.role == Role::ControlPlane && config.kubeconfig.is_none() {
        let others = leaver.others(fleet)?;
        let witness = others[0].0.machine.remote().await?;
        let member = leaver.member(config, &witness, others[0].1).await?;
        stragglers::refuse(&env.access(config, request.dry_run), config, &leaver).await?;
        leaving = member.map(|member| leave_etcd(env, &leaver, witness, member));
        peers = update_peers(config, &leaver, &others, &nodes)?;
        publish = publish_settings(config, &leaver, &others);
    }
    match node {
        Some(node) if !leaver.is_present() => leaver.confirm_silent(&kube, node).await?,
        None if host.is_none() && leaving.is_none() => {
            return Err(Error::usage(format!(
                "neither the cluster nor cluster.toml has a node {name}"
            ))
            .with_hint("see `boot status` for the names"));
        }
        None if leaver.reached.is_none() => env.warn(
            format!("the cluster has no Node that fits {label}"),
            Some("if `boot status` shows it under another name, remove that name too".to_owned()),
        ),
        _ => {}
    }

    let mut procedure = Procedure::default();
    let present = leaver
        .reached
        .as_ref()
        .filter(|_| leaver.is_present())
        .map(|(machine, _)| *machine);
    // Only a kubelet that runs can confirm that its pods have ended.
    procedure.step(
        "node.drain",
        present.and(node).filter(|node| is_ready(node)).map(|_| {
            let (kube, name) = (kube.clone(), name.clone());
            let summary =
                format!("cordon {name} and evict its pods, within their disruption budgets");
            Act::new(&label, summary, async move {
                kube.drain(&name, request.drain_limit).await
            })
        }),
    );
    procedure.step("etcd.remove", leaving);
    procedure.step(
        "node.delete",
        node.map(|_| {
            Act::new(&label, format!("delete the Node {name}"), async move {
                if let Some(machine) = present {
                    // A kubelet that started again would register the Node anew.
                    machine
                        .remote()
                        .await?
                        .run(&Script::line("systemctl disable --now --quiet kubelet"))
                        .await?;
                }
                kube.delete(&format!("/api/v1/nodes/{name}")).await
            })
        }),
    );
    procedure.step(
        "node.clean",
        leaver
            .reached
            .as_ref()
            .and_then(|(machine, found)| reset::clean(machine, &found.facts)),
    );
    procedure.step("vip.configure", peers);
    procedure.step("settings.publish", publish);
    procedure.step(
        "folder.unlist",
        host.map(|host| {
            let edit = async move { edit::remove_host(&env.folder, &host.label()) };
            Act::new(FOLDER, format!("take {label} out of cluster.toml"), edit)
        }),
    );
    Ok((label, procedure))
}

fn leave_etcd<'a>(env: &'a Env, leaver: &Leaver<'a>, witness: Remote, member: Member) -> Act<'a> {
    let has_vip = |found: &Found| {
        found
            .facts
            .claimed
            .contains("/etc/keepalived/keepalived.conf")
    };
    let holder = leaver
        .reached
        .as_ref()
        .filter(|(_, found)| has_vip(found))
        .map(|(machine, _)| *machine);
    let (why, summary) = (
        format!("remove-{}", leaver.name),
        format!("remove the etcd member {}", member.label()),
    );
    let work = async move {
        backup::safety_snapshot(env, &witness, &why).await?;
        if let Some(machine) = holder {
            // This hands the VIP over at once; its health check would take seconds to notice.
            machine
                .remote()
                .await?
                .run(&Script::line("systemctl stop keepalived"))
                .await?;
        }
        etcd::remove(&witness, &member).await
    };
    Act::new(&leaver.label, "save a snapshot in backups/", work).and(summary)
}

/// Nothing is owed if the leaver is known to have taken every change.
fn publish_settings<'a>(
    config: &Config,
    leaver: &Leaver,
    others: &[(&'a ControlPlane, &Found)],
) -> Option<Act<'a>> {
    let settled = |found: &Found| {
        let record = found.facts.record.as_ref()?;
        Some(Settings::recorded(record).documents().split_off(1))
    };
    let (plane, found) = others.first()?;
    let own = leaver.reached.as_ref();
    if own.is_some_and(|(_, own)| settled(own) == settled(found)) {
        return None;
    }
    let staying = Vec::from_iter(others.iter().map(|(_, found)| &*found.facts));
    let script = republish(config, &staying, found.node.address)?;
    let summary = "bring the cluster's ConfigMaps up to the control planes' settings";
    Some(Act::script(&plane.machine, summary, script))
}

fn update_peers<'a>(
    config: &Config,
    leaver: &Leaver,
    others: &[(&'a ControlPlane, &Found)],
    nodes: &[Node],
) -> Result<Vec<Act<'a>>> {
    let Some(vip) = config.vip else {
        return Ok(Vec::new());
    };
    let staying = nodes.iter().filter(|node| {
        registered::role(node) == Role::ControlPlane && registered::name(node) != leaver.name
    });
    let listed = others.iter().map(|(_, found)| found.node.address);
    let all: BTreeSet<IpAddr> = staying
        .filter_map(registered::address)
        .chain(listed)
        .collect();
    let all = Vec::from_iter(all);
    let update = |(plane, found): &(&'a ControlPlane, &Found)| {
        let file = vip_settings(config, vip, &found.facts, found.node.address, &all)?;
        let body = format!(
            "{}boot_restart reload-or-restart keepalived\nrm -f /run/boot/restart/keepalived",
            file.script()
        );
        let script = Script::new(format!("write {}", file.path), body);
        Ok(Act::script(
            &plane.machine,
            format!("drop {} from the VIP's peers", leaver.label),
            script,
        ))
    };
    others.iter().map(update).collect()
}
