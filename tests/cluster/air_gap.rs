//! Hosts that download nothing for themselves.

use std::time::Instant;

use crate::lab::Lab;
use crate::support::{Ran, command, stay_local};

/// The workstation reaches the mirror only by its address.
pub fn use_the_mirror(lab: &Lab) {
    let tables = include_str!("../lab/mirrors.toml");
    lab.append(&tables.replace("@MIRROR@", &lab.addr("mirror")));
}

/// boot on a workstation that may download, from the lab alone.
pub fn boot(lab: &Lab, arguments: &str) -> Ran {
    let (mut boot, began) = (command(&lab.folder, arguments), Instant::now());
    stay_local(&mut boot, &lab.folder, &lab.addr("mirror"));
    let ran = Ran::from(boot.output().unwrap());
    println!(
        "boot {arguments}: {:?} after {:.1?}",
        ran.code,
        began.elapsed()
    );
    ran
}

mod slow {
    use super::{boot, use_the_mirror};
    use crate::lab::Lab;

    /// Publishes one chart, whose image only its template names, in a repository and a registry.
    const PUBLISH: &str = r#"cd /srv/files; mkdir -p sleeper/templates
        tar -xzf /mnt/downloads/get.helm.sh/helm-*.tar.gz --strip-components 1
        echo '{apiVersion: v2, name: sleeper, version: 0.1.0}' >sleeper/Chart.yaml
        echo '{apiVersion: v1, kind: Pod, metadata: {name: "{{ .Release.Name }}"}, spec: {containers:
            [{name: main, image: "registry.lab.test/busybox:lab", command: [sleep, "9000"]}]}}' >sleeper/templates/pod.yaml
        ./helm package sleeper -d charts; ./helm repo index charts
        ./helm push charts/sleeper-0.1.0.tgz oci://registry.lab.test/charts"#;

    /// The last part of the name of each image that the kubelet may not collect.
    fn pinned(lab: &Lab, host: &str) -> String {
        let list = r#"ctr -n k8s.io images list -q 'labels."io.cri-containerd.pinned"==pinned'"#;
        let names = "grep -v sha256: | sed 's|.*/||' | grep -v '^pause:' | sort | xargs";
        lab.sh(host, &format!("{list} | {names}"))
    }

    #[test]
    #[ignore = "needs the lab"]
    fn bundles_build_and_upgrade_a_cluster_with_the_mirror_off() {
        let lab = Lab::up("bundle", "--kubernetes 1.33.4 cp1 w1");
        lab.list("cp1 w1");
        lab.append("[downloads]\nimages = 'registry.lab.test/busybox:lab'");
        use_the_mirror(&lab);
        boot(&lab, "bundle create old.tar").ok();
        lab.replace("\"1.33.4\"", "\"1.34.3\"");
        boot(&lab, "bundle create new.tar").ok();
        lab.replace("\"1.34.3\"", "\"1.33.4\"");

        // The mirror is their DNS server too, and sudo waits for one that is off.
        for host in ["cp1", "w1"] {
            lab.sh(
                host,
                &format!("echo {} {host} >>/etc/hosts", lab.addr(host)),
            );
        }
        lab.install("cp1", "iptables");
        lab.lab("stop mirror");
        boot(&lab, "plan --bundle old.tar")
            .exits(1)
            .says("it lacks the packages iptables");
        lab.lab("start mirror");
        lab.install("w1", "iptables");
        lab.lab("stop mirror");
        std::fs::remove_dir_all(lab.folder.join("cache")).unwrap();

        boot(&lab, "apply --bundle old.tar").ok();
        lab.assert_pods_connect("cp1", "w1", "cp1");
        let images = "busybox:lab coredns:v1.12.0 kube-proxy:v1.33.4 lab-network:lab";
        assert_eq!(pinned(&lab, "w1"), images);
        lab.sh("w1", "test ! -e /usr/local/bin/kubectl");
        boot(&lab, "plan --check --bundle old.tar").ok();

        lab.sh(
            "w1",
            "ctr -n k8s.io images rm --sync registry.lab.test/busybox:lab",
        );
        let repair = boot(&lab, "apply --bundle old.tar --output json").ok();
        assert_eq!(repair.steps(), ["w1 images.pull"]);
        assert_eq!(pinned(&lab, "w1"), images);

        lab.replace("\"1.33.4\"", "\"1.34.3\"");
        boot(&lab, "apply --yes --bundle old.tar")
            .exits(2)
            .says("is for Kubernetes 1.33.4");
        boot(&lab, "apply --yes --bundle new.tar --limit cp1")
            .exits(1)
            .says("upgrade all hosts in one run");
        lab.sh("cp1", "kubectl delete pods --all --now");
        boot(&lab, "apply --yes --bundle new.tar").ok();
        let images = "busybox:lab coredns:v1.12.1 kube-proxy:v1.34.3 lab-network:lab";
        assert_eq!(pinned(&lab, "w1"), images);
        lab.assert_pods_connect("cp1", "w1", "cp1");
        boot(&lab, "plan --check --bundle new.tar").ok();
    }

    #[test]
    #[ignore = "needs the lab"]
    fn pushed_programs_images_and_charts_are_fetched_by_the_workstation_alone() {
        let lab = Lab::up("push", "cp1 w1");
        lab.list("cp1 w1");
        lab.append("[downloads]\npush = true");
        use_the_mirror(&lab);
        lab.sh("mirror", PUBLISH);
        for (name, repository) in [
            ("from-repository", "https://files.lab.test/charts"),
            ("from-oci", "oci://registry.lab.test/charts"),
        ] {
            let chart = "name = 'sleeper'\nversion = '0.1.0'\nnamespace = 'default'";
            let spec = format!("[chart]\nrepository = '{repository}'\n{chart}");
            lab.write(&format!("addons/{name}/addon.toml"), &spec);
        }
        lab.sh("mirror", ": >/var/log/mirror.log");
        boot(&lab, "apply").ok();
        lab.sh(
            "cp1",
            "kubectl wait --for condition=Ready pod/from-oci pod/from-repository --timeout 120s",
        );
        boot(&lab, "plan --check").ok();

        let log = lab.sh("mirror", "grep -v apt.lab.test /var/log/mirror.log");
        for host in ["cp1", "w1"] {
            assert!(!log.contains(&format!("{} ", lab.addr(host))), "{log}");
        }
        assert_eq!(log.matches("amd64/kubelet 200").count(), 1, "{log}");

        boot(&lab, "bundle create all.tar").ok().says("charts: 2");
        lab.lab("stop mirror");
        lab.sh("cp1", "helm uninstall from-oci --no-hooks; kubectl delete pod from-oci --now --ignore-not-found");
        boot(&lab, "apply --bundle all.tar").ok();
        lab.sh(
            "cp1",
            "kubectl wait --for condition=Ready pod/from-oci --timeout 120s",
        );
    }
}
