//! `boot_probe` finds the URL of a static pod's own container.

const COMPONENTS: &str = include_str!("../../src/steps/reconfigure/components.sh");

const OWN: &str = "  - command:
    - etcd
    env:
    - name: sidecar
      value: x
    livenessProbe:
      httpGet:
        host: 127.0.0.1
        path: /livez
        port: 2300
        scheme: HTTP
    name: etcd
    ports:
    - containerPort: 2381
      name: probe-port
    - name: metrics
      containerPort: 9000
    readinessProbe:
      httpGet:
        host: 127.0.0.1
        path: /readyz
        port: probe-port
        scheme: HTTP
";
const SIDECAR: &str = "  - name: sidecar
    env:
    - name: etcd
    ports:
    - containerPort: 8443
      name: probe-port
    readinessProbe:
      httpGet:
        host: 10.0.0.9
        path: /readyz
        port: 8443
        scheme: HTTPS
";

fn probe(containers: &[&str]) -> Option<String> {
    let folder = tempfile::tempdir().unwrap();
    let manifest = format!(
        "metadata:\n  name: etcd\nspec:\n  containers:\n{}  initContainers:\n{SIDECAR}  volumes:\n  \
        - hostPath:\n      path: /healthy\n    name: etcd\n",
        containers.concat()
    );
    std::fs::write(folder.path().join("etcd.yaml"), manifest).unwrap();
    let script = format!("{COMPONENTS}\nboot_manifests=.\nboot_probe etcd");
    let (url, found) = crate::sh(folder.path(), &script);
    found.then_some(url)
}

#[test]
fn neither_a_sidecar_nor_another_port_is_taken() {
    let indented: String = OWN.lines().map(|line| format!("  {line}\n")).collect();
    for containers in [&[OWN][..], &[OWN, SIDECAR], &[SIDECAR, OWN], &[&indented]] {
        assert_eq!(probe(containers).unwrap(), "http://127.0.0.1:2381/readyz");
    }
    assert_eq!(probe(&[SIDECAR]), None);
}

#[test]
fn a_container_without_a_readiness_probe_is_asked_whether_it_lives() {
    let (own, _) = OWN.split_once("    readinessProbe").unwrap();
    let own = own.replace("127.0.0.1", "'::1'").replace("HTTP", "HTTPS");
    assert_eq!(probe(&[&own, SIDECAR]).unwrap(), "https://[::1]:2300/livez");
}
