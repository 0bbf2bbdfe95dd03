//! `boot exec` and `boot ssh`.

use std::io::{IsTerminal, stdin, stdout};
use std::process::Command;
use std::time::Duration;

use futures::{StreamExt, stream};
use serde::Serialize;

use super::{Env, node_names};
use crate::config::Config;
use crate::engine::Machine;
use crate::error::{Error, Result};
use crate::shell::join;
use crate::ssh::Output;

/// Lets `timeout` on the host end the command, and report that, before boot gives up on it.
const GRACE: Duration = Duration::from_secs(30);

pub(crate) struct Request {
    pub limit: Vec<String>,
    pub words: Vec<String>,
    pub parallel: usize,
    pub timeout: Duration,
}

/// The hosts on which the command ended in the same way.
#[derive(Serialize)]
pub(crate) struct Outcome {
    pub hosts: Vec<String>,
    /// `None` if the command could not be run, or its end was not seen. `stderr` then says why.
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

/// In the order of `cluster.toml`.
pub(crate) async fn exec(env: &Env, config: &Config, request: &Request) -> Result<Vec<Outcome>> {
    let selected = config.select(&node_names::limit(env, config, &request.limit).await?)?;
    if selected.is_empty() {
        return Err(Error::usage("cluster.toml lists no hosts"));
    }
    let access = env.access(config, false);
    let script = format!(
        "timeout -k 10 {} {}",
        request.timeout.as_secs().max(1),
        join(&request.words)
    );
    let each = stream::iter(selected).map(async |at| {
        let machine = Machine::new(&config.hosts[at], &access);
        let ran = async {
            let remote = machine.connect(env.ssh.wait.unwrap_or_default()).await?;
            remote
                .connection
                .run(&script, request.timeout + GRACE)
                .await
        };
        let ran = ran.await;
        machine.close().await;
        (at, ran)
    });
    let mut all: Vec<(usize, Result<Output>)> =
        each.buffer_unordered(request.parallel).collect().await;
    all.sort_by_key(|(at, _)| *at);
    let mut outcomes: Vec<Outcome> = Vec::new();
    for (at, ran) in all {
        let (status, stdout, stderr) = match ran {
            Ok(output) => (Some(output.status), output.stdout, output.stderr),
            Err(error) => (None, String::new(), error.to_string()),
        };
        let host = config.hosts[at].label();
        match outcomes
            .iter_mut()
            .find(|own| (own.status, &own.stdout, &own.stderr) == (status, &stdout, &stderr))
        {
            Some(same) => same.hosts.push(host),
            None => outcomes.push(Outcome {
                hosts: vec![host],
                status,
                stdout,
                stderr,
            }),
        }
    }
    Ok(outcomes)
}

/// The workstation's own ssh, set up as boot would reach the host.
pub(crate) async fn ssh(
    env: &Env,
    config: &Config,
    name: &str,
    words: &[String],
) -> Result<Command> {
    let selected = config.select(&node_names::limit(env, config, &[name.to_owned()]).await?)?;
    let [at] = selected[..] else {
        return Err(
            Error::usage(format!("{name} names {} hosts", selected.len()))
                .with_hint("name one, or use `boot exec`"),
        );
    };
    let access = env.access(config, false);
    let mut command = Command::new("ssh");
    // ssh gives a command no terminal by itself, and sudo may need one to ask for a password.
    command.args((stdin().is_terminal() && stdout().is_terminal()).then_some("-t"));
    command.args(
        access
            .connector
            .ssh_arguments(&access.destination(&config.hosts[at]))
            .await?,
    );
    command.args((!words.is_empty()).then(|| join(words)));
    Ok(command)
}
