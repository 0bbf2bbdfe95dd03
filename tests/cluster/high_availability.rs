//! Three control planes behind a VIP.

use serde_json::{Value, json};

use crate::lab::{Lab, eventually};

const PLANES: [&str; 3] = ["cp1", "cp2", "cp3"];

#[test]
#[ignore = "needs the lab"]
fn the_cluster_outlives_the_holder_of_its_vip() {
    let lab = Lab::up("ha", "cp1 cp2 cp3 w1 w2");
    let vip = lab.addr("vip");
    lab.set(&format!("vip = \"{vip}\""));
    let settings = lab.read("cluster.toml");
    lab.list("cp1 cp2 w1");
    lab.boot("apply").ok();
    let ca = lab.read("pki/ca.crt");

    // A blank host first in the list, and alone in the run, joins: it starts nothing.
    lab.write("cluster.toml", &settings);
    lab.list("cp3 w1 cp2 cp1");
    let steps = lab
        .json("node join --role control-plane --target cp3")
        .ok()
        .steps();
    assert_eq!(steps[..2], ["cp1 vip.configure", "cp2 vip.configure"]);
    assert!(steps.contains(&"cp3 kubeadm.join".to_owned()), "{steps:?}");
    assert_eq!(lab.sh("cp3", "cat /etc/kubernetes/pki/ca.crt"), ca.trim());
    assert_eq!(lab.ready_nodes("cp3"), "cp1 cp2 cp3 w1");
    lab.boot("plan --check").ok();
    assert!(!lab.sh("cp1", "kubectl get nodes -o wide").contains(&vip));

    let dns_nodes = "kubectl -n kube-system get pods -l k8s-app=kube-dns -o wide --no-headers \
                     | awk '$2 == \"1/1\" { print $(NF - 2) }' | sort -u | wc -l";
    eventually("DNS runs on two nodes", 90, || {
        lab.sh("cp1", dns_nodes) == "2"
    });

    let holds = |host: &&str| lab.sh(host, "ip -o addr").contains(&format!("{vip}/"));
    let holders: Vec<&str> = PLANES.into_iter().filter(holds).collect();
    let [holder] = holders[..] else {
        panic!("the VIP is on {holders:?}")
    };
    lab.lab(&format!("stop {holder}"));
    let others: Vec<&str> = PLANES.into_iter().filter(|host| *host != holder).collect();
    eventually("the API answers at the VIP again", 90, || {
        lab.try_sh("w1", &format!("curl -fsk -m 2 https://{vip}:6443/readyz"))
            .code
            == Some(0)
    });
    assert_eq!(others.iter().copied().filter(holds).count(), 1);

    let logins = || {
        lab.sh(
            "w1",
            "journalctl --sync; journalctl -u ssh -o cat | grep -c Accepted",
        )
    };
    let before = logins();
    lab.boot("node join --target w2")
        .ok()
        .says("going on without this control plane");
    assert_eq!(logins(), before, "adding a worker contacted another");
    assert!(lab.ready_nodes(others[0]).contains("w2"));

    lab.replace("[[hosts]]\ntarget = \"w1\"\nrole = \"worker\"", "");
    let status = lab.json("status").ok().events("status").remove(0);
    assert_eq!(status["api"], true);
    assert_eq!(node(&status, holder)["state"], "unreachable");
    assert_eq!(node(&status, others[0])["etcd"], "healthy");
    assert_eq!(node(&status, "w1")["listed"], json!(false));
    assert!(node(&status, "w2")["certificate_days"].as_i64() > Some(300));

    // With quorum lost there is no API, and still a status, and still no second cluster.
    lab.lab(&format!("stop {}", others[0]));
    eventually("status shows the outage", 90, || {
        lab.json("status").ok().events("status")[0]["api"] == false
    });
    lab.boot("status").ok().says("unreachable").says(others[1]);
    assert_eq!(lab.read("pki/ca.crt"), ca);
}

fn node<'a>(status: &'a Value, name: &str) -> &'a Value {
    let mut nodes = status["nodes"].as_array().unwrap().iter();
    nodes
        .find(|node| node["name"] == name || node["host"] == name)
        .expect(name)
}
