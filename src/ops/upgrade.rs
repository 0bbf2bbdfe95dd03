//! Refuses, before any host changes, what the running cluster cannot be brought to.

use semver::Version;

use super::fleet::Fleet;
use crate::config::Endpoint;
use crate::engine::Run;
use crate::error::{Error, Result};
use crate::steps::reconfigure::check_fixed;

pub fn check(run: &Run, fleet: &Fleet) -> Result<()> {
    let (cluster, view) = (&run.cluster, run.view());
    let wanted = &cluster.versions.kubernetes;
    let members = fleet.members();
    if cluster.renew {
        return Ok(());
    }
    for peer in view.peers.iter().filter(|peer| peer.facts.is_member()) {
        let record = peer.facts.record.as_ref();
        if let Some(record) = record.filter(|record| record.cluster_id == cluster.id) {
            check_path(&peer.label, &record.kubernetes, wanted)?;
        }
    }
    let newcomers = (fleet.control_planes.iter())
        .any(|plane| plane.selected && plane.found.as_ref().is_ok_and(|f| !f.facts.is_member()));
    for (plane, found) in &members {
        let context = run.context(&view, &plane.machine.host, &found.node, &found.facts);
        check_fixed(&context)?;
        let Some(record) = context.member() else {
            continue;
        };
        let (before, endpoint) = (record.endpoint.parse::<Endpoint>()?, &cluster.endpoint);
        let (moves, upgrades) = (before != *endpoint, record.kubernetes != *wanted);
        // Only a host's own address goes on working while the nodes move.
        let mut addresses = cluster.control_plane_addresses.iter();
        if moves && !addresses.any(|address| address.to_string() == before.host) {
            return Err(Error::usage(format!(
                "the cluster's endpoint is {before}, and the folder asks for {endpoint}"
            ))
            .because("a cluster can move only from the address of one of its control planes")
            .with_hint("put `vip` or `endpoint` back as it was"));
        }
        if moves && upgrades {
            return Err(
                Error::usage("the endpoint and the version cannot change in one run")
                    .with_hint("put one of them back, apply, and then change it"),
            );
        }
        if (moves || upgrades) && !plane.selected && (newcomers || !fleet.workers.is_empty()) {
            let (now, asked) = if moves {
                (before.to_string(), endpoint.to_string())
            } else {
                (record.kubernetes.to_string(), wanted.to_string())
            };
            return Err(Error::usage(format!(
                "{} is still at {now}, and the folder asks for {asked}",
                plane.machine.label()
            ))
            .with_hint("control planes go first: run `boot apply --limit control-plane`"));
        }
    }
    let starting = view.member_planes().any(|r| r.kubernetes != *wanted);
    for (name, node) in view.nodes.iter().flat_map(|nodes| nodes.iter()) {
        let info = node.status.as_ref().and_then(|s| s.node_info.as_ref());
        let version = info.and_then(|info| info.kubelet_version.strip_prefix('v'));
        let version = version.and_then(|text| text.parse::<Version>().ok());
        let Some(version) = version.map(|v| Version::new(v.major, v.minor, v.patch)) else {
            continue;
        };
        // Workers that --limit leaves out must not fall further behind.
        let left_behind = starting && version.minor + 1 < wanted.minor;
        // A kubelet that was upgraded by hand must not be "repaired" to the old version.
        let ahead = version > *wanted && view.peers.iter().any(|peer| peer.node.name == *name);
        if left_behind || ahead {
            check_path(name, &version, wanted)?;
        }
    }
    Ok(())
}

fn check_path(host: &str, now: &Version, wanted: &Version) -> Result<()> {
    let facts = format!("{host} runs {now}, and the folder asks for {wanted}");
    if wanted < now {
        return Err(Error::usage("Kubernetes cannot be downgraded")
            .because(facts)
            .with_hint(format!("set `kubernetes = \"{now}\"` or later")));
    }
    if wanted.minor > now.minor + 1 {
        let path: Vec<String> = (now.minor + 1..=wanted.minor)
            .map(|minor| format!("1.{minor}"))
            .collect();
        return Err(Error::usage("an upgrade cannot skip a minor version")
            .because(facts)
            .with_hint(format!(
                "set `kubernetes` to {}, and run `boot apply` after each",
                path.join(", then ")
            )));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hint(now: &str, wanted: &str) -> Option<String> {
        let checked = check_path("cp1", &now.parse().unwrap(), &wanted.parse().unwrap());
        checked.err().and_then(|error| error.hint.clone())
    }

    #[test]
    fn only_a_later_patch_or_the_next_minor_passes() {
        assert_eq!(hint("1.33.4", "1.33.5"), None);
        assert_eq!(hint("1.33.4", "1.34.0"), None);
        assert!(hint("1.33.4", "1.33.3").unwrap().contains("1.33.4"));
        let path = hint("1.33.4", "1.36.0").unwrap();
        assert!(path.contains("1.34, then 1.35, then 1.36"), "{path}");
    }
}
