//! Changed settings reach a running cluster.

use crate::lab::{Lab, eventually};

const AUDIT: &str = r#"
[kubeadm.cluster.apiServer]
certSANs = ["api.lab.test"]
extraVolumes = [{ name = "audit", hostPath = "/etc/audit-policy", mountPath = "/etc/audit-policy" }]
[kubeadm.cluster.apiServer.extraArgs]
audit-policy-file = "/etc/audit-policy/policy.yaml"
audit-log-path = "/etc/audit-policy/audit.log"
[[files]]
path = "/etc/audit-policy/policy.yaml"
content = "apiVersion: audit.k8s.io/v1\nkind: Policy\nrules: [{level: None}]"
"#;

fn cluster(name: &str, hosts: &str, listed: &str) -> Lab {
    let lab = Lab::up(name, hosts);
    lab.list(listed);
    lab.boot("apply").ok();
    lab
}

fn max_pods(lab: &Lab, node: &str, wanted: &str) {
    let ask = format!("kubectl get node {node} -o jsonpath={{.status.capacity.pods}}");
    eventually("the node has its new capacity", 60, || {
        lab.sh("cp1", &ask) == wanted
    });
}

fn config_map(lab: &Lab, name: &str) -> String {
    lab.sh(
        "cp1",
        &format!("kubectl -n kube-system get cm {name} -o yaml"),
    )
}

fn what_cannot_change_is_refused(lab: &Lab) {
    let before = lab.read("cluster.toml");
    lab.replace("[network]", "[network]\npods = \"10.50.0.0/16\"");
    lab.boot("apply --yes")
        .exits(2)
        .says("network.pods cannot change");
    lab.write("cluster.toml", &before);
    lab.replace("\"1.34.3\"", "\"1.33.4\"");
    lab.boot("apply --yes").exits(2).says("downgraded");
    lab.write("cluster.toml", &before);
}

fn new_settings_arrive(lab: &Lab) {
    lab.replace("[kubelet]", "[kubelet]\nmaxPods = 77");
    lab.replace(
        "target = \"w1\"",
        "target = \"w1\"\nkubelet = { maxPods = 55 }",
    );
    lab.replace("[kube_proxy]", "[kube_proxy]\nconfigSyncPeriod = \"17m\"");
    lab.append(AUDIT);
    lab.boot("plan --check").exits(3).says("+maxPods: 77");
    lab.boot("apply").exits(2).says("--allow restart");
    lab.sh("cp1", "test ! -e /etc/audit-policy");

    lab.boot("apply --allow restart")
        .ok()
        .says("backups/safety-");
    max_pods(lab, "cp1", "77");
    max_pods(lab, "w1", "55");
    let server = format!("--server https://{}:6443", lab.addr("cp1"));
    lab.sh(
        "cp1",
        &format!("test -e /etc/audit-policy/audit.log; kubectl {server} --tls-server-name api.lab.test get nodes"),
    );
    assert!(config_map(lab, "kubelet-config").contains("maxPods: 77"));
    assert!(config_map(lab, "kubeadm-config").contains("audit-policy-file"));
    assert!(config_map(lab, "kube-proxy").contains("configSyncPeriod: 17m"));
    lab.boot("plan --check").ok();
}

fn a_misspelt_flag_is_undone(lab: &Lab) {
    let manifests = || lab.sh("cp1", "cat /etc/kubernetes/manifests/*");
    let before = manifests();
    lab.replace("audit-log-path", "audit-log-pth");
    lab.boot("apply --yes")
        .exits(1)
        .says("unknown flag: --audit-log-pth")
        .says("healthy again");
    assert_eq!(manifests(), before);
    assert!(!config_map(lab, "kubeadm-config").contains("audit-log-pth"));
    lab.replace("audit-log-pth", "audit-log-path");
    lab.boot("plan --check").ok();
}

mod slow {
    use super::*;

    #[test]
    #[ignore = "needs the lab"]
    fn settings_reach_a_running_cluster() {
        let lab = cluster("reconfigure", "cp1 w1", "cp1 w1");
        lab.boot("plan --check").ok();
        what_cannot_change_is_refused(&lab);
        new_settings_arrive(&lab);
        a_misspelt_flag_is_undone(&lab);
    }

