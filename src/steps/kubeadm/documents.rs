//! kubeadm's configuration, as data: boot's settings with the user's tables merged over them.

use k8s_openapi::api::core::v1 as core;
use serde_json::{Value, json};

use crate::config::{Swap, Table, Taint, merge};
use crate::engine::{Cluster, Context};
use crate::host::{PKI_FOLDER, Record};
use crate::kube::items;
use crate::pki::Keyring;
use crate::steps::reconfigure::Settings;
use crate::steps::{cri, secrets};

const KUBEADM: &str = "kubeadm.k8s.io/v1beta4";

fn merged(mut base: Value, user: &Table) -> Value {
    merge(&mut base, user);
    base
}

fn joined<T: ToString>(items: &[T]) -> String {
    items
        .iter()
        .map(T::to_string)
        .collect::<Vec<String>>()
        .join(",")
}

/// The documents that bear on this host. A join's lacks its token.
pub fn all(context: &Context) -> Vec<Value> {
    let own = if context.duties.founder {
        init(context)
    } else {
        join(context)
    };
    vec![own, cluster(context), kubelet(context), kube_proxy(context)]
}

pub fn init(context: &Context) -> Value {
    let base = json!({
        "apiVersion": KUBEADM,
        "kind": "InitConfiguration",
        // kubeadm insists on making a token. Joins use their own, so this one expires at once.
        "bootstrapTokens": [{ "ttl": "1s" }],
        "localAPIEndpoint": local_endpoint(context),
        "nodeRegistration": registration(context),
        "patches": { "directory": patches_folder(context) },
    });
    merged(base, &context.config.kubeadm.init)
}

pub fn join(context: &Context) -> Value {
    let mut base = json!({
        "apiVersion": KUBEADM,
        "kind": "JoinConfiguration",
        "discovery": { "bootstrapToken": { "apiServerEndpoint": context.cluster.endpoint.to_string() } },
        "nodeRegistration": registration(context),
        "patches": { "directory": patches_folder(context) },
    });
    let mut user = context.config.kubeadm.join.clone();
    if context.is_control_plane() {
        base["controlPlane"] = json!({ "localAPIEndpoint": local_endpoint(context) });
    } else {
        // Its mere presence would make a worker a control plane.
        user.remove("controlPlane");
    }
    merged(base, &user)
}

pub fn cluster(context: &Context) -> Value {
    let (config, network) = (context.config, &context.config.network);
    let mut base = json!({
        "apiVersion": KUBEADM,
        "kind": "ClusterConfiguration",
        "clusterName": config.name,
        "kubernetesVersion": format!("v{}", context.cluster.versions.kubernetes),
        "controlPlaneEndpoint": context.cluster.endpoint.to_string(),
        "networking": { "podSubnet": joined(&network.pods), "serviceSubnet": joined(&network.services) },
    });
    if config.kubelet_ca {
        let ca = format!("{PKI_FOLDER}/kubelet-ca.crt");
        base["apiServer"] =
            json!({ "extraArgs": [{ "name": "kubelet-certificate-authority", "value": ca }] });
    }
    if secrets::has_keys(context) {
        // The flag outlives `encrypt_secrets`, so that a backup from that time can still be read.
        let flag = json!({ "extraArgs": [{ "name": Keyring::FLAG, "value": Keyring::PATH }] });
        merge(
            &mut base,
            &Table::from_iter([("apiServer".to_owned(), flag)]),
        );
    }
    // The controller manager makes some 130 requests before it runs a controller, which take five
    // seconds after its default burst of 30. Its steady rate stays as it is.
    let burst = json!({ "name": "kube-api-burst", "value": "200" });
    if is_new_or_has(context, "/controllerManager/extraArgs", &burst) {
        base["controllerManager"] = json!({ "extraArgs": [burst] });
    }
    merged(base, &config.kubeadm.cluster)
}

/// For a default that is not worth restarting a cluster which began without it.
fn is_new_or_has(context: &Context, list: &str, item: &Value) -> bool {
    let known = Vec::from_iter(context.view.member_planes().chain(context.member()));
    let has = |record: &&Record| items(&Settings::recorded(record).cluster, list).contains(item);
    let is_being_adopted = context.facts.record.is_none() && context.facts.has_cluster_state();
    let is_new = known.is_empty() && !is_being_adopted;
    context.config.kubeconfig.is_none() && (is_new || known.iter().any(has))
}

pub fn kubelet(context: &Context) -> Value {
    let mut base = json!({
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "cgroupDriver": "systemd",
        // Left unset, kubeadm would give every node the first one's resolver file.
        "resolvConf": "/etc/resolv.conf",
    });
    if context.config.swap == Swap::Allow {
        base["failSwapOn"] = json!(false);
    }
    merged(base, &context.config.kubelet)
}

