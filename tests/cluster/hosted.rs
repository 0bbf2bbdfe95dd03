//! Workers for a control plane that boot knows only by a kubeconfig.

use std::fs;
use std::process::{Child, Command};

use crate::lab::{Lab, eventually, path_with_kubectl};
use crate::support::{Ran, command};

/// What a provider might run: no objects for joins, no DNS, and kubelets verified by its own CA.
const PROVIDER: &str = r#"
[kubeadm.init]
skipPhases = ["bootstrap-token", "upload-config", "show-join-command", "addon/coredns"]
[kubeadm.cluster.apiServer.extraArgs]
kubelet-certificate-authority = "/etc/kubernetes/pki/ca.crt"
"#;

/// The tenant's folder is `tenant/` in the provider's, and has no way to log in to cp1.
fn spawn(lab: &Lab, arguments: &str) -> Child {
    let mut boot = command(&lab.folder.join("tenant"), arguments);
    boot.current_dir(&lab.folder)
        .env("PATH", path_with_kubectl());
    boot.spawn().unwrap()
}

fn wait(child: Child) -> Ran {
    child.wait_with_output().unwrap().into()
}

fn boot(lab: &Lab, arguments: &str) -> Ran {
    wait(spawn(lab, arguments))
}

mod slow {
    #[test]
    #[ignore = "needs the lab"]
    fn workers_join_a_control_plane_that_lacks_kubeadms_objects() {
        super::join_workers();
    }
}

