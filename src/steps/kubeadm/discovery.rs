//! How a joining host comes to trust the cluster, and the cluster to trust it.

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};

use super::FUNCTIONS;
use crate::config::merge;
use crate::engine::Session;
use crate::error::{Error, Result};
use crate::host::Script;
use crate::kube::{Kube, items};
use crate::pki::Authority;
use crate::shell::{emit, join};
use crate::steps::kubelet;
use crate::template::to_yaml;

const FILE: &str = "/run/boot/discovery.conf";

pub(super) struct Discovery {
    /// Shell that writes what the settings name.
    pub files: String,
    /// The key of JoinConfiguration's `discovery`, and its value.
    settings: (&'static str, Value),
}

impl Discovery {
    /// Returns once the host reaches the API at `endpoint`, and can join there.
    pub async fn prepare(session: &Session<'_>, kube: &Kube, endpoint: &str) -> Result<Self> {
        let (run, url) = (session.run, format!("https://{endpoint}"));
        let view = run.view();
        let (ca, pem) = (view.pki.ca().zip(view.pki.get("ca.crt")))
            .ok_or_else(|| Error::failed("the cluster's CA is not known"))?;
        let (discovery, token_id) = match authority(session)? {
            Some(authority) => (
                Self::by_certificate(session, &authority, pem, &url)?,
                String::new(),
            ),
            None => {
                let token = run.tokens.current(kube).await?;
                session.remote.secrets.add(token.secret());
                let settings = json!({ "token": token.expose(), "caCertHashes": [format!("sha256:{}", ca.key_sha256)] });
                (
                    Self {
                        files: String::new(),
                        settings: ("bootstrapToken", settings),
                    },
                    token.id,
                )
            }
        };
        let body = format!("{FUNCTIONS}\nboot_await_api {}", join([&url, &token_id]));
        session.remote.report.activity(format!("reaching {url}"));
        run.unless_stopped(
            session
                .remote
                .run(&Script::new(format!("curl {url}"), body)),
        )
        .await?;
        Ok(discovery)
    }

    /// The kubelet starts with the certificate that it would have asked for, and later renews it
    /// as usual. So it waits for no controller to sign a token or a request.
    fn by_certificate(
        session: &Session<'_>,
        authority: &Authority,
        ca: &[u8],
        url: &str,
    ) -> Result<Self> {
        let pair = "/var/lib/kubelet/pki/kubelet-client-current.pem";
        let kubeconfig = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{ "name": "kubernetes", "cluster": { "server": url, "certificate-authority-data": STANDARD.encode(ca) } }],
            "users": [{ "name": "node", "user": { "client-certificate": pair, "client-key": pair } }],
            "contexts": [{ "name": "node", "context": { "cluster": "kubernetes", "user": "node" } }],
            "current-context": "node",
        });
        let pair = kubelet::write_client_pair(authority, session.node)?;
        Ok(Self {
            files: format!(
                "{pair}{} | boot_write {FILE} 600",
                emit(to_yaml(&[kubeconfig]))
            ),
            settings: ("file", json!({ "kubeConfigPath": FILE })),
        })
    }

    pub fn fill(&self, document: &mut Value) {
        match (&self.settings, &mut document["discovery"]) {
            (("bootstrapToken", Value::Object(own)), all) => merge(&mut all["bootstrapToken"], own),
            ((key, own), all) => *all = json!({ *key: own }),
        }
    }
}

/// The cluster's CA, unless the cluster itself must sign: boot lacks the key, a rotation is under
/// way, or the folder has its own ideas of discovery or of how long a certificate lasts.
fn authority(session: &Session<'_>) -> Result<Option<Authority>> {
    let (config, view) = (&session.run.cluster.config, session.run.view());
    let cluster = config.cluster_settings();
    let mut flags = items(&cluster, "/controllerManager/extraArgs").iter();
    let is_customised = config.kubeadm.join.contains_key("discovery")
        || flags.any(|flag| {
            flag["name"]
                .as_str()
                .is_some_and(|name| name.starts_with("cluster-signing-"))
        });
    match is_customised || config.kubeconfig.is_some() || view.is_rotating() {
        true => Ok(None),
        false => view.pki.authority("ca"),
    }
}
