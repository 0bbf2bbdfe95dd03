use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use insta::assert_snapshot;
use time::macros::datetime;

use super::*;
use crate::ui::log_folder;

fn logging(root: &Path) -> Options {
    Options {
        logs: Some(root.to_owned()),
        ..Options::default()
    }
}

fn names(folder: &Path) -> Vec<String> {
    let entries = fs::read_dir(folder).unwrap();
    let names: BTreeSet<_> = entries
        .map(|e| e.unwrap().file_name().into_string().unwrap())
        .collect();
    names.into_iter().collect()
}

#[test]
fn each_host_gets_a_private_log_of_everything() {
    let dir = tempfile::tempdir().unwrap();
    let root = dir.path().join("logs");
    let err = run(
        logging(&root),
        [output("cp1", "early")].into_iter().chain(mixed_run()),
    )
    .1;
    let folder = root.join(&names(&root)[0]);
    assert_eq!(names(&folder), ["_run.log", "cp1.log", "w1.log", "w2.log"]);
    assert!(err.contains(&format!("  log: {}/w1.log\n", folder.display())));
    let mode = |path: &Path| fs::metadata(path).unwrap().permissions().mode() & 0o777;
    assert_eq!(
        [&*root, &folder, &folder.join("w1.log")].map(mode),
        [0o700, 0o700, 0o600]
    );
    let text = ["cp1.log", "w1.log"]
        .map(|name| fs::read_to_string(folder.join(name)).unwrap())
        .concat();
    let lines: Vec<_> = text
        .lines()
        .map(|line| line.split_once("Z ").unwrap().1)
        .collect();
    assert_snapshot!(lines.join("\n"), @r"
    | early
    cri.install
      containerd is missing
      runc is missing
    $ tar -x
    | bin/runc
    runc 1.00 MiB of 10.00 MiB
    unpacking
    unpacking
    cri.install done in 2.5s
    done, 1 step
    error: kubeadm.join failed: w1 cannot reach the API: connection refused
      command: kubeadm join
        first
        last
      hint: allow TCP 6443
    ");
}

#[test]
fn a_run_that_touches_nothing_leaves_no_log() {
    let dir = tempfile::tempdir().unwrap();
    let options = || logging(&dir.path().join("logs"));
    run(
        options(),
        [output("w1", "facts"), Event::Summary(summary(1, 0))],
    );
    run(
        options(),
        [
            output("w1", "facts"),
            Event::Summary(Summary {
                dry_run: true,
                ..summary(1, 5)
            }),
        ],
    );
    run(
        options(),
        [Event::Summary(Summary {
            error: Some(Error::usage("bad key")),
            ..summary(0, 0)
        })],
    );
    assert!(names(dir.path()).is_empty());
}

#[test]
fn a_long_wait_keeps_its_latest_lines() {
    let dir = tempfile::tempdir().unwrap();
    let chatter = (0..400).map(|n| output("w1", &format!("{} {n}", "é".repeat(500))));
    run(
        logging(dir.path()),
        chatter.chain([start("w1", "cri.install")]),
    );
    let text = fs::read_to_string(dir.path().join(&names(dir.path())[0]).join("w1.log")).unwrap();
    assert!(text.starts_with("(earlier lines were dropped)\n2") && text.contains("é 399\n"));
}

#[test]
fn any_label_gets_a_file_of_its_own_inside_the_folder() {
    let dir = tempfile::tempdir().unwrap();
    let hosts = ["../up", "ops@[::1]:22", "a/b", "A:b", "_run"];
    run(
        logging(dir.path()),
        hosts.map(|host| start(host, "cri.install")),
    );
    let files = names(&dir.path().join(&names(dir.path())[0]));
    assert_eq!(
        files,
        [
            "A_b+2.log",
            "_._up.log",
            "_run+2.log",
            "a_b.log",
            "ops@___1__22.log"
        ]
    );
}

#[test]
fn runs_get_their_own_folders_and_the_newest_hundred_stay() {
    let dir = tempfile::tempdir().unwrap();
    let root = dir.path();
    fs::create_dir(root.join("0-mine")).unwrap();
    for _ in 0..100 {
        let folder = log_folder::create(root, datetime!(2026-01-01 0:00 UTC)).unwrap();
        fs::write(folder.join("w1.log"), "").unwrap();
    }
    let create = || log_folder::create(root, datetime!(2026-12-25 17:04:11 UTC)).unwrap();
    let folders = std::thread::scope(|scope| {
        [(); 10]
            .map(|()| scope.spawn(create))
            .map(|t| t.join().unwrap())
    });
    assert_eq!(BTreeSet::from(folders).len(), 10);
    create();
    assert_eq!(names(root).len(), 101);
    let kept = [
        "0-mine",
        "2026-12-25T17-04-11",
        "2026-01-01T00-00-00.12",
        "2026-01-01T00-00-00.11",
    ];
    assert_eq!(
        kept.map(|name| root.join(name).exists()),
        [true, true, true, false]
    );
}

#[test]
fn a_log_that_cannot_be_written_warns_once() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let err = run(logging(file.path()), mixed_run()).1;
    assert_eq!(err.matches("warning: cannot keep a log").count(), 1);
    assert!(err.ends_with(&run(Options::default(), mixed_run()).1));
}
