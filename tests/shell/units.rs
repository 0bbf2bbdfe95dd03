//! A unit that boot starts on a member must stay up.

const FUNCTIONS: &str = concat!(
    include_str!("../../src/host/sh/last_error.sh"),
    include_str!("../../src/host/sh/unit.sh"),
);

/// A unit that is active while `life` counts down, at one for each second of sleep.
const HOST: &str = r#"
    sleep() { life=$((life - 1)); }
    boot_restart() { life=$lasts; }
    journalctl() { echo 'E0101 00:00:00.0 7 run.go:72] "command failed" err="unknown flag: --x"'; }
    systemctl() {
        case $* in
        is-active*) [ "$life" -gt 0 ] ;;
        *NRestarts*) echo "$exits" ;;
        esac
    }
    boot_apply_unit kubelet restart yes yes
"#;

fn start(unit: &str) -> (String, bool) {
    let folder = tempfile::tempdir().unwrap();
    let script = format!("boot_run=$PWD {unit}\n{FUNCTIONS}\n{HOST}");
    crate::sh(folder.path(), &script)
}

#[test]
fn a_unit_that_exits_again_fails_with_its_last_error() {
    for unit in [
        "life=0 lasts=1 exits=0",
        "life=0 lasts=6 exits=4",
        "life=6 exits=4",
    ] {
        let (said, succeeded) = start(unit);
        assert!(
            !succeeded && said.contains("@cause kubelet keeps exiting"),
            "{unit}"
        );
        let quoted = r#"the last error of kubelet: "command failed" err="unknown flag: --x""#;
        assert!(said.contains(quoted), "{said}");
    }
}

#[test]
fn a_unit_that_stays_up_passes() {
    for unit in ["life=0 lasts=99 exits=0", "life=99 exits=1"] {
        assert_eq!(start(unit), (String::new(), true));
    }
}
