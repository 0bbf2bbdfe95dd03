//! Reads the settings that all nodes share, from kubeadm's ConfigMaps and the control planes.

use std::collections::BTreeMap;

use semver::Version;
use serde_json::{Value, json};

use super::difference::{beyond, take};
use super::hand_edits;
use super::kubespray::{self, Move};
use super::report::Report;
use super::survey::{Member, Survey};
use crate::config::{Table, merge};
use crate::error::{Cause, Error, Result};
use crate::host::layout::{self, FoundFile};
use crate::host::{PKI_FOLDER, Script};
use crate::kube::{Kube, text};
use crate::template::to_yaml;

/// boot chooses between these for each host.
const RESOLVERS: [&str; 2] = ["/etc/resolv.conf", "/run/systemd/resolve/resolv.conf"];

pub(super) struct Settings {
    pub version: Version,
    /// The ClusterConfiguration, with the edits that were made by hand.
    pub cluster: Value,
    /// Whether the ConfigMap lacks some of that.
    pub unpublished: bool,
    pub kubelet: Value,
    /// The pass-through tables of `cluster.toml`.
    pub cluster_table: Table,
    pub kubelet_table: Table,
    pub kube_proxy_table: Table,
    /// The control planes' own files, by path.
    pub files: BTreeMap<String, FoundFile>,
    /// With this, the rest is what the cluster will have after its move.
    pub kubespray: Option<Move>,
}

impl Settings {
    /// The table `etcd` of the cluster as it runs.
    pub fn etcd_now(&self) -> &Value {
        &self
            .kubespray
            .as_ref()
            .map_or(&self.cluster, |own| &own.published)["etcd"]
    }

    /// Each file for `[[files]]`, and whether the workers need it too.
    pub fn all_files(&self) -> impl Iterator<Item = (&String, &FoundFile, bool)> {
        let shared = self.kubespray.iter().flat_map(|own| &own.files);
        let planes = self.files.iter().map(|(path, file)| (path, file, false));
        planes.chain(shared.map(|(path, file)| (path, file, true)))
    }
}

pub(super) async fn read(survey: &Survey, report: &mut Report) -> Result<Settings> {
    let (kube, first) = (&survey.kube, &survey.members[0]);
    let (published, mut kubelet, mut kube_proxy) = tokio::try_join!(
        config_map(kube, "kubeadm-config", "ClusterConfiguration"),
        config_map(kube, "kubelet-config", "kubelet"),
        config_map(kube, "kube-proxy", "config.conf"),
    )?;
    if published["apiVersion"] != "kubeadm.k8s.io/v1beta4" || kubelet.is_null() {
        return Err(Error::failed(
            "kubeadm 1.31 or later did not write the ConfigMaps kubeadm-config and kubelet-config; upgrade the cluster with kubeadm first",
        ));
    }
    let version = text(&published, "/kubernetesVersion").trim_start_matches('v');
    let version: Version = version
        .parse()
        .or_failed("kubeadm-config names no version")?;

    let planes = Vec::from_iter(survey.members.iter().filter(|own| own.is_control_plane()));
    let mut cluster = published.clone();
    let patches = kubespray::patches(first).await?;
    merge(
        &mut cluster,
        &edits(&planes, &published, patches, report).await,
    );
    let mut moved = None;
    if first.visit.layout.kubespray.is_some() {
        kubelet = kubespray::shared_kubelet(&survey.members);
        moved = Some(Move::plan(survey, &mut cluster, &mut kube_proxy, report).await?);
    }
    if text(&cluster, "/certificatesDir") != PKI_FOLDER {
        report.refuse(format!("its certificates are not in {PKI_FOLDER}"));
    }
    if kube_proxy.is_null() {
        cluster["proxy"]["disabled"] = json!(true);
    }
    let defaults = defaults(first).await?;
    let default = |kind: &str| {
        defaults
            .iter()
            .find(|own| own["kind"] == kind)
            .unwrap_or(&Value::Null)
    };
    let mut cluster_table = beyond(&cluster, default("ClusterConfiguration"));
    let own_keys = [
        "clusterName",
        "kubernetesVersion",
        "controlPlaneEndpoint",
        "certificatesDir",
        "networking.podSubnet",
        "networking.serviceSubnet",
    ];
    for key in own_keys {
        take(&mut cluster_table, key);
    }
    for component in ["apiServer", "controllerManager"] {
        let flags = cluster_table
            .get_mut(component)
            .and_then(|own| own.get_mut("extraArgs"));
        let flags = flags.and_then(Value::as_array_mut).into_iter();
        flags.for_each(|flags| flags.retain(|flag| !repeats_a_subnet(flag, &cluster)));
    }
    let mut kubelet_table = kubelet_beyond(&kubelet, default("KubeletConfiguration"));
    if kubelet["clusterDomain"] == cluster["networking"]["dnsDomain"] {
        kubelet_table.remove("clusterDomain");
    }
    let mut kube_proxy_table = beyond(&kube_proxy, default("KubeProxyConfiguration"));
    kube_proxy_table
        .retain(|key, value| key != "clusterCIDR" && (key != "mode" || value != "iptables"));
    Ok(Settings {
        version,
        // boot names an endpoint in any case, so that control planes can join.
        unpublished: moved.is_none()
            && (cluster != published || text(&published, "/controlPlaneEndpoint").is_empty()),
        kubespray: moved,
        files: files(&planes, &cluster, patches, report).await,
        cluster,
        kubelet,
        cluster_table,
        kubelet_table,
        kube_proxy_table,
    })
}

