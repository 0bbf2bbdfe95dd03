//! What every command shares: the display, Ctrl-C, the summary and the exit code.

use std::path::Component;
use std::process::ExitCode;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use secrecy::SecretString;
use serde::Serialize;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use super::flags::{Global, Ssh};
use crate::config::{Config, Folder, Lock};
use crate::engine::Tally;
use crate::error::{Error, Kind, Result};
use crate::event::{Event, Sink, Summary};
use crate::ops::consent::Consent;
use crate::ops::{Env, SshFlags};
use crate::shell;
use crate::ssh::{Destination, Prompter};
use crate::ui::{self, Ui};

pub struct App {
    pub folder: Folder,
    pub ui: Arc<Ui>,
    pub tally: Arc<Tally>,
    json: bool,
    consent: Consent,
    interrupt: CancellationToken,
    /// A `--check` has found something.
    check_failed: AtomicBool,
    /// Whether a retry can be narrowed to the hosts that failed.
    takes_limit: AtomicBool,
    /// For a command that has no steps: how many hosts it asked, and which of them failed.
    counted: OnceLock<(usize, Vec<String>)>,
}

impl App {
    pub fn new(global: &Global) -> Result<Self> {
        let folder = Folder::new(&global.folder)?;
        let ui = Ui::new(ui::Options {
            json: global.json(),
            verbosity: if global.quiet {
                -1
            } else {
                i8::from(global.verbose > 0)
            },
            logs: Some(
                global
                    .folder
                    .join("logs")
                    .components()
                    .skip_while(|part| *part == Component::CurDir)
                    .collect(),
            ),
        });
        let terminal = ui.clone();
        Ok(Self {
            folder,
            consent: Consent::allowing(global.agreed(), move |question| terminal.confirm(question)),
            tally: Tally::new(ui.clone()),
            ui,
            json: global.json(),
            interrupt: CancellationToken::new(),
            check_failed: AtomicBool::new(false),
            takes_limit: AtomicBool::new(false),
            counted: OnceLock::new(),
        })
    }

    pub fn env(&self, flags: &Ssh) -> Result<Env> {
        let variable = |name: &str| {
            std::env::var(name)
                .ok()
                .filter(|v| !v.is_empty())
                .map(SecretString::from)
        };
        let mut sudo_password = variable("BOOT_SUDO_PASSWORD");
        if flags.ask_sudo_password {
            let no_terminal = || {
                Error::usage("--ask-sudo-password needs a terminal")
                    .with_hint("set BOOT_SUDO_PASSWORD instead")
            };
            sudo_password = Some(self.ui.secret("sudo password: ").ok_or_else(no_terminal)?);
        }
        Ok(Env {
            connectors: Default::default(),
            folder: self.folder.clone(),
            events: self.tally.clone(),
            prompter: self.ui.clone(),
            consent: self.consent.clone(),
            interrupt: self.interrupt.clone(),
            ssh: SshFlags {
                overrides: Destination {
                    host: String::new(),
                    user: flags.user.clone(),
                    port: flags.port,
                    identity: flags.identity.clone(),
                    bastion: flags.bastion.clone(),
                },
                sudo_password,
                login_password: variable("BOOT_SSH_PASSWORD"),
                strict_host_keys: flags.strict_host_keys,
                wait: flags.wait,
                lock_timeout: flags.lock_timeout,
            },
        })
    }

