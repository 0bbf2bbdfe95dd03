//! One encrypted SSH connection to a host whose key has been checked.

use std::borrow::Cow;
use std::io::ErrorKind;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use russh::client::{self, DisconnectReason, Handle};
use russh::keys::{Algorithm, PublicKeyOrCertificate};
use russh::{Disconnect, Preferred, SshId, cipher, kex};
use tokio::time::timeout;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::dial::{self, Carrier, Dialled};
use super::route::Route;
use super::trust::{Record, Trust};
use super::wire::Wire;
use super::{Setback, blocking, last_lines};
use crate::error::{Error, Result};
use crate::local::held;

const CLIENT: &str = concat!("SSH-2.0-boot_", env!("CARGO_PKG_VERSION"));
const MISSES: u32 = 3;
const BANNER_LIMIT: usize = 64 * 1024;
/// The extra time for an sshd that has answered, when it or the workstation is busy.
const EXCHANGE_LIMIT: Duration = Duration::from_secs(50);
const GOODBYE: Duration = Duration::from_secs(1);

/// What sshd, or an `ssh -W` that serves as ProxyCommand, says when MaxStartups is reached.
const BUSY: [&str; 3] = [
    "MaxStartups",
    "Not allowed at this time",
    "_exchange_identification",
];

pub struct Session {
    pub handle: Handle<Client>,
    pub route: Arc<Route>,
    pub fingerprint: String,
    pub heard: Arc<Mutex<Heard>>,
    ended: CancellationToken,
    cut: CancellationToken,
    _cut_on_drop: DropGuard,
    _carrier: Carrier,
}

/// What the server has told us outside any channel.
#[derive(Default)]
pub struct Heard {
    key: Option<PublicKeyOrCertificate>,
    pub banners: String,
    /// Why the session ended.
    pub farewell: Option<String>,
}

impl Session {
    pub async fn open(
        (stream, mut carrier): Dialled,
        route: &Arc<Route>,
        trust: &Arc<Trust>,
        record: Record,
        keepalive: Duration,
    ) -> Result<Self, Setback> {
        let (cut, ended) = (CancellationToken::new(), CancellationToken::new());
        let cut_on_drop = cut.clone().drop_guard();
        let wire = Wire::new(stream, cut.clone(), keepalive.saturating_mul(MISSES + 1));
        let greeting = wire.greeting.clone();
        let mut config = client::Config::default();
        config.client_id = SshId::Standard(CLIENT.into());
        config.preferred = algorithms(&record);
        config.keepalive_interval = Some(keepalive).filter(|interval| !interval.is_zero());
        config.keepalive_max = MISSES as usize;
        let heard = Arc::new(Mutex::new(Heard::default()));
        let client = Client {
            heard: heard.clone(),
            _ended: ended.clone().drop_guard(),
        };
        let mut handshake = Box::pin(client::connect_stream(Arc::new(config), wire, client));
        let mut outcome = timeout(route.timeout, &mut handshake).await;
        if outcome.is_err() && is_ssh(&String::from_utf8_lossy(&held(&greeting))) {
            outcome = timeout(EXCHANGE_LIMIT, handshake).await;
        }
        let error = match outcome {
            Ok(Ok(handle)) => {
                // Checked only now, so that waiting for a disk does not count against the host.
                // Nothing of ours has been sent yet.
                let shown = held(&heard).key.take();
                let shown = shown.ok_or_else(|| Error::failed("the host showed no key"))?;
                let (trust, checked) = (trust.clone(), route.clone());
                let fingerprint =
                    blocking(move || trust.check(&checked, &record, &shown)).await??;
                return Ok(Self {
                    handle,
                    route: route.clone(),
                    fingerprint,
                    heard,
                    ended,
                    cut,
                    _cut_on_drop: cut_on_drop,
                    _carrier: carrier,
                });
            }
            Ok(Err(error)) => Some(error),
            Err(_) => None,
        };
        let greeting = String::from_utf8_lossy(&held(&greeting)).into_owned();
        let complaint = match &mut carrier {
            Carrier::Command(proxy) => Some(proxy.complaint().await),
            _ => None,
        };
        Err(explain(route, error, &greeting, complaint))
    }

    pub fn is_closed(&self) -> bool {
        self.handle.is_closed() || self.cut.is_cancelled()
    }

    pub fn lost(&self) -> Error {
        let farewell = held(&self.heard).farewell.clone();
        Error::link(format!("lost the connection to {}", self.route.name))
            .because(farewell.as_deref().unwrap_or("it was closed"))
    }

    /// Says goodbye if the server still listens, so that its log shows no broken connection.
    pub async fn close(&self) {
        let goodbye = async {
            let _ = self
                .handle
                .disconnect(Disconnect::ByApplication, "", "")
                .await;
            self.ended.cancelled().await;
        };
        let _ = timeout(GOODBYE, goodbye).await;
        self.cut.cancel();
    }
}

