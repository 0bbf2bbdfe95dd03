//! Renews kubeadm's certificates and the kubelet's. Every host gets its new files before any
//! restarts, since an etcd whose peers have expired could not become healthy.

use std::time::Duration;

use super::kubelet::RENEW_DAYS;
use super::reconfigure::{COMPONENTS, Part, Settings};
use super::{kubelet, mark, pending};
use crate::engine::{Action, BuiltinTask, Context, Definition, Impact, Problem, Resource, Session};
use crate::error::{Error, Result};
use crate::event::Change;
use crate::host::{InForce, Record, STAGED_FUNCTIONS, Script, etcd};
use crate::pki::Certificate;
use crate::shell::emit;
use crate::template::to_yaml;

pub(super) const STEPS: &[Definition] = &[
    Definition::new(
        "certificates.renew",
        "Renews a member's certificates in their last 30 days, and after they have expired",
        renew,
    ),
    Definition::new(
        "certificates.restart",
        "Restarts what must reread its renewed certificates",
        restart,
    )
    .impact(Impact::Restart),
];

pub(super) const FUNCTIONS: &str = include_str!("certificates.sh");
/// Marks a host whose kubelet has yet to get its new certificate, and restart.
pub const UNFINISHED: &str = "certificates";
/// Likewise for the static pods.
pub(super) const PODS_UNFINISHED: &str = "certificates-pods";
const CA_WARNING_DAYS: i64 = 180;

struct Due {
    /// Why kubeadm's certificates are.
    kubeadm: Option<String>,
    /// The kubelet renews this one itself, unless it has expired. In its last day a rescue may
    /// come too late for that, so `cert renew` takes it too.
    client: bool,
    serving: bool,
}

impl Due {
    fn of(context: &Context) -> Option<Self> {
        context.member()?;
        let (facts, now, asked) = (context.facts, context.view.now, context.cluster.renew);
        let ending = |own: &Certificate| own.days_left(now) < RENEW_DAYS;
        let own = facts.in_force.certificates.iter();
        let first = own.min_by_key(|(_, own)| own.not_after);
        let kubeadm = first
            .filter(|(_, own)| asked || ending(own))
            .map(|(path, own)| {
                let tense = if own.not_after <= now {
                    "expired"
                } else {
                    "expires"
                };
                format!("{path} {tense} on {}", own.not_after.date())
            });
        let serving = facts.kubelet_cert.as_ref().zip(facts.kubelet_ca.as_ref());
        let serving = serving.filter(|_| context.config.kubelet_ca);
        let client = facts.in_force.kubelet_client.as_ref();
        let due = Self {
            kubeadm: kubeadm.filter(|_| context.is_control_plane()),
            client: client.is_some_and(|own| own.days_left(now) < i64::from(asked)),
            serving: serving
                .is_some_and(|(own, ca)| asked || ending(own) && own.not_after < ca.not_after),
        };
        (due.kubeadm.is_some() || due.client || due.serving).then_some(due)
    }
}

fn renew(context: &Context) -> Result<Vec<Resource>> {
    let mut resources: Vec<Resource> = Vec::from_iter(ca_warning(context).map(Resource::from));
    let (Some(due), Some(record)) = (Due::of(context), context.member()) else {
        return Ok(resources);
    };
    let summary = "mark the kubelet's serving certificate for renewal";
    let script = Script::line(mark(UNFINISHED).trim());
    resources.push(Action::new(summary, script).into());
    if let Some(why) = due.kubeadm {
        let body = mark(PODS_UNFINISHED) + &renew_with_kubeadm(context, record);
        let script = Script::new("kubeadm certs renew all", body);
        let summary = format!("renew kubeadm's certificates ({why})");
        resources.push(Action::new(summary, script.detached(Duration::from_secs(300))).into());
    }
    resources.extend(due.client.then(|| Resource::task(IssueClient)));
    Ok(resources)
}

/// Shell that has kubeadm issue its certificates again. Each keeps its names, so of the settings
/// only the lifetime counts.
pub(super) fn renew_with_kubeadm(context: &Context, record: &Record) -> String {
    let mut documents = Settings::wanted(context).for_phases(context);
    documents[1]["kubernetesVersion"] = format!("v{}", record.kubernetes).into();
    format!(
        "{STAGED_FUNCTIONS}\n{FUNCTIONS}\n{} | boot_renew_certificates\n",
        emit(to_yaml(&documents[..2]))
    )
}

fn ca_warning(context: &Context) -> Option<Problem> {
    let ca = context.facts.ca.as_ref().filter(|_| context.duties.lead)?;
    let message = format!("the cluster's CA expires on {}", ca.not_after.date());
    let fix = "replace it with `boot cert rotate`";
    (ca.days_left(context.view.now) < CA_WARNING_DAYS)
        .then(|| Problem::warning("CAExpires", message, fix))
}

fn restart(context: &Context) -> Result<Vec<Resource>> {
    let (due, facts) = (Due::of(context), context.facts);
    if due.is_none() && !facts.owes(UNFINISHED) && !facts.owes(PODS_UNFINISHED) {
        return Ok(Vec::new());
    }
    let mut parts = Part::pods(context);
    if !facts.owes(PODS_UNFINISHED) && due.is_none_or(|due| due.kubeadm.is_none()) {
        parts.clear();
    }
    let names: Vec<&str> = parts.iter().map(|part| part.name).collect();
    let body = format!(
        "{COMPONENTS}\n{gateway}\n{FUNCTIONS}\nboot_reread_certificates {}\nrm -f {} {}",
        names.join(" "),
        pending(PODS_UNFINISHED),
        pending(UNFINISHED),
        gateway = etcd::FUNCTIONS,
    );
    let names = Vec::from_iter(names.into_iter().filter(|name| *name != "etcd"));
    let summary = match names.len() {
        0 => "wait for the kubelet, restarted with its new certificate".to_owned(),
        _ => format!("restart {} and the kubelet", names.join(", ")),
    };
    let script = Script::new(&summary, body).detached(Duration::from_secs(30 * 60));
    Ok(vec![Action::new(summary, script).into()])
}

struct IssueClient;

impl BuiltinTask for IssueClient {
    fn changes(&self) -> Vec<Change> {
        vec![Change::new(
            "issue the kubelet's client certificate (it has expired, or is about to)",
        )]
    }

    async fn run(&self, session: &Session<'_>) -> Result<()> {
        let authority = session.run.view().pki.authority("ca")?.ok_or_else(|| {
            Error::failed("boot does not have the key of the cluster's CA")
                .with_hint("remove the node and join it again")
        })?;
        let body = kubelet::write_client_pair(&authority, session.node)?;
        let script = Script::new(format!("write {}", InForce::KUBELET_CLIENT), body);
        session.remote.run(&script).await
    }
}
