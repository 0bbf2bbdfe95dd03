//! Runs the real binary, and reads what it said.
#![allow(dead_code, reason = "each test binary uses a part")]

use std::path::Path;
use std::process::{Command, Output, Stdio};

use serde_json::Value;

/// `boot -C FOLDER ARGUMENTS`, cut off from the tester's own terminal, agent and passwords.
pub fn command(folder: &Path, arguments: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_boot"));
    command
        .arg("-C")
        .arg(folder)
        .args(shlex::split(arguments).unwrap());
    for name in ["SSH_AUTH_SOCK", "BOOT_SUDO_PASSWORD", "BOOT_SSH_PASSWORD"] {
        command.env_remove(name);
    }
    command
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    command
}

/// For a boot that downloads. It runs in `folder`, keeps its cache there, and reaches only `server`:
/// any other request goes to a proxy on loopback that is not there.
pub fn stay_local(boot: &mut Command, folder: &Path, server: &str) {
    boot.current_dir(folder)
        .env("XDG_CACHE_HOME", folder.join("cache"));
    for (name, value) in [
        ("http_proxy", "http://127.0.0.1:1"),
        ("https_proxy", "http://127.0.0.1:1"),
        ("no_proxy", server),
    ] {
        boot.env(name, value).env(name.to_uppercase(), value);
    }
}

pub struct Ran {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl From<Output> for Ran {
    fn from(output: Output) -> Self {
        Self {
            code: output.status.code(),
            stdout: String::from_utf8_lossy(&output.stdout).into_owned(),
            stderr: String::from_utf8_lossy(&output.stderr).into_owned(),
        }
    }
}

impl Ran {
    pub fn text(&self) -> String {
        format!("{}{}", self.stdout, self.stderr)
    }

    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "{}", self.text());
        self
    }

    #[track_caller]
    pub fn ok(self) -> Self {
        self.exits(0)
    }

    #[track_caller]
    pub fn says(self, words: &str) -> Self {
        assert!(
            self.text().contains(words),
            "no `{words}` in:\n{}",
            self.text()
        );
        self
    }

    #[track_caller]
    pub fn never_says(self, words: &str) -> Self {
        assert!(
            !self.text().contains(words),
            "`{words}` is in:\n{}",
            self.text()
        );
        self
    }

    /// The events of one kind, from a run with `--output json`.
    pub fn events(&self, kind: &str) -> Vec<Value> {
        let events = self
            .stdout
            .lines()
            .map(|line| serde_json::from_str::<Value>(line).expect(line));
        events.filter(|event| event["event"] == kind).collect()
    }

    #[track_caller]
    pub fn summary(&self) -> Value {
        let last: Value =
            serde_json::from_str(self.stdout.lines().last().expect(&self.stderr)).unwrap();
        assert_eq!(last["event"], "summary");
        last
    }

    /// Each step that ran or, in a plan, would run, as `HOST STEP`, by host.
    pub fn steps(&self) -> Vec<String> {
        let name = |host: &Value, step: &Value| {
            (
                host.as_str().unwrap().to_owned(),
                step["step"].as_str().unwrap().to_owned(),
            )
        };
        let mut steps: Vec<_> = self
            .events("step-finished")
            .iter()
            .map(|event| name(&event["host"], event))
            .collect();
        if self.summary()["dry_run"] == true {
            for plan in self.events("planned") {
                steps.extend(
                    plan["steps"]
                        .as_array()
                        .unwrap()
                        .iter()
                        .map(|step| name(&plan["host"], step)),
                );
            }
        }
        steps.sort_by(|a, b| a.0.cmp(&b.0));
        steps
            .into_iter()
            .map(|(host, step)| format!("{host} {step}"))
            .collect()
    }
}
