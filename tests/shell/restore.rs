//! The last part of a restore, which every control plane runs.

#[test]
fn a_binding_that_another_control_plane_made_is_no_failure() {
    let folder = tempfile::tempdir().unwrap();
    let script = format!(
        "data=. staged=.\n{}\nkubectl() {{ echo 'already exists' >&2; return 1; }}\nboot_admit_api_server URL; echo done",
        include_str!("../../src/steps/restore/restore.sh")
    );
    assert_eq!(crate::sh(folder.path(), &script), ("done".to_owned(), true));
}