fn join_workers() {
    let lab = Lab::up("hosted", "cp1 w1 w2");
    let settings = lab.read("cluster.toml");
    let settings = settings
        .lines()
        .filter(|line| !line.starts_with("kubernetes =") && !line.starts_with("cni ="));
    let settings = settings.collect::<Vec<_>>().join("\n");
    lab.write("tenant/cluster.toml", &settings);
    lab.write(
        "tenant/ssh_config",
        &lab.read("ssh_config").replace("Host cp1", "Host none"),
    );
    lab.set("kubelet_ca = false");
    lab.append(PROVIDER);
    lab.boot("node bootstrap --target cp1 --skip 'addons.*' --skip 'node.*' --skip network.verify")
        .ok();
    lab.sh(
        "cp1",
        "kubectl -n kube-system create configmap kubelet-config --from-literal=kubelet='{
          \"apiVersion\": \"kubelet.config.k8s.io/v1beta1\", \"kind\": \"KubeletConfiguration\",
          \"authentication\": { \"x509\": { \"clientCAFile\": \"/etc/kubernetes/pki/ca.crt\" } },
          \"cgroupDriver\": \"cgroupfs\", \"maxPods\": 77 }'",
    );
    let providers = || {
        lab.sh(
            "cp1",
            "kubectl -n kube-system get configmap kubelet-config -o yaml",
        )
    };
    let before = providers();

    let join = "node join --kubeconfig admin.conf --target";
    let plan = boot(&lab, &format!("{join} w1 --dry-run"))
        .ok()
        .says("hosted.prepare");
    let plan = plan
        .says("create ConfigMap kube-public/cluster-info")
        .says("kubelet 1.34.3");
    plan.never_says("ConfigMap kube-system/kubelet-config")
        .never_says("flannel");
    assert_eq!(lab.read("tenant/cluster.toml"), settings);
    lab.try_sh("cp1", "kubectl -n kube-public get configmap cluster-info")
        .exits(1);

    for child in ["w1", "w2"].map(|host| spawn(&lab, &format!("{join} {host}"))) {
        wait(child).ok();
    }
    assert!(lab.read("tenant/cluster.toml").contains("admin.conf"));
    assert!(lab.read("tenant/boot.lock").contains("ca_sha256"));
    assert_eq!(providers(), before);
    assert_eq!(
        lab.sh("cp1", "kubectl get daemonsets -A -o name"),
        "daemonset.apps/kube-proxy"
    );
    for host in ["w1", "w2"] {
        let kubelet = lab.sh(
            "cp1",
            &format!("kubectl get --raw /api/v1/nodes/{host}/proxy/configz"),
        );
        assert!(
            kubelet.contains(r#""maxPods":77"#) && kubelet.contains(r#""cgroupDriver":"systemd""#)
        );
    }
    boot(&lab, "plan --check").ok();

    only_exact_requests_are_approved_later(&lab);
    add_ons_come_when_asked_for(&lab);
    other_clusters_and_versions_are_refused(&lab);
    let tokens = "kubectl -n kube-system get secrets --field-selector type=bootstrap.kubernetes.io/token -o name";
    assert_eq!(lab.sh("cp1", tokens), "");
}

fn only_exact_requests_are_approved_later(lab: &Lab) {
    let own = format!("DNS:w1,IP:{}", lab.addr("w1"));
    let requests = [
        ("renewal", "w1", "w1", own.clone()),
        ("extra-name", "w1", "w1", format!("{own},DNS:kubernetes")),
        ("by-another", "w2", "w1", own),
        ("unlisted", "w9", "w9", "DNS:w9".to_owned()),
    ];
    for (name, user, subject, names) in requests {
        let mut openssl = Command::new("openssl");
        openssl.args(
            "req -new -nodes -keyout /dev/null -newkey ec -pkeyopt ec_paramgen_curve:P-256"
                .split(' '),
        );
        openssl.args([
            "-subj",
            &format!("/O=system:nodes/CN=system:node:{subject}"),
        ]);
        openssl.args(["-addext", &format!("subjectAltName={names}")]);
        let pem = Ran::from(openssl.output().unwrap()).ok().stdout;
        // The API server itself may refuse a node that asks in another's name, so that one is no node.
        let group = if user == subject {
            "system:nodes"
        } else {
            "system:masters"
        };
        lab.sh(
            "cp1",
            &format!(
                "kubectl create --as system:node:{user} --as-group {group} -f - <<END
apiVersion: certificates.k8s.io/v1
kind: CertificateSigningRequest
metadata: {{name: {name}, labels: {{test: a}}}}
spec:
  signerName: kubernetes.io/kubelet-serving
  usages: [digital signature, server auth]
  request: $(echo '{pem}' | base64 -w0)
END"
            ),
        );
    }
    let ran = boot(lab, "apply --output json")
        .ok()
        .says("did not approve extra-name");
    assert_eq!(ran.steps(), ["w1 hosted.approve"]);
    assert_eq!(
        lab.sh(
            "cp1",
            "kubectl get csr -l test | awk '/Approved/ { print $1 }'"
        ),
        "renewal"
    );
    boot(lab, "plan --check").ok();
}

fn add_ons_come_when_asked_for(lab: &Lab) {
    fs::rename(lab.folder.join("addons"), lab.folder.join("tenant/addons")).unwrap();
    lab.sh("cp1", "kubectl delete clusterrolebinding kubeadm:get-nodes");
    boot(lab, "apply --parallel 1").ok();
    lab.sh("cp1", "kubectl get clusterrolebinding kubeadm:get-nodes");
    eventually("all are Ready", 60, || {
        lab.ready_nodes("cp1") == "cp1 w1 w2"
    });
    boot(lab, "plan --check").ok();
}

fn other_clusters_and_versions_are_refused(lab: &Lab) {
    let (settings, lock) = (
        lab.read("tenant/cluster.toml"),
        lab.read("tenant/boot.lock"),
    );
    lab.write(
        "tenant/cluster.toml",
        &format!("kubernetes = '1.35'\n{settings}"),
    );
    boot(lab, "apply")
        .exits(2)
        .says("its workers cannot run 1.35");
    lab.write("tenant/cluster.toml", &settings);

    let (start, end) = lock.split_once("ca_sha256 = \"").unwrap();
    lab.write(
        "tenant/boot.lock",
        &format!("{start}ca_sha256 = \"{}{}", "0".repeat(64), &end[64..]),
    );
    lab.write("other.conf", &lab.read("admin.conf"));
    for arguments in [
        "apply",
        "addon list",
        "node join --kubeconfig other.conf --target w1",
    ] {
        boot(lab, arguments)
            .exits(2)
            .says("kubeconfig of another cluster");
    }
    assert_eq!(lab.read("tenant/cluster.toml"), settings);
}
