//! Loading add-ons from real folders. What needs an API server is in `tests/cluster/`.

use super::*;
use crate::error::{Kind, Result};
use crate::kube::{items, text};
use crate::local;

const NO_CNI: &str = "[network]\ncni = \"none\"\n";
const MAP: &str = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: a}\n";
const ALL: &str = "os_updates = true\n[addons.metrics-server]\nenabled = true\n[addons.local-path]\nenabled = true\n";

struct Case {
    minor: u64,
    pods: Vec<&'static str>,
    pinned: BTreeMap<String, String>,
}

impl Default for Case {
    fn default() -> Self {
        Self {
            minor: 34,
            pods: vec!["10.244.0.0/16"],
            pinned: BTreeMap::new(),
        }
    }
}

impl Case {
    fn load(&self, settings: &str, files: &[(&str, &str)]) -> Result<Vec<Addon>> {
        let root = tempfile::tempdir().unwrap();
        let folder = Folder::new(root.path()).unwrap();
        for (path, text) in files {
            local::write(&folder.addons().join(path), text, 0o644).unwrap();
        }
        let text = format!("format = 1\nname = \"demo\"\nkubernetes = \"1.34\"\n{settings}");
        local::write(&folder.cluster_toml(), &text, 0o644).unwrap();
        let folder = folder.with_policy().unwrap_or(folder);
        let cluster = ClusterValues {
            name: "demo".into(),
            version: format!("1.{}.3", self.minor),
            minor: self.minor,
            endpoint: "10.0.0.1:6443".into(),
            pod_subnets: self.pods.iter().map(|&subnet| subnet.into()).collect(),
            service_subnets: vec!["10.96.0.0/12".into()],
            dns_address: "10.96.0.10".into(),
            dns_domain: "cluster.local".into(),
        };
        load(&Inputs {
            folder: &folder,
            config: &Config::parse(&text, &folder).unwrap(),
            cluster: &cluster,
            pinned: &self.pinned,
            kubelet_ca: Some("PEM\n"),
        })
    }
}

pub(super) fn loaded(settings: &str, files: &[(&str, &str)]) -> Vec<Addon> {
    Case::default().load(settings, files).unwrap()
}

fn object(addon: &Addon, kind: &str) -> Value {
    addon
        .all_objects()
        .into_iter()
        .find(|found| found["kind"] == kind)
        .unwrap()
}

fn arguments(addon: &Addon, kind: &str) -> Vec<Value> {
    items(
        &object(addon, kind),
        "/spec/template/spec/containers/0/args",
    )
    .to_vec()
}

#[test]
fn the_built_ins_render_with_the_network_first() {
    let addons = loaded(ALL, &[]);
    let images: Vec<String> = addons.iter().flat_map(Addon::images).collect();
    let expected = [
        "ghcr.io/flannel-io/flannel-cni-plugin:v1.9.1-flannel3",
        "ghcr.io/flannel-io/flannel:v0.28.9",
        "ghcr.io/kubereboot/kured:1.22.1",
        "docker.io/library/busybox:1.37.0",
        "docker.io/rancher/local-path-provisioner:v0.0.37",
        "registry.k8s.io/metrics-server/metrics-server:v0.9.0",
    ];
    assert_eq!(images, expected);
    assert_eq!(object(&addons[3], "ConfigMap")["data"]["ca.crt"], "PEM\n");
    let verifying = json!("--kubelet-certificate-authority=/etc/kubelet-ca/ca.crt");
    assert!(arguments(&addons[3], "Deployment").contains(&verifying));
}

