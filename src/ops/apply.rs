//! `plan`, `apply`, `node bootstrap` and `node join`: resolve, look, and then roll out.

use std::sync::Arc;

use time::OffsetDateTime;

use super::fleet::Fleet;
use super::keys::{self, Goal};
use super::membership::{self, Candidate};
pub use super::request::Request;
use super::resolve::Wanted;
use super::rollout::Rollout;
use super::{
    Env, bundle, encryption, etcd_path, hosted, no_exec, node_names, registered, resolve, sources,
    upgrade, view,
};
use crate::addons;
use crate::config::{Config, Host, Role, Selector, Source};
use crate::engine::schedule::Playbook;
use crate::engine::{Cluster, Run};
use crate::error::{Error, Result};
use crate::event::Event;
use crate::pki::Keyring;
use crate::release::check_support;
use crate::steps::{self, playbooks};

/// Hosts' failures are events; the error is a failure of the run as a whole.
pub async fn apply(env: &Env, config: &Config, request: &Request) -> Result<()> {
    run(
        env,
        config,
        request,
        &playbooks::apply(&env.folder)?,
        Scope::default(),
    )
    .await
}

/// A plan that runs none of the folder's commands, here or on the hosts.
pub(crate) async fn plan_without_commands(
    env: &Env,
    config: &Config,
    request: &Request,
) -> Result<()> {
    let mut playbook = playbooks::apply(&env.folder)?;
    no_exec::restrict(env, config, &mut playbook)?;
    let request = Request {
        dry_run: true,
        ..request.clone()
    };
    run(
        env,
        config,
        &request,
        &playbook,
        Scope {
            no_exec: true,
            ..Scope::default()
        },
    )
    .await
}

/// What the library's `Request` has no field for.
#[derive(Default)]
pub(super) struct Scope<'a> {
    /// The fleet of a command that this run is a part of, and that keeps its locks.
    pub held: Option<&'a Fleet>,
    pub no_exec: bool,
    pub keys: Goal,
}

/// Runs a playbook that keeps members going as they are, whatever else `cluster.toml` asks for.
pub(super) async fn maintain(
    env: &Env,
    config: &Config,
    mut request: Request,
    playbook: &Playbook,
    keys: Goal,
) -> Result<()> {
    (request.renew, request.join_only) = (true, true);
    // A source that cannot be read must not hold up a playbook that writes none of them.
    let mut config = config.clone();
    // The user's own keys for Secrets stay listed, so that they do not pass for boot's.
    config.files.retain(|file| file.path == Keyring::PATH);
    config.registries.clear();
    run(
        env,
        &config,
        &request,
        playbook,
        Scope {
            keys,
            ..Scope::default()
        },
    )
    .await
}

pub(super) async fn run(
    env: &Env,
    config: &Config,
    request: &Request,
    playbook: &Playbook,
    scope: Scope<'_>,
) -> Result<()> {
    let held = scope.held;
    request.filter.check(&playbook.step_names())?;
    let hosted = hosted::connect(env, config).await?;
    let config = hosted.as_ref().map_or(config, |hosted| &hosted.config);
    let today = OffsetDateTime::now_utc().date();
    let support = check_support(config.kubernetes, config.allow_untested_version, today)?;
    if config.hosts.is_empty() {
        return Err(Error::usage("cluster.toml lists no hosts")
            .with_hint("add [[hosts]] to it, or run `boot node bootstrap --target HOST`"));
    }
    let selected = config.select(&node_names::limit(env, config, &request.limit).await?)?;
    let access = held.map_or_else(
        || env.access(config, request.dry_run),
        |held| held.access.clone(),
    );
    let mut cluster = resolve::offline(&env.folder, config)?;
    cluster.renew = request.renew;
    cluster.limited = selected.len() < config.hosts.len();
    let ignored = request.ignore_preflight.iter();
    cluster.ignored_checks = ignored.map(|name| name.trim().to_lowercase()).collect();
    let wanted = |source: &Source, selector: &Selector| {
        let is_for_this_run = selected
            .iter()
            .any(|at| selector.matches(&config.hosts[*at]));
        is_for_this_run && !(scope.no_exec && no_exec::skips(source))
    };
    let resolved = async {
        resolve::fetch_chosen(&mut cluster, false, None, &access.secrets, &wanted).await?;
        if scope.no_exec && request.bundle.is_none() {
            no_exec::refuse_local_helm(&cluster)?;
        }
        bundle::supply(env, &mut cluster, request).await
    };
    env.unless_interrupted(resolved).await?;

    let labels: Vec<String> = selected
        .iter()
        .map(|at| config.hosts[*at].label())
        .collect();
    env.events.emit(Event::Started {
        hosts: labels.clone(),
        dry_run: request.dry_run,
    });
    for warning in support.into_iter().chain(config.warnings()) {
        env.warn(warning, None);
    }
    let fleet = async {
        match held {
            Some(held) => Ok(held.look_again(env, config).await?.selecting(&labels)),
            None => Fleet::survey(env, config, &access, &selected, !request.dry_run).await,
        }
    };
    let fleet = env.unless_interrupted(fleet).await?;
    let ended = async {
        let with_addons = steps::addons::are_deployed_by(playbook, &request.filter);
        let prepared = async {
            let (run, founder) = match &hosted {
                Some(hosted) => (
                    hosted
                        .prepare(env, cluster, &fleet, request, with_addons, &wanted)
                        .await?,
                    None,
                ),
                None => prepare(env, cluster, &fleet, request, with_addons, &wanted).await?,
            };
            if request.newly_listed {
                registered::refuse_alias(&run, &fleet).await?;
            }
            if !playbook.members_only {
                steps::kubespray::check(&run.cluster, &run.view(), playbook, &request.filter)?;
            } else if matches!(scope.keys, Goal::NewCas(_) | Goal::NewSecretsKey) {
                let view = run.view();
                steps::kubespray::require_moved(
                    view.peers.iter().map(|peer| &*peer.facts),
                    "a rotation",
                )?;
            }
            upgrade::check(&run, &fleet)?;
            encryption::check(&run, &fleet).await?;
            keys::plan(env, &run, &fleet, &scope.keys, request.dry_run).await?;
            etcd_path::warn(env, &run);
            Ok((run, founder))
        };
        let (run, founder) = env.unless_interrupted(prepared).await?;
        Rollout::new(env, &run, &fleet, playbook, request, founder)
            .run()
            .await
    };
    let ended = ended.await;
    if held.is_none() {
        fleet.close().await;
    }
    ended
}

/// Everything between the look at the hosts and their plans. It changes no host.
async fn prepare(
    env: &Env,
    mut cluster: Cluster,
    fleet: &Fleet,
    request: &Request,
    with_addons: bool,
    wanted: Wanted<'_>,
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
        let lacks_ca =
            view.pki.get("ca.key").is_none() && !found.facts.exists("/etc/kubernetes/pki/ca.key");
        if founder.is_some() && fleet.lock.has_served() && lacks_ca {
            return Err(Error::failed(
                "this cluster has run before, and neither the host nor the folder has its CA's key",
            )
            .because("kubeadm would make a new CA, which no node trusts")
            .with_hint("run the interrupted `boot etcd restore` again"));
        }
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
            resolve::fetch_chosen(
                &mut cluster,
                true,
                kube.as_ref(),
                &fleet.access.secrets,
                wanted,
            )
            .await?;
        }
        // A chart can be compared only once helm has been installed.
        let comparable =
            found.facts.has("helm") || !cluster.addons.iter().any(addons::Addon::needs_helm);
        if let Some(kube) = kube.filter(|_| leads && comparable && with_addons) {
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
