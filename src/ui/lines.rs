//! An event as a line of text, for the screen and the logs.

use indicatif::HumanBytes;

use super::text::{count, duration, hang, one_line};
use crate::event::Event;

/// The host that an event is about.
pub fn host(event: &Event) -> Option<&str> {
    match event {
        Event::Started { .. } | Event::Summary(_) => None,
        Event::Notice { host, .. } | Event::Warning { host, .. } => host.as_deref(),
        Event::Activity { host, .. }
        | Event::Planned { host, .. }
        | Event::StepStarted { host, .. }
        | Event::Progress { host, .. }
        | Event::Command { host, .. }
        | Event::Output { host, .. }
        | Event::StepFinished { host, .. }
        | Event::StepSkipped { host, .. }
        | Event::HostFinished { host, .. }
        | Event::HostStopped { host, .. }
        | Event::HostFailed { host, .. } => Some(host),
    }
}

/// What happened, without the host. `None` for the events that take more than a line.
pub fn describe(event: &Event) -> Option<String> {
    let text = match event {
        Event::Notice { message, .. } | Event::Activity { message, .. } => message.clone(),
        Event::StepStarted { step, changes, .. } => match &changes[..] {
            [] => step.clone(),
            [only] => format!("{step}: {}", only.summary),
            [first, rest @ ..] => format!("{step}: {} (and {} more)", first.summary, rest.len()),
        },
        Event::Progress {
            item, done, total, ..
        } => transfer(item, *done, *total),
        Event::Command { command, .. } => format!("$ {command}"),
        Event::Output { line, .. } => format!("| {line}"),
        Event::StepFinished { step, seconds, .. } => {
            format!("{step} done in {}", duration(*seconds))
        }
        Event::StepSkipped { step, reason, .. } => format!("{step} skipped: {reason}"),
        Event::HostFinished { changed: 0, .. } => "done, nothing changed".to_owned(),
        Event::HostFinished { changed, .. } => format!("done, {}", count(*changed, "step")),
        Event::HostStopped { before, reason, .. } => format!("stopped{}", stop(before, reason)),
        Event::Started { .. }
        | Event::Warning { .. }
        | Event::Planned { .. }
        | Event::HostFailed { .. }
        | Event::Summary(_) => return None,
    };
    Some(hang(&text, 4))
}

pub fn transfer(item: &str, done: u64, total: Option<u64>) -> String {
    let (item, done) = (one_line(item), HumanBytes(done));
    match total {
        Some(total) => format!("{item} {done} of {}", HumanBytes(total)),
        None => format!("{item} {done}"),
    }
}

/// Where and why a host stopped, to follow other words.
pub fn stop(before: &Option<String>, reason: &str) -> String {
    let place = before
        .iter()
        .map(|step| format!(" before {}", one_line(step)));
    format!("{} ({})", place.collect::<String>(), one_line(reason))
}
