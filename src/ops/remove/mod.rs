//! `boot node remove`. Each step is planned from what is still there, so a second run resumes.

mod departing;
mod stragglers;

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::Node;

use self::departing::Departing;
use super::fleet::{ControlPlane, Fleet, Found};
use super::procedure::Procedure;
use super::{Env, node_names, registered, resolve};
use crate::config::{Config, Host, Role};
use crate::engine::{Act, Filter, Machine};
use crate::error::{Error, Result};
use crate::kube::is_ready;
use crate::steps::reconfigure::Settings;
use crate::steps::{balancer, playbooks, removal};

pub struct Request {
    /// A label in `cluster.toml`, or a Node's name.
    pub name: String,
    pub dead: bool,
    pub dry_run: bool,
    pub drain_limit: Duration,
}

pub async fn remove(env: &Env, config: &Config, request: &Request) -> Result<()> {
    remove_with(env, config, request, &Filter::default()).await
}

pub(crate) async fn remove_with(
    env: &Env,
    config: &Config,
    request: &Request,
    filter: &Filter,
) -> Result<()> {
    let (name, dry_run) = (request.name.trim().to_lowercase(), request.dry_run);
    let mut index = config.hosts.iter().position(|host| host.label() == name);
    if index.is_none() {
        let fleet = Fleet::reach(env, config, &[], true).await?;
        let listed = departing::find_listed(config, &fleet, &name);
        let listed = env.unless_interrupted(listed).await;
        fleet.close().await;
        index = listed?;
    }
    if index.is_none() {
        let answers = node_names::ask(env, config, &[&name]).await?;
        // A blank host with a dead node's name is its replacement, and must stay listed.
        let owner = node_names::owner(&answers, &name).filter(|own| own.member || !request.dead);
        index = owner.map(|own| own.index);
    }
    // An unlisted node may be a control plane, and then all of them must be locked.
    let planes = (0..config.hosts.len()).filter(|at| config.hosts[*at].role == Role::ControlPlane);
    let selected = index.map_or_else(|| planes.collect(), |at| vec![at]);
    let host = index.map(|at| &config.hosts[at]);
    let label = host.map_or(name.clone(), Host::label);
    let procedure = Procedure {
        env,
        config,
        playbook: playbooks::remove()?,
        filter,
        dry_run,
        question: format!("Remove {label} from the cluster `{}`?", config.name),
        hosts: vec![label],
    };
    let fleet = Fleet::reach(env, config, &selected, dry_run).await?;
    procedure
        .run_on(fleet, async |fleet| {
            plan(env, config, fleet, (&name, host), request).await
        })
        .await
}

/// For `node reset` of a control plane: it leaves etcd first, so that the rest keep their quorum.
pub(super) async fn plan_reset<'a>(
    env: &'a Env,
    config: &Config,
    fleet: &Fleet,
    label: &str,
) -> Result<Vec<Act<'a>>> {
    let (machine, found) = look_up(fleet, label).await?;
    let clean = removal::clean(machine, &found.facts);
    let leave = leave_etcd(env, config, fleet, &Departing::reached(machine, found)).await?;
    Ok(leave.into_iter().chain(clean).collect())
}

async fn look_up<'a>(fleet: &'a Fleet, label: &str) -> Result<(&'a Arc<Machine>, Found)> {
    if let Some(worker) = fleet
        .workers
        .iter()
        .find(|own| own.machine.label() == label)
    {
        return Ok((&worker.machine, fleet.worker(worker).await?));
    }
    let plane = (fleet.control_planes.iter()).find(|own| own.machine.label() == label);
    let plane = plane.ok_or_else(|| Error::usage(format!("cluster.toml does not list {label}")))?;
    Ok((&plane.machine, plane.found.clone()?))
}

/// The host, if boot can use it. Refuses a live host that is called dead, and the reverse.
async fn reach<'a>(fleet: &'a Fleet, label: &str, dead: bool) -> Result<Option<Departing<'a>>> {
    let departing = match look_up(fleet, label).await {
        Ok((machine, found)) => Departing::reached(machine, found),
        Err(_) if dead => return Ok(None),
        Err(error) => {
            let hint =
                "see `boot status` for the names; for a host that is gone for good, add --dead";
            return Err(error
                .within(format!("cannot remove {label}"))
                .with_hint(hint));
        }
    };
    if departing.is_present() && dead {
        return Err(Error::usage(format!("{label} is not dead: it answers"))
            .with_hint("leave out --dead, so that it is drained and cleaned"));
    }
    if departing.is_present() && departing.role == Role::ControlPlane {
        departing.others(fleet)?;
    }
    Ok(Some(departing))
}

