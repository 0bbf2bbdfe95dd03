//! Refuses, before any host changes, what the running cluster cannot be brought to.

use semver::Version;

use super::fleet::Fleet;
use crate::config::Endpoint;
use crate::engine::{Context, Run};
use crate::error::{Error, Result};
use crate::kube::{items, kubelet_version};
use crate::steps::balancer;
use crate::steps::kubeadm::documents;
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
        if moves {
            check_move(&context, &before, fleet)?;
        } else if balancer::is_in_use(&found.facts) && !cluster.policy().has_balancer {
            return Err(Error::usage(
                "the cluster's nodes reach the API through balancers of their own",
            )
            .with_hint("put balancer = \"local\" back in cluster.toml"));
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
    for (name, node) in view.all_nodes() {
        let Some(version) = kubelet_version(node) else {
            continue;
        };
        // Workers that --limit leaves out must not fall further behind.
        let left_behind = starting && version.minor + 1 < wanted.minor;
        // A kubelet that was upgraded by hand must not be "repaired" to the old version.
        let ahead = version > *wanted && view.peer_named(name).is_some();
        if left_behind || ahead {
            check_path(name, &version, wanted)?;
        }
    }
    Ok(())
}

/// `context` is that of a control plane which still has the endpoint `before`.
fn check_move(context: &Context, before: &Endpoint, fleet: &Fleet) -> Result<()> {
    let (cluster, view) = (context.cluster, context.view);
    let to_balancer = cluster.policy().has_balancer;
    // The old endpoint must go on working while the nodes move, and so stay in the certificates.
    let is_own = (cluster.control_plane_addresses.iter()).any(|own| own.to_string() == before.host);
    let is_kept = items(&documents::cluster(context), "/apiServer/certSANs")
        .contains(&before.host.as_str().into());
    if !(is_own || to_balancer && is_kept) {
        let error = Error::usage(format!(
            "the cluster's endpoint is {before}, and the folder asks for {}",
            cluster.endpoint
        ));
        return Err(match to_balancer {
            true => error.because("the old one must go on working while the nodes move").with_hint(format!(
                "add {:?} to certSANs in [kubeadm.cluster.apiServer]", before.host)),
            false => error
                .because("to a `vip` or `endpoint`, a cluster can move only from the address of one of its control planes")
                .with_hint("put `vip`, `balancer` or `endpoint` back as it was"),
        });
    }
    let is_in_run = |name: &&String| {
        let peer = view.peer_named(name);
        peer.is_some_and(|peer| fleet.selected().any(|own| own.label() == peer.label))
    };
    let names = view.nodes.iter().flat_map(|nodes| nodes.keys());
    let left_out = Vec::from_iter(names.filter(|name| !is_in_run(name)).map(String::as_str));
    if to_balancer && !left_out.is_empty() {
        return Err(Error::usage(format!(
            "these nodes would get no balancer: {}",
            left_out.join(", ")
        ))
        .because("kube-proxy looks for the API at the same address on every node")
        .with_hint(
            "list every node in cluster.toml, see that each answers, and apply without --limit",
        ));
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
