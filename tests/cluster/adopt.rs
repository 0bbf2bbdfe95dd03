//! `boot cluster adopt`, on clusters that none of boot's code has built.

use std::process::Command;

use boot::shell::emit;

use crate::lab::Lab;
use crate::support::Ran;

/// The processes that a restart would replace, and the files that adoption must leave alone.
pub fn fingerprint(lab: &Lab, host: &str) -> String {
    lab.sh(host, "pgrep -x 'kubelet|containerd|etcd|kube-apiserver|kube-proxy|coredns' | xargs
            find /etc /usr/local /opt /var/lib/kubelet/*.* -xdev -type f -printf '%p %T@\\n' | sort | sha256sum")
}

pub fn versions(lab: &Lab) -> String {
    lab.sh(
        "cp1",
        "kubectl get nodes --no-headers | awk '{ print $1, $2, $5 }' | xargs",
    )
}

/// The pod network is the user's own from here on.
pub fn forget_add_ons(lab: &Lab) {
    std::fs::remove_dir_all(lab.folder.join("addons")).unwrap();
}

/// The value in quotes after `key` in `cluster.toml`'s table `table`.
pub fn setting(lab: &Lab, table: &str, key: &str) -> String {
    let text = lab.read("cluster.toml");
    let after = text.split_once(table).unwrap().1.split_once(key).unwrap().1;
    after.split('"').nth(1).unwrap().to_owned()
}

/// Applies the lab's pod network as a user would, without boot.
pub fn deploy_network(lab: &Lab, endpoint: &str) {
    let network = std::fs::read_dir(lab.folder.join("addons/lab-network")).unwrap();
    for file in network
        .map(|entry| entry.unwrap().path())
        .filter(|path| path.extension().unwrap() == "yaml")
    {
        let fill = format!(
            "s|{{{{ cluster.endpoint }}}}|{endpoint}|; s|{{% for subnet.*endfor %}}|10.244.0.0/16|"
        );
        let text = emit(std::fs::read_to_string(file).unwrap());
        lab.sh(
            "cp1",
            &format!("{text} | sed '{fill}' | kubectl apply -f -"),
        );
    }
    forget_add_ons(lab);
}

/// `hosts` are the script's arguments: the control planes, and then the workers.
pub fn build_by_script(lab: &Lab, hosts: &[&str]) {
    let mut script = Command::new(concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/tests/bench/baseline.sh"
    ));
    Ran::from(script.arg(&lab.folder).args(hosts).output().unwrap()).ok();
    forget_add_ons(lab);
}

mod slow {
    use std::process::Command;

    use super::{build_by_script, deploy_network, fingerprint, forget_add_ons, setting, versions};
    use crate::client::{self, Client};
    use crate::lab::{Lab, eventually, part};
    use crate::support::Ran;

    const ADOPT: &str = "cluster adopt --target cp1";
    const MANIFEST: &str = "/etc/kubernetes/manifests/kube-apiserver.yaml";

    const BRIDGE: &str = r#"[[files]]
path = "/etc/cni/net.d/10-bridge.conflist"
content = """
{"cniVersion": "1.0.0", "name": "own", "plugins": [{"type": "bridge", "isDefaultGateway": true, "ipMasq": true,
 "ipam": {"type": "host-local", "subnet": "10.250.0.0/24"}}]}
""""#;
    const WITH_CRI: &str = r#"[[files]]
path = "/etc/containerd/config.toml"
restart = ["containerd"]
content = """
version = 2
[plugins."io.containerd.grpc.v1.cri"]
restrict_oom_score_adj = true
sandbox_image = "registry.k8s.io/pause:3.10.1"
cni.bin_dir = "/opt/cni/bin"
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
runtime_type = "io.containerd.runc.v2"
options = { SystemdCgroup = true }
""""#;

    fn add_an_audit_policy_by_hand(lab: &Lab) {
        lab.sh("cp1", &format!(
            r#"mkdir /etc/kubernetes/audit
            printf '%s\n' 'apiVersion: audit.k8s.io/v1' 'kind: Policy' 'rules: [{{level: None}}]' >/etc/kubernetes/audit/policy.yaml
            sed -e '/^    - kube-apiserver$/a\    - --audit-policy-file=/etc/kubernetes/audit/policy.yaml' \
                -e '/^    volumeMounts:$/a\    - {{name: audit, mountPath: /etc/kubernetes/audit, readOnly: true}}' \
                -e '/^  volumes:$/a\  - {{name: audit, hostPath: {{path: /etc/kubernetes/audit}}}}' {MANIFEST} >/root/edited
            mv /root/edited {MANIFEST}"#
        ));
        eventually("the API server has the flag", 180, || {
            let ready = "pgrep -f '[a]udit-policy-file' && kubectl get --raw /readyz";
            lab.try_sh("cp1", ready).code == Some(0)
        });
    }

    #[test]
    #[ignore = "needs the lab"]
    fn a_scripts_cluster_is_adopted_grown_upgraded_and_shrunk() {
        let lab = Lab::up("adopt", "--kubernetes 1.33.4 cp1 w1 w2");
        build_by_script(&lab, &["cp1", "w1"]);
        add_an_audit_policy_by_hand(&lab);
        lab.sh(
            "cp1",
            "kubectl label node w1 rack=a; kubectl taint node w1 spot=yes:PreferNoSchedule",
        );
        lab.sh(
            "w1",
            "echo 'maxPods: 77' >>/var/lib/kubelet/config.yaml; systemctl restart kubelet",
        );
        client::start_service(&lab);

        let blank = lab.read("cluster.toml");
        lab.list("cp1");
        lab.boot("status")
            .says("boot cluster adopt")
            .never_says("API: down");
        lab.boot("apply").exits(1).says("boot cluster adopt");
        lab.write("cluster.toml", &blank);
        lab.boot("cluster adopt --target w1")
            .exits(2)
            .says("not a control plane");
        lab.sh("cp1", "mv /etc/kubernetes/pki/ca.key /root");
        lab.sh(
            "w1",
            "systemctl stop ssh.socket ssh 2>/dev/null || systemctl stop ssh",
        );
        lab.boot(ADOPT)
            .exits(1)
            .says("ca.key")
            .says("w1: it does not answer");
        lab.sh("cp1", "mv /root/ca.key /etc/kubernetes/pki");
        lab.sh("w1", "systemctl start ssh");

        let before = ["cp1", "w1"].map(|host| fingerprint(&lab, host));
        let service = Client::start(&lab, "cp1", "service", client::SERVICE);
        lab.boot(&format!("{ADOPT} --dry-run"))
            .ok()
            .says("audit-policy-file");
        lab.sh("cp1", "test ! -e /var/lib/boot");
        assert_eq!(lab.read("cluster.toml"), blank);
        lab.boot(ADOPT).ok().says("kubelet_ca = true");
        let written = lab.read("cluster.toml");
        println!("{written}");
        for setting in [
            "maxPods = 77",
            "rack = \"a\"",
            "spot=yes:PreferNoSchedule",
            "files/etc/kubernetes/audit/policy.yaml",
        ] {
            assert!(written.contains(setting), "{setting}");
        }
        lab.boot("plan --check").ok();
        assert!(lab.json("apply").ok().steps().is_empty());
        assert!(lab.json(ADOPT).ok().steps().is_empty());
        assert_eq!(lab.read("cluster.toml"), written);
        assert_eq!(["cp1", "w1"].map(|host| fingerprint(&lab, host)), before);
        assert_eq!(service.failures(), 0);

        lab.boot("node join --target w2").ok();
        lab.replace("maxPods = 77", "maxPods = 78");
        lab.boot("apply --allow restart").ok();
        lab.boot("node reboot --limit w1 --yes").ok();
        lab.boot("cert renew --yes").ok();
        lab.boot("plan --check").ok();
        lab.replace("\"1.33.4\"", "\"1.34.3\"");
        lab.boot("apply --yes").ok();
        assert_eq!(
            versions(&lab),
            "cp1 Ready v1.34.3 w1 Ready v1.34.3 w2 Ready v1.34.3"
        );
        lab.sh("cp1", &format!("grep audit-policy-file {MANIFEST}"));
        lab.sh("w1", "grep -x 'maxPods: 78' /var/lib/kubelet/config.yaml");
        lab.boot("plan --check").ok();
        lab.boot("node remove w1 --yes")
            .ok()
            .says("when it was adopted");
        assert_eq!(lab.ready_nodes("cp1"), "cp1 w2");

        let archive = lab.folder.join("backups/own.tar.gz");
        lab.boot(&format!("etcd backup {}", archive.display())).ok();
        lab.sh("cp1", "kubectl create configmap later");
        lab.boot(&format!("etcd restore {} --yes", archive.display()))
            .ok();
        lab.try_sh("cp1", "kubectl get configmap later")
            .says("NotFound");
    }

    #[test]
    #[ignore = "needs the lab"]
    fn three_control_planes_behind_a_balancer_are_adopted_and_one_is_replaced() {
        const PLANES: [&str; 3] = ["cp1", "cp2", "cp3"];
        let lab = Lab::up("adopt-three", "--kubernetes 1.33.4 cp1 cp2 cp3 cp4");
        build_by_script(&lab, &["cp1,cp2,cp3"]);
        let endpoint = format!("{}:6443", lab.addr("vip"));
        let before = PLANES.map(|host| fingerprint(&lab, host));
        let api = Client::start(&lab, "cp4", "api", &format!("https://{endpoint}/livez"));
        lab.boot("cluster adopt --target cp2").ok();
        assert!(
            lab.read("cluster.toml")
                .contains(&format!("endpoint = \"{endpoint}\""))
        );
        lab.boot("plan --check").ok();
        assert!(lab.json("apply").ok().steps().is_empty());
        assert_eq!(PLANES.map(|host| fingerprint(&lab, host)), before);
        assert_eq!(api.failures(), 0);

        lab.boot("node remove cp3 --yes").ok();
        lab.boot("node join --role control-plane --target cp4").ok();
        lab.replace("\"1.33.4\"", "\"1.34.3\"");
        lab.boot("apply --yes").ok();
        assert_eq!(
            versions(&lab),
            "cp1 Ready v1.34.3 cp2 Ready v1.34.3 cp4 Ready v1.34.3"
        );
        // The balancer is the user's own, and boot has left it running.
        lab.sh("cp1", "systemctl is-active keepalived");
        lab.boot("plan --check").ok();
    }

    #[test]
    #[ignore = "needs the lab"]
    fn a_new_cluster_uses_an_external_etcd_and_moves_off_dockers_containerd() {
        let lab = Lab::up("adopt-docker", "cp1 etcd");
        let address = lab.addr("etcd");
        let programs = lab.folder.join("etcd.tar");
        let mut tar = Command::new("tar");
        tar.arg("-cf")
            .arg(&programs)
            .arg("-C")
            .arg(part("runtime"))
            .arg("usr/bin/etcd");
        Ran::from(tar.output().unwrap()).ok();
        lab.unpack("etcd", &programs);
        lab.sh(
            "etcd",
            &format!("address={address}\n{}", include_str!("adopt_etcd.sh")),
        );
        lab.list("cp1");
        for name in ["ca.crt", "client.crt", "client.key"] {
            lab.write(name, &lab.sh("etcd", &format!("cat /root/{name}")));
            lab.append(&format!(
                "[[files]]\npath = '/etc/own-etcd/{name}'\nfrom = {{ file = '{name}' }}"
            ));
        }
        let local = lab.read("cluster.toml");
        lab.replace(
            local.lines().find(|line| line.starts_with("etcd = ")).unwrap(),
            &format!(
                "etcd.external = {{ endpoints = ['https://{address}:2379'], caFile = '/etc/own-etcd/ca.crt', \
                 certFile = '/etc/own-etcd/client.crt', keyFile = '/etc/own-etcd/client.key' }}"
            ),
        );
        // This pod network hands out addresses without Kubernetes' help.
        forget_add_ons(&lab);
        lab.replace("[network]", "[network]\npods = 'none'");
        lab.set("schedule_on_control_plane = true");
        lab.append(BRIDGE);

        lab.install("cp1", "docker.io iptables");
        lab.sh("cp1", "echo 'disabled_plugins = [\"cri\"]' >/etc/containerd/config.toml; systemctl restart containerd");
        lab.boot("apply").exits(1).says("[DockerInstalled]");
        lab.set("runtime = 'external'");
        lab.append(WITH_CRI);
        lab.boot("apply").ok();
        client::start_service(&lab);
        // Docker drops forwarded traffic, and this pod network makes no rule for its own.
        lab.sh("cp1", "iptables -I DOCKER-USER -j ACCEPT");
        lab.boot("apply").ok().says("network.verify");
        let archive = lab.folder.join("own.tar.gz");
        lab.boot(&format!("etcd backup {}", archive.display())).ok();

        lab.sh("cp1", "kubectl delete pdb keep-web");
        lab.replace("runtime = 'external'", "");
        lab.replace(WITH_CRI, "");
        let pulls = || lab.sh("mirror", "grep -c '/v2/.*/blobs/' /var/log/mirror.log");
        let before = pulls();
        lab.boot("apply --yes")
            .ok()
            .says("Docker will use boot's containerd");
        assert_eq!(
            lab.sh(
                "cp1",
                "readlink /proc/$(systemctl show -p MainPID --value containerd)/exe"
            ),
            "/usr/local/bin/containerd"
        );
        lab.sh(
            "cp1",
            "kubectl rollout status deployment web --timeout 120s",
        );
        lab.sh(
            "cp1",
            "curl -fsm 10 --unix-socket /run/docker.sock http://docker/info",
        );
        assert_eq!(pulls(), before, "the images stay");
        lab.boot("plan --check").ok();
    }

    #[test]
    #[ignore = "needs the lab"]
    fn packages_and_their_containerd_give_way_and_etcd_stays_external() {
        let lab = Lab::up("adopt-packages", "--kubernetes 1.33.4 cp1 w1");
        let (address, cni) = (
            lab.addr("cp1"),
            setting(&lab, "[containerd]", "cni_plugins_version"),
        );
        let etcd = setting(&lab, "[kubeadm.cluster]", "imageTag");
        let variables = format!("kubernetes=1.33.4 cni={cni} etcd={etcd} address={address}");
        lab.sh("cp1", &format!("{variables}\n{}", include_str!("adopt.sh")));
        deploy_network(&lab, &format!("{address}:6443"));
        client::start_service(&lab);

        let before = fingerprint(&lab, "cp1");
        let service = Client::start(&lab, "cp1", "service", client::SERVICE);
        lab.boot(ADOPT)
            .ok()
            .says("/usr/bin/kubelet")
            .says("etcd is external");
        println!("{}", lab.read("cluster.toml"));
        lab.boot("plan --check").ok();
        assert_eq!(fingerprint(&lab, "cp1"), before);
        assert_eq!(service.failures(), 0);
        let archive = lab.folder.join("backups/own.tar.gz");
        std::fs::create_dir_all(lab.folder.join("backups")).unwrap();
        lab.boot(&format!("etcd backup {}", archive.display())).ok();
        lab.boot(&format!("etcd restore {} --yes", archive.display()))
            .exits(2)
            .says("does not run on its control planes");

        lab.boot("node join --target w1").ok();
        lab.replace("runtime = \"any\"", "runtime = \"containerd\"");
        lab.boot("apply --yes").exits(1).says("[RuntimeRegistries]");
        lab.append("[registries.'elsewhere.lab.test']\nmirrors = ['https://registry.lab.test']");
        lab.replace("\"1.33.4\"", "\"1.34.3\"");
        lab.boot("apply --yes").ok().says("backups/safety-");
        lab.sh(
            "cp1",
            "dpkg -i /root/*.deb; systemctl daemon-reload; systemctl restart kubelet; sleep 2",
        );
        let programs = "for unit in kubelet containerd; do readlink /proc/$(systemctl show -p MainPID --value $unit)/exe; done";
        assert_eq!(
            lab.sh("cp1", programs),
            "/usr/local/bin/kubelet\n/usr/local/bin/containerd"
        );
        lab.sh(
            "cp1",
            "ctr -n k8s.io images list -q | grep kube-apiserver:v1.33.4",
        );
        eventually("both nodes are upgraded", 90, || {
            versions(&lab) == "cp1 Ready v1.34.3 w1 Ready v1.34.3"
        });
        lab.boot("plan --check").ok();
        lab.boot("node remove w1 --yes").ok();
    }
}
