//! The last parts of a restore, which every control plane runs.

#[test]
fn a_binding_that_another_control_plane_made_is_no_failure() {
    let folder = tempfile::tempdir().unwrap();
    let script = format!(
        "data=. staged=.\n{}\nkubectl() {{ echo 'already exists' >&2; return 1; }}\nboot_admit_api_server URL; echo done",
        include_str!("../../src/steps/restore/restore.sh")
    );
    assert_eq!(crate::sh(folder.path(), &script), ("done".to_owned(), true));
}

#[test]
fn the_kubelet_cannot_start_while_etcd_has_no_data() {
    let folder = tempfile::tempdir().unwrap();
    let script = format!(
        "data=.\n{}
        mkdir -p member boot-restore/data/member
        systemctl() {{ echo $1; }}; sync() {{ :; }}; mv() {{ echo mv; command mv \"$@\"; }}
        boot_swap_data old | xargs",
        include_str!("../../src/steps/restore/restore.sh")
    );
    assert_eq!(
        crate::sh(folder.path(), &script).0,
        "is-enabled disable mv mv"
    );
}
