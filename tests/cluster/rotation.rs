//! `boot cert rotate`.

mod slow {
    use crate::client::{self, Client};
    use crate::lab::{Lab, eventually};
    use crate::security::recipient;

    const HOSTS: &str = "cp1 cp2 cp3 w1 w2";
    const KEYS: &str = "/etc/kubernetes/pki/*.key /etc/kubernetes/pki/etcd/*.key";
    const PUBLIC: [&str; 5] = [
        "ca.crt",
        "etcd/ca.crt",
        "front-proxy-ca.crt",
        "kubelet-ca.crt",
        "sa.pub",
    ];

    /// The status that the API gives a request with these options of curl's.
    fn status(lab: &Lab, host: &str, options: &str) -> String {
        let url = format!("https://{}:6443/api", lab.addr(host));
        lab.try_sh(
            host,
            &format!("curl -sm 10 -o /dev/null -w '%{{http_code}}' {options} {url}"),
        )
        .stdout
    }

    #[test]
    #[ignore = "needs the lab"]
    fn every_key_is_replaced_while_a_service_loses_no_request() {
        let lab = Lab::up("rotation", HOSTS);
        lab.set(&format!("vip = '{}'", lab.addr("vip")));
        lab.list(HOSTS);
        lab.boot("apply").ok();
        client::start_service(&lab);
        let (admin, before) = (
            lab.read("admin.conf"),
            PUBLIC.map(|name| lab.read(&format!("pki/{name}"))),
        );
        let token = lab.sh("cp1", "cp /etc/kubernetes/pki/ca.crt /root/old.crt; kubectl create token default --duration 2h");
        let with_old_token = format!("--cacert /root/old.crt -H 'Authorization: Bearer {token}'");
        let teammate = lab.copy("teammate", &[]);

        let service = Client::start(&lab, "cp1", "service", client::SERVICE);
        lab.boot("cert rotate --allow restart")
            .exits(2)
            .says("--allow rotate");
        lab.boot("cert rotate --yes --skip rotation.trust").exits(2);
        for step in ["rotation.trust", "rotation.sign"] {
            let mut killed = lab.watch("cert rotate --allow rotate --keep-old");
            killed.until(step);
            killed.kill();
        }
        let mut said = lab
            .boot("cert rotate --allow rotate --keep-old -v")
            .ok()
            .text();
        lab.kubectl_as("cp1", &admin, "get nodes").ok();
        lab.kubectl_as("cp1", &lab.read("admin.conf"), "get nodes")
            .ok();
        assert_eq!(status(&lab, "cp1", &with_old_token), "200");
        lab.boot("plan --check").ok();
        lab.boot("cert renew --yes").exits(1).says("being rotated");

        let mut killed = lab.watch("cert rotate --allow rotate");
        killed.until("rotation.drop");
        killed.kill();
        said += &lab.json("cert rotate --allow rotate").ok().text();
        assert_eq!(service.failures(), 0);
        lab.assert_never_shown("cp1", KEYS, &said);
        lab.kubectl_as("cp1", &admin, "get nodes").exits(1);
        assert_eq!(status(&lab, "cp1", &with_old_token), "401");
        for (name, old) in PUBLIC.iter().zip(&before) {
            let (new, line) = (
                lab.read(&format!("pki/{name}")),
                old.lines().nth(2).unwrap(),
            );
            assert_eq!(
                lab.sh("cp3", &format!("cat /etc/kubernetes/pki/{name}")),
                new.trim()
            );
            assert!(!new.contains(line), "{name}");
            lab.sh(
                "cp1",
                &format!("! kubectl get configmaps -A -o yaml | grep -qF '{line}'"),
            );
        }
        assert_eq!(lab.ready_nodes("cp1"), HOSTS);
        lab.kubectl_as("cp1", &lab.read("admin.conf"), "logs deployment/web")
            .ok();
        assert!(lab.json("plan --check").ok().steps().is_empty());

        lab.boot_in(&teammate, "plan")
            .ok()
            .says("since the cluster has others");
        lab.boot_in(&teammate, "apply").ok();
        let theirs = |name: &str| std::fs::read_to_string(teammate.join(name)).unwrap();
        assert_eq!(
            [theirs("pki/ca.key"), theirs("boot.lock")],
            [lab.read("pki/ca.key"), lab.read("boot.lock")]
        );
        lab.kubectl_as("cp1", &theirs("admin.conf"), "get nodes")
            .ok();
    }

    #[test]
    #[ignore = "needs the lab"]
    fn a_rotated_cluster_is_restored_grown_and_upgraded() {
        let lab = Lab::up("rotated", "--kubernetes 1.33.4 cp1 w1");
        let (identity, recipients) = recipient(&lab);
        lab.list("cp1");
        lab.set("schedule_on_control_plane = true");
        lab.append(&format!("[security]\nencrypt_secrets = true\n{recipients}"));
        lab.boot("apply").ok();
        lab.sh("cp1", "kubectl create secret generic kept");
        let archive = lab.folder.with_extension("archive");
        lab.boot(&format!("etcd backup {}", archive.display())).ok();
        lab.boot("cert rotate --yes").ok().says(".tar.gz.age");
        let ca = lab.read("pki/ca.crt");

        let restore = format!(
            "etcd restore {} --yes --age-identity {}",
            archive.display(),
            identity.display()
        );
        lab.boot(&restore).ok();
        lab.boot("node join --target w1").ok();
        lab.replace("\"1.33.4\"", "\"1.34.3\"");
        lab.boot("apply --yes").ok();
        lab.boot("cert rotate --ca etcd,front-proxy --yes").ok();
        lab.boot("plan --check").ok();

        lab.lab("add cp1");
        lab.boot("node forget-key cp1").ok();
        lab.boot(&restore).ok();
        assert_eq!(
            lab.sh(
                "cp1",
                "kubectl get secret kept >/dev/null; cat /etc/kubernetes/pki/ca.crt"
            ),
            ca.trim()
        );
        lab.boot("apply --yes").ok();
        eventually("the worker is back", 120, || {
            lab.ready_nodes("cp1") == "cp1 w1"
        });
    }
}
