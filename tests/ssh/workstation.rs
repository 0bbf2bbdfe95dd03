//! The user's side of a test: keys, ssh_config, a cluster folder and a terminal.

use std::collections::VecDeque;
use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use boot::error::{Error, Kind, Result};
use boot::ssh::{Connection, Connector, Destination, Options, Prompter};
use futures::future::join_all;
use secrecy::SecretString;
use tempfile::TempDir;

use crate::server::stdout;

pub const LIMIT: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Terminal {
    answers: Mutex<VecDeque<String>>,
    prompts: Mutex<Vec<String>>,
    notices: Mutex<Vec<String>>,
}

impl Prompter for Terminal {
    fn secret(&self, prompt: &str) -> Option<SecretString> {
        self.prompts.lock().unwrap().push(prompt.to_owned());
        self.answers.lock().unwrap().pop_front().map(Into::into)
    }

    fn notice(&self, _host: &str, text: &str) {
        self.notices.lock().unwrap().push(text.to_owned());
    }
}

pub struct Workstation {
    folder: TempDir,
    terminal: Arc<Terminal>,
}

impl Workstation {
    /// It has the key `id`, and uses nothing of the real user's.
    pub fn new() -> Self {
        let workstation = Self {
            folder: TempDir::new().unwrap(),
            terminal: Arc::default(),
        };
        workstation.new_key("id");
        workstation.configure("");
        workstation
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    pub fn write(&self, name: &str, text: &str) {
        fs::write(self.path(name), text).unwrap();
    }

    pub fn sh(&self, script: &str) -> String {
        let mut shell = Command::new("sh");
        stdout(shell.current_dir(&self.folder).args(["-ec", script]))
    }

    /// Returns the public key.
    pub fn new_key(&self, name: &str) -> String {
        self.sh(&format!(
            "ssh-keygen -q -t ed25519 -N '' -C '' -f {name}; cat {name}.pub"
        ))
    }

    /// Puts `config` ahead of the defaults. `DIR` stands for the workstation's folder.
    pub fn configure(&self, config: &str) {
        let config = format!(
            "{config}\nHost *\nIdentityFile DIR/id\nIdentityAgent none\nConnectTimeout 60\n\
             UserKnownHostsFile DIR/user_hosts\nGlobalKnownHostsFile DIR/system_hosts\n"
        );
        let folder = self.folder.path().to_str().unwrap();
        self.write("ssh_config", &config.replace("DIR", folder));
    }

    /// With no answers left it acts as if there were no terminal.
    pub fn will_type(&self, answers: &[&str]) {
        *self.terminal.answers.lock().unwrap() = answers.iter().map(|&a| a.into()).collect();
    }

    pub fn prompts(&self) -> Vec<String> {
        self.terminal.prompts.lock().unwrap().clone()
    }

    pub fn notices(&self) -> Vec<String> {
        self.terminal.notices.lock().unwrap().clone()
    }

    pub fn connector(&self, change: impl FnOnce(&mut Options)) -> Connector {
        let mut options = Options::new(self.path("known_hosts"), self.terminal.clone());
        options.config = Some(self.path("ssh_config"));
        change(&mut options);
        Connector::new(options)
    }

    /// As a new run of boot would.
    pub async fn connect(&self, to: &Destination) -> Result<Connection> {
        connect(&self.connector(|_| {}), to).await
    }
}

/// Connects with no waiting, and checks that a command runs as root.
pub async fn connect(connector: &Connector, to: &Destination) -> Result<Connection> {
    let connection = connector.connect(to, Duration::ZERO).await?;
    assert_eq!(printed(&connection, "id -u").await, "0\n");
    Ok(connection)
}

pub async fn connect_all(connector: &Connector, all: &[Destination]) -> Vec<Result<Connection>> {
    join_all(all.iter().map(|to| connect(connector, to))).await
}

pub async fn printed(connection: &Connection, script: &str) -> String {
    let output = connection.run(script, LIMIT).await.unwrap();
    assert_eq!((output.status, &*output.stderr), (0, ""));
    output.stdout
}

/// Checks the kind of an error, and that its text and hint hold each of `parts`.
#[track_caller]
pub fn assert_fails<T>(result: Result<T>, kind: Kind, parts: &[&str]) -> Error {
    let error = result.err().expect("it should have failed");
    let shown = [&error.excerpt, &error.hint].map(|text| text.clone().unwrap_or_default());
    let text = format!("{error}\n{}", shown.join("\n"));
    println!("{text}");
    assert_eq!(error.kind, kind);
    for part in parts {
        assert!(text.contains(part), "{part:?} is missing");
    }
    error
}
