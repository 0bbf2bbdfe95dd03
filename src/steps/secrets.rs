//! Encrypts Secrets, decrypts them, or moves them to a new key. Each step first asks every control
//! plane what it has loaded, so no order of failures lets one write what another cannot read.

use std::time::Duration;

use futures::future::try_join_all;
use serde_json::json;

use super::reconfigure::{self, COMPONENTS};
use super::{api, pending};
use crate::config::Config;
use crate::engine::{BuiltinTask, Context, Definition, Impact, Machine, Peer, Resource, Session};
use crate::error::{Error, Result};
use crate::event::Change;
use crate::host::{Script, etcd, read_keyring};
use crate::pki::{KeyChange, Keyring, Provider};
use crate::shell::emit;

pub(super) const STEPS: &[Definition] = &[
    Definition::new(
        "secrets.upload",
        "Gives a control plane the keys that encrypt Secrets",
        upload,
    ),
    Definition::new(
        "secrets.add-key",
        "Restarts the API server so that it can read with a new key",
        |context| declare(context, Pass::Add),
    )
    .impact(Impact::Restart)
    .required(),
    Definition::new(
        "secrets.use-key",
        "Restarts the API server so that it writes with that key",
        |context| declare(context, Pass::Use),
    )
    .impact(Impact::Restart)
    .required(),
    Definition::new(
        "secrets.rewrite",
        "Writes every Secret again that etcd holds under another key",
        |context| declare(context, Pass::Rewrite),
    )
    .impact(Impact::Reload)
    .required(),
    Definition::new(
        "secrets.drop-keys",
        "Clears old versions out of etcd, and restarts the API server without the other keys",
        |context| declare(context, Pass::Drop),
    )
    .impact(Impact::Restart)
    .required(),
];

const FUNCTIONS: &str = include_str!("secrets.sh");
/// Marks a host whose API server may be running with other keys than those on its disk.
const UNLOADED: &str = "secrets";
const LIMIT: Duration = Duration::from_secs(15 * 60);
const REWRITES: usize = 3;
const SECRETS_PER_CALL: usize = 200;

/// Whether the cluster has, or once had, `encrypt_secrets`.
pub(super) fn has_keys(context: &Context) -> bool {
    context.facts.exists(Keyring::PATH) || context.view.peers.iter().any(|peer| holds_keys(peer))
}

fn holds_keys(peer: &Peer) -> bool {
    peer.facts.exists(Keyring::PATH)
}

/// Whether Secrets are to be encrypted with boot's keys. `None` if those keys play no part.
pub(crate) fn wanted(config: &Config, peers: &[std::sync::Arc<Peer>]) -> Option<bool> {
    let is_users = config.files.iter().any(|file| file.path == Keyring::PATH);
    match config.api_server_flag(Keyring::FLAG) {
        Some(path) => (path == Keyring::PATH && !is_users).then_some(true),
        None => peers.iter().any(|peer| holds_keys(peer)).then_some(false),
    }
}

fn upload(context: &Context) -> Result<Vec<Resource>> {
    let (facts, change) = (context.facts, context.view.pki.due.encryption.as_ref());
    // A restore has put the keys of its archive on the host that starts the cluster.
    let keeps = (facts.is_member() || context.duties.founder) && facts.exists(Keyring::PATH);
    let Some(change) = change.filter(|_| !keeps) else {
        return Ok(Vec::new());
    };
    let keyring = match context.duties.founder {
        true if facts.exists("/var/lib/etcd/member") => Some(Keyring::of(&Provider::Identity)),
        true => Some(Keyring::of(&change.target)),
        false => facts.is_member().then(|| change.first.clone()),
    };
    Ok(vec![Resource::task(Upload(keyring))])
}

/// `None` for a control plane that joins. It copies what a member has by then.
struct Upload(Option<Keyring>);

impl BuiltinTask for Upload {
    fn changes(&self) -> Vec<Change> {
        vec![Change::new(format!(
            "write {} (content not shown)",
            Keyring::PATH
        ))]
    }

