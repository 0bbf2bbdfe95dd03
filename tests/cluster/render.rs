//! What `boot render` writes, against what the real kubeadm reads and makes.

use std::fs;

use boot::template::from_yaml;
use serde_json::Value;

use crate::lab::Lab;
use crate::support::{Ran, command};

/// Compares the rendered objects with those that `kubeadm init` made on `control_plane`.
pub fn assert_objects_are_kubeadms(lab: &Lab, control_plane: &str) {
    let output = lab.folder.join("rendered");
    lab.boot(&format!("render {}", output.display())).ok();
    let mut count = 0;
    for file in fs::read_dir(output.join("cluster")).unwrap() {
        let text = fs::read_to_string(file.unwrap().path()).unwrap();
        let get = format!("kubectl get -o json -f - <<'END'\n{text}END");
        let live: Value = serde_json::from_str(&lab.sh(control_plane, &get)).unwrap();
        let rendered = from_yaml("rendered", &text).unwrap();
        for (own, live) in rendered.iter().zip(live["items"].as_array().unwrap()) {
            count += 1;
            for key in ["rules", "roleRef", "subjects"] {
                assert_eq!(own[key], live[key], "{}", own["metadata"]);
            }
            for (key, text) in own["data"].as_object().into_iter().flatten() {
                let read = |text: &Value| from_yaml(key, text.as_str().unwrap()).unwrap().remove(0);
                assert_within(&read(text), &read(&live["data"][key]), key);
            }
        }
    }
    assert_eq!(count, 14);
}

/// kubeadm adds its defaults.
fn assert_within(own: &Value, live: &Value, at: &str) {
    match own {
        _ if at.ends_with("certificate-authority-data") => assert!(live.is_string()),
        Value::Object(table) => {
            for (key, value) in table {
                assert_within(value, &live[key], &format!("{at}.{key}"));
            }
        }
        Value::Array(items) => {
            assert_eq!(Some(items.len()), live.as_array().map(Vec::len), "{at}");
            for (index, item) in items.iter().enumerate() {
                assert_within(item, &live[index], at);
            }
        }
        _ => assert_eq!(own, live, "{at}"),
    }
}

mod slow {
    use std::path::Path;
    use std::process::Command;

    use super::*;
    use crate::lab::part;

    const SETTINGS: &str = r#"
        swap = "allow"
        hosts = [
          { target = "cp[1:2]", role = "control-plane" },
          { target = "w1", taints = ["disk=slow:NoSchedule"] },
        ]
        [kubelet]
        maxPods = 200
        [kubeadm.cluster]
        apiServer.extraArgs.audit-log-maxage = 7
        apiServer.extraVolumes = [{ name = "audit", hostPath = "/var/log/audit", mountPath = "/audit" }]
        etcd.local.extraArgs.quota-backend-bytes = 4000000000
        [kubeadm.join]
        nodeRegistration.kubeletExtraArgs.v = 2
    "#;

    /// Whether kubeadm reads the file without complaint, or what it says.
    fn check(kubeadm: &Path, minor: &str, file: &Path) -> Result<(), String> {
        // kubeadm looks for a default route. This network has a loopback device and nothing else.
        const ISOLATE: &str = r#"ip link set lo up && ip address add 198.51.100.1/24 dev lo &&
            ip route add default via 198.51.100.2 dev lo && exec "$@""#;
        let mut run = Command::new("unshare");
        run.args(["--map-root-user", "--net", "sh", "-c", ISOLATE, "sh"]);
        run.arg(kubeadm);
        match minor {
            "1.23" => run.args(["config", "migrate", "--old-config"]),
            _ => run.args(["config", "validate", "--config"]),
        };
        let ran: Ran = run.arg(file).output().unwrap().into();
        // Some versions only warn of an unknown field.
        let fine = ran.code == Some(0) && !ran.stderr.contains("error unmarshaling");
        fine.then_some(()).ok_or(ran.stderr)
    }

    #[test]
    #[ignore = "needs the lab"]
    fn each_kubeadm_accepts_the_documents() {
        let mut minors = Vec::new();
        for release in fs::read_dir(part("kubeadm")).unwrap() {
            let release = release.unwrap();
            let version = release.file_name().into_string().unwrap();
            let (kubeadm, minor) = (release.path().join("kubeadm"), &version[..4]);
            let folder = tempfile::tempdir().unwrap();
            let settings = format!("kubernetes = '{version}'\n{SETTINGS}");
            fs::write(folder.path().join("cluster.toml"), settings).unwrap();
            let mut boot = command(folder.path(), "render out");
            Ran::from(boot.current_dir(&folder).output().unwrap()).ok();

            let at = |path: &str| folder.path().join("out").join(path);
            let mut shared = Vec::new();
            for (file, key) in [("kubeadm", "ClusterConfiguration"), ("kubelet", "kubelet")] {
                let text = fs::read_to_string(at(&format!("cluster/{file}-config.yaml"))).unwrap();
                let map = from_yaml(file, &text).unwrap().remove(0);
                shared.push(map["data"][key].as_str().unwrap().to_owned());
            }
            fs::write(at("shared.yaml"), shared.join("---\n")).unwrap();
            let hosts = ["cp1", "cp2", "w1"].map(|host| format!("hosts/{host}/kubeadm.yaml"));
            for file in hosts.iter().map(String::as_str).chain(["shared.yaml"]) {
                assert_eq!(
                    check(&kubeadm, minor, &at(file)),
                    Ok(()),
                    "{version} {file}"
                );
                let text = fs::read_to_string(at(file)).unwrap();
                let misspelt = text.replacen("\nkind:", "\nmisspelt: true\nkind:", 1);
                fs::write(at(file), misspelt).unwrap();
                assert!(
                    check(&kubeadm, minor, &at(file)).is_err(),
                    "{version} {file}"
                );
            }
            minors.push(minor.to_owned());
        }
        minors.sort();
        assert_eq!(minors, ["1.23", "1.30", "1.31", "1.32", "1.33", "1.34"]);
    }
}
