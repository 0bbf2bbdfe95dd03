//! The way to the Kubernetes API, which hosts wait for and share.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};

use k8s_openapi::api::core::v1::Node;
use tokio::sync::watch;

use super::Machine;
use crate::error::{Error, Kind, Result};
use crate::kube::Kube;
use crate::local::held;

#[derive(Clone)]
struct Server {
    machine: Arc<Machine>,
    url: String,
    helm_env: Vec<(String, String)>,
}

impl Server {
    async fn kube(&self) -> Result<Kube> {
        self.machine.kube(&self.url, &self.helm_env).await
    }
}

#[derive(Clone, Default)]
enum State {
    #[default]
    Pending,
    Served(Vec<Server>),
    Hosted(Kube),
    Failed(Error),
}

#[derive(Default)]
pub struct Api {
    state: watch::Sender<State>,
    /// The hosts that might still bring the API up.
    candidates: Mutex<BTreeSet<String>>,
}

impl Api {
    /// Adds a control plane whose own API server is ready.
    pub fn add(&self, machine: &Arc<Machine>, url: String, helm_env: Vec<(String, String)>) {
        let server = Server {
            machine: machine.clone(),
            url,
            helm_env,
        };
        self.state.send_modify(|state| match state {
            State::Served(servers) if servers.iter().any(|s| Arc::ptr_eq(&s.machine, machine)) => {}
            State::Served(servers) => servers.push(server),
            _ => *state = State::Served(vec![server]),
        });
    }

    /// Uses a control plane that boot cannot log in to.
    pub fn use_hosted(&self, kube: Kube) {
        self.state.send_replace(State::Hosted(kube));
    }

    /// Names the hosts that might bring the API up.
    pub fn count_on(&self, hosts: impl IntoIterator<Item = String>) {
        held(&self.candidates).extend(hosts);
    }

    /// This host will not bring the API up. If it was the last that might, every wait ends.
    pub fn withdraw(&self, host: &str) {
        let mut candidates = held(&self.candidates);
        candidates.remove(host);
        if candidates.is_empty() && !self.is_up() {
            let error = Error::new(Kind::Interrupted, "no control plane serves the API");
            self.state.send_replace(State::Failed(error));
        }
    }

    pub fn is_up(&self) -> bool {
        matches!(*self.state.borrow(), State::Served(_) | State::Hosted(_))
    }

    /// Waits for the API. The steps that bring it up have the deadlines. A call that one control
    /// plane cannot serve moves to the next.
    pub async fn kube(&self) -> Result<Kube> {
        if let State::Hosted(kube) = self.settled().await {
            return Ok(kube);
        }
        let first = self.server().await?.kube().await?;
        let mut others = Vec::new();
        if let State::Served(servers) = self.settled().await {
            // Dialling a control plane that is down would hold up every call.
            for server in servers.iter().filter(|own| own.machine.is_connected()) {
                others.extend(server.kube().await);
            }
        }
        Ok(first.with_fallbacks(others))
    }

    pub(crate) async fn nodes_by_name(&self) -> Result<BTreeMap<String, Node>> {
        let nodes = self.kube().await?.nodes().await?.into_iter();
        let named = nodes.filter_map(|node| Some((node.metadata.name.clone()?, node)));
        Ok(named.collect())
    }

    /// The control plane that [`Self::kube`] runs on.
    pub async fn machine(&self) -> Result<Arc<Machine>> {
        Ok(self.server().await?.machine)
    }

    async fn server(&self) -> Result<Server> {
        match self.settled().await {
            State::Served(servers) => {
                let live = servers.iter().find(|server| server.machine.is_connected());
                Ok(live.unwrap_or(&servers[0]).clone())
            }
            State::Failed(error) => Err(error),
            State::Pending | State::Hosted(_) => Err(Error::failed(
                "boot cannot log in to a hosted control plane",
            )),
        }
    }

    async fn settled(&self) -> State {
        let mut receiver = self.state.subscribe();
        let settled = receiver
            .wait_for(|state| !matches!(state, State::Pending))
            .await;
        settled.map(|state| state.clone()).unwrap_or_default()
    }
}
