//! `cluster init --from` with Kubespray's variables.

use std::fs;

use serde_json::{Value, json};

use crate::support::Ran;

const HOSTS: &str = "[kube_control_plane]\ncp1\n[kube_node]\nw1\n";

/// What boot said, and the file as text and as data. The first of `files` is the inventory.
fn init(files: &[(&str, &str)], flags: &str) -> (Ran, String, Value) {
    let folder = tempfile::tempdir().unwrap();
    for (name, text) in files {
        let path = folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
    let inventory = folder.path().join(files[0].0);
    let arguments: String = format!("cluster init prod --from {}{flags}", inventory.display());
    let ran = crate::boot(folder.path(), &arguments);
    let ran = ran.ok().never_says("hunter2");
    let text: String = fs::read_to_string(folder.path().join("prod/cluster.toml")).unwrap();
    assert!(!text.contains("hunter2"), "{text}");
    let data: Value = toml::from_str(&text).unwrap();
    (ran, text, data)
}

fn with_vars(vars: &str) -> (Ran, String, Value) {
    init(&[("hosts", HOSTS), ("group_vars/all.yml", vars)], "")
}

#[test]
fn the_version_network_and_proxy_are_carried_over() {
    let cluster: &str = "kube_version: v1.33.4\nkube_network_plugin: calico\nkube_pods_subnet: 172.20.0.0/16\n\
        cluster_name: prod.local\ndns_domain: '{{ cluster_name }}'\nmetallb_enabled: true\ntoken: hunter2";
    let all: &str = "\u{feff}---\r\nkube_version: 1.31.1\r\nhttp_proxy: p:1\r\nhttp_proxy: proxy:3128\r\n\
        https_proxy: http://me:hunter2@proxy:3128\r\nadditional_no_proxy: '.corp, 10.0.0.0/8'\r\n";
    let files: [(&str, &str); 5] = [
        ("hosts", HOSTS),
        ("group_vars/k8s_cluster/k8s-cluster.yml", cluster),
        ("group_vars/k8s_cluster/old.yml.bak", "kube_version: 1.32.1"),
        ("group_vars/all/all.yml", all),
        ("group_vars/all/empty.yml", "---\n# nothing\n"),
    ];
    let (ran, text, data) = init(&files, "");
    assert_eq!(data["kubernetes"], "1.33.4");
    assert_eq!(
        data["network"],
        json!({"cni": "calico", "pods": "172.20.0.0/16", "services": "10.233.0.0/18"})
    );
    assert_eq!(
        data["kubeadm"],
        json!({"cluster": {"networking": {"dnsDomain": "prod.local"}}})
    );
    let proxy: &str = "http://proxy:3128";
    assert_eq!(
        data["proxy"],
        json!({"http": proxy, "https": proxy, "no_proxy": [".corp", "10.0.0.0/8"]})
    );

    ran.says("the login in https_proxy")
        .says("metallb_enabled, token")
        .never_says("empty.yml");
    assert!(
        text.contains("#   metallb_enabled token\n") && !text.contains("flannel"),
        "{text}"
    );
    assert_eq!(init(&files, " --kubernetes 1.35").2["kubernetes"], "1.35");
}

#[test]
fn kubesprays_defaults_apply_only_beside_one_of_its_settings() {
    let (ran, _, data) = init(&[("hosts", HOSTS)], "");
    ran.says("no kube_version").says("flannel");
    assert_eq!(data["network"], json!({}));
    assert_eq!(
        with_vars("kube_version: 1.34.1").2["network"]["cni"],
        "calico"
    );
    let (_, _, data) = with_vars("kube_network_plugin: cilium\nipv6_stack: yes");
    assert_eq!(data["network"]["cni"], "cilium");
    assert_eq!(
        data["network"]["pods"],
        json!(["10.233.64.0/18", "fd85:ee78:d8a6:8607::1:0/112"])
    );
    let flags: &Value = &data["kubeadm"]["cluster"]["controllerManager"]["extraArgs"];
    assert_eq!(*flags, json!({"node-cidr-mask-size-ipv6": "120"}));
}

#[test]
fn mirrors_of_registries_and_downloads_are_carried_over() {
    let (ran, _, data) = with_vars(
        r#"
registry_host: reg.test:5000
files_repo: https://files.test
kube_image_repo: "{{ registry_host }}/k8s"
quay_image_repo: quay.io
containerd_registries_mirrors:
  - prefix: "{{ registry_host }}"
    mirrors: [{ host: "http://{{ registry_host }}", skip_verify: true }]
  - prefix: docker.io
    mirrors: [{ host: "https://hub.test", header: { Authorization: hunter2 } }, { host: "https://registry-1.docker.io" }]
kubeadm_download_url: "{{ files_repo }}/dl.k8s.io/release/v{{ kube_version }}/bin/linux/{{ image_arch }}/kubeadm"
runc_download_url: "{{ files_repo }}/runc/v{{ runc_version }}/runc.{{ image_arch }}"
cni_download_url: "{{ files_repo }}/cni.tgz"
github_url: https://gh.test/
"#,
    );
    let registries: Value = json!({
        "docker.io": {"mirrors": ["https://hub.test"]},
        "reg.test:5000": {"mirrors": ["http://reg.test:5000"]},
        "registry.k8s.io": {"mirrors": ["http://reg.test:5000/v2/k8s"]},
    });
    assert_eq!(data["registries"], registries);
    let mirrors: Value = json!({
        "kubernetes": "https://files.test/dl.k8s.io",
        "runc": "https://files.test/runc",
        "containerd": "https://gh.test/containerd/containerd/releases/download",
    });
    assert_eq!(data["downloads"]["mirrors"], mirrors);
    ran.says("skip_verify")
        .says("`header`")
        .says("cni_download_url was left out");
}

#[test]
fn a_setting_that_cannot_be_carried_over_is_named_and_the_rest_are_kept() {
    for (vars, warning) in [
        ("kube_version: v1.28.6", "too old"),
        ("kube_version: 1.30", "kube_version was left out"),
        (
            "kube_version: '{{ kube_version }}{{ kube_version }}'",
            "Jinja",
        ),
        ("kube_pods_subnet: 10.233.0.0/16", "overlaps"),
        (
            "github_url: https://me:hunter2@gh.test",
            "github_url was left out",
        ),
        (
            "https_proxy: !vault |\n  $ANSIBLE_VAULT;1.1;AES256\n  hunter2",
            "encrypted",
        ),
    ] {
        let (ran, _, data) = with_vars(&format!("http_proxy: http://proxy:1\n{vars}\n"));
        ran.says(warning);
        assert_eq!(data["proxy"], json!({"http": "http://proxy:1"}), "{vars}");
    }
    with_vars("$ANSIBLE_VAULT;1.1;AES256\n6162")
        .0
        .says("all.yml was left out: it is encrypted");
    with_vars("a: 1\nb: [hunter2\n").0.says("not valid YAML");
}

#[test]
fn files_of_variables_have_ansibles_precedence() {
    let hosts: &str = "[masters]\na\nb ansible_user=own\nc.test ansible_user=own\n[workers]\nd\n\
        [masters:vars]\nansible_user=inline\n";
    let (ran, _, data) = init(
        &[
            ("hosts", hosts),
            ("group_vars/all", "ansible_user: all"),
            ("group_vars/workers.json", r#"{"ansible_user": "group"}"#),
            ("group_vars/masters.yaml", "http_proxy: http://proxy:1"),
            ("group_vars/wrokers.yml", "ansible_user: nobody"),
            ("host_vars/c.test", "ansible_user: filed"),
        ],
        "",
    );
    let targets: Vec<&Value> = (0..4).map(|at| &data["hosts"][at]["target"]).collect();
    assert_eq!(targets, ["all@a", "own@b", "filed@c.test", "group@d"]);
    ran.says("http_proxy differs between a and d")
        .says("wrokers");
}
