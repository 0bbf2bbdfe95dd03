//! Status, removing nodes, and resetting hosts.

use serde_json::Value;

use crate::lab::{Lab, eventually};

/// Each node of `boot status` as `NAME STATE ETCD`.
pub fn states(lab: &Lab) -> Vec<String> {
    let status = lab.json("status").ok().events("status").remove(0);
    let line = |node: &Value| {
        let words = ["name", "state", "etcd"].map(|key| node[key].as_str().unwrap_or("-"));
        words.join(" ")
    };
    status["nodes"]
        .as_array()
        .unwrap()
        .iter()
        .map(line)
        .collect()
}

#[track_caller]
pub fn await_states(lab: &Lab, wanted: &[&str]) {
    eventually(&format!("the status is {wanted:?}"), 180, || {
        let seen = states(lab);
        println!("{seen:?}");
        seen == wanted
    });
}

const TRACES: &str = "ls -d /var/lib/boot /var/lib/etcd /var/lib/containerd /opt/cni /etc/cni \
    /etc/containerd /usr/local/bin/* /usr/local/sbin/* /etc/systemd/system/kubelet.service \
    /etc/sysctl.d/*boot* /sys/class/net/cni0 2>/dev/null || true
    cat /proc/[0-9]*/comm 2>/dev/null | grep -E 'kube|containerd|pause|etcd|keepalived' || true
    iptables-save 2>/dev/null | grep KUBE- || true";

fn mistakes_are_refused(lab: &Lab) {
    let plan = lab.json("node remove w1 --dry-run").ok().steps();
    assert_eq!(
        plan,
        [
            "(folder) folder.unlist",
            "w1 node.drain",
            "w1 node.delete",
            "w1 node.clean"
        ]
    );
    lab.boot("node remove w1 --allow reset")
        .exits(2)
        .says("--allow remove");
    lab.boot("node remove w1 --dead --yes")
        .exits(2)
        .says("not dead");
    lab.boot("node remove w9 --dead --yes")
        .exits(2)
        .says("has a node w9");
    lab.boot("node remove cp1 --yes")
        .exits(1)
        .says("last control plane");
    lab.boot("node reset --target cp1 --yes")
        .exits(1)
        .says("last control plane");
    lab.sh("w1", "systemctl stop ssh");
    lab.boot("node remove w1 --dead --yes --wait 0")
        .exits(1)
        .says("its kubelet still reports");
    lab.sh(
        "w1",
        "systemctl start ssh; mv /var/lib/boot/node.json /root",
    );
    for command in ["node reset --target w1", "node remove w1", "cluster reset"] {
        lab.boot(&format!("{command} --yes"))
            .exits(1)
            .says("boot did not build");
    }
    lab.sh("w1", "mv /root/node.json /var/lib/boot");
    assert_eq!(lab.ready_nodes("cp1"), "cp1 w1");
}

