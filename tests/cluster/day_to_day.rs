//! `status --check`, `exec`, `ssh`, pools, bug reports, and the manual's example of CI.

use std::process::Command;

use serde_json::json;

use crate::lab::{Lab, eventually};
use crate::security::recipient;
use crate::support::{Ran, command};

const PASSWORD: &str = "a-password-in-the-folder";

#[test]
#[ignore = "needs the lab"]
fn a_cluster_is_watched_and_reached() {
    let lab = Lab::up("daily", "cp1 w1 w2");
    lab.list("cp1");
    lab.append("[[hosts]]\ntarget = ['w1', 'w2']\npool = 'small'\nlabels = { zone = 'a' }");
    lab.append(
        "[[files]]\npath = '/root/pooled'\ncontent = 'x'\npools = 'small'\nlabels = { zone = 'a' }",
    );
    lab.append(&format!(
        "[registries.'a.lab.test']\nusername = 'pull'\npassword = '{PASSWORD}'"
    ));
    lab.append(&format!(
        "[kubeadm.cluster.scheduler]\nextraEnvs = {{ LOGIN = 'also-{PASSWORD}' }}"
    ));
    lab.boot("apply --limit '!w2'")
        .ok()
        .says("admin.conf get nodes")
        .says("next, ");
    assert_eq!(
        lab.sh(
            "cp1",
            "test ! -e /root/pooled; kubectl get nodes -l boot/pool=small -o name"
        ),
        "node/w1"
    );
    lab.boot("status --check")
        .exits(3)
        .says("w2: it has not joined");

    let ran = lab
        .json("exec --limit small -- printf '[%s]' 'a  b' '$HOME' '' \"it's\"")
        .ok();
    let outcomes = ran.events("exec");
    assert_eq!(
        (outcomes.len(), &outcomes[0]["hosts"]),
        (1, &json!(["w1", "w2"]))
    );
    assert_eq!(outcomes[0]["stdout"], "[a  b][$HOME][][it's]");
    lab.boot("exec -- sh -c 'id -u; test -e /root/pooled'")
        .exits(1)
        .says("== cp1, w2 (exit 1)\n0")
        .says("== w1\n0");
    lab.boot("exec -l zone=a --timeout 1s -- sleep 30")
        .exits(1)
        .says("timed out");
    assert_eq!(
        lab.boot("ssh w1 -- sh -c 'echo \"$USER  $0\"; exit 7' '$a'")
            .exits(7)
            .stdout,
        "ops  $a\n"
    );
    let through = lab
        .boot("ssh w2 --bastion cp1,w1 --strict-host-keys -- printenv SSH_CLIENT")
        .ok();
    assert!(through.stdout.starts_with(&format!("{} ", lab.addr("w1"))));
    lab.boot("ssh small").exits(2).says("2 hosts");

    lab.boot("node remove w2 --yes").ok();
    assert!(lab.read("cluster.toml").contains("target = [\"w1\"]"));
    lab.sh("w1", "touch /run/reboot-required");
    println!(
        "{}",
        lab.boot("status --check")
            .ok()
            .says("reboot due")
            .says("1 of 1 members healthy")
            .stdout
    );
    let status = lab.json("status").ok().events("status").remove(0);
    assert_eq!(status["nodes"][1]["conditions"]["DiskPressure"], "False");
    assert_eq!(
        (
            &status["addons"][0]["ready"],
            &status["etcd"]["quota_bytes"]
        ),
        (&json!(true), &json!(2u64 << 30))
    );
    assert_documented(&status);

    let archive = lab.folder.with_extension("report");
    lab.boot(&format!("diagnose --archive {}", archive.display()))
        .ok()
        .says("No problems");
    let unpacked = Ran::from(
        Command::new("tar")
            .arg("-xzvOf")
            .arg(&archive)
            .output()
            .unwrap(),
    )
    .ok();
    let unpacked = unpacked
        .says("hosts/w1/kubelet.log")
        .says("--leader-elect")
        .says("pool = ")
        .never_says(PASSWORD);
    lab.assert_never_shown("cp1", "/etc/kubernetes/pki/*.key", &unpacked.stdout);

    the_example_of_ci_runs(&lab);

    // A plan that changes the API server still shows what the add-ons would get.
    lab.append("[kubeadm.cluster.apiServer]\nextraArgs = { v = '1' }");
    let network = "addons/lab-network/lab-network.yaml";
    lab.write(
        network,
        &lab.read(network)
            .replace("[list, watch]", "[get, list, watch]"),
    );
    lab.boot("plan")
        .ok()
        .says("kubeadm.reconfigure")
        .says("- get");
    lab.append(
        "[[files]]\npath = '/root/key'\nfrom = { env = 'NEVER_SET' }\nroles = 'control-plane'",
    );
    lab.boot("plan").exits(2).says("NEVER_SET");
    lab.boot("apply --limit w1").ok();

    lab.lab("stop w1");
    let summary = lab.json("status").ok().summary();
    assert_eq!(
        (&summary["hosts"], &summary["failed_hosts"]),
        (&json!(2), &json!(["w1"]))
    );
    lab.boot("status --check")
        .exits(3)
        .says("w1: boot cannot log in");
    lab.lab("add w1");
    lab.boot("node forget-key w1").ok();
    eventually("the blank host answers", 30, || {
        let row = lab.json("status").ok().events("status")[0]["nodes"][1].clone();
        (&row["state"], &row["kubelet"]) == (&json!("not joined"), &json!(null))
    });
}

/// Every key of the JSON, apart from Kubernetes' own, is in the manual.
fn assert_documented(value: &serde_json::Value) {
    for (key, inner) in value.as_object().into_iter().flatten() {
        assert!(
            include_str!("../../docs/json.md").contains(&format!("`{key}`")),
            "{key}"
        );
        if key != "conditions" {
            assert_documented(inner);
        }
    }
    value
        .as_array()
        .into_iter()
        .flatten()
        .for_each(assert_documented);
}

/// Runs each command of boot's in the workflow, in a fresh clone with the settings that the manual asks for.
fn the_example_of_ci_runs(lab: &Lab) {
    let clone = lab.copy("ci", &["pki", "admin.conf", "logs", "backups", ".boot"]);
    let security = format!("\n[security]\nsave_keys = false\n{}", recipient(lab).1);
    std::fs::write(
        clone.join("cluster.toml"),
        lab.read("cluster.toml") + &security,
    )
    .unwrap();
    let workflow = include_str!("../../docs/ci/cluster.yml").lines();
    let commands =
        Vec::from_iter(workflow.filter_map(|line| Some(line.split_once("run: boot ")?.1)));
    assert_eq!(commands.len(), 4);
    for arguments in commands {
        Ran::from(
            command(&clone, arguments)
                .current_dir(&clone)
                .output()
                .unwrap(),
        )
        .ok();
    }
    assert!(
        std::fs::read(clone.join("backup.age"))
            .unwrap()
            .starts_with(b"age-encryption.org/")
    );
    assert!(!clone.join("pki").exists() && !clone.join("admin.conf").exists());
}
