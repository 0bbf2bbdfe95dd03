//! Works out which Node and etcd member a name stands for, and whether they may go.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use k8s_openapi::api::core::v1::Node;
use serde_json::Value;

use crate::config::{Config, Endpoint, Host, Role};
use crate::engine::{Cluster, Machine};
use crate::error::{Error, Result};
use crate::host::etcd::{self, Member};
use crate::host::{Remote, Script};
use crate::kube::{Kube, is_ready, node_info};
use crate::ops::fleet::{ControlPlane, Fleet, Found};
use crate::ops::registered;
use crate::shell::quote;

/// A kubelet renews its lease every ten seconds.
const SILENCE: Duration = Duration::from_secs(25);

pub struct Departing<'a> {
    /// In `cluster.toml`, or else the Node's name.
    pub label: String,
    pub name: String,
    pub address: Option<IpAddr>,
    pub role: Role,
    /// Its host, if boot can use it.
    pub reached: Option<(&'a Arc<Machine>, Found)>,
}

impl<'a> Departing<'a> {
    pub fn reached(machine: &'a Arc<Machine>, found: Found) -> Self {
        Self {
            label: machine.label().to_owned(),
            name: found.node.name.clone(),
            address: Some(found.node.address),
            role: machine.host.role,
            reached: Some((machine, found)),
        }
    }

    pub fn absent(name: &str, host: Option<&Host>, nodes: &[Node]) -> Result<Self> {
        let named = |node: &&Node| registered::name(node) == name;
        let fits = |node: &&Node| host.is_some_and(|host| registered::may_be(host, node));
        let node = match (
            nodes.iter().find(named),
            &nodes.iter().filter(fits).collect::<Vec<_>>()[..],
        ) {
            (Some(node), _) | (None, &[node]) => Some(node),
            (None, []) => None,
            (None, _) => {
                return Err(Error::usage(format!("several Nodes fit {name}"))
                    .with_hint("give the Node's own name, from `boot status`"));
            }
        };
        let given = host.and_then(|host| {
            host.addresses
                .first()
                .copied()
                .or(host.target.host.parse().ok())
        });
        Ok(Self {
            label: host.map_or(name.to_owned(), Host::label),
            name: node.map_or(name, registered::name).to_owned(),
            address: node.and_then(registered::address).or(given),
            role: node
                .map(registered::role)
                .or(host.map(|host| host.role))
                .unwrap_or(Role::ControlPlane),
            reached: None,
        })
    }

    /// Whether its host answers and is the node, rather than being gone or blank.
    pub fn is_present(&self) -> bool {
        (self.reached.as_ref()).is_some_and(|(_, found)| found.facts.has_cluster_state())
    }

