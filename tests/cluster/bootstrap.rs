//! One control plane and two workers, by `node bootstrap` and `node join`.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use crate::lab::{Lab, eventually};

#[test]
#[ignore = "needs the lab"]
fn a_cluster_is_built_and_kept() {
    let lab = Lab::up("bootstrap", "cp1 w1 w2");
    a_dry_run_writes_nothing(&lab);
    a_failed_init_keeps_its_error_and_recovers(&lab);
    a_damaged_download_is_not_installed(&lab);
    a_failed_join_recovers(&lab);
    a_fresh_worker_costs_one_connection(&lab);
    assert_eq!(lab.ready_nodes("cp1"), "cp1 w1 w2");
    lab.assert_pods_connect("cp1", "w1", "w2");
    a_second_run_does_nothing(&lab);
    a_member_is_not_listed_twice(&lab);
    only_what_is_missing_is_done(&lab);
    the_api_server_verifies_kubelets(&lab);
    drift_is_shown_and_repaired(&lab);
    an_outage_resets_nothing(&lab);
}

fn a_dry_run_writes_nothing(lab: &Lab) {
    let listing = || {
        format!(
            "{:?}{}",
            fs::read_dir(&lab.folder).unwrap().count(),
            lab.read("cluster.toml")
        )
    };
    let before = listing();
    let plan = lab.json("node bootstrap --target cp1 --dry-run").ok();
    assert!(plan.steps().contains(&"cp1 kubeadm.init".to_owned()));
    assert_eq!(listing(), before);
    lab.sh("cp1", "test ! -e /var/lib/boot && test ! -e /run/boot");
}

/// The user's CA is in `pki/` from the start, and must be the cluster's at the end.
fn a_failed_init_keeps_its_error_and_recovers(lab: &Lab) {
    let ca = boot::pki::Authority::generate("our-own-ca").unwrap();
    lab.write("pki/ca.crt", &ca.cert);
    lab.boot("node bootstrap --target cp1")
        .exits(2)
        .says("ca.key");
    lab.write("pki/ca.key", &ca.key);

    let flag = "[kubeadm.cluster.apiServer.extraArgs]\nno-such-flag = \"1\"\n\
                [kubeadm.init.timeouts]\ncontrolPlaneComponentHealthCheck = \"8s\"\nmisspelt = \"1s\"";
    lab.append(flag);
    let failed = lab.boot("node bootstrap --target cp1").exits(1);
    failed
        .says("cp1: kubeadm.init failed")
        .says("ignores a key in cluster.toml: unknown field \"timeouts.misspelt\"")
        .says("command: kubeadm init")
        .says("hint: ")
        .says("cp1.log");
    lab.replace(flag, "");
    lab.boot("plan").ok().says("it failed with: error");

    let recovered = lab.json("node bootstrap --target cp1").ok();
    assert_eq!(recovered.steps()[0], "cp1 kubeadm.reset");
    assert_eq!(
        lab.sh("cp1", "cat /etc/kubernetes/pki/ca.crt"),
        ca.cert.trim()
    );
}

fn a_damaged_download_is_not_installed(lab: &Lab) {
    let folder = "/srv/override/dl.k8s.io/release/v1.34.3/bin/linux/amd64";
    // A matching checksum beside it must not help: boot.lock has the first node's.
    lab.sh("mirror", &format!("mkdir -p {folder} && cd {folder} && echo x >kubelet && sha256sum <kubelet | cut -c-64 >kubelet.sha256"));
    lab.boot("node join --target w1")
        .exits(1)
        .says("w1: kubernetes.install failed")
        .says("boot.lock has");
    lab.sh("w1", "test ! -e /usr/local/bin/kubelet");
    lab.sh("mirror", "rm -r /srv/override/dl.k8s.io");
}

