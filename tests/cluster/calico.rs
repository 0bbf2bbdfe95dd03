//! `cni = "calico"`. Its charts are upstream's, so this needs `LAB_CALICO`: see docs/lab.md.
//! The lab has none of its images, so the API server judges the objects and no pod of it runs.

mod slow {
    use std::path::PathBuf;

    use serde_json::{Value, json};

    use crate::lab::Lab;

    #[test]
    #[ignore = "needs the lab"]
    fn the_api_accepts_each_release_of_the_real_charts() {
        let charts = PathBuf::from(std::env::var_os("LAB_CALICO").expect("set LAB_CALICO"));
        let lab = Lab::up("calico", "cp1");
        lab.unpack("mirror", &charts);
        let list =
            "cd /srv/files; tar -xzf /mnt/downloads/get.helm.sh/helm-*.tar.gz --strip-components 1
            ./helm repo index charts; ls charts | sed -n 's/^tigera-operator-\\(.*\\).tgz/\\1/p'";
        let versions = lab.sh("mirror", list);
        assert!(versions.lines().count() > 1);
        std::fs::remove_dir_all(lab.folder.join("addons")).unwrap();
        lab.replace("cni = \"none\"", "cni = 'calico'");
        lab.list("cp1");
        lab.append("[security]\npod_security = 'restricted'");
        lab.append("[downloads.mirrors]\ncharts = { 'https://docs.tigera.io/calico' = 'https://files.lab.test' }");
        lab.append("[addons.calico]");
        let settings = lab.read("cluster.toml");
        let skip = "--skip node.ready,network.verify,addons.ready";
        for version in versions.lines() {
            lab.write(
                "cluster.toml",
                &format!("{settings}version = '{version}'\n"),
            );
            lab.boot(&format!("apply {skip}")).ok();
            lab.boot(&format!("plan --check {skip}")).ok();
            let spec = lab.sh(
                "cp1",
                "kubectl get installation default -o jsonpath='{.spec.calicoNetwork}'",
            );
            let spec: Value = serde_json::from_str(&spec).unwrap();
            assert_eq!(
                (&spec["bgp"], &spec["nodeAddressAutodetectionV4"]),
                (
                    &json!("Disabled"),
                    &json!({ "kubernetes": "NodeInternalIP" })
                )
            );
            assert_eq!(
                (
                    &spec["ipPools"][0]["cidr"],
                    &spec["ipPools"][0]["encapsulation"]
                ),
                (&json!("10.244.0.0/16"), &json!("VXLAN"))
            );
            let pods = lab.sh("cp1", "kubectl -n tigera-operator wait --for create pod -l name=tigera-operator; kubectl get jobs -A -o name");
            assert!(!pods.contains("uninstall"));
        }
        lab.replace("cni = 'calico'", "cni = 'none'");
        lab.write("addons/calico/addon.toml", "format = 1\nnetwork = true");
        lab.write(
            "addons/calico/own.yaml",
            "{apiVersion: v1, kind: ConfigMap, metadata: {name: own}}",
        );
        lab.boot("plan")
            .exits(2)
            .says("from boot's calico to your own");
        // What Calico's pods would have left.
        lab.sh("cp1", "mkdir /var/lib/calico; ip link add vxlan.calico type vxlan id 4096 dstport 4789
            iptables -N cali-INPUT; iptables -I INPUT -j cali-INPUT; ip route add blackhole 10.244.9.0/26 proto 80");
        lab.boot("cluster reset --yes").ok();
        assert_eq!(lab.sh("cp1", "{ ls /var/lib; ip link; iptables-save; ip route; } | grep -E 'cali|blackhole' || true"), "");
    }
}