    #[test]
    #[ignore = "needs the lab"]
    fn mistakes_are_undone_and_drift_is_repaired() {
        let lab = Lab::up("undo", "cp1 w1");
        lab.list("cp1");
        lab.append(AUDIT);
        lab.boot("apply").ok();
        a_worker_that_joins_early_is_still_due(&lab);
        let undone = |old: &str, new: &str, cause: &str| {
            lab.replace(old, new);
            lab.boot("apply --yes").exits(1).says(cause);
            lab.replace(new, old);
            eventually("nothing is left to do", 60, || {
                lab.boot("plan --check").code == Some(0)
            });
        };
        undone("maxPods = 77", "maxPds = 77", "does not know a key");
        undone("maxPods = 77", "maxPods = -1", "the kubelet exited");
        undone(
            "kind: Policy",
            "kind: Nonsense",
            "kube-apiserver keeps exiting",
        );
        undone(
            "[kube_proxy]",
            "[kube_proxy]\nmode = \"odd\"",
            "keeps exiting",
        );
        assert!(config_map(&lab, "kube-proxy").contains("mode: iptables"));

        lab.replace("level: None", "level: Metadata");
        lab.boot("apply --yes").ok();
        lab.sh("cp1", "test -s /etc/audit-policy/audit.log");

        lab.sh("cp1", "cd /etc/kubernetes/manifests; rm kube-apiserver.yaml; sed -i s/elect=true/elect=false/ kube-scheduler.yaml");
        eventually("the API server is gone", 60, || {
            lab.try_sh("cp1", "kubectl get nodes").code != Some(0)
        });
        lab.boot("apply").exits(1).says("the API server is down");
        lab.boot("apply --yes").ok();
        lab.sh(
            "cp1",
            "grep elect=true /etc/kubernetes/manifests/kube-scheduler.yaml",
        );
        lab.boot("plan --check").ok();
    }

    #[test]
    #[ignore = "needs the lab"]
    fn a_full_disk_leaves_every_file_whole() {
        let lab = Lab::up("full-disk", "cp1");
        lab.sh(
            "cp1",
            "mkdir -p /etc/kubernetes; mount -t tmpfs -o size=1m,mode=755 tmpfs /etc/kubernetes",
        );
        lab.list("cp1");
        lab.boot("apply").ok();
        let files = || {
            lab.sh(
                "cp1",
                "find /etc/kubernetes -type f -exec ls -i {} + -exec sha256sum {} + | sort",
            )
        };
        let fails_cleanly = |cause: &str| {
            lab.sh("cp1", "! head -c 2M /dev/zero >>/etc/kubernetes/filler");
            let before = files();
            lab.boot("apply --yes")
                .exits(1)
                .says(cause)
                .says("No space left on device")
                .says("the previous files are back")
                .says("make room");
            assert_eq!(files(), before);
            lab.sh(
                "cp1",
                "kubectl get --raw /readyz; rm /etc/kubernetes/filler",
            );
        };

        lab.append("[kubeadm.cluster.apiServer]\nextraArgs = { event-ttl = \"2h\" }");
        fails_cleanly("cannot write in /etc/kubernetes/manifests");
        lab.boot("apply --yes").ok();
        lab.sh("cp1", "grep -qsa 'event-tt[l]=2h' /proc/[0-9]*/cmdline");

        lab.append("certSANs = [\"api.lab.test\"]");
        lab.replace("[kubelet]", "[kubelet]\nmaxPods = 77");
        fails_cleanly("cannot write in /etc/kubernetes/pki");
        lab.boot("apply --yes").ok();
        max_pods(&lab, "cp1", "77");
        eventually("the API server has its new name", 90, || {
            let ask = "kubectl --tls-server-name api.lab.test get nodes";
            lab.try_sh("cp1", ask).code == Some(0)
        });
        lab.boot("plan --check").ok();
    }

