//! Turns each node into an entry of `[[hosts]]`, and judges whether boot can manage it.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use semver::Version;

use super::report::Report;
use super::settings::{Settings, kubelet_beyond};
use super::survey::Member;
use crate::config::{Host, Role, Taint};
use crate::host::layout::UNIT_FLAGS;
use crate::kube::{kubelet_version, text};
use crate::ops::registered;
use crate::steps::kubeadm::documents::role_taint;

/// The kubelet's flags that kubeadm works out from the node's name, address and runtime.
const DERIVED_FLAGS: [&str; 5] = [
    "container-runtime-endpoint",
    "hostname-override",
    "node-ip",
    "pod-infra-container-image",
    "register-with-taints",
];

/// With `schedulable`, boot taints no control plane by itself, so those that have the taint list it.
pub(super) fn entry(member: &Member, settings: &Settings, schedulable: bool) -> Host {
    let (node, layout) = (&member.node, &member.visit.layout);
    let labels = node.metadata.labels.iter().flatten();
    let labels = labels.filter(|(key, _)| is_users(key));
    let taints = node
        .spec
        .iter()
        .flat_map(|spec| spec.taints.iter().flatten());
    let taints = taints
        .filter(|taint| {
            is_users(&taint.key)
                || taint.key == role_taint().key && (schedulable || **taint != role_taint())
        })
        .map(|taint| Taint {
            key: taint.key.clone(),
            value: taint.value.clone().filter(|value| !value.is_empty()),
            effect: taint.effect.clone(),
        });
    Host {
        name: Some(member.name().to_owned()),
        role: if member.is_control_plane() {
            Role::ControlPlane
        } else {
            Role::Worker
        },
        addresses: addresses(member, settings),
        labels: labels
            .map(|(key, value)| (key.clone(), value.clone()))
            .collect(),
        taints: taints.collect(),
        kubelet: kubelet_beyond(&layout.kubelet_config, &settings.kubelet),
        ..member.visit.login.clone()
    }
}

/// Kubernetes and controllers keep their own labels and taints up to date, and boot must not set
/// them back. They have these domains.
fn is_users(key: &str) -> bool {
    const CONTROLLERS: [&str; 7] = [
        "kubernetes.io",
        "k8s.io",
        "cilium.io",
        "projectcalico.org",
        "nvidia.com",
        "karpenter.sh",
        "longhorn.io",
    ];
    let Some((domain, name)) = key.split_once('/') else {
        return !key.contains("ClusterAutoscaler");
    };
    match domain {
        "node-role.kubernetes.io" => name != "control-plane",
        _ => !CONTROLLERS
            .iter()
            .any(|own| domain == *own || domain.ends_with(&format!(".{own}"))),
    }
}

/// A control plane's is the one that its certificates and etcd name.
fn addresses(member: &Member, settings: &Settings) -> Vec<IpAddr> {
    let advertised = member.visit.layout.api_address().map(|own| own.ip());
    let mut addresses = Vec::from_iter(advertised.or(registered::address(&member.node)));
    if text(&settings.cluster, "/networking/serviceSubnet").contains(',') {
        let listed = member
            .node
            .status
            .iter()
            .flat_map(|own| own.addresses.iter().flatten());
        let internal = listed.filter(|own| own.type_ == "InternalIP");
        let mut others = internal.filter_map(|own| own.address.parse::<IpAddr>().ok());
        let second = others.find(|own| {
            addresses
                .iter()
                .all(|first| first.is_ipv4() != own.is_ipv4())
        });
        addresses.extend(second);
    }
    addresses
}

pub(super) fn takes_pods(member: &Member) -> bool {
    let mut taints = member
        .node
        .spec
        .iter()
        .flat_map(|own| own.taints.iter().flatten());
    !taints.any(|taint| *taint == role_taint())
}

/// The version for the host's record. Packages often lag the control plane by a patch or two,
/// which is no reason to drain a node.
pub(super) fn version(member: &Member, cluster: &Version) -> Version {
    let own = kubelet_version(&member.node).filter(|own| own.minor < cluster.minor);
    own.unwrap_or_else(|| cluster.clone())
}

/// The flags in `kubeadm-flags.env` that somebody chose.
pub(super) fn chosen_flags(member: &Member) -> BTreeMap<&str, &str> {
    let words = member.visit.layout.kubeadm_flags.iter();
    let flags = words.filter_map(|word| word.strip_prefix("--"));
    let flags = flags.map(|flag| flag.split_once('=').unwrap_or((flag, "true")));
    flags
        .filter(|(name, _)| !DERIVED_FLAGS.contains(name))
        .collect()
}