/// kubeadm derives such a flag by itself, and `cluster.toml` has the subnets in `[network]`.
fn repeats_a_subnet(flag: &Value, cluster: &Value) -> bool {
    let key = match text(flag, "/name") {
        "service-cluster-ip-range" => "serviceSubnet",
        "cluster-cidr" => "podSubnet",
        _ => return false,
    };
    flag["value"] == cluster["networking"][key]
}

/// Without the keys that boot works out for each host.
pub(super) fn kubelet_beyond(own: &Value, base: &Value) -> Table {
    let mut table = beyond(own, base);
    table.retain(|key, value| match key.as_str() {
        "resolvConf" => !RESOLVERS.iter().any(|path| value == path),
        key => key != "containerRuntimeEndpoint",
    });
    table
}

/// Null if it does not exist.
async fn config_map(kube: &Kube, name: &str, key: &str) -> Result<Value> {
    let path = format!("/api/v1/namespaces/kube-system/configmaps/{name}");
    let map: Value = kube.get(&path).await?.unwrap_or_default();
    let text = map["data"][key].as_str().unwrap_or_default();
    layout::yaml(text, &format!("the ConfigMap {name}"))
}

async fn defaults(plane: &Member) -> Result<Vec<Value>> {
    let print = "kubeadm config print init-defaults --component-configs KubeletConfiguration,KubeProxyConfiguration";
    let text = plane.visit.remote.read(&Script::line(print)).await?;
    serde_saphyr::from_multiple(&text).or_failed("cannot read kubeadm's defaults")
}

