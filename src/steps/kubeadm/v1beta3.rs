//! kubeadm's older configuration format, for the versions that boot renders but does not install.

use serde_json::{Map, Value, json};

use crate::error::{Error, Result};
use crate::kube::text;
use crate::release::Minor;

/// Settings that came with v1beta4. Dropping one would render something other than was asked for.
const NEWER: [&str; 12] = [
    "/apiServer/extraEnvs",
    "/controllerManager/extraEnvs",
    "/scheduler/extraEnvs",
    "/etcd/local/extraEnvs",
    "/caCertificateValidityPeriod",
    "/certificateValidityPeriod",
    "/encryptionAlgorithm",
    "/dns/disabled",
    "/proxy",
    "/dryRun",
    "/timeouts",
    "/nodeRegistration/imagePullSerial",
];

const ARGUMENTS: [&str; 5] = [
    "/apiServer/extraArgs",
    "/controllerManager/extraArgs",
    "/scheduler/extraArgs",
    "/etcd/local/extraArgs",
    "/nodeRegistration/kubeletExtraArgs",
];

/// `document` in the format that this minor's kubeadm reads.
pub fn where_needed(mut document: Value, minor: &Minor) -> Result<Value> {
    let is_kubeadms = text(&document, "/apiVersion").starts_with("kubeadm.k8s.io/");
    if minor.kubeadm_api != "v1beta3" || !is_kubeadms {
        return Ok(document);
    }
    let refuse = |pointer: &str, what: String| {
        let key = pointer[1..].replace('/', ".");
        Error::usage(format!("kubeadm 1.{} cannot take `{key}`", minor.minor))
            .because(format!("its format, v1beta3, {what}"))
            .with_hint("change it under [kubeadm], or use Kubernetes 1.31 or later")
    };
    if let Some(pointer) = NEWER.iter().find(|at| document.pointer(at).is_some()) {
        return Err(refuse(pointer, "has no such setting".to_owned()));
    }
    for pointer in ARGUMENTS {
        let Some(arguments) = document.pointer_mut(pointer) else {
            continue;
        };
        let mut by_name = Map::new();
        for argument in arguments.as_array().into_iter().flatten() {
            let (name, value) = (text(argument, "/name"), text(argument, "/value"));
            if by_name.insert(name.to_owned(), json!(value)).is_some() {
                return Err(refuse(pointer, format!("cannot repeat `{name}`")));
            }
        }
        *arguments = by_name.into();
    }
    document["apiVersion"] = json!("kubeadm.k8s.io/v1beta3");
    Ok(document)
}