pub(super) fn judge(members: &[Member], settings: &Settings, report: &mut Report) {
    let (first, cluster) = (&members[0], &settings.version);
    for member in members {
        let name = member.name();
        for obstacle in obstacles(member, first, settings) {
            report.refuse(format!("{name}: {obstacle}"));
        }
        let (own, facts) = (version(member, cluster), &member.visit.facts);
        if own != *cluster {
            report.note(format!(
                "{name} runs {own}, so `boot apply` will ask to upgrade it"
            ));
        }
        let address = addresses(member, settings).first().copied();
        if let Some(address) = address.filter(|own| Some(*own) != registered::address(&member.node))
        {
            report.note(format!("{name}'s InternalIP becomes {address}, its API server's, when its kubelet next gets new settings"));
        }
        if facts.swaps.is_empty() && !facts.swap_sources.is_empty() {
            report.note(format!(
                "{name} would turn swap on at its next boot; `boot apply` prevents that"
            ));
        }
    }
    if settings.kubespray.is_some() {
        return;
    }
    let programs = members
        .iter()
        .filter_map(|own| own.visit.layout.kubelet_command.first());
    let programs = Vec::from_iter(BTreeSet::from_iter(programs.map(String::as_str))).join(" and ");
    report.note(format!(
        "each node keeps its own {programs} and kubeadm until it is first upgraded; the key is `kubernetes`"
    ));
}

fn obstacles(member: &Member, first: &Member, settings: &Settings) -> Vec<String> {
    let (facts, layout, cluster) = (&member.visit.facts, &member.visit.layout, &settings.version);
    let (command, mut found) = (&layout.kubelet_command, Vec::new());
    if command.is_empty() {
        return vec!["its unit kubelet.service does not run".to_owned()];
    }
    if !UNIT_FLAGS[..2]
        .iter()
        .all(|flag| command.iter().any(|word| word == flag))
    {
        return vec![
            "its kubelet does not read kubeadm's files, so its layout is unknown".to_owned(),
        ];
    }
    let is_kept = |word: &&String| {
        UNIT_FLAGS.contains(&word.as_str())
            || layout.kubeadm_flags.contains(word)
            || layout.own_flags.contains(*word)
    };
    let unit_flags: Vec<&str> = command[1..]
        .iter()
        .filter(|word| !is_kept(word))
        .map(String::as_str)
        .collect();
    if !unit_flags.is_empty() {
        found.push(format!(
            "its kubelet's unit adds {}; move that to KUBELET_EXTRA_ARGS in /etc/default/kubelet",
            unit_flags.join(" ")
        ));
    }
    if chosen_flags(member) != chosen_flags(first) {
        found.push(format!("its kubelet has other flags than {}'s; move those of one node to KUBELET_EXTRA_ARGS in /etc/default/kubelet (with Kubespray, copy them there)", first.name()));
    }
    let own = version(member, cluster);
    match kubelet_version(&member.node) {
        Some(kubelet) if kubelet > *cluster => found.push(format!("its kubelet, {kubelet}, is newer than the cluster; run `kubeadm upgrade apply v{kubelet}` first")),
        _ if own.minor + u64::from(!member.is_control_plane()) < cluster.minor => found.push(format!("its kubelet, {own}, is too far behind {cluster}; upgrade it first")),
        _ if layout.kubeadm.as_ref().is_none_or(|kubeadm| kubeadm.minor != own.minor) => found.push(format!("it lacks kubeadm 1.{}", own.minor)),
        _ => {}
    }
    let addresses = addresses(member, settings);
    let port = |member: &Member| member.visit.layout.api_address().map(|own| own.port());
    let plane = member.is_control_plane();
    let stacked = !settings.etcd_now()["external"].is_object();
    let needs = [
        (facts.has("curl"), "it lacks curl"),
        (
            layout.kubespray.is_none() || own == *cluster,
            "its kubelet is a minor version behind; finish the upgrade with Kubespray first",
        ),
        (
            layout.kubespray.is_some() == settings.kubespray.is_some(),
            "only some nodes have Kubespray's layout; if boot is moving them, finish with `boot apply`",
        ),
        (
            layout.cri_socket().is_some(),
            "its kubelet names no runtime socket",
        ),
        (
            !addresses.is_empty() && addresses.iter().all(|own| facts.address(*own).is_some()),
            "its Node's address is not one of its own",
        ),
        (!plane || layout.has_kubectl, "it lacks kubectl"),
        (!plane || facts.api_ready, "its API server is down"),
        (
            !plane || port(member) == port(first),
            "its API server has another port than the others",
        ),
        (
            !plane || layout.pods.contains_key("etcd") == stacked,
            "its etcd is not where kubeadm-config says",
        ),
        (
            !plane || facts.exists("/etc/kubernetes/pki/ca.key"),
            "it lacks the CA's key, /etc/kubernetes/pki/ca.key, without which boot can neither join nor renew",
        ),
    ];
    found.extend(
        needs
            .into_iter()
            .filter(|(met, _)| !met)
            .map(|(_, why)| why.to_owned()),
    );
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn labels_that_controllers_keep_stay_theirs() {
        for key in [
            "zone",
            "example.com/rack",
            "node-role.kubernetes.io/ingress",
            "notkubernetes.io/x",
        ] {
            assert!(is_users(key), "{key}");
        }
        for key in [
            "kubernetes.io/os",
            "node.kubernetes.io/unschedulable",
            "node.cilium.io/agent-not-ready",
            "node-role.kubernetes.io/control-plane",
        ] {
            assert!(!is_users(key), "{key}");
        }
    }
}
