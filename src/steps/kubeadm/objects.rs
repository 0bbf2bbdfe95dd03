//! The API objects that a join depends on, which `kubeadm init` creates in code.

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use semver::Version;
use serde_json::{Value, json};

use super::{documents, v1beta3};
use crate::config::merge;
use crate::engine::Context;
use crate::error::Result;
use crate::host::PKI_FOLDER;
use crate::kube::Ref;
use crate::release;
use crate::template::{self, from_yaml, to_yaml};

const FILES: [&str; 4] = [
    "bootstrap-tokens.yaml",
    "cluster-info.yaml",
    "kubeadm-config.yaml",
    "kubelet-config.yaml",
];

/// What the objects say of the control plane.
pub struct ControlPlane<'a> {
    pub version: &'a Version,
    /// PEM.
    pub ca: &'a [u8],
    pub dns_address: String,
}

/// Each file's name and YAML.
pub fn files(context: &Context, plane: &ControlPlane) -> Result<Vec<(&'static str, String)>> {
    let values = context.cluster.values();
    let mut cluster = documents::cluster(context);
    cluster["kubernetesVersion"] = json!(format!("v{}", plane.version));
    // What kubeadm's init would add, and its join expects to find.
    let mut kubelet = json!({
        "authentication": {
            "anonymous": { "enabled": false },
            "webhook": { "enabled": true },
            "x509": { "clientCAFile": format!("{PKI_FOLDER}/ca.crt") },
        },
        "authorization": { "mode": "Webhook" },
        "clusterDNS": [plane.dns_address],
        "clusterDomain": values.dns_domain,
        "healthzBindAddress": "127.0.0.1",
        "healthzPort": 10248,
        "rotateCertificates": true,
        "staticPodPath": "/etc/kubernetes/manifests",
    });
    if let Value::Object(own) = documents::kubelet(context) {
        merge(&mut kubelet, &own);
    }
    let kubeconfig = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{ "name": "", "cluster": {
            "server": format!("https://{}", values.endpoint),
            "certificate-authority-data": STANDARD.encode(plane.ca),
        }}],
    });
    let cluster = v1beta3::where_needed(cluster, context.cluster.minor())?;
    render(plane.version, [kubeconfig, cluster, kubelet])
}

pub fn all(context: &Context, plane: &ControlPlane) -> Result<Vec<Value>> {
    parse(&files(context, plane)?)
}

/// Which objects there are.
pub fn names(version: &Version) -> Result<Vec<Ref>> {
    let blank = render(version, Default::default())?;
    Ok(parse(&blank)?.iter().map(Ref::of).collect())
}

fn render(version: &Version, embedded: [Value; 3]) -> Result<Vec<(&'static str, String)>> {
    let [kubeconfig, cluster, kubelet] = embedded.map(|document| {
        let text = to_yaml(&[document]);
        let lines: Vec<String> = text.lines().map(|line| format!("    {line}")).collect();
        lines.join("\n")
    });
    let values = json!({
        "kubeconfig": kubeconfig,
        "cluster": cluster,
        "kubelet": kubelet,
        "kubelet_map": release::row(version.minor).kubelet_config_map(),
    });
    let file = |name| {
        Ok((
            name,
            template::builtin(&format!("kubeadm/{name}"), &values)?,
        ))
    };
    FILES.into_iter().map(file).collect()
}

fn parse(files: &[(&str, String)]) -> Result<Vec<Value>> {
    let documents = files.iter().map(|(name, text)| from_yaml(name, text));
    Ok(documents.collect::<Result<Vec<_>>>()?.concat())
}
