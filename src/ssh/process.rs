//! A root script that runs on its own channel, and whose stdin is ours.

use std::time::Duration;

use tokio::time::timeout;

use super::channel::{Channel, End};
use super::{Output, last_lines, spell};
use crate::error::{Error, Result};

/// Dropping it closes the channel, so that the script sees the end of its input.
pub struct Process {
    channel: Channel,
    /// Lines taken from the channel, of which the first `given` bytes have been returned.
    lines: String,
    given: usize,
}

impl Process {
    pub(super) fn new(channel: Channel, lines: String) -> Self {
        Self {
            channel,
            lines,
            given: 0,
        }
    }

    /// Fails if the script has ended, with its status and the end of its stderr.
    pub async fn send(&mut self, bytes: &[u8]) -> Result<()> {
        let sent = self.channel.send(bytes).await;
        sent.map_err(|end| self.failure(end))
    }

    pub async fn close_stdin(&mut self) -> Result<()> {
        let closed = self.channel.close_stdin().await;
        closed.map_err(|end| self.failure(end))
    }

    /// The next line of stdout without its ending, or `None` once the script has ended.
    /// Cancel-safe.
    pub async fn next_line(&mut self) -> Result<Option<String>> {
        loop {
            if let Some(line) = self.lines[self.given..].split_inclusive('\n').next() {
                self.given += line.len();
                return Ok(line.lines().next().map(str::to_owned));
            }
            let end = {
                let mut inbox = self.channel.inbox();
                self.given = 0;
                self.lines = match inbox.end {
                    Some(End::Exited(_)) => inbox.stdout.take_all(),
                    _ => inbox.stdout.take_lines(),
                };
                inbox.end
            };
            match end {
                _ if !self.lines.is_empty() => {}
                Some(End::Exited(_)) => return Ok(None),
                Some(end) => return Err(self.failure(end)),
                None => self.channel.arrival().await,
            }
        }
    }

    /// Closes stdin and waits for the end. The output leaves out what `next_line` has returned.
    pub async fn wait(self, limit: Duration) -> Result<Output> {
        let finish = async {
            let _ = self.channel.close_stdin().await;
            self.channel.ended().await
        };
        let status = match timeout(limit, finish).await {
            Ok(End::Exited(status)) => status,
            Ok(end) => return Err(self.failure(end)),
            Err(_) => return Err(overdue(self.channel.host(), limit)),
        };
        let mut inbox = self.channel.inbox();
        Ok(Output {
            status,
            stdout: self.lines[self.given..].to_owned() + &inbox.stdout.take_all(),
            stderr: inbox.stderr.take_all(),
        })
    }

    fn failure(&self, end: End) -> Error {
        let said = last_lines(&self.channel.inbox().stderr.peek());
        self.channel.failure(end).with_excerpt(said)
    }
}

pub(super) fn overdue(host: &str, limit: Duration) -> Error {
    let limit = spell(limit);
    Error::failed(format!("a command on {host} did not finish within {limit}"))
}
