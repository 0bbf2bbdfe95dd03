//! The checks that need more than one host, or the API.

use std::collections::BTreeMap;

use serde_json::Value;

use super::Workloads;
use crate::addons::why_unready;
use crate::config::Config;
use crate::host::health::{Check, Finding};
use crate::kube::{is_pod_ready, items, text};
use crate::ops::registered;
use crate::ops::status::{Row, Survey};
use crate::steps;

/// Of etcd's quota.
const ETCD_WARNING_PERCENT: u64 = 70;
const ETCD_PROBLEM_PERCENT: u64 = 90;
const SHRINK: &str = "delete what is not needed, then compact, defragment and disarm etcd as docs/troubleshooting.md shows";

pub(super) fn all(config: &Config, survey: &Survey, workloads: &Workloads) -> Vec<Finding> {
    let mut found = Vec::from_iter(survey.status.nodes.iter().filter_map(host));
    found.extend(etcd(config, survey, workloads));
    found.extend(vip(config, survey));
    found.extend(api(survey));
    found.extend(conditions(survey));
    found.extend(
        workloads
            .dns_pods
            .as_deref()
            .and_then(|pods| dns(survey, pods)),
    );
    for (name, reasons) in workloads.unready_addons.iter().flatten() {
        let fix = "mend the reason that its workload gives; `boot apply` puts back what is missing";
        found.push(
            Finding::problem(Check::Addon, format!("the add-on {name} is not ready"), fix)
                .shown_by(reasons),
        );
    }
    for addon in survey
        .status
        .addons
        .iter()
        .filter(|addon| addon.state == "missing")
    {
        let message = format!("the add-on {} is not applied", addon.name);
        found.push(Finding::problem(Check::Addon, message, "run `boot apply`").warning_if(true));
    }
    for own in survey
        .members
        .iter()
        .filter(|own| steps::is_in_mid_change(&own.facts))
    {
        let fix = "if no run is going on, run the same `boot apply` or `boot node reboot` again";
        found.push(
            Finding::problem(
                Check::Unfinished,
                "a change was begun here, and is not finished",
                fix,
            )
            .on(&own.label),
        );
    }
    if survey.members.iter().any(|own| own.facts.is_rotating()) {
        let message = "a rotation is unfinished, so the old CAs are still trusted";
        found.push(
            Finding::problem(Check::Unfinished, message, "run `boot cert rotate`").warning_if(true),
        );
    }
    found
}

fn label(row: &Row) -> &str {
    row.host.as_ref().unwrap_or(&row.name)
}

/// What the user calls the node.
fn label_of<'a>(survey: &'a Survey, node: &'a str) -> &'a str {
    survey
        .status
        .nodes
        .iter()
        .find(|row| row.name == node)
        .map_or(node, label)
}

fn host(row: &Row) -> Option<Finding> {
    let name = label(row);
    let (check, message, fix) = match row.state {
        "unreachable" => (
            Check::Host,
            "boot cannot log in",
            format!(
                "power it on, or mend its network or sshd; if it is gone for good, run `boot node remove {name} --dead`"
            ),
        ),
        "foreign" => (
            Check::Host,
            "it is not this cluster's",
            "check its target in cluster.toml".to_owned(),
        ),
        "not joined" => (
            Check::Host,
            "it has not joined the cluster",
            "run `boot apply`".to_owned(),
        ),
        "not registered" if row.listed => (
            Check::Node,
            "the cluster has no Node for it",
            "run `boot apply`".to_owned(),
        ),
        _ if row.problem.is_some() => (
            Check::Host,
            "boot cannot read all of its state",
            format!("look at it with `boot ssh {name}`"),
        ),
        _ => return None,
    };
    Some(
        Finding::problem(check, message, fix)
            .on(name)
            .shown_by(&row.problem),
    )
}

