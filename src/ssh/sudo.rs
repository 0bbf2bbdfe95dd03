//! Starts the root shell, through sudo unless the user is root.

use std::time::Duration;

use secrecy::zeroize::Zeroizing;
use secrecy::{ExposeSecret, SecretString};
use tokio::time::timeout;

use super::channel::{Channel, End};
use super::root_shell::{LOOP, RootShell, token};
use super::route::Route;
use super::{Stream, last_lines, login, spell};
use crate::error::{Error, Result};

/// sudo can take half a minute on a host that cannot resolve its own name.
const LIMIT: Duration = Duration::from_secs(90);

/// How an attempt to become root ended, short of an error.
pub enum Start {
    Ready {
        shell: RootShell,
        asked: bool,
    },
    NeedsPassword,
    WrongPassword(Error),
    /// sudo took the password, or never asked for it, and still said no.
    Denied(Error),
}

/// One attempt to become root.
pub struct Sudo<'a> {
    route: &'a Route,
    password: Option<&'a SecretString>,
    mark: String,
    /// The end of all that was printed on the way.
    said: String,
}

impl<'a> Sudo<'a> {
    pub fn new(route: &'a Route, password: Option<&'a SecretString>) -> Self {
        Self {
            route,
            password,
            mark: token(),
            said: String::new(),
        }
    }

    /// For the login shell. Without a password sudo may not prompt at all, because PAM counts
    /// a prompt that is left unanswered as a failure.
    pub fn command(&self) -> String {
        let ask = match self.password {
            Some(_) => "-S -p $2:password",
            None => "-n",
        };
        let shell = r#"/bin/sh -c "$1" sh $2"#;
        format!(
            "exec /bin/sh -c 'export LC_ALL=C PATH=\"$PATH:/usr/bin:/bin\"; \
             [ \"$(id -u)\" = 0 ] && exec {shell}; exec sudo {ask} -- {shell}' sh '{LOOP}' {}",
            self.mark
        )
    }

    /// Follows the [`command`](Self::command) until the shell is ready or refused.
    pub async fn finish(mut self, channel: Channel) -> Result<Start> {
        let limit = LIMIT.max(self.route.timeout);
        let Ok(start) = timeout(limit, self.follow(channel)).await else {
            return Err(self
                .failed()
                .because(format!("no root shell started within {}", spell(limit)))
                .with_hint("check that the user's start-up files and sudo wait for no input"));
        };
        start
    }

    async fn follow(&mut self, channel: Channel) -> Result<Start> {
        let (ready, prompt) = (
            self.mark.clone() + ":ready",
            self.mark.clone() + ":password",
        );
        let (mut streams_ready, mut asked) = (0, false);
        loop {
            let mut prompted = false;
            let end = {
                let mut inbox = channel.inbox();
                for stream in [Stream::Stdout, Stream::Stderr] {
                    let over = inbox.end.is_some();
                    let buffer = inbox.of(stream);
                    let mut text = buffer.take_lines();
                    if over || buffer.peek().contains(&prompt) {
                        text += &buffer.take_all();
                    }
                    prompted |= text.contains(&prompt);
                    streams_ready += text.matches(&ready).count();
                    let text = text.replace(&prompt, "");
                    self.said = last_lines(&format!("{}\n{text}", self.said));
                }
                inbox.end
            };
            // A start-up file may have joined the two streams.
            if streams_ready >= 2 {
                let mark = self.mark.clone();
                let shell = RootShell { channel, mark };
                return Ok(Start::Ready { shell, asked });
            }
            match (end, self.password) {
                _ if prompted && asked => return Ok(self.wrong_password()),
                (Some(End::Exited(_)), _) => return self.explain(asked),
                (Some(end), _) => return Err(channel.failure(end)),
                (None, Some(password)) if prompted => {
                    asked = true;
                    let line = Zeroizing::new(format!("{}\n", password.expose_secret()));
                    // If the channel has ended, the next turn of the loop says why.
                    let _ = channel.send(line.as_bytes()).await;
                }
                (None, _) => channel.arrival().await,
            }
        }
    }

    fn failed(&self) -> Error {
        let Route { name, user, .. } = self.route;
        Error::failed(format!("cannot become root on {name} as {user}")).with_excerpt(&self.said)
    }

    fn wrong_password(&self) -> Start {
        let error = self.failed().because("sudo refused the password");
        Start::WrongPassword(error.with_hint("run the command again with the right password"))
    }

    fn explain(&self, asked: bool) -> Result<Start> {
        let says = |signs: &[&str]| signs.iter().any(|sign| self.said.contains(sign));
        let user = &self.route.user;
        let (cause, hint) = if let Some(error) = login::not_yet(self.route, &self.said) {
            return Err(error);
        } else if !asked && says(&["a password is required", "authentication is required"]) {
            return Ok(Start::NeedsPassword);
        } else if says(&["must have a tty"]) {
            (
                "sudoers has `requiretty`, and a terminal would echo secrets and damage uploads"
                    .into(),
                format!("add `Defaults:{user} !requiretty` with visudo, or use --user root"),
            )
        } else if says(&["sudo: not found", "sudo: Permission denied"]) {
            (
                format!("there is no sudo that {user} can run"),
                "install sudo, or use --user root".into(),
            )
        } else if says(&[
            "sudoers file",
            "not allowed to",
            "may not run sudo",
            "I'm afraid",
        ]) {
            let error = self
                .failed()
                .because(format!("sudo does not let {user} run a shell"));
            let hint = format!("add `{user} ALL=(ALL) ALL` with visudo, or give another --user");
            return Ok(Start::Denied(error.with_hint(hint)));
        } else if asked {
            return Ok(self.wrong_password());
        } else {
            (
                "the login ended before a root shell started".to_owned(),
                format!(
                    "check that `ssh -l {user} {} sudo sh -c id` works",
                    self.route.name
                ),
            )
        };
        Err(self.failed().because(cause).with_hint(hint))
    }
}

pub fn no_password(route: &Route) -> Error {
    let Route { name, user, .. } = route;
    Error::failed(format!("cannot become root on {name} as {user}"))
        .because("sudo wants a password, and there is no terminal to ask on")
        .with_hint("set BOOT_SUDO_PASSWORD, or use --ask-sudo-password on a terminal")
}
