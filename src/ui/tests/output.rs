use std::time::{Duration, Instant};

use insta::assert_snapshot;

use super::*;
use crate::event::PlannedStep;
use crate::ui::throttle::Throttle;

fn level(verbosity: i8) -> Options {
    Options {
        verbosity,
        ..Options::default()
    }
}

fn planned(host: &str, steps: &[(&str, &Change)]) -> Event {
    let steps = steps.iter().map(|&(step, change)| PlannedStep {
        step: step.into(),
        changes: vec![change.clone()],
    });
    Event::Planned {
        host: host.into(),
        steps: steps.collect(),
    }
}

#[test]
fn plain_lines_tell_the_whole_run() {
    let (out, err) = run(level(0), mixed_run());
    assert_eq!(out, "");
    assert_snapshot!(err, @r"
    cp1: cri.install: containerd is missing (and 1 more)
    cp1: unpacking
    cp1: cri.install done in 2.5s
    cp1: done, 1 step
    error: w1: kubeadm.join failed
      cause: w1 cannot reach the API
      cause: connection refused
      command: kubeadm join
        first
        last
      hint: allow TCP 6443
    w2: stopped before kubeadm.join (too many failures)
    Failed after 1m 02s: 3 hosts, 1 failed, 1 stopped; 1 step changed.
      failed: w1 in kubeadm.join
      stopped: w2 before kubeadm.join (too many failures)
      retry: boot apply --limit w1,w2
    ");
    assert!(
        run(level(1), mixed_run())
            .1
            .contains("cp1: $ tar -x\ncp1: | bin/runc\n")
    );
}

#[test]
fn quiet_and_a_terminal_scroll_only_the_trouble() {
    let quiet = run(level(-1), mixed_run()).1;
    assert!(
        quiet.starts_with("error: w1: ") && quiet.contains("retry: ") && !quiet.contains("cp1")
    );
    let (ui, _, err) = capture(level(0), true);
    mixed_run().into_iter().for_each(|event| ui.emit(event));
    assert_eq!(err.text(), quiet);
    let idle = [planned("w1", &[]), Event::Summary(summary(1, 0))];
    assert_eq!(run(level(-1), idle), Default::default());
}

#[test]
fn summaries_say_what_happened() {
    let end = |summary| run(level(0), [Event::Summary(summary)]).1;
    assert_eq!(end(summary(0, 0)), "");
    let skip = Event::StepSkipped {
        host: "w1".into(),
        step: "cri.start".into(),
        reason: "--skip".into(),
    };
    let ends = [
        end(summary(3, 0)),
        end(summary(1, 0)),
        end(summary(3, 40)),
        end(Summary {
            dry_run: true,
            ..summary(3, 1)
        }),
        end(Summary {
            interrupted: true,
            ..summary(3, 0)
        }),
        end(Summary {
            error: Some(Error::usage("bad key").with_hint("fix it")),
            ..summary(0, 0)
        }),
        run(level(0), [skip, Event::Summary(summary(1, 0))]).1,
    ];
    assert_snapshot!(ends.concat(), @r"
    Nothing to do: 3 hosts are up to date.
    Nothing to do: 1 host is up to date.
    Done in 1m 02s: 3 hosts; 40 steps changed.
    Planned in 1m 02s: 3 hosts; 1 step would change.
    Interrupted after 1m 02s: 3 hosts; 0 steps changed.
    error: bad key
      hint: fix it
    w1: cri.start skipped: --skip
    No changes on 1 host, but steps with work to do were skipped.
      skipped: cri.start on w1 (--skip)
    ");
}

#[test]
fn an_excerpt_shows_its_last_twenty_lines() {
    let text: String = (1..=30).map(|n| format!("line {n}\n")).collect();
    let error = Error::link("no answer").with_excerpt(text);
    let err = run(
        level(0),
        [Event::HostFailed {
            host: "w1".into(),
            step: None,
            error,
        }],
    )
    .1;
    assert!(err.starts_with("error: w1: no answer\n    line 11\n") && err.ends_with("line 30\n"));
}

#[test]
fn the_same_trouble_on_many_hosts_is_shown_once() {
    let mut events = Vec::new();
    for n in 1..=200 {
        let host = format!("w{n}");
        let message = format!("{host} has swap on");
        events.push(Event::Warning {
            host: Some(host.clone()),
            message,
            hint: None,
        });
        let output = if n == 77 {
            "disk full".into()
        } else {
            format!("pid {n} timed out")
        };
        let error = Error::failed(format!("{host} (10.0.0.{n}:22) gave up")).with_excerpt(output);
        events.push(fail(&host, error));
    }
    events.push(Event::Summary(summary(0, 0)));
    assert_snapshot!(run(level(0), events).1, @r"
    warning: w1: w1 has swap on
    error: w1: kubeadm.join failed
      cause: w1 (10.0.0.1:22) gave up
        pid 1 timed out
    error: w2: kubeadm.join failed in the same way as on w1
    error: w3: kubeadm.join failed in the same way as on w1
    error: w4: kubeadm.join failed in the same way as on w1
    error: w5: kubeadm.join failed in the same way as on w1
    error: w77: kubeadm.join failed
      cause: w77 (10.0.0.77:22) gave up
        disk full
    warning: w[2:200]: as on w1: w1 has swap on
    error: w[6:76], w[78:200]: kubeadm.join failed in the same way as on w1
    ");
}

#[test]
fn plans_show_what_hosts_share_once() {
    let config = Change::new("config.toml differs").with_diff("a\nb\n", "a\nc\n");
    let cert = |host| Change::new(format!("issue a certificate for {host}"));
    let mut events: Vec<_> = (3..=40)
        .map(|n| planned(&format!("w{n}"), &[("cri.configure", &config)]))
        .collect();
    for host in ["w2", "w1"] {
        events.push(planned(
            host,
            &[("cri.configure", &config), ("kubelet.cert", &cert(host))],
        ));
    }
    events.push(planned("cp1", &[]));
    assert_eq!(run(level(0), events.clone()).0, "");
    let (ui, out, _) = capture(level(0), false);
    events.iter().for_each(|event| ui.emit(event.clone()));
    assert_eq!(ui.confirm("Go on?"), None);
    assert_snapshot!(out.text(), @r"
    w1: 2 steps
      cri.configure
        config.toml differs
          @@ -1,2 +1,2 @@
           a
          -b
          +c
      kubelet.cert
        issue a certificate for w1

    w2: 2 steps, as for w1 except
      kubelet.cert
        issue a certificate for w2

    w[3:40]: 1 step
      cri.configure
        config.toml differs
          (same diff as in cri.configure on w1)

    cp1: up to date
    ");

    events.extend([start("w1", "cri.configure"), start("w2", "cri.configure")]);
    assert_eq!(run(level(0), events).0, out.text());
}

#[test]
fn json_is_one_event_a_line_and_ends_with_the_summary() {
    let names = |verbosity| {
        let events = [planned("w1", &[("cri.start", &Change::new("stopped"))])];
        let options = Options {
            json: true,
            ..level(verbosity)
        };
        let out = run(options, events.into_iter().chain(mixed_run())).0;
        let values = out
            .lines()
            .map(|line| serde_json::from_str::<serde_json::Value>(line).unwrap());
        values
            .map(|value| value["event"].as_str().unwrap().to_owned())
            .collect::<Vec<_>>()
            .join(" ")
    };
    assert_snapshot!(names(0), @"planned started step-started progress activity activity step-finished host-finished host-failed host-stopped summary");
    assert!(names(1).contains("step-started command output progress"));
}

#[test]
fn progress_passes_once_a_second_and_at_its_end() {
    let (mut throttle, zero) = (Throttle::default(), Instant::now());
    let events = [
        ("a", 1, 0),
        ("a", 2, 900),
        ("b", 1, 900),
        ("a", 3, 1000),
        ("a", 10, 1100),
        ("a", 10, 1200),
    ];
    let passed = events.map(|(host, mib, at)| {
        throttle.admits(&progress(host, mib), zero + Duration::from_millis(at))
    });
    assert_eq!(passed, [true, false, true, true, true, false]);
}

#[test]
fn hosts_go_on_during_a_prompt_and_their_text_waits() {
    let (ui, _, err) = capture(level(0), true);
    let during = ui.ask(|| {
        ui.emit(Event::Notice {
            host: None,
            message: "hello".into(),
        });
        Some(err.text())
    });
    assert_eq!(
        (during.unwrap().as_str(), err.text().as_str()),
        ("", "hello\n")
    );
}

#[test]
fn a_closed_pipe_is_silent_and_a_full_disk_is_not() {
    let (reader, closed) = io::pipe().unwrap();
    drop(reader);
    let full = io::Cursor::new([0; 2]);
    for (out, lost) in [(stream(closed), false), (stream(full), true)] {
        let err = Buffer::default();
        let ui = Ui::on(
            Screen::new(out, stream(err.clone())),
            level(0),
            false,
            false,
        );
        ui.data("some text");
        ui.json(&[1, 2]);
        assert_eq!(
            (ui.lost_output(), err.text().lines().count()),
            (lost, usize::from(lost))
        );
    }
}
