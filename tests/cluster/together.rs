//! The control planes of a new cluster start together.

use crate::lab::{Lab, eventually};
use crate::remove::await_states;

const PLANES: [&str; 3] = ["cp1", "cp2", "cp3"];
const HEALTHY: [&str; 3] = [
    "cp1 Ready healthy",
    "cp2 Ready healthy",
    "cp3 Ready healthy",
];

fn three_planes(name: &str, spare: &str) -> Lab {
    let lab = Lab::up(name, &format!("cp1 cp2 cp3 {spare}"));
    lab.set(&format!("vip = \"{}\"", lab.addr("vip")));
    lab.append("[security]\nencrypt_secrets = true");
    lab.list("cp1 cp2 cp3");
    lab
}

#[test]
#[ignore = "needs the lab"]
fn three_start_as_one_standard_cluster() {
    let lab = three_planes("together", "cp4");
    let steps = lab.json("apply").ok().steps();
    assert!(steps.contains(&"cp3 kubeadm.start-together".to_owned()));
    assert!(!steps.iter().any(|step| step.ends_with(" kubeadm.join")));
    await_states(&lab, &HEALTHY);
    lab.boot("plan --check").ok();
    lab.sh(
        "cp1",
        "kubectl create secret generic one --from-literal a=b",
    );
    for host in PLANES {
        lab.sh(
            host,
            &format!(
                "cd /etc/kubernetes
                kubectl --server https://{}:6443 get secret one
                kubectl get node {host} -o yaml | grep -c node-role.kubernetes.io/control-plane | grep -x 2
                grep -c kubelet-client-current.pem kubelet.conf | grep -x 2
                kubectl --kubeconfig kubelet.conf get node {host}
                [ {host} = cp1 ] || [ ! -e super-admin.conf ]",
                lab.addr(host)
            ),
        );
    }

    // Plain kubeadm adds a member, which a stored list of the first members would prevent.
    lab.list("cp4");
    lab.boot("apply --limit cp4 --skip kubeadm.join --skip node.* --skip network.verify --skip security.harden")
        .ok();
    let join = lab.sh("cp2", "kubeadm token create --print-join-command");
    lab.sh("cp4", &format!("{join} --control-plane"));
    eventually("the fourth is Ready", 90, || {
        lab.ready_nodes("cp4") == "cp1 cp2 cp3 cp4"
    });
}

mod slow {
    use super::*;

    /// Cuts the host off from etcd's peers, or lets it reach them again.
    fn peers(lab: &Lab, host: &str, verb: &str) {
        let rule =
            format!("for end in sport dport; do ip rule {verb} ipproto 6 $end 2380 prohibit; done");
        lab.sh(host, &rule);
    }

    fn impatient(name: &str) -> Lab {
        let lab = three_planes(name, "");
        lab.append("[kubeadm.init.timeouts]\ncontrolPlaneComponentHealthCheck = '45s'");
        lab
    }

    #[test]
    #[ignore = "needs the lab"]
    fn two_serve_without_the_third() {
        let lab = impatient("together-third");
        peers(&lab, "cp3", "add");
        lab.boot("apply")
            .exits(1)
            .says("cp3: kubeadm.start-together failed")
            .says("etcd needs a majority");
        assert_eq!(lab.ready_nodes("cp2"), "cp1 cp2");
        lab.sh("cp2", "kubectl create configmap kept");
        peers(&lab, "cp3", "del");
        lab.boot("apply").ok();
        await_states(&lab, &HEALTHY);
        lab.sh(
            "cp3",
            "kubectl get configmap kept; [ ! -e /etc/kubernetes/super-admin.conf ]",
        );
        lab.boot("plan --check").ok();
    }

    #[test]
    #[ignore = "needs the lab"]
    fn two_serve_without_the_founder() {
        let lab = impatient("together-founder");
        peers(&lab, "cp1", "add");
        lab.boot("apply").exits(1).says("cp1: kubeadm.init failed");
        assert_eq!(
            lab.read("pki/ca.crt").trim(),
            lab.sh("cp1", "cat /etc/kubernetes/pki/ca.crt")
        );
        assert_eq!(lab.ready_nodes("cp2"), "cp2 cp3");
        lab.sh("cp2", "kubectl create configmap kept");
        peers(&lab, "cp1", "del");
        lab.boot("apply").ok();
        await_states(&lab, &HEALTHY);
        lab.sh("cp1", "kubectl get configmap kept");
        lab.boot("plan --check").ok();
    }

    #[test]
    #[ignore = "needs the lab"]
    fn a_start_that_fails_on_all_goes_on_from_any_host_once_it_is_mended() {
        let lab = impatient("together-all");
        let flag = "scheduler.extraArgs.no-such-flag = 'x'";
        lab.replace("[kubeadm.cluster]", &format!("[kubeadm.cluster]\n{flag}"));
        lab.boot("apply").exits(1).says("failed: cp");
        // The API serves, though no host is a member yet.
        let login = "--kubeconfig /etc/kubernetes/super-admin.conf";
        lab.sh("cp3", &format!("kubectl {login} create configmap kept"));

        lab.boot("node reset --target cp2 --yes")
            .exits(1)
            .says("no other control plane has finished starting");

        // The founder comes back blank. It must not start a second cluster.
        lab.lab("add cp1");
        lab.boot("node forget-key cp1").ok();
        lab.replace(flag, "");
        let steps = lab.json("apply").ok().steps();
        assert!(steps.contains(&"cp2 kubeadm.init".to_owned()), "{steps:?}");
        assert!(steps.contains(&"cp1 kubeadm.join".to_owned()), "{steps:?}");
        await_states(&lab, &HEALTHY);
        lab.sh("cp1", "kubectl get configmap kept");
        lab.boot("plan --check").ok();
    }

    #[test]
    #[ignore = "needs the lab"]
    fn a_backup_is_restored_over_an_unfinished_start() {
        let lab = three_planes("together-restore", "");
        lab.boot("apply").ok();
        lab.sh("cp1", "kubectl create configmap kept");
        let archive = lab.folder.join("own.tar.gz");
        lab.boot(&format!("etcd backup {}", archive.display())).ok();
        lab.sh("cp1", "kubectl create configmap later");
        for host in PLANES {
            let members = PLANES.map(|own| format!("{own}=https://{}:2380", lab.addr(own)));
            let unfinish = "cd /var/lib/boot; echo init >attempt; tee pending/first-members-0";
            lab.sh(host, &format!("echo {} | ({unfinish})", members.join(",")));
        }
        lab.boot(&format!("etcd restore {} --yes", archive.display()))
            .ok();
        await_states(&lab, &HEALTHY);
        for host in PLANES {
            let server = format!("--server https://{}:6443", lab.addr(host));
            let names = lab.sh(host, &format!("kubectl {server} get configmaps -o name"));
            assert!(
                names.contains("kept") && !names.contains("later"),
                "{names}"
            );
        }
    }

    #[test]
    #[ignore = "needs the lab"]
    fn a_host_that_fails_kubeadms_checks_is_left_out() {
        let lab = impatient("together-checks");
        lab.append("[[files]]\npath = '/etc/kubernetes/manifests/kube-scheduler.yaml'\ncontent = ''\nhosts = ['cp3']");
        let ran = lab.json("apply").exits(1);
        assert!(ran.steps().contains(&"cp2 kubeadm.join".to_owned()));
        assert_eq!(lab.ready_nodes("cp1"), "cp1 cp2");
    }
}
