//! What the released boot stored still opens. `tests/released/record` had it write these files.

use std::fs::{self, File};
use std::io::{Read, Seek};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use boot::config::user_steps::{self, Place};
use boot::config::{Config, Folder, Lock, Role};
use boot::engine::{Context, Duties, Node, Resource, View};
use boot::host::Facts;
use boot::host::etcd::Archive;
use boot::local::sha256;
use boot::ops::resolve;
use boot::pki::{Kubeconfig, SHARED, Store};
use boot::release::{Arch, Artifact};
use boot::steps::Playbooks;
use boot::supply::{Bundle, Supply};
use serde_json::{Value, json};
use tempfile::TempDir;
use time::OffsetDateTime;
use time::macros::datetime;

use crate::support::command;

/// The day after the files were written, when all their certificates were valid.
const THEN: OffsetDateTime = datetime!(2026-12-30 12:00 UTC);
const ID: &str = "6c13f097fcdb7b39998530bbfce6971b";
const CA: &str = "80cbbdd877fe6cb8324935f4b61e73a9d5d6d8199b1974784a81bb17c32e9a44";
const ADDRESS: &str = "10.213.65.10";

fn path(name: &str) -> PathBuf {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    root.join("tests/released/format-1").join(name)
}

fn text(name: &str) -> String {
    fs::read_to_string(path(name)).unwrap()
}

/// A copy of the cluster folder, since boot writes to a folder that it works in.
fn cluster_folder() -> (TempDir, Folder) {
    let copy = tempfile::tempdir().unwrap();
    let mut cp = Command::new("cp");
    cp.arg("-R").arg(path("folder/.")).arg(copy.path());
    assert!(cp.status().unwrap().success());
    fs::write(copy.path().join("ssh_config"), "").unwrap();
    let folder = Folder::new(copy.path()).unwrap();
    (copy, folder)
}

fn facts() -> Facts {
    Facts::parse(&text("host/probe.txt"), THEN, THEN).unwrap()
}

#[test]
fn the_folder_keeps_its_settings_steps_and_pins() {
    let (copy, folder) = cluster_folder();
    let config = Config::load(&folder).unwrap();
    assert_eq!((&*config.name, config.hosts.len()), ("lab", 1));
    assert_eq!(config.hosts[0].role, Role::ControlPlane);
    assert_eq!(config.hosts[0].labels["disk"], "ssd");

    let steps = user_steps::load(&folder).unwrap();
    assert_eq!(steps[0].check, "test -e /etc/mark");
    assert_eq!(steps[0].place, Place::After("packages.install".into()));
    assert_eq!(steps[0].timeout, Duration::from_secs(120));

    let lock = Lock::load(&folder).unwrap();
    let pin = lock.cluster.as_ref().unwrap();
    assert_eq!((&*pin.id, pin.ca_sha256.as_deref()), (ID, Some(CA)));
    assert_eq!(pin.endpoint, Some(format!("{ADDRESS}:6443")));
    assert!(lock.has_served());
    let version = &lock.versions.as_ref().unwrap().kubernetes;
    assert_eq!(version.to_string(), "1.34.3");
    let digest = lock.digest(Artifact::Kubeadm, version, Arch::Amd64);
    let installed = text("host/state/installed/kubeadm");
    assert_eq!(digest, installed.split_whitespace().nth(1));

    let out = tempfile::tempdir().unwrap();
    let out = out.path().join("out");
    crate::boot(copy.path(), &format!("render {}", out.display())).ok();
    let rendered = |name: &str| fs::read_to_string(out.join(name)).unwrap();
    assert!(rendered("hosts/cp1/steps.txt").contains("run `touch /etc/mark`"));
    assert_eq!(rendered("hosts/cp1/files/etc/greeting"), "hello\n");
    assert!(out.join("addons/lab-network").is_dir());
}

