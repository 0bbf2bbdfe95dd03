//! Backup and restore, and control planes that leave and return.

mod slow {
    use std::fs;
    use std::process::Command;

    use crate::lab::Lab;
    use crate::remove::{await_states, states};
    use crate::support::{Ran, command};

    const ALL_WELL: [&str; 4] = [
        "cp1 Ready healthy",
        "cp2 Ready healthy",
        "cp3 Ready healthy",
        "w1 Ready -",
    ];
    const ENCRYPTION: &str = r#"
[kubeadm.cluster.apiServer]
extraArgs = [{ name = "encryption-provider-config", value = "/etc/keys/keys.json" }]
extraVolumes = [{ name = "keys", hostPath = "/srv/keys", mountPath = "/etc/keys" }]
"#;
    const KEYS: &str = r#"{"apiVersion":"apiserver.config.k8s.io/v1","kind":"EncryptionConfiguration",
"resources":[{"resources":["secrets"],"providers":[{"aescbc":{"keys":[{"name":"one","secret":"MDEyMzQ1Njc4OWFiY2RlZg=="}]}}]}]}"#;

    #[test]
    #[ignore = "needs the lab"]
    fn three_control_planes_are_restored_replaced_and_removed() {
        let lab = Lab::up("backup", "cp1 cp2 cp3 w1");
        lab.set(&format!("vip = \"{}\"", lab.addr("vip")));
        lab.append(ENCRYPTION);
        lab.list("cp1 cp2 cp3 w1");
        // Not in [[files]], so that only the archive can bring it back.
        ["cp1", "cp2", "cp3"]
            .iter()
            .for_each(|host| place_keys(&lab, host));
        lab.boot("apply").ok();
        lab.sh(
            "cp1",
            "kubectl create secret generic before --from-literal pin=1",
        );
        // As if the settings had been others when the backup was made.
        lab.sh("cp1", "kubectl -n kube-system get configmap kubeadm-config -o yaml | sed s/keys.json/old.json/ | kubectl replace -f -");
        let archive = back_up(&lab);
        a_restore_undoes_later_changes(&lab, &archive);
        all_three_are_lost(&lab, &archive);
        a_wiped_one_rejoins(&lab);
        they_leave_without_costing_quorum(&lab);
        the_last_is_safe_from_another_folder(&lab);
    }

    fn the_last_is_safe_from_another_folder(lab: &Lab) {
        let (other, ssh) = (tempfile::tempdir().unwrap(), lab.folder.join("ssh_config"));
        let settings = format!("[ssh]\nconfig = '{}'", ssh.display());
        fs::write(other.path().join("cluster.toml"), settings).unwrap();
        let ran = command(other.path(), "node reset --target cp2 --yes").output();
        Ran::from(ran.unwrap()).exits(1).says("another cluster");
    }

    fn place_keys(lab: &Lab, host: &str) {
        lab.sh(
            host,
            &format!("mkdir -p /srv/keys; echo '{KEYS}' >/srv/keys/keys.json"),
        );
    }

    fn wipe(lab: &Lab, hosts: &str) {
        lab.lab(&format!("add {hosts}"));
        for host in hosts.split(' ') {
            lab.boot(&format!("node forget-key {host}")).ok();
        }
    }

    /// Returns the arguments that restore it.
    fn back_up(lab: &Lab) -> String {
        let path = |name: &str| lab.folder.join(name).display().to_string();
        let (plain, sealed, key) = (path("plain.tar.gz"), path("sealed.age"), path("id_ed25519"));
        let public = Command::new("ssh-keygen")
            .args(["-yf", &key])
            .output()
            .unwrap()
            .stdout;
        let public = String::from_utf8(public).unwrap();
        lab.boot(&format!("etcd backup {}", path("cluster.toml")))
            .exits(2)
            .says("not a backup");
        lab.boot(&format!("etcd backup {sealed} --recipient nobody"))
            .exits(2)
            .says("nobody");
        lab.boot(&format!(
            "etcd backup {sealed} --recipient '{}'",
            public.trim()
        ))
        .ok();
        lab.boot(&format!("etcd restore {sealed} --yes"))
            .exits(2)
            .says("--age-identity");
        let gzip = format!("gzip <{key} >{plain}.other");
        assert!(
            Command::new("sh")
                .args(["-c", &gzip])
                .status()
                .unwrap()
                .success()
        );
        lab.boot(&format!("etcd backup {plain}.other"))
            .exits(2)
            .says("not a backup");
        lab.boot(&format!("etcd backup {plain}"))
            .ok()
            .says("git does not ignore it");
        lab.boot(&format!("etcd backup {plain}")).ok();
        lab.boot(&format!("etcd restore {plain}"))
            .exits(2)
            .says("--allow restore");

        let other = tempfile::tempdir().unwrap();
        fs::write(
            other.path().join("cluster.toml"),
            "format = 1\nname = \"other\"\n",
        )
        .unwrap();
        fs::create_dir(other.path().join("pki")).unwrap();
        let ca = boot::pki::Authority::generate("other").unwrap();
        fs::write(other.path().join("pki/ca.crt"), ca.cert).unwrap();
        let ran = command(other.path(), &format!("etcd restore {plain} --yes")).output();
        Ran::from(ran.unwrap()).exits(2).says("another cluster");

        let mut bytes = fs::read(&plain).unwrap();
        let middle = bytes.len() / 2;
        bytes[middle] ^= 0xff;
        fs::write(&plain, bytes).unwrap();
        lab.boot(&format!("etcd restore {plain} --yes"))
            .exits(2)
            .says("damaged");
        format!("etcd restore {sealed} --age-identity {key} --yes")
    }

    fn secrets(lab: &Lab) -> String {
        lab.sh("cp2", "kubectl get secrets -o name")
    }

    fn revision(lab: &Lab) -> u64 {
        let script = "kubectl get --raw /api/v1/secrets | sed 's/\"resourceVersion\":\"/\\n/' | sed -n '2s/\".*//p'";
        lab.sh("cp2", script).parse().unwrap()
    }

    fn a_restore_undoes_later_changes(lab: &Lab, restore: &str) {
        lab.sh(
            "cp1",
            "kubectl delete secret before; kubectl create secret generic after",
        );
        let before = revision(lab);
        lab.boot(restore).ok();
        assert_eq!(secrets(lab), "secret/before");
        assert!(revision(lab) > before + 1_000_000);
        lab.sh(
            "cp2",
            "kubectl -n kube-system get configmap kubeadm-config -o yaml | grep keys.json",
        );
        lab.sh("cp3", "test -s /var/lib/etcd/replaced-*/snap/db");
        await_states(lab, &ALL_WELL);
    }

    fn all_three_are_lost(lab: &Lab, restore: &str) {
        let identity = || {
            lab.sh(
                "w1",
                "cat /var/lib/kubelet/pki/kubelet-client-current.pem | sha256sum",
            )
        };
        let worker = identity();
        wipe(lab, "cp1 cp2 cp3");
        fs::remove_dir_all(lab.folder.join("pki")).unwrap();
        lab.boot("apply").exits(1).says("boot etcd restore");
        // Keys that came after the backup cannot read its Secrets.
        let (settings, newer) = (lab.read("cluster.toml"), KEYS.replace("MDEy", "OTg3"));
        lab.append(&format!(
            "[[files]]\npath = '/srv/keys/keys.json'\ncontent = '''{newer}'''"
        ));
        lab.boot(restore).ok().says("had other keys");
        lab.write("cluster.toml", &settings);
        assert_eq!(secrets(lab), "secret/before");
        await_states(lab, &ALL_WELL);
        lab.assert_pods_connect("cp1", "w1", "w1");
        assert_eq!(identity(), worker);
    }

    fn a_wiped_one_rejoins(lab: &Lab) {
        wipe(lab, "cp2");
        assert_eq!(states(lab)[1], "cp2 not joined unhealthy");
        for command in ["node remove cp1", "node reset --target cp1"] {
            lab.boot(&format!("{command} --yes"))
                .exits(1)
                .says("no quorum");
        }
        place_keys(lab, "cp2");
        lab.boot("apply")
            .ok()
            .says("removed the stale etcd member cp2");
        await_states(lab, &ALL_WELL);
    }

    fn they_leave_without_costing_quorum(lab: &Lab) {
        lab.lab("stop cp3");
        lab.boot("node remove cp3 --yes").exits(1).says("--dead");
        lab.boot("node remove cp3 --dead --yes").ok();
        let first = lab.addr("cp1");
        lab.boot("node remove cp1 --yes").ok();
        await_states(lab, &["cp2 Ready healthy", "w1 Ready -"]);
        assert!(
            !lab.sh("cp2", "cat /etc/keepalived/keepalived.conf")
                .contains(&format!("{first}\n"))
        );
        lab.boot("plan --check --only vip.configure").ok();

        place_keys(lab, "cp1");
        lab.boot("node join --role control-plane --target cp1").ok();
        let steps = lab.json("node reset --target cp1 --yes").ok().steps();
        assert_eq!(steps, ["cp1 etcd.remove", "cp1 node.clean"]);
        assert_eq!(
            states(lab),
            ["cp2 Ready healthy", "w1 Ready -", "cp1 not joined missing"]
        );
    }
}
