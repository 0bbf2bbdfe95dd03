//! Renewing certificates, before and after they expire.

mod slow {
    use crate::lab::{Lab, eventually};

    const SHORT: &str = "certificateValidityPeriod = \"2m\"\n\
        controllerManager = { extraArgs = { cluster-signing-duration = \"2m\" } }";

    fn days_left(lab: &Lab, host: &str, file: &str) -> i64 {
        let all = lab.json("cert status").ok().events("certificate");
        let found = all.iter().find(|row| {
            row["host"].as_str().unwrap_or("folder") == host
                && row["file"].as_str().unwrap().ends_with(file)
        });
        found.expect(file)["days_left"].as_i64().unwrap()
    }

    #[test]
    #[ignore = "needs the lab"]
    fn an_expired_cluster_is_rescued() {
        let lab = Lab::up("certificates", "cp1 w1");
        lab.list("cp1 w1");
        lab.replace("[kubeadm.cluster]", &format!("[kubeadm.cluster]\n{SHORT}"));
        lab.boot("apply").ok();
        lab.boot("plan --check").exits(3).says("renew kubeadm's");
        // A running kubelet would renew its own.
        lab.sh("w1", "systemctl stop kubelet");
        eventually("the certificates expire", 300, || {
            std::thread::sleep(std::time::Duration::from_secs(5));
            days_left(&lab, "w1", "kubelet-client-current.pem") < 0
        });
        assert_ne!(lab.try_sh("cp1", "kubectl get nodes").code, Some(0));
        lab.boot("cert status").ok().says("expired");

        lab.replace(SHORT, "");
        let settings = lab.read("cluster.toml");
        lab.append("[[files]]\npath = '/root/ca'\nfrom = { config_map = 'default/kube-root-ca.crt', key = 'ca.crt' }");
        lab.boot("cert renew").exits(1).says("--yes");
        lab.boot("cert renew --allow restart").ok();
        lab.sh("cp1", "test ! -e /root/ca");
        lab.write("cluster.toml", &settings);
        for (host, file) in [
            ("cp1", "apiserver.crt"),
            ("cp1", "etcd/peer.crt"),
            ("w1", "kubelet-client-current.pem"),
            ("folder", "admin.conf"),
        ] {
            assert!(days_left(&lab, host, file) > 300, "{host} {file}");
        }
        eventually("the nodes are Ready", 120, || {
            lab.ready_nodes("cp1") == "cp1 w1"
        });
        lab.assert_pods_connect("cp1", "w1", "w1");

        let serving = || lab.sh("w1", "cat /var/lib/kubelet/pki/kubelet.crt");
        let before = serving();
        lab.boot("cert renew --limit w1 --yes").ok();
        assert_ne!(serving(), before);
        lab.boot("plan").ok().never_says("certificates.re");
    }
}
