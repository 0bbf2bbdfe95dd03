//! A `flock` on a host, held by the live connection.

use std::time::Duration;

use tokio::task::JoinHandle;

use super::Remote;
use crate::error::{Error, Result};
use crate::shell::join;

/// Well inside the 45 seconds of silence after which the host lets go.
const HEARTBEAT: Duration = Duration::from_secs(10);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum LockMode {
    /// For a control plane that the run only consults.
    Shared,
    Exclusive,
}

/// Who asks for locks, and how long they will wait.
#[derive(Debug, Clone)]
pub struct Holder {
    pub run_id: String,
    /// Shown to another run that has to wait.
    pub description: String,
    pub patience: Duration,
}

/// Released when dropped.
pub struct HostLock(JoinHandle<()>);

impl HostLock {
    pub async fn take(remote: &Remote, mode: LockMode, holder: &Holder) -> Result<Self> {
        let arguments = join([
            if mode == LockMode::Shared { "-s" } else { "-x" },
            &holder.patience.as_secs().to_string(),
            &format!("{}/{}", holder.run_id, remote.report.host),
            &holder.description,
        ]);
        let script = format!(
            "{}\n{}\n{}\nboot_lock {arguments}",
            super::remote::ORPHANS,
            include_str!("sh/renames.sh"),
            include_str!("sh/lock.sh")
        );
        let mut process = remote.connection.spawn(&script).await?;
        let mut other = "another run of boot".to_owned();
        let deadline = tokio::time::Instant::now() + holder.patience + Duration::from_secs(60);
        loop {
            let answer = tokio::time::timeout_at(deadline, process.next_line()).await;
            let Some(line) = answer.unwrap_or(Ok(Some("busy".to_owned())))? else {
                let output = process.wait(HEARTBEAT).await?;
                return Err(Error::failed("cannot lock the host").with_excerpt(output.stderr));
            };
            match line.split_once(' ').unwrap_or((&line, "")) {
                ("locked", _) => break,
                ("twice", label) => {
                    return Err(Error::failed(format!("this is the same host as {label}"))
                        .with_hint("list each host once in cluster.toml"));
                }
                ("waiting", who) => {
                    who.clone_into(&mut other);
                    remote
                        .report
                        .notice(format!("waiting for the lock held by {who}"));
                }
                _ => {
                    return Err(Error::failed(format!("the host is locked by {other}"))
                        .with_hint("let that run finish, or raise --lock-timeout"));
                }
            }
        }
        let connection = remote.connection.clone();
        Ok(Self(tokio::spawn(async move {
            loop {
                tokio::time::sleep(HEARTBEAT).await;
                if process.send(b".\n").await.is_err() {
                    // The lock is lost. Hanging up makes the run lock and look again.
                    return connection.close().await;
                }
            }
        })))
    }
}

impl Drop for HostLock {
    fn drop(&mut self) {
        self.0.abort();
    }
}
