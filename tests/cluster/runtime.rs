//! boot's containerd and its settings, and the runtime that a host brings.

use crate::lab::{Lab, eventually};

const CONFIG: &str = "/etc/containerd/config.toml";

/// A `[[files]]` entry that makes Debian's containerd fit for the lab.
fn drop_in(host: &str, systemd_cgroups: bool) -> String {
    format!(
        r#"[[files]]
path = "{CONFIG}"
hosts = ["{host}"]
restart = ["containerd"]
content = """
version = 2
[plugins."io.containerd.grpc.v1.cri"]
restrict_oom_score_adj = true
sandbox_image = "registry.k8s.io/pause:3.10.1"
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
runtime_type = "io.containerd.runc.v2"
options = {{ SystemdCgroup = {systemd_cgroups} }}
[plugins."io.containerd.grpc.v1.cri".cni]
bin_dir = "/opt/cni/bin"
"""
"#
    )
}

fn use_external(lab: &Lab) {
    lab.set("runtime = 'external'");
    lab.replace(
        "[containerd.config.plugins.\"io.containerd.cri.v1.runtime\"]\nrestrict_oom_score_adj = true",
        "",
    );
}

#[test]
#[ignore = "needs the lab"]
fn settings_come_and_go() {
    let lab = Lab::up("runtime-settings", "cp1");
    lab.list("cp1");
    let apply = || lab.json("apply --only cri.*").ok().steps();
    apply();
    let files = || {
        lab.sh("cp1", "find /etc/containerd /etc/systemd/system -type f | sort; ls /etc/containerd/certs.d || true")
    };
    let environment = "cat /proc/$(systemctl show -p MainPID --value containerd)/environ";
    let before = files();

    let proxy = "[proxy]\nhttp = 'http://me:a%40$b@proxy.lab.test:3128'";
    let registries = "[registries.'*']\nmirrors = ['https://registry.lab.test']\nca = 'lab-ca.crt'";
    lab.append(registries);
    assert_eq!(apply(), ["cp1 cri.configure"]);
    lab.sh(
        "cp1",
        "ctr images pull --local --hosts-dir /etc/containerd/certs.d elsewhere.lab.test/busybox:lab",
    );
    lab.append(proxy);
    assert_eq!(apply(), ["cp1 cri.configure", "cp1 cri.start"]);
    lab.try_sh("cp1", environment)
        .says("HTTPS_PROXY=http://me:a%40$b@proxy.lab.test:3128\0");

    lab.replace(proxy, "");
    lab.replace(registries, "");
    assert_eq!(apply(), ["cp1 cri.configure", "cp1 cri.start"]);
    lab.try_sh("cp1", environment).ok().never_says("PROXY");
    assert_eq!(files(), before);
    assert!(apply().is_empty());

    // systemd refuses to start it any more, however slow the machine is.
    let exhaust = "mkdir -p /run/systemd/system/containerd.service.d; cd /run/systemd/system
        printf '[Unit]\\nStartLimitIntervalSec=1h\\n' >containerd.service.d/limit.conf
        systemctl daemon-reload
        for _ in $(seq 20); do systemctl restart containerd || exit 0; done; exit 1";
    lab.sh("cp1", exhaust);
    assert_eq!(apply(), ["cp1 cri.start"]);

    // It starts on a full disk, and stays up without its plugins.
    let store = "/var/lib/containerd/io.containerd.metadata.v1.bolt";
    lab.sh(
        "cp1",
        &format!("mount -t tmpfs -o size=4k full {store}; systemctl reset-failed; systemctl restart containerd"),
    );
    lab.boot("apply --only cri.*")
        .exits(1)
        .says("its CRI plugin does not");
    lab.sh("cp1", &format!("mount -o remount,size=100m {store}"));
    assert_eq!(apply(), ["cp1 cri.start"]);
    lab.sh("cp1", "ctr images list");
    assert!(apply().is_empty());
}

