//! `boot diagnose`, against planted faults.

mod slow {
    use serde_json::Value;

    use crate::lab::{Lab, eventually};

    const ALARM: &str = r#"cd /etc/kubernetes/pki/etcd
        ask() { curl -fsS --cacert ca.crt --cert healthcheck-client.crt --key healthcheck-client.key "https://127.0.0.1:2379/v3/maintenance/$1" -d "$2"; }
        id=$(ask status '{}' | sed 's/.*"member_id":"\([0-9]*\)".*/\1/')
        alarm() { ask alarm "{\"action\": \"$1\", \"memberID\": \"$id\", \"alarm\": \"NOSPACE\"}"; }
        alarm"#;
    const EXPIRE: &str = "cd /var/lib/kubelet/pki; cp kubelet.crt /root
        openssl req -x509 -key kubelet.key -subj /CN=w1 -addext basicConstraints=CA:FALSE \
            -not_before 20200101000000Z -not_after 20200102000000Z -out kubelet.crt";
    /// Lab hosts share the machine's clock, so only the program that tells the time is wrong.
    const SKEW: &str = r#"printf '%s\n' '#!/bin/sh' 'exec /bin/date -d "+10 minutes" "$@"' >/usr/local/bin/date; chmod +x /usr/local/bin/date"#;
    const NEW_DNS_PODS: &str =
        "kubectl -n kube-system delete pods -l k8s-app=kube-dns --grace-period 1";

    /// The problems, each as `CHECK HOST: MESSAGE`.
    fn problems(lab: &Lab) -> Vec<String> {
        let diagnosis = lab
            .boot_in(&lab.folder, "diagnose -o json")
            .ok()
            .events("diagnosis")
            .remove(0);
        let all = diagnosis["findings"].as_array().unwrap().iter();
        let line = |own: &Value| {
            assert!(own["fix"].as_str().unwrap().len() > 10, "{own}");
            let [check, host, message] =
                ["check", "host", "message"].map(|key| own[key].as_str().unwrap_or("-"));
            format!("{check} {host}: {message}")
        };
        all.filter(|own| own["severity"] == "problem")
            .map(line)
            .collect()
    }

    /// Waits until the first problem starts with `expected[0]`, and others with the rest.
    #[track_caller]
    fn expect(lab: &Lab, expected: &[&str]) {
        let mut found = Vec::new();
        eventually(&format!("diagnose says {expected:?}"), 150, || {
            let before = std::mem::replace(&mut found, problems(lab));
            if found != before {
                println!("{found:?}");
            }
            let leads = found
                .first()
                .map(|first| expected.first().is_some_and(|own| first.starts_with(own)));
            leads.unwrap_or(expected.is_empty())
                && expected
                    .iter()
                    .all(|own| found.iter().any(|line| line.starts_with(own)))
        });
    }