#[test]
fn flannel_and_cilium_follow_the_address_families() {
    let (v4, v6) = ("10.244.0.0/16", "fd00::/56");
    for pods in [vec![v4], vec![v6], vec![v4, v6], vec![v6, v4]] {
        let (has4, has6) = (pods.contains(&v4), pods.contains(&v6));
        let case = Case {
            pods,
            ..Case::default()
        };
        let flannel = &case.load("", &[]).unwrap()[0];
        let config = object(flannel, "ConfigMap");
        let network: Value = serde_json::from_str(text(&config, "/data/net-conf.json")).unwrap();
        assert_eq!(network["Network"], json!(has4.then_some(v4)));
        assert_eq!(network["IPv6Network"], json!(has6.then_some(v6)));
        assert_eq!(
            (
                network["EnableIPv4"] != false,
                network["EnableIPv6"] == true
            ),
            (has4, has6)
        );
        let arguments = arguments(flannel, "DaemonSet");
        assert!(arguments.contains(&json!("--iface=$(NODE_ADDRESS)")));
        assert_eq!(
            arguments.contains(&json!("--public-ipv6=$(NODE_ADDRESS)")),
            case.pods == [v6, v4]
        );

        let cilium = case
            .load("[network]\ncni = \"cilium\"", &[])
            .unwrap()
            .remove(0);
        let values = cilium.chart.unwrap().values;
        assert_eq!(values["ipam"]["mode"], "kubernetes");
        assert_eq!(
            [&values["ipv4"]["enabled"], &values["ipv6"]["enabled"]],
            [has4, has6]
        );
    }
}

#[test]
fn a_pinned_version_holds_while_it_suits() {
    let kured = |minor, settings: &str| {
        let pinned = [("kured".into(), "1.21.0".into())].into();
        let case = Case {
            minor,
            pinned,
            ..Case::default()
        };
        let addons = case
            .load(&format!("os_updates = true\n{settings}"), &[])
            .unwrap();
        addons[1].version.clone().unwrap()
    };
    assert_eq!(kured(35, ""), "1.21.0");
    assert_eq!(kured(36, ""), "1.23.0");
    assert_eq!(kured(35, "[addons.kured]\nversion = \"v1.22.1\""), "1.22.1");
}

#[test]
fn cilium_skips_no_minor_of_its_own() {
    let upgrade = |from: &str, settings: &str| {
        let case = Case {
            minor: 34,
            pinned: [("cilium".into(), from.into())].into(),
            ..Case::default()
        };
        case.load(&format!("[network]\ncni = 'cilium'\n{settings}"), &[])
            .map(|addons| addons[0].version.clone().unwrap())
    };
    let refusal = upgrade("1.18.14", "").unwrap_err();
    assert!(refusal.hint.as_ref().unwrap().contains("to a 1.19 release"));
    let between = "[addons.cilium]\nversion = '1.19.1'";
    assert_eq!(upgrade("1.18.14", between).unwrap(), "1.19.1");
    assert_eq!(upgrade("1.19.1", "").unwrap(), "1.19.1");
}

#[test]
fn the_users_add_ons_have_values_and_an_order() {
    let template =
        "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: t}\ndata: {{ values.data | yaml }}\n";
    let files = [
        (
            "a/addon.toml",
            "after = [\"b\"]\n[values.data]\nx = \"1\"\ny = \"2\"",
        ),
        ("a/map.yaml", template),
        ("b/addon.toml", "verbatim = [\"*.YML\"]"),
        (
            "b/raw.YML",
            &format!("{MAP}data: {{rule: '{{{{ $labels.job }}}}'}}"),
        ),
        ("off/broken.yaml", "{{"),
        ("z/addon.toml", "network = true\nports = [\" 179/TCP\"]"),
    ];
    let settings =
        format!("{NO_CNI}[addons.off]\nenabled = false\n[addons.a.values.data]\ny = \"on\"");
    let addons = loaded(&settings, &files);
    assert_eq!(
        Vec::from_iter(addons.iter().map(|addon| &addon.name)),
        ["z", "b", "a"]
    );
    assert_eq!(addons[0].ports, ["179/tcp"]);
    assert_eq!(
        object(&addons[1], "ConfigMap")["data"]["rule"],
        "{{ $labels.job }}"
    );
    assert_eq!(
        object(&addons[2], "ConfigMap")["data"],
        json!({"x": "1", "y": "on"})
    );
}