    async fn run(&self, session: &Session<'_>) -> Result<()> {
        let keyring = match &self.0 {
            Some(keyring) => Some(keyring.clone()),
            None => read_keyring(&session.run.api.machine().await?.remote().await?).await?,
        };
        let keyring = keyring.ok_or_else(|| {
            Error::failed("the cluster's control planes have no keys for Secrets yet")
                .with_hint("run `boot apply --limit control-plane`")
        })?;
        let body = format!(
            "{} | boot_write {} 600",
            emit(keyring.to_yaml()),
            Keyring::PATH
        );
        session
            .remote
            .run(&Script::new(format!("write {}", Keyring::PATH), body))
            .await
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Pass {
    Add,
    Use,
    Rewrite,
    Drop,
}

fn declare(context: &Context, pass: Pass) -> Result<Vec<Resource>> {
    let is_possible = |change: &&KeyChange| change.possible && context.facts.is_member();
    let Some(change) = context.view.pki.due.encryption.as_ref().filter(is_possible) else {
        return Ok(Vec::new());
    };
    let (own, target) = (change.keyring_of(&context.node.name), change.target.clone());
    let due = match pass {
        Pass::Add => !own.reads(&target) || context.facts.owes(UNLOADED),
        Pass::Use => !own.writes(&target),
        Pass::Rewrite => context.duties.lead && !change.is_done(),
        Pass::Drop => *own != Keyring::of(&target),
    };
    Ok(Vec::from_iter(
        due.then(|| Resource::task(Advance { pass, target })),
    ))
}

struct Advance {
    pass: Pass,
    target: Provider,
}

impl BuiltinTask for Advance {
    fn changes(&self) -> Vec<Change> {
        let target = if self.target == Provider::Identity {
            "in plain text"
        } else {
            "under the new key"
        };
        vec![Change::new(match self.pass {
            Pass::Add => format!("restart kube-apiserver, so that it reads Secrets {target}"),
            Pass::Use => format!("restart kube-apiserver, so that it writes Secrets {target}"),
            Pass::Rewrite => format!("write every Secret again, {target}"),
            Pass::Drop => format!("restart kube-apiserver, so that it reads Secrets only {target}"),
        })]
    }

    async fn run(&self, session: &Session<'_>) -> Result<()> {
        let (target, config) = (&self.target, &session.run.cluster.config);
        match self.pass {
            Pass::Add => {}
            Pass::Use => require_all(session, "read", |ring| ring.reads(target)).await?,
            Pass::Rewrite | Pass::Drop => {
                require_all(session, "write", |ring| ring.writes(target)).await?
            }
        }
        let now = read_keyring(&session.remote).await?;
        let now = now.ok_or_else(|| {
            Error::failed(format!("{} is missing", Keyring::PATH)).with_hint("run `boot apply`")
        })?;
        let (keyring, before) = match self.pass {
            Pass::Add => (now.reading(target), ""),
            Pass::Use => (now.writing(target), ""),
            Pass::Rewrite => return self.rewrite(session, REWRITES).await,
            Pass::Drop => {
                self.rewrite(session, 0).await?;
                (
                    Keyring::of(target),
                    if config.has_own_etcd() {
                        "boot_clear_old_versions"
                    } else {
                        ""
                    },
                )
            }
        };
        let body = format!(
            "{COMPONENTS}\n{}\n{FUNCTIONS}\n{before}\n{} | boot_load_keys {} {}",
            etcd::FUNCTIONS,
            emit(keyring.to_yaml()),
            Keyring::PATH,
            pending(UNLOADED),
        );
        session
            .remote
            .run(&Script::new("restart kube-apiserver with new keys", body).detached(LIMIT))
            .await
    }
}

impl Advance {
    /// Succeeds once etcd itself shows no Secret under another key, after at most so many `tries`.
    async fn rewrite(&self, session: &Session<'_>, mut tries: usize) -> Result<()> {
        let root = session
            .run
            .cluster
            .config
            .api_server_flag("etcd-prefix")
            .unwrap_or("registry".to_owned());
        let prefix = format!("/{}/secrets/", root.trim_matches('/'));
        let mut refusal = None;
        // After a power cut, this may be the first step to need the host's etcd.
        api::await_own(session).await?;
        loop {
            let stale =
                etcd::find(&session.remote, &prefix, |value| !self.target.wrote(value)).await?;
            if stale.is_empty() {
                return Ok(());
            }
            if tries == 0 {
                let some = stale[..stale.len().min(5)].join(", ");
                let error = Error::failed(format!(
                    "{} Secrets are not rewritten, such as {some}",
                    stale.len()
                ));
                return Err(refusal.iter().fold(error, Error::because).with_hint(
                    "every key is still there; let those Secrets be updated, then run the same command again",
                ));
            }
            tries -= 1;
            let kube = api::reach(session).await?;
            session
                .remote
                .report
                .activity(format!("rewriting {} Secrets", stale.len()));
            for names in stale.chunks(SECRETS_PER_CALL) {
                session.run.check_stop()?;
                let stubs = names.iter().filter_map(|name| name.split_once('/')).map(
                    |(namespace, name)| {
                        let metadata = json!({ "namespace": namespace, "name": name });
                        json!({ "apiVersion": "v1", "kind": "Secret", "metadata": metadata })
                            .to_string()
                    },
                );
                // The API server stores an unchanged object again if it read it with an old key.
                let patch = ["patch", "--type=merge", "--patch={}", "--filename=-"];
                let patched = kube
                    .kubectl(&patch, Some(String::from_iter(stubs).as_bytes()), LIMIT)
                    .await;
                // A Secret may have been deleted meanwhile, so only the next look decides.
                refusal = patched.err().or(refusal);
            }
        }
    }
}

/// Fails unless every control plane's API server runs with keys that pass `test`.
async fn require_all(
    session: &Session<'_>,
    verb: &str,
    test: impl Fn(&Keyring) -> bool + Sync,
) -> Result<()> {
    let flag = format!("--{}={}", Keyring::FLAG, Keyring::PATH);
    let marks = [UNLOADED, reconfigure::UNFINISHED].map(pending).join(" ");
    let ask = Script::new(
        "read the API server's state",
        format!("{FUNCTIONS}\nboot_keys_state {flag} {marks}"),
    );
    let check =
        |machine: &Machine| format!("{} does not {verb} with the new key yet", machine.label());
    let planes = session.run.control_planes.get().into_iter().flatten();
    let checks = planes.map(|machine| async {
        let remote = machine.remote().await?;
        let fits = match remote.read(&ask).await?.trim() {
            "blank" => true,
            "loaded" => read_keyring(&remote).await?.is_some_and(|ring| test(&ring)),
            _ => false,
        };
        let hint =
            "every Secret is still readable; run the same command again, for all control planes";
        fits.then_some(())
            .ok_or_else(|| Error::failed(check(machine)).with_hint(hint))
    });
    try_join_all(checks).await.map(drop)
}
