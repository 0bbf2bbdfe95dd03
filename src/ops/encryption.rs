//! Refuses, before any host changes, keys under which stored objects could not be read.

use futures::future::try_join_all;

use super::fleet::{ControlPlane, Fleet, Found};
use crate::engine::Run;
use crate::error::{Error, Result};
use crate::host::Keys;
use crate::steps::reconfigure::encryption;

/// The name for `--ignore-preflight-errors`.
const CHECK: &str = "EncryptionKey";

/// The keys that a control plane has.
struct Held<'a> {
    plane: &'a ControlPlane,
    on_disk: Option<Keys>,
    last_good: Option<Keys>,
}

pub(super) async fn check(run: &Run, fleet: &Fleet) -> Result<()> {
    let (cluster, view) = (&run.cluster, run.view());
    let mut wanted = Vec::new();
    let selected = fleet.control_planes.iter().filter(|plane| plane.selected);
    for plane in selected.filter(|_| !cluster.renew) {
        let Ok(found) = &plane.found else { continue };
        let context = run.context(&view, &plane.machine.host, &found.node, &found.facts);
        wanted.extend(encryption::wanted(&context)?.map(|keys| (plane, keys)));
    }
    if wanted.is_empty() || cluster.ignores(CHECK) {
        return Ok(());
    }
    let members = try_join_all(fleet.members().into_iter().map(held)).await?;
    for (plane, keys) in &wanted {
        for member in &members {
            refuse_loss(keys, member)?;
            // A member that takes this run's keys does so before another control plane joins.
            let follows = !plane.is_member() && member.plane.selected;
            if plane.machine.label() != member.plane.machine.label() && !follows {
                refuse_early_use(keys, member)?;
            }
        }
    }
    Ok(())
}

async fn held<'a>((plane, _): (&'a ControlPlane, &Found)) -> Result<Held<'a>> {
    let remote = plane.machine.remote().await?;
    let (on_disk, last_good) = tokio::try_join!(Keys::on_disk(&remote), Keys::last_good(&remote))?;
    Ok(Held {
        plane,
        on_disk,
        last_good,
    })
}

fn refuse_loss(wanted: &Keys, member: &Held) -> Result<()> {
    let lost = Vec::from_iter(member.on_disk.iter().flat_map(|now| now.lost_in(wanted)));
    if lost.is_empty() {
        return Ok(());
    }
    let (label, lost) = (member.plane.machine.label(), lost.join(", "));
    Err(
        Error::usage("the folder drops or changes an encryption key that may be in use")
            .because(format!("{label} has {lost}"))
            .with_hint(format!(
                "keep it in the list, and give a new key a new name; once every object has been \
                 written again with another, drop it with --ignore-preflight-errors={CHECK}"
            )),
    )
}

/// Control planes restart one at a time, and the others must read what the first one writes.
fn refuse_early_use(wanted: &Keys, other: &Held) -> Result<()> {
    let (Some(running), Some(on_disk)) = (&other.last_good, &other.on_disk) else {
        return Ok(());
    };
    let unknown = wanted.unreadable_by(running);
    // A restore starts the API server with other keys than those that boot last gave it.
    let restored = !running.lost_in(on_disk).is_empty();
    if unknown.is_empty() || restored && wanted.unreadable_by(on_disk).is_empty() {
        return Ok(());
    }
    let (label, unknown) = (other.plane.machine.label(), unknown.join(", "));
    Err(Error::usage(
        "the folder writes with an encryption key that a control plane cannot read yet",
    )
    .because(format!("{label} lacks {unknown}"))
    .with_hint(
        "list it after the present first one and apply, then move it to the front and apply again",
    ))
}
