//! The `cluster.toml` of an adopted cluster.

use serde_json::{Value, json};

use super::hosts;
use super::settings::Settings;
use super::survey::Member;
use crate::config::{Endpoint, Folder, Host, Table, edit, merge};
use crate::error::{Cause, Result};
use crate::host::layout::{self, FoundFile};
use crate::kube::text;

const HEAD: &str =
    "# Read from the running cluster. `boot plan` shows what `boot apply` would change.\n";
const UNWRITABLE: &str = "cannot write the cluster's settings as TOML";
/// The tables of an earlier `cluster.toml` that say how to reach hosts and what to install on new ones.
const KEPT: [&str; 6] = [
    "ssh",
    "proxy",
    "downloads",
    "registries",
    "containerd",
    "helm",
];
/// Files of these kinds hold no secret.
const PUBLIC_KINDS: [&str; 3] = [
    "Policy",
    "KubeSchedulerConfiguration",
    "AdmissionConfiguration",
];

/// Where the folder keeps a copy of a control plane's file. git ignores `pki/`.
pub(super) fn place(path: &str, file: &FoundFile) -> (String, bool) {
    let document = layout::yaml(&String::from_utf8_lossy(&file.bytes), path).unwrap_or_default();
    let is_runtime_spec = document.get("ociVersion").is_some();
    let secret = !PUBLIC_KINDS.contains(&text(&document, "/kind")) && !is_runtime_spec;
    (
        format!("{}files{path}", if secret { "pki/" } else { "" }),
        secret,
    )
}

/// Without `controlPlaneEndpoint`, kubeadm uses the only control plane's own address.
pub(super) fn endpoint(members: &[Member], settings: &Settings) -> Result<Endpoint> {
    let own = members[0].visit.layout.api_address();
    let named = text(&settings.cluster, "/controlPlaneEndpoint");
    let mut endpoint: Endpoint = match (named, own) {
        ("", Some(own)) => own.to_string().parse()?,
        _ => named.parse()?,
    };
    if !named.ends_with(&format!(":{}", endpoint.port)) {
        endpoint.port = own.map_or(endpoint.port, |own| own.port());
    }
    Ok(endpoint)
}

