//! `runtime = "cri-o"`. No package has CRI-O, so these need `LAB_CRIO`: see docs/lab.md.

mod slow {
    use std::path::PathBuf;

    use crate::air_gap::{boot, use_the_mirror};
    use crate::lab::Lab;

    /// One build stands for both releases.
    const PUBLISH: &str = "cd /srv/files; for version in 1.33.13 1.34.11; do
        name=cri-o.amd64.v$version.tar.gz; ln -s /cri-o.tar.gz $name; sha256sum $name >$name.sha256sum; done";
    /// With it, CRI-O sets up no cgroups, which crun cannot do in a lab host's cgroup v1.
    const NO_CGROUPS: &str = "[[files]]\npath = '/etc/systemd/system/crio.service.d/lab.conf'
        content = \"[Service]\\nEnvironment=_CRIO_ROOTLESS=1\\n\"";

    fn lab(name: &str, version: &str, runtime: &str) -> Lab {
        let given = PathBuf::from(std::env::var_os("LAB_CRIO").expect("set LAB_CRIO"));
        let lab = Lab::up(name, &format!("--kubernetes {version} cp1 w1"));
        lab.unpack("mirror", &given.join("mirror.tar"));
        lab.sh("mirror", PUBLISH);
        for host in ["cp1", "w1"] {
            lab.unpack(host, &given.join("host.tar"));
        }
        let is_containerds = |line: &&str| {
            ["runc_version", "[containerd.config", "restrict_oom"]
                .iter()
                .any(|start| line.starts_with(start))
        };
        let text = lab
            .read("cluster.toml")
            .replace("[containerd]\nversion", "[containerd]\n# version");
        lab.write(
            "cluster.toml",
            &Vec::from_iter(text.lines().filter(|line| !is_containerds(line))).join("\n"),
        );
        lab.set("runtime = 'cri-o'");
        lab.write(
            "wrapper",
            &include_str!("crio_wrapper.sh").replace("RUNTIME", runtime),
        );
        lab.append("[[files]]\npath = '/usr/local/bin/wrapper'\nmode = '0755'\nfrom = { file = 'wrapper' }");
        lab.append(&format!(
            "[crio.config.runtime.runtimes.{runtime}]\nruntime_path = '/usr/local/bin/wrapper'"
        ));
        lab.list("cp1 w1");
        lab
    }

    #[test]
    #[ignore = "needs the lab"]
    fn a_cluster_is_built_changed_upgraded_and_reset() {
        let lab = lab("crio", "1.33.4", "runc");
        lab.append("[crio.config.runtime]\ndefault_runtime = 'runc'\nlog_level = 'info'");
        lab.append("[downloads.mirrors]\ncrio = 'https://files.lab.test'");
        lab.boot("apply").ok();
        lab.assert_pods_connect("cp1", "w1", "cp1");
        lab.sh("cp1", "kubectl delete pods --all --now");
        lab.boot("status --check").ok().says("cri-o 1.");
        lab.boot("plan --check").ok();
        lab.sh("w1", "test ! -e /usr/local/bin/containerd");

        lab.append("[registries.'*']\nmirrors = 'https://registry.lab.test'\nca = 'lab-ca.crt'\nusername = 'u'\npassword = 'a-password'");
        lab.append("[proxy]\nhttp = 'http://127.0.0.1:9'\nno_proxy = ['.lab.test', 'registry.k8s.io', 'github.com', '.githubusercontent.com', 'dl.k8s.io']");
        let pids = lab.sh("cp1", "pidof etcd kube-apiserver");
        lab.boot("apply").ok().never_says("a-password");
        assert_eq!(lab.sh("cp1", "pidof etcd kube-apiserver"), pids);
        lab.sh("w1", "crictl -r unix:///run/crio/crio.sock pull quay.io/busybox:lab; grep -qz ^HTTPS_PROXY= /proc/$(pidof crio)/environ");

        lab.replace("'info'", "'verbose'");
        lab.boot("apply")
            .exits(1)
            .says("the previous files are back, and crio is healthy again");
        lab.replace("'verbose'", "'warn'");
        lab.replace("'runc'", "'crun'");
        lab.boot("plan")
            .exits(1)
            .says("`default_runtime` cannot change");
        lab.replace("'crun'", "'runc'");
        lab.sh("w1", "echo >>/usr/local/bin/pinns");
        lab.boot("plan").ok().says("install cri-o 1.33.13");

        lab.replace("\"1.33.4\"", "\"1.34.3\"");
        lab.boot("apply --yes").ok();
        assert!(
            lab.sh("w1", "cat /var/lib/boot/installed/cri-o")
                .starts_with("1.34.11 ")
        );
        assert!(lab.read("boot.lock").contains("crio = \"1.34.11\""));
        lab.assert_pods_connect("cp1", "w1", "cp1");
        lab.boot("plan --check").ok();

        let backup = lab.folder.join("backups/crio.tar.gz").display().to_string();
        lab.boot(&format!("etcd backup {backup}")).ok();
        lab.sh("cp1", "kubectl create configmap later");
        lab.boot(&format!("etcd restore {backup} --yes")).ok();
        assert!(!lab.sh("cp1", "kubectl get configmaps").contains("later"));

        assert_reset_leaves_nothing(&lab);
    }

