//! Shows a warning or an error once, however many hosts have it.

use std::collections::HashMap;
use std::mem;
use std::net::{IpAddr, SocketAddr};
use std::path::Path;

use super::{failure, hosts};
use crate::error::Error;

/// After an error was shown in full, this many more hosts get a line as they fail.
const BRIEF_ERRORS: usize = 4;

#[derive(Default)]
pub struct Repeats {
    groups: Vec<Group>,
    by_key: HashMap<String, usize>,
}

struct Group {
    hosts: Vec<String>,
    /// How many of `hosts` have been named.
    named: usize,
    /// What to say about the others.
    message: String,
    is_error: bool,
}

impl Repeats {
    /// What to print now, if anything.
    pub fn warning(&mut self, host: Option<&str>, message: &str, hint: Option<&str>) -> String {
        let name = host.unwrap_or_default();
        let key = format!(
            "warning {} {}",
            host.is_some(),
            mask(message, |word| word == name)
        );
        let group = self.add(key, name, false, format!("as on {name}: {message}"));
        match group.hosts.len() == 1 && mem::replace(&mut group.named, 1) == 0 {
            true => failure::warning(host, message, hint),
            false => String::new(),
        }
    }

    /// What to print now, if anything.
    pub fn error(
        &mut self,
        host: &str,
        step: Option<&str>,
        error: &Error,
        log: Option<&Path>,
    ) -> String {
        let is_own = |word: &str| {
            word == host || word.parse::<IpAddr>().is_ok() || word.parse::<SocketAddr>().is_ok()
        };
        // Output is full of times and process ids.
        let output =
            mask(&failure::excerpt(error).join("\n"), is_own).replace(char::is_numeric, "");
        let key = format!(
            "error {step:?} {} {output}",
            mask(&error.to_string(), is_own)
        );
        let what = step.map(|step| format!("{step} ")).unwrap_or_default();
        let group = self.add(
            key,
            host,
            true,
            format!("{what}failed in the same way as on {host}"),
        );
        if group.hosts.len() > 1 + BRIEF_ERRORS {
            return String::new();
        }
        group.named = group.hosts.len();
        match group.named {
            1 => failure::error(Some(host), step, error, log),
            _ => failure::error_line(Some(host), &group.message),
        }
    }

    /// Names the hosts that were passed over in silence.
    pub fn flush(&mut self) -> String {
        let groups = self
            .groups
            .iter_mut()
            .filter(|group| group.named < group.hosts.len());
        let lines = groups.map(|group| {
            let named = mem::replace(&mut group.named, group.hosts.len());
            let others = hosts::list(&group.hosts[named..]);
            match group.is_error {
                true => failure::error_line(Some(&others), &group.message),
                false => failure::warning(Some(&others), &group.message, None),
            }
        });
        lines.collect::<Vec<_>>().join("\n")
    }

    fn add(&mut self, key: String, host: &str, is_error: bool, message: String) -> &mut Group {
        let index = *self.by_key.entry(key).or_insert_with(|| {
            self.groups.push(Group {
                hosts: Vec::new(),
                named: 0,
                message,
                is_error,
            });
            self.groups.len() - 1
        });
        let group = &mut self.groups[index];
        if !group.hosts.iter().any(|known| known == host) {
            group.hosts.push(host.to_owned());
        }
        group
    }
}

/// The words of `text`, less those that only say which host it is about.
fn mask(text: &str, is_own: impl Fn(&str) -> bool) -> String {
    let words = text.split(|c: char| c.is_whitespace() || "\"'`(),;/@=".contains(c));
    let words = words
        .map(|word| word.trim_end_matches(['.', ':']))
        .map(|word| match word.rsplit_once(':') {
            Some((name, port)) if is_own(name) || is_own(word) => port,
            _ if is_own(word) => "",
            _ => word,
        });
    words.collect::<Vec<_>>().join(" ")
}
