//! Connections that must work between the hosts, tried from the hosts themselves.

use std::collections::BTreeSet;
use std::time::Duration;

use futures::{StreamExt, stream};
use serde_json::Value;

use crate::config::{Config, Endpoint};
use crate::engine::Cluster;
use crate::host::Script;
use crate::host::health::{Check, Finding};
use crate::kube::{is_pod_ready, items, text};
use crate::ops::status::{Survey, Visited, patiently};
use crate::ops::{Env, resolve};
use crate::shell::join;
use crate::steps::NETWORK_FUNCTIONS;

const HOSTS_AT_ONCE: usize = 128;
const LIMIT: Duration = Duration::from_secs(300);
const DNS_PORT: u16 = 53;

/// One connection to try.
struct Target<'a> {
    address: String,
    port: u16,
    kind: Kind<'a>,
}

enum Kind<'a> {
    Endpoint,
    /// A host on which something listens at the port.
    Host(&'a Visited),
    /// A ready DNS pod, by its node. It is the one pod whose port boot knows.
    Pod(&'a str),
}

/// What one host tried, and the lines that name its failures.
struct Tried<'a> {
    from: &'a Visited,
    targets: Vec<Target<'a>>,
    failed: BTreeSet<String>,
}

pub(super) async fn probe(
    env: &Env,
    config: &Config,
    survey: &Survey,
    dns_pods: &[Value],
) -> Vec<Finding> {
    let cluster = resolve::offline(&env.folder, config).ok();
    let ready = Vec::from_iter(dns_pods.iter().filter(|pod| is_pod_ready(pod)));
    let service = async {
        // Kubespray gives the Service another name, but the same label.
        let path = "/api/v1/namespaces/kube-system/services?labelSelector=k8s-app%3Dkube-dns";
        let list = patiently(survey.kube.as_ref()?.get::<Value>(path))
            .await
            .ok()??;
        let mut services = items(&list, "/items").iter();
        services
            .find(|own| text(own, "/spec/clusterIP") != "None")
            .cloned()
    };
    // A hosted cluster's DNS may have another domain than this folder assumes.
    let query = (cluster.as_ref().zip(service.await))
        .filter(|_| !ready.is_empty() && config.kubeconfig.is_none());
    let query = query.map(|(cluster, service)| {
        join([
            text(&service, "/spec/clusterIP"),
            &format!("kubernetes.default.svc.{}", cluster.values().dns_domain),
        ])
    });
    let each = stream::iter(&survey.members).map(async |from| {
        let targets = targets(config, survey, from, &ready);
        let pairs = join(
            targets
                .iter()
                .flat_map(|own| [own.address.clone(), own.port.to_string()]),
        );
        let dns = query.iter().map(|query| format!("boot_try_dns {query} &"));
        let body = format!(
            "{NETWORK_FUNCTIONS}\n{}\n{}\nboot_try_all {pairs}",
            include_str!("network.sh"),
            String::from_iter(dns)
        );
        let said = from
            .remote
            .read(&Script::new("try the network", body).within(LIMIT))
            .await;
        match said {
            Ok(said) => Ok(Tried {
                from,
                targets,
                failed: said.lines().map(str::to_owned).collect(),
            }),
            Err(error) => Err(Finding::unread(Check::Port, "its network", &error).on(&from.label)),
        }
    });
    let (mut all, mut unread) = (Vec::new(), Vec::new());
    for tried in each.buffered(HOSTS_AT_ONCE).collect::<Vec<_>>().await {
        match tried {
            Ok(tried) => all.push(tried),
            Err(finding) => unread.push(finding),
        }
    }
    let addons = cluster
        .iter()
        .flat_map(|cluster| &cluster.addons)
        .filter(|addon| addon.network);
    let ports = Vec::from_iter(addons.flat_map(|addon| &addon.ports).map(String::as_str));
    let ports = if ports.is_empty() {
        "the pod network's ports".to_owned()
    } else {
        ports.join(", ")
    };
    let found = all.iter().flat_map(|own| own.findings(&all, &ports));
    let (mut paths, rest): (Vec<Finding>, Vec<Finding>) =
        found.partition(|own| own.check == Check::PodNetwork);
    if let Some(lone) = isolated(&all).filter(|_| paths.len() > 2) {
        let evidence = paths.iter().map(ToString::to_string);
        let finding = Finding::problem(
            Check::PodNetwork,
            "its pods are cut off from other nodes",
            &paths[0].fix,
        );
        paths = vec![finding.on(&lone.label).shown_by(evidence)];
    }
    [paths, rest, unread].concat()
}