#[test]
fn the_folder_keeps_its_keys() {
    let pki = Store::load(&path("folder/pki")).unwrap();
    pki.validate(THEN).unwrap();
    assert_eq!(pki.files().count(), 10);
    let ca = pki.ca().unwrap();
    assert_eq!(ca.key_sha256, CA);

    let admin = Kubeconfig::parse(&text("folder/admin.conf")).unwrap();
    assert_eq!(admin.server(), Some(&*format!("https://{ADDRESS}:6443")));
    assert_eq!(admin.ca().as_deref(), pki.get("ca.crt"));
    assert!(admin.client_certificate().unwrap().issued_by(&ca));
}

#[test]
fn the_backup_holds_its_cluster_s_keys_and_snapshot() {
    let file = File::open(path("backup.tar.gz")).unwrap();
    let mut archive = Archive::read(file, tempfile::tempfile().unwrap()).unwrap();
    let about = &archive.about;
    assert_eq!((&*about.cluster_name, &*about.cluster_id), ("lab", ID));
    assert_eq!(about.endpoint, format!("{ADDRESS}:6443"));
    assert_eq!(about.kubernetes.to_string(), "1.34.3");
    assert_eq!(about.revision, 530);
    for name in SHARED {
        let saved = fs::read(path("folder/pki").join(name)).ok();
        assert!(archive.pki.get(name) == saved.as_deref(), "{name}");
    }

    let mut snapshot = Vec::new();
    archive.snapshot.rewind().unwrap();
    archive.snapshot.read_to_end(&mut snapshot).unwrap();
    // etcd ends a snapshot with its own digest of the rest.
    let (data, digest) = snapshot.split_at(snapshot.len() - 32);
    assert_eq!(sha256(data), hex::encode(digest));
    assert!(String::from_utf8_lossy(data).contains("/registry/configmaps/kube-system/boot-addons"));
}

#[tokio::test]
async fn the_bundle_supplies_all_that_its_folder_needs() {
    let folder = Folder::new(&path("bundle")).unwrap();
    let cluster = resolve::offline(&folder, &Config::load(&folder).unwrap()).unwrap();
    let bundle = Bundle::open(&path("bundle/bundle.tar")).unwrap();
    let contents = &bundle.contents;
    assert_eq!((contents.files.len(), contents.images.len()), (6, 10));
    // This hashes each item, and compares it with the lock.
    let supply = Supply::from_bundle(bundle, &cluster.needs(), &cluster.lock).await;
    let supply = supply.unwrap();

    let version = &cluster.versions.kubernetes;
    let kubelet = supply.file(Artifact::Kubelet, version, Arch::Amd64).await;
    let served = "#!/bin/sh\n\
        printf 'registry.k8s.io/%s\\n' pause:3.10 etcd:3.6.5-0 coredns/coredns:v1.12.1\n\
        # /release/v1.34.3/bin/linux/amd64/kubelet\n";
    assert_eq!(kubelet.unwrap().sha256, sha256(served));
    let pause = "registry.k8s.io/pause:3.10".parse().unwrap();
    let parts = supply.image(&pause, Arch::Amd64).await.unwrap().parts;
    let layer = sha256("the layer of /v2/pause");
    assert!(parts.iter().any(|part| part.sha256 == layer));
}

#[test]
fn the_probe_s_output_shows_a_member_of_the_cluster() {
    let facts = facts();
    assert!(facts.is_member() && facts.api_ready);
    assert_eq!(facts.ca.as_ref().unwrap().key_sha256, CA);
    assert!(facts.claimed.contains("/etc/greeting"));
    assert_eq!(facts.in_force.versions["kubelet"].to_string(), "1.34.3");
    let sealed = &facts.in_force.files;
    assert!(sealed.contains_key("/etc/kubernetes/manifests/kube-apiserver.yaml"));

    let record = facts.record.unwrap();
    assert_eq!((&*record.cluster_id, &*record.name), (ID, "cp1"));
    assert!(record.control_plane);
    assert_eq!(json!(record.addresses), json!([ADDRESS]));
    let mut applied = record.applied.iter();
    let kubelet = applied.find(|document| document["kind"] == "KubeletConfiguration");
    assert_eq!(kubelet.unwrap()["imageGCHighThresholdPercent"], 100);
}