/// `cluster.toml` has one set of settings, so every control plane must have the same edits.
async fn edits(
    planes: &[&Member],
    published: &Value,
    patches: Option<&str>,
    report: &mut Report,
) -> Table {
    let mut agreed: Option<(&str, Table)> = None;
    for plane in planes {
        let (name, layout) = (plane.name(), &plane.visit.layout);
        let Some(address) = layout.api_address() else {
            report.refuse(format!(
                "{name}: kubeadm did not write its API server's manifest"
            ));
            continue;
        };
        let own = json!({
            "apiVersion": published["apiVersion"],
            "kind": "InitConfiguration",
            "localAPIEndpoint": { "advertiseAddress": address.ip(), "bindPort": address.port() },
            "nodeRegistration": { "name": name, "criSocket": layout.cri_socket() },
            "patches": { "directory": patches },
        });
        let documents = to_yaml(&[own, published.clone()]);
        let generated = layout::generated_pods(&plane.visit.remote, &documents).await;
        let Some(generated) = report.take(name, generated) else {
            continue;
        };
        let mut live = layout.pods.clone();
        if layout.kubespray.is_some() {
            // Each control plane may have a login of its own for etcd, and any of them serves all.
            hand_edits::disregard(&mut live, &generated, &["etcd-certfile", "etcd-keyfile"]);
        }
        let edits = hand_edits::compare(&live, &generated, [name, &address.ip().to_string()]);
        if json!(edits.settings)
            .to_string()
            .contains("force-new-cluster")
        {
            report.refuse(format!("{name}: etcd.yaml still has --force-new-cluster, which would split the cluster; remove it"));
        }
        for lost in edits.lost {
            report.note(format!(
                "{name}: the next upgrade or change drops {lost}; to keep it, add a kubeadm patch in [[files]]"
            ));
        }
        let (first, theirs) = agreed.get_or_insert_with(|| (name, edits.settings.clone()));
        if *theirs != edits.settings {
            let (theirs, own) = (json!(theirs), json!(edits.settings));
            report.refuse(format!(
                "{first} and {name} have different edits in /etc/kubernetes/manifests; make them the same ({} against {})",
                summary(&theirs), summary(&own)
            ));
        }
    }
    agreed.map(|(_, edits)| edits).unwrap_or_default()
}

/// The names in a table of edits. Their values may be secrets.
fn summary(edits: &Value) -> String {
    match edits {
        Value::Object(table) if table.is_empty() => "none".to_owned(),
        Value::Object(table) => Vec::from_iter(table.values().map(summary)).join(", "),
        Value::Array(items) => {
            Vec::from_iter(items.iter().map(|own| text(own, "/name"))).join(", ")
        }
        _ => String::new(),
    }
}

/// A control plane that joins later needs these too.
async fn files(
    planes: &[&Member],
    cluster: &Value,
    patches: Option<&str>,
    report: &mut Report,
) -> BTreeMap<String, FoundFile> {
    let (paths, external) = (
        [
            hand_edits::inputs(cluster),
            Vec::from_iter(patches.map(str::to_owned)),
        ]
        .concat(),
        cluster["etcd"]["external"].is_object(),
    );
    let mut agreed: Option<(&str, BTreeMap<String, FoundFile>)> = None;
    for plane in planes.iter().filter(|_| !paths.is_empty()) {
        let found = layout::read_files(&plane.visit.remote, &paths).await;
        let Some(mut own) = report.take(plane.name(), found) else {
            continue;
        };
        own.retain(|path, _| !hand_edits::is_generated(path, external));
        let (first, theirs) = agreed.get_or_insert_with(|| (plane.name(), own.clone()));
        if plane.visit.layout.kubespray.is_some() {
            // The move writes these files, so only other content is an obstacle. Kubespray's
            // users have other ids on each host, and the components run as root.
            *theirs = own.clone().into_iter().chain(theirs.clone()).collect();
            theirs
                .values_mut()
                .for_each(|file| "0:0".clone_into(&mut file.owner));
            own.retain(|path, file| theirs[path].bytes != file.bytes);
            own = theirs.clone().into_iter().chain(own).collect();
        }
        let mut all = theirs.keys().chain(own.keys());
        if let Some(path) = all.find(|path| theirs.get(*path) != own.get(*path)) {
            report.refuse(format!(
                "{path} differs between {first} and {}; give it the same content, mode and owner",
                plane.name()
            ));
        }
    }
    let files = agreed.map(|(_, files)| files).unwrap_or_default();
    let is_copied = |path: &&String| {
        hand_edits::is_generated(path, external) || files.keys().any(|own| own.starts_with(*path))
    };
    for path in paths.iter().filter(|path| !is_copied(path)) {
        report.note(format!("{path} is a link, or holds no plain file, so boot does not copy it to new control planes"));
    }
    files
}