#[test]
fn files_saved_on_windows_render_the_same() {
    let clean = format!("{MAP}data:\n  script: |\n    one\n    two\n");
    let saved = format!("\u{feff}{}", clean.replace('\n', "\r\n"));
    let render =
        |text| loaded(NO_CNI, &[("a/a.yaml", text), ("a/._a.yaml", "\0")])[0].render_files();
    assert_eq!(render(&saved), render(&clean));
}

#[test]
fn a_render_masks_secrets_and_images_include_patched_ones() {
    let secret = "apiVersion: v1\nkind: Secret\nmetadata: {name: s}\nstringData: {k: hunter2}";
    let patches = "target: {kind: Secret}\npatch: [{op: add, path: /stringData/j, value: hunter2}]\n---\n\
        target: {kind: Pod}\npatch: [{op: add, path: /spec/containers/0/image, value: b:1}]";
    let addon = loaded(
        NO_CNI,
        &[("a/s.yaml", secret), ("a/patches/p.yaml", patches)],
    )
    .remove(0);
    let files = addon.render_files();
    assert_eq!(files.len(), 2);
    assert!(
        files
            .iter()
            .all(|(_, bytes)| !String::from_utf8_lossy(bytes).contains("hunter2"))
    );
    assert_eq!(addon.images(), ["b:1"]);
}

#[test]
fn a_charts_values_are_its_file_with_the_users_on_top() {
    let files = [
        ("a/addon.toml", "[chart]\nfolder = \"./chart/\""),
        (
            "a/values.yaml",
            "name: {{ cluster.name }}\nextraArgs: {v: 1}",
        ),
        ("a/chart/Chart.yaml", "name: a"),
        ("a/chart/templates/t.yaml", "{{ .Values.name }}"),
    ];
    let addon = loaded(
        &format!("{NO_CNI}[addons.a.values.extraArgs]\nw = 2"),
        &files,
    )
    .remove(0);
    assert!(addon.needs_helm() && addon.objects.is_empty());
    assert_eq!(
        addon.chart.unwrap().values,
        json!({"name": "demo", "extraArgs": {"v": 1, "w": 2}})
    );
}

