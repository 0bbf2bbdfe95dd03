//! Joins a worker or a further control plane.

use std::time::Duration;

use k8s_openapi::api::core::v1::Node;
use serde_json::json;
use tokio::sync::MutexGuard;
use tokio::time::Instant;

use super::discovery::Discovery;
use super::{Attempt, DROP_SUPER_ADMIN};
use crate::config::{Table, merge};
use crate::engine::{BuiltinTask, Context, Resource, Session};
use crate::error::{Kind, Result};
use crate::event::Change;
use crate::host::{Remote, Script, etcd};
use crate::kube::{Kube, is_ready};

/// Long enough for a host that has its programs already to reach its turn.
const LEARNER_PATIENCE: Duration = Duration::from_secs(60);

pub fn declare(context: &Context) -> Result<Vec<Resource>> {
    let facts = context.facts;
    if facts.is_member() {
        return Ok(Vec::new());
    }
    // In a restore, the Nodes come back after the look.
    let unseen = context.is_control_plane() && context.view.nodes.is_none();
    // The probe looks for etcd's data only in its usual folder.
    let sign = match context.config.etcd_data() {
        None | Some(etcd::DATA) => "/var/lib/etcd/member",
        Some(_) => "/etc/kubernetes/manifests/etcd.yaml",
    };
    let task = Join {
        attempt: Attempt::new(context)?,
        maybe_registered: facts.record.is_some() || context.registered().is_some() || unseen,
        lacks_etcd: context.is_control_plane()
            && context.config.has_own_etcd()
            && !facts.exists(sign)
            && facts.first_members().is_none(),
        registered: context.registered().is_some(),
        etcd_added: facts.attempt.is_some() && context.is_control_plane(),
    };
    Ok(vec![Resource::task(task)])
}

struct Join {
    attempt: Attempt,
    maybe_registered: bool,
    registered: bool,
    /// So a member in its name or at its address is one from before it was wiped.
    lacks_etcd: bool,
    /// An earlier attempt may have added an etcd member that cannot be healthy until this one ends.
    etcd_added: bool,
}

impl BuiltinTask for Join {
    fn changes(&self) -> Vec<Change> {
        let record = &self.attempt.record;
        let role = if record.control_plane {
            "control plane"
        } else {
            "worker"
        };
        let stale = (self.registered && self.lacks_etcd).then(|| {
            Change::new("replace any stale etcd member of its own, after a snapshot in backups/")
        });
        let join = Change::new(format!("join {} as a {role}", record.endpoint));
        stale.into_iter().chain([join]).collect()
    }

    async fn run(&self, session: &Session<'_>) -> Result<()> {
        let (run, record) = (session.run, &self.attempt.record);
        let mut turn = None;
        if record.control_plane {
            session
                .remote
                .report
                .activity("waiting for its turn: control planes join one at a time");
            turn = Some(run.unless_stopped(take_turn(session)).await?);
        }
        let kube = run.api.kube().await?;
        let discovery = Discovery::prepare(session, &kube, &record.endpoint).await?;
        if self.lacks_etcd {
            let member = run.api.machine().await?.remote().await?;
            let own = (record.name.as_str(), Some(session.node.address));
            etcd::remove_stale(&member, &run.cluster.folder, own, self.etcd_added).await?;
        }
        if self.etcd_added {
            // It would report Ready again before kubeadm looks. Its pods run on, and kubeadm starts it.
            (session.remote.run(&Script::line("systemctl stop kubelet"))).await?;
        }
        if self.maybe_registered {
            make_way(&kube, &record.name).await?;
        }

        let mut document = record.applied[0].clone();
        discovery.fill(&mut document);
        if self.etcd_added {
            let skip = Table::from_iter([("skipPhases".to_owned(), json!(["check-etcd"]))]);
            merge(&mut document, &skip);
        }
        session.remote.report.activity("joining");
        // The next control plane need not wait for this one's API server, only for its etcd.
        // An etcd that votes already is yet to be restarted, so that host keeps its turn.
        let hand_on = async {
            if turn.is_some() && !self.etcd_added {
                until_etcd_votes(&session.remote).await;
                turn.take();
            }
            std::future::pending().await
        };
        let documents = [document];
        let files = format!("{}\n{DROP_SUPER_ADMIN}", discovery.files);
        let joined = tokio::select! {
            joined = self.attempt.run(session, &files, "join", &documents, &[]) => joined,
            never = hand_on => never,
        };
        if turn.is_some() && joined.as_ref().is_err_and(|error| error.kind == Kind::Link) {
            // kubeadm goes on without the link, and a look waits for it.
            session.machine.look().await?;
        }
        joined?;
        if record.control_plane {
            run.api_is_up(session.machine, session.node, &session.facts)
                .await?;
        }
        Ok(())
    }
}

/// etcd takes one learner at a time. A host whose failed join has left one must go first.
async fn take_turn<'a>(session: &Session<'a>) -> Result<MutexGuard<'a, ()>> {
    let (run, node, began) = (session.run, session.node, Instant::now());
    let is_anothers =
        |member: &etcd::Member| member.learner && !member.is(&node.name, Some(node.address));
    loop {
        let turn = run.control_plane_turn.lock().await;
        if !run.cluster.config.has_own_etcd() || began.elapsed() > LEARNER_PATIENCE {
            return Ok(turn);
        }
        let members = etcd::members(&run.api.machine().await?.remote().await?).await;
        if !members.unwrap_or_default().iter().any(is_anothers) {
            return Ok(turn);
        }
        drop(turn);
        tokio::time::sleep(Duration::from_secs(2)).await;
    }
}

/// Returns once this host's etcd serves, and every member votes. kubeadm has the deadline.
async fn until_etcd_votes(remote: &Remote) {
    loop {
        tokio::time::sleep(Duration::from_secs(1)).await;
        if etcd::healthy(remote).await.unwrap_or(false)
            && let Ok(members) = etcd::members(remote).await
            && members.iter().all(|member| !member.learner)
        {
            return;
        }
    }
}

/// kubeadm refuses a name whose Node is Ready. Preflight has shown that it is this same host,
/// whose kubelet has stopped; saying so keeps the labels that deleting the Node would lose.
async fn make_way(kube: &Kube, name: &str) -> Result<()> {
    let node: Option<Node> = kube.get(&format!("/api/v1/nodes/{name}")).await?;
    if node.as_ref().is_some_and(is_ready) {
        let unknown = json!({ "type": "Ready", "status": "Unknown", "reason": "Rejoining" });
        kube.patch_node(
            name,
            &json!({ "status": { "conditions": [unknown] } }),
            true,
        )
        .await?;
    }
    Ok(())
}
