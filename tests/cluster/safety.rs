//! Mistakes and bad luck that must not take a cluster down.

mod slow {
    use std::path::Path;
    use std::process::Command;

    use crate::lab::{Lab, eventually};
    use crate::support::{Ran, command};

    fn boot_in(folder: &Path, arguments: &str) -> Ran {
        command(folder, arguments).output().unwrap().into()
    }

    #[test]
    #[ignore = "needs the lab"]
    fn changes_are_paced_and_a_stale_folder_does_no_harm() {
        let lab = Lab::up("safety", "cp1 w1 w2");
        lab.list("cp1 w1 w2");
        lab.boot("apply").ok();
        a_bad_runtime_setting_reaches_one_host_and_is_undone(&lab);
        a_step_after_the_drain_runs_on_a_drained_node(&lab);
        two_runs_share_max_unavailable(&lab);
        a_step_that_breaks_the_kubelet_reaches_one_host(&lab);
        a_stale_folder_asks(&lab);
        a_control_plane_that_has_just_started_is_not_taken_for_empty(&lab);
    }

    fn a_bad_runtime_setting_reaches_one_host_and_is_undone(lab: &Lab) {
        let started = "systemctl show -p InvocationID --value containerd";
        let workers = || ["w1", "w2"].map(|host| lab.sh(host, started));
        let (before, bad) = (workers(), "[containerd.config.debug]\nlevel = \"verbose\"");
        lab.append(bad);
        lab.boot("apply")
            .exits(1)
            .says("containerd is healthy again");
        assert_eq!(workers(), before);
        lab.sh(
            "cp1",
            "ctr version; ! grep verbose /etc/containerd/config.toml",
        );
        lab.replace(bad, "");
        lab.boot("plan --check").ok();
    }

    fn own_step(lab: &Lab, mark: &str, seconds: u32) {
        let step = format!(
            "[[steps]]\nname = 'site.firmware'\nafter = 'node.drain'\nroles = ['worker']
            check = 'test -e /root/{mark}'\ncommand = 'sleep {seconds}; touch /root/{mark}'"
        );
        lab.write("playbooks/site.toml", &step);
    }

    fn a_step_after_the_drain_runs_on_a_drained_node(lab: &Lab) {
        own_step(lab, "first", 1);
        lab.boot("apply").exits(2).says("--allow upgrade");
        let started = lab.json("apply --yes").ok().events("step-started");
        let each = started
            .iter()
            .map(|event| format!("{} {}", event["host"], event["step"]));
        assert_eq!(
            Vec::from_iter(each).join(", ").replace('"', ""),
            "w1 node.drain, w1 site.firmware, w1 node.uncordon, \
             w2 node.drain, w2 site.firmware, w2 node.uncordon"
        );
    }

    fn two_runs_share_max_unavailable(lab: &Lab) {
        own_step(lab, "second", 8);
        let mut runs =
            ["w1", "w2"].map(|host| lab.spawn(&format!("apply --yes -q --limit {host}")));
        eventually("both runs have ended", 400, || {
            let cordoned = lab
                .sh("cp1", "kubectl get nodes")
                .matches("SchedulingDisabled")
                .count();
            assert!(cordoned <= 1);
            runs.iter_mut().all(|run| run.try_wait().unwrap().is_some())
        });
        for run in runs {
            Ran::from(run.wait_with_output().unwrap()).ok();
        }
        lab.boot("plan --check").ok();
    }

    fn a_step_that_breaks_the_kubelet_reaches_one_host(lab: &Lab) {
        let step = "[[steps]]\nname = 'site.flag'\nafter = 'files.upload'\nroles = ['worker']
            impact = 'restart'\ncheck = 'test -e /etc/default/kubelet'
            command = 'echo KUBELET_EXTRA_ARGS=--typo >/etc/default/kubelet; systemctl restart kubelet'";
        lab.write("playbooks/site.toml", step);
        lab.boot("apply --allow restart")
            .exits(1)
            .says("kubelet did not stay up");
        lab.sh("w2", "test ! -e /etc/default/kubelet");
        lab.sh("w1", "rm /etc/default/kubelet; systemctl restart kubelet");
        std::fs::remove_file(lab.folder.join("playbooks/site.toml")).unwrap();
    }