    #[test]
    #[ignore = "needs the lab"]
    fn each_planted_fault_is_named_before_its_symptoms() {
        let lab = Lab::up("diagnose", "cp1 cp2 cp3 w1");
        lab.set(&format!("vip = '{}'", lab.addr("vip")));
        lab.list("cp1 cp2 cp3 w1");
        lab.boot("apply").ok();
        lab.boot("diagnose --check")
            .ok()
            .says("No problems on 4 nodes");
        let fault = |hosts: &str, plant: &str, expected: &[&str], mend: &str| {
            hosts.split(' ').for_each(|host| drop(lab.sh(host, plant)));
            expect(&lab, expected);
            hosts.split(' ').for_each(|host| drop(lab.sh(host, mend)));
            expect(&lab, &[]);
        };
        let stopped = [
            "kubelet w1: kubelet is stopped",
            "node w1: the node is not Ready",
        ];
        fault(
            "w1",
            "systemctl stop kubelet",
            &stopped,
            "systemctl start kubelet",
        );
        fault(
            "w1",
            "systemctl stop containerd",
            &["runtime w1: containerd is stopped"],
            "systemctl start containerd",
        );
        for (unit, check, file) in [
            ("kubelet", "kubelet", "/var/lib/kubelet/config.yaml"),
            ("containerd", "runtime", "/etc/containerd/config.toml"),
        ] {
            let (plant, mend) = (
                format!("echo '[ broken' >>{file}"),
                format!("sed -i '$d' {file}"),
            );
            let restart = format!("systemctl restart {unit} || true");
            fault(
                "w1",
                &format!("{plant}; {restart}"),
                &[&format!("{check} w1: {unit} keeps restarting")],
                &format!("{mend}; {restart}"),
            );
        }
        let fill = "mount -t tmpfs -o size=4m tmpfs /var/log; fallocate -l 4000K /var/log/full";
        fault(
            "w1",
            fill,
            &["disk w1: the disk at /var/log is 9"],
            "umount -l /var/log",
        );
        let expired =
            ["certificate w1: the certificate /var/lib/kubelet/pki/kubelet.crt has expired"];
        fault(
            "w1",
            EXPIRE,
            &expired,
            "cp /root/kubelet.crt /var/lib/kubelet/pki",
        );
        fault(
            "w1",
            SKEW,
            &["clock w1: its clock is"],
            "rm /usr/local/bin/date",
        );
        for (rule, expected) in [
            (
                "tcp --dport 10250",
                "port w1: its port 10250 is blocked for cp",
            ),
            ("udp --dport 8472", "pod-network w1: it"),
        ] {
            let [plant, mend] =
                ["-I", "-D"].map(|how| format!("iptables {how} INPUT ! -i lo -p {rule} -j DROP"));
            fault("w1", &plant, &[expected], &mend);
        }
        let [raise, disarm] = ["ACTIVATE", "DEACTIVATE"].map(|action| format!("{ALARM} {action}"));
        fault(
            "cp1",
            &raise,
            &["etcd-alarm -: etcd has the alarm NOSPACE"],
            &disarm,
        );
        let lost = [
            "static-pod cp3: etcd is not running",
            "etcd cp3: its member of etcd is lost",
        ];
        fault(
            "cp3",
            "mv /etc/kubernetes/manifests/etcd.yaml /root",
            &lost,
            "mv /root/etcd.yaml /etc/kubernetes/manifests",
        );
        let unheld = [
            "unit cp1: keepalived is stopped",
            "endpoint -: nobody holds the VIP",
        ];
        fault(
            "cp1 cp2 cp3",
            "systemctl stop keepalived",
            &unheld,
            "systemctl start keepalived",
        );
        let [none, two] = [0, 2].map(|count| {
            format!("kubectl -n kube-system scale deployment coredns --replicas {count}")
        });
        fault("cp1", &none, &["dns -: no DNS pod is ready"], &two);
        let [spoil, mend] = ["s/kubernetes cluster.local/kubernetes other.local/", "s/other.local/cluster.local/"]
            .map(|edit| format!("kubectl -n kube-system get cm coredns -o yaml | sed '{edit}' | kubectl replace -f -; {NEW_DNS_PODS}"));
        fault(
            "cp1",
            &spoil,
            &["dns cp1: the cluster's DNS does not resolve"],
            &mend,
        );
        let pull = ["image -: the image registry.lab.test/absent:1 cannot be pulled"];
        fault(
            "cp1",
            "kubectl run absent --image registry.lab.test/absent:1",
            &pull,
            "kubectl delete pod absent",
        );

        lab.lab("stop cp2");
        lab.lab("stop cp3");
        expect(
            &lab,
            &[
                "host cp2: boot cannot log in",
                "etcd -: etcd has no quorum",
                "api -: no API server answers",
            ],
        );
        println!(
            "{}",
            lab.boot("diagnose --check")
                .exits(3)
                .says("evidence:")
                .says("fix:")
                .stdout
        );
    }
}
