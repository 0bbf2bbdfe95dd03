use std::time::{Duration, Instant};

use insta::assert_snapshot;

use super::*;
use crate::ui::board::Board;
use crate::ui::screen::Size;

/// The display after one event a second.
fn frame(hosts: usize, events: &[Event], rows: usize, columns: usize) -> String {
    let (mut board, mut now) = (Board::default(), Instant::now());
    let hosts = (1..=hosts).map(|n| format!("w{n}")).collect();
    for event in [Event::Started {
        hosts,
        dry_run: false,
    }]
    .iter()
    .chain(events)
    {
        board.update(event, now);
        now += Duration::from_secs(1);
    }
    let lines = board.frame(Size { rows, columns }, now);
    console::strip_ansi_codes(&lines.join("\n")).into_owned()
}

fn events() -> Vec<Event> {
    vec![
        activity("w1", "waiting for the control plane"),
        start("w3", "cri.install"),
        start("w2", "cri.install"),
        progress("w2", 4),
        fail("w4", Error::failed("a long message\n".repeat(9))),
        Event::HostFinished {
            host: "w5".into(),
            changed: 2,
        },
    ]
}

#[test]
fn each_host_has_a_line() {
    assert_snapshot!(frame(6, &events(), 24, 80), @r"
    ⠋ w1    6.0s  waiting for the control plane
    ⠋ w2    4.0s  cri.install          [====      ] runc 4.00 MiB of 10.00 MiB
    ⠋ w3    5.0s  cri.install          containerd is missing
    ✗ w4          kubeadm.join         a long message a long message a long messag…
    ✓ w5          done, 2 steps
    · w6
    ");
    assert_eq!(frame(3, &mixed_run(), 24, 80), "");
}

#[test]
fn a_fleet_folds_to_totals_the_slowest_and_the_failed() {
    assert_snapshot!(frame(300, &events(), 8, 80), @r"
    300 hosts after 7.0s: 1 done, 3 running, 295 queued, 1 failed
    ⠋ w3      5.0s  cri.install          containerd is missing
    ⠋ w2      4.0s  cri.install          [====      ] runc 4.00 MiB of 10.00 MiB
    ✗ w4            kubeadm.join         a long message a long message a long mess…
    ");
}

#[test]
fn no_terminal_is_too_small() {
    for rows in 1..12 {
        for columns in 1..30 {
            let frame = frame(6, &events(), rows, columns);
            assert!(frame.lines().count() <= rows);
            assert!(
                frame
                    .lines()
                    .all(|line| console::measure_text_width(line) <= columns)
            );
        }
    }
}
