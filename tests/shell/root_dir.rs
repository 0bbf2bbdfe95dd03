//! A reset finds the kubelet's `root-dir` however the flag is written.

const FUNCTIONS: &str = include_str!("../../src/steps/removal/clean.sh");

const SETTINGS: &str = r#"
KUBELET_KUBEADM_ARGS="--node-ip=192.0.2.1 --root-dir=/a"
KUBELET_EXTRA_ARGS=--root-dir /b --v=2
Environment='KUBELET_EXTRA_ARGS=--root_dir="/c d"'
# KUBELET_EXTRA_ARGS=--root-dir=/commented
KUBELET_EXTRA_ARGS=--cert-dir=/other
"#;

#[test]
fn every_spelling_is_read_and_no_comment() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("settings"), SETTINGS).unwrap();
    let (roots, _) = crate::sh(
        folder.path(),
        &format!("{FUNCTIONS}\nroot_dirs_in <settings"),
    );
    assert_eq!(roots, "/a\n/b\n/c d");
}
