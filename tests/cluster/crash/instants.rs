//! Faults at instants that are too short for the sweep to hit.

mod slow {
    use crate::lab::{Lab, eventually};

    const PKI: &str = "/etc/kubernetes/pki";

    /// Makes `mv` stand still once it has renamed one file of etcd's client pair.
    const STALL_BETWEEN_RENAMES: &str = r#"cat >/usr/local/bin/mv <<'MV'
#!/bin/sh
/usr/bin/mv "$@" || exit
case $3 in */.boot-staged-healthcheck-client.*) rm /usr/local/bin/mv && : >/root/stalled && sleep 600 ;; esac
MV
        chmod +x /usr/local/bin/mv"#;

    /// Cuts the power once `condition` holds and `damage` is done, and returns when sshd is back.
    fn cut_power(lab: &Lab, arguments: &str, condition: &str, damage: &str) {
        let mut boot = lab.spawn(&format!("{arguments} -q"));
        eventually(condition, 600, || {
            assert!(boot.try_wait().unwrap().is_none(), "boot ended early");
            lab.try_sh("cp1", condition).code == Some(0)
        });
        boot.kill().unwrap();
        boot.wait().unwrap();
        lab.sh("cp1", damage);
        lab.lab("stop cp1");
        lab.lab("start cp1");
    }

    #[test]
    #[ignore = "needs the lab"]
    fn an_upgrade_resumes_after_kubeadm_left_files_empty() {
        let lab = Lab::up("instants-upgrade", "--kubernetes 1.33.4 cp1");
        lab.list("cp1");
        lab.boot("apply").ok();
        lab.sh("cp1", "kubectl create configmap kept");
        let certificate = || lab.sh("cp1", &format!("cat {PKI}/apiserver.crt"));
        let flags = || {
            lab.sh(
                "cp1",
                "grep -o -e '--node-ip=[0-9.]*' /var/lib/kubelet/kubeadm-flags.env",
            )
        };
        let before = (certificate(), flags());

        lab.replace("\"1.33.4\"", "\"1.34.3\"");
        cut_power(
            &lab,
            "apply --yes",
            "ls /etc/kubernetes/tmp/kubeadm-backup-manifests-*/etcd.yaml",
            "pkill -KILL -x kubeadm; cd /etc/kubernetes/manifests; rm kube-apiserver.yaml
            truncate -s 0 etcd.yaml /var/lib/kubelet/config.yaml /var/lib/kubelet/kubeadm-flags.env",
        );
        lab.boot("apply --yes").ok();
        lab.sh(
            "cp1",
            "kubectl get configmap kept; kubectl version | grep 'Server Version: v1.34.3'",
        );
        assert_ne!(certificate(), before.0);
        assert_eq!(flags(), before.1);
        lab.boot("plan --check").ok();
    }

    #[test]
    #[ignore = "needs the lab"]
    fn joins_resume_with_a_voter_that_is_down_and_a_learner_that_never_started() {
        let lab = Lab::up("instants-join", "cp1 cp2 cp3 cp4");
        lab.set(&format!("vip = \"{}\"", lab.addr("vip")));
        lab.list("cp1 cp2");
        lab.boot("apply").ok();
        // As after a power cut between the promotion of cp2's member and the end of its join.
        lab.sh(
            "cp2",
            "echo join >/var/lib/boot/attempt; systemctl stop kubelet; pkill -KILL -x etcd",
        );
        lab.boot("apply").ok();

        let learner = format!(
            r#"cd /etc/kubernetes/pki/etcd
            curl -fs --cacert ca.crt --cert peer.crt --key peer.key https://127.0.0.1:2379/v3/cluster/member/add \
                -d '{{"peerURLs": ["https://{}:2380"], "isLearner": true}}'"#,
            lab.addr("cp4")
        );
        lab.list("cp3 cp4");
        lab.boot(
            "apply --only packages.install,cri.install,cri.configure,cri.start,kubernetes.install",
        )
        .ok();
        lab.sh("cp1", &learner);
        // This lets cp3 ask for its turn first.
        lab.append("[hooks]\npre_kubeadm = ['[ $(hostname) != cp4 ] || sleep 20']");
        lab.boot("apply").ok();
        assert_eq!(lab.ready_nodes("cp1"), "cp1 cp2 cp3 cp4");
    }

    #[test]
    #[ignore = "needs the lab"]
    fn rotations_resume_from_between_two_writes() {
        let lab = Lab::up("instants-rotate", "cp1");
        lab.append(super::super::ENCRYPTED);
        lab.list("cp1");
        lab.boot("apply").ok();
        let digest = |name: &str| lab.sh("cp1", &format!("sha256sum {PKI}/{name}"));

        let keys = digest("boot-encryption.yaml");
        lab.sh("cp1", ": >/var/lib/boot/pending/secrets");
        lab.boot("secrets rotate-key --yes").ok();
        assert_ne!(digest("boot-encryption.yaml"), keys);

        let ca = digest("ca.crt");
        lab.sh("cp1", STALL_BETWEEN_RENAMES);
        // The seal is made older than the manifest, as if an earlier cut had come between the two.
        let stale_seal = "cd /var/lib/boot; manifest=/etc/kubernetes/manifests/kube-controller-manager.yaml
            sed -i s/ca-signer.pem/ca.crt/ sealed$manifest
            sed -i \"\\|$manifest|s/^[^ ]*/$(sha256sum <sealed$manifest | cut -c1-64)/\" sealed.sums";
        cut_power(
            &lab,
            "cert rotate --yes",
            "test -e /root/stalled",
            stale_seal,
        );
        lab.boot("cert rotate --yes").ok();
        assert_ne!(digest("ca.crt"), ca);
        lab.boot("plan --check").ok();
    }
}
