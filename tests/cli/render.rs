//! `boot render`.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use tempfile::TempDir;

use crate::support::{Ran, command};

struct Folder(TempDir);

impl Folder {
    fn new(settings: &str) -> Self {
        let folder = Self(TempDir::new().unwrap());
        folder.write("cluster.toml", settings);
        folder
    }

    fn write(&self, path: &str, text: &str) {
        let path = self.0.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }

    fn render(&self, output: &str) -> Ran {
        let mut boot = command(self.0.path(), &format!("render {output}"));
        boot.current_dir(self.0.path()).output().unwrap().into()
    }

    fn tree(&self, output: &str) -> BTreeMap<String, String> {
        fn walk(root: &Path, folder: &Path, found: &mut BTreeMap<String, String>) {
            for entry in fs::read_dir(folder).unwrap() {
                let path = entry.unwrap().path();
                if path.is_dir() {
                    walk(root, &path, found);
                } else {
                    let name = path.strip_prefix(root).unwrap().display().to_string();
                    found.insert(name, fs::read_to_string(&path).unwrap());
                }
            }
        }
        let (root, mut found) = (self.0.path().join(output), BTreeMap::new());
        walk(&root, &root, &mut found);
        found
    }

    fn rendered(&self) -> BTreeMap<String, String> {
        self.render("out").ok();
        self.tree("out")
    }
}

#[track_caller]
fn has(text: &str, words: &str) {
    assert!(text.contains(words), "no `{words}` in:\n{text}");
}

#[test]
fn without_hosts_it_renders_one_of_each_role_and_the_same_bytes_again() {
    let folder = Folder::new("vip = '10.0.0.100'");
    let files = folder.rendered();
    folder.render("again").ok();
    assert_eq!(files, folder.tree("again"));
    let init = &files["hosts/placeholder-control-plane/kubeadm.yaml"];
    has(init, "kind: InitConfiguration");
    has(
        init,
        "# PLACEHOLDER: 192.0.2.254 stands for the host's address",
    );
    has(
        &files["hosts/placeholder-worker/kubeadm.yaml"],
        "kind: JoinConfiguration",
    );
    has(
        &files["hosts/placeholder-worker/steps.txt"],
        "install kubelet 1.",
    );
    has(
        &files["hosts/placeholder-worker/files/etc/containerd/config.toml"],
        "SystemdCgroup",
    );
    has(
        &files["hosts/placeholder-control-plane/files/etc/keepalived/keepalived.conf"],
        "10.0.0.100",
    );
    has(&files["addons/flannel/daemon.yaml"], "kind: DaemonSet");
    has(
        &files["cluster/cluster-info.yaml"],
        "https://10.0.0.100:6443",
    );
    assert!(!files.values().any(|text| text.contains("PRIVATE KEY")));
    assert_eq!(fs::read_dir(folder.0.path()).unwrap().count(), 3);
}

#[test]
fn keepalived_has_unicast_peers_and_a_router_id_from_the_vip() {
    let folder = Folder::new(
        r#"vip = "10.0.0.100"
        hosts = [
            { target = "a", address = "10.0.0.5", role = "control-plane" },
            { target = "b", address = "10.0.0.6", role = "control-plane" },
        ]"#,
    );
    let text = &folder.rendered()["hosts/a/files/etc/keepalived/keepalived.conf"];
    let words = text.split_whitespace().collect::<Vec<_>>().join(" ");
    has(&words, "unicast_src_ip 10.0.0.5 unicast_peer { 10.0.0.6 }");
    has(&words, "virtual_router_id 100 ");
}

#[test]
fn what_is_configured_is_no_placeholder() {
    let folder = Folder::new(
        r#"hosts = [{ target = "a", name = "cp", address = "10.0.0.5", role = "control-plane" }]
        files = [{ path = "/etc/me", template = true, content = "{{ node.name }} {{ cluster.endpoint }}" }]"#,
    );
    let files = folder.rendered();
    assert_eq!(files["hosts/cp/files/etc/me"], "cp 10.0.0.5:6443");
    has(&files["hosts/cp/files.txt"], "0644 root:root /etc/me\n");
    assert!(!files["hosts/cp/kubeadm.yaml"].contains("PLACEHOLDER"));
}

