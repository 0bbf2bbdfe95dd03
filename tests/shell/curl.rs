//! boot's curl leaves AppArmor's profile only where that is enforced.

use std::fs;

fn called(profiles: &str) -> String {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("profiles"), profiles).unwrap();
    let wrapper = include_str!("../../src/host/sh/curl.sh")
        .replace("/etc/apparmor.d/curl", "profiles")
        .replace("/sys/kernel/security/apparmor/profiles", "profiles");
    let script = format!(
        "{}PATH=$PWD:$PATH\n{wrapper}\ncurl -o 'a file'",
        crate::stand_ins("curl aa-exec")
    );
    crate::sh(folder.path(), &script).0
}

#[test]
fn only_an_enforced_profile_is_left() {
    assert_eq!(
        called("ping (enforce)\ncurl (enforce)\n"),
        "aa-exec|-p|unconfined|--|curl|-o|a file|"
    );
    assert_eq!(
        called("ping (enforce)\ncurl (complain)\n"),
        "curl|-o|a file|"
    );
}