fn a_failed_join_recovers(lab: &Lab) {
    lab.sh("w1", "iptables -I OUTPUT -p tcp --dport 6443 -j REJECT");
    lab.boot("node join --target w1")
        .exits(1)
        .says("cannot reach the API at")
        .says("allow TCP 6443");
    lab.sh("w1", "iptables -D OUTPUT -p tcp --dport 6443 -j REJECT");

    lab.sh(
        "w1",
        "echo KUBELET_EXTRA_ARGS=--no-such-flag >/etc/default/kubelet",
    );
    let timeout = "[kubeadm.join.timeouts]\nkubeletHealthCheck = \"3s\"";
    lab.append(timeout);
    lab.boot("node join --target w1")
        .exits(1)
        .says("w1: kubeadm.join failed");
    lab.replace(timeout, "");
    lab.sh("w1", "rm /etc/default/kubelet");
    assert_eq!(
        lab.json("node join --target w1").ok().steps()[0],
        "w1 kubeadm.reset"
    );
}

/// Connections and commands so far, by sshd's own log.
fn cost(lab: &Lab, host: &str) -> (usize, usize) {
    let log = lab.sh(host, "journalctl --sync; journalctl -u ssh -o cat");
    (
        log.matches("Accepted publickey").count(),
        log.matches("Starting session").count(),
    )
}

fn a_fresh_worker_costs_one_connection(lab: &Lab) {
    let before = cost(lab, "w2");
    let joined = lab.json("-v node join --target w2").ok();
    let after = cost(lab, "w2");
    assert_eq!(after.0 - before.0, 1);
    assert!((1..=20).contains(&(after.1 - before.1)), "{after:?}");
    assert_eq!(joined.summary()["hosts"], 1);
    assert_eq!(tokens(lab), "");
}

fn tokens(lab: &Lab) -> String {
    lab.sh("cp1", "kubectl -n kube-system get secrets --field-selector type=bootstrap.kubernetes.io/token -o name")
}

fn a_member_is_not_listed_twice(lab: &Lab) {
    let (listed, address) = (lab.read("cluster.toml"), lab.addr("w1"));
    lab.boot(&format!("node join --target {address}"))
        .exits(2)
        .says("which is listed as w1");
    assert_eq!(lab.read("cluster.toml"), listed);

    lab.list(&address);
    lab.boot("plan").exits(1).says("[DuplicateHost]");
    lab.boot("apply").exits(1).says("this is the same host as");
    lab.write("cluster.toml", &listed);
}

fn a_second_run_does_nothing(lab: &Lab) {
    let hosts = ["cp1", "w1", "w2"];
    let started =
        || hosts.map(|host| lab.sh(host, "systemctl show -p InvocationID kubelet containerd"));
    let (before, files) = (
        started(),
        ["boot.lock", "cluster.toml"].map(|name| lab.read(name)),
    );
    let costs = hosts.map(|host| cost(lab, host));
    lab.boot("apply").ok().says("Nothing to do");
    for (host, before) in hosts.into_iter().zip(costs) {
        let after = cost(lab, host);
        assert_eq!(after.0 - before.0, 1, "{host}");
        assert!(after.1 - before.1 <= 3, "{host}: {before:?} then {after:?}");
    }
    assert_eq!(
        lab.json("node bootstrap --target cp1").ok().summary()["changed"],
        0
    );
    assert_eq!(
        lab.json("node join --target w1").ok().summary()["changed"],
        0
    );
    lab.boot("plan --check").ok();
    assert_eq!(started(), before);
    assert_eq!(
        ["boot.lock", "cluster.toml"].map(|name| lab.read(name)),
        files
    );
    assert_eq!(tokens(lab), "");
}