async fn plan<'a>(
    env: &'a Env,
    config: &Config,
    fleet: &Fleet,
    (name, host): (&str, Option<&Host>),
    request: &Request,
) -> Result<Vec<Act<'a>>> {
    let label = host.map_or(name.to_owned(), Host::label);
    let reached = reach(fleet, &label, request.dead).await?;
    let kube = departing::kube(config, fleet, &label).await?;
    let kube = kube.ok_or_else(departing::api_is_down)?;
    let nodes = kube.nodes().await?;
    let departing = reached.map_or_else(|| Departing::absent(name, host, &nodes), Ok)?;
    let (name, node) = (
        &departing.name,
        nodes.iter().find(|node| departing.owns(node)),
    );
    let (mut acts, mut has_member) = (Vec::new(), false);
    if departing.role == Role::ControlPlane && config.kubeconfig.is_none() {
        acts.extend(leave_etcd(env, config, fleet, &departing).await?);
        has_member = !acts.is_empty();
        let others = departing.others(fleet)?;
        acts.extend(update_peers(env, config, &departing, &others, &nodes)?);
        acts.extend(publish_settings(config, &departing, &others));
    }
    match node {
        Some(node) if !departing.is_present() => departing.confirm_silent(&kube, node).await?,
        None if host.is_none() && !has_member => {
            return Err(Error::usage(format!(
                "neither the cluster nor cluster.toml has a node {name}"
            ))
            .with_hint("see `boot status` for the names"));
        }
        None if departing.reached.is_none() => env.warn(
            format!("the cluster has no Node that fits {label}"),
            Some("if `boot status` shows it under another name, remove that name too".to_owned()),
        ),
        _ => {}
    }
    let reached = departing.reached.as_ref();
    let present = reached
        .filter(|_| departing.is_present())
        .map(|(machine, _)| Arc::clone(machine));
    // Only a kubelet that runs can confirm that its pods have ended.
    if present.is_some() && node.is_some_and(is_ready) {
        acts.push(removal::drain(
            &label,
            kube.clone(),
            name.clone(),
            request.drain_limit,
        ));
    }
    let departure = removal::Departure {
        folder: &env.folder,
        label,
        kube,
        node: name.clone(),
    };
    acts.extend(node.map(|_| removal::delete(departure.clone(), present)));
    acts.extend(reached.and_then(|(machine, found)| removal::clean(machine, &found.facts)));
    acts.extend(host.map(|_| removal::unlist(departure, node.is_none())));
    Ok(acts)
}

async fn leave_etcd<'a>(
    env: &'a Env,
    config: &Config,
    fleet: &Fleet,
    departing: &Departing<'_>,
) -> Result<Option<Act<'a>>> {
    let (plane, found) = departing.others(fleet)?[0];
    let peer = plane.machine.remote().await?;
    let member = departing.member(config, &peer, found).await?;
    stragglers::refuse(&fleet.access, config, departing).await?;
    let host = (departing.reached.as_ref()).map(|(machine, found)| (*machine, &*found.facts));
    Ok(member.map(|member| removal::leave_etcd(&env.folder, &departing.label, host, peer, member)))
}

/// Nothing is due if the departing control plane is known to have taken every change.
fn publish_settings<'a>(
    config: &Config,
    departing: &Departing,
    others: &[(&ControlPlane, &Found)],
) -> Option<Act<'a>> {
    let settled = |found: &Found| {
        let record = found.facts.record.as_ref()?;
        Some(Settings::recorded(record).documents().split_off(1))
    };
    let (plane, found) = others.first()?;
    if (departing.reached.as_ref()).is_some_and(|(_, own)| settled(own) == settled(found)) {
        return None;
    }
    let staying = Vec::from_iter(others.iter().map(|(_, found)| &*found.facts));
    removal::publish(config, &plane.machine, found.node.address, &staying)
}

fn update_peers<'a>(
    env: &Env,
    config: &Config,
    departing: &Departing,
    others: &[(&ControlPlane, &Found)],
    nodes: &[Node],
) -> Result<Vec<Act<'a>>> {
    let stays = |node: &&Node| {
        registered::role(node) == Role::ControlPlane && registered::name(node) != departing.name
    };
    let listed = others.iter().map(|(_, found)| found.node.address);
    let staying = nodes.iter().filter(stays).filter_map(registered::address);
    let staying = Vec::from_iter(staying.chain(listed).collect::<BTreeSet<IpAddr>>());
    if let Some((plane, _)) = others
        .first()
        .filter(|(_, found)| balancer::is_in_use(&found.facts))
    {
        let cluster = resolve::offline(&env.folder, config)?;
        return Ok(vec![removal::drop_from_balancers(
            cluster,
            &plane.machine,
            staying,
            &departing.label,
        )?]);
    }
    let update = |(plane, found): &(&ControlPlane, &Found)| {
        let own = (&plane.machine, &*found.facts, found.node.address);
        removal::drop_peer(config, own, &staying, &departing.label).transpose()
    };
    others.iter().filter_map(update).collect()
}
