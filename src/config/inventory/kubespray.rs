//! What Kubespray's variables mean for the cluster's version, network and proxy.

use toml_edit::Value;

use super::mirrors;
use super::settings::{Setting, Settings};
use super::variables::Variables;
use crate::config::Host;
use crate::release::Wanted;

const GROUPS: [&str; 2] = ["kube_control_plane", "kube-master"];

/// One family's variables, each with Kubespray's default, and the mask that kubeadm gives a node.
struct Family {
    pods: (&'static str, &'static str),
    services: (&'static str, &'static str),
    node_mask: (&'static str, &'static str),
    usual_mask: &'static str,
    mask_flag: &'static str,
}

const IPV4: Family = Family {
    pods: ("kube_pods_subnet", "10.233.64.0/18"),
    services: ("kube_service_addresses", "10.233.0.0/18"),
    node_mask: ("kube_network_node_prefix", "24"),
    usual_mask: "24",
    mask_flag: "node-cidr-mask-size-ipv4",
};

const IPV6: Family = Family {
    pods: ("kube_pods_subnet_ipv6", "fd85:ee78:d8a6:8607::1:0/112"),
    services: (
        "kube_service_addresses_ipv6",
        "fd85:ee78:d8a6:8607::1000/116",
    ),
    node_mask: ("kube_network_node_prefix_ipv6", "120"),
    usual_mask: "64",
    mask_flag: "node-cidr-mask-size-ipv6",
};

pub(crate) fn settings(mut vars: Variables, hosts: &[Host]) -> Settings {
    // A bare list of hosts may only borrow Kubespray's names for its groups.
    let is_kubespray: bool = vars.unused().iter().any(|name| name.starts_with("kube_"));
    let mut keys: Vec<Setting> = Vec::new();
    let mut kubernetes: Option<Wanted> = None;
    if is_kubespray {
        kubernetes = version(&mut vars);
        keys.extend([subnets(&mut vars, hosts), plugin(&mut vars)]);
        keys.extend(domain(&mut vars));
    } else if vars.has_group(&GROUPS) {
        vars.warnings.push(
            "none of Kubespray's settings were found, so the network is flannel on boot's own subnets; Kubespray's default is Calico".to_owned(),
        );
    }
    keys.extend(proxy(&mut vars));
    keys.extend(mirrors::registries(&mut vars));
    keys.extend(mirrors::downloads(&mut vars));
    Settings {
        kubernetes,
        expects_version: is_kubespray || vars.has_group(&GROUPS),
        keys,
        left_out: vars
            .unused()
            .iter()
            .map(|name| name.escape_debug().to_string())
            .collect(),
        warnings: vars.warnings,
    }
}

fn version(vars: &mut Variables) -> Option<Wanted> {
    let wanted = vars.text("kube_version")?.parse::<Wanted>();
    wanted
        .inspect_err(|error| vars.leave_out("kube_version", &error.message))
        .ok()
}

fn plugin(vars: &mut Variables) -> Setting {
    let name: &str = "kube_network_plugin";
    let plugin: Option<String> = match vars.value(name) {
        Some(_) => vars.text(name).map(|text| text.to_ascii_lowercase()),
        None => Some("calico".to_owned()),
    };
    let cni: &str = match plugin.as_deref() {
        Some(built_in @ ("flannel" | "cilium" | "calico")) => built_in,
        other => {
            let shown = other.unwrap_or("unknown").escape_debug();
            vars.warnings.push(format!(
                "the pod network is {shown}, which boot does not install, so cni = \"none\": nodes stay NotReady until you add it as an add-on of your own, or choose flannel, calico or cilium"
            ));
            "none"
        }
    };
    Setting::new(name, &["network", "cni"], cni)
}

fn subnets(vars: &mut Variables, hosts: &[Host]) -> Setting {
    let legacy: Option<bool> = vars.flag("enable_dual_stack_networks");
    let ipv4: bool = vars.flag("ipv4_stack").unwrap_or(true);
    let ipv6: bool = vars.flag("ipv6_stack").or(legacy).unwrap_or(false)
        || hosts
            .iter()
            .flat_map(|host| &host.addresses)
            .any(|ip| ip.is_ipv6());
    let families = [(IPV4, ipv4), (IPV6, ipv6)]
        .into_iter()
        .filter(|(_, on)| *on);
    let mut setting: Setting = Setting {
        from: "kube_pods_subnet with kube_service_addresses".to_owned(),
        values: Vec::new(),
    };
    let (mut pods, mut services): (Vec<String>, Vec<String>) = (Vec::new(), Vec::new());
    for (family, _) in families {
        let mut read =
            |(name, default): (&str, &str)| vars.text(name).unwrap_or(default.to_owned());
        pods.push(read(family.pods));
        services.push(read(family.services));
        let mask: String = read(family.node_mask);
        if mask != family.usual_mask {
            setting.add(
                &[
                    "kubeadm",
                    "cluster",
                    "controllerManager",
                    "extraArgs",
                    family.mask_flag,
                ],
                mask,
            );
        }
    }
    for (key, subnets) in [("pods", pods), ("services", services)] {
        match &subnets[..] {
            [only] => setting.add(&["network", key], only),
            _ => setting.add(&["network", key], Value::from_iter(subnets)),
        }
    }
    setting
}

/// Kubespray's `cluster_name` is the DNS domain, unless `dns_domain` is set.
fn domain(vars: &mut Variables) -> Option<Setting> {
    let name: &str = ["dns_domain", "cluster_name"]
        .into_iter()
        .find(|name| vars.value(name).is_some())?;
    let domain: String = vars.text(name).filter(|domain| domain != "cluster.local")?;
    Some(Setting::new(
        name,
        &["kubeadm", "cluster", "networking", "dnsDomain"],
        domain,
    ))
}

fn proxy(vars: &mut Variables) -> Vec<Setting> {
    let mut keys: Vec<Setting> = Vec::new();
    for (name, key) in [("http_proxy", "http"), ("https_proxy", "https")] {
        let Some(url) = vars.text(name) else { continue };
        let (scheme, address) = url.split_once("://").unwrap_or(("http", &url));
        let host: &str = address.rsplit('@').next().unwrap_or(address);
        if host != address {
            vars.leave_out(
                &format!("the login in {name}"),
                "cluster.toml is meant to be committed",
            );
        }
        keys.push(Setting::new(
            name,
            &["proxy", key],
            format!("{scheme}://{host}"),
        ));
    }
    if keys.is_empty() {
        return keys;
    }
    let mut direct: Vec<String> = Vec::new();
    for name in ["no_proxy", "additional_no_proxy"] {
        for item in vars.list(name) {
            let text: String = vars.text_of(name, &item).unwrap_or_default();
            direct.extend(
                text.split([',', ' ', '\n'])
                    .filter(|host| !host.is_empty())
                    .map(str::to_owned),
            );
        }
    }
    if !direct.is_empty() {
        keys.push(Setting::new(
            "no_proxy",
            &["proxy", "no_proxy"],
            Value::from_iter(direct),
        ));
    }
    keys
}
