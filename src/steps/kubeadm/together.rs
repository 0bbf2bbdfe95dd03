//! Starts the control planes of a new cluster together, as etcd's first members. docs/architecture.md
//! says why a fault at each stage is safe.

use std::net::SocketAddr;
use std::time::Duration;

use serde_json::{Value, json};

use super::attempt::{Attempt, Phases};
use super::{DROP_SUPER_ADMIN, INIT_FLAGS, documents};
use crate::config::{Config, Table, merge};
use crate::engine::{BuiltinTask, Context, File, Resource, Session};
use crate::error::{Error, Kind, Result};
use crate::event::Change;
use crate::host::{FIRST_MEMBERS, Script, read_keyring, read_pki};
use crate::kube::items;
use crate::local::sha256;
use crate::pki::Keyring;
use crate::shell::emit;
use crate::steps::pki::shared_files;
use crate::steps::reconfigure::{COMPONENTS, Settings};

/// How long the founder waits for a slower host. One that takes longer joins afterwards.
const PATIENCE: Duration = Duration::from_secs(60);

/// These leave nothing that counts as a cluster.
const PREPARE: &[&str] = &["preflight", "certs"];
/// What one control plane does for all.
const CLUSTER_WIDE: &[&str] = &[
    "upload-config/kubeadm",
    "bootstrap-token",
    "addon",
    "show-join-command",
];

/// For a control plane other than the founder.
pub(super) fn declare(context: &Context) -> Result<Vec<Resource>> {
    let (config, peers) = (context.config, &context.view.peers);
    let is_due = match peers.iter().any(|own| own.facts.first_members().is_some()) {
        // A blank host may be a member that was wiped, which etcd must forget before it comes back.
        true => context.facts.attempt.is_some(),
        false => {
            config.control_planes().count() >= 3
                && peers.iter().all(|own| own.facts.attempt.is_none())
                && has_plain_start(config)
        }
    };
    let is_new = context.view.member_planes().next().is_none() && !context.facts.is_member();
    if !is_due || !is_new || context.duties.founder {
        return Ok(Vec::new());
    }
    Ok(vec![Resource::task(Start(Together::new(context)?))])
}

/// False if the folder counts on one `kubeadm init` and then joins, or has its own plans for etcd.
fn has_plain_start(config: &Config) -> bool {
    let is_plain = |(key, value): (&String, &Value)| match key.as_str() {
        "nodeRegistration" | "timeouts" => true,
        "skipPhases" => items(value, "")
            .iter()
            .all(|phase| phase.as_str().is_some_and(|own| own.starts_with("addon"))),
        _ => false,
    };
    let cluster = config.cluster_settings();
    let mut flags = items(&cluster, "/etcd/local/extraArgs").iter();
    let sets_peers = flags.any(|flag| {
        let name = flag["name"].as_str().unwrap_or_default();
        name == "name" || name.contains("initial-") || name.contains("peer-urls")
    });
    let mut tables = config.kubeadm.init.iter().chain(&config.kubeadm.join);
    config.has_own_etcd()
        && config.hooks.pre_kubeadm.is_empty()
        && !sets_peers
        && tables.all(is_plain)
}

/// One control plane's part in the start.
pub(super) struct Together {
    pub attempt: Attempt,
    /// For `kubeadm init`, whichever kind the host's record has.
    documents: Vec<Value>,
    /// The host, as etcd's `initial-cluster` names it.
    entry: String,
    /// The file in which an earlier attempt noted the members.
    noted: Option<String>,
    was_prepared: bool,
}

impl Together {
    pub fn new(context: &Context) -> Result<Self> {
        let attempt = Attempt::new(context)?;
        let peer_url = SocketAddr::new(context.node.address, 2380);
        Ok(Self {
            documents: match context.duties.founder {
                true => documents::all(context),
                false => Settings::recorded(&attempt.record).for_phases(context),
            },
            attempt,
            entry: format!("{}=https://{peer_url}", context.node.name),
            noted: context.facts.first_members().map(str::to_owned),
            was_prepared: context.facts.attempt.is_some(),
        })
    }

    pub fn has_begun(&self) -> bool {
        self.noted.is_some()
    }