    fn a_worker_that_joins_early_is_still_due(lab: &Lab) {
        lab.replace("[kubelet]", "[kubelet]\nmaxPods = 77");
        lab.boot("node join --target w1").ok();
        max_pods(lab, "w1", "110");
        let steps = lab.json("apply --limit w1 --yes").ok().steps();
        assert_eq!(steps, ["w1 kubeadm.reconfigure"]);
        max_pods(lab, "w1", "77");
        lab.boot("apply --yes").ok();
    }

    fn a_change_that_was_tried_on_the_last_control_plane_is_published(lab: &Lab) {
        lab.replace("[kube_proxy]", "[kube_proxy]\nconfigSyncPeriod = \"17m\"");
        lab.boot("apply --yes --limit cp2").ok();
        lab.replace("[kubelet]", "[kubelet]\nmaxPods = 77");
        lab.boot("apply --yes").ok();
        assert!(config_map(lab, "kube-proxy").contains("configSyncPeriod: 17m"));
        for host in ["cp1", "cp2"] {
            lab.sh(host, "test ! -e /var/lib/boot/pending/kube-proxy");
        }
    }

    fn a_live_member_is_never_taken_for_a_dead_one(lab: &Lab) {
        lab.sh("cp2", "systemctl stop ssh");
        lab.boot("node remove cp2 --dead --yes --wait 0")
            .exits(1)
            .says("its etcd member is healthy");
        lab.sh("cp2", "systemctl start ssh");

        // What an earlier cp2, at another address, would hold if it came back.
        let paths = "/var/lib/boot/node.json /etc/kubernetes/admin.conf /etc/kubernetes/pki/ca.crt";
        let files = lab.sh("cp2", &format!("tar -cP {paths} | base64 -w0"));
        let (new, old) = (lab.addr("cp2"), lab.addr("old"));
        let edit = format!(r#"sed -i 's/"{new}"/"{old}"/' /var/lib/boot/node.json"#);
        lab.sh(
            "old",
            &format!("echo {files} | base64 -d | tar -xP; {edit}"),
        );
        let listed = lab.read("cluster.toml");
        lab.append("[[hosts]]\ntarget = \"old\"\nrole = \"control-plane\"");
        let steps = lab.json("node remove old --dry-run").ok().steps();
        let harms = |step: &String| step.ends_with("etcd.remove") || step.ends_with("node.delete");
        assert!(!steps.iter().any(harms), "{steps:?}");
        lab.write("cluster.toml", &listed);
        let steps = lab.json("node reset --target old --yes").ok().steps();
        assert_eq!(steps, ["old node.clean"]);
    }

    #[test]
    #[ignore = "needs the lab"]
    fn a_cluster_moves_to_a_vip_and_grows() {
        let lab = cluster("move", "cp1 cp2 w1 old", "cp1 w1");
        let (vip, taken) = (lab.addr("vip"), lab.addr("mirror"));
        lab.set(&format!("vip = \"{taken}\""));
        lab.boot("apply --yes").exits(1).says("[VipTaken]");
        lab.sh("cp1", "test ! -e /etc/keepalived");
        lab.replace(&taken, &vip);
        lab.boot("apply --limit w1 --yes")
            .exits(2)
            .says("control planes go first");
        lab.list("cp2");
        lab.boot("apply --yes --limit control-plane").ok();
        for command in ["node remove cp1", "node reset --target cp1"] {
            lab.boot(&format!("{command} --yes"))
                .exits(1)
                .says("at the address of cp1: w1");
        }
        lab.boot("apply --yes").ok();
        assert_eq!(lab.ready_nodes("cp2"), "cp1 cp2 w1");
        let url = format!("https://{vip}:6443");
        for text in [
            lab.read("admin.conf"),
            lab.sh("w1", "grep server: /etc/kubernetes/kubelet.conf"),
            lab.sh("cp1", "kubectl -n kube-public get cm cluster-info -o yaml"),
            config_map(&lab, "kube-proxy"),
        ] {
            assert!(text.contains(&url));
        }
        a_change_that_was_tried_on_the_last_control_plane_is_published(&lab);
        a_live_member_is_never_taken_for_a_dead_one(&lab);
        lab.boot("plan --check").ok();
        lab.replace(&format!("vip = \"{vip}\""), "endpoint = \"lb.lab.test\"");
        lab.boot("apply --yes").exits(2).says("can move only from");
    }
}