    /// Prints `text`, or with `--output json` the fields of `data` as an event named `event`.
    pub fn show(&self, event: &str, data: &impl Serialize, text: &str) {
        #[derive(Serialize)]
        struct Named<'a, T> {
            event: &'a str,
            #[serde(flatten)]
            data: T,
        }
        if self.json {
            self.ui.json(&Named { event, data })
        } else {
            self.ui.data(text)
        }
    }

    pub fn notice(&self, message: impl Into<String>) {
        self.ui.emit(Event::Notice {
            host: None,
            message: message.into(),
        });
    }

    pub fn warn(&self, message: String) {
        self.ui.emit(Event::Warning {
            host: None,
            message,
            hint: None,
        });
    }

    /// With `found`, a run that otherwise succeeds exits with 3.
    pub fn found_something(&self, found: bool) {
        self.check_failed.store(found, Ordering::Relaxed);
    }

    /// Puts these in the JSON summary. They change neither the exit code nor the text.
    pub fn count_hosts(&self, all: usize, failed: Vec<String>) {
        self.counted.get_or_init(|| (all, failed));
    }

    /// Awaits `run`. If that started the cluster, it says how to use it and what to do next.
    pub async fn with_next_steps(&self, run: impl Future<Output = Result<()>>) -> Result<()> {
        let has_served = || Lock::load(&self.folder).is_ok_and(|lock| lock.has_served());
        let is_new = !has_served();
        run.await?;
        if !(is_new && has_served() && self.is_whole()) {
            return Ok(());
        }
        let config = Config::load(&self.folder)?;
        if config.kubeconfig.is_some() {
            return Ok(());
        }
        let (admin, here) = (
            self.folder.admin_conf(),
            std::env::current_dir().unwrap_or_default(),
        );
        let kubectl = match admin.exists() {
            true => format!(
                "kubectl --kubeconfig {} get nodes",
                shell::quote(admin.strip_prefix(here).unwrap_or(&admin).to_string_lossy())
            ),
            false => format!(
                "boot kubeconfig --merge && kubectl --context admin@{} get nodes",
                config.name
            ),
        };
        self.notice(format!("the cluster is up; try `{kubectl}`"));
        self.notice(match config.control_planes().count() == config.hosts.len() && !config.schedule_on_control_plane {
            true => "next, add a worker with `boot node join --target HOST`, and commit the folder",
            false => "next, commit the folder, and schedule `boot etcd backup` and `boot status --check`",
        });
        Ok(())
    }

    /// Whether no host has failed or been stopped so far.
    pub fn is_whole(&self) -> bool {
        let summary = self.tally.summary();
        summary.failed_hosts.is_empty() && summary.stopped_hosts.is_empty()
    }

    pub fn retry_with_limit(&self) {
        self.takes_limit.store(true, Ordering::Relaxed);
    }

    /// The first signal stops hosts between steps. This returns at the second.
    pub async fn watch_signals(&self) -> Error {
        let (Ok(mut interrupt), Ok(mut terminate)) = (
            signal(SignalKind::interrupt()),
            signal(SignalKind::terminate()),
        ) else {
            return std::future::pending().await;
        };
        loop {
            tokio::select! {
                _ = interrupt.recv() => {}
                _ = terminate.recv() => {}
            }
            if self.interrupt.is_cancelled() {
                return Error::new(Kind::Interrupted, "interrupted in the middle of a step")
                    .with_hint(
                        "long commands finish on their hosts; run the same command again to go on",
                    );
            }
            self.interrupt.cancel();
            self.notice(
                "stopping after the steps that are running; press Ctrl-C again to leave now",
            );
        }
    }

    /// Emits the summary, and returns the exit code.
    pub fn finish(&self, ended: Result<()>) -> u8 {
        let mut summary = self.tally.summary();
        summary.interrupted = self.interrupt.is_cancelled();
        summary.error = ended.err();
        let unfinished = [&summary.failed_hosts[..], &summary.stopped_hosts].concat();
        if !unfinished.is_empty() && !summary.dry_run {
            let narrow = self.takes_limit.load(Ordering::Relaxed) && summary.error.is_none();
            summary.retry = Some(retry_command(narrow.then_some(&unfinished)));
        }
        let code = match &summary.error {
            _ if summary.interrupted => 130,
            Some(error) => error.exit_code(),
            None if !unfinished.is_empty() => 1,
            None if self.check_failed.load(Ordering::Relaxed) => 3,
            None => 0,
        };
        if let Some((all, failed)) = self.counted.get().filter(|_| self.json) {
            (summary.hosts, summary.failed, summary.failed_hosts) =
                (*all, failed.len(), failed.clone());
        }
        self.ui.emit(Event::Summary(summary));
        if self.ui.lost_output() {
            code.max(1)
        } else {
            code
        }
    }
}

/// Ends a run that could not begin.
pub fn refuse(json: bool, error: Error) -> ExitCode {
    let code = error.exit_code();
    let ui = Ui::new(ui::Options {
        json,
        verbosity: 0,
        logs: None,
    });
    ui.emit(Event::Summary(Summary {
        error: Some(error),
        ..Summary::default()
    }));
    code.into()
}

/// This same command, for only `hosts` if they are given.
fn retry_command(hosts: Option<&Vec<String>>) -> String {
    let mut given = std::env::args_os()
        .skip(1)
        .map(|word| word.to_string_lossy().into_owned());
    let mut words = vec!["boot".to_owned()];
    while let Some(word) = given.next() {
        match word.as_str() {
            "--limit" | "-l" if hosts.is_some() => drop(given.next()),
            joined
                if hosts.is_some()
                    && (joined.starts_with("--limit=") || joined.starts_with("-l")) => {}
            _ => words.push(word),
        }
    }
    words.extend(
        hosts
            .into_iter()
            .flat_map(|hosts| ["--limit".to_owned(), hosts.join(",")]),
    );
    shell::join(words)
}

impl Prompter for Ui {
    fn secret(&self, prompt: &str) -> Option<SecretString> {
        Ui::secret(self, prompt)
    }

    fn notice(&self, host: &str, text: &str) {
        self.emit(Event::Notice {
            host: Some(host.to_owned()),
            message: text.to_owned(),
        });
    }
}
