//! `boot etcd restore`.
//!
//! The control planes that are members become a new etcd cluster with the snapshot's data, and
//! blank ones then join it. If all are blank, one gets the data first, and kubeadm starts on it.

mod rebuild;
mod seat;

use std::net::IpAddr;
use std::path::Path;
use std::time::SystemTime;

use self::seat::Seat;
use super::consent::Disruption;
use super::fleet::Fleet;
use super::procedure::{Act, FOLDER, Procedure};
use super::{Env, backup, resolve};
use crate::config::{ClusterPin, Config, Endpoint, Folder, Host, Lock, Role};
use crate::error::{Cause, Error, Result};
use crate::host::Record;
use crate::host::etcd::{self, About, Archive};
use crate::pki::{Store, random_id};
use crate::shell::join;
use crate::steps::reconfigure::republish;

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
    backup::require_local_etcd(config)?;
    let archive = env
        .unless_interrupted(backup::open(env, path, identity))
        .await?;
    let pin = admit(env, config, &archive)?;
    let planes = (0..config.hosts.len()).filter(|at| config.hosts[*at].role == Role::ControlPlane);
    let (planes, access) = (Vec::from_iter(planes), env.access(config, dry_run));
    let fleet = env
        .unless_interrupted(Fleet::survey(env, config, &access, &planes, !dry_run))
        .await?;
    let ended = async {
        let procedure = env
            .unless_interrupted(plan(env, config, &fleet, &archive, pin))
            .await?;
        let About {
            cluster_name,
            created,
            ..
        } = &archive.about;
        let question = format!(
            "Take `{cluster_name}` back to {created}? The API stops meanwhile, and every later change is lost."
        );
        let hosts = config.control_planes().map(Host::label).collect();
        procedure
            .run(env, hosts, dry_run, (Disruption::Restore, &question))
            .await
    };
    let ended = ended.await;
    fleet.close().await;
    ended
}

