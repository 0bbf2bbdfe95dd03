//! Turns a call into a shell script, and runs that on a control plane or on the workstation.

use std::path::PathBuf;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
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
/// What kubectl says of a server that hangs. The request may have had its effect.
const SILENT: &[&str] = &["Unable to connect to the server", "Client.Timeout exceeded"];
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

/// What one server's output means for the call.
#[derive(Debug, PartialEq)]
enum Verdict {
    /// It stands, be it a success or not.
    Answered,
    /// Another server may do better, and so may this one after a pause.
    Passing,
    /// Only another server is worth asking.
    Unserved,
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

    /// Whether it may run again after an attempt whose effect is unknown.
    fn is_repeatable(&self) -> bool {
        TRANSIENT.iter().all(|text| self.retry_on.contains(text))
    }

    fn verdict(&self, address: &str, output: &Output) -> Verdict {
        let lines = || output.stderr.lines().filter(|line| !is_noise(line));
        let has = |line: &str, texts: &[&str]| texts.iter().any(|text| line.contains(text));
        // A command of many requests may be refused halfway, or may relay another's refusal.
        let never_began = |line: &str| {
            has(line, REFUSED)
                && line.contains(address)
                && output.stdout.is_empty()
                && (self.program != "helm" || line.contains("cluster unreachable"))
        };
        if output.status == 0 {
            Verdict::Answered
        } else if lines().any(|line| has(line, &self.retry_on)) {
            Verdict::Passing
        } else if lines().any(|line| never_began(line) || self.is_repeatable() && has(line, SILENT))
        {
            Verdict::Unserved
        } else {
            Verdict::Answered
        }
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
    /// The server as its clients' errors name it, or the path of its kubeconfig.
    pub(super) fn address(&self) -> String {
        match self {
            Self::Host { server, .. } => server.trim_start_matches("https://").to_owned(),
            Self::Local { kubeconfig } => kubeconfig.display().to_string(),
        }
    }

    pub(super) fn is_closed(&self) -> bool {
        matches!(self, Self::Host { connection, .. } if connection.is_closed())
    }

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
                let command = format!("{program} {flag} {server}");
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
        script += &format!("{}\n", call.setup);
        if call.program == "helm" && matches!(self, Self::Host { .. }) {
            // The setup may name a proxy, and cannot know which server the call ends up at.
            let address = shell::quote(self.address());
            script += &format!("export NO_PROXY=\"${{NO_PROXY:-$no_proxy}}\",{address}\n");
        }
        format!("{script}{feed}{command} {args} \"$@\"\n")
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
            Self::Host { .. } => Error::failed(format!("the control plane has no {program}"))
                .with_hint("run `boot apply` without --only, --skip or --limit"),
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
        (self.attempt_by(call, |place| async move { place.run(call).await }.boxed())).await
    }

    /// Asks each server in turn, and pauses only once all have been asked.
    async fn attempt_by<F: Future<Output = Result<Output>>>(
        &self,
        call: &Call,
        run: impl Fn(Arc<Place>) -> F,
    ) -> Result<Output> {
        let mut pauses = PAUSES_MS.into_iter();
        let mut round = self.servers.in_order();
        let mut last = Err(Error::failed("no control plane serves the API"));
        loop {
            let mut again = Vec::new();
            for server in round {
                let permit = server.processes.acquire().await;
                let ran = run(Arc::clone(&server.place)).await;
                drop(permit);
                let address = server.place.address();
                let verdict = ran.as_ref().map(|output| call.verdict(&address, output));
                if matches!(verdict, Ok(Verdict::Answered)) {
                    self.servers.answered(&server);
                    return ran;
                }
                self.servers.failed(&server);
                match verdict {
                    Err(_) if !call.is_repeatable() => return ran,
                    Ok(Verdict::Passing) => again.push(server),
                    _ => {}
                }
                // While some server still speaks, its words tell more than another's lost link.
                if ran.is_ok() || again.is_empty() {
                    last = ran;
                }
            }
            match pauses.next().filter(|_| !again.is_empty()) {
                Some(pause) => tokio::time::sleep(Duration::from_millis(pause)).await,
                None => return last,
            }
            round = again;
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

    fn three() -> Kube {
        let [first, others @ ..] = ["cp1", "cp2", "cp3"].map(|name| Kube::local(name.as_ref()));
        first.with_fallbacks(others.into())
    }

    /// The servers that `call` goes to, and whether it succeeds. `ends` has what each server writes
    /// to stderr: nothing for a success, and `link` for a lost link.
    async fn asked(kube: &Kube, call: &Call, ends: [&str; 3]) -> (String, bool) {
        let asked = std::cell::RefCell::new(String::new());
        let run = |place: Arc<Place>| {
            let number = place.address().replace("cp", "");
            asked.borrow_mut().push_str(&number);
            std::future::ready(match ends[number.parse::<usize>().unwrap() - 1] {
                "link" => Err(Error::link("lost the link")),
                said => Ok(Output {
                    status: i32::from(!said.is_empty()),
                    stdout: String::new(),
                    stderr: said.into(),
                }),
            })
        };
        let ended = kube.attempt_by(call, run).await;
        (asked.take(), ended.is_ok_and(|output| output.status == 0))
    }

    const CP1_REFUSES: &str = "The connection to the server cp1 was refused";

    #[tokio::test]
    async fn a_call_moves_on_with_no_pause_and_the_next_starts_there() {
        let (kube, get) = (three(), Call::kubectl(&["get"]));
        assert_eq!(asked(&kube, &get, [""; 3]).await, ("1".into(), true));
        let ends = [CP1_REFUSES, "link", ""];
        let at_once = futures::FutureExt::now_or_never(asked(&kube, &get, ends));
        assert_eq!(at_once, Some(("123".into(), true)));
        assert_eq!(asked(&kube, &get, ends).await, ("3".into(), true));
    }

    #[tokio::test]
    async fn a_call_moves_on_only_where_that_is_safe_and_may_help() {
        let get = Call::kubectl(&["get"]);
        let create = Call::kubectl(&["create"]).retry_on(REFUSED);
        let once = Call::kubectl(&["exec"]).retry_on(&[]);
        let helm = Call::new("helm", &["upgrade"]).retry_on(&[]);
        let hangs = "Unable to connect to the server: context deadline exceeded";
        for (call, said, servers) in [
            (&get, hangs, "12"),
            (&get, "Error from server (NotFound)", "1"),
            (&create, CP1_REFUSES, "12"),
            (&create, hangs, "1"),
            (&create, "link", "1"),
            (&once, CP1_REFUSES, "12"),
            (&once, "dial tcp 10.0.0.9:80: connection refused", "1"),
            (&helm, "cluster unreachable: cp1: connection refused", "12"),
            (&helm, "UPGRADE FAILED: cp1: connection refused", "1"),
        ] {
            let (asked, _) = asked(&three(), call, [said, "", ""]).await;
            assert_eq!(asked, servers, "{}: {said}", call.title());
        }
    }

    #[tokio::test]
    async fn a_lost_link_is_tried_once() {
        let get = Call::kubectl(&["get"]);
        let ended = asked(&three(), &get, ["link"; 3]).await;
        assert_eq!(ended, ("123".into(), false));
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
