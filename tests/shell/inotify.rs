//! The inotify limits, as plain files.

const FUNCTIONS: &str = include_str!("../../src/steps/inotify.sh");

const HOST: &str = r#"
    inotify=$PWD inotify_settings=$PWD/settings
    boot_claim() { :; }
    boot_write() { cat >"$1"; }
    echo 128 >max_user_instances
    echo 2000000 >max_user_watches
"#;

#[test]
fn a_low_limit_is_raised_and_a_high_one_stays() {
    let folder = tempfile::tempdir().unwrap();
    let test =
        "inotify_is_enough || inotify_raise; inotify_is_enough; cat max_user_*; sed 1d settings";
    let (printed, succeeded) = crate::sh(folder.path(), &format!("{FUNCTIONS}{HOST}{test}"));
    assert!(succeeded);
    assert_eq!(
        printed,
        "8192\n2000000\nfs.inotify.max_user_instances=8192\nfs.inotify.max_user_watches=2000000"
    );
}