#[test]
fn secrets_are_neither_fetched_nor_written() {
    let folder = Folder::new(
        r#"hosts = [{ target = "w" }]
        files = [
          { path = "/a", from = { command = "touch ran" } },
          { path = "/b", from = { env = "NOT_SET" }, encoding = "gzip", mode = "0644" },
          { path = "/c", from = { secret = "a/b", key = "c" } },
          { path = "/d", content = "hunter2", secret = true },
          { path = "/e", from = { file = "absent" }, mode = "0600" },
          { path = "/f", from = { config_map = "a/b", key = "c" } },
        ]
        proxy = { http = "http://me:hunter2@proxy.example:3128" }
        registries."a.example" = { username = "me", password = "hunter2" }
        registries."b.example" = { username = "me", password = { command = "touch ran" } }"#,
    );
    folder.write(
        "addons/own/secret.yaml",
        "{apiVersion: v1, kind: Secret, metadata: {name: a}, stringData: {a: hunter2}}",
    );
    let files = folder.rendered();
    assert!(!folder.0.path().join("ran").exists());
    for name in ["a", "b", "c", "d", "e"] {
        has(
            &files[&format!("hosts/w/files/{name}")],
            "secret: not rendered",
        );
    }
    has(&files["hosts/w/files/f"], "PLACEHOLDER");
    for (path, text) in files {
        assert!(!text.contains("hunter2"), "{path}");
    }
}

#[test]
fn formats_and_names_follow_the_version() {
    let settings = "[kubeadm.cluster.apiServer.extraArgs]\naudit-log-maxage = 7";
    for minor in 22..=37 {
        let files = Folder::new(&format!("kubernetes = '1.{minor}'\n{settings}")).rendered();
        let (format, flag) = match minor {
            ..=30 => ("v1beta3", "audit-log-maxage: \"7\""),
            _ => ("v1beta4", "- name: audit-log-maxage"),
        };
        for path in [
            "hosts/placeholder-control-plane/kubeadm.yaml",
            "cluster/kubeadm-config.yaml",
        ] {
            has(&files[path], &format!("kubeadm.k8s.io/{format}"));
            has(&files[path], flag);
        }
        let suffix = if minor < 24 {
            format!("-1.{minor}")
        } else {
            String::new()
        };
        has(
            &files["cluster/kubelet-config.yaml"],
            &format!("name: kubelet-config{suffix}\n"),
        );
    }
    for (settings, why) in [
        ("apiServer.extraArgs.v = [1, 2]", "cannot repeat `v`"),
        ("encryptionAlgorithm = 'RSA-4096'", "has no such setting"),
    ] {
        let folder = Folder::new(&format!(
            "kubernetes = '1.30'\n[kubeadm.cluster]\n{settings}"
        ));
        folder.render("out").exits(2).says(why);
    }
}

#[test]
fn a_hosted_cluster_gets_workers_only_and_no_add_on_unless_asked() {
    let files = Folder::new("kubeconfig = 'absent'").rendered();
    assert!(
        !files
            .keys()
            .any(|path| path.contains("control-plane") || path.starts_with("addons"))
    );
    assert!(
        files
            .values()
            .any(|text| text.contains("serverTLSBootstrap: true"))
    );
    let asked = Folder::new("kubeconfig = 'absent'\nnetwork.cni = 'flannel'").rendered();
    assert!(asked.contains_key("addons/flannel/daemon.yaml"));
}

#[test]
fn only_an_earlier_renders_files_are_replaced_or_removed() {
    let folder = Folder::new("hosts = [{ target = 'old' }]");
    folder.write("out/notes.txt", "mine");
    folder.write("out/hosts/new/steps.txt", "mine");
    folder.rendered();
    folder.write("cluster.toml", "hosts = [{ target = 'new' }]");
    let before = folder.tree("out");
    folder.render("out").exits(2).says("no render wrote it");
    assert_eq!(before, folder.tree("out"));

    let output = folder.0.path().join("out");
    fs::remove_dir_all(output.join("hosts/new")).unwrap();
    std::os::unix::fs::symlink(folder.0.path(), output.join("hosts/new")).unwrap();
    folder.render("out").exits(2).says("it is a link");
    fs::remove_file(output.join("hosts/new")).unwrap();
    assert_eq!(folder.rendered()["notes.txt"], "mine");
    assert!(!output.join("hosts/old").exists());

    folder.write("out/hosts/new/steps.txt", "edited");
    folder.render("out").exits(2).says("it was edited");
    folder.write(
        "out/.boot-render.json",
        r#"{"format": 1, "files": {"../cluster.toml": ""}}"#,
    );
    folder.render("out").exits(2).says("is damaged");
    folder.write("out/.boot-render.json", r#"{"format": 2}"#);
    folder.render("out").exits(2).says("newer boot");
    for input in [".", "addons/out"] {
        folder.render(input).exits(2).says("where boot reads");
    }
}
