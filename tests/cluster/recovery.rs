//! Failures on a cluster whose settings are not the usual ones.

mod slow {
    use crate::lab::Lab;

    const STAGED: &str = "/usr/local/lib/boot-upgrade/kubeadm";

    #[test]
    #[ignore = "needs the lab"]
    fn a_cluster_with_etcd_on_its_own_disk_recovers() {
        let lab = Lab::up("recovery", "--kubernetes 1.33.4 cp1 cp2");
        lab.set(&format!("vip = \"{}\"", lab.addr("vip")));
        lab.replace("local = {", "local = { dataDir = \"/srv/etcd\",");
        lab.sh(
            "cp1",
            "mkdir /srv/etcd; mount -t tmpfs -o size=2g,mode=700 etcd /srv/etcd",
        );
        a_failed_init_is_taken_up(&lab);
        a_refused_control_plane_does_not_stay_listed(&lab);
        a_restore_leaves_no_disk_full(&lab);

        lab.replace("\"1.33.4\"", "\"1.34.3\"");
        lab.boot("apply --only upgrade.stage").ok();
        lab.sh("cp1", &format!("test -x {STAGED}"));
        no_setting_holds_up_a_renewal(&lab);
        lab.boot("cluster reset --yes").ok();
        lab.sh("cp1", &format!("test ! -e {STAGED}"));
    }

    fn a_failed_init_is_taken_up(lab: &Lab) {
        let flag = "[kubeadm.cluster.apiServer.extraArgs]\nno-such-flag = \"1\"\n\
                    [kubeadm.init.timeouts]\ncontrolPlaneComponentHealthCheck = \"15s\"";
        lab.append(flag);
        lab.boot("node bootstrap --target cp1").exits(1);
        lab.sh("cp1", "test -d /srv/etcd/member");
        lab.replace(flag, "");
        lab.boot("node bootstrap --target cp1").ok();
    }

    fn a_refused_control_plane_does_not_stay_listed(lab: &Lab) {
        lab.sh("cp2", "mkdir -p /var/lib/rancher/k3s");
        lab.boot("node join --role control-plane --target cp2")
            .exits(1)
            .says("k3s");
        assert!(!lab.read("cluster.toml").contains("cp2"));
    }

    fn a_restore_leaves_no_disk_full(lab: &Lab) {
        let file = lab.folder.join("backup.tar");
        let restore = format!("etcd restore {} --yes", file.display());
        lab.boot(&format!("etcd backup {}", file.display())).ok();
        // Room for the snapshot, but not for a member's data.
        let used = "$(df -m --output=used /srv/etcd | tail -n 1)";
        lab.sh(
            "cp1",
            &format!("mount -o remount,size=$(({used} + 20))m /srv/etcd"),
        );
        lab.boot(&restore).exits(1).says("no space left");
        lab.sh(
            "cp1",
            "test ! -e /srv/etcd/boot-restore; kubectl create configmap later
            mount -o remount,size=2g /srv/etcd",
        );
        lab.boot(&restore).ok();
        let later = "kubectl get configmap later --ignore-not-found";
        assert_eq!(lab.sh("cp1", later), "");
    }

    fn no_setting_holds_up_a_renewal(lab: &Lab) {
        let settings = lab.read("cluster.toml");
        lab.replace("\"1.34.3\"", "\"1.34\"");
        lab.replace("[network]", "[network]\npods = \"10.50.0.0/16\"");
        lab.append("[[files]]\npath = '/root/a'\nfrom = { env = 'BOOT_TEST_UNSET' }");
        lab.lab("stop mirror");
        let certificate = || lab.sh("cp1", "cat /etc/kubernetes/pki/apiserver.crt");
        let before = certificate();
        lab.boot("cert renew --allow restart").ok();
        assert_ne!(certificate(), before);
        lab.write("cluster.toml", &settings);
    }
}
