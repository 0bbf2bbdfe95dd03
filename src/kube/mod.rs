//! The Kubernetes API, through `kubectl` and `helm`. This is the only code that knows them.

mod dns;
mod drain;
mod events;
mod helm;
mod kured;
mod lease;
mod local_helm;
mod objects;
mod removed;
mod run;
mod secret;
mod servers;
mod tokens;
mod watch;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

pub use dns::{DnsPod, DnsPods};
pub(crate) use events::is_pod_ready;
pub use helm::{Chart, ChartSource, KEEP, Release};
use k8s_openapi::List;
use k8s_openapi::api::core::v1::Node;
pub use local_helm::LocalHelm;
pub use objects::{Found, Ref, complaints, flatten};
pub(crate) use removed::RemovedHost;
pub use secret::mask;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
pub use tokens::JoinTokens;
pub use watch::is_ready;
pub(crate) use watch::{kubelet_version, node_info};

use self::run::{Call, Place};
use self::servers::Servers;
use crate::error::{Error, Result};
use crate::ssh;

/// For one request to the API.
const LIMIT: Duration = Duration::from_secs(30);

/// Clones share one node watcher and one limit on processes.
#[derive(Clone)]
pub struct Kube {
    place: Arc<Place>,
    helm_env: Arc<[(String, String)]>,
    servers: Servers,
    watcher: Arc<watch::Watcher>,
}

impl Kube {
    /// On a control plane. `server` is that host's own API server, as `https://ADDRESS:6443`.
    pub fn on_host(connection: ssh::Connection, server: String) -> Self {
        Self::new(Place::Host { connection, server })
    }

    /// With the workstation's own programs, for a hosted control plane.
    pub fn local(kubeconfig: &Path) -> Self {
        Self::new(Place::Local {
            kubeconfig: kubeconfig.to_owned(),
        })
    }

    fn new(place: Place) -> Self {
        let place = Arc::new(place);
        Self {
            servers: Servers::new(Arc::clone(&place)),
            place,
            helm_env: Arc::default(),
            watcher: Arc::default(),
        }
    }

    /// Proxy variables for helm's downloads.
    pub fn with_helm_env(mut self, env: Vec<(String, String)>) -> Self {
        self.helm_env = env.into();
        self
    }

    /// Other control planes, for the calls that this one cannot serve. Clones of `self` share what
    /// they learn about which one answers, but those without fallbacks keep to their own server.
    pub(crate) fn with_fallbacks(mut self, others: Vec<Kube>) -> Kube {
        for other in others {
            self.servers.extend(other.servers);
        }
        self
    }

    /// Runs once, since only the caller knows whether it is safe to repeat.
    pub async fn kubectl(
        &self,
        args: &[&str],
        stdin: Option<&[u8]>,
        limit: Duration,
    ) -> Result<String> {
        let mut call = Call::kubectl(args).limit(limit).retry_on(&[]);
        call.stdin = stdin.map(<[u8]>::to_vec);
        self.succeed(&call).await
    }

    /// What is at an API path such as `/api/v1/nodes`, if anything is.
    pub async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<Option<T>> {
        let call = Call::kubectl(&["get", "--raw", path]);
        let Some(text) = self.unless(&call, "(NotFound)").await? else {
            return Ok(None);
        };
        // serde's own message can quote the value, which may be a Secret's.
        serde_json::from_str(&text).map(Some).map_err(|error| {
            let at = format!("line {}, column {}", error.line(), error.column());
            Error::failed(format!("cannot read the API's answer for {path}"))
                .because(format!("it has an unexpected form at {at}"))
        })
    }

    /// False if the object exists already.
    pub async fn create(&self, object: &impl Serialize) -> Result<bool> {
        let object = serde_json::to_value(object)
            .map_err(|error| Error::failed("cannot encode an API object").because(error))?;
        // After any other failure the object may exist, and a second try would call it another's.
        let call = Call::kubectl(&["create", "--filename=-"])
            .objects(&[object])
            .retry_on(run::REFUSED);
        Ok(self.unless(&call, "(AlreadyExists)").await?.is_some())
    }

    /// Puts `object` at an API path. False if its `resourceVersion` is no longer the current one.
    pub async fn replace(&self, path: &str, object: &Value) -> Result<bool> {
        let mut call = Call::kubectl(&["replace", "--raw", path, "--filename=-"]);
        call.stdin = Some(object.to_string().into_bytes());
        Ok(self.unless(&call, "(Conflict)").await?.is_some())
    }

    /// An object that is gone already is no error.
    pub async fn delete(&self, path: &str) -> Result<()> {
        let call = Call::kubectl(&["delete", "--raw", path]);
        self.unless(&call, "(NotFound)").await.map(drop)
    }

    /// False if the patch names a `resourceVersion` that is no longer the node's.
    pub async fn patch_node(&self, name: &str, merge_patch: &Value, status: bool) -> Result<bool> {
        let node = format!("node/{name}");
        let mut args = vec!["patch", &node, "--type=merge", "--patch-file=/dev/stdin"];
        args.extend(status.then_some("--subresource=status"));
        let mut call = Call::kubectl(&args);
        call.stdin = Some(merge_patch.to_string().into_bytes());
        Ok(self.unless(&call, "(Conflict)").await?.is_some())
    }

    pub async fn nodes(&self) -> Result<Vec<Node>> {
        let list: Option<List<Node>> = self.get("/api/v1/nodes").await?;
        let list = list.ok_or_else(|| Error::failed("the server has no Kubernetes API"))?;
        Ok(list.items)
    }
}

/// The text at a JSON pointer, or nothing.
pub fn text<'a>(value: &'a Value, pointer: &str) -> &'a str {
    let found = value.pointer(pointer).and_then(Value::as_str);
    found.unwrap_or_default()
}

/// The list at a JSON pointer, or an empty one.
pub fn items<'a>(value: &'a Value, pointer: &str) -> &'a [Value] {
    let found = value.pointer(pointer).and_then(Value::as_array);
    found.map_or(&[], Vec::as_slice)
}
