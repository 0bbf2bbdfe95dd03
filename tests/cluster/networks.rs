//! One cluster on an awkward network: two cards, two families, a proxy and private registries.

use crate::lab::{Lab, eventually};

const SECRETS: [&str; 3] = [
    "proxy-s3cret",
    "registry-s3cret",
    // The registry's login, as HTTP sends it.
    "cHVsbDpyZWdpc3RyeS1zM2NyZXQ",
];

mod slow {
    use super::*;

    #[test]
    #[ignore = "needs the lab"]
    fn a_cluster_is_built_on_an_awkward_network() {
        let lab = Lab::up("networks", "cp1 w1 proxy");
        lab.install("w1", "systemd-resolved");
        lab.sh(
            "w1",
            &format!(
                "echo DNS={} >>/etc/systemd/resolved.conf; systemctl restart systemd-resolved
            ln -sf /run/systemd/resolve/stub-resolv.conf /etc/resolv.conf",
                lab.addr("mirror")
            ),
        );
        use_private_registries(&lab);
        force_a_proxy(&lab);
        lab.lab("nic cp1");
        lab.lab("nic w1");
        lab.replace(
        "[network]",
        "[network]\npods = ['10.244.0.0/16', 'fd00:244::/56']\nservices = ['10.96.0.0/12', 'fd00:96::/112']",
    );

        let target = format!("[{}]", lab.addr("-6 w1"));
        let runs = [
            lab.json("-v node bootstrap --target cp1 --dry-run").ok(),
            lab.json("-v node bootstrap --target cp1").ok(),
            lab.json(&format!("-v node join --target {target}")).ok(),
        ];
        let said = runs.map(|ran| ran.text()).concat() + &lab.logs();
        for secret in SECRETS {
            assert!(!said.contains(secret), "{secret}");
        }
        lab.assert_pods_connect("cp1", "cp1", "w1");
        one_address_is_used_everywhere(&lab);
        pods_have_both_families(&lab);
        each_kubelet_has_its_own_resolver(&lab);
        only_containerd_has_the_proxy(&lab);
        private_registries_serve(&lab);
        // In particular, the new node and the pod network have not changed anyone's NO_PROXY.
        lab.boot("plan --check").ok();
    }
}

fn use_private_registries(lab: &Lab) {
    let ca = lab.sh("mirror", include_str!("networks_registry.sh"));
    lab.write("private-ca.pem", &ca);
    lab.write("password", "registry-s3cret\n");
    let access = "ca = 'private-ca.pem'\nusername = 'pull'\npassword = { file = 'password' }";
    lab.append(&format!(
        "[registries.'registry.k8s.io']\nmirrors = ['https://private.lab.test:8443']\n{access}\n\
         [registries.'private.lab.test:8444']\n{access}"
    ));
}

/// The hosts also name the proxy in the places where an administrator would.
fn force_a_proxy(lab: &Lab) {
    lab.install("proxy", "tinyproxy");
    lab.sh(
        "proxy",
        "echo 'BasicAuth hosts proxy-s3cret' >>/etc/tinyproxy/tinyproxy.conf
        sed -i '/^Allow /d' /etc/tinyproxy/tinyproxy.conf; systemctl restart tinyproxy",
    );
    let url = format!("http://hosts:proxy-s3cret@{}:8888", lab.addr("proxy"));
    lab.append(&format!("[proxy]\nhttp = '{url}'"));
    for host in ["cp1", "w1"] {
        lab.sh(
            host,
            &format!(
                "ip rule add to {} ipproto 6 prohibit
                printf '%s={url}\\n' https_proxy HTTPS_PROXY >>/etc/environment
                systemctl set-environment HTTPS_PROXY={url} NO_PROXY=10.0.0.0/8,127.0.0.1
                ! curl -s https://dl.k8s.io/",
                lab.addr("mirror")
            ),
        );
    }
}

fn one_address_is_used_everywhere(lab: &Lab) {
    for host in ["cp1", "w1"] {
        let path = "{.status.addresses[?(@.type==\"InternalIP\")].address}";
        assert_eq!(
            lab.sh(
                "cp1",
                &format!("kubectl get node {host} -o jsonpath='{path}'")
            ),
            format!("{} {}", lab.addr(host), lab.addr(&format!("-6 {host}")))
        );
    }
    let address = lab.addr("cp1");
    lab.try_sh(
        "cp1",
        "cat /etc/kubernetes/manifests/* /etc/kubernetes/*.conf",
    )
    .says(&format!("--advertise-address={address}\n"))
    .says(&format!("--listen-peer-urls=https://{address}:2380"))
    .never_says("10.214.");
}

fn pods_have_both_families(lab: &Lab) {
    let address = lab.sh(
        "cp1",
        "kubectl get pod server -o jsonpath='{.status.podIPs[1].ip}'",
    );
    assert!(address.starts_with("fd00:244:"), "{address}");
    let fetch = format!("kubectl exec client -- wget -qO- -T 2 http://[{address}]/");
    eventually("a pod answers over IPv6", 60, || {
        lab.try_sh("cp1", &fetch).stdout.contains("hello from w1")
    });
}

fn each_kubelet_has_its_own_resolver(lab: &Lab) {
    let file = |host| {
        lab.sh(
            host,
            "sed -n 's/^resolvConf: //p' /var/lib/kubelet/config.yaml",
        )
    };
    assert_eq!(file("cp1"), "/etc/resolv.conf");
    assert_eq!(file("w1"), "/run/systemd/resolve/resolv.conf");
}

fn only_containerd_has_the_proxy(lab: &Lab) {
    lab.try_sh("cp1", "kubectl get pods -A -o yaml")
        .says("kube-apiserver")
        .never_says("_PROXY")
        .never_says("_proxy");
    let readable = format!(
        "grep -rsl -e {} /etc/containerd /etc/systemd /var/lib/boot; systemctl show containerd",
        SECRETS.join(" -e ")
    );
    lab.try_sh("w1", &format!("runuser -u ops -- sh -c '{readable}'"))
        .says("boot-proxy.env")
        .never_says("hosts.toml")
        .never_says("config.toml")
        .never_says("s3cret");
}

fn private_registries_serve(lab: &Lab) {
    lab.sh(
        "cp1",
        "kubectl run private --image private.lab.test:8444/busybox:lab --command -- sleep 600
        kubectl wait --for condition=Ready --timeout 120s pod/private",
    );
    lab.try_sh("mirror", "cat /srv/private/access.log")
        .says("/v2/kube-apiserver/blobs/")
        .says("/v2/busybox/manifests/");
    lab.try_sh("mirror", "cat /var/log/mirror.log")
        .never_says("registry.k8s.io/v2/kube-")
        .never_says("registry.k8s.io/v2/pause");
}
