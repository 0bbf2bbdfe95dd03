//! Taking over a cluster with Kubespray's layout. `kubespray.sh` makes one.

use std::process::Command;

use boot::shell::emit;

use crate::adopt::{deploy_network, setting};
use crate::lab::{Lab, eventually, part};
use crate::support::Ran;

/// Each argument is a list of hosts. The first control plane is `cp1`.
pub fn build(lab: &Lab, planes: &[&str], workers: &[&str], etcd: &[&str]) {
    let words = |words: Vec<String>| words.join(" ");
    let shared = format!(
        "kubernetes=1.33.4 first={} planes='{}' members='{}'\n{}",
        lab.addr("cp1"),
        words(planes.iter().map(|host| lab.addr(host)).collect()),
        words(
            etcd.iter()
                .map(|host| format!("{host}={}", lab.addr(host)))
                .collect()
        ),
        include_str!("kubespray.sh")
    );
    let call = |host: &str, call: &str| {
        lab.sh(
            host,
            &format!("name={host} address={}\n{shared}\n{call}", lab.addr(host)),
        )
    };
    let on_each = |hosts: &[&str], work: &(dyn Fn(&str) + Sync)| {
        std::thread::scope(|all| hosts.iter().for_each(|host| drop(all.spawn(|| work(host)))));
    };

    let versions = [
        ("CONTAINERD", "version"),
        ("RUNC", "runc_version"),
        ("CNI", "cni_plugins_version"),
    ]
    .map(|(name, key)| format!("{name}={}", setting(lab, "[containerd]", key)));
    on_each(&[planes, workers].concat(), &|host| {
        let role = if planes.contains(&host) {
            "control-plane"
        } else {
            "worker"
        };
        let (script, etcd) = (
            emit(include_str!("../bench/prepare-host.sh")),
            setting(lab, "[kubeadm.cluster]", "imageTag"),
        );
        lab.sh(
            host,
            &format!(
                "{script} | ROLE={role} KUBERNETES=1.33.4 ETCD={etcd} {} bash -s",
                versions.join(" ")
            ),
        );
        call(host, "lay_out_node");
    });

    let program = lab.folder.with_extension("etcd");
    let mut tar = Command::new("tar");
    tar.arg("-cf")
        .arg(&program)
        .arg("-C")
        .arg(part("runtime"))
        .arg("usr/bin/etcd");
    Ran::from(tar.output().unwrap()).ok();
    let mut holders = [planes, etcd].concat();
    holders.sort();
    holders.dedup();
    let keys = call(
        "cp1",
        &format!(
            "make_etcd_keys {}; tar -cz /etc/ssl/etcd | base64",
            holders.join(" ")
        ),
    );
    for host in holders {
        lab.sh(host, &format!("echo '{keys}' | base64 -d | tar -xz -C /"));
    }
    on_each(etcd, &|host| {
        lab.unpack(host, &program);
        call(host, "start_etcd");
    });

    call("cp1", "init");
    deploy_network(lab, "10.96.0.1:443");
    on_each(&planes[1..], &|host| drop(call(host, "join_control_plane")));
    on_each(workers, &|host| drop(call(host, "join_worker")));
    lab.sh(
        "cp1",
        "kubectl -n kube-system delete pods -l k8s-app=kube-proxy",
    );
    eventually("the cluster is up", 300, || {
        let ready = "kubectl wait --for=condition=Ready --timeout 5s nodes --all
            kubectl wait --for=condition=Ready --timeout 5s -n kube-system pods --all";
        planes
            .iter()
            .all(|host| lab.try_sh(host, ready).code == Some(0))
    });
}

mod slow {
    use super::build;
    use crate::adopt::{fingerprint, versions};
    use crate::client::{self, Client};
    use crate::lab::Lab;

    const ADOPT: &str = "cluster adopt --target cp1";
    const PLANES: [&str; 3] = ["cp1", "cp2", "cp3"];
    const NODES: [&str; 4] = ["cp1", "cp2", "cp3", "w1"];

    /// The id of etcd's cluster, and those of its members.
    fn etcd_ids(lab: &Lab) -> String {
        lab.sh("cp1", &format!(
            "cd /etc/ssl/etcd/ssl; curl -fsS --cacert ca.pem --cert node-cp1.pem --key node-cp1-key.pem -d '{{}}' \
             https://{}:2379/v3/cluster/member/list | grep -oE '\"(ID|cluster_id)\":\"[0-9]+' | sort", lab.addr("cp1")))
    }

