//! A host with a kernel of its own: modules, swap, AppArmor, cgroup v2 and a true reboot.

mod slow {
    use crate::lab::{Lab, eventually};

    const BOOT_ID: &str = "cat /proc/sys/kernel/random/boot_id";

    #[test]
    #[ignore = "needs the lab"]
    fn a_real_kernel_is_prepared_for_good() {
        let lab = Lab::up("vm", "");
        lab.lab("vm vm1");
        configure(&lab);
        lab.sh(
            "vm1",
            "grep -q swapfile /proc/swaps; firewall-cmd --state; ! grep br_netfilter /proc/modules",
        );
        lab.boot("node bootstrap --target vm1").ok();

        let first = lab.sh("vm1", BOOT_ID);
        lab.sh("vm1", "systemd-run --on-active 1 systemctl reboot");
        let mut second = String::new();
        eventually("the host has rebooted", 900, || {
            lab.try_sh("vm1", BOOT_ID)
                .stdout
                .trim()
                .clone_into(&mut second);
            !second.is_empty() && second != first
        });
        // With the new boot id, since the Node still says Ready from before.
        let status = "kubectl get node vm1 -o jsonpath='{.status.nodeInfo.bootID} {.status.conditions[?(@.type==\"Ready\")].status}'";
        eventually("the node is Ready again", 900, || {
            lab.try_sh("vm1", &format!("sleep 5; {status}")).stdout == format!("{second} True")
        });
        assert_eq!(lab.sh("vm1", "tail -n +2 /proc/swaps"), "");
        lab.sh(
            "vm1",
            "grep ^overlay /proc/modules; grep ^br_netfilter /proc/modules
            firewall-cmd --state; systemctl is-active apparmor
            test -e /sys/fs/cgroup/cgroup.controllers",
        );
        eventually("there is nothing to do", 600, || {
            lab.boot("plan --check").code == Some(0)
        });
        lab.assert_pods_connect("vm1", "vm1", "vm1");
    }

    /// Drops the settings for containers, and allows for the slowness of emulation.
    fn configure(lab: &Lab) {
        lab.replace("restrict_oom_score_adj = true", "");
        lab.replace("featureGates = { KubeletInUserNamespace = true }", "");
        lab.replace("conntrack = { maxPerCore = 0 }", "");
        lab.set("schedule_on_control_plane = true");
        lab.append(
            "[kubeadm.init.timeouts]\ncontrolPlaneComponentHealthCheck = '10m'\nkubernetesAPICall = '5m'\n\
             [kubeadm.cluster.controllerManager.extraArgs]\nleader-elect = 'false'\n\
             [kubeadm.cluster.scheduler.extraArgs]\nleader-elect = 'false'",
        );
    }
}
