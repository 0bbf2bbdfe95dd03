//! The pod that a new node is proved with. It only pauses: the host makes the queries for it.

use std::time::Duration;

use k8s_openapi::api::core::v1::Node;
use serde_json::{Value, json};

use crate::error::Result;
use crate::kube::Kube;
use crate::local::sha256;
use crate::pki::random_id;

const PODS: &str = "/api/v1/namespaces/kube-system/pods";
const NAME: &str = "boot-verify";
const VARIABLE: &str = "BOOT_VERIFY";
/// Ends a pod that a killed run has left. The next run deletes it.
const LIFETIME_SECONDS: u64 = 900;

pub(super) struct Pod {
    name: String,
    id: String,
}

impl Pod {
    /// A node's name may be too long for a pod's hostname, and may hold dots.
    pub fn of(node: &str) -> Self {
        Self {
            name: format!("{NAME}-{}", &sha256(node)[..10]),
            id: random_id(),
        }
    }

    /// The entry in its environment by which the host finds its process.
    pub fn mark(&self) -> String {
        format!("{VARIABLE}={}", self.id)
    }

    pub async fn create(&self, kube: &Kube, node: &str, image: &str) -> Result<()> {
        let object = self.object(node, image).to_string();
        // `--raw` spares kubectl its discovery of the API, which costs more than the request.
        let args = ["create", "--raw", PODS, "--filename=-"];
        let create = || kube.kubectl(&args, Some(object.as_bytes()), Duration::from_secs(30));
        if create().await.is_err() {
            // One that an earlier run left, or that the failed request made after all, is in the way.
            self.delete(kube).await?;
            create().await?;
        }
        Ok(())
    }

    pub async fn delete(&self, kube: &Kube) -> Result<()> {
        kube.delete(&format!("{PODS}/{}", self.name)).await
    }

    /// It meets the `restricted` standard of Pod Security.
    fn object(&self, node: &str, image: &str) -> Value {
        json!({
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": { "name": self.name, "labels": { "app.kubernetes.io/name": NAME } },
            "spec": {
                "nodeName": node,
                "tolerations": [{ "operator": "Exists" }],
                "activeDeadlineSeconds": LIFETIME_SECONDS,
                "terminationGracePeriodSeconds": 0,
                "automountServiceAccountToken": false,
                "enableServiceLinks": false,
                "securityContext": {
                    "runAsNonRoot": true,
                    "runAsUser": 65535,
                    "seccompProfile": { "type": "RuntimeDefault" },
                },
                "containers": [{
                    "name": "pause",
                    "image": image,
                    "imagePullPolicy": "IfNotPresent",
                    "env": [{ "name": VARIABLE, "value": self.id }],
                    "securityContext": {
                        "allowPrivilegeEscalation": false,
                        "capabilities": { "drop": ["ALL"] },
                    },
                }],
            },
        })
    }
}

/// A pause image that the node holds already. An external runtime has its own.
pub(super) fn pause_image(node: &Node) -> Option<&str> {
    let images = node.status.as_ref()?.images.iter().flatten();
    let names = images.flat_map(|image| image.names.iter().flatten());
    names
        .map(String::as_str)
        .find(|name| name.contains("/pause:"))
}
