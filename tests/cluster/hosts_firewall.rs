//! The real firewalld and ufw.

mod slow {
    use crate::hosts::UNDO;
    use crate::lab::Lab;

    const FIREWALLD: &str =
        "firewall-cmd --list-all-zones; firewall-cmd --permanent --list-all-zones";
    const UFW: &str = "ufw status; cat /etc/ufw/before.rules";

    fn firewalled(name: &str) -> Lab {
        let lab = Lab::up(name, "cp1 w1");
        std::thread::scope(|scope| {
            scope.spawn(|| lab.install("w1", "ufw"));
            lab.install("cp1", "firewalld iptables");
        });
        lab.sh("cp1", "systemctl start firewalld");
        lab.sh("w1", "ufw allow 22/tcp; ufw --force enable");
        lab
    }

    #[test]
    #[ignore = "needs the lab"]
    fn rules_survive_a_reload_show_drift_and_are_undone() {
        let lab = firewalled("rules");
        lab.list("cp1 w1");
        lab.replace("role = \"worker\"", "role = \"control-plane\"");
        lab.set(&format!("vip = \"{}\"", lab.addr("vip")));
        lab.replace("[network]", "[network]\nnodes = \"10.213.0.0/16\"");
        let state = || [lab.sh("cp1", FIREWALLD), lab.sh("w1", UFW)];
        let run = |command: &str| lab.json(&format!("{command} --only firewall.configure"));
        let both = ["cp1 firewall.configure", "w1 firewall.configure"];
        let before = state();

        assert_eq!(run("apply").ok().steps(), both);
        lab.sh("cp1", "firewall-cmd --reload");
        lab.sh("w1", "ufw reload");
        run("plan --check").ok();

        lab.sh(
            "cp1",
            "firewall-cmd --zone trusted --remove-source 10.244.0.0/16",
        );
        lab.sh("w1", "ufw delete allow 6443/tcp");
        assert_eq!(run("apply").ok().steps(), both);
        lab.sh("cp1", UNDO);
        lab.sh("w1", UNDO);
        assert_eq!(state(), before);

        let own = format!("target = \"w1\"\naddress = \"{}\"", lab.addr("w1"));
        lab.replace("target = \"w1\"", &own);
        lab.replace("10.213.0.0/16", &format!("{}/32", lab.addr("cp1")));
        run("plan").ok().says("[FirewallSource]");

        lab.set("firewall = \"disable\"");
        assert_eq!(run("apply").ok().steps(), both);
        run("plan --check").ok();
    }

    #[test]
    #[ignore = "needs the lab"]
    fn pods_connect_through_both_once_boot_may_open_them() {
        let lab = firewalled("firewalls");
        lab.set("schedule_on_control_plane = true");
        lab.boot("node bootstrap --target cp1").ok();

        lab.set("firewall = \"leave\"");
        lab.boot("node join --target w1")
            .exits(1)
            .says("w1: network.verify failed")
            .says("allow 8472/udp");

        lab.replace("firewall = \"leave\"", "");
        lab.boot("apply").ok();
        lab.assert_pods_connect("cp1", "cp1", "w1");
    }
}