/// `earlier` is the folder's `cluster.toml` so far.
pub(super) fn cluster_toml(
    folder: &Folder,
    members: &[Member],
    settings: &Settings,
    earlier: &toml::Table,
) -> Result<String> {
    let (cluster, first) = (&settings.cluster, &members[0]);
    let planes = || members.iter().filter(|own| own.is_control_plane());
    let schedulable = planes().any(hosts::takes_pods);
    let any = |test: fn(&Member) -> bool| members.iter().any(test);
    let (endpoint, api) = (
        endpoint(members, settings)?,
        first.visit.layout.api_address(),
    );
    let is_own_address =
        planes().count() == 1 && api.is_some_and(|own| own.to_string() == endpoint.to_string());
    let has_firewall = any(|own| {
        own.visit.facts.ufw_enabled
            || own.visit.facts.unit("firewalld").enabled
            || own.visit.facts.unit("firewalld").active
    });
    let moved = settings.kubespray.as_ref();
    let has_balancer = moved.is_some_and(|own| own.has_balancer);
    let containerd = moved.and_then(|own| own.containerd.as_ref());
    let keys: [(&str, Option<Value>, &str); 11] = [
        ("format", Some(json!(1)), ""),
        ("name", Some(cluster["clusterName"].clone()), ""),
        ("kubernetes", Some(json!(settings.version)), ""),
        (
            "endpoint",
            (!is_own_address && !has_balancer).then(|| json!(endpoint.to_string())),
            "",
        ),
        ("balancer", has_balancer.then_some(json!("local")), ""),
        ("prune", Some(json!("ask")), ""),
        (
            "runtime",
            containerd.is_none().then_some(json!("any")),
            "\"containerd\" moves every node to boot's, one drain at a time",
        ),
        (
            "kubelet_ca",
            Some(json!(false)),
            "true has the API server verify the kubelets",
        ),
        (
            "schedule_on_control_plane",
            schedulable.then_some(json!(true)),
            "",
        ),
        (
            "swap",
            any(|own| !own.visit.facts.swaps.is_empty()).then_some(json!("allow")),
            "",
        ),
        (
            "firewall",
            has_firewall.then_some(json!("leave")),
            "\"open\" has boot open each role's ports",
        ),
    ];
    let mut file = HEAD.to_owned();
    for (key, value, note) in keys {
        let note = if note.is_empty() {
            String::new()
        } else {
            format!("  # {note}")
        };
        file.extend(value.map(|value| format!("{key} = {value}{note}\n")));
    }
    let subnets = |key: &str| match text(cluster, &format!("/networking/{key}")) {
        "" => json!("none"),
        nets => json!(Vec::from_iter(nets.split(',').map(str::trim))),
    };
    let mut tables = json!({
        "network": { "cni": "none", "pods": subnets("podSubnet"), "services": subnets("serviceSubnet") },
        "kubelet": settings.kubelet_table,
        "kube_proxy": settings.kube_proxy_table,
        "kubeadm": {
            "cluster": short(json!(settings.cluster_table)),
            "join": { "nodeRegistration": { "kubeletExtraArgs": hosts::chosen_flags(first) } },
        },
    });
    if let Some(port) = api.map(|own| own.port()).filter(|port| *port != 6443) {
        tables["kubeadm"]["init"]["localAPIEndpoint"]["bindPort"] = json!(port);
    }
    let tables: Table = super::difference::beyond(&tables, &Value::Null);
    let mut kept = earlier.clone();
    kept.retain(|key, _| KEPT.contains(&key));
    if let Some(config) = containerd {
        let mut own = json!({ "config": config });
        let stated = json!(kept.get("containerd"));
        merge(&mut own, stated.as_object().unwrap_or(&Table::new()));
        kept.insert(
            "containerd".to_owned(),
            toml::Value::try_from(own).or_failed(UNWRITABLE)?,
        );
    }
    for text in [toml::to_string(&kept), toml::to_string(&tables)] {
        let text = text.or_failed(UNWRITABLE)?;
        file.extend((!text.is_empty()).then(|| format!("\n{text}")));
    }
    for (path, found, for_all) in settings.all_files() {
        let (place, secret) = place(path, found);
        file += &format!(
            "\n[[files]]\npath = {}\nfrom = {{ file = {} }}\nmode = \"{}\"\n",
            json!(path),
            json!(place),
            found.mode
        );
        file.extend((!for_all).then_some("roles = [\"control-plane\"]\n"));
        file.extend((found.owner != "0:0").then(|| format!("owner = {}\n", json!(found.owner))));
        file.extend(secret.then_some("secret = true\n"));
    }
    let entries: Vec<Host> = members
        .iter()
        .map(|own| hosts::entry(own, settings, schedulable))
        .collect();
    Ok(file + &edit::hosts_text(&entries, folder))
}

/// Writes each list of `extraArgs` as a table, which takes a line for each flag.
fn short(mut value: Value) -> Value {
    for (key, inner) in value.as_object_mut().into_iter().flatten() {
        *inner = match inner.take() {
            Value::Array(flags) if key == "extraArgs" => {
                let values = |name: &str| {
                    let own = flags.iter().filter(|flag| flag["name"] == name);
                    match &Vec::from_iter(own.map(|flag| text(flag, "/value")))[..] {
                        [only] if !only.is_empty() => json!(only),
                        several => json!(several),
                    }
                };
                let names = flags.iter().map(|flag| text(flag, "/name"));
                Value::Object(names.map(|name| (name.to_owned(), values(name))).collect())
            }
            other => short(other),
        };
    }
    value
}
