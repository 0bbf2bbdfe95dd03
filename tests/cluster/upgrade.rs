//! Upgrades from 1.33 to 1.34.

mod slow {
    use crate::client::{self, Client};
    use crate::lab::{Lab, eventually};

    fn nodes(lab: &Lab) -> String {
        let list = "kubectl get nodes --no-headers | awk '{ print $1, $2, $5 }'";
        lab.sh("cp1", list).replace('\n', "; ")
    }

    /// The lab has no image of kured, so its pods only sleep; its lock is on the DaemonSet.
    const IDLE_KURED: &str = r#"
target: {kind: DaemonSet, name: kured}
patch:
  - {op: replace, path: /spec/template/spec/containers/0/image, value: "registry.lab.test/busybox:lab"}
  - {op: replace, path: /spec/template/spec/containers/0/command, value: [sh, -c, "trap exit TERM; sleep 9000 & wait"]}
"#;
    const KURED: &str = "-n kube-system daemonset kured";
    const LOCK: &str = "weave.works/kured-node-lock";

    fn kured_is_paused(lab: &Lab) -> bool {
        let annotations = format!("kubectl get {KURED} -o jsonpath={{.metadata.annotations}}");
        lab.sh("cp1", &annotations).contains(LOCK)
    }

    /// Runs an upgrade whose drain fails, and asks for an update in the middle of it.
    fn updates_wait_for_a_failed_upgrade(lab: &Lab) {
        let update = || lab.sh("w1", "systemctl show -p SubState --value apt-daily-upgrade");
        let mut run = lab.watch("apply --yes");
        run.until("node.drain");
        assert!(kured_is_paused(lab));
        lab.sh(
            "w1",
            "systemctl start --no-block apt-daily-upgrade; sleep 5",
        );
        assert_eq!(update(), "start-pre");
        run.finish()
            .exits(1)
            .says("is held by the disruption budget default/keep-web");
        assert!(!kured_is_paused(lab));
        eventually("the update has run", 120, || update() == "dead");
        lab.sh("w1", "grep 'Starting unattended upgrades' /var/log/unattended-upgrades/unattended-upgrades.log");
    }

