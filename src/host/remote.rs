//! Runs scripts on a host, turning their output into events and their failures into errors.

use std::collections::VecDeque;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::{Arc, Mutex, PoisonError, RwLock};
use std::time::Duration;

use time::OffsetDateTime;

use super::{Facts, Observed, Queries};
use crate::error::{Cause, Error, Result};
use crate::event::Reporter;
use crate::local::held;
use crate::shell::{emit, quote};
use crate::ssh::Connection;

const LIBRARY: &str = concat!(
    include_str!("sh/lib.sh"),
    include_str!("sh/curl.sh"),
    include_str!("sh/ready.sh"),
    include_str!("sh/last_error.sh")
);
pub(super) const ORPHANS: &str = include_str!("sh/orphans.sh");
const EXCERPT_LINES: usize = 20;
const STALL_LIMIT: Duration = Duration::from_secs(120);
const PROBE_LIMIT: Duration = Duration::from_secs(180);

/// Shell that changes a host. It runs under `set -e`, after the functions of `sh/lib.sh`.
///
/// It may print `@cause TEXT` and `@hint TEXT` for the error, and `@activity TEXT` or
/// `@notice TEXT` for the display.
#[derive(Clone)]
pub struct Script {
    /// What logs and errors call it. The body is never shown, since it may hold secrets.
    pub command: String,
    pub body: String,
    pub limit: Duration,
    /// Runs as a transient unit, which a dropped link does not kill.
    pub detached: bool,
}

impl Script {
    pub fn new(command: impl Into<String>, body: impl Into<String>) -> Self {
        Self {
            command: command.into(),
            body: body.into(),
            limit: Duration::from_secs(180),
            detached: false,
        }
    }

    /// A script short and public enough to be its own name.
    pub fn line(command: impl Into<String>) -> Self {
        let command = command.into();
        Self::new(command.clone(), command)
    }

    pub fn within(mut self, limit: Duration) -> Self {
        self.limit = limit;
        self
    }

    pub fn detached(mut self, limit: Duration) -> Self {
        self.detached = true;
        self.within(limit)
    }

    /// Exports variables through the script's own text, where no other user can read them.
    pub fn with_env(mut self, variables: &[(String, String)]) -> Self {
        for (name, value) in variables.iter().rev() {
            self.body = format!("export {name}={}\n{}", quote(value), self.body);
        }
        self
    }

    fn text(&self) -> String {
        let plain = format!("set -e\n{LIBRARY}\n{}\n", self.body);
        if !self.detached {
            return format!("{ORPHANS}\nboot_note_script\n{plain}");
        }
        let (job, seconds) = (include_str!("sh/job.sh"), self.limit.as_secs());
        format!(
            "set -e\n{LIBRARY}\n{job}\n{} | boot_job {seconds}",
            emit(plain)
        )
    }
}

/// Strings that must not reach an event, even if a command on a host prints them.
#[derive(Clone, Default)]
pub struct Secrets(Arc<RwLock<Vec<String>>>);

impl Secrets {
    /// Output is read by line, so each line is a secret. Very short ones would mask plain words.
    pub fn add(&self, secret: &str) {
        let lines = secret.lines().map(str::trim).filter(|line| line.len() >= 6);
        let mut known = self.0.write().unwrap_or_else(PoisonError::into_inner);
        known.extend(lines.map(str::to_owned));
    }

    pub fn mask(&self, text: &str) -> String {
        let known = self.0.read().unwrap_or_else(PoisonError::into_inner);
        (known.iter()).fold(text.to_owned(), |text, secret| text.replace(secret, "***"))
    }
}

#[derive(Clone)]
pub struct Remote {
    pub connection: Connection,
    pub report: Reporter,
    pub secrets: Secrets,
}

#[derive(Default)]
struct Transcript {
    tail: VecDeque<String>,
    causes: Vec<String>,
    hint: Option<String>,
}

impl Remote {
    pub async fn facts(&self) -> Result<Facts> {
        let asked = OffsetDateTime::now_utc();
        let output = self.connection.run(Facts::PROBE, PROBE_LIMIT).await?;
        Facts::parse(&output.stdout, asked, OffsetDateTime::now_utc())
    }

    pub async fn observe(&self, queries: &Queries) -> Result<Observed> {
        if *queries == Queries::default() {
            return Ok(Observed::default());
        }
        let output = self.connection.run(&queries.script(), PROBE_LIMIT).await?;
        queries.parse(&output.stdout)
    }

