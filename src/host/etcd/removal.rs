//! Takes a member out of etcd, and never at the cost of quorum.

use std::net::IpAddr;
use std::time::{Duration, Instant};

use serde_json::json;

use super::{Member, call, members, roll_call, safety_snapshot};
use crate::config::Folder;
use crate::error::{Error, Kind, Result};
use crate::host::Remote;

/// etcd refuses changes for some seconds after a member connects or an election.
const LIMIT: Duration = Duration::from_secs(60);

/// Refuses unless the healthy voters that stay are a majority of all that stay.
pub fn check_removal(roll: &[(Member, bool)], leaving: &Member) -> Result<()> {
    let staying = roll
        .iter()
        .filter(|(m, _)| !m.learner && m.id != leaving.id);
    let (up, down): (Vec<_>, Vec<_>) = staying.partition(|(_, healthy)| *healthy);
    if up.len() > down.len() {
        return Ok(());
    }
    let name = leaving.label();
    if down.is_empty() {
        return Err(Error::failed(format!("{name} is etcd's last member"))
            .with_hint("to give the cluster up, use `boot cluster reset`"));
    }
    let down: Vec<String> = down.iter().map(|(member, _)| member.label()).collect();
    Err(Error::failed(format!("without {name}, etcd would have no quorum"))
        .because(format!("these members are not healthy: {}", down.join(", ")))
        .with_hint("bring them back, or remove them first with `boot node remove NAME --dead`; if most are lost for good, use `boot etcd restore FILE`"))
}

/// Removes `leaving` through `staying`, another member, and confirms that it is gone.
pub async fn remove(staying: &Remote, leaving: &Member) -> Result<()> {
    let began = Instant::now();
    loop {
        let attempt = async {
            let roll = roll_call(staying).await?;
            if roll.iter().all(|(member, _)| member.id != leaving.id) {
                return Ok(());
            }
            check_removal(&roll, leaving)?;
            let request = json!({ "ID": leaving.id.to_string() });
            staying
                .report
                .command(format!("etcd member remove {:x}", leaving.id));
            call(staying, "/v3/cluster/member/remove", &request).await?;
            match members(staying).await?.iter().any(|m| m.id == leaving.id) {
                true => Err(Error::failed("etcd still lists it")),
                false => Ok(()),
            }
        };
        match attempt.await {
            Err(error) if error.kind == Kind::Link || began.elapsed() > LIMIT => {
                return Err(
                    error.within(format!("cannot remove the etcd member {}", leaving.label()))
                );
            }
            Err(_) => tokio::time::sleep(Duration::from_secs(1)).await,
            Ok(()) => return Ok(()),
        }
    }
}

/// Clears the way for a host without etcd data that is about to join as `name` at `address`.
/// A member that never started stays if it is that of the host's `own_attempt`, which kubeadm reuses.
pub async fn remove_stale(
    staying: &Remote,
    folder: &Folder,
    (name, address): (&str, Option<IpAddr>),
    own_attempt: bool,
) -> Result<()> {
    let stale = |m: &Member| m.is(name, address) && !(own_attempt && m.name.is_empty());
    if !members(staying).await?.iter().any(stale) {
        return Ok(());
    }
    let roll = roll_call(staying).await?;
    for (member, healthy) in roll.iter().filter(|(member, _)| stale(member)) {
        if *healthy {
            let message = format!("the etcd member {} runs on another host", member.label());
            return Err(Error::failed(message).with_hint("give this host another name or address"));
        }
        check_removal(&roll, member)?;
        safety_snapshot(folder, staying, &format!("rejoin-{name}")).await?;
        remove(staying, member).await?;
        (staying.report).notice(format!("removed the stale etcd member {}", member.label()));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A letter for each member: healthy, down or learner. The first one leaves.
    fn allowed(states: &str) -> bool {
        let member = |(id, state)| {
            let member = Member {
                id,
                name: format!("cp{id}"),
                peer_urls: Vec::new(),
                client_urls: Vec::new(),
                learner: state == 'l',
            };
            (member, state != 'd')
        };
        let roll: Vec<_> = (1..).zip(states.chars()).map(member).collect();
        check_removal(&roll, &roll[0].0).is_ok()
    }

    #[test]
    fn a_majority_of_the_voters_that_stay_must_be_healthy() {
        for states in ["hh", "hhh", "dhh", "lh", "hhhd", "dhhhd"] {
            assert!(allowed(states), "{states}");
        }
        for states in ["h", "hl", "hd", "hhd", "hhdl", "hhhdd"] {
            assert!(!allowed(states), "{states}");
        }
    }
}
