//! The hosts' shell functions, under a plain `sh` and on temporary files.
#![cfg(target_os = "linux")]

mod curl;
mod hasten;
mod inotify;
mod job;
mod kubespray;
mod lock;
mod preflight;
mod probe;
mod restore;
mod roll_back;
mod root_dir;
mod selinux;
mod units;
mod upgrade;

use std::path::Path;
use std::process::Command;

/// What `script` prints in `folder`, and whether it succeeded.
fn sh(folder: &Path, script: &str) -> (String, bool) {
    let mut sh = Command::new("sh");
    let output = sh.args(["-ec", script]).current_dir(folder).output();
    let output = output.unwrap();
    let printed = String::from_utf8(output.stdout).unwrap();
    (printed.trim().to_owned(), output.status.success())
}

/// Shell that makes each of `programs` in the current folder, as one that prints how it was called.
fn stand_ins(programs: &str) -> String {
    let text = r#"'#!/bin/sh' 'printf "%s|" "${0##*/}" "$@"; echo'"#;
    format!("for name in {programs}; do printf '%s\\n' {text} >$name; chmod +x $name; done\n")
}
