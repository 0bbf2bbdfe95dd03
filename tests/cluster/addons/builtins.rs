//! The lab has none of the built-ins' images, so this goes as far as the API server does.

use std::collections::BTreeMap;

use boot::addons::{self, Inputs};
use boot::config::{Config, Folder};
use boot::template::ClusterValues;

use super::get;
use crate::lab::Lab;

/// Each account, what its program needs, and something that it must not have.
const RIGHTS: [(&str, &[&str], &str); 4] = [
    (
        "kube-flannel:flannel",
        &[
            "get pods -n kube-flannel",
            "watch nodes",
            "patch nodes --subresource=status",
        ],
        "patch nodes",
    ),
    (
        "kube-system:metrics-server",
        &[
            "get nodes --subresource=metrics",
            "watch pods -A",
            "create subjectaccessreviews",
            "get configmaps/extension-apiserver-authentication -n kube-system",
        ],
        "get secrets -n kube-system",
    ),
    (
        "kube-system:kured",
        &[
            "patch nodes",
            "create pods --subresource=eviction -A",
            "update daemonsets/kured -n kube-system",
        ],
        "update daemonsets/kube-proxy -n kube-system",
    ),
    (
        "local-path-storage:local-path-provisioner-service-account",
        &[
            "create persistentvolumes",
            "watch persistentvolumeclaims -A",
            "create pods -n local-path-storage",
        ],
        "create pods -n default",
    ),
];

pub fn pass_validation_and_have_their_rights(lab: &Lab) {
    copy_flannel(lab);
    for name in ["kured", "local-path", "metrics-server"] {
        lab.append(&format!("[addons.{name}]\nenabled = true"));
    }
    lab.boot("apply --skip addons.ready").ok();
    // By now metrics-server's API is registered and has no pod, which troubles discovery.
    lab.boot("plan")
        .ok()
        .never_says(": create ")
        .never_says(": update ");

    let trusted = get(
        lab,
        "-n kube-system configmap metrics-server-kubelet-ca",
        ".data.ca\\.crt",
    );
    let scrape = format!(
        "echo '{trusted}' > /tmp/ca; curl -sS --cacert /tmp/ca https://{}:10250/metrics/resource",
        lab.addr("cp1")
    );
    assert_eq!(lab.sh("cp1", &scrape), "Unauthorized");

    for (account, needed, denied) in RIGHTS {
        let ask = |what: &&str| {
            format!("kubectl auth can-i --as=system:serviceaccount:{account} {what} || true\n")
        };
        let script: String = needed.iter().chain([&denied]).map(ask).collect();
        assert_eq!(
            lab.sh("cp1", &script),
            "yes\n".repeat(needed.len()) + "no",
            "{account}"
        );
    }
}

/// boot refuses a second pod network, so flannel's objects go in as an ordinary add-on.
fn copy_flannel(lab: &Lab) {
    let empty = tempfile::tempdir().unwrap();
    let folder = Folder::new(empty.path()).unwrap();
    let cluster = ClusterValues {
        name: "lab".into(),
        version: "1.34.3".into(),
        minor: 34,
        endpoint: format!("{}:6443", lab.addr("cp1")),
        pod_subnets: vec!["10.244.0.0/16".into()],
        service_subnets: vec!["10.96.0.0/12".into()],
        dns_address: "10.96.0.10".into(),
        dns_domain: "cluster.local".into(),
    };
    let inputs = Inputs {
        folder: &folder,
        config: &Config::parse("format = 1\nname = 'lab'\nkubernetes = '1.34'", &folder).unwrap(),
        cluster: &cluster,
        pinned: &BTreeMap::new(),
        kubelet_ca: None,
    };
    for (path, bytes) in addons::load(&inputs).unwrap()[0].render_files() {
        lab.write(
            &format!("addons/flannel-copy/{path}"),
            str::from_utf8(&bytes).unwrap(),
        );
    }
    lab.write("addons/flannel-copy/addon.toml", "verbatim = ['*']");
}
