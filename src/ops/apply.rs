//! `plan`, `apply`, `node bootstrap` and `node join`: resolve, look, and then roll out.

use std::path::PathBuf;
use std::sync::Arc;

use time::OffsetDateTime;

use super::fleet::Fleet;
use super::membership::{self, Candidate};
use super::rollout::Rollout;
use super::{Env, bundle, hosted, registered, resolve, sources, upgrade, view};
use crate::addons;
use crate::config::{Config, Host, Role, user_steps};
use crate::engine::{Access, Cluster, Filter, Run};
use crate::error::{Error, Result};
use crate::event::Event;
use crate::release::check_support;
use crate::steps::Playbooks;

#[derive(Debug, Clone, Default)]
pub struct Request {
    pub limit: Vec<String>,
    pub filter: Filter,
    pub dry_run: bool,
    pub parallel: usize,
    pub max_failures: Option<usize>,
    pub ignore_preflight: Vec<String>,
    pub bundle: Option<PathBuf>,
    /// Refuses to start a cluster.
    pub join_only: bool,
    /// Prepares blank control planes for a cluster that has run before. `filter` must stop short of kubeadm.
    pub restoring: bool,
    /// The one selected host has just been added to `cluster.toml`.
    pub newly_listed: bool,
    /// `boot cert renew`.
    pub renew: bool,
}

/// Hosts' failures are events; the error is a failure of the run as a whole.
pub async fn apply(env: &Env, config: &Config, request: &Request) -> Result<()> {
    let playbooks = Playbooks::load(&user_steps::load(&env.folder)?)?;
    request.filter.check(&playbooks.step_names())?;
    let hosted = hosted::connect(env, config).await?;
    let config = hosted.as_ref().map_or(config, |hosted| &hosted.config);
    let today = OffsetDateTime::now_utc().date();
    let support = check_support(config.kubernetes, config.allow_untested_version, today)?;
    if config.hosts.is_empty() {
        return Err(Error::usage("cluster.toml lists no hosts")
            .with_hint("add [[hosts]] to it, or run `boot node bootstrap --target HOST`"));
    }
    let selected = config.select(&request.limit)?;
    let access = env.access(config, request.dry_run);
    let mut cluster = resolve::offline(&env.folder, config)?;
    cluster.renew = request.renew;
    cluster.limited = selected.len() < config.hosts.len();
    cluster.ignored_checks = request
        .ignore_preflight
        .iter()
        .map(|name| name.trim().to_lowercase())
        .collect();
    env.unless_interrupted(resolve::fetch_sources(
        &mut cluster,
        false,
        None,
        &access.secrets,
    ))
    .await?;
    env.unless_interrupted(bundle::supply(env, &mut cluster, request))
        .await?;

    let hosts = selected.iter().map(|index| config.hosts[*index].label());
    env.events.emit(Event::Started {
        hosts: hosts.collect(),
        dry_run: request.dry_run,
    });
    for warning in support.into_iter().chain(config.warnings()) {
        env.warn(warning, None);
    }
    let fleet = Fleet::survey(env, config, &access, &selected, !request.dry_run);
    let fleet = env.unless_interrupted(fleet).await?;
    let ended = async {
        let prepared = async {
            let Some(hosted) = &hosted else {
                return prepare(env, cluster, &fleet, &access, request).await;
            };
            let run = hosted.prepare(env, cluster, &fleet, &access, request);
            Ok((run.await?, None))
        };
        let (run, founder) = env.unless_interrupted(prepared).await?;
        if request.newly_listed {
            env.unless_interrupted(registered::refuse_alias(&run, &fleet))
                .await?;
        }
        upgrade::check(&run, &fleet)?;
        Rollout::new(env, &run, &fleet, &playbooks, request, founder)
            .run()
            .await
    };
    let ended = ended.await;
    fleet.close().await;
    ended
}