    /// The founder's part. False if it must start the cluster alone.
    pub async fn lead(&self, session: &Session<'_>) -> Result<bool> {
        let gathering = &session.run.gathering;
        let members = match self.noted(session).await? {
            Some(members) => members,
            None if gathering.is_open() => self.gather(session).await?,
            None => String::new(),
        };
        gathering.name_members(&members);
        if !members.is_empty() {
            self.start(session, &members, &[], &self.attempt.end())
                .await?;
        }
        Ok(!members.is_empty())
    }

    /// Makes the cluster's keys, and chooses the members from the hosts that have taken them.
    async fn gather(&self, session: &Session<'_>) -> Result<String> {
        let (run, remote) = (session.run, &session.remote);
        self.prepare(session, "init", "").await?;
        let mut keys = shared_files(&read_pki(remote).await?);
        let keyring = read_keyring(remote).await?;
        keys.extend(keyring.map(|own| File::new(Keyring::PATH, own.to_yaml()).secret()));
        let keys: String = keys.iter().map(File::script).collect();
        remote
            .report
            .activity("waiting for the other control planes");
        let others = async { Ok(run.gathering.gather(keys, PATIENCE).await) };
        let others = run.unless_stopped(others).await?;
        if others.is_empty() {
            return Ok(String::new());
        }
        // No other host hears of the list before it is on this one's disk.
        let members = format!("{},{}", self.entry, others.join(","));
        let noted = Script::new("note etcd's first members", note(&members));
        remote.run(&noted).await?;
        Ok(members)
    }

    async fn prepare(&self, session: &Session<'_>, verb: &str, keys: &str) -> Result<()> {
        let (begin, phases) = (self.attempt.begin(verb), self.init(Phases::Only(PREPARE)));
        (self
            .attempt
            .script(session, "init", &[&begin, keys, &phases]))
        .await
    }

    async fn noted(&self, session: &Session<'_>) -> Result<Option<String>> {
        let Some(path) = &self.noted else {
            return Ok(None);
        };
        let read = Script::line(format!("cat {}", crate::shell::quote(path)));
        Ok(Some(session.remote.read(&read).await?.trim().to_owned()))
    }

    fn is_one_of(&self, members: &str) -> bool {
        members.split(',').any(|entry| entry == self.entry)
    }

    /// Runs the rest of `kubeadm init` but for the phases in `skipped`, and then `last`.
    async fn start(
        &self,
        session: &Session<'_>,
        members: &str,
        skipped: &[&str],
        last: &str,
    ) -> Result<()> {
        const HINT: &str = "mend the cause and run the same command again, or begin anew with `boot cluster reset`";
        let quorum = format!("etcd needs a majority of its first members: {members}");
        if !self.is_one_of(members) {
            let message =
                "the host's name or address has changed since it began to start the cluster";
            return Err(Error::failed(message).because(quorum).with_hint(HINT));
        }
        // The settings may have been mended since an earlier attempt.
        let again = match self.was_prepared {
            true => format!(
                "{COMPONENTS}\n(boot_clear_attempt init)\n{}",
                self.init(Phases::Only(PREPARE))
            ),
            false => String::new(),
        };
        // The list must not reach the cluster's stored settings, where it would mislead every join.
        let mut listed = self.documents.clone();
        let flags =
            json!({ "local": { "extraArgs": [{ "name": "initial-cluster", "value": members }] } });
        merge(
            &mut listed[1],
            &Table::from_iter([("etcd".to_owned(), flags)]),
        );
        let etcd = (self.attempt).kubeadm("init", &Phases::Only(&["etcd"]).of(&listed), INIT_FLAGS);
        let rest = self.init(Phases::AllBut(&[PREPARE, &["etcd"], skipped].concat()));
        let (begin, note) = (self.attempt.begin("init"), note(members));
        let parts = [&begin, &note, &again, &etcd, &rest, last];
        (session.remote.report).activity("starting with the other control planes");
        let started = self.attempt.script(session, "init", &parts).await;
        started.map_err(|error| match error.kind {
            Kind::Failed => error.because(quorum).with_hint(HINT),
            _ => error,
        })
    }

