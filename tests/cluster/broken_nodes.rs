//! Mistakes and broken nodes, which boot must name and never call a success.

mod slow {
    use crate::lab::{Lab, eventually};

    const PIN: &str = "/etc/systemd/system/kubelet.service.d/00-boot-name.conf";
    const VOLUME: &str =
        "extraVolumes = [{ name = 'keys', hostPath = '/etc/keys', mountPath = '/etc/keys' }]";
    const ENCRYPTION: &str = "
[[files]]
path = '/etc/keys/keys.yaml'
from = { file = 'keys.yaml' }
roles = ['control-plane']
secret = true

[kubeadm.cluster.apiServer]
extraArgs = { encryption-provider-config = '/etc/keys/keys.yaml' }
# volume

[kubeadm.cluster.scheduler]
extraArgs = { no-such-flag = '1' }
";

    #[test]
    #[ignore = "needs the lab"]
    fn a_broken_node_is_never_called_done() {
        let lab = Lab::up("broken", "cp1 w1");
        lab.sh("w1", "echo worker-3 >/etc/hostname; hostname worker-3");
        lab.list("cp1 w1");
        lab.append("kubelet = { maxPod = 60 }");
        lab.boot("apply --limit cp1").ok();
        lab.boot("apply --skip network.verify")
            .ok()
            .says("unknown field")
            .says("maxPod");
        a_pod_must_start_and_resolve(&lab);
        a_kubelet_that_keeps_exiting_is_named(&lab);
        a_hosts_misspelt_key_is_refused(&lab);
        the_node_keeps_its_name(&lab);
        no_key_is_lost(&lab);
        a_restore_admits_the_api_server_to_kubelets(&lab);
        lab.boot("node remove worker-3 --yes").ok();
        assert!(!lab.read("cluster.toml").contains("\"w1\""));
        lab.sh("w1", "test ! -e /etc/systemd/system/kubelet.service.d");
    }

    fn a_pod_must_start_and_resolve(lab: &Lab) {
        let verify = |code| {
            let ran = lab.boot("apply --only network.verify").exits(code);
            let pods = lab.sh("cp1", "kubectl get pods -A -o name");
            assert!(!pods.contains("boot-verify"), "{pods}");
            ran
        };
        lab.sh("w1", "chmod -x /opt/cni/bin/bridge");
        verify(1)
            .says("a pod did not start")
            .says("FailedCreatePodSandBox")
            .says("the last error of kubelet");
        lab.sh("w1", "chmod +x /opt/cni/bin/bridge");
        let rule = format!("FORWARD -d {} -j DROP", lab.addr("mirror"));
        lab.sh("cp1", &format!("iptables -I {rule}"));
        verify(1).says("resolves registry.k8s.io, but its pods cannot");
        lab.sh("cp1", &format!("iptables -D {rule}"));
        verify(0);
        lab.boot("plan --check").ok();
    }

    fn a_kubelet_that_keeps_exiting_is_named(lab: &Lab) {
        lab.sh(
            "w1",
            "echo KUBELET_EXTRA_ARGS=--no-such-flag >/etc/default/kubelet; systemctl restart kubelet; sleep 2",
        );
        lab.boot("apply")
            .exits(1)
            .says("kubelet keeps exiting")
            .says("unknown flag: --no-such-flag");
        // A kubelet that exits for want of a file that boot mends must not stop that repair.
        lab.sh("w1", "rm /etc/default/kubelet /var/lib/kubelet/config.yaml");
        lab.replace("maxPod ", "maxPods ");
        lab.boot("apply --yes").ok();
        lab.sh("w1", "systemctl is-active kubelet");
    }

    fn a_hosts_misspelt_key_is_refused(lab: &Lab) {
        lab.replace("maxPods ", "maxPod ");
        lab.boot("apply --yes --limit worker-3")
            .exits(1)
            .says("does not know a key")
            .says("maxPod");
        lab.replace("maxPod ", "maxPods ");
        lab.boot("apply --yes --limit 'worker-*'").ok();
    }

    fn the_node_keeps_its_name(lab: &Lab) {
        let unpin = format!(
            "rm {PIN}; sed -i /00-boot-name/d /var/lib/boot/files; systemctl daemon-reload"
        );
        let boot_id = || {
            lab.try_sh("w1", "cat /proc/sys/kernel/random/boot_id")
                .stdout
        };
        let reboot = || {
            let before = boot_id();
            lab.try_sh(
                "w1",
                "echo worker-3.novalocal >/etc/hostname; systemctl reboot",
            );
            eventually("w1 is back", 120, || {
                let up = lab.try_sh("w1", "systemctl is-active kubelet ssh.service");
                !up.stdout.contains("inactive") && up.code == Some(0) && boot_id() != before
            });
            assert_eq!(lab.sh("w1", "hostname"), "worker-3.novalocal");
        };
        let await_report = || {
            eventually("the Node reports this boot", 90, || {
                let node = lab.sh("cp1", "kubectl get node worker-3 -o yaml");
                node.contains(boot_id().trim()) && lab.ready_nodes("cp1") == "cp1 worker-3"
            });
        };
        let started = || lab.sh("w1", "systemctl show -p InvocationID kubelet");

        lab.sh("w1", &format!("{unpin}; systemctl restart kubelet"));
        let before = started();
        lab.boot("apply").ok().says("kubelet.configure");
        assert_eq!(started(), before);
        reboot();
        await_report();

        lab.sh("w1", &unpin);
        reboot();
        lab.boot("apply").ok();
        await_report();
        lab.boot("plan --check").ok();
    }

    fn no_key_is_lost(lab: &Lab) {
        let keys = |secret: &str| {
            let text = format!(
                "apiVersion: apiserver.config.k8s.io/v1\nkind: EncryptionConfiguration\nresources:\n\
                 - {{resources: [secrets], providers: [{{aescbc: {{keys: [{{name: one, secret: {secret}}}]}}}}, {{identity: {{}}}}]}}\n"
            );
            lab.write("keys.yaml", &text);
        };
        let (first, second) = ("MDEyMzQ1Njc4OWFiY2RlZg==", "ZmVkY2JhOTg3NjU0MzIxMA==");
        keys(first);
        lab.append(ENCRYPTION);
        lab.boot("plan").exits(1).says("[FlagFile]");
        lab.replace("# volume", VOLUME);
        lab.boot("apply --yes")
            .exits(1)
            .says("--no-such-flag")
            .says("keeps its new settings");
        lab.sh(
            "cp1",
            "kubectl create secret generic during --from-literal pin=1",
        );
        keys(second);
        lab.boot("plan")
            .exits(2)
            .says("the aescbc key \"one\" for secrets")
            .never_says(first);
        lab.boot("plan --ignore-preflight-errors=EncryptionKey")
            .ok();
        keys(first);
        lab.replace("extraArgs = { no-such-flag = '1' }", "");
        lab.boot("apply --yes").ok();
        lab.sh("cp1", "kubectl get secret during");
    }

    fn a_restore_admits_the_api_server_to_kubelets(lab: &Lab) {
        let binding = "clusterrolebinding kubeadm:apiserver-kubelet-client";
        lab.sh(
            "cp1",
            &format!("kubectl delete --ignore-not-found {binding}"),
        );
        let archive = lab.folder.join("old.tar.gz");
        lab.boot(&format!("etcd backup {}", archive.display())).ok();
        lab.boot(&format!("etcd restore {} --yes", archive.display()))
            .ok();
        lab.sh(
            "cp1",
            "kubectl auth can-i get nodes --subresource proxy --as kube-apiserver-kubelet-client",
        );
    }
}