#[test]
fn the_present_probe_finds_a_host_s_records() {
    // Moving /etc/kubernetes too keeps the probe from a cluster that this machine may be part of.
    let probe = Facts::PROBE
        .replace("/var/lib/boot", "state")
        .replace("/etc/kubernetes", "absent");
    let mut sh = Command::new("sh");
    sh.args(["-c", &probe]).current_dir(path("host"));
    let output = String::from_utf8(sh.output().unwrap().stdout).unwrap();
    let (found, released) = (Facts::parse(&output, THEN, THEN).unwrap(), facts());
    assert_eq!(found.record.as_ref().unwrap().cluster_id, ID);
    assert_eq!(found.record, released.record);
    assert_eq!(found.claimed, released.claimed);
    assert_eq!(found.in_force.versions, released.in_force.versions);
    assert!(output.contains(&text("host/state/sealed.sums")));
}

#[test]
fn the_cluster_s_record_names_its_add_ons() {
    let folder = crate::folder_with("kubeconfig = 'admin.conf'\nkubernetes = '1.34.3'\n");
    let at = |name: &str| folder.path().join(name);
    fs::copy(path("folder/admin.conf"), at("admin.conf")).unwrap();
    // The record is the only object that this cluster has.
    let kubectl = "#!/bin/sh\n\
        case $* in *namespaces/kube-system/configmaps/boot-addons*) cat \"$RECORD\" ;; *) cat >/dev/null ;; esac\n";
    fs::write(at("kubectl"), kubectl).unwrap();
    fs::set_permissions(at("kubectl"), fs::Permissions::from_mode(0o755)).unwrap();

    let mut boot = command(folder.path(), "addon list --output json");
    boot.env("PATH", format!("{}:/usr/bin:/bin", folder.path().display()));
    boot.env("RECORD", path("cluster/boot-addons.json"));
    let ran = crate::support::Ran::from(boot.output().unwrap()).ok();
    let rows = ran.events("addons")[0]["addons"].clone();
    let rows = rows.as_array().unwrap().iter();
    let applied = rows.filter(|row| row["applied"] == true);
    let names: Vec<&Value> = applied.map(|row| &row["name"]).collect();
    assert_eq!(names, ["lab-network"]);
}

#[test]
fn the_node_s_annotation_tells_which_labels_and_taints_are_boot_s() {
    let (_copy, folder) = cluster_folder();
    let config = Config::load(&folder).unwrap();
    let (cluster, facts) = (resolve::offline(&folder, &config).unwrap(), facts());
    let registered = serde_json::from_str(&text("cluster/node.json")).unwrap();
    let view = View {
        now: THEN,
        pki: Store::default(),
        saved_pki: Store::default(),
        saved_admin: None,
        nodes: Some(Arc::new([("cp1".to_owned(), registered)].into())),
        addons: None,
        peers: Vec::new(),
        hosted: None,
    };
    let playbook = Playbooks::load(&[]).unwrap().bootstrap;
    let label = playbook.steps().find(|step| step.name() == "node.label");
    let changes = |host: &_| -> Vec<String> {
        let context = Context {
            cluster: &cluster,
            config: &config,
            view: &view,
            host,
            node: &Node::choose(&config, host, &facts, None).unwrap(),
            facts: &facts,
            duties: Duties::default(),
        };
        let resources = label.unwrap().declare(&context).unwrap();
        let changes = resources.iter().flat_map(|resource| match resource {
            Resource::Task(task) => task.changes(),
            _ => panic!("node.label declares only tasks"),
        });
        changes.map(|change| change.summary).collect()
    };

    let mut host = config.hosts[0].clone();
    assert_eq!(changes(&host), [""; 0]);
    host.labels.clear();
    host.taints.clear();
    let removals = [
        "remove the label disk",
        "remove the taint slow:PreferNoSchedule",
    ];
    assert_eq!(changes(&host), removals);
}