    /// The control planes that stay, those that serve first.
    pub fn others<'f>(&self, fleet: &'f Fleet) -> Result<Vec<(&'f ControlPlane, &'f Found)>> {
        let mut others = fleet.members();
        others.retain(|(plane, _)| plane.machine.label() != self.label);
        if !others.is_empty() {
            return Ok(others);
        }
        let rest = fleet
            .control_planes
            .iter()
            .filter(|plane| plane.machine.label() != self.label);
        let mut found = rest.clone().filter_map(|plane| plane.found.as_ref().ok());
        if found.any(|own| own.facts.first_members().is_some()) {
            let hint = "finish with `boot apply`, or give the cluster up with `boot cluster reset`";
            return Err(
                Error::failed("no other control plane has finished starting").with_hint(hint),
            );
        }
        let causes: Vec<_> = rest
            .filter_map(|plane| plane.found.as_ref().err())
            .collect();
        if causes.is_empty() && self.role == Role::ControlPlane {
            return Err(
                Error::failed(format!("{} is the last control plane", self.label))
                    .with_hint("to give the cluster up, use `boot cluster reset`"),
            );
        }
        let error = Error::failed("no control plane that would stay is usable")
            .with_hint("see `boot status`");
        Err(causes.into_iter().fold(error, Error::because))
    }

    /// The member to remove, if there is one. Refuses what would cost the endpoint or quorum.
    pub async fn member(
        &self,
        config: &Config,
        peer: &Remote,
        found: &Found,
    ) -> Result<Option<Member>> {
        if self.role != Role::ControlPlane {
            return Ok(None);
        }
        if let Some(record) = &found.facts.record {
            self.refuse_endpoint(peer, &record.endpoint.parse()?)
                .await?;
        }
        if !config.has_own_etcd() {
            return Ok(None);
        }
        let roll = etcd::roll_call(peer).await?;
        let Some((member, healthy)) = roll.iter().find(|(m, _)| m.is(&self.name, self.address))
        else {
            return Ok(None);
        };
        if *healthy && !self.is_present() {
            return Err(self.alive("its etcd member is healthy"));
        }
        if self.was_replaced_by(member).await? {
            return Ok(None);
        }
        etcd::check_removal(&roll, member)?;
        Ok(Some(member.clone()))
    }

    /// A host that was removed as dead may come back after another has taken its name.
    async fn was_replaced_by(&self, member: &Member) -> Result<bool> {
        let Some((machine, found)) = self.reached.as_ref().filter(|_| self.is_present()) else {
            return Ok(false);
        };
        // After a failed join, only the record has the address that was tried.
        let tried = (found.facts.record.iter()).flat_map(|record| &record.addresses);
        let mut own = tried.chain([&found.node.address]);
        Ok(!own.any(|address| member.is_at(*address))
            && !etcd::healthy(&machine.remote().await?).await?)
    }

    /// Whether this Node is its own, and not that of a host that has taken its name since.
    pub fn owns(&self, node: &Node) -> bool {
        let info = node_info(node);
        let is_anothers = |(_, found): &(&Arc<Machine>, Found)| {
            info.is_some_and(|info| info.machine_id != found.facts.machine_id)
                && registered::address(node) != self.address
        };
        registered::name(node) == self.name
            && !(self.is_present() && self.reached.as_ref().is_some_and(is_anothers))
    }

    async fn refuse_endpoint(&self, peer: &Remote, endpoint: &Endpoint) -> Result<()> {
        let lookup = Script::line(format!("getent ahosts {} || true", quote(&endpoint.host)));
        let answer = peer.read(&lookup).await?;
        let words = answer.split_whitespace().chain([endpoint.host.as_str()]);
        let addresses: Vec<IpAddr> = words.filter_map(|word| word.parse().ok()).collect();
        let second = self
            .reached
            .as_ref()
            .and_then(|(_, found)| found.node.second_address);
        let own = |address: &IpAddr| [self.address, second].contains(&Some(*address));
        if addresses.is_empty() || !addresses.iter().all(own) {
            return Ok(());
        }
        Err(Error::failed(format!(
            "the cluster's endpoint, {endpoint}, is the address of {}",
            self.label
        ))
        .because("every node would lose the API")
        .with_hint("first move the cluster to a `vip` or to an `endpoint` that leads elsewhere"))
    }

    /// A Node stays Ready for a while after its host dies, so this watches its lease instead.
    pub async fn confirm_silent(&self, kube: &Kube, node: &Node) -> Result<()> {
        let path = format!(
            "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases/{}",
            self.name
        );
        let renewed = async || {
            Ok::<_, Error>(
                kube.get::<Value>(&path)
                    .await?
                    .map(|lease| lease["spec"]["renewTime"].clone()),
            )
        };
        let (first, began) = (renewed().await?, Instant::now());
        while is_ready(node) && began.elapsed() < SILENCE {
            tokio::time::sleep(Duration::from_secs(3)).await;
            if renewed().await? != first {
                return Err(self.alive("its kubelet still reports to the API"));
            }
        }
        Ok(())
    }

    fn alive(&self, sign: &str) -> Error {
        Error::failed(format!("the node {} is alive, on a host that boot has not reached", self.name))
            .because(sign)
            .with_hint("list that host in cluster.toml and mend SSH to it, or turn it off; nothing was changed")
    }
}

/// The API, by way of a control plane other than `except`.
pub async fn kube(config: &Config, fleet: &Fleet, except: &str) -> Result<Option<Kube>> {
    if let Some(path) = &config.kubeconfig {
        return Ok(Some(Kube::local(path)));
    }
    let mut serving = fleet
        .members()
        .into_iter()
        .filter(|(_, found)| found.facts.api_ready);
    let Some((plane, found)) = serving.find(|(plane, _)| plane.machine.label() != except) else {
        return Ok(None);
    };
    plane
        .machine
        .kube(&Cluster::api_url(config, found.node.address), &[])
        .await
        .map(Some)
}

pub fn api_is_down() -> Error {
    Error::failed("the API is down on every control plane that would stay").with_hint(
        "see `boot status`; if most control planes are lost for good, use `boot etcd restore FILE`",
    )
}

/// The index of the listed host whose label, or whose Node's name, is `name`.
pub async fn find_listed(config: &Config, fleet: &Fleet, name: &str) -> Result<Option<usize>> {
    let index = |label: &str| config.hosts.iter().position(|host| host.label() == label);
    if let Some((plane, _)) = fleet
        .members()
        .iter()
        .find(|(_, found)| found.node.name == name)
    {
        return Ok(index(plane.machine.label()));
    }
    let nodes = kube(config, fleet, "")
        .await?
        .ok_or_else(api_is_down)?
        .nodes()
        .await?;
    let node = nodes.iter().find(|node| registered::name(node) == name);
    let fits = |host: &&Host| node.is_some_and(|node| registered::may_be(host, node));
    match config.hosts.iter().filter(fits).collect::<Vec<&Host>>()[..] {
        [] => Ok(None),
        [host] => Ok(index(&host.label())),
        _ => Err(
            Error::usage(format!("several listed hosts could be the node {name}"))
                .with_hint("name the host as cluster.toml does"),
        ),
    }
}