/// russh's defaults without SHA-1, and with what hosts in FIPS mode need.
fn algorithms(record: &Record) -> Preferred {
    let defaults = Preferred::DEFAULT;
    let slow = |name: &kex::Name| name.as_ref().starts_with("diffie-hellman");
    let (slow, mut exchanges): (Vec<_>, Vec<_>) = defaults.kex.iter().copied().partition(slow);
    let nist = [
        kex::ECDH_SHA2_NISTP256,
        kex::ECDH_SHA2_NISTP384,
        kex::ECDH_SHA2_NISTP521,
    ];
    exchanges.extend(nist.into_iter().chain(slow).chain([kex::DH_G16_SHA512]));

    let mut keys = defaults.key.to_vec();
    keys.retain(|algorithm| *algorithm != Algorithm::Rsa { hash: None });
    // A host has several keys, and shows the first type in our list that it has.
    let known = record.algorithms();
    keys.sort_by_key(|algorithm| {
        let name = match algorithm {
            Algorithm::Rsa { .. } => "ssh-rsa",
            other => other.as_str(),
        };
        let place = known.iter().position(|known| *known == name);
        place.unwrap_or(usize::MAX)
    });
    let certificates = record.has_authority().then(|| keys.clone());
    Preferred {
        kex: exchanges.into(),
        key: keys.into(),
        host_key_certificates: certificates.unwrap_or_default().into(),
        cipher: Cow::Owned([&defaults.cipher[..], &[cipher::AES_128_GCM]].concat()),
        ..defaults
    }
}

fn is_ssh(greeting: &str) -> bool {
    greeting.lines().any(|line| line.starts_with("SSH-"))
}

/// `error` is `None` if time ran out, and `complaint` is a ProxyCommand's stderr.
fn explain(
    route: &Route,
    error: Option<russh::Error>,
    greeting: &str,
    complaint: Option<String>,
) -> Setback {
    let is_ssh = is_ssh(greeting);
    let greeting = if is_ssh { "" } else { greeting };
    let said = format!("{greeting}\n{}", complaint.as_deref().unwrap_or_default());
    let failed = dial::unreachable(route).with_excerpt(last_lines(&said));
    match error {
        None if is_ssh => failed
            .because("sshd answered, but the key exchange did not finish")
            .with_hint("check the host's load, and the MTU on the way to it")
            .into(),
        None => dial::silent(route).with_excerpt(last_lines(&said)).into(),
        Some(russh::Error::NoCommonAlgo { kind, theirs, .. }) => {
            let theirs = last_lines(&theirs.join(", "));
            Error::failed(format!(
                "{} has no algorithm in common with boot",
                route.place()
            ))
            .because(format!("for {kind:?} it offers only {theirs}"))
            .with_hint("allow one of OpenSSH's default algorithms in its sshd_config")
            .into()
        }
        Some(error) if is_ssh => failed.because(describe(&error)).into(),
        Some(_) if BUSY.iter().any(|sign| said.contains(sign)) => Setback::Busy(
            failed
                .because("sshd keeps turning new connections away")
                .with_hint("check MaxStartups and PerSourcePenalties in its sshd_config"),
        ),
        Some(_) if !greeting.is_empty() => failed.because("what answers is not sshd").into(),
        Some(_) if complaint.is_some() => {
            let failed = failed.because("the ProxyCommand ended");
            let failed = failed.with_hint("check the ProxyCommand in ssh_config");
            match said.trim() {
                "" => Setback::HungUp(failed),
                _ => failed.into(),
            }
        }
        Some(_) => Setback::HungUp(failed.because("it closed the connection without a word")),
    }
}

fn describe(error: &russh::Error) -> String {
    match error {
        russh::Error::KeepaliveTimeout => format!("it missed {MISSES} keepalives in a row"),
        russh::Error::IO(io) if io.kind() != ErrorKind::UnexpectedEof => io.to_string(),
        russh::Error::IO(_) | russh::Error::Disconnect | russh::Error::HUP => {
            "it was closed".to_owned()
        }
        other => other.to_string(),
    }
}

/// Receives russh's callbacks, and is dropped when the session ends.
pub struct Client {
    heard: Arc<Mutex<Heard>>,
    _ended: DropGuard,
}

impl client::Handler for Client {
    type Error = russh::Error;

    /// Keeps the key for [`Session::open`], which gives the verdict.
    async fn check_server_key(
        &mut self,
        shown: &PublicKeyOrCertificate,
    ) -> Result<bool, Self::Error> {
        held(&self.heard).key = Some(match shown.certificate() {
            Some(certificate) => certificate.clone().into(),
            None => shown.public_key().into(),
        });
        Ok(true)
    }

    async fn auth_banner(
        &mut self,
        banner: &str,
        _: &mut client::Session,
    ) -> Result<(), Self::Error> {
        let mut heard = held(&self.heard);
        if heard.banners.len() < BANNER_LIMIT {
            heard.banners += banner;
        }
        Ok(())
    }

    async fn disconnected(
        &mut self,
        reason: DisconnectReason<Self::Error>,
    ) -> Result<(), Self::Error> {
        held(&self.heard).farewell = Some(match reason {
            DisconnectReason::ReceivedDisconnect(info) => last_lines(&info.message),
            DisconnectReason::Error(error) => describe(&error),
        });
        Ok(())
    }
}
