//! `boot etcd restore`.
//!
//! The control planes that are members become a new etcd cluster with the snapshot's data, and
//! blank ones then join it. If all are blank, one gets the data first, and kubeadm starts on it.

mod rebuild;

use std::net::IpAddr;
use std::path::Path;
use std::time::SystemTime;

use super::fleet::Fleet;
use super::procedure::Procedure;
use super::{Env, backup, resolve};
use crate::config::{ClusterPin, Config, Endpoint, Host, KeyFolder, Lock, Policy, Role};
use crate::engine::{Act, Filter};
use crate::error::{Cause, Error, Result};
use crate::host::Record;
use crate::host::etcd::{self, About, Archive};
use crate::pki::{Keyring, Store, random_id};
use crate::shell::join;
use crate::steps::reconfigure::{Settings, encryption};
use crate::steps::restore::{self as steps, Member};
use crate::steps::{UNVERIFIED, kubespray, playbooks, removal};

/// Far above the writes that a cluster may have seen since the backup, should etcd be down.
const REVISION_MARGIN: u64 = 1_000_000_000;
/// More than etcd can write.
const REVISIONS_PER_SECOND: u64 = 100_000;

pub async fn restore(
    env: &Env,
    config: &Config,
    path: &Path,
    identity: Option<&Path>,
    dry_run: bool,
) -> Result<()> {
    restore_with(env, config, (path, identity), dry_run, &Filter::default()).await
}

pub(crate) async fn restore_with(
    env: &Env,
    config: &Config,
    (path, identity): (&Path, Option<&Path>),
    dry_run: bool,
    filter: &Filter,
) -> Result<()> {
    backup::require_local_etcd(config)?;
    let archive = env
        .unless_interrupted(backup::open(env, path, identity))
        .await?;
    let pin = admit(env, config, &archive)?;

    let planes = (0..config.hosts.len()).filter(|at| config.hosts[*at].role == Role::ControlPlane);
    let (name, created) = (&archive.about.cluster_name, &archive.about.created);
    let procedure = Procedure {
        env,
        config,
        playbook: playbooks::restore()?,
        filter,
        dry_run,
        hosts: config.control_planes().map(Host::label).collect(),
        question: format!(
            "Take `{name}` back to {created}? The API stops meanwhile, and every later change is lost."
        ),
    };
    let fleet = Fleet::reach(env, config, &Vec::from_iter(planes), dry_run).await?;
    let plan =
        async |fleet: &Fleet| plan(env, config, fleet, &archive, pin.clone(), identity).await;
    procedure.run_on(fleet, plan).await
}

/// Refuses another cluster's archive. A folder without a cluster takes on the archive's.
fn admit(env: &Env, config: &Config, archive: &Archive) -> Result<ClusterPin> {
    let about = &archive.about;
    let ca = archive
        .pki
        .ca()
        .ok_or_else(|| Error::usage("the archive holds no CA"))?
        .key_sha256;
    let lock = Lock::load(&env.folder)?;
    let pinned = lock.cluster.filter(|pin| pin.ca_sha256.is_some());
    let saved = Store::load(&env.folder.pki())?.ca().map(|ca| ca.key_sha256);
    let known = pinned
        .as_ref()
        .and_then(|pin| pin.ca_sha256.clone())
        .or(saved);
    if known.is_some_and(|own| own != ca) && !lock.former_cas.contains(&ca) {
        return Err(Error::usage(format!(
            "the archive is of another cluster, `{}` at {}",
            about.cluster_name, about.endpoint
        ))
        .because("its CA is not this folder's")
        .with_hint("check the file and the folder given with -C; after a rotation, get the current boot.lock"));
    }
    if about.kubernetes.minor > config.kubernetes.minor {
        return Err(Error::usage(format!(
            "the archive is of Kubernetes {}, which is newer than this folder's",
            about.kubernetes
        ))
        .with_hint("restore it onto blank hosts, with that version in cluster.toml"));
    }
    if about.kubernetes.minor < config.kubernetes.minor {
        env.warn(
            format!(
                "the archive is of Kubernetes {}, and so are the add-ons and settings in it",
                about.kubernetes
            ),
            None,
        );
    }
    Ok(pinned.unwrap_or(ClusterPin {
        id: about.cluster_id.clone(),
        ca_sha256: Some(ca),
        endpoint: Some(about.endpoint.clone()),
    }))
}

