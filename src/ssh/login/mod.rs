//! Proves who we are: by keys first, then by password.

mod password;

use std::collections::VecDeque;
use std::path::Path;
use std::time::Duration;

use russh::client::AuthResult;
use russh::keys::agent::AgentIdentity;
use russh::keys::agent::client::AgentClient;
use russh::keys::ssh_key::public::KeyData;
use russh::keys::{HashAlg, PrivateKeyWithHashAlg};
use russh::{AgentAuthError, MethodKind, MethodSet, Signer};
use tokio::time::timeout;

use super::keys::{Credential, Holder, Keyring};
use super::route::Route;
use super::secrets::{Password, Terminal};
use super::session::Session;
use super::{Setback, last_lines, spell};
use crate::error::{Cause, Error, Kind, Result};
use crate::local::held;

/// For each request. PAM may ask a directory, and a hardware key waits for a touch.
const LIMIT: Duration = Duration::from_secs(60);

/// One login, which may take several sessions: sshd hangs up after MaxAuthTries keys.
pub struct Login<'a> {
    keyring: &'a Keyring,
    terminal: &'a Terminal,
    password: &'a Password,
    untried: VecDeque<Credential>,
    refused: Vec<String>,
    problems: Vec<Error>,
}

impl<'a> Login<'a> {
    pub async fn new(
        route: &Route,
        keyring: &'a Keyring,
        terminal: &'a Terminal,
        password: &'a Password,
    ) -> Result<Self> {
        let (credentials, problems) = keyring.credentials(route).await?;
        Ok(Self {
            keyring,
            terminal,
            password,
            untried: credentials.into(),
            refused: Vec::new(),
            problems,
        })
    }

    /// `Ok(false)` means that the login should go on in a new session.
    pub async fn run(&mut self, session: &mut Session) -> Result<bool, Setback> {
        let untried = self.untried.len();
        let outcome = self.try_everything(session).await;
        let (banners, farewell) = {
            let heard = held(&session.heard);
            (heard.banners.clone(), heard.farewell.clone())
        };
        let Err(setback) = outcome else {
            return Ok(true);
        };
        let route = &session.route;
        if let Some(error) = not_yet(route, &banners) {
            return Err(error.into());
        }
        if !session.is_closed() {
            return Err(setback);
        }
        let too_many = farewell.is_some_and(|text| text.contains("Too many authentication"));
        match setback {
            Setback::Other(error) if error.kind != Kind::Link => Err(error.into()),
            _ if too_many && self.untried.len() < untried => Ok(false),
            _ if too_many || banners.contains("has expired") => {
                let refusal = self.refusal(route).with_excerpt(last_lines(&banners));
                Err(refusal.into())
            }
            Setback::HungUp(error) => Err(Setback::HungUp(error)),
            _ => Err(session.lost().with_excerpt(last_lines(&banners)).into()),
        }
    }

    /// A server may want several methods in a row, in any order.
    async fn try_everything(&mut self, session: &mut Session) -> Result<(), Setback> {
        let route = session.route.clone();
        // Starting with a key, not with a request for the list of methods, saves a round trip.
        let mut methods: Option<MethodSet> = None;
        let mut typed = Vec::new();
        loop {
            let allows = |kind| methods.as_ref().is_none_or(|all| all.contains(&kind));
            let typing = [MethodKind::Password, MethodKind::KeyboardInteractive];
            let typing = typing
                .into_iter()
                .find(|kind| allows(*kind) && !typed.contains(kind));
            let answer = if allows(MethodKind::PublicKey)
                && let Some(credential) = self.untried.pop_front()
            {
                let Some(answer) = self.offer(session, &credential).await? else {
                    continue;
                };
                self.note(credential, &answer);
                answer
            } else if methods.is_none() {
                ask(&route, session.handle.authenticate_none(&route.user)).await?
            } else if let Some(kind) = typing {
                typed.push(kind);
                match kind {
                    MethodKind::Password => self.send_password(session).await?,
                    _ => self.converse(session).await?,
                }
            } else {
                return Err(Setback::KeysRefused(self.refusal(&route)));
            };
            match answer {
                AuthResult::Success => return Ok(()),
                AuthResult::Failure {
                    remaining_methods, ..
                } => methods = Some(remaining_methods),
            }
        }
    }

    fn note(&mut self, credential: Credential, answer: &AuthResult) {
        let AuthResult::Failure {
            remaining_methods: methods,
            partial_success: false,
        } = answer
        else {
            return self.keyring.worked(&credential);
        };
        // A server that wants a password first has not looked at the key. One that has hung up
        // lists no methods.
        if !methods.is_empty() && !methods.contains(&MethodKind::PublicKey) {
            return self.untried.push_front(credential);
        }
        self.refused.push(match &credential.holder {
            Holder::File(file) => file.path.display().to_string(),
            Holder::Agent(..) => "the agent's keys".to_owned(),
        });
    }

