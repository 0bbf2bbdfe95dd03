//! `balancer = "local"`.

mod slow {
    use std::process::Command;

    use crate::client::Client;
    use crate::lab::{Lab, eventually};
    use crate::support::Ran;

    const URL: &str = "https://127.0.0.1:7443";

    fn servers(lab: &Lab, host: &str) -> String {
        lab.sh(
            host,
            "awk '$1 == \"server\" { print $2 }' /etc/haproxy/boot-balancer.cfg | sort | xargs",
        )
    }

    fn addresses(lab: &Lab, hosts: &[&str]) -> String {
        let mut all = Vec::from_iter(hosts.iter().map(|host| lab.addr(host)));
        all.sort();
        all.join(" ")
    }

    /// The folder's `admin.conf`, with the workstation's own kubectl.
    fn nodes_from_the_workstation(lab: &Lab) -> String {
        let conda = lab.lab("part conda");
        let kubectl = "$(find \"$0\" -name kubectl -type f | head -n 1) --kubeconfig \"$1\" get nodes -o name | xargs";
        let mut shell = Command::new("sh");
        shell
            .args(["-ec", kubectl, &conda])
            .arg(lab.folder.join("admin.conf"));
        shell.env("NO_PROXY", "*").env("no_proxy", "*");
        Ran::from(shell.output().unwrap())
            .ok()
            .stdout
            .trim()
            .replace("node/", "")
    }

    #[test]
    #[ignore = "needs the lab"]
    fn nodes_outlive_each_control_plane() {
        let lab = Lab::up("balancer", "cp1 cp2 cp3 w1 w2 w3");
        lab.set("balancer = 'local'");
        lab.list("cp1 cp2 w1 w2");
        lab.boot("apply").ok();
        lab.boot("plan --check").ok();
        assert_eq!(nodes_from_the_workstation(&lab), "cp1 cp2 w1 w2");

        // One connection, which must outlast the reload that adds cp3.
        let watch = "curl -sNk --cert $pem --key $pem 'https://127.0.0.1:7443/api/v1/nodes?watch=1&fieldSelector=metadata.name%3Dw1'";
        lab.sh("w1", &format!("pem=/var/lib/kubelet/pki/kubelet-client-current.pem; systemd-run --unit held {watch}"));
        let client = Client::start(&lab, "w1", "api", &format!("{URL}/version"));
        lab.boot("node join --target cp3 --role control-plane").ok();
        assert_eq!(client.failures(), 0);
        lab.sh("w1", "systemctl is-active held");
        for host in ["cp1", "cp3", "w1", "w2"] {
            assert_eq!(servers(&lab, host), addresses(&lab, &["cp1", "cp2", "cp3"]));
        }
        lab.boot("plan --check").ok();

        let pod = r#"{"spec":{"nodeName":"w1"}}"#;
        lab.sh("cp1", &format!("kubectl run probe --image registry.lab.test/busybox:lab --overrides '{pod}' -- sleep 3600; kubectl wait --for condition=Ready pod/probe --timeout 2m"));
        for (lost, other) in [("cp1", "cp2"), ("cp2", "cp3"), ("cp3", "cp1")] {
            lab.lab(&format!("cut {lost}"));
            let rest = ["cp1", "cp2", "cp3", "w1", "w2"]
                .into_iter()
                .filter(|host| *host != lost);
            let rest = Vec::from_iter(rest).join(" ");
            let list = "kubectl --request-timeout 10s get nodes --no-headers | awk '$2 == \"Ready\" { print $1 }' | xargs";
            // By the time that the lost one is not Ready, any other that had lost the API would not be either.
            eventually("only the lost control plane is not Ready", 180, || {
                lab.try_sh(other, list).stdout.trim() == rest
            });
            let late = "kubectl get events -A --field-selector reason=NodeNotReady,involvedObject.kind=Node -o custom-columns=:involvedObject.name";
            let late = lab.sh(other, late);
            assert!(!late.contains('w'), "{late}");
            eventually("a pod reaches the API", 90, || {
                lab.try_sh(other, "for _ in 1 2 3 4 5 6; do kubectl exec probe -- nc -w 3 10.96.0.1 443 </dev/null; done").code == Some(0)
            });
            if lost == "cp3" {
                lab.boot("node join --target w3").ok();
                assert_eq!(servers(&lab, "w3"), addresses(&lab, &["cp1", "cp2", "cp3"]));
            }
            lab.lab(&format!("mend {lost}"));
            eventually("the cluster is healthy again", 240, || {
                lab.boot("status --check").code == Some(0)
            });
        }

        lab.boot("node remove cp1 --yes").ok();
        for host in ["cp2", "w1", "w3"] {
            assert_eq!(servers(&lab, host), addresses(&lab, &["cp2", "cp3"]));
        }
        lab.sh("cp1", "! systemctl cat boot-balancer && test ! -e /etc/haproxy/boot-balancer.cfg && ! pidof haproxy");
        assert_eq!(nodes_from_the_workstation(&lab), "cp2 cp3 w1 w2 w3");
        lab.boot("plan --check").ok();
        lab.replace("balancer = 'local'", "");
        lab.boot("plan").exits(2).says("put balancer");
    }

    #[test]
    #[ignore = "needs the lab"]
    fn a_cluster_moves_from_a_vip_to_balancers() {
        let lab = Lab::up("to-balancer", "cp1 cp2 cp3 w1");
        let vip = lab.addr("vip");
        lab.set(&format!("vip = '{vip}'"));
        lab.list("cp1 cp2 cp3 w1");
        lab.boot("apply").ok();
        lab.replace(&format!("vip = '{vip}'"), "balancer = 'local'");
        lab.boot("apply --yes").exits(2).says("certSANs");
        lab.append(&format!(
            "[kubeadm.cluster.apiServer]\ncertSANs = ['{vip}']"
        ));
        lab.boot("apply --yes --limit cp1")
            .exits(2)
            .says("would get no balancer: cp2, cp3, w1");
        lab.boot("apply").exits(2).says("--allow restart");
        lab.boot("apply --yes --skip balancer.configure")
            .exits(1)
            .says("has no balancer yet");
        lab.boot("apply --allow restart").ok();
        for text in [
            lab.sh("w1", "cat /etc/kubernetes/kubelet.conf"),
            lab.sh("cp1", "cat /etc/kubernetes/admin.conf"),
            lab.sh("cp1", "kubectl -n kube-public get cm cluster-info -o yaml"),
            lab.sh("cp1", "kubectl -n kube-system get cm kube-proxy -o yaml"),
        ] {
            assert!(text.contains(URL) && !text.contains(&vip));
        }
        lab.boot("exec --limit control-plane -- systemctl disable --now keepalived")
            .ok();
        assert_eq!(nodes_from_the_workstation(&lab), "cp1 cp2 cp3 w1");
        lab.boot("plan --check").ok();
        lab.assert_pods_connect("cp1", "w1", "w1");
        lab.boot("diagnose").ok();
    }
}
