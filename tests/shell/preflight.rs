//! The questions that preflight puts to a host.

use std::net::TcpListener;

const FUNCTIONS: &str = concat!(
    include_str!("../../src/steps/preflight/disks.sh"),
    include_str!("../../src/steps/preflight/resolver.sh"),
    include_str!("../../src/steps/preflight/software.sh"),
);

fn passes(script: &str) -> bool {
    let folder = tempfile::tempdir().unwrap();
    crate::sh(folder.path(), &format!("{FUNCTIONS}\n{script}")).1
}

#[test]
fn a_folder_has_the_options_of_the_top_mount_that_will_hold_it() {
    let mounted = |options: &str, option: &str| {
        passes(&format!(
            "mkdir 'a b'; findmnt() {{ [ \"$5\" != \"$PWD/a b/\" ] || printf '%s\\n' {options}; }}
            is_mounted_without {option} \"$PWD/a b/not/yet\""
        ))
    };
    assert!(!mounted("rw,nosuid,noexec", "noexec"));
    assert!(mounted("rw,noexec rw,relatime", "noexec"));
    assert!(!mounted("ro,relatime", "ro"));
    assert!(mounted("rw,errors=remount-ro", "ro"));
    assert!(passes(
        "[ \"$(mount_column FSTYPE /proc/no/such)\" = proc ]"
    ));
}

#[test]
fn a_new_file_system_holds_no_data() {
    assert!(passes("holds_no_data absent"));
    assert!(passes(
        "mkdir lost+found .snapshots unused-1700000000; holds_no_data ."
    ));
    assert!(!passes("mkdir lost+found member; holds_no_data ."));
}

#[test]
fn a_resolver_file_needs_a_server_off_loopback() {
    let usable = |text: &str| passes(&format!("printf '{text}' >file; names_outside_server file"));
    assert!(usable("nameserver 127.0.0.1\\nnameserver 192.0.2.53"));
    assert!(!usable(
        "#nameserver 192.0.2.53\\nnameserver ::1\\nnameserver 127.0.0.53"
    ));
    assert!(!passes("names_outside_server absent"));
}

#[test]
fn fapolicyd_passes_once_it_is_prepared_or_permissive() {
    let allows =
        |file: &str, line: &str| passes(&format!("echo '{line}' >{file}; fapolicyd_allows ."));
    assert!(!allows(
        "compiled.rules",
        "allow perm=any uid=0 : dir=/var/tmp/"
    ));
    assert!(!allows(
        "compiled.rules",
        "allow perm=any all : dir=/opt/other/"
    ));
    assert!(allows(
        "compiled.rules",
        "allow perm=any all : dir=/opt/cni/"
    ));
    assert!(allows(
        "compiled.rules",
        "allow perm=any all : dir=/usr/local/,/opt/"
    ));
    assert!(!allows("fapolicyd.conf", "permissive = 0"));
    assert!(allows("fapolicyd.conf", "permissive = 1"));
}

#[test]
fn an_etcd_endpoint_must_accept_connections() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let open = format!(
        "accepts_connections https://{}/",
        listener.local_addr().unwrap()
    );
    assert!(passes(&open));
    // Nothing can listen on port 0.
    assert!(!passes("accepts_connections https://127.0.0.1:0"));
}
