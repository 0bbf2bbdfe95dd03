//! A cluster on hosts that differ from a fresh Debian in ways that do no harm.

use crate::lab::{Lab, part};

const CONTAINERD: &str = "/etc/systemd/system/containerd.service";

#[test]
#[ignore = "needs the lab"]
fn another_userland_odd_disks_and_leftovers_build_and_clean_up() {
    let lab = Lab::up("userland", "cp1 w1");
    for host in ["cp1", "w1"] {
        lab.unpack(host, &part("userland").join("files.tar"));
        lab.sh(host, include_str!("hosts_userland.sh"));
        lab.sh(
            host,
            "sudo --version 2>&1 | grep sudo-rs; ! sync --version | grep GNU",
        );
        lab.sh(
            host,
            &format!("ln -s /dev/null {CONTAINERD}; systemctl daemon-reload"),
        );
    }
    // dpkg cannot install it once /var is noexec.
    lab.install("cp1", "iptables");
    // The lab has a plain file over this limit, so the machine's own stays as it is.
    let instances = "/proc/sys/fs/inotify/max_user_instances";
    lab.sh(
        "cp1",
        &format!(
            "mountpoint -q {instances}; echo 128 >{instances}
            mkdir -p /var/lib/etcd/lost+found; mount -o remount,bind,noexec /var"
        ),
    );
    lab.list("cp1");
    lab.append("[containerd.config]\nroot = \"/var/images\"");
    lab.boot("apply").ok().says("[NoExec] /var/lib/kubelet");
    assert_eq!(lab.sh("cp1", &format!("cat {instances}")), "8192");

    lab.sh(
        "w1",
        &format!(
            "mkdir -p /var/pods/mine /etc/kubernetes/pki /etc/kubernetes/manifests/lost+found
            mount -t tmpfs none /var/pods/mine; touch /var/pods/mine/kept
            echo 'KUBELET_EXTRA_ARGS=--root-dir=/var/pods' >/etc/default/kubelet
            echo '{}' >/etc/kubernetes/pki/ca.crt",
            lab.read("pki/ca.crt")
        ),
    );
    lab.list("w1");
    lab.boot("apply").ok();
    assert_eq!(lab.ready_nodes("cp1"), "cp1 w1");

    lab.sh("cp1", "echo 'nameserver 127.0.0.1' >/etc/resolv.conf");
    lab.boot("plan --check").ok().says("[Resolver]");

    lab.sh("w1", "grep -q ' /var/pods/pods/' /proc/mounts");
    lab.boot("node remove w1 --yes").ok();
    let left = format!(
        "grep -o ' /var/pods[^ ]*' /proc/mounts; find /var/pods /var/images -mindepth 1
        readlink {CONTAINERD}; pgrep -x containerd || true"
    );
    assert_eq!(
        lab.sh("w1", &left),
        "/var/pods/mine\n/var/pods/mine\n/var/pods/mine/kept\n/dev/null"
    );
}