/// Refuses another cluster's archive. A folder without a cluster takes on the archive's.
fn admit(env: &Env, config: &Config, archive: &Archive) -> Result<ClusterPin> {
    let about = &archive.about;
    let ca = archive
        .pki
        .ca()
        .ok_or_else(|| Error::usage("the archive holds no CA"))?
        .key_sha256;
    let pinned = Lock::load(&env.folder)?
        .cluster
        .filter(|pin| pin.ca_sha256.is_some());
    let saved = Store::load(&env.folder.pki())?.ca().map(|ca| ca.key_sha256);
    if pinned
        .iter()
        .flat_map(|pin| &pin.ca_sha256)
        .chain(&saved)
        .any(|own| *own != ca)
    {
        return Err(Error::usage(format!(
            "the archive is of another cluster, `{}` at {}",
            about.cluster_name, about.endpoint
        ))
        .because("its CA is not this folder's")
        .with_hint("check the file, and the folder given with -C"));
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
    fleet: &'a Fleet,
    archive: &'a Archive,
    pin: ClusterPin,
) -> Result<Procedure<'a>> {
    let mut seats = Vec::new();
    for plane in &fleet.control_planes {
        let found = plane.found.as_ref().map_err(|error| {
            error.clone().within(format!("cannot use {}, which may still hold the old data", plane.machine.label()))
                .with_hint("mend that or, if it is gone for good, take it out of cluster.toml; nothing was changed")
        })?;
        seats.push(Seat {
            config,
            machine: &plane.machine,
            found,
        });
    }
    let (mut restored, mut joining): (Vec<Seat>, Vec<Seat>) =
        seats.iter().partition(|seat| seat.found.facts.is_member());
    let live = live_revision(&restored, &seats).await?;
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
        let seat = joining.remove(founder(config, &joining, &endpoint)?);
        record = Some(Record {
            format: Record::FORMAT,
            cluster_id: pin.id.clone(),
            cluster_name: config.name.clone(),
            endpoint: endpoint.to_string(),
            name: seat.found.node.name.clone(),
            control_plane: true,
            addresses: seat.found.node.addresses(),
            kubernetes: archive.about.kubernetes.clone(),
            applied: Vec::new(),
        });
        restored.push(seat);
    }
    let (first, fresh) = (restored[0].machine.label(), record.is_some());
    let bump = revision_bump(&archive.about, live, SystemTime::now());
    let peers: Vec<String> = restored.iter().map(Seat::peer).collect();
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

    let mut procedure = Procedure::default();
    let lacks = archive
        .pki
        .files()
        .any(|(name, _)| fleet.saved_pki.get(name).is_none());
    procedure.step(
        "folder.adopt",
        (lacks || fleet.lock.cluster.as_ref() != Some(&pin)).then(|| {
            let work = async move { adopt(&env.folder, archive, pin) };
            Act::new(
                FOLDER,
                "save the archive's keys in pki/, and its cluster in boot.lock",
                work,
            )
        }),
    );
    procedure.step(
        "hosts.prepare",
        fresh.then(|| {
            let work = rebuild::prepare(env, config, fleet);
            Act::new(
                first,
                "install what kubeadm needs, on every control plane",
                work,
            )
        }),
    );
    procedure.step(
        "etcd.unpack",
        restored
            .iter()
            .map(|seat| seat.unpack(archive, &sha256, &shared)),
    );
    let running = seats
        .iter()
        .filter(|seat| seat.found.facts.has_control_plane_state());
    procedure.step("control-plane.stop", running.map(|seat| seat.stop()));
    let swaps = restored
        .iter()
        .map(|seat| seat.swap(archive, &aside, record.as_ref()));
    procedure.step(
        "etcd.replace",
        swaps.chain(
            joining
                .iter()
                .filter_map(|seat| seat.clear(archive, &aside)),
        ),
    );
    procedure.step(
        "control-plane.start",
        restored.iter().filter(|_| !fresh).map(|seat| seat.start()),
    );
    let members = Vec::from_iter(restored.iter().map(|seat| &*seat.found.facts));
    let publish = republish(config, &members, restored[0].found.node.address).filter(|_| !fresh);
    let summary = "bring the cluster's ConfigMaps up to the control planes' settings";
    procedure.step(
        "settings.publish",
        publish.map(|script| Act::script(restored[0].machine, summary, script)),
    );
    procedure.step(
        "hosts.join",
        (fresh || !joining.is_empty()).then(|| {
            let rest = restored.iter().filter(|_| fresh).chain(&joining);
            let rest = Vec::from_iter(rest.map(|seat| seat.machine.label().to_owned()));
            let summary = format!("bring up {}, as `boot apply` would", rest.join(", "));
            let config = rebuild::with_keys_of(archive, config);
            let work = async move { rebuild::finish(env, &config, fleet, rest).await };
            Act::new(first, summary, work)
        }),
    );
    Ok(procedure)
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
async fn live_revision(members: &[Seat<'_>], listed: &[Seat<'_>]) -> Result<u64> {
    let mut newest = 0;
    for seat in members {
        let remote = seat.machine.remote().await?;
        let Ok(revision) = etcd::revision(&remote).await else {
            continue;
        };
        let first = newest == 0;
        newest = newest.max(revision);
        if !first {
            continue;
        }
        for (member, healthy) in etcd::roll_call(&remote).await.unwrap_or_default() {
            if healthy
                && !listed
                    .iter()
                    .any(|seat| member.is_at(seat.found.node.address))
            {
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
fn founder(config: &Config, seats: &[Seat], endpoint: &Endpoint) -> Result<usize> {
    let first = seats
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
        let begun = seats
            .iter()
            .position(|seat| seat.found.facts.attempt.as_ref().is_some_and(|a| a.init));
        return Ok(begun.unwrap_or(0));
    }
    let address = endpoint.host.parse::<IpAddr>().ok();
    seats
        .iter()
        .position(|seat| Some(seat.found.node.address) == address)
        .ok_or_else(|| {
            Error::failed(format!(
                "no listed control plane has the cluster's endpoint, {endpoint}"
            ))
            .with_hint(
                "the workers look for the API there, so give one of the new hosts that address",
            )
        })
}

fn adopt(folder: &Folder, archive: &Archive, pin: ClusterPin) -> Result<()> {
    folder.ensure_gitignore()?;
    archive.pki.save(&folder.pki())?;
    Lock::edit(folder, |lock| {
        lock.cluster = Some(pin);
        Ok(())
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
