//! `boot node reboot`.

mod slow {
    use crate::client::{self, Client};
    use crate::lab::Lab;

    const HOSTS: [&str; 5] = ["cp1", "cp2", "cp3", "w1", "w2"];

    /// How often each host has started since `count_boots`.
    fn boots(lab: &Lab) -> String {
        HOSTS
            .map(|host| lab.sh(host, "wc -l </root/boots"))
            .join(" ")
    }

    fn count_boots(lab: &Lab, host: &str) {
        let unit = "[Service]\nType=oneshot\nExecStart=/bin/sh -c \"echo >>/root/boots\"\n\
                    [Install]\nWantedBy=multi-user.target";
        let write = format!("echo '{unit}' >/etc/systemd/system/count.service");
        lab.sh(
            host,
            &format!(": >/root/boots; {write}; systemctl enable count"),
        );
    }

    #[test]
    #[ignore = "needs the lab"]
    fn each_host_reboots_once_and_a_service_loses_no_request() {
        let lab = Lab::up("reboot", &HOSTS.join(" "));
        lab.set(&format!("vip = \"{}\"", lab.addr("vip")));
        lab.list(&HOSTS.join(" "));
        lab.boot("apply").ok();
        HOSTS.iter().for_each(|host| count_boots(&lab, host));
        client::start_service(&lab);
        lab.boot("node reboot --allow upgrade")
            .exits(2)
            .says("--allow reboot");
        lab.boot("node reboot --yes --skip node.drain")
            .exits(2)
            .says("node.drain");
        assert!(
            lab.json("node reboot --if-required")
                .ok()
                .steps()
                .is_empty()
        );

        // The client needs a host that stays up, so cp3 is rebooted by a run of its own.
        let service = Client::start(&lab, "cp3", "service", client::SERVICE);
        let command = "node reboot --allow reboot --limit '!cp3'";
        let mut first = lab.watch(command);
        first.until("backups/safety-");
        first.until("node.uncordon");
        crate::lab::eventually("cp2 has rebooted", 600, || {
            lab.try_sh("cp2", "grep -q '' /root/boots").code == Some(0)
        });
        first.kill();
        lab.boot(command).ok();
        assert_eq!(boots(&lab), "1 1 0 1 1");
        assert_eq!(service.failures(), 0);

        let service = Client::start(&lab, "cp1", "service", client::SERVICE);
        lab.sh("cp3", "touch /run/reboot-required");
        let steps = lab
            .json("node reboot --yes --if-required --update")
            .ok()
            .steps();
        let count = |step: &str| steps.iter().filter(|own| own.ends_with(step)).count();
        assert_eq!((count("os-update.install"), count("node.drain")), (5, 1));
        assert_eq!(boots(&lab), "1 1 1 1 1");
        assert_eq!(service.failures(), 0);
        assert_eq!(lab.ready_nodes("cp1"), HOSTS.join(" "));
        lab.boot("plan --check").ok();
    }
}
