//! How errors and warnings read.

use std::path::Path;

use super::text::{BOLD, CYAN, RED, YELLOW, clean, hang, one_line, paint};
use crate::error::Error;

const EXCERPT_LINES: usize = 20;
const COMMAND_LINES: usize = 5;
const LINE_WIDTH: usize = 1000;

pub fn error(host: Option<&str>, step: Option<&str>, error: &Error, log: Option<&Path>) -> String {
    let failed = step.map(|step| format!("{step} failed"));
    let mut messages = failed.iter().chain([&error.message]).chain(&error.causes);
    let mut lines = Vec::from_iter(messages.next().map(|first| error_line(host, first)));
    lines.extend(messages.map(|cause| field("cause", cause)));
    if let Some(command) = &error.command {
        let mut shown: Vec<_> = command.trim().lines().map(shorten).collect();
        if shown.len() > COMMAND_LINES {
            shown.truncate(COMMAND_LINES);
            shown.push("...".to_owned());
        }
        lines.push(field("command", &shown.join("\n")));
    }
    lines.extend(
        excerpt(error)
            .iter()
            .map(|l| format!("    {l}").trim_end().to_owned()),
    );
    lines.extend(error.hint.iter().map(|hint| field("hint", hint)));
    lines.extend(log.map(log_line));
    lines.join("\n")
}

pub fn warning(host: Option<&str>, message: &str, hint: Option<&str>) -> String {
    let mut lines = vec![headline(paint(YELLOW.bold(), "warning:"), host, message)];
    lines.extend(hint.map(|hint| field("hint", hint)));
    lines.join("\n")
}

pub fn error_line(host: Option<&str>, message: &str) -> String {
    headline(paint(RED.bold(), "error:"), host, message)
}

pub fn log_line(path: &Path) -> String {
    field(
        "log",
        &path.strip_prefix(".").unwrap_or(path).to_string_lossy(),
    )
}

pub fn field(name: &str, text: &str) -> String {
    format!("  {} {}", paint(CYAN, format!("{name}:")), hang(text, 4))
}

/// The end of the error's excerpt.
pub fn excerpt(error: &Error) -> Vec<String> {
    let text = clean(error.excerpt.as_deref().unwrap_or_default());
    let last = text.trim_end().lines().rev().take(EXCERPT_LINES);
    let mut lines: Vec<_> = last.map(shorten).collect();
    lines.reverse();
    lines
}

fn headline(label: String, host: Option<&str>, message: &str) -> String {
    let host = host.map(|host| format!("{}: ", paint(BOLD, one_line(host))));
    format!("{label} {}{}", host.unwrap_or_default(), hang(message, 4))
}

fn shorten(line: &str) -> String {
    console::truncate_str(line, LINE_WIDTH, "...").into_owned()
}