fn a_budget_stops_the_drain(lab: &Lab) {
    lab.sh("cp1", "kubectl cordon cp1
        kubectl create deployment held --image registry.lab.test/busybox:lab -- sh -c 'trap exit TERM; sleep 900 & wait'
        kubectl create pdb keep --selector app=held --min-available 1
        kubectl rollout status deployment/held --timeout 120s; kubectl uncordon cp1");
    let failed = lab.boot("node remove w1 --yes --drain-timeout 2s").exits(1);
    failed
        .says("pod default/held-")
        .says("disruption budget default/keep");
    assert!(lab.read("cluster.toml").contains("\"w1\""));
    lab.sh("cp1", "kubectl delete pdb keep");
}

#[test]
#[ignore = "needs the lab"]
fn a_folder_forgets_a_cluster_whose_hosts_are_blank() {
    let lab = Lab::up("forget", "cp1");
    lab.list("cp1");
    lab.write(
        "boot.lock",
        &format!(
            "format = 1\n[cluster]\nid = \"1\"\nca_sha256 = \"{}\"\n",
            "0".repeat(64)
        ),
    );
    lab.boot("plan").exits(1).says("boot cluster reset");
    assert_eq!(
        lab.json("cluster reset --yes").ok().steps(),
        ["(folder) folder.forget"]
    );
    lab.boot("plan").ok().says("kubeadm.init");
    assert_eq!(states(&lab), ["cp1 not joined -"]);
    lab.lab("stop cp1");
    assert_eq!(states(&lab), ["cp1 unreachable -"]);
    lab.boot("status").ok().says("API: unknown");
    lab.boot("cluster reset --yes")
        .exits(1)
        .says("every listed host");
}

mod slow {
    use super::*;

    #[test]
    #[ignore = "needs the lab"]
    fn a_worker_leaves_and_the_cluster_is_reset() {
        let lab = Lab::up("remove", "cp1 w1");
        let before = lab.sh("w1", TRACES);
        lab.sh("w1", "mkdir /etc/kubernetes; echo mine >/etc/kubernetes/own; echo '# mine' >/etc/modules-load.d/boot.conf");
        lab.set("schedule_on_control_plane = true");
        lab.list("cp1 w1");
        lab.boot("apply").ok();
        assert_eq!(states(&lab), ["cp1 Ready healthy", "w1 Ready -"]);
        mistakes_are_refused(&lab);
        a_budget_stops_the_drain(&lab);

        let volume = "/var/lib/kubelet/pods/0/volumes/a b";
        lab.sh("w1", &format!(
        "mkdir -p /var/data/idle '{volume}' '{volume}2'; echo kept | tee /var/data/file /var/data/idle/file
        mount --bind /var/data '{volume}'; mount --bind /var/data/idle '{volume}2'
        systemd-run --unit busy -p WorkingDirectory='{volume}' sleep 900"
    ));
        lab.boot("node remove w1 --allow remove")
            .ok()
            .says("a b is busy")
            .says("/etc/kubernetes still holds: own");
        assert_eq!(
            lab.sh("w1", &format!("cat '{volume}/file' /var/data/idle/file")),
            "kept\nkept"
        );
        assert_eq!(
            lab.sh(
                "w1",
                "cat /etc/kubernetes/own /etc/modules-load.d/boot.conf"
            ),
            "mine\n# mine"
        );
        assert_eq!(lab.sh("w1", TRACES), before);
        assert_eq!(states(&lab), ["cp1 Ready healthy"]);
        lab.sh("w1", &format!("systemctl stop busy; umount '{volume}'"));
        lab.boot("node join --target w1").ok();

        lab.sh("cp1", "systemctl stop kubelet; pkill -KILL kube-apiserver");
        assert_eq!(states(&lab), ["cp1 unknown healthy", "w1 unknown -"]);
        let theirs = "/var/lib/etcd/member /etc/kubernetes/pki/etcd";
        lab.sh(
            "w1",
            &format!("mkdir -p {theirs}; for d in {theirs}; do touch $d/own; done"),
        );
        assert_eq!(
            lab.json("node reset --target w1 --yes").ok().steps(),
            ["w1 node.clean"]
        );
        lab.sh(
            "w1",
            &format!("for d in {theirs}; do rm $d/own; rmdir $d; done"),
        );
        assert_eq!(
            lab.json("node reset --target w1").ok().summary()["changed"],
            0
        );
        let ca = lab.read("pki/ca.crt");
        lab.boot("cluster reset").exits(2).says("--allow reset");
        let steps = lab.json("cluster reset --yes").ok().steps();
        assert!(steps.contains(&"cp1 etcd.snapshot".to_owned()), "{steps:?}");
        assert_eq!(lab.sh("cp1", TRACES), before);
        lab.sh(
            "cp1",
            "test ! -e /etc/kubernetes && test ! -e /var/lib/kubelet",
        );
        let mut kept = std::fs::read_dir(lab.folder.join("backups")).unwrap();
        assert!(kept.any(|entry| {
            std::fs::read_to_string(entry.as_ref().unwrap().path().join("pki/ca.crt"))
                .is_ok_and(|text| text == ca)
        }));
        assert!(
            lab.json("plan")
                .ok()
                .steps()
                .contains(&"cp1 kubeadm.init".to_owned())
        );
    }
}
