//! A logged-in host, with a pool of root shells.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::FutureExt;
use secrecy::SecretString;
use tokio::sync::Semaphore;
use tokio::time::timeout;

use super::channel::Channel;
use super::process::overdue;
use super::root_shell::RootShell;
use super::route::Via;
use super::session::Session;
use super::sudo::{self, Start, Sudo};
use super::{Connector, Output, Peer, Process, Stream, spell};
use crate::error::{Error, Result};
use crate::local::held;

/// sshd's default MaxSessions is 10, which leaves room for a few [`Process`]es.
const MAX_SHELLS: usize = 6;
const MAX_SPARE_SESSIONS: usize = 16;
const OPEN_LIMIT: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub struct Connection(Arc<Inner>);

struct Inner {
    connector: Connector,
    peer: Peer,
    session: Arc<Session>,
    /// Further sessions, for a host with a low MaxSessions.
    spares: Mutex<Vec<Arc<Session>>>,
    opening: tokio::sync::Mutex<()>,
    idle: Mutex<Vec<RootShell>>,
    running: Semaphore,
}

impl Connection {
    /// Opens the first root shell, so that trouble with sudo shows at once.
    pub(super) async fn start(connector: Connector, session: Session) -> Result<Self> {
        let route = &session.route;
        let peer = Peer {
            hostname: route.hostname.clone(),
            port: route.port,
            user: route.user.clone(),
            fingerprint: session.fingerprint.clone(),
            direct: route.via == Via::Direct,
        };
        let connection = Self(Arc::new(Inner {
            connector,
            peer,
            session: Arc::new(session),
            spares: Mutex::default(),
            opening: tokio::sync::Mutex::default(),
            idle: Mutex::default(),
            running: Semaphore::new(MAX_SHELLS),
        }));
        let shell = connection.new_shell().await?;
        held(&connection.0.idle).push(shell);
        Ok(connection)
    }

    pub fn peer(&self) -> &Peer {
        &self.0.peer
    }

    pub fn is_closed(&self) -> bool {
        self.0.session.is_closed()
    }

    /// Runs a POSIX sh script as root, with stdin from /dev/null. A non-zero status is not an
    /// error. A script that passes its `limit` is abandoned, not killed.
    pub async fn run(&self, script: &str, limit: Duration) -> Result<Output> {
        self.run_with(script, limit, &|_, _| {}).await
    }

    /// Like [`run`](Self::run), and reports each line as it arrives.
    pub async fn run_with(
        &self,
        script: &str,
        limit: Duration,
        on_line: &(dyn Fn(Stream, &str) + Send + Sync),
    ) -> Result<Output> {
        // Boxed, like other deep futures here: the compiler otherwise proves them `Send` again for
        // each caller, which takes minutes.
        let run = async {
            let _permit = self.0.running.acquire().await;
            let mut shell = match self.idle_shell() {
                Some(shell) => shell,
                None => self.new_shell().boxed().await?,
            };
            // On every other way out of here the shell is dropped, which closes it.
            let output = shell.run(script, on_line).await?;
            held(&self.0.idle).push(shell);
            Ok(output)
        };
        let late = |_| overdue(&self.0.session.route.name, limit);
        timeout(limit, run.boxed()).await.map_err(late)?
    }

    /// Starts a root script on a channel of its own, with our stdin.
    pub async fn spawn(&self, script: &str) -> Result<Process> {
        let shell = self.new_shell().boxed().await?;
        let late = |_| self.stuck("start a command");
        timeout(OPEN_LIMIT, shell.turn_into(script))
            .await
            .map_err(late)?
    }

    /// Ends the connection for every clone, and for every [`Process`].
    pub async fn close(&self) {
        let sessions = self.sessions();
        futures::future::join_all(sessions.iter().map(|session| session.close())).await;
        held(&self.0.idle).clear();
    }

    fn idle_shell(&self) -> Option<RootShell> {
        let mut idle = held(&self.0.idle);
        idle.retain(|shell| !shell.channel.has_ended());
        idle.pop()
    }

    async fn new_shell(&self) -> Result<RootShell> {
        let (shared, route) = (&self.0.connector.0, &self.0.session.route);
        if !shared.sudo_password.is_proven() {
            match self.sudo(None).await? {
                Start::Ready { shell, .. } => return Ok(shell),
                Start::WrongPassword(error) | Start::Denied(error) => return Err(error),
                Start::NeedsPassword => {}
            }
        }
        let attempt = shared.sudo_password.attempt(&shared.terminal, &route.user);
        let attempt = attempt.await?.ok_or_else(|| sudo::no_password(route))?;
        match self.sudo(Some(&attempt.secret)).await? {
            Start::Ready { shell, asked } => {
                if asked {
                    attempt.accepted();
                }
                Ok(shell)
            }
            Start::WrongPassword(error) => {
                attempt.refused(&route.name);
                Err(error)
            }
            Start::Denied(error) => Err(error),
            Start::NeedsPassword => Err(sudo::no_password(route)),
        }
    }

    async fn sudo(&self, password: Option<&SecretString>) -> Result<Start> {
        let sudo = Sudo::new(&self.0.session.route, password);
        let channel = self.exec(&sudo.command()).await?;
        sudo.finish(channel).await
    }

    async fn exec(&self, command: &str) -> Result<Channel> {
        let _permit = self.0.opening.lock().await;
        if self.is_closed() {
            return Err(self.0.session.lost());
        }
        let sessions = self.sessions();
        for session in &sessions {
            if let Some(channel) = self.exec_on(session, command).await? {
                return Ok(channel);
            }
        }
        let route = &self.0.session.route;
        if sessions.len() <= MAX_SPARE_SESSIONS {
            let spare = Arc::new(self.0.connector.another_session(route).await?);
            if self.is_closed() {
                return Err(self.0.session.lost());
            }
            if let Some(channel) = self.exec_on(&spare, command).await? {
                held(&self.0.spares).push(spare);
                return Ok(channel);
            }
        }
        let message = format!("sshd on {} refuses to open a session", route.name);
        Err(Error::failed(message).with_hint("raise MaxSessions in its sshd_config"))
    }

    async fn exec_on(&self, session: &Arc<Session>, command: &str) -> Result<Option<Channel>> {
        let opened = timeout(OPEN_LIMIT, Channel::exec(session, command)).await;
        opened.map_err(|_| self.stuck("open a session"))?
    }

    fn sessions(&self) -> Vec<Arc<Session>> {
        let mut spares = held(&self.0.spares);
        spares.retain(|spare| !spare.is_closed());
        [&self.0.session]
            .into_iter()
            .chain(&*spares)
            .cloned()
            .collect()
    }

    fn stuck(&self, what: &str) -> Error {
        let (host, limit) = (&self.0.session.route.name, spell(OPEN_LIMIT));
        Error::link(format!("{host} did not {what} within {limit}"))
    }
}

impl std::fmt::Debug for Connection {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Connection").field(self.peer()).finish()
    }
}