/// Everything between the look at the hosts and their plans. It changes no host.
async fn prepare(
    env: &Env,
    mut cluster: Cluster,
    fleet: &Fleet,
    access: &Access,
    request: &Request,
) -> Result<(Run, Option<usize>)> {
    let config = cluster.config.clone();
    let founder = choose_founder(env, &config, fleet, request).await?;
    let members = fleet.members();
    let founding = founder.and_then(|at| fleet.control_planes.get(at));
    let founding = founding.and_then(|plane| Some((plane, plane.found.as_ref().ok()?)));
    let (first, found) = members
        .first()
        .copied()
        .or(founding)
        .ok_or_else(membership::no_cluster_yet)?;
    let api = view::api(&config, fleet);
    let leads = members.iter().any(|(plane, _)| plane.selected);
    if founder.is_none() && !api.is_up() && !leads {
        return Err(Error::failed("the API server is down on every control plane that boot can reach")
            .with_hint("nothing was changed; see `boot status`, and repair with `boot apply --limit control-plane`"));
    }

    let look = async {
        let mut view = view::look(env, &config, fleet, &api, request.dry_run).await?;
        resolve::online(&mut cluster, fleet, (&first.machine, found), &view).await?;
        let kube = if api.is_up() {
            Some(api.kube().await?)
        } else {
            None
        };
        let has_run = founder.is_none() || fleet.lock.has_served();
        if kube.is_none() && has_run {
            // A repair cannot wait for what it is to mend.
            sources::warn_of_unread(env, &config);
        } else {
            resolve::fetch_sources(&mut cluster, true, kube.as_ref(), &access.secrets).await?;
        }
        // A chart can be compared only once helm has been installed.
        let comparable =
            found.facts.has("helm") || !cluster.addons.iter().any(addons::Addon::needs_helm);
        if let Some(kube) =
            kube.filter(|_| leads && comparable && request.filter.allows("addons.deploy"))
        {
            view.addons = Some(Arc::new(
                addons::plan(&kube, &config, &cluster.addons).await?,
            ));
        }
        Ok::<_, Error>(view)
    };
    let (view, peers) = tokio::join!(look, fleet.gather());
    let mut view = view?;
    view.peers = peers;
    Ok((
        Run::new(cluster, view, api, request.parallel, &env.interrupt),
        founder,
    ))
}

async fn choose_founder(
    env: &Env,
    config: &Config,
    fleet: &Fleet,
    request: &Request,
) -> Result<Option<usize>> {
    let candidates: Vec<Candidate> = (fleet.control_planes.iter())
        .map(|plane| Candidate {
            label: plane.machine.label(),
            selected: plane.selected,
            facts: plane.found.as_ref().ok().map(|found| &*found.facts),
        })
        .collect();
    let mut has_served = fleet.lock.has_served();
    if fleet.members().is_empty() && !has_served {
        // boot.lock may have been lost along with the control planes.
        let peers = fleet.gather().await;
        let survivor = peers.iter().any(|peer| {
            peer.facts.is_member() && fleet.identity.check(Role::Worker, &peer.facts).is_ok()
        });
        has_served = survivor || view::saved_kubeconfig(&env.folder)?.is_some();
    }
    let founder =
        membership::founder(&candidates, has_served && !request.restoring).inspect_err(|_| {
            for plane in &fleet.control_planes {
                if let Err(error) = plane.found.clone() {
                    env.events.emit(Event::HostFailed {
                        host: plane.machine.label().to_owned(),
                        step: None,
                        error,
                    });
                }
            }
        })?;
    if founder.is_some() && request.join_only {
        return Err(membership::no_cluster_yet());
    }
    // Another process may have listed a control plane, and begun a cluster there, meanwhile.
    let listed = |config: &Config| {
        config
            .control_planes()
            .map(Host::label)
            .collect::<Vec<String>>()
    };
    if founder.is_some()
        && !request.dry_run
        && listed(&Config::load(&env.folder)?) != listed(config)
    {
        return Err(Error::failed(
            "the control planes in cluster.toml changed while this run began",
        )
        .with_hint("run the same command again"));
    }
    Ok(founder)
}
