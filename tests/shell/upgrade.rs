//! kubeadm's upgrade is repeated only when its trial Job was too slow.

/// Each word of `outcomes` is one run of kubeadm: `ok`, or the check that fails.
const KUBEADM: &str = r#"
boot_run=. boot_state=.
sleep() { :; }
boot_logged() {
    echo >>runs
    outcome=$(echo $outcomes | cut -d ' ' -f "$(wc -l <runs)")
    echo "[ERROR $outcome]" >kubeadm.log
    [ "$outcome" = ok ] || { echo "@cause [ERROR $outcome]" && return 1; }
    : >kubeadm.ok
}
boot_upgrade"#;

/// The causes that are shown, and whether it succeeds.
fn upgrade(outcomes: &str) -> (String, bool) {
    let folder = tempfile::tempdir().unwrap();
    let functions = include_str!("../../src/steps/upgrade/retry.sh");
    let script = format!("{functions}\noutcomes='{outcomes}'{KUBEADM}");
    let (printed, succeeded) = crate::sh(folder.path(), &script);
    let causes = printed
        .lines()
        .filter_map(|line| line.strip_prefix("@cause "));
    (causes.collect(), succeeded)
}

#[test]
fn only_a_slow_job_is_tried_again_and_not_for_ever() {
    assert_eq!(upgrade("CreateJob CreateJob ok"), (String::new(), true));
    assert_eq!(upgrade("Other ok"), ("[ERROR Other]".to_owned(), false));
    let never = "CreateJob ".repeat(6) + "ok";
    assert_eq!(upgrade(&never), ("[ERROR CreateJob]".to_owned(), false));
}
