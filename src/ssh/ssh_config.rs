//! Reads ssh_config by asking `ssh -G`, since only ssh itself gets `Match` and `Include` right.

use std::io::ErrorKind;
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use tokio::process::Command;
use tokio::sync::Semaphore;

use super::{Destination, last_lines, spell};
use crate::error::{Cause, Error, Result};

/// `Match exec` may run anything, such as a program that fetches a certificate.
const LIMIT: Duration = Duration::from_secs(60);
const AT_ONCE: usize = 8;

const WITHOUT_SSH: &str = "\
identityfile ~/.ssh/id_rsa
identityfile ~/.ssh/id_ecdsa
identityfile ~/.ssh/id_ed25519
userknownhostsfile ~/.ssh/known_hosts
globalknownhostsfile /etc/ssh/ssh_known_hosts
";

pub struct SshConfig {
    program: &'static str,
    file: Option<PathBuf>,
    running: Semaphore,
}

/// The lines that `ssh -G` prints: a lower-case key, a space and a value.
pub struct Settings(pub String);

impl Settings {
    pub fn all(&self, key: &str) -> impl Iterator<Item = &str> {
        let values = self.0.lines();
        let values = values.filter_map(move |line| line.strip_prefix(key)?.strip_prefix(' '));
        values.filter(|value| *value != "none")
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.all(key).next()
    }

    pub fn is_on(&self, key: &str) -> bool {
        matches!(self.get(key), Some("yes" | "true"))
    }

    pub fn is_none(&self, key: &str) -> bool {
        let none = format!("{key} none");
        self.0.lines().any(|line| line == none)
    }
}

impl SshConfig {
    pub fn new(file: Option<PathBuf>) -> Self {
        Self {
            program: "ssh",
            file,
            running: Semaphore::new(AT_ONCE),
        }
    }

    pub async fn settings(&self, to: &Destination) -> Result<Settings> {
        let mut ssh = Command::new(self.program);
        ssh.args(["-G", "-T"]);
        if let Some(file) = &self.file {
            ssh.arg("-F").arg(file);
        }
        if let Some(user) = &to.user {
            ssh.args(["-l", user]);
        }
        if let Some(port) = to.port {
            ssh.args(["-p", &port.to_string()]);
        }
        ssh.args(["--", &to.host]);
        ssh.stdin(Stdio::null()).kill_on_drop(true);

        let failed = format!("cannot read the SSH configuration for {}", to.host);
        let _turn = self.running.acquire().await;
        let ran = tokio::time::timeout(LIMIT, ssh.output()).await;
        let ran = ran.map_err(|_| format!("`ssh -G` did not finish within {}", spell(LIMIT)));
        let output = match ran.or_usage(&failed)? {
            Err(error) if error.kind() == ErrorKind::NotFound => return self.without_ssh(),
            output => output.or_usage(&failed)?,
        };
        if output.status.success() {
            return Ok(Settings(String::from_utf8_lossy(&output.stdout).into()));
        }
        let said = last_lines(&String::from_utf8_lossy(&output.stderr));
        let hint = if said.contains(r"\357\273\277") {
            "save the file without a byte order mark"
        } else {
            "correct the file, or name another with `config` under [ssh] in cluster.toml"
        };
        Err(Error::usage(failed).with_excerpt(said).with_hint(hint))
    }

    fn without_ssh(&self) -> Result<Settings> {
        let Some(file) = &self.file else {
            return Ok(Settings(WITHOUT_SSH.to_owned()));
        };
        Err(Error::usage(format!("cannot read {}", file.display()))
            .because("that needs the ssh program, which is not installed")
            .with_hint(
                "install the OpenSSH client, or remove `config` under [ssh] in cluster.toml",
            ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn ssh_is_needed_only_for_a_named_file() {
        let mut config = SshConfig::new(None);
        config.program = "/nonexistent/ssh";
        let settings = config.settings(&Destination::new("cp1")).await.unwrap();
        assert_eq!(settings.all("identityfile").count(), 3);

        config.file = Some("ssh_config".into());
        let refused = config.settings(&Destination::new("cp1")).await.err();
        assert!(refused.unwrap().to_string().contains("not installed"));
    }
}
