//! Makes connections, and holds what all hosts share: keys, passwords and bastions.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use futures::future::{BoxFuture, FutureExt};
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep};

use super::arguments::Client;
use super::keys::Keyring;
use super::login::Login;
use super::route::{Route, Routes, Via};
use super::secrets::{Password, Terminal};
use super::session::Session;
use super::trust::Trust;
use super::{
    Connection, Destination, Forgotten, Learn, Options, Prompter, Setback, blocking, dial, spell,
};
use crate::error::{Kind, Result};
use crate::local::held;

/// How long a busy sshd is retried, whatever the caller's patience.
const BUSY_LIMIT: Duration = Duration::from_secs(60);
const HANG_UP_RETRIES: usize = 4;
/// How long after sshd comes up cloud-init may take to install a key.
const NEW_HOST_LIMIT: Duration = Duration::from_secs(60);
/// sshd penalises an address whose logins fail more often than this.
const REFUSAL_PAUSE: Duration = Duration::from_secs(5);
/// ProxyCommands mostly lead to one bastion, whose MaxStartups is 10 by default.
const PROXIES_AT_ONCE: usize = 8;

/// The latest attempt to reach a bastion, and when it ended.
type Bastion = tokio::sync::Mutex<Option<(Instant, Result<Arc<Session>, Setback>)>>;

#[derive(Clone)]
pub struct Connector(pub(super) Arc<Shared>);

pub(super) struct Shared {
    pub terminal: Terminal,
    pub sudo_password: Password,
    login_password: Password,
    bastion_password: Password,
    defaults: Destination,
    keepalive: Duration,
    prompter: Arc<dyn Prompter>,
    routes: Routes,
    client: Client,
    trust: Arc<Trust>,
    keyring: Keyring,
    bastions: Mutex<HashMap<Arc<Route>, Arc<Bastion>>>,
    proxies: Semaphore,
}

impl Connector {
    pub fn new(options: Options) -> Self {
        Self(Arc::new(Shared {
            trust: Arc::new(Trust::new(&options)),
            client: Client {
                config: options.config.clone(),
                known_hosts: options.known_hosts.clone(),
                strict: options.learn == Learn::Strict,
            },
            terminal: Terminal::new(options.prompter.clone()),
            sudo_password: Password::new("sudo password", options.sudo_password),
            login_password: Password::new("SSH password", options.login_password.clone()),
            bastion_password: Password::new("bastion password", options.login_password),
            defaults: options.defaults,
            keepalive: options.keepalive,
            prompter: options.prompter,
            routes: Routes::new(options.config),
            keyring: Keyring::default(),
            bastions: Mutex::default(),
            proxies: Semaphore::new(PROXIES_AT_ONCE),
        }))
    }

    /// Logs in and opens the first root shell. A host that refuses connections, does not answer or
    /// is still starting is tried again until `wait` has passed.
    pub async fn connect(&self, to: &Destination, wait: Duration) -> Result<Connection> {
        let route = self.route(to).await?;
        let attempt = || {
            let connect = async {
                let session = self.log_in(&route, &self.0.login_password).await?;
                Ok(Connection::start(self.clone(), session).await?)
            };
            connect.boxed()
        };
        self.persist(&route, wait, attempt).await
    }

    /// Removes the host's keys from the cluster folder's known_hosts, and from no other file.
    pub async fn forget_key(&self, to: &Destination) -> Result<Forgotten> {
        let (route, trust) = (self.route(to).await?, self.0.trust.clone());
        blocking(move || trust.forget(&route)).await?
    }

    /// For OpenSSH's own client, up to and including the host.
    pub(crate) async fn ssh_arguments(&self, to: &Destination) -> Result<Vec<String>> {
        let route = self.route(to).await?;
        Ok([
            self.0.client.options(&route),
            vec!["--".to_owned(), route.name.clone()],
        ]
        .concat())
    }

    pub(super) async fn another_session(&self, route: &Arc<Route>) -> Result<Session> {
        let attempt = || self.log_in(route, &self.0.login_password);
        self.persist(route, Duration::ZERO, attempt).await
    }

