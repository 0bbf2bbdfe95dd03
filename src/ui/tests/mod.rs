//! Events in, text out, over injected writers.

mod board;
mod log;
mod output;

use std::io::{self, Write};
use std::sync::{Arc, Mutex};

use super::screen::{Screen, Stream};
use super::{Options, Ui};
use crate::error::Error;
use crate::event::{Change, Event, Sink, Summary};

#[derive(Clone, Default)]
struct Buffer(Arc<Mutex<Vec<u8>>>);

impl Write for Buffer {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.lock().unwrap().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Buffer {
    fn text(&self) -> String {
        String::from_utf8(self.0.lock().unwrap().clone()).unwrap()
    }
}

fn stream(writer: impl Write + Send + 'static) -> Stream {
    Stream {
        writer: Box::new(writer),
        colour: false,
    }
}

/// A `Ui` that believes in a terminal if `live`, with its stdout and stderr.
fn capture(options: Options, live: bool) -> (Ui, Buffer, Buffer) {
    let (out, err) = (Buffer::default(), Buffer::default());
    let screen = Screen::new(stream(out.clone()), stream(err.clone()));
    (Ui::on(screen, options, live, live), out, err)
}

/// Stdout and stderr.
fn run(options: Options, events: impl IntoIterator<Item = Event>) -> (String, String) {
    let (ui, out, err) = capture(options, false);
    events.into_iter().for_each(|event| ui.emit(event));
    (out.text(), err.text())
}

fn start(host: &str, step: &str) -> Event {
    let changes = vec![
        Change::new("containerd is missing"),
        Change::new("runc is missing"),
    ];
    Event::StepStarted {
        host: host.into(),
        step: step.into(),
        changes,
    }
}

fn activity(host: &str, message: &str) -> Event {
    Event::Activity {
        host: host.into(),
        message: message.into(),
    }
}

fn output(host: &str, line: &str) -> Event {
    Event::Output {
        host: host.into(),
        line: line.into(),
    }
}

fn progress(host: &str, mib: u64) -> Event {
    Event::Progress {
        host: host.into(),
        item: "runc".into(),
        done: mib << 20,
        total: Some(10 << 20),
    }
}

fn fail(host: &str, error: Error) -> Event {
    Event::HostFailed {
        host: host.into(),
        step: Some("kubeadm.join".into()),
        error,
    }
}

fn summary(hosts: usize, changed: usize) -> Summary {
    Summary {
        hosts,
        changed,
        seconds: 62.0,
        ..Summary::default()
    }
}

/// One host that succeeds, one that fails and one that is stopped.
fn mixed_run() -> Vec<Event> {
    let error = Error::failed("w1 cannot reach the API")
        .because("connection refused")
        .with_command("kubeadm join")
        .with_excerpt("\x1b[31mfirst\x1b[0m\r\nlast\x07\n\n")
        .with_hint("allow TCP 6443");
    vec![
        Event::Started {
            hosts: ["cp1", "w1", "w2"].map(String::from).into(),
            dry_run: false,
        },
        start("cp1", "cri.install"),
        Event::Command {
            host: "cp1".into(),
            command: "tar -x".into(),
        },
        output("cp1", "bin/\x1b[2Jrunc"),
        progress("cp1", 1),
        activity("cp1", "unpacking"),
        activity("cp1", "unpacking"),
        Event::StepFinished {
            host: "cp1".into(),
            step: "cri.install".into(),
            seconds: 2.5,
        },
        Event::HostFinished {
            host: "cp1".into(),
            changed: 1,
        },
        fail("w1", error),
        Event::HostStopped {
            host: "w2".into(),
            before: Some("kubeadm.join".into()),
            reason: "too many failures".into(),
        },
        Event::Summary(Summary {
            failed: 1,
            failed_hosts: vec!["w1".into()],
            stopped_hosts: vec!["w2".into()],
            retry: Some("boot apply --limit w1,w2".into()),
            ..summary(3, 1)
        }),
    ]
}