    /// Whose etcd and kubelet run on the host, and which files its runtime and API server have.
    fn layout(lab: &Lab, host: &str) -> String {
        lab.sh(host, "systemctl is-active etcd k8s-certs-renew.timer || true
            pgrep -a kubelet | grep -o -e '--config=[^ ]*'; ls /etc/kubernetes/manifests
            cat /etc/containerd/config.toml /etc/kubernetes/manifests/* /etc/kubernetes/kubelet.conf | sha256sum")
    }

    #[test]
    #[ignore = "needs the lab"]
    fn a_cluster_moves_after_a_failure_and_a_kill_and_a_service_loses_no_request() {
        let lab = Lab::up("kubespray", "--kubernetes 1.33.4 cp1 cp2 cp3 w1 w2");
        build(&lab, &PLANES, &["w1"], &PLANES);
        lab.sh(
            "cp1",
            "kubectl taint nodes --all node-role.kubernetes.io/control-plane- || true",
        );
        client::start_service(&lab);
        let (ids, before) = (etcd_ids(&lab), NODES.map(|host| fingerprint(&lab, host)));
        let service = Client::start(&lab, "cp1", "service", client::SERVICE);

        lab.boot(ADOPT)
            .ok()
            .says("DNS (coredns) keeps running")
            .says("etcd moves into static pods");
        println!("{}", lab.read("cluster.toml"));
        assert!(lab.json(ADOPT).ok().steps().is_empty());
        lab.boot("status --check").ok().says("healthy");
        lab.boot("diagnose").ok();
        lab.boot("cert status").ok().says("apiserver");
        let archive = lab.folder.with_extension("archive");
        let restore = format!("etcd restore {} --yes", archive.display());
        lab.boot(&format!("etcd backup {}", archive.display())).ok();
        lab.boot("plan")
            .ok()
            .says("replace etcd.service")
            .says("move from localhost:6443");
        lab.boot("apply").exits(2).says("--allow upgrade");
        for command in [
            &restore,
            "cert rotate --yes",
            "apply --yes --skip kubespray.etcd",
            "node join --target w2 --dry-run",
        ] {
            lab.boot(command).exits(2).says("has boot's layout");
        }
        assert_eq!(NODES.map(|host| fingerprint(&lab, host)), before);

        let (written, old) = (lab.read("cluster.toml"), layout(&lab, "cp1"));
        let kube_proxy = lab.sh("cp1", "pgrep -x kube-proxy");
        lab.replace("event-ttl = ", "no-such-flag = ");
        lab.boot("apply --yes")
            .exits(1)
            .says("the host has Kubespray's layout again")
            .never_says("failed too");
        assert_eq!(layout(&lab, "cp1"), old);
        // The old one would still be backing off from its API server's outage.
        assert_ne!(lab.sh("cp1", "pgrep -x kube-proxy"), kube_proxy);
        lab.sh("cp1", "ss -Htnp state established | grep kube-proxy");
        assert_eq!(lab.ready_nodes("cp1"), NODES.join(" "));
        lab.write("cluster.toml", &written);

        for step in ["cri.start", "kubespray.etcd"] {
            let mut killed = lab.watch("apply --yes");
            killed.until("backups/safety-");
            killed.until(step);
            killed.kill();
        }
        lab.boot("apply --yes").ok().never_says("stays, since");
        assert_eq!(service.failures(), 0);
        assert_eq!(etcd_ids(&lab), ids);
        for host in NODES {
            let now = layout(&lab, host);
            assert!(
                now.starts_with("inactive\ninactive\n--config=/var/lib/kubelet/config.yaml")
                    && !now.contains("nginx"),
                "{now}"
            );
            lab.sh(host, "grep -x 'maxPods: 77' /var/lib/kubelet/config.yaml; systemctl cat kubelet | grep /run/reserved");
        }
        lab.boot("plan --check").ok();
        lab.boot("status --check").ok();

        lab.sh("cp1", "kubectl create configmap later");
        lab.boot(&restore).ok();
        lab.try_sh("cp1", "kubectl get configmap later")
            .says("NotFound");
        lab.boot("node remove cp3 --yes").ok();
        lab.boot("node join --role control-plane --target w2").ok();
        lab.replace("\"1.33.4\"", "\"1.34.3\"");
        lab.boot("apply --yes").ok();
        assert_eq!(
            versions(&lab),
            "cp1 Ready v1.34.3 cp2 Ready v1.34.3 w1 Ready v1.34.3 w2 Ready v1.34.3"
        );
        lab.assert_pods_connect("cp1", "w1", "w2");
        lab.boot("plan --check").ok();
    }

    #[test]
    #[ignore = "needs the lab"]
    fn etcd_on_its_own_host_stays_and_a_proxy_in_use_does_too() {
        let lab = Lab::up("kubespray-etcd", "--kubernetes 1.33.4 cp1 cp2 w1 etcd");
        build(&lab, &["cp1"], &["w1"], &["etcd"]);
        let etcd = lab.sh("etcd", "pgrep -x etcd");
        lab.sh("w1", "systemd-run bash -c 'for _ in $$(seq 600); do exec 3<>/dev/tcp/127.0.0.1/6443; sleep 2; done'");
        lab.boot(ADOPT).ok().says("etcd is external");
        lab.boot("apply --yes")
            .ok()
            .says("nginx-proxy.yml stays, since it is in use");
        lab.boot("plan --check").ok();
        lab.boot("node join --role control-plane --target cp2").ok();
        lab.boot("cert renew --yes").ok();
        assert_eq!(lab.ready_nodes("cp1"), "cp1 cp2 w1");
        assert_eq!(
            lab.sh("etcd", "pgrep -x etcd; test ! -e /var/lib/boot"),
            etcd
        );
    }
}
