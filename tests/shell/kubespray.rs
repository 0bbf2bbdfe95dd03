//! When the move from Kubespray lets go of nginx-proxy.

use std::process::Command;

/// Whether the proxy's manifest is still there after its retirement, with these stand-ins.
fn stays(stand_ins: &str) -> bool {
    let manifest = tempfile::NamedTempFile::new().unwrap();
    let script = format!(
        "boot_fail() {{ exit 1; }}; boot_copy() {{ :; }}; sleep() {{ :; }}; ss() {{ :; }}\n{}\n{stand_ins}\nboot_retire_proxy \"$0\"",
        include_str!("../../src/steps/kubespray/move.sh")
    );
    let mut shell = Command::new("sh");
    shell
        .args(["-ec", &script])
        .arg(manifest.path())
        .output()
        .unwrap();
    manifest.path().exists()
}

#[test]
fn the_proxy_goes_only_when_it_is_known_to_be_unused_and_has_a_copy() {
    assert!(!stays(""));
    assert!(stays(
        r#"ss() { echo '0 0 a b users:(("cilium",pid=1))'; }"#
    ));
    assert!(stays("ss() { return 127; }"));
    assert!(stays("boot_copy() { return 1; }"));
}