    #[test]
    #[ignore = "needs the lab"]
    fn a_bundle_builds_a_cluster_with_the_mirror_off() {
        let lab = lab("crio-bundle", "1.34.3", "crun");
        lab.append(NO_CGROUPS);
        lab.append("[downloads]\nimages = 'registry.lab.test/busybox:lab'");
        use_the_mirror(&lab);
        lab.replace(
            "[downloads.mirrors]",
            &format!(
                "[downloads.mirrors]\ncrio = 'http://{}/files.lab.test'",
                lab.addr("mirror")
            ),
        );
        // CRI-O takes no mirror whose API is below a path.
        let with_mirrors = lab.read("cluster.toml");
        boot(&lab, "bundle create all.tar").ok();
        boot(&lab, "plan --bundle all.tar")
            .exits(1)
            .says("CRI-O cannot use the mirror");
        lab.write(
            "cluster.toml",
            with_mirrors.split("[registries").next().unwrap(),
        );
        for host in ["cp1", "w1"] {
            lab.install(host, "iptables");
            lab.sh(
                host,
                &format!("echo {} {host} >>/etc/hosts", lab.addr(host)),
            );
        }
        lab.lab("stop mirror");
        boot(&lab, "apply --bundle all.tar").ok();
        lab.assert_pods_connect("cp1", "w1", "cp1");
        boot(&lab, "plan --check --bundle all.tar").ok();
        let crictl = "crictl -r unix:///run/crio/crio.sock";
        lab.sh(
            "w1",
            &format!(
                "{crictl} inspecti registry.k8s.io/kube-proxy:v1.34.3 | grep '\"pinned\": true'"
            ),
        );
        lab.sh("cp1", "kubectl delete pods --all --now");
        lab.sh("w1", &format!("{crictl} rmi registry.lab.test/busybox:lab"));
        assert_eq!(
            boot(&lab, "apply --bundle all.tar --output json")
                .ok()
                .steps(),
            ["w1 images.pull"]
        );
        lab.lab("start mirror");
        assert_reset_leaves_nothing(&lab);
    }

    fn assert_reset_leaves_nothing(lab: &Lab) {
        lab.boot("cluster reset --yes").ok();
        for host in ["cp1", "w1"] {
            let left = "ls -d /etc/crio /usr/libexec/crio /usr/local/bin/cri* /var/lib/containers/* /var/lib/boot || true; pidof crio conmon || true";
            assert_eq!(lab.sh(host, left), "");
        }
    }
}