    fn init(&self, phases: Phases) -> String {
        (self.attempt).kubeadm("init", &phases.of(&self.documents), INIT_FLAGS)
    }
}

/// Shell that ties the host to this list. The digest lets a look tell two starts apart.
fn note(members: &str) -> String {
    let digest = &sha256(members)[..16];
    format!("{} | boot_write {FIRST_MEMBERS}{digest} 600", emit(members))
}

struct Start(Together);

impl BuiltinTask for Start {
    fn changes(&self) -> Vec<Change> {
        vec![Change::new(
            "start with the other control planes, if three are ready, instead of joining",
        )]
    }

    async fn run(&self, session: &Session<'_>) -> Result<()> {
        let (own, run) = (&self.0, session.run);
        let members = run.unless_stopped(self.members(session)).await?;
        // Once the cluster serves, a join is the way in.
        if run.api.is_up() || !own.has_begun() && !own.is_one_of(&members) {
            return Ok(());
        }
        own.start(session, &members, CLUSTER_WIDE, "").await?;
        // A member is proof of a whole cluster, so the attempt lasts until the cluster is whole.
        session
            .remote
            .report
            .activity("waiting for the first control plane");
        let founder_is_done = unless_served(session, run.gathering.until_founder_leaves());
        run.unless_stopped(founder_is_done).await?;
        let _turn = run.control_plane_turn.lock().await;
        let in_its_stead = match run.api.is_up() {
            true => String::new(),
            false => own.init(Phases::Only(&["upload-config", "bootstrap-token", "addon"])),
        };
        let parts = [&in_its_stead, DROP_SUPER_ADMIN, &own.attempt.end()];
        if !in_its_stead.is_empty() {
            run.gathering.stand_in(session.machine.label());
        }
        own.attempt.script(session, "init", &parts).await?;
        (run.api_is_up(session.machine, session.node, &session.facts)).await
    }
}

impl Start {
    /// etcd's first members, which need not include this host.
    async fn members(&self, session: &Session<'_>) -> Result<String> {
        let (own, gathering) = (&self.0, &session.run.gathering);
        let (label, report) = (session.machine.label(), &session.remote.report);
        if let Some(members) = own.noted(session).await? {
            return Ok(members);
        }
        if !gathering.expects(label) && !own.was_prepared {
            return Ok(String::new());
        }
        report.activity("waiting for the first control plane");
        if let Some(keys) = unless_served(session, gathering.keys()).await? {
            own.prepare(session, "join", &keys).await?;
            gathering.report_ready(label, &own.entry);
        }
        unless_served(session, gathering.members()).await
    }
}

/// Ends a wait for the founder once the API serves, or no host is left to bring it up.
async fn unless_served<T: Default>(
    session: &Session<'_>,
    wait: impl Future<Output = T>,
) -> Result<T> {
    tokio::select! {
        biased;
        ended = wait => Ok(ended),
        served = session.run.api.machine() => served.map(|_| T::default()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::steps::fixture::Fixture;

    #[test]
    fn a_folder_that_counts_on_joins_gets_them() {
        let is_plain =
            |settings| has_plain_start(Fixture::control_plane(settings).context().config);
        for settings in [
            "",
            "kubeadm.init.skipPhases = ['addon/kube-proxy']",
            "kubeadm.join.nodeRegistration.kubeletExtraArgs.v = '2'",
            "kubeadm.cluster.etcd.local.extraArgs.heartbeat-interval = '200'",
            "hooks.post_kubeadm = ['true']",
        ] {
            assert!(is_plain(settings), "{settings}");
        }
        for settings in [
            "kubeadm.init.skipPhases = ['etcd']",
            "kubeadm.init.localAPIEndpoint.bindPort = 6444",
            "kubeadm.join.patches.directory = '/srv'",
            "kubeadm.cluster.etcd.local.extraArgs.initial-cluster-token = 'a'",
            "kubeadm.cluster.etcd.external.endpoints = ['https://10.0.0.9:2379']",
            "hooks.pre_kubeadm = ['true']",
        ] {
            assert!(!is_plain(settings), "{settings}");
        }
    }
}
