//! Hosts that cannot be nodes. No cluster is built.

use crate::lab::Lab;

#[test]
#[ignore = "needs the lab"]
fn every_problem_on_every_host_is_reported_before_any_change() {
    let lab = Lab::up("preflight", "cp1 w1 w2");
    lab.list("cp1 w1 w2");
    let (free, taken) = (lab.addr("vip"), lab.addr("mirror"));
    lab.set(&format!("vip = \"{taken}\""));
    lab.sh(
        "cp1",
        "systemd-run -q systemd-socket-activate -l 6443 -l 2379 true
        systemd-run -q --unit keepalived sleep infinity",
    );
    let id = lab.sh("w2", "mkdir -p /var/lib/rancher/k3s; cat /etc/machine-id");
    lab.sh(
        "w1",
        &format!("echo {id} >/etc/machine-id; hostname w2; mv /usr/bin/apt-get /root/"),
    );

    lab.sh(
        "w2",
        "install -D /dev/null /usr/lib/systemd/system/kubelet.service.d/10-kubeadm.conf",
    );

    let refused = [
        "[KubeletPackage]",
        "[Port-6443]",
        "[Port-2379]",
        "[Keepalived]",
        "[VipTaken]",
        "[MachineId] it has the same machine-id as w2",
        "[DuplicateName]",
        "[Packages] it lacks iptables",
        "[OtherKubernetes] it has k3s",
        "[Hostname] on the host, the name w2 does not resolve",
    ];
    let ran = lab.json("plan").exits(1);
    assert_eq!(ran.summary()["failed"], 3);
    refused.into_iter().fold(ran, |ran, words| ran.says(words));
    lab.boot("apply").exits(1).says("[VipTaken]");
    for host in ["cp1", "w1", "w2"] {
        lab.sh(host, "test ! -e /var/lib/boot");
    }

    lab.replace(&taken, &free);
    lab.boot("plan --limit cp1 --ignore-preflight-errors=port-6443,Port-2379,Keepalived")
        .ok()
        .says("[Port-6443]")
        .never_says("VipTaken")
        .never_says("Hostname");

    lab.replace(&free, "192.0.2.1");
    lab.replace("[network]", "[network]\npods = \"10.213.0.0/16\"");
    lab.boot("plan --limit cp1")
        .exits(1)
        .says("[VipSubnet]")
        .says("[SubnetOverlap]");
}

#[test]
#[ignore = "needs the lab"]
fn mounts_resolvers_routes_and_leftovers_are_named_before_any_change() {
    let lab = Lab::up("preflight-hosts", "cp1");
    lab.list("cp1");
    lab.sh(
        "cp1",
        "ln -s /dev/null /etc/systemd/system/containerd.service
        ln -s /dev/null /etc/systemd/system/docker.service
        mkdir -p /var/lib/etcd/lost+found",
    );
    lab.boot("plan").ok().never_says("warning: cp1");

    lab.replace("cni = \"none\"", "cni = \"flannel\"");
    std::fs::remove_dir_all(lab.folder.join("addons/lab-network")).unwrap();
    lab.sh("cp1", include_str!("preflight_spoil.sh"));
    let refused = [
        "[NoExec] /opt/cni/bin",
        "[NoExec] /var/lib/kubelet",
        "[NoExec] /var/lib/dpkg",
        "[ReadOnly] /usr/local/bin",
        "[Snapshotter] /var/lib/containerd",
        "[Resolver] /etc/resolv.conf names the DNS server 127.0.0.1",
        "[DefaultRoute]",
        "[DirAvailable--var-lib-etcd]",
        "[FileAvailable--etc-kubernetes-manifests-kube-scheduler.yaml]",
        "[FileExisting-losetup]",
        "[PodNetwork]",
        "[Port-8081]",
        "[Fapolicyd]",
        "[Architecture]",
    ];
    let ran = lab.boot("plan").exits(1).never_says("[NoExec] /usr/local");
    refused.into_iter().fold(ran, |ran, words| ran.says(words));

    lab.sh("cp1", "ln -sf /run/absent /etc/resolv.conf");
    lab.boot("apply").exits(1).says("a link to nothing");
    lab.sh("cp1", "test ! -e /var/lib/boot");
}