fn etcd(config: &Config, survey: &Survey, workloads: &Workloads) -> Vec<Finding> {
    let mut found = Vec::new();
    if let Some(usage) = &workloads.etcd {
        let size = format!(
            "its database has {} MiB, and its quota is {} MiB",
            usage.bytes >> 20,
            usage.quota_bytes >> 20
        );
        for alarm in &usage.alarms {
            let fix = if alarm == "NOSPACE" {
                SHRINK
            } else {
                "remove the damaged member, and join it again"
            };
            found.push(
                Finding::problem(
                    Check::EtcdAlarm,
                    format!("etcd has the alarm {alarm}, and refuses writes"),
                    fix,
                )
                .shown_by([&size]),
            );
        }
        let percent = usage.bytes * 100 / usage.quota_bytes;
        // The quota of an external etcd may be unknown.
        if percent >= ETCD_WARNING_PERCENT && usage.alarms.is_empty() && config.has_own_etcd() {
            let finding = Finding::problem(
                Check::Etcd,
                format!("etcd is at {percent}% of its quota"),
                SHRINK,
            );
            found.push(
                finding
                    .shown_by([size])
                    .warning_if(percent < ETCD_PROBLEM_PERCENT),
            );
        }
    }
    // With an alarm, every member calls itself unhealthy.
    if found.iter().any(|own| own.check == Check::EtcdAlarm) {
        return found;
    }
    let members = survey.etcd.as_deref().unwrap_or_default();
    let healthy = members.iter().filter(|(_, healthy)| *healthy).count();
    let count = format!("{healthy} of etcd's {} members are healthy", members.len());
    if healthy == 0 && members.len() > 1 {
        let fix = "bring back more than half of the control planes; if they are gone for good, use `boot etcd restore FILE`";
        found.push(Finding::problem(Check::Etcd, "etcd has no quorum", fix).shown_by([count]));
        return found;
    }
    for row in &survey.status.nodes {
        let message = match row.etcd {
            Some("unhealthy") => "its member of etcd is lost",
            Some("learner") => "its member of etcd has not caught up",
            Some("missing") if row.state != "not joined" => "it is no member of etcd",
            _ => continue,
        };
        let name = label(row);
        let fix = format!(
            "bring it back, or replace it: `boot node remove {name}`, with --dead if it is gone, and join a new one"
        );
        found.push(
            Finding::problem(Check::Etcd, message, fix)
                .on(name)
                .shown_by(survey.etcd.as_ref().map(|_| &count)),
        );
    }
    found
}

fn vip(config: &Config, survey: &Survey) -> Option<Finding> {
    let vip = config.vip?;
    let planes = Vec::from_iter(
        survey
            .members
            .iter()
            .filter(|own| own.facts.has_control_plane_state()),
    );
    let holders = Vec::from_iter(
        planes
            .iter()
            .filter(|own| own.facts.address(vip).is_some())
            .map(|own| &*own.label),
    );
    let finding = match holders[..] {
        [] if !planes.is_empty() => {
            let state = planes.iter().map(|own| {
                let keepalived = if own.facts.unit("keepalived").active {
                    "runs"
                } else {
                    "is stopped"
                };
                let api = if own.facts.api_ready { "ready" } else { "down" };
                format!(
                    "on {}, keepalived {keepalived} and the API server is {api}",
                    own.label
                )
            });
            let fix = "keepalived takes it on a control plane whose API server is ready; `boot apply` starts keepalived";
            // A control plane that boot cannot log in to may hold it.
            let is_unsure = planes.len() < config.control_planes().count();
            Finding::problem(Check::Endpoint, format!("nobody holds the VIP {vip}"), fix)
                .shown_by(state)
                .warning_if(is_unsure)
        }
        [_, _, ..] => Finding::problem(
            Check::Endpoint,
            format!("{} each hold the VIP {vip}", holders.join(" and ")),
            "allow VRRP (IP protocol 112) between the control planes",
        ),
        _ => return None,
    };
    Some(finding)
}

