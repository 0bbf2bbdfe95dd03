//! `boot_lock` names whoever holds the lock, waits for what a killed run left running, and
//! finishes the renames that a power cut left.

const LOCK: &str = include_str!("../../src/host/sh/lock.sh");
const RENAMES: &str = include_str!("../../src/host/sh/renames.sh");
const ORPHANS: &str = include_str!("../../src/host/sh/orphans.sh");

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

fn functions() -> String {
    format!("{ORPHANS}\n{RENAMES}\n{LOCK}")
        .replace("/run/boot", ".")
        .replace("/var/lib/boot", ".")
}

/// What is printed when a run takes the lock while `orphan` runs. `$$` is a process that outlives both.
fn after(orphan: &str, mode: &str) -> String {
    let folder = tempfile::tempdir().unwrap();
    let functions = functions();
    let script = format!(
        "{functions}
        ({orphan}) &
        until [ -s scripts ]; do sleep 0.01; done
        boot_lock {mode} 0 run/own me </dev/null
        : >locked; wait"
    );
    super::sh(folder.path(), &script).0
}

#[test]
fn an_exclusive_lock_waits_for_a_killed_runs_script() {
    let orphan = "boot_note_script; sleep 0.5; echo ended";
    assert_eq!(after(orphan, "-x"), "ended\nlocked");
}

#[test]
fn a_lock_waits_neither_for_a_reused_process_id_nor_for_a_run_that_shares_it() {
    let until_locked =
        "for _ in $(seq 200); do [ ! -e locked ] || break; sleep 0.1; done; echo ended";
    let reused = format!("echo $$ 1 >scripts; {until_locked}");
    assert_eq!(after(&reused, "-x"), "locked\nended");
    let shared = format!("boot_note_script; {until_locked}");
    assert_eq!(after(&shared, "-s"), "locked\nended");
}

/// The pair after `before` and a lock, where a cut came between the renames of its two files.
fn pair_after(before: &str, mode: &str) -> String {
    let folder = tempfile::tempdir().unwrap();
    let script = format!(
        "{}
        echo new >'a b.crt'; echo old >'a b.key'; echo new >'.boot-staged-a b.key'
        printf '%s\\n' \"$PWD/a b.crt\" \"$PWD/a b.key\" >renames
        {before}
        boot_lock {mode} 0 run/own me </dev/null >/dev/null
        cat 'a b.crt' 'a b.key' | xargs",
        functions()
    );
    super::sh(folder.path(), &script).0
}

#[test]
fn an_exclusive_lock_finishes_renames_that_were_listed_and_abandoned() {
    assert_eq!(pair_after("", "-x"), "new new");
    assert_eq!(pair_after("", "-s"), "new old");
    assert_eq!(pair_after("rm renames", "-x"), "new old");
    assert_eq!(pair_after("mkdir staged", "-x"), "new old");
}
