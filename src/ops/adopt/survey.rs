//! Finds a cluster's nodes through one control plane, and visits each.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::Node;

use super::report::Report;
use crate::config::{Host, Target};
use crate::engine::{Access, Machine};
use crate::error::{Error, Result};
use crate::host::layout::Layout;
use crate::host::{Facts, Remote};
use crate::kube::{Kube, node_info};
use crate::ops::registered;
use crate::steps::preflight::other_kubernetes;

const VISITS_AT_ONCE: usize = 64;
/// Paths that only these leave.
const OTHERS: [(&str, &str); 3] = [
    ("/etc/eks", "EKS, a managed cluster"),
    ("/home/kubernetes/bin", "GKE, a managed cluster"),
    ("/etc/kubernetes/azure.json", "AKS, a managed cluster"),
];

pub(super) struct Visit {
    /// How boot logged in.
    pub login: Host,
    pub remote: Remote,
    pub facts: Arc<Facts>,
    pub layout: Layout,
}

pub(super) struct Member {
    pub visit: Visit,
    pub node: Node,
}

pub(super) struct Survey {
    pub kube: Kube,
    /// The control plane that was named comes first, then the others, then the workers.
    pub members: Vec<Member>,
}

impl Member {
    pub fn name(&self) -> &str {
        registered::name(&self.node)
    }

    pub fn is_control_plane(&self) -> bool {
        self.visit.layout.pods.contains_key("kube-apiserver")
    }
}

/// `named` are the user's targets: a control plane, and then any nodes that boot could not find.
pub(super) async fn survey(access: &Access, named: &[Host], report: &mut Report) -> Result<Survey> {
    let mut visits = Vec::new();
    for host in named {
        let visited = visit(access, host).await;
        visits
            .push(visited.map_err(|error| error.within(format!("cannot read {}", host.label())))?);
    }
    let first = visits
        .first()
        .ok_or_else(|| Error::usage("name a control plane with --target"))?;
    let (kube, pattern) = (connect(first)?, first.login.clone());
    let first_id = first.facts.boot_id.clone();
    let nodes = kube.nodes().await?.into_iter().map(|node| {
        let at = visits.iter().position(|own| is_node(own, &node));
        (at.map(|at| visits.swap_remove(at)), node)
    });
    let nodes: Vec<(Option<Visit>, Node)> = nodes.collect();
    for stray in visits {
        report.refuse(format!(
            "{} is not a node of this cluster",
            stray.login.label()
        ));
    }
    let found = stream::iter(nodes).map(async |(visit, node)| match visit {
        Some(visit) => (Ok(visit), node),
        None => (find(access, &pattern, &node).await, node),
    });
    let mut members = Vec::new();
    for (visit, node) in found.buffered(VISITS_AT_ONCE).collect::<Vec<_>>().await {
        let visit = report.take(registered::name(&node), visit);
        members.extend(visit.map(|visit| Member { visit, node }));
    }
    members.sort_by_key(|own| (own.visit.facts.boot_id != first_id, !own.is_control_plane()));
    match members.first().is_some_and(Member::is_control_plane) {
        true => Ok(Survey { kube, members }),
        false => Err(report.refusal()),
    }
}

async fn visit(access: &Access, login: &Host) -> Result<Visit> {
    let remote = Machine::new(login, access).connect(Duration::ZERO).await?;
    let (facts, layout) = tokio::try_join!(remote.facts(), Layout::read(&remote))?;
    let has = |path: &str| layout.signs.iter().any(|sign| sign == path);
    let other = OTHERS
        .iter()
        .find(|(path, _)| has(path))
        .map(|(_, name)| *name);
    // kubeadm on Azure has that file too, and a control plane that can be logged in to.
    let other = other.filter(|_| layout.kubeadm.is_none());
    if let Some(name) = other.or(other_kubernetes(&facts).filter(|_| !facts.has_cluster_state())) {
        return Err(Error::failed(format!("it belongs to {name}")).with_hint(
            "boot adopts clusters that were built by kubeadm's own guide, or by Kubespray",
        ));
    }
    Ok(Visit {
        login: login.clone(),
        remote,
        facts: Arc::new(facts),
        layout,
    })
}

fn connect(first: &Visit) -> Result<Kube> {
    let (label, layout) = (first.login.label(), &first.layout);
    let Some(address) = layout.api_address() else {
        return Err(Error::usage(format!(
            "{label} is not a control plane that kubeadm set up"
        ))
        .with_hint("name one with --target; to start a new cluster, use `boot node bootstrap`"));
    };
    let needs = [
        (layout.has_kubectl, "it lacks kubectl"),
        (first.facts.has("curl"), "it lacks curl"),
        (
            first.facts.api_ready,
            "its API server is down, or a certificate has expired",
        ),
    ];
    match needs.into_iter().find(|(met, _)| !met) {
        Some((_, why)) => {
            Err(Error::failed(format!("cannot read the cluster through {label}")).because(why))
        }
        None => Ok(Kube::on_host(
            first.remote.connection.clone(),
            format!("https://{address}"),
        )),
    }
}

/// Names and addresses may lead to another machine, but no two have one boot id.
fn is_node(visit: &Visit, node: &Node) -> bool {
    node_info(node).is_some_and(|info| info.boot_id == visit.facts.boot_id)
}

/// Tries the Node's name and addresses with the login of `pattern`, in the form that it has first.
async fn find(access: &Access, pattern: &Host, node: &Node) -> Result<Visit> {
    let listed = node
        .status
        .iter()
        .flat_map(|status| status.addresses.iter().flatten());
    let mut hosts: Vec<&str> = listed
        .filter(|own| own.type_.ends_with("IP"))
        .map(|own| own.address.as_str())
        .collect();
    let by_name = pattern.target.host.parse::<IpAddr>().is_err();
    hosts.insert(
        if by_name { 0 } else { hosts.len() },
        registered::name(node),
    );
    let mut failure =
        Error::failed("it does not answer (name it with another --target, or delete its Node)");
    for host in hosts {
        let target = Target {
            host: host.parse::<Target>()?.host,
            ..pattern.target.clone()
        };
        let login = Host {
            target,
            ..pattern.clone()
        };
        failure = match visit(access, &login).await {
            Ok(visit) if is_node(&visit, node) => return Ok(visit),
            Ok(_) => failure.because(format!("{host} is another machine, or its kubelet is down")),
            Err(error) => failure.because(format!("{host}: {error}")),
        };
    }
    Err(failure)
}
