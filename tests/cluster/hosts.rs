//! Swap, kernel parameters and packages, on bare hosts.

use crate::lab::Lab;

pub const UNDO: &str = "for script in /var/lib/boot/undo/*.sh; do sh -e $script; done";

/// The lab cannot swap, so these are the ways in which swap would come back at the next boot.
#[test]
#[ignore = "needs the lab"]
fn swap_stays_off_and_advertised_routes_stay_on() {
    let lab = Lab::up("swap", "cp1");
    lab.list("cp1");
    lab.sh(
        "cp1",
        r"printf '#/old none swap sw\n /no-such-file\tnone\tswap\tsw,nofail 0 0\n' >>/etc/fstab
        cd /etc/systemd/system
        printf '[Swap]\nWhat=/absent\n[Install]\nWantedBy=multi-user.target\n' >absent.swap
        printf '[Service]\nExecStart=true\n[Install]\nWantedBy=multi-user.target\n' >zramswap.service
        systemctl enable -q absent.swap zramswap
        echo 1 >/proc/sys/net/ipv6/conf/eth0/accept_ra",
    );
    lab.replace(
        "[network]",
        "[network]\npods = [\"10.244.0.0/16\", \"fd00:244::/56\"]\n\
         services = [\"10.96.0.0/12\", \"fd00:96::/112\"]",
    );
    let state = "cat /etc/fstab; systemctl is-enabled absent.swap zramswap swap.target || true";
    let before = lab.sh("cp1", state);
    let only = "--only swap.configure --only kernel.configure-parameters";
    lab.boot(&format!("apply {only}")).ok();
    lab.boot(&format!("plan --check {only}")).ok();
    let after = lab.sh("cp1", state);
    assert!(
        after.contains("\n#/old none swap sw\n#boot-swap-off# /no-such-file")
            && after.ends_with("disabled\ndisabled\nmasked"),
        "{after}"
    );
    assert_eq!(
        lab.sh(
            "cp1",
            "cd /proc/sys/net/ipv6/conf/eth0; cat accept_ra forwarding"
        ),
        "2\n1"
    );

    lab.sh("cp1", UNDO);
    assert_eq!(lab.sh("cp1", state), before);
    lab.boot("plan --check --only swap.configure").exits(3);
    lab.set("swap = \"allow\"");
    lab.boot("plan --check --only swap.configure").ok();
}

mod slow {
    use super::*;
    use crate::lab::eventually;

    const INSTALL: &str = "apply --only packages.install";

    #[test]
    #[ignore = "needs the lab"]
    fn apt_waits_for_its_lock_and_finishes_an_interrupted_dpkg() {
        let lab = Lab::up("apt", "cp1");
        lab.list("cp1");
        // This apt-get holds the lock for as long as its hook runs.
        lab.sh(
            "cp1",
            "apt-get update -q
            systemd-run -q --unit holder apt-get install -qy ethtool \
                -o 'DPkg::Pre-Invoke::=touch /run/held; sleep infinity'",
        );
        eventually("the lock is held", 120, || {
            lab.try_sh("cp1", "test -e /run/held").code == Some(0)
        });
        let mut boot = lab.watch(INSTALL);
        boot.until("waiting for apt-get (process ");
        lab.sh(
            "cp1",
            ": >/var/lib/dpkg/updates/0001; systemctl stop holder",
        );
        boot.finish().ok().says("was interrupted");
        lab.sh("cp1", "iptables --version");
        lab.boot("plan --check --only packages.install").ok();
    }

    /// Debian's builds of both, with a repository of small packages.
    #[test]
    #[ignore = "needs the lab"]
    fn dnf_and_zypper_install_without_recommendations() {
        let lab = Lab::up("rpm", "cp1");
        lab.list("cp1");
        lab.install("cp1", "dnf zypper rpm createrepo-c");
        lab.sh("cp1", include_str!("hosts_repository.sh"));
        let release = |id: &str, name: &str| {
            lab.sh(
                "cp1",
                &format!("printf 'ID={id}\\nPRETTY_NAME={name}\\n' >/etc/os-release"),
            );
        };

        // This is how preflight asks when the workstation supplies the host.
        let can_fetch = |packages: &str| {
            let functions = include_str!("../../src/steps/packages_fetchable.sh");
            let script = format!("set +e\n{functions}\nboot_can_fetch dnf {packages}");
            lab.try_sh("cp1", &script).code == Some(0)
        };
        assert!(can_fetch("iptables-nft dnf-utils extra-1-1.noarch"));
        assert!(!can_fetch("iptables-nft extra-2-1.noarch"));

        for (id, name, command) in [
            ("rhel", "Linux 9.6", "dnf install iptables-nft"),
            ("suse", "Linux 16", "zypper install iptables"),
        ] {
            release(id, name);
            lab.boot(&format!("-v {INSTALL}")).ok().says(command);
            assert_eq!(lab.sh("cp1", "ls /usr/local/sbin"), "iptables");
            lab.sh("cp1", "rpm -e iptables-nft");
        }
        lab.set(&format!("vip = \"{}\"", lab.addr("vip")));
        lab.boot(INSTALL)
            .exits(1)
            .says("zypper cannot install iptables keepalived");
    }
}
