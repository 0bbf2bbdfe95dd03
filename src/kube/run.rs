//! Turns a call into a shell script, and runs that on a control plane or on the workstation.

use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use serde_json::Value;
use tokio::io::AsyncWriteExt;
use tokio::process::Command;

use super::{Kube, LIMIT, secret, text};
use crate::error::{Cause, Error, Result};
use crate::shell;
use crate::ssh::{Connection, Output};

/// The request was not accepted, so it had no effect.
pub const REFUSED: &[&str] = &["connection refused", "was refused", "TLS handshake timeout"];
/// What the API says while etcd elects a leader or a server restarts.
pub const TRANSIENT: &[&str] = &[
    "connection refused",
    "was refused",
    "TLS handshake timeout",
    "connection reset",
    "connection lost",
    "unexpected EOF",
    "GOAWAY",
    "etcdserver: leader changed",
    "etcdserver: no leader",
    "etcdserver: request timed out",
    "etcdserver: too many requests",
    "rpc not supported for learner",
    "(ServiceUnavailable)",
    "(TooManyRequests)",
    "(Timeout)",
    "apiserver is shutting down",
    // A server that has just started refuses everyone until it has read the RBAC rules.
    "User \"kubernetes-admin\" cannot",
];
const PAUSES_MS: [u64; 5] = [250, 500, 1000, 2000, 3000];
/// Lets a program report its own timeout, which says more than ours.
const GRACE: Duration = Duration::from_secs(5);
const NOT_INSTALLED: i32 = 127;

pub enum Place {
    Host {
        connection: Connection,
        server: String,
    },
    Local {
        kubeconfig: PathBuf,
    },
}

pub struct Call {
    program: &'static str,
    args: Vec<String>,
    limit: Duration,
    retry_on: Vec<&'static str>,
    pub stdin: Option<Vec<u8>>,
    /// Written to a private, temporary working folder.
    pub files: Vec<(String, Vec<u8>)>,
    /// Shell to run first, in that folder. It may add arguments with `set --`.
    pub setup: String,
    /// Text to keep out of errors.
    pub secrets: Vec<String>,
}

impl Call {
    pub fn new(program: &'static str, args: &[&str]) -> Self {
        Self {
            program,
            args: args.iter().map(|&arg| arg.to_owned()).collect(),
            limit: LIMIT,
            retry_on: TRANSIENT.to_vec(),
            stdin: None,
            files: Vec::new(),
            setup: String::new(),
            secrets: Vec::new(),
        }
    }

    pub fn kubectl(args: &[&str]) -> Self {
        Self::new("kubectl", args)
    }

    pub fn limit(mut self, limit: Duration) -> Self {
        self.limit = limit;
        self
    }

    pub fn retry_on(mut self, messages: &[&'static str]) -> Self {
        self.retry_on = messages.to_vec();
        self
    }

    /// Sends `objects` on stdin. kubectl drops the namespace from kinds that have none.
    pub fn objects(mut self, objects: &[Value]) -> Self {
        let mut stream = String::new();
        for object in objects {
            let mut object = object.clone();
            // Otherwise a kubeconfig's own default would decide.
            if object["metadata"].is_object() && text(&object, "/metadata/namespace").is_empty() {
                object["metadata"]["namespace"] = "default".into();
            }
            stream += &format!("{object}\n");
        }
        self.secrets = secret::values(objects);
        self.stdin = Some(stream.into_bytes());
        self
    }

    fn shown(&self) -> String {
        format!("{} {}", self.program, shell::join(&self.args))
    }

    /// The start of the command, such as `kubectl apply`.
    fn title(&self) -> String {
        let verb = self.args.first().filter(|arg| !arg.starts_with('-'));
        verb.map_or(self.program.into(), |verb| {
            format!("{} {verb}", self.program)
        })
    }

    pub fn failure(&self, output: &Output) -> Error {
        let stderr = secret::scrub(&output.stderr, &self.secrets);
        let mut lines: Vec<String> = stderr
            .lines()
            .filter(|line| !line.trim().is_empty() && !is_noise(line))
            .map(|line| line.chars().filter(|c| !c.is_control()).take(600).collect())
            .collect();
        lines.drain(..lines.len().saturating_sub(20));
        let error = Error::failed(format!("{} failed", self.title())).with_command(self.shown());
        match lines.as_slice() {
            [] => error.because(format!("it ended with status {}", output.status)),
            [only] => error.because(only),
            [first, ..] => error.because(first).with_excerpt(lines.join("\n")),
        }
    }
}

/// Warnings, and client-go's log lines (`E1225 20:54:17...`), which repeat the final error.
pub fn is_noise(line: &str) -> bool {
    let logged = line.starts_with(['E', 'W', 'I'])
        && (line.get(1..5)).is_some_and(|date| date.bytes().all(|b| b.is_ascii_digit()));
    logged || line.starts_with("Warning:")
}

impl Place {
    /// Shell that prepares for `program`, and the start of its command line.
    pub fn launch(&self, program: &str) -> (String, String) {
        match self {
            Self::Host { server, .. } => {
                let flag = match program {
                    "helm" => "--kube-apiserver",
                    _ => "--server",
                };
                let before = "unset HTTP_PROXY HTTPS_PROXY http_proxy https_proxy\n\
                    export KUBECONFIG=/etc/kubernetes/admin.conf KUBERC=off\n";
                let server = shell::quote(server);
                let command = format!("/usr/local/bin/{program} {flag} {server}");
                (before.to_owned(), command)
            }
            Self::Local { kubeconfig } => {
                let path = std::path::absolute(kubeconfig).unwrap_or_else(|_| kubeconfig.clone());
                let path = shell::quote(path.to_string_lossy());
                let command = format!("{program} --kubeconfig {path}");
                ("export KUBERC=off\n".to_owned(), command)
            }
        }
    }