    async fn route(&self, to: &Destination) -> Result<Arc<Route>> {
        self.0.routes.resolve(&to.or(&self.0.defaults)).await
    }

    async fn persist<'a, T>(
        &self,
        route: &Route,
        wait: Duration,
        attempt: impl Fn() -> BoxFuture<'a, Result<T, Setback>>,
    ) -> Result<T> {
        let mut pauses = ExponentialBuilder::new()
            .with_min_delay(Duration::from_millis(100))
            .with_max_delay(Duration::from_secs(1))
            .with_jitter()
            .without_max_times()
            .build();
        let (start, mut hang_ups) = (Instant::now(), 0);
        let mut last_down: Option<Instant> = None;
        loop {
            let setback = match attempt().await {
                Ok(done) => return Ok(done),
                Err(setback) => setback,
            };
            let mut pause = pauses.next().unwrap_or_default();
            let left = wait.saturating_sub(start.elapsed());
            let just_started = last_down.is_some_and(|at| at.elapsed() < NEW_HOST_LIMIT);
            match setback {
                Setback::Busy(_) if start.elapsed() < BUSY_LIMIT => {}
                Setback::HungUp(_) if hang_ups < HANG_UP_RETRIES => hang_ups += 1,
                Setback::KeysRefused(_) if just_started && !left.is_zero() => {
                    pause = REFUSAL_PAUSE.min(left);
                }
                setback => {
                    let error = setback.into_error();
                    if error.kind != Kind::Link || wait.is_zero() {
                        return Err(error);
                    }
                    if left.is_zero() {
                        return Err(error.because(format!("gave up after {}", spell(wait))));
                    }
                    if last_down.replace(Instant::now()).is_none() {
                        let notice = format!("waiting up to {} for sshd: {error}", spell(wait));
                        self.0.prompter.notice(&route.name, &notice);
                    }
                    pause = pause.min(left);
                }
            }
            sleep(pause).await;
        }
    }

    fn log_in<'a>(
        &'a self,
        route: &'a Arc<Route>,
        password: &'a Password,
    ) -> BoxFuture<'a, Result<Session, Setback>> {
        async move {
            let mut login = Login::new(route, &self.0.keyring, &self.0.terminal, password).await?;
            loop {
                let mut session = self.shake_hands(route).await?;
                if login.run(&mut session).await? {
                    return Ok(session);
                }
            }
        }
        .boxed()
    }

    async fn shake_hands(&self, route: &Arc<Route>) -> Result<Session, Setback> {
        let (trust, wanted) = (self.0.trust.clone(), route.clone());
        let record = blocking(move || trust.record(&wanted)).await??;
        let mut _turn = None;
        let dialled = match &route.via {
            Via::Direct => dial::direct(route).await?,
            Via::Bastion(bastion) => dial::through(self.bastion(bastion).await?, route).await?,
            Via::Command(command) => {
                _turn = self.0.proxies.acquire().await.ok();
                dial::command(command)?
            }
        };
        Session::open(dialled, route, &self.0.trust, record, self.0.keepalive).await
    }

    /// The one session to a bastion. Hosts that waited for an attempt share its failure too.
    async fn bastion(&self, route: &Arc<Route>) -> Result<Arc<Session>, Setback> {
        let asked = Instant::now();
        let bastion = held(&self.0.bastions)
            .entry(route.clone())
            .or_default()
            .clone();
        let mut latest = bastion.lock().await;
        match &*latest {
            Some((_, Ok(session))) if !session.is_closed() => return Ok(session.clone()),
            Some((ended, Err(setback))) if *ended >= asked => return Err(setback.clone()),
            _ => {}
        }
        let session = self.log_in(route, &self.0.bastion_password).await;
        let session = session.map(Arc::new).map_err(|mut setback| {
            if let Setback::KeysRefused(error) = &mut setback {
                let hint = "name its user as in --bastion USER@HOST, and load its key with ssh-add";
                *error = error.clone().with_hint(hint);
            }
            setback.within(format!("cannot get through the bastion {}", route.name))
        });
        *latest = Some((Instant::now(), session.clone()));
        session
    }
}
