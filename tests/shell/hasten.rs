//! `boot_hasten` ends an API server only when it has stopped listening.

const HASTEN: &str = include_str!("../../src/steps/upgrade/hasten.sh");

/// Each word of `seconds` is one second on the host: the API server's process id, if it has one,
/// then `r` if it is ready, `h` if it hangs or `c` if its port is closed.
const HOST: &str = r#"
clock=0
sleep() { [ -n "$seconds" ] && now=${seconds%% *} seconds=${seconds#* } clock=$((clock + 1)); }
boot_alive() { :; }
boot_probe() { echo url; }
boot_pids() { echo "${now%?}"; }
curl() { case $now in *c) return 7 ;; *h) return 28 ;; esac; }
kill() { echo "$2 at $clock" >&3; }
boot_hasten 1 3>&1 >/dev/null
"#;

fn killed(seconds: &str) -> String {
    let script = format!("{HASTEN}\nseconds='{seconds} '{HOST}");
    let (printed, succeeded) = super::sh(".".as_ref(), &script);
    assert!(succeeded, "{printed}");
    printed
}

#[test]
fn a_server_that_has_stopped_listening_gets_five_seconds() {
    assert_eq!(killed("1r 1c 1c 1c 1c 1c 2c 2r"), "1 at 6");
    assert_eq!(killed("1r 1c 1c 1c 1c c c 2r"), "");
}

#[test]
fn a_server_that_is_starting_or_hangs_is_left_alone() {
    assert_eq!(killed("1r 1c 2c 2c 2c 2c 2c 2c 2h 2r"), "");
    assert_eq!(killed("1r 1h 1h 1h 1h 1h 1h 1h"), "");
}
