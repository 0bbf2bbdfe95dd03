//! `kubeadm init` and `kubeadm join`, and recovery from an attempt that failed.

mod attempt;
mod discovery;
pub mod documents;
mod join;
pub mod objects;
mod together;
pub mod v1beta3;

use self::attempt::{Attempt, Phases};
use self::together::Together;
use crate::engine::{Action, BuiltinTask, Context, Definition, Resource, Session, Step, Traffic};
use crate::error::{Error, Result};
use crate::event::Change;
use crate::host::Script;
use crate::steps::reconfigure::COMPONENTS;

pub const STEPS: &[Step] = &[RESET, INIT, JOIN];
pub(super) const DEFINITIONS: &[Definition] = &[
    Definition::of(RESET),
    Definition::of(INIT).opens(Traffic::Open),
    Definition::new(
        "kubeadm.start-together",
        "Starts a new cluster's further control planes together with the first",
        together::declare,
    )
    .joins(),
    Definition::of(JOIN).joins(),
];

const RESET: Step = Step::new(
    "kubeadm.reset",
    "Clears boot's own failed attempt, keeping the CAs and any etcd data",
    reset,
);
const INIT: Step = Step::new("kubeadm.init", "Starts the cluster", init);
const JOIN: Step = Step::new(
    "kubeadm.join",
    "Joins the cluster, with a certificate of its own or else a short-lived token",
    join::declare,
);

pub(super) const FUNCTIONS: &str = include_str!("kubeadm.sh");
/// Only a founder keeps the login that no role binding limits.
const DROP_SUPER_ADMIN: &str = "rm -f /etc/kubernetes/super-admin.conf";
const INIT_FLAGS: &[&str] = &["--skip-token-print"];

fn reset(context: &Context) -> Result<Vec<Resource>> {
    let Some(attempt) = &context.facts.attempt else {
        return Ok(Vec::new());
    };
    let mut summary = format!(
        "clear the unfinished kubeadm {}",
        if attempt.init { "init" } else { "join" }
    );
    if let Some(error) = attempt
        .first_error
        .as_ref()
        .and_then(|text| text.lines().next())
    {
        summary += &format!(" (it failed with: {})", error.trim());
    }
    // An etcd that others count on keeps running until the host starts again.
    let next = if context.duties.founder && context.facts.first_members().is_none() {
        "init"
    } else {
        "join"
    };
    let script = Script::new(
        "clear the failed attempt",
        format!("{COMPONENTS}\n{FUNCTIONS}\nboot_clear_attempt {next}"),
    );
    Ok(vec![Action::new(summary, script).into()])
}

fn init(context: &Context) -> Result<Vec<Resource>> {
    let needed = context.duties.founder && !context.facts.is_member();
    if !needed {
        return Ok(Vec::new());
    }
    Ok(vec![Resource::task(Init(Together::new(context)?))])
}

struct Init(Together);

impl BuiltinTask for Init {
    fn changes(&self) -> Vec<Change> {
        vec![Change::new("start the cluster").with_diff(
            "",
            &crate::template::to_yaml(&self.0.attempt.record.applied),
        )]
    }

    async fn run(&self, session: &Session<'_>) -> Result<()> {
        let attempt = &self.0.attempt;
        if !self.0.has_begun() {
            others_are_still_blank(session).await?;
        }
        if !self.0.lead(session).await? {
            let documents = Phases::AllBut(&[]).of(&attempt.record.applied);
            (attempt.run(session, "", "init", &documents, INIT_FLAGS)).await?;
        }
        session
            .run
            .api_is_up(session.machine, session.node, &session.facts)
            .await
    }
}

/// While a control plane's lock had lapsed, another run may have started the cluster there.
async fn others_are_still_blank(session: &Session<'_>) -> Result<()> {
    let listed = session.run.control_planes.get().into_iter().flatten();
    for other in listed.filter(|other| other.label() != session.machine.label()) {
        if !other.kept_its_lock().await && other.look().await?.has_cluster_state() {
            let message = format!(
                "{} began to hold a cluster while its link was down",
                other.label()
            );
            return Err(Error::failed(message).with_hint("run the same command again"));
        }
    }
    Ok(())
}
