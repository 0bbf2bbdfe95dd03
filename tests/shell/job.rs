//! A job's status is its own, whatever becomes of the `tail` that follows its output.

const FUNCTIONS: &str = include_str!("../../src/host/sh/job.sh");

/// Stand-ins for systemd, and a `tail` that fails at once.
const HOST: &str = r#"
    boot_run=$PWD
    boot_fail() { echo "$1" && exit 1; }
    printf '%s\n' '#!/bin/sh' 'shift 8; "$@" >/dev/null 2>&1 & echo $! >pid; wait' >start
    printf '%s\n' '#!/bin/sh' 'sh start "$@" >/dev/null 2>&1 &' 'until [ -s pid ]; do sleep 0.01; done' >systemd-run
    chmod +x systemd-run
    PATH=$PWD:$PATH
    systemctl() { cat pid; }
    tail() { return 1; }
"#;

#[test]
fn a_tail_that_fails_changes_no_outcome() {
    for (status, succeeded) in [(0, true), (3, false)] {
        let folder = tempfile::tempdir().unwrap();
        let script = format!("{FUNCTIONS}{HOST}echo 'sleep 0.3; exit {status}' | boot_job 20");
        assert_eq!(
            crate::sh(folder.path(), &script),
            (String::new(), succeeded)
        );
    }
}