fn only_what_is_missing_is_done(lab: &Lab) {
    fs::remove_dir_all(lab.folder.join("pki")).unwrap();
    fs::remove_file(lab.folder.join("admin.conf")).unwrap();
    lab.boot("kubeconfig").ok().says("client-key-data");
    assert_eq!(
        lab.json("node join --target w1").ok().steps(),
        ["w1 pki.download"]
    );
    for name in boot::pki::SHARED
        .map(|name| format!("pki/{name}"))
        .into_iter()
        .chain(["admin.conf".into()])
    {
        let mode = fs::metadata(lab.folder.join(&name))
            .unwrap()
            .permissions()
            .mode();
        assert_eq!(mode & 0o777, 0o600, "{name}");
    }

    lab.sh(
        "cp1",
        "kubectl delete daemonset -A --field-selector metadata.name=lab-network",
    );
    assert_eq!(
        lab.json("apply").ok().steps(),
        ["cp1 addons.deploy", "cp1 addons.ready"]
    );
}

fn the_api_server_verifies_kubelets(lab: &Lab) {
    lab.sh("cp1", "kubectl logs server");
    // Without boot's certificate, the kubelet signs one of its own.
    lab.sh("w2", "rm /var/lib/kubelet/pki/kubelet.crt /var/lib/kubelet/pki/kubelet.key && systemctl restart kubelet");
    eventually("the kubelet is refused", 60, || {
        lab.try_sh("cp1", "kubectl logs server")
            .stderr
            .contains("x509")
    });
    let repaired = lab.json("apply --limit w2").ok().steps();
    assert_eq!(
        repaired[..2],
        [
            "w2 kubelet.servercert.create-and-upload",
            "w2 kubelet.enable"
        ]
    );
    eventually("the kubelet is trusted", 60, || {
        lab.try_sh("cp1", "kubectl logs server").code == Some(0)
    });
}

fn drift_is_shown_and_repaired(lab: &Lab) {
    eventually("the cluster is settled", 60, || {
        lab.boot("plan --check").code == Some(0)
    });
    lab.replace(
        "target = \"w1\"",
        "target = \"w1\"\nlabels = { disk = \"ssd\" }\ntaints = [\"gpu:NoSchedule\"]",
    );
    lab.sh(
        "w1",
        "echo '# edited' >>/etc/containerd/config.toml; echo 0 >/proc/sys/net/ipv4/ip_forward",
    );
    lab.sh(
        "w2",
        "echo x >/usr/local/bin/kubeadm; touch /usr/local/sbin/runc; systemctl stop kubelet",
    );
    let expected = [
        "w1 kernel.configure-parameters",
        "w1 cri.configure",
        "w1 cri.start",
        "w1 node.label",
        "w2 kubernetes.install",
        "w2 kubelet.enable",
    ];
    assert_eq!(
        lab.json("plan --check").exits(3).says("-# edited").steps(),
        expected
    );
    assert_eq!(lab.json("apply").ok().steps(), expected);

    let marks = || {
        lab.sh("cp1", "kubectl get node w1 -o jsonpath='{.metadata.labels.disk} {.metadata.labels.theirs} {.spec.taints[?(@.key==\"gpu\")].key}'")
    };
    lab.sh("cp1", "kubectl delete node w1");
    lab.boot("apply --limit w1")
        .ok()
        .says("its Node was deleted");
    lab.sh("cp1", "kubectl label node w1 theirs=kept");
    assert_eq!(marks(), "ssd kept gpu");
    lab.replace(
        "\nlabels = { disk = \"ssd\" }\ntaints = [\"gpu:NoSchedule\"]",
        "",
    );
    lab.boot("apply").ok();
    assert_eq!(marks(), "kept");
}

fn an_outage_resets_nothing(lab: &Lab) {
    let state = || {
        lab.sh(
            "cp1",
            "cat /etc/kubernetes/pki/apiserver.crt; stat -c %i /var/lib/etcd/member",
        )
    };
    let before = state();
    lab.sh(
        "cp1",
        "mv /etc/kubernetes/manifests/kube-apiserver.yaml /root/",
    );
    let outage = lab
        .json("node bootstrap --target cp1")
        .exits(1)
        .says("the API server is down");
    assert_eq!(
        (&outage.summary()["changed"], &outage.summary()["failed"]),
        (&0.into(), &1.into())
    );
    lab.boot("node join --target w1")
        .exits(1)
        .says("the API server is down");
    assert_eq!(state(), before);
}