    /// `None` if the key turned out to be unusable.
    async fn offer(
        &mut self,
        session: &mut Session,
        credential: &Credential,
    ) -> Result<Option<AuthResult>, Setback> {
        let route = session.route.clone();
        let mut hash = None;
        if credential.public.as_ref().is_none_or(KeyData::is_rsa) {
            let best = ask(&route, session.handle.best_supported_rsa_hash()).await?;
            hash = best.flatten().or(Some(HashAlg::Sha256));
        }
        let file = match &credential.holder {
            Holder::Agent(socket, identity) => {
                let agent = Signing::Agent(socket, identity);
                let answer = offer_with(session, credential, hash, agent).await?;
                let answer = answer.or_failed("the agent did not sign");
                return Ok(answer.map_err(|error| self.problems.push(error)).ok());
            }
            Holder::File(file) => file,
        };
        // The user is asked only for the passphrase of a key that the host will take.
        if file.ready().is_none()
            && credential.public.is_some()
            && let Ok(answer) = offer_with(session, credential, hash, Signing::Never).await?
        {
            return Ok(Some(answer));
        }
        let unlocked = file.unlock(self.terminal).await;
        let Ok(key) = unlocked.map_err(|error| self.problems.push(error)) else {
            return Ok(None);
        };
        still_there(session)?;
        let (key, handle) = (PrivateKeyWithHashAlg::new(key, hash), &mut session.handle);
        let answer = match credential.certificate.clone() {
            Some(c) => {
                ask(
                    &route,
                    handle.authenticate_openssh_cert(&route.user, key, c),
                )
                .await?
            }
            None => {
                ask(
                    &route,
                    handle.authenticate_publickey_direct(&route.user, key),
                )
                .await?
            }
        };
        Ok(Some(answer))
    }

    fn refusal(&self, route: &Route) -> Error {
        let mut refused = self.refused.clone();
        refused.dedup();
        let mut error = denied(route);
        if !refused.is_empty() {
            error = error.because(format!("it refused {}", refused.join(", ")));
        } else if self.problems.is_empty() {
            error = error.because("there is no key that it would take");
        }
        let error = self.problems.iter().fold(error, Error::because);
        error.with_hint(
            "name the user with --user and the key with --identity, or load the key with ssh-add",
        )
    }
}

fn denied(route: &Route) -> Error {
    Error::failed(format!(
        "cannot log in to {} as {}",
        route.place(),
        route.user
    ))
}

/// Recognises pam_nologin's message from a host that is starting or stopping.
pub fn not_yet(route: &Route, said: &str) -> Option<Error> {
    let signs = [
        "System is booting up",
        "System is going down",
        "pam_nologin",
    ];
    signs.iter().any(|sign| said.contains(sign)).then(|| {
        Error::link(format!("{} does not allow logins yet", route.name))
            .with_excerpt(last_lines(said))
            .with_hint("use --wait for a host that is starting")
    })
}

/// sshd hangs up on a user who takes longer than LoginGraceTime to type.
fn still_there(session: &Session) -> Result<(), Setback> {
    if session.is_closed() {
        return Err(Setback::HungUp(session.lost()));
    }
    Ok(())
}

async fn ask<T>(
    route: &Route,
    request: impl Future<Output = Result<T, russh::Error>>,
) -> Result<T> {
    let failed = || Error::link(format!("cannot log in to {}", route.place()));
    match timeout(LIMIT, request).await {
        Ok(answer) => answer.map_err(|error| failed().because(error)),
        Err(_) => Err(failed().because(format!("no answer within {}", spell(LIMIT)))),
    }
}

enum Signing<'a> {
    Agent(&'a Path, &'a AgentIdentity),
    /// Only finds out whether the host would take the key.
    Never,
}

impl Signer for Signing<'_> {
    type Error = AgentAuthError;

    async fn auth_sign(
        &mut self,
        _offered: &AgentIdentity,
        hash: Option<HashAlg>,
        data: Vec<u8>,
    ) -> Result<Vec<u8>, Self::Error> {
        let Self::Agent(socket, held) = self else {
            return Err(russh::keys::Error::KeyIsEncrypted.into());
        };
        // The agent may hold the bare key of a certificate that is in a file.
        let mut agent = AgentClient::connect_uds(socket).await?;
        Ok(agent.sign_request(held, hash, data).await?)
    }
}

/// The inner error means that the host wanted a signature and got none.
async fn offer_with(
    session: &mut Session,
    credential: &Credential,
    hash: Option<HashAlg>,
    mut signer: Signing<'_>,
) -> Result<Result<AuthResult, AgentAuthError>> {
    let (route, handle) = (&session.route, &mut session.handle);
    let (user, signer) = (&route.user, &mut signer);
    let request = async {
        Ok(
            match (credential.certificate.clone(), credential.public.clone()) {
                (Some(c), _) => {
                    handle
                        .authenticate_certificate_with(user, c, hash, signer)
                        .await
                }
                (None, Some(key)) => {
                    handle
                        .authenticate_publickey_with(user, key.into(), hash, signer)
                        .await
                }
                (None, None) => Err(russh::keys::Error::KeyIsEncrypted.into()),
            },
        )
    };
    ask(route, request).await
}