async fn plan<'a>(
    env: &'a Env,
    config: &'a Config,
    fleet: &Fleet,
    archive: &'a Archive,
    pin: ClusterPin,
    identity: Option<&Path>,
) -> Result<Vec<Act<'a>>> {
    let mut planes = Vec::new();
    for plane in &fleet.control_planes {
        let found = plane.found.as_ref().map_err(|error| {
            error.clone().within(format!("cannot use {}, which may still hold the old data", plane.machine.label()))
                .with_hint("mend that or, if it is gone for good, take it out of cluster.toml; nothing was changed")
        })?;
        planes.push(Member {
            config,
            machine: &plane.machine,
            node: &found.node,
            facts: &found.facts,
        });
    }
    kubespray::require_moved(planes.iter().map(|own| own.facts), "a restore in place").map_err(
        |error| error.with_hint("finish the move with `boot apply`, or restore onto blank hosts"),
    )?;
    let (mut restored, mut joining): (Vec<Member>, Vec<Member>) =
        planes.iter().partition(|own| own.facts.is_member());
    let live = live_revision(&restored, &planes).await?;
    let mut record = None;
    if restored.is_empty() {
        let endpoint = resolve::offline(&env.folder, config)?.endpoint;
        let endpoint = match config.vip.is_some() || config.endpoint.is_some() {
            true => endpoint,
            false => pin
                .endpoint
                .as_ref()
                .unwrap_or(&archive.about.endpoint)
                .parse()?,
        };
        let own = joining.remove(founder(config, &joining, &endpoint)?);
        record = Some(Record {
            format: Record::FORMAT,
            cluster_id: pin.id.clone(),
            cluster_name: config.name.clone(),
            endpoint: endpoint.to_string(),
            name: own.node.name.clone(),
            control_plane: true,
            addresses: own.node.addresses(),
            kubernetes: archive.about.kubernetes.clone(),
            applied: Vec::new(),
        });
        restored.push(own);
    }
    let (first, fresh) = (restored[0].machine.label(), record.is_some());
    let bump = revision_bump(&archive.about, live, SystemTime::now());
    let peers: Vec<String> = restored.iter().map(Member::peer).collect();
    // A new token gives new ids, so that a member with the old data cannot talk to these.
    let shared = join([
        format!("--initial-cluster={}", peers.join(",")),
        format!("--initial-cluster-token={}", random_id()),
        format!("--bump-revision={bump}"),
        "--mark-compacted".to_owned(),
    ]);
    let sha256 = archive
        .snapshot_sha256()
        .or_failed("cannot read the unpacked snapshot")?;
    let aside = format!("replaced-{}", etcd::timestamp());

    let mut acts = Vec::new();
    refuse_unreadable(archive, &restored)?;
    let mut fleet = fleet.clone();
    let is_archives = archive.pki.ca().map(|ca| ca.key_sha256) == pin.ca_sha256;
    if fresh {
        let keys =
            keys_to_start_with(archive, &KeyFolder(&env.folder).open(identity).await?, &pin)?;
        let differing = archive
            .pki
            .files()
            .filter(|(name, bytes)| is_archives && keys.get(name) != Some(bytes));
        let differing = Vec::from_iter(differing.map(|(name, _)| name)).join(", ");
        if !differing.is_empty() {
            env.warn(
                format!("the folder's keys are used, and the archive has others: {differing}"),
                Some("if the archive's are from a later rotation, move pki/ away first".to_owned()),
            );
        }
        fleet.restored_pki = Some(keys);
    }
    let lacks_keys = is_archives
        && fleet.saved_pki.files().next().is_none()
        && Policy::load(&env.folder)?.keys.is_plain();
    if lacks_keys || fleet.lock.cluster.as_ref() != Some(&pin) {
        acts.push(steps::adopt(
            &env.folder,
            lacks_keys.then_some(&archive.pki),
            pin,
        ));
    }
    acts.extend(fresh.then(|| steps::prepare(first, rebuild::prepare(env, config, fleet.clone()))));
    for own in &restored {
        acts.push(own.unpack(archive, &sha256, &shared));
        acts.push(own.swap(archive, &aside, record.as_ref()));
        acts.extend((!fresh).then(|| own.start()));
    }
    let running = planes
        .iter()
        .filter(|own| own.facts.has_control_plane_state());
    acts.extend(running.map(|own| own.stop()));
    acts.extend(joining.iter().filter_map(|own| own.clear(archive, &aside)));
    let members = Vec::from_iter(restored.iter().map(|own| own.facts));
    let publish = removal::publish(
        config,
        restored[0].machine,
        restored[0].node.address,
        &members,
    );
    acts.extend(publish.filter(|_| !fresh));
    // On blank hosts, `kubeadm init` publishes them.
    acts.extend(
        (!fresh).then(|| steps::publish_cas(config, restored[0].machine, restored[0].node.address)),
    );
    let is_unfinished = |own: &&Member| !fresh && own.facts.owes(UNVERIFIED);
    for own in restored.iter().filter(is_unfinished) {
        env.warn(
            format!(
                "{} has steps left from when it joined, or from an earlier restore",
                own.machine.label()
            ),
            Some("run `boot apply` after the restore".to_owned()),
        );
    }
    let rest = restored.iter().filter(|_| fresh).chain(&joining);
    let rest = Vec::from_iter(rest.map(|own| own.machine.label().to_owned()));
    if !rest.is_empty() {
        let config = rebuild::with_keys_of(archive, config);
        acts.push(steps::join(
            first,
            &rest,
            rebuild::finish(env, config, fleet.clone(), rest.clone()),
        ));
    }
    Ok(acts)
}