    #[test]
    #[ignore = "needs the lab"]
    fn refusals_budgets_and_cordons_are_kept() {
        let lab = Lab::up("upgrade", "--kubernetes 1.33.4 cp1 w1");
        lab.list("cp1 w1");
        lab.set("os_updates = true");
        for host in ["cp1", "w1"] {
            lab.sh(host, "systemctl unmask apt-daily.timer apt-daily-upgrade.timer; systemctl disable apt-daily-upgrade.timer");
        }
        lab.write("addons/kured/patches/idle.yaml", IDLE_KURED);
        lab.boot("apply").ok();
        lab.sh(
            "w1",
            "systemctl is-active apt-daily.timer apt-daily-upgrade.timer",
        );
        client::start_service(&lab);
        lab.replace("\"1.33.4\"", "\"1.35.0\"");
        lab.boot("apply --yes").exits(2).says("1.34, then 1.35");
        lab.replace("\"1.35.0\"", "\"1.34.3\"");
        lab.boot("plan --check")
            .exits(3)
            .says("from 1.33.4 to 1.34.3");
        lab.boot("apply --allow restart")
            .exits(2)
            .says("--allow upgrade");
        lab.boot("apply --yes --limit w1").exits(2).says("go first");
        lab.boot("apply --yes --skip node.drain")
            .exits(2)
            .says("node.drain");
        lab.sh("w1", "systemctl stop kubelet");
        eventually("w1 is not Ready", 120, || lab.ready_nodes("cp1") == "cp1");
        lab.boot("apply --yes").exits(1).says("w1 is not Ready");
        lab.sh(
            "w1",
            "test ! -e /usr/local/lib/boot-upgrade; systemctl start kubelet",
        );
        eventually("w1 is Ready", 120, || lab.ready_nodes("cp1") == "cp1 w1");

        lab.sh(
            "cp1",
            &format!(r#"kubectl annotate {KURED} '{LOCK}={{"nodeID":"w1"}}'"#),
        );
        lab.boot("apply --yes").exits(1).says("lock is held by w1");
        let gone = format!(r#"'{LOCK}={{"nodeID":"gone"}}'"#);
        lab.sh(
            "cp1",
            &format!("kubectl annotate --overwrite {KURED} {gone}"),
        );

        lab.boot("apply --allow upgrade --limit cp1")
            .ok()
            .says("backups/safety-");
        assert!(kured_is_paused(&lab));
        lab.sh("cp1", &format!("kubectl annotate {KURED} {LOCK}-"));
        // The only worker cannot give up both replicas.
        lab.set("drain_timeout = \"20s\"");
        updates_wait_for_a_failed_upgrade(&lab);
        assert_eq!(nodes(&lab), "cp1 Ready v1.34.3; w1 Ready v1.33.4");

        lab.replace("\"20s\"", "\"5m\"");
        lab.sh("cp1", "kubectl delete pdb keep-web; kubectl cordon w1");
        lab.boot("apply --yes").ok();
        assert_eq!(
            nodes(&lab),
            "cp1 Ready v1.34.3; w1 Ready,SchedulingDisabled v1.34.3"
        );
        lab.sh("cp1", "kubectl uncordon w1");
        lab.boot("plan --check").ok();

        // The lab serves one containerd, so the host is told that it has an older one.
        lab.sh(
            "w1",
            "sed -i 's/^[^ ]*/2.0.0/' /var/lib/boot/installed/containerd",
        );
        lab.boot("apply").exits(2).says("--allow upgrade");
        let steps = lab.json("apply --yes").ok().steps();
        let expected =
            "upgrade.stage os-update.pause node.drain cri.install cri.start node.uncordon";
        assert_eq!(steps.join(" ").replace("w1 ", ""), expected);
        lab.assert_pods_connect("cp1", "w1", "w1");

        lab.replace(
            "target = \"w1\"",
            "target = \"w1\"\nkubelet = { maxPods = 55 }",
        );
        lab.boot("apply --allow restart").ok().says("paused kured");

        lab.replace("os_updates = true", "");
        std::fs::remove_dir_all(lab.folder.join("addons/kured")).unwrap();
        lab.boot("apply").ok();
        lab.sh("w1", "test ! -e /etc/apt/apt.conf.d/99boot-updates; ! systemctl is-active apt-daily-upgrade.timer");
        assert_ne!(
            lab.try_sh("cp1", &format!("kubectl get {KURED}")).code,
            Some(0)
        );
        lab.boot("plan --check").ok();
    }

    #[test]
    #[ignore = "needs the lab"]
    fn a_service_loses_no_request_and_a_killed_run_resumes() {
        let lab = Lab::up("upgrade-ha", "--kubernetes 1.33.4 cp1 cp2 cp3 w1 w2");
        let vip = lab.addr("vip");
        lab.set(&format!("vip = \"{vip}\""));
        lab.list("cp1 cp2 cp3 w1 w2");
        lab.boot("apply").ok();
        client::start_service(&lab);
        let api = Client::start(&lab, "cp3", "api", &format!("https://{vip}:6443/version"));
        let service = Client::start(&lab, "cp3", "service", client::SERVICE);

        lab.replace("\"1.33.4\"", "\"1.34.3\"");
        let mut first = lab.spawn("apply --yes -q");
        eventually("cp2 is being upgraded", 1200, || {
            assert!(first.try_wait().unwrap().is_none(), "boot ended early");
            std::thread::sleep(std::time::Duration::from_secs(2));
            let new = "grep -q v1.34.3 /etc/kubernetes/manifests/kube-apiserver.yaml";
            lab.try_sh("cp2", new).code == Some(0)
        });
        first.kill().unwrap();
        first.wait().unwrap();
        let started = lab.json("apply --yes").ok().events("step-started");
        let disrupting = ["kubeadm.upgrade", "node.drain", "node.uncordon"];
        let mut order: Vec<&str> = (started.iter())
            .filter(|event| disrupting.iter().any(|step| event["step"] == *step))
            .map(|event| event["host"].as_str().unwrap())
            .collect();
        order.dedup();
        assert_eq!(order, ["cp2", "cp3", "w1", "w2"]);

        api.failures();
        assert_eq!(service.failures(), 0);
        let upgraded = ["cp1", "cp2", "cp3", "w1", "w2"].map(|n| format!("{n} Ready v1.34.3"));
        assert_eq!(nodes(&lab), upgraded.join("; "));
        lab.boot("plan --check").ok();
    }
}