/// The one node that is at an end of every path between pods that fails.
fn isolated<'a>(all: &[Tried<'a>]) -> Option<&'a Visited> {
    let is_at_each = |node: &&Visited| {
        let others = all.iter().filter(|own| own.from.label != node.label);
        let mut failed =
            others.flat_map(|own| own.targets.iter().filter(|target| own.has_failed(target)));
        failed.all(|target| !matches!(target.kind, Kind::Pod(on) if on != node.node.name))
    };
    all.iter().map(|own| own.from).find(is_at_each)
}

fn targets<'a>(
    config: &Config,
    survey: &'a Survey,
    from: &Visited,
    dns_pods: &[&'a Value],
) -> Vec<Target<'a>> {
    let endpoint = from
        .facts
        .record
        .iter()
        .flat_map(|record| record.endpoint.parse::<Endpoint>());
    let endpoint = endpoint.filter(|_| survey.status.api);
    let mut all = Vec::from_iter(endpoint.map(|own| Target {
        address: own.host,
        port: own.port,
        kind: Kind::Endpoint,
    }));
    for to in survey.members.iter().filter(|to| to.label != from.label) {
        let mut ports = match from.facts.has_control_plane_state() {
            true => vec![10250, 2380, Cluster::api_port(config)],
            // The Service `kubernetes` leads to each control plane's own address.
            false => vec![Cluster::api_port(config)],
        };
        ports.retain(|port| {
            to.facts.listening.contains(port)
                && (*port == 10250 || to.facts.has_control_plane_state())
        });
        all.extend(ports.into_iter().map(|port| Target {
            address: to.node.address.to_string(),
            port,
            kind: Kind::Host(to),
        }));
    }
    all.extend(dns_pods.iter().take(4).map(|pod| Target {
        address: text(pod, "/status/podIP").to_owned(),
        port: DNS_PORT,
        kind: Kind::Pod(text(pod, "/spec/nodeName")),
    }));
    all
}

impl Tried<'_> {
    fn has_failed(&self, target: &Target) -> bool {
        self.failed
            .contains(&format!("{} {}", target.address, target.port))
    }

    /// `ports` names those of the pod network.
    fn findings(&self, all: &[Tried], ports: &str) -> Vec<Finding> {
        let (mut found, from) = (Vec::new(), &self.from.label);
        for target in self.targets.iter().filter(|target| self.has_failed(target)) {
            let (address, port) = (&target.address, target.port);
            let attempt = format!("from {from}, a connection to {address} port {port} fails");
            let finding = match target.kind {
                Kind::Endpoint => Finding::problem(
                    Check::Endpoint,
                    "it cannot reach the API at the cluster's endpoint",
                    format!("allow TCP {port} from it to {address}, and check the load balancer or the VIP"),
                )
                .on(from),
                Kind::Host(to) => Finding::problem(
                    Check::Port,
                    format!("its port {port} is blocked for {from}"),
                    format!("allow TCP {port} from {from}, in firewalls and security groups; `boot apply` opens it in firewalld and ufw"),
                )
                .on(&to.label)
                .shown_by([format!("{} listens on it", to.label)]),
                // A pod that its own node cannot reach says nothing of the path between nodes.
                Kind::Pod(node) if all.iter().any(|own| own.from.node.name == node && !own.has_failed(target)) => Finding::problem(
                    Check::PodNetwork,
                    format!("it cannot reach pods on {node}"),
                    format!("allow {ports} between all nodes, and see the log of the pod network's pod on each of the two"),
                )
                .on(from)
                .shown_by([format!("{node} itself reaches the pod at {address}")]),
                Kind::Pod(_) => continue,
            };
            if !found.iter().any(|known: &Finding| {
                known.message == finding.message && known.host == finding.host
            }) {
                found.push(finding.shown_by([attempt]));
            }
        }
        if let Some(code) = self
            .failed
            .iter()
            .find_map(|line| line.strip_prefix("dns "))
        {
            let (evidence, fix) = match code {
                "none" => (
                    "the Service kube-dns gives no answer".to_owned(),
                    "see the logs of this node's kube-proxy pod, and of the DNS pods",
                ),
                code => (
                    format!("the Service kube-dns answers with the error code {code}"),
                    "see the ConfigMap kube-system/coredns, and the DNS pods' logs",
                ),
            };
            found.push(
                Finding::problem(
                    Check::Dns,
                    "the cluster's DNS does not resolve kubernetes.default for it",
                    fix,
                )
                .on(from)
                .shown_by([evidence]),
            );
        }
        found
    }
}
