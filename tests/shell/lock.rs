//! `boot_lock` names whoever holds the lock.

const LOCK: &str = include_str!("../../src/host/sh/lock.sh");

#[test]
fn a_holder_that_is_slow_to_leave_its_note_is_still_named() {
    for (holder, said) in [("run/other", "twice other"), ("old/own", "waiting ci")] {
        let folder = tempfile::tempdir().unwrap();
        let lock = LOCK.replace("/run/boot", ".");
        let flock = format!("flock() {{ [ $1 = -n ] || echo {holder} ci >holders/$$; false; }}");
        let script = format!("{lock}\n{flock}\nboot_lock -x 0 run/own me");
        assert_eq!(
            super::sh(folder.path(), &script),
            (format!("{said}\nbusy"), false)
        );
    }
}