    fn a_stale_folder_asks(lab: &Lab) {
        let stale = tempfile::tempdir().unwrap();
        let mut copy = Command::new("cp");
        copy.arg("-aT").args([&lab.folder, stale.path()]);
        assert!(copy.status().unwrap().success());
        let map = "{apiVersion: v1, kind: ConfigMap, metadata: {name: team, namespace: default}}";
        lab.write("addons/team/map.yaml", map);
        lab.boot("apply").ok();
        lab.boot("node remove w2 --yes").ok();

        let stale_apply = |flags: &str| boot_in(stale.path(), &format!("apply {flags}"));
        stale_apply("").exits(2).says("--allow prune");
        stale_apply("--allow prune").exits(2).says("--allow rejoin");
        lab.sh("cp1", "kubectl get configmap team");
        assert_eq!(lab.ready_nodes("cp1"), "cp1 w1");

        // The folder that made the changes may take them back, unless it is set to ask.
        std::fs::remove_dir_all(lab.folder.join("addons/team")).unwrap();
        lab.set("prune = 'ask'");
        lab.boot("apply").exits(2).says("--allow prune");
        lab.replace("prune = 'ask'", "");
        lab.list("w2");
        lab.boot("apply").ok();
        lab.try_sh("cp1", "kubectl get configmap team")
            .says("NotFound");
        assert_eq!(lab.ready_nodes("cp1"), "cp1 w1 w2");
    }

    fn a_control_plane_that_has_just_started_is_not_taken_for_empty(lab: &Lab) {
        let (other, ssh) = (tempfile::tempdir().unwrap(), lab.folder.join("ssh_config"));
        let settings = format!("[ssh]\nconfig = '{}'\nwait = '1m'", ssh.display());
        std::fs::write(other.path().join("cluster.toml"), settings).unwrap();
        lab.lab("stop cp1");
        lab.lab("start cp1");
        let reset = boot_in(other.path(), "node reset --target cp1 --yes");
        reset.exits(1).says("another cluster");

        lab.sh("cp1", "systemctl stop kubelet; pkill -KILL etcd");
        lab.boot("cluster reset --yes").ok().says("backups/safety-");
    }

    #[test]
    #[ignore = "needs the lab"]
    fn an_upgrade_resumes_after_a_power_cut_in_its_drain() {
        let lab = Lab::up("safety-power", "--kubernetes 1.33.4 cp1");
        lab.set("schedule_on_control_plane = true");
        lab.list("cp1");
        lab.boot("apply").ok();
        // A pod that ignores SIGTERM keeps the drain going until the kill.
        lab.sh(
            "cp1",
            "kubectl create deployment slow --image registry.lab.test/busybox:lab -- sleep 9000
            kubectl rollout status deployment slow --timeout 120s",
        );
        lab.replace("\"1.33.4\"", "\"1.34.3\"");
        let mut first = lab.spawn("apply --yes -q");
        eventually("cp1 is being drained", 900, || {
            assert!(first.try_wait().unwrap().is_none(), "boot ended early");
            lab.try_sh("cp1", "pgrep -f 'kubectl.* [d]rain'").code == Some(0)
        });
        first.kill().unwrap();
        first.wait().unwrap();
        lab.lab("stop cp1");
        lab.lab("start cp1");
        let mut second = lab.spawn("apply --yes -q");
        eventually("the second run has ended", 900, || {
            second.try_wait().unwrap().is_some()
        });
        Ran::from(second.wait_with_output().unwrap()).ok();
        let node = lab.sh(
            "cp1",
            "kubectl get nodes --no-headers | awk '{ print $2, $5 }'",
        );
        assert_eq!(node, "Ready v1.34.3");
        lab.boot("plan --check").ok();
    }
}