    fn script(&self, call: &Call) -> String {
        let (mut script, mut command) = self.launch(call.program);
        script += "set -e; set --\n";
        if !call.files.is_empty() {
            script += "work=$(mktemp -d); trap 'rm -rf \"$work\"' EXIT\n\
                trap 'exit 1' HUP INT PIPE TERM; cd \"$work\"\n";
        }
        for (path, bytes) in &call.files {
            if let Some((folder, _)) = path.rsplit_once('/') {
                script += &format!("mkdir -p {}\n", shell::quote(folder));
            }
            script += &format!("{} > {}\n", shell::emit(bytes), shell::quote(path));
        }
        if call.program == "kubectl" {
            command += &format!(" --request-timeout={}s", call.limit.as_secs().max(1));
        }
        let feed = call.stdin.as_ref().map(|bytes| shell::emit(bytes) + " | ");
        let (feed, args) = (feed.unwrap_or_default(), shell::join(&call.args));
        format!("{script}{}\n{feed}{command} {args} \"$@\"\n", call.setup)
    }

    async fn run(&self, call: &Call) -> Result<Output> {
        let (script, limit) = (self.script(call), call.limit + GRACE);
        let output = match self {
            Self::Host { connection, .. } => connection.run(&script, limit).await,
            Self::Local { .. } => run_here(&script, limit).await,
        };
        let output = output.map_err(|error| {
            let error = error.within(format!("{} did not finish", call.title()));
            error.with_command(call.shown())
        })?;
        if output.status == NOT_INSTALLED {
            return Err(self.missing(call.program));
        }
        Ok(output)
    }

    fn missing(&self, program: &str) -> Error {
        match self {
            Self::Host { .. } => {
                Error::failed(format!("the control plane has no /usr/local/bin/{program}"))
                    .with_hint("run `boot apply` without --only, --skip or --limit")
            }
            Self::Local { .. } => Error::failed(format!("{program} is not installed here"))
                .because("boot needs it on this machine to use a kubeconfig")
                .with_hint(format!("install {program} in a folder on PATH")),
        }
    }
}

async fn run_here(script: &str, limit: Duration) -> Result<Output> {
    let run = async {
        let mut child = Command::new("sh")
            .args(["-c", r#"eval "$(cat)""#])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .kill_on_drop(true)
            .spawn()?;
        if let Some(mut stdin) = child.stdin.take() {
            stdin.write_all(script.as_bytes()).await?;
        }
        child.wait_with_output().await
    };
    let late = format!("no answer within {}", humantime::format_duration(limit));
    let output = tokio::time::timeout(limit, run).await;
    let output = output.map_err(|_| Error::failed(late))?;
    Ok(output.or_failed("cannot run sh")?.into())
}

impl Kube {
    /// The last attempt's output, whatever its status.
    pub(super) async fn attempt(&self, call: &Call) -> Result<Output> {
        let mut pauses = PAUSES_MS.into_iter();
        loop {
            let turn = self.turns.acquire().await;
            let output = self.place.run(call).await?;
            drop(turn);
            let passing = |line: &str| call.retry_on.iter().any(|text| line.contains(text));
            let again = output.stderr.lines().any(|l| !is_noise(l) && passing(l));
            match pauses.next().filter(|_| output.status != 0 && again) {
                Some(pause) => tokio::time::sleep(Duration::from_millis(pause)).await,
                None => return Ok(output),
            }
        }
    }

    pub(super) async fn succeed(&self, call: &Call) -> Result<String> {
        match self.attempt(call).await? {
            output if output.status == 0 => Ok(output.stdout),
            output => Err(call.failure(&output)),
        }
    }

    /// `None` if the server refused with `reason`, such as `(NotFound)`.
    pub(super) async fn unless(&self, call: &Call, reason: &str) -> Result<Option<String>> {
        match self.attempt(call).await? {
            output if output.status == 0 => Ok(Some(output.stdout)),
            output if output.stderr.contains(reason) => Ok(None),
            output => Err(call.failure(&output)),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[tokio::test]
    async fn a_missing_program_is_named() {
        let kube = Kube::local("kubeconfig".as_ref());
        let error = kube.succeed(&Call::new("no-such-helm", &[])).await;
        let error = error.unwrap_err();
        assert_eq!(error.message, "no-such-helm is not installed here");
    }

    #[test]
    fn a_failure_shows_neither_secrets_nor_noise() {
        let secret = json!({"kind": "Secret", "metadata": {}, "stringData": {"pin": 271828}});
        let call = Call::kubectl(&["apply"]).objects(&[secret]);
        let output = Output {
            status: 1,
            stdout: String::new(),
            stderr: "E1225 20:54:17 memcache.go\nexpected string, got {Value:271828}\n".into(),
        };
        assert_eq!(
            call.failure(&output).to_string(),
            "kubectl apply failed: expected string, got {Value:(hidden)}"
        );
    }
}