#[test]
fn every_mistake_is_a_usage_error_that_names_it() {
    let spec = |text| vec![("a/addon.toml", text)];
    let cases = [
        (
            "[addons.metric-server]\nenabled = true",
            vec![],
            "did you mean metrics-server?",
        ),
        (
            "[addons.cilium]\nenabled = true",
            vec![],
            "contradicts [network] cni",
        ),
        (
            "[addons.flannel]\nversion = \"0.26.7\"",
            vec![],
            "0.28.9 or later",
        ),
        (
            "[addons.flannel.values]\nnftable = true",
            vec![],
            "did you mean nftables?",
        ),
        (
            "[addons.flannel.values]\nnftables = \"no\"",
            vec![],
            "wrong type",
        ),
        (
            "kubelet_ca = false\n[addons.metrics-server]\nenabled = true",
            vec![],
            "cannot verify kubelets",
        ),
        ("[addons.local-path.values]", vec![], "enabled = true"),
        ("", vec![("a/a.yaml", "\n")], "addons/a/a.yaml is empty"),
        ("", vec![("a/a.yaml", "a:\u{a0}1\nb: 2")], "line 1 holds an"),
        ("", vec![("a.yaml", MAP)], "belongs to no add-on"),
        ("", vec![("My App/a.yaml", MAP)], "not a valid name"),
        ("", vec![("flannel/a.yaml", MAP)], "flannel is built in"),
        ("", vec![("flanel/patches/a.yaml", MAP)], "addons/flannel"),
        (
            "",
            vec![("flannel/patches/a.yaml", "- op: add")],
            "is not a patch",
        ),
        (
            "",
            vec![("a/a.yaml", MAP), ("a/Addon.toml", "")],
            "rename it",
        ),
        (
            "",
            vec![("a/a.yaml", MAP), ("b/b.yaml", MAP)],
            "in both addons/a/a.yaml and",
        ),
        (
            "",
            vec![("a/a.yaml", "kind: X\napiVersion: v1")],
            "has no metadata.name",
        ),
        (
            "",
            vec![("a/a.yaml", "\n{{ cluster.nam }}")],
            "addons/a/a.yaml, line 2",
        ),
        ("", spec("format = 2\nnew = 1"), "has format 2"),
        ("", spec("netwrk = true"), "network"),
        ("", spec("network = true"), "both a and flannel"),
        ("", spec("kubernetes = \">=1.31, <1.34\""), "not 1.34.3"),
        ("", spec("kubernetes = \"1.33\""), "not 1.34.3"),
        ("", spec("after = [\"a\"]"), "a after a"),
        ("", spec("after = [\"kured\"]"), "not enabled"),
        ("", spec("ports = [\"80\"]"), "not a port"),
        ("", spec("timeout = \"soon\""), "from 1s to 24h"),
        (
            "",
            spec("[chart]\nrepository = \"https://charts.example\""),
            "no version",
        ),
        (
            "",
            spec("[chart]\nrepository = \"https://u:p@charts.example\""),
            "holds a login",
        ),
        (
            "",
            spec("[chart]\nfolder = \"c\""),
            "addons/a/c/Chart.yaml does not exist",
        ),
    ];
    for (settings, files, expected) in cases {
        let error = Case::default()
            .load(settings, &files)
            .err()
            .expect(expected);
        assert_eq!(error.kind, Kind::Usage, "{error}");
        assert!(
            format!("{error:?}").contains(expected),
            "{expected}: {error:?}"
        );
    }
}

#[test]
fn calico_follows_the_minor_and_names_the_operators_images() {
    const CALICO: &str = "[network]\ncni = 'calico'\n";
    let load = |minor, more: &str| {
        let case = Case {
            minor,
            pods: vec!["10.244.0.0/16", "fd00:10:244::/56"],
            ..Case::default()
        };
        case.load(&format!("{CALICO}{more}"), &[]).unwrap()
    };
    let names = |all: &[Addon]| {
        Vec::from_iter(
            all.iter()
                .map(|own| format!("{} {}", own.name, own.version.as_ref().unwrap())),
        )
    };
    assert_eq!(names(&load(31, "")), ["calico v3.30.7"]);
    assert_eq!(
        names(&load(34, "[addons.calico]\nversion = '3.31.2'")),
        ["calico v3.31.2"]
    );
    let all = load(
        34,
        "[kube_proxy]\nmode = 'nftables'\n[addons.calico.values]\napiServer.enabled = true",
    );
    assert_eq!(names(&all), ["calico-crds v3.32.3", "calico v3.32.3"]);
    let images = ["apiserver", "cni", "kube-controllers", "node", "typha"];
    assert_eq!(
        all[1].images(),
        images.map(|name| format!("quay.io/calico/{name}:v3.32.3"))
    );
    let network = &all[1].chart().unwrap().values["installation"]["calicoNetwork"];
    assert_eq!(network["ipPools"][1]["cidr"], "fd00:10:244::/56");
    assert_eq!(
        network["nodeAddressAutodetectionV6"]["kubernetes"],
        "NodeInternalIP"
    );
    assert_eq!(network["linuxDataplane"], "Nftables");
}

#[test]
fn a_folders_own_calico_stays_its_own() {
    let all = Case::default()
        .load(NO_CNI, &[("calico/calico.yaml", MAP)])
        .unwrap();
    assert!(all.len() == 1 && !all[0].builtin);
}