/// The folder's keys if it has them all, since the workers trust those: the archive may be from
/// before a rotation.
fn keys_to_start_with(archive: &Archive, saved: &Store, pin: &ClusterPin) -> Result<Store> {
    let is_whole = |keys: &&Store| {
        archive
            .pki
            .files()
            .all(|(name, _)| keys.get(name).is_some())
    };
    let is_current = |keys: &&Store| keys.ca().map(|ca| ca.key_sha256) == pin.ca_sha256;
    [saved, &archive.pki].into_iter().filter(is_whole).find(is_current).cloned().ok_or_else(|| {
        Error::usage("the archive is from before the CA was rotated, and the folder lacks the new keys").with_hint(
            "get pki/ from a teammate, or add --age-identity if it is encrypted; to go back to the old CA, restore in a new folder and join the workers again",
        )
    })
}

/// A restore changes no flag of a member.
fn refuse_unreadable(archive: &Archive, restored: &[Member]) -> Result<()> {
    let Some(needed) = archive.about.encryption_path.as_deref() else {
        return Ok(());
    };
    for own in restored {
        let record = own.facts.record.as_ref().filter(|_| own.facts.is_member());
        let settings = record.map_or(own.config.cluster_settings(), |own| {
            Settings::recorded(own).cluster
        });
        let hint = match encryption::path(&settings) {
            Some(path) if path != needed => {
                format!("put back the encryption settings of that time, whose keys are in {needed}")
            }
            None if record.is_some() && needed == Keyring::PATH => {
                "set encrypt_secrets = true under [security]".to_owned()
            }
            _ => continue,
        };
        let message = format!(
            "the archive's Secrets are encrypted, and {} could not read them",
            own.machine.label()
        );
        return Err(Error::usage(message)
            .with_hint(format!("{hint}, and on members run `boot apply` first")));
    }
    Ok(())
}

/// Takes the revision past any that a watcher has seen. The archive's age counts, so that a second
/// restore of it passes the first even when no member is left to ask.
fn revision_bump(about: &About, live: u64, now: SystemTime) -> u64 {
    let created = humantime::parse_rfc3339(&about.created).unwrap_or(now);
    let age = now.duration_since(created).unwrap_or_default().as_secs();
    REVISION_MARGIN + (age * REVISIONS_PER_SECOND).max(live.saturating_sub(about.revision))
}

/// The newest revision that a member still tells. Refuses if a member that is not listed is alive,
/// since its API server would go on serving the old data.
async fn live_revision(members: &[Member<'_>], listed: &[Member<'_>]) -> Result<u64> {
    let mut newest = 0;
    for own in members {
        let remote = own.machine.remote().await?;
        let Ok(revision) = etcd::revision(&remote).await else {
            continue;
        };
        let first = newest == 0;
        newest = newest.max(revision);
        if !first {
            continue;
        }
        for (member, healthy) in etcd::roll_call(&remote).await.unwrap_or_default() {
            if healthy && !listed.iter().any(|own| member.is_at(own.node.address)) {
                return Err(Error::failed(format!(
                    "the etcd member {} is alive, and not in cluster.toml",
                    member.label()
                ))
                .with_hint("list it or turn it off, or it would go on serving the old data"));
            }
        }
    }
    Ok(newest)
}

/// Which of the blank control planes gets the data.
fn founder(config: &Config, planes: &[Member], endpoint: &Endpoint) -> Result<usize> {
    let first = planes
        .first()
        .ok_or_else(|| Error::usage("cluster.toml lists no control plane"))?;
    if first.data() != etcd::DATA {
        return Err(Error::usage(format!(
            "a restore onto blank hosts needs etcd's data in {}",
            etcd::DATA
        ))
        .with_hint("take `dataDir` out of cluster.toml, and mount the disk there instead"));
    }
    if config.vip.is_some() || config.endpoint.is_some() {
        let begun = planes
            .iter()
            .position(|own| own.facts.attempt.as_ref().is_some_and(|a| a.init));
        return Ok(begun.unwrap_or(0));
    }
    let address = endpoint.host.parse::<IpAddr>().ok();
    planes
        .iter()
        .position(|own| Some(own.node.address) == address)
        .ok_or_else(|| {
            Error::failed(format!(
                "no listed control plane has the cluster's endpoint, {endpoint}"
            ))
            .with_hint(
                "the workers look for the API there, so give one of the new hosts that address",
            )
        })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_second_restore_passes_the_revisions_of_the_first() {
        let about = About {
            created: "2026-01-01T00:00:00Z".into(),
            cluster_name: String::new(),
            cluster_id: String::new(),
            endpoint: String::new(),
            kubernetes: semver::Version::new(1, 34, 3),
            revision: 500,
            encryption_path: None,
        };
        let bump = |live, now| revision_bump(&about, live, humantime::parse_rfc3339(now).unwrap());
        let a_busy_hour = 3600 * 10_000;
        assert!(bump(0, "2026-01-02T01:00:00Z") > bump(0, "2026-01-02T00:00:00Z") + a_busy_hour);
        assert!(500 + bump(1 << 50, "2025-01-01T00:00:00Z") > 1 << 50);
    }
}