#[test]
#[ignore = "needs the lab"]
fn a_hosts_own_runtime_is_judged_and_left_alone() {
    let lab = Lab::up("runtime-own", "cp1");
    lab.list("cp1");
    let original = lab.read("cluster.toml");
    let refused = |name: &str| lab.boot("apply").exits(1).says(&format!("[{name}]"));
    use_external(&lab);
    refused("RuntimeSocket");
    lab.install("cp1", "containerd");
    refused("RuntimeCniFolder").never_says("RuntimeCri");

    let external = lab.read("cluster.toml");
    lab.write("cluster.toml", &original);
    refused("ContainerdInstalled").says("runtime = \"external\"");
    lab.boot("plan --ignore-preflight-errors ContainerdInstalled")
        .ok();
    lab.write("cluster.toml", &external);

    // As Docker's packages leave it, beside the socket of a second runtime.
    lab.sh(
        "cp1",
        &format!(
            "echo 'disabled_plugins = [\"cri\"]' >{CONFIG}; systemctl restart containerd
            ln -s containerd/containerd.sock /run/cri-dockerd.sock"
        ),
    );
    refused("RuntimeAmbiguous");
    lab.set("cri_socket = '/run/containerd/containerd.sock'");
    refused("RuntimeCri");
    lab.sh("cp1", "test ! -e /var/lib/boot/files");

    // The user's file can only be judged once it is in place.
    let apply = "apply --only files.upload,cri.*";
    lab.append(&drop_in("cp1", false).replace("/opt/cni/bin", "/srv/cni"));
    lab.boot(apply)
        .exits(1)
        .says("cri.start failed")
        .says("[RuntimeCniFolder]");
    lab.replace("/srv/cni", "/opt/cni/bin");
    lab.boot(apply).ok();
    lab.sh(
        "cp1",
        "test -x /opt/cni/bin/bridge; test ! -e /usr/local/bin/containerd
        test ! -e /etc/systemd/system/containerd.service",
    );
}

mod slow {
    use super::*;

    #[test]
    #[ignore = "needs the lab"]
    fn debians_containerd_runs_a_cluster_whose_join_loses_its_link() {
        let lab = Lab::up("runtime-external", "cp1 w1");
        use_external(&lab);
        for (host, systemd_cgroups) in [("cp1", true), ("w1", false)] {
            lab.install(host, "containerd");
            lab.append(&drop_in(host, systemd_cgroups));
        }
        lab.append("[hooks]\npre_kubeadm = ['echo pre >>/root/ran']\npost_kubeadm = ['echo post >>/root/ran']");
        lab.boot("node bootstrap --target cp1").ok();
        join_through_a_silent_link(&lab);

        lab.assert_pods_connect("cp1", "cp1", "w1");
        let driver = |host| {
            lab.sh(
                host,
                "sed -n 's/^cgroupDriver: //p' /var/lib/kubelet/config.yaml",
            )
        };
        assert_eq!([driver("cp1"), driver("w1")], ["systemd", "cgroupfs"]);
        lab.try_sh("cp1", "kubectl get nodes -o wide")
            .says("containerd://1.7");
        lab.boot("plan --check")
            .ok()
            .never_says("RuntimeCgroupDriver");

        lab.sh("w1", &format!("sed -i s/false/true/ {CONFIG}"));
        lab.boot("plan --check")
            .exits(3)
            .says("RuntimeCgroupDriver");
    }

    fn join_through_a_silent_link(lab: &Lab) {
        // Holds kubeadm at the point where it starts the kubelet.
        lab.sh(
            "w1",
            "mkdir -p /etc/systemd/system/kubelet.service.d
            printf '%s\\n' [Service] TimeoutStartSec=600 \
                'ExecStartPre=/bin/sh -c \"touch /run/held; until [ -e /run/go ]; do sleep 0.2; done\"' \
                >/etc/systemd/system/kubelet.service.d/hold.conf",
        );
        let mut boot = lab.watch("node join --target w1");
        eventually("kubeadm is joining", 300, || {
            lab.try_sh("w1", "test -e /run/held").code == Some(0)
        });
        lab.lab("cut w1");
        boot.until("looking again");
        lab.lab("mend w1");
        lab.sh("w1", "touch /run/go");
        boot.finish().ok().never_says("kubeadm.reset");
        assert_eq!(lab.sh("w1", "cat /root/ran"), "pre\npost");
    }
}
