//! Works out what a run has to do about the cluster's keys, and puts that in its view.

use std::collections::BTreeMap;
use std::time::Duration;

use futures::future::join_all;

use super::fleet::Fleet;
use super::{Env, registered};
use crate::age::Age;
use crate::config::{KeyFolder, Role};
use crate::engine::Run;
use crate::error::{Error, Result};
use crate::host::{ROTATION_KEYS, Script, etcd, read_keyring};
use crate::local::{self, MIB};
use crate::pki::{KeyChange, Keyring, Provider, Rotation};
use crate::steps::reconfigure::{Settings, encryption};
use crate::steps::secrets;

#[derive(Clone, Default, PartialEq)]
pub(super) enum Goal {
    /// Secrets end up as `encrypt_secrets` asks.
    #[default]
    AsConfigured,
    Unchanged,
    NewSecretsKey,
    /// The words of `--ca`. None means all that the cluster has.
    NewCas(Vec<&'static str>),
}

pub(super) async fn plan(
    env: &Env,
    run: &Run,
    fleet: &Fleet,
    goal: &Goal,
    dry_run: bool,
) -> Result<()> {
    let (folder, mut keys) = (&run.cluster.folder, run.view().pki.clone());
    if run.cluster.config.kubeconfig.is_some() {
        if folder.policy().encrypt_secrets == Some(true) {
            let hint = "remove it, and ask whoever runs the control plane".to_owned();
            env.warn(
                "`encrypt_secrets` has no effect on a hosted control plane",
                Some(hint),
            );
        }
        return Ok(());
    }
    let recipients = &folder.policy().keys.recipients;
    if !recipients.is_empty() && !dry_run {
        let tried = Age::Encrypt(recipients).bytes(&[]).await;
        tried.map_err(|error| error.within("cannot encrypt to `recipients`"))?;
    }
    let mut held = BTreeMap::new();
    if secrets::wanted(&run.cluster.config, &run.view().peers).is_some() {
        let read = fleet.members().into_iter().map(async |(plane, found)| {
            let keyring = read_keyring(&plane.machine.remote().await?).await?;
            Result::<_>::Ok(keyring.map(|keyring| (found.node.name.clone(), keyring)))
        });
        for own in join_all(read).await {
            held.extend(own?);
        }
    }
    if let Some(keyring) = held.values().next() {
        keys.insert(Keyring::NAME, keyring.to_yaml().into());
    }
    let storage = &folder.policy().keys;
    if storage.unsaved
        && storage.recipients.is_empty()
        && !KeyFolder(folder).plain_backups().is_empty()
    {
        env.warn(
            "`save_keys` is false, but backups/ holds keys from before, in the clear",
            Some("move its safety-*, replaced-* and reset-* to a safe place".to_owned()),
        );
    }
    // A new cluster's keys are not known yet.
    if !fleet.members().is_empty() {
        keys.due.folder = KeyFolder(folder).changes(&keys)?;
    }
    match goal {
        Goal::Unchanged => {}
        Goal::AsConfigured => keys.due.encryption = key_change(env, run, fleet, held, false)?,
        Goal::NewSecretsKey => keys.due.encryption = key_change(env, run, fleet, held, true)?,
        Goal::NewCas(names) => keys.due.rotation = Some(rotation(env, run, fleet, names).await?),
    }
    let is_changing = keys
        .due
        .encryption
        .as_ref()
        .is_some_and(|own| own.possible && !own.is_done());
    if let Some((plane, _)) = fleet
        .members()
        .first()
        .filter(|_| is_changing && !run.cluster.config.has_own_etcd())
    {
        let tried = etcd::find(&plane.machine.remote().await?, "/boot/", |_| false).await;
        tried.map_err(|error| {
            error.within("boot must read the external etcd to prove that every Secret has the new key")
                .with_hint("let the API server's login use etcd's JSON gateway, or put `encrypt_secrets` back; nothing was changed")
        })?;
    }
    run.update_view(|view| view.pki.due = keys.due);
    Ok(())
}

fn key_change(
    env: &Env,
    run: &Run,
    fleet: &Fleet,
    held: BTreeMap<String, Keyring>,
    replace: bool,
) -> Result<Option<KeyChange>> {
    let view = run.view();
    let Some(encrypt) = secrets::wanted(&run.cluster.config, &view.peers) else {
        return Ok(None);
    };
    let uses_keys = |record| {
        encryption::path(&Settings::recorded(record).cluster).as_deref() == Some(Keyring::PATH)
    };
    if replace && (held.len() < fleet.members().len() || !view.member_planes().all(uses_keys)) {
        return Err(Error::usage("the cluster does not encrypt Secrets yet")
            .with_hint("run `boot apply` first"));
    }
    let first = match held.values().next() {
        Some(keyring) => keyring.clone(),
        None if view.member_planes().any(uses_keys) => saved_keyring(env)?,
        None => Keyring::of(&Provider::Identity),
    };
    // An old copy of the folder must not undo encryption by saying nothing.
    let is_unsaid = !encrypt
        && run.cluster.policy().encrypt_secrets.is_none()
        && first.secrets().next().is_some();
    if is_unsaid {
        env.warn(
            "the cluster encrypts Secrets, though cluster.toml does not ask for it, and goes on doing so",
            Some("set `encrypt_secrets` under [security] to true, or to false to decrypt them".to_owned()),
        );
    }
    let mut change = KeyChange::new(held, first, encrypt || is_unsaid, replace);
    // A new cluster starts with its final key.
    change.possible = !fleet.members().is_empty();
    change
        .first
        .secrets()
        .for_each(|secret| fleet.access.secrets.add(secret));
    if let Some(reason) = missing_control_plane(run, fleet).filter(|_| !fleet.members().is_empty())
    {
        let hint = "Secrets change their key only in a run that has every control plane";
        if replace {
            return Err(Error::failed(reason).with_hint(hint));
        }
        if !change.is_done() {
            env.warn(
                format!("Secrets are left as they are: {reason}"),
                Some(hint.to_owned()),
            );
        }
        change.possible = false;
    }
    Ok(Some(change))
}

fn saved_keyring(env: &Env) -> Result<Keyring> {
    let lost = || {
        Error::failed(format!(
            "no control plane has {}, and neither has the folder",
            Keyring::PATH
        ))
        .with_hint(format!(
            "put a copy in pki/{}; every backup holds one",
            Keyring::NAME
        ))
    };
    Keyring::parse(&local::read_text(&env.folder.pki().join(Keyring::NAME), MIB)?.ok_or_else(lost)?)
}

/// Why this run cannot change every API server.
fn missing_control_plane(run: &Run, fleet: &Fleet) -> Option<String> {
    let listed = fleet.control_planes.iter().find_map(|plane| {
        let why = match &plane.found {
            Err(error) => format!("cannot be used ({error})"),
            Ok(found) if !found.facts.is_member() && found.facts.has_control_plane_state() => {
                "has not finished joining".to_owned()
            }
            Ok(found) if found.facts.is_member() && !plane.selected => {
                "is not in this run".to_owned()
            }
            Ok(_) => return None,
        };
        Some(format!("{} {why}", plane.machine.label()))
    });
    listed.or_else(|| unlisted(run, Role::ControlPlane))
}

fn unlisted(run: &Run, role: Role) -> Option<String> {
    let view = run.view();
    let nodes = view.all_nodes();
    let mut names = nodes
        .filter(|(_, node)| registered::role(node) == role)
        .map(|(name, _)| name);
    let name = names.find(|name| view.peer_named(name).is_none())?;
    Some(format!("no host in cluster.toml is the node {name}"))
}

/// The rotation that a control plane has begun, or else a new one.
async fn rotation(env: &Env, run: &Run, fleet: &Fleet, names: &[&'static str]) -> Result<Rotation> {
    let refuse = |reason: String| {
        Error::failed("a rotation needs every node, since one that it missed would be cut off")
            .because(reason)
            .with_hint("mend or list that host, or use `boot node remove NAME --dead`; nothing was changed")
    };
    if let Some(reason) = missing_control_plane(run, fleet) {
        return Err(refuse(reason));
    }
    let (members, view) = (fleet.members(), run.view());
    let rotation = match members.iter().find(|(_, found)| found.facts.is_rotating()) {
        Some((plane, _)) => {
            let read = Script::line(format!("cat {ROTATION_KEYS}"));
            let begun = Rotation::parse(&plane.machine.remote().await?.read(&read).await?)?;
            let all = begun.names().join(",");
            if !names.iter().all(|name| begun.replaces(name)) {
                return Err(Error::usage(format!("a rotation of {all} is unfinished"))
                    .with_hint("finish it first: leave out --ca"));
            }
            env.notice(format!("going on with the rotation of {all}"));
            begun
        }
        None => begin(env, run, names)?,
    };
    if rotation.concerns_workers() {
        for worker in &fleet.workers {
            let found = fleet.worker(worker).await;
            let peer = found
                .map_err(|error| refuse(format!("{}: {error}", worker.machine.label())))?
                .peer(&worker.machine);
            if !view.peers.iter().any(|known| known.label == peer.label) {
                run.update_view(|view| view.peers.push(peer));
            }
        }
        if let Some(reason) = unlisted(run, Role::Worker) {
            return Err(refuse(reason));
        }
    }
    if rotation.replaces(Rotation::SERVICE_ACCOUNT) && run.api.is_up() {
        warn_of_token_secrets(env, run).await?;
    }
    Ok(rotation)
}

fn begin(env: &Env, run: &Run, names: &[&'static str]) -> Result<Rotation> {
    let (config, view) = (&run.cluster.config, run.view());
    if view.nodes.is_none() {
        return Err(Error::failed("a rotation begins only while the API serves")
            .with_hint("see `boot diagnose`"));
    }
    let mut members = view.peers.iter().filter(|peer| peer.facts.is_member());
    if let Some(peer) = members
        .clone()
        .find(|peer| crate::steps::is_in_mid_change(&peer.facts))
    {
        return Err(
            Error::failed(format!("{} is in the middle of another change", peer.label))
                .with_hint("finish it with `boot apply`"),
        );
    }
    let has_kubelet_ca = members.any(|peer| peer.facts.kubelet_ca.is_some());
    let is_boots = |name: &&str| match *name {
        Rotation::ETCD => config.has_own_etcd(),
        Rotation::KUBELET => has_kubelet_ca,
        _ => true,
    };
    if let Some(name) = names.iter().find(|name| !is_boots(name)) {
        return Err(
            Error::usage(format!("this cluster has no {name} CA that boot manages"))
                .with_hint("leave it out of --ca"),
        );
    }
    if (names.is_empty() || names.contains(&Rotation::CLUSTER))
        && view.pki.ca().is_some_and(|ca| ca.forbids_sub_cas())
    {
        env.warn(
            "the cluster's CA may not sign another CA, so pods that use the API lose it until they restart",
            Some("restart them as soon as rotation.announce is done".to_owned()),
        );
    }
    let all = Vec::from_iter(
        Rotation::NAMES
            .map(|own| own.0)
            .into_iter()
            .filter(is_boots),
    );
    Rotation::new(&view.pki, if names.is_empty() { &all } else { names })
}

/// Nothing signs these again.
async fn warn_of_token_secrets(env: &Env, run: &Run) -> Result<()> {
    let list = [
        "get",
        "secrets",
        "--all-namespaces",
        "--field-selector=type=kubernetes.io/service-account-token",
        "--output=jsonpath={range .items[*]}{.metadata.namespace}/{.metadata.name} {end}",
    ];
    let names = run
        .api
        .kube()
        .await?
        .kubectl(&list, None, Duration::from_secs(60))
        .await?;
    if !names.trim().is_empty() {
        env.warn(
            format!(
                "the tokens in these Secrets end with the old key: {}",
                names.trim()
            ),
            Some("to make them again first, add --keep-old".to_owned()),
        );
    }
    Ok(())
}