fn api(survey: &Survey) -> Vec<Finding> {
    const FIX: &str =
        "mend any problem above; if there is none, see /var/log/pods on the control planes";
    let planes = survey
        .members
        .iter()
        .filter(|own| own.facts.has_control_plane_state());
    let down = planes.filter(|own| !own.facts.api_ready);
    if !survey.status.api {
        let evidence = down.map(|own| format!("/readyz fails on {}", own.label));
        return vec![Finding::problem(Check::Api, "no API server answers", FIX).shown_by(evidence)];
    }
    down.map(|own| Finding::problem(Check::Api, "its API server is not ready", FIX).on(&own.label))
        .collect()
}

fn conditions(survey: &Survey) -> Vec<Finding> {
    let mut found = Vec::new();
    for node in &survey.nodes {
        for own in node
            .status
            .iter()
            .flat_map(|status| status.conditions.iter().flatten())
        {
            let (message, fix) = match (own.type_.as_str(), own.status == "True") {
                ("Ready", false) => (
                    "the node is not Ready",
                    "see `journalctl -u kubelet` on the host",
                ),
                ("DiskPressure", true) => (
                    "the kubelet evicts pods for DiskPressure",
                    "free space or inodes on its disks",
                ),
                ("MemoryPressure", true) => (
                    "the kubelet evicts pods for MemoryPressure",
                    "move pods away, or give them memory limits",
                ),
                ("PIDPressure", true) => (
                    "the kubelet evicts pods for PIDPressure",
                    "set podPidsLimit under [kubelet]",
                ),
                ("NetworkUnavailable", true) => (
                    "the node has no pod network",
                    "see the log of the pod network's pod on it",
                ),
                _ => continue,
            };
            found.push(
                Finding::problem(Check::Node, message, fix)
                    .on(label_of(survey, registered::name(node)))
                    .shown_by(&own.message),
            );
        }
    }
    found
}

fn dns(survey: &Survey, pods: &[Value]) -> Option<Finding> {
    let evidence = pods
        .iter()
        .map(|pod| format!("pod {}: {}", text(pod, "/metadata/name"), why_unready(pod)));
    let fix = "see `kubectl -n kube-system describe deployment coredns`, and its pods' logs";
    let finding = Finding::problem(Check::Dns, "no DNS pod is ready", fix).shown_by(evidence);
    (!survey.nodes.is_empty() && !pods.iter().any(is_pod_ready)).then_some(finding)
}

/// One finding for each image that `pending` pods cannot pull.
pub(super) fn images(survey: &Survey, pending: &[Value]) -> Vec<Finding> {
    let mut failing: BTreeMap<&str, Vec<String>> = BTreeMap::new();
    for pod in pending {
        let containers =
            ["/status/initContainerStatuses", "/status/containerStatuses"].map(|at| items(pod, at));
        for own in containers.into_iter().flatten() {
            if ["ErrImagePull", "ImagePullBackOff", "InvalidImageName"]
                .contains(&text(own, "/state/waiting/reason"))
            {
                let (namespace, name) = (
                    text(pod, "/metadata/namespace"),
                    text(pod, "/metadata/name"),
                );
                let (host, why) = (
                    label_of(survey, text(pod, "/spec/nodeName")),
                    text(own, "/state/waiting/message"),
                );
                failing
                    .entry(text(own, "/image"))
                    .or_default()
                    .push(format!("pod {namespace}/{name} on {host}: {why}"));
            }
        }
    }
    let finding = |(image, pods): (&str, Vec<String>)| {
        let fix = "check the image's name, and that nodes reach and may log in to its registry; see [registries] and [proxy]";
        Finding::problem(
            Check::Image,
            format!("the image {image} cannot be pulled"),
            fix,
        )
        .shown_by(pods.into_iter().take(3))
    };
    failing.into_iter().map(finding).collect()
}