    /// The output of a script that changes nothing. It is not logged, so it may be a secret.
    pub async fn read(&self, script: &Script) -> Result<String> {
        let body = format!("set -e\n{}", script.body);
        let output = self.connection.run(&body, script.limit).await?;
        if output.status == 0 {
            return Ok(output.stdout);
        }
        Err(exited(output.status)
            .with_command(self.secrets.mask(&script.command))
            .with_excerpt(self.secrets.mask(&output.stderr)))
    }

    /// The last errors of the kubelet and the runtime. They only explain a failure, so an error
    /// gives none.
    pub(crate) async fn last_errors(&self) -> Vec<String> {
        let body = concat!(include_str!("sh/last_error.sh"), "boot_node_errors");
        let script = Script::new("journalctl", body).within(Duration::from_secs(30));
        let said = self.read(&script).await.unwrap_or_default();
        let causes = said.lines().filter_map(|line| line.strip_prefix("@cause "));
        causes.map(|cause| self.secrets.mask(cause)).collect()
    }

    /// Copies a file of any size to a private path, whose folder is made. `item` names it on the display.
    pub(crate) async fn upload(&self, file: &File, path: &str, item: &str) -> Result<()> {
        let (unreadable, failed) = (
            format!("cannot read the {item}"),
            format!("cannot upload the {item}"),
        );
        // A running etcd may share this disk, and must not be left with it full.
        let script = format!(
            "set -e; umask 077; path={}; mkdir -p \"${{path%/*}}\"; cat >\"$path\" || {{ rm -f \"$path\"; exit 1; }}",
            quote(path)
        );
        let mut process = self.connection.spawn(&script).await?;
        let size = file.metadata().or_failed(&unreadable)?.len();
        let (mut sent, mut buffer) = (0, vec![0; 1 << 18]);
        // Hosts may share the file, so each reads at an offset of its own.
        while let read @ 1.. = file.read_at(&mut buffer, sent).or_failed(&unreadable)? {
            let send = tokio::time::timeout(STALL_LIMIT, process.send(&buffer[..read]));
            send.await.or_failed(&failed)??;
            sent += read as u64;
            self.report.progress(item, sent, Some(size));
        }
        match process.wait(STALL_LIMIT).await? {
            ended if ended.status == 0 => Ok(()),
            ended => Err(Error::failed(failed).because(ended.stderr.trim())),
        }
    }

    pub async fn run(&self, script: &Script) -> Result<()> {
        let command = self.secrets.mask(&script.command);
        self.report.command(&command);
        let transcript = Mutex::new(Transcript::default());
        let on_line = |_, line: &str| {
            let mut transcript = held(&transcript);
            self.take_line(&self.secrets.mask(line), &mut transcript);
        };
        // A unit enforces its own deadline, and says so.
        let limit = script.limit + Duration::from_secs(if script.detached { 30 } else { 0 });
        let ended = self
            .connection
            .run_with(&script.text(), limit, &on_line)
            .await;
        let transcript = transcript
            .into_inner()
            .unwrap_or_else(PoisonError::into_inner);
        let mut causes = transcript.causes.into_iter();
        let mut error = match ended {
            Ok(output) if output.status == 0 => return Ok(()),
            Ok(output) => causes.next().map_or(exited(output.status), Error::failed),
            Err(error) => error,
        };
        if let Some(hint) = transcript.hint {
            error = error.with_hint(hint);
        }
        let excerpt = Vec::from(transcript.tail).join("\n");
        Err(causes
            .fold(error, Error::because)
            .with_command(command)
            .with_excerpt(excerpt))
    }

    fn take_line(&self, line: &str, transcript: &mut Transcript) {
        match line.split_once(' ').unwrap_or_default() {
            ("@cause", text) => transcript.causes.push(text.to_owned()),
            ("@hint", text) => transcript.hint = Some(text.to_owned()),
            ("@activity", text) => self.report.activity(text),
            ("@notice", text) => self.report.notice(text),
            ("@warning", text) => self.report.warn(text, None),
            ("@progress", text) => {
                if let [item, done, total] = text.split(' ').collect::<Vec<&str>>()[..] {
                    let total = total.parse().ok().filter(|bytes| *bytes > 0);
                    self.report.progress(item, done.parse().unwrap_or(0), total);
                }
            }
            _ => {
                self.report.output(line);
                if transcript.tail.len() == EXCERPT_LINES {
                    transcript.tail.pop_front();
                }
                transcript.tail.push_back(line.to_owned());
            }
        }
    }
}

fn exited(status: i32) -> Error {
    Error::failed(format!("the command exited with status {status}"))
}
