//! `boot cluster adopt`, on clusters that none of boot's code has built.

mod slow {
    use std::process::Command;

    use boot::shell::emit;

    use crate::client::{self, Client};
    use crate::lab::{Lab, eventually};
    use crate::support::Ran;

    const ADOPT: &str = "cluster adopt --target cp1";
    const MANIFEST: &str = "/etc/kubernetes/manifests/kube-apiserver.yaml";

    /// The processes that a restart would replace, and the files that adoption must leave alone.
    fn fingerprint(lab: &Lab, host: &str) -> String {
        lab.sh(host, "pgrep -x 'kubelet|containerd|etcd|kube-apiserver|kube-proxy|coredns' | xargs
            find /etc /usr/local /opt /var/lib/kubelet/*.* -xdev -type f -printf '%p %T@\\n' | sort | sha256sum")
    }

    fn versions(lab: &Lab) -> String {
        lab.sh(
            "cp1",
            "kubectl get nodes --no-headers | awk '{ print $1, $2, $5 }' | xargs",
        )
    }

    /// The pod network is the user's own from here on.
    fn forget_add_ons(lab: &Lab) {
        std::fs::remove_dir_all(lab.folder.join("addons")).unwrap();
    }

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
        let mut script = Command::new(concat!(
            env!("CARGO_MANIFEST_DIR"),
            "/tests/bench/baseline.sh"
        ));
        Ran::from(
            script
                .arg(&lab.folder)
                .args(["cp1", "w1"])
                .output()
                .unwrap(),
        )
        .ok();
        forget_add_ons(&lab);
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

    /// The value in quotes after `key` in `cluster.toml`'s table `table`.
    fn setting(lab: &Lab, table: &str, key: &str) -> String {
        let text = lab.read("cluster.toml");
        let after = text.split_once(table).unwrap().1.split_once(key).unwrap().1;
        after.split('"').nth(1).unwrap().to_owned()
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
        let network = std::fs::read_dir(lab.folder.join("addons/lab-network")).unwrap();
        for file in network
            .map(|entry| entry.unwrap().path())
            .filter(|path| path.extension().unwrap() == "yaml")
        {
            let fill = format!(
                "s|{{{{ cluster.endpoint }}}}|{address}:6443|; s|{{% for subnet.*endfor %}}|10.244.0.0/16|"
            );
            let text = emit(std::fs::read_to_string(file).unwrap());
            lab.sh(
                "cp1",
                &format!("{text} | sed '{fill}' | kubectl apply -f -"),
            );
        }
        forget_add_ons(&lab);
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
