//! A root shell that runs one script after another, each in one round trip.
//!
//! A request is a line `MARK MODE TOKEN SIZE` and that many bytes of script. The script's output
//! is followed by the token on both streams. The token is new for each request and travels only
//! on stdin, so no script prints it by chance.

use std::hash::{BuildHasher, RandomState};

use super::channel::{Channel, End, OUTPUT_LIMIT};
use super::{Output, Process, Stream};
use crate::error::{Error, Result};

/// The shell's side, given the mark as `$1`. It has no single quote, backslash, `!` or newline, so
/// that in single quotes it gets through any login shell, fish and csh included.
///
/// `head` reads the script in blocks, where the shell would take a byte at a time. A script cut
/// short by a dropped link is not run, and neither is a line without the mark, such as a password
/// that sudo did not take.
pub const LOOP: &str = concat!(
    "export PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin LC_ALL=C HOME=/root; ",
    "umask 022; cd /; unset TMOUT; _mark=$1; shift; echo $_mark:ready; echo $_mark:ready >&2; ",
    "while read -r _to _mode _token _size; do ",
    r#"[ "$_to" = $_mark ] || continue; "#,
    "_script=$(head -c $_size); [ ${#_script} = $_size ] || exit 1; ",
    r#"if [ $_mode = become ]; then echo $_token; eval "$_script"; exit; fi; "#,
    r#"(eval "$_script") </dev/null; echo $_token$?; echo $_token >&2; "#,
    "done",
);

pub type OnLine<'a> = &'a (dyn Fn(Stream, &str) + Send + Sync);

/// 128 random bits, from the keys that the standard library draws from the system.
pub fn token() -> String {
    let keys = RandomState::new();
    format!("boot{:016x}{:016x}", keys.hash_one(0), keys.hash_one(1))
}

pub struct RootShell {
    pub channel: Channel,
    pub mark: String,
}

impl RootShell {
    /// Returns the token.
    async fn request(&self, mode: &str, script: &str) -> Result<String> {
        if script.contains('\0') {
            return Err(Error::failed("a script cannot hold a NUL byte"));
        }
        // Whatever an earlier script left running may have printed since.
        for stream in [Stream::Stdout, Stream::Stderr] {
            self.channel.inbox().of(stream).take_all();
        }
        let token = token();
        let sent = self
            .channel
            .send(frame(&self.mark, mode, &token, script).as_bytes())
            .await;
        sent.map_err(|end| self.gone(end))?;
        Ok(token)
    }

    pub async fn run(&mut self, script: &str, on_line: OnLine<'_>) -> Result<Output> {
        let token = self.request("run", script).await?;
        let mut streams = [Stream::Stdout, Stream::Stderr].map(|s| (s, String::new(), None));
        loop {
            // Read first: once the channel has ended, all its data is in the inbox.
            let end = self.channel.inbox().end;
            for (stream, text, trailer) in streams.iter_mut().filter(|s| s.2.is_none()) {
                let mut lines = self.channel.inbox().of(*stream).take_lines();
                if let Some(at) = lines.find(&token) {
                    *trailer = lines[at + token.len()..].lines().next().map(str::to_owned);
                    lines.truncate(at);
                }
                if text.len() + lines.len() > OUTPUT_LIMIT {
                    return Err(self.channel.failure(End::Overflowed));
                }
                lines.lines().for_each(|line| on_line(*stream, line));
                *text += &lines;
            }
            if let [(_, stdout, Some(status)), (_, stderr, Some(_))] = &mut streams {
                let garbled = || Error::failed("the root shell's answer was garbled");
                return Ok(Output {
                    status: status.parse().map_err(|_| garbled())?,
                    stdout: std::mem::take(stdout),
                    stderr: std::mem::take(stderr),
                });
            }
            match end {
                Some(end) => return Err(self.gone(end)),
                None => self.channel.arrival().await,
            }
        }
    }

    /// Hands the shell, and its stdin, over to the script.
    pub async fn turn_into(self, script: &str) -> Result<Process> {
        let token = self.request("become", script).await?;
        // Some `head`s read ahead, so nothing more may be sent until the script has been taken.
        loop {
            let (end, lines) = {
                let mut inbox = self.channel.inbox();
                (inbox.end, inbox.stdout.take_lines())
            };
            if let Some((_, printed)) = lines.split_once(&format!("{token}\n")) {
                return Ok(Process::new(self.channel, printed.to_owned()));
            }
            match end {
                Some(end) => return Err(self.gone(end)),
                None => self.channel.arrival().await,
            }
        }
    }

    /// A shell that dies under a script was killed, most often by a shutdown.
    fn gone(&self, end: End) -> Error {
        let End::Exited(status) = end else {
            return self.channel.failure(end);
        };
        Error::link(format!("lost the root shell on {}", self.channel.host()))
            .because(format!("it ended with status {status}"))
    }
}

/// The final comment keeps `$(…)` from dropping the script's last newlines.
fn frame(mark: &str, mode: &str, token: &str, script: &str) -> String {
    format!("{mark} {mode} {token} {}\n{script}\n#", script.len() + 2)
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::process::{Command, Stdio};

    use super::*;

    fn stdout_after(input: &str) -> String {
        let mut shell = Command::new("sh");
        shell.args(["-c", LOOP, "sh", "M"]).stderr(Stdio::null());
        let mut shell = shell
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        shell
            .stdin
            .take()
            .unwrap()
            .write_all(input.as_bytes())
            .unwrap();
        String::from_utf8(shell.wait_with_output().unwrap().stdout).unwrap()
    }

    #[test]
    fn the_loop_survives_any_login_shell() {
        assert!(!LOOP.contains(['\'', '\\', '!', '\n']));
    }

    #[test]
    fn a_script_cut_short_is_not_run() {
        let whole = frame("M", "run", "T", "printf é; exit 3");
        assert_eq!(stdout_after(&whole), "M:ready\néT3\n");
        assert_eq!(stdout_after(&whole[..whole.len() - 4]), "M:ready\n");
    }

    #[test]
    fn a_stray_password_is_not_run() {
        let input = format!("echo hunter2\n{}", frame("M", "run", "T", "true"));
        assert_eq!(stdout_after(&input), "M:ready\nT0\n");
    }
}