/// This host's own kubelet settings. They are a patch, since kubeadm rewrites the kubelet's file.
pub fn kubelet_patch(context: &Context) -> Value {
    const BEHIND_STUB: &str = "/run/systemd/resolve/resolv.conf";
    let facts = context.facts;
    // Pods cannot reach systemd-resolved's stub on the host's loopback.
    let stub = facts
        .nameservers
        .iter()
        .any(|server| server == "127.0.0.53")
        && facts.exists(BEHIND_STUB);
    let shared = kubelet(context)["resolvConf"].clone();
    let own = if stub && !context.config.kubelet.contains_key("resolvConf") {
        json!(BEHIND_STUB)
    } else {
        shared
    };
    let mut patch = json!({});
    if context.config.kubeconfig.is_some() {
        // The shared settings may be somebody else's, so all of boot's go here.
        patch = kubelet(context);
        patch["serverTLSBootstrap"] = json!(patch["serverTLSBootstrap"] != false);
    }
    patch["resolvConf"] = own;
    merged(patch, &context.host.kubelet)
}

/// The shared settings with this host's own over them. kubeadm does not check a patch's keys.
pub(crate) fn kubelet_in_full(context: &Context) -> Value {
    merged(kubelet(context), &context.host.kubelet)
}

pub fn kube_proxy(context: &Context) -> Value {
    let base = json!({
        "apiVersion": "kubeproxy.config.k8s.io/v1alpha1",
        "kind": "KubeProxyConfiguration",
        // Named, because upstream plans to change its default.
        "mode": "iptables",
        "clusterCIDR": joined(&context.config.network.pods),
    });
    merged(base, &context.config.kube_proxy)
}

pub fn patches_folder<'a>(context: &Context<'a>) -> &'a str {
    let kubeadm = &context.config.kubeadm;
    let named = [&kubeadm.init, &kubeadm.join]
        .into_iter()
        .find_map(|table| table.get("patches")?["directory"].as_str());
    named.unwrap_or("/etc/kubernetes/patches")
}

fn local_endpoint(context: &Context) -> Value {
    json!({ "advertiseAddress": context.node.address, "bindPort": Cluster::api_port(context.config) })
}

fn registration(context: &Context) -> Value {
    json!({
        "name": context.node.name,
        "criSocket": cri::socket(context),
        "taints": taints(context),
        "kubeletExtraArgs": [{ "name": "node-ip", "value": joined(&context.node.addresses()) }],
    })
}

/// What the node registers with, so that no pod lands on it before they are set.
pub fn taints(context: &Context) -> Vec<core::Taint> {
    let reserved = context.is_control_plane() && !context.config.schedule_on_control_plane;
    let mut taints: Vec<core::Taint> = context.host.taints.iter().map(api_taint).collect();
    if reserved && !taints.contains(&role_taint()) {
        taints.push(role_taint());
    }
    taints
}

pub fn role_taint() -> core::Taint {
    core::Taint {
        key: "node-role.kubernetes.io/control-plane".to_owned(),
        effect: "NoSchedule".to_owned(),
        ..core::Taint::default()
    }
}

pub fn api_taint(taint: &Taint) -> core::Taint {
    core::Taint {
        key: taint.key.clone(),
        value: taint.value.clone(),
        effect: taint.effect.clone(),
        ..core::Taint::default()
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::engine::Peer;
    use crate::steps::fixture::Fixture;

    /// The controller manager's flags, given those that a running control plane has recorded.
    fn flags(settings: &str, running: Option<&Value>) -> Value {
        let mut fixture = Fixture::control_plane(settings);
        if let Some(flags) = running {
            let mut member = Fixture::control_plane("").joined();
            let cluster = json!({ "controllerManager": { "extraArgs": flags } });
            member.facts.record.as_mut().unwrap().applied = vec![json!({}), cluster];
            fixture.view.peers.push(Arc::new(Peer {
                label: "cp1".to_owned(),
                node: member.node,
                facts: Arc::new(member.facts),
            }));
        }
        cluster(&fixture.context())["controllerManager"]["extraArgs"].clone()
    }

    #[test]
    fn only_a_cluster_that_began_with_the_larger_burst_has_it() {
        let burst = |value: &str| json!([{ "name": "kube-api-burst", "value": value }]);
        assert_eq!(flags("", None), burst("200"));
        assert_eq!(flags("", Some(&burst("200"))), burst("200"));
        assert_eq!(flags("", Some(&json!([]))), Value::Null);
        let own = "kubeadm.cluster.controllerManager.extraArgs.kube-api-burst = 50";
        assert_eq!(flags(own, None), burst("50"));
        assert_eq!(flags("", Some(&burst("50"))), Value::Null);
        let adopted = Fixture::worker("").with_path("/etc/kubernetes/kubelet.conf");
        assert_eq!(
            cluster(&adopted.context())["controllerManager"],
            Value::Null
        );
    }
}
