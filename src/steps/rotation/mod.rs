//! The steps of `boot cert rotate`. Each leaves a mark on its host, so a later run does only what
//! is left, and each checks the marks of the step before it on every host.

mod cluster;
mod passes;

use std::collections::BTreeSet;

use self::Stage::{Announce, Drop, Kubelets, Pods, Retire, Sign, Trust};
pub(crate) use self::cluster::publish_cas;
use super::pki;
use crate::engine::{BuiltinTask, Context, Definition, Impact, Peer, Resource, Session, View};
use crate::error::{Error, Result};
use crate::event::Change;
use crate::host::{FORMER_CA, ROTATION_KEYS, Script};
use crate::pki::{Certificate, Pass, Rotation};

/// The cluster-wide steps count as reloads, so that their failure stops the other hosts.
pub(super) const STEPS: &[Definition] = &[
    Definition::new(
        "rotation.trust",
        "Has the host trust the new CAs beside the old",
        |c| declare(c, Trust),
    )
    .impact(Impact::Restart)
    .required(),
    Definition::new(
        "rotation.announce",
        "Gives both CAs to joining nodes, pods and add-ons",
        |c| declare(c, Announce),
    )
    .impact(Impact::Reload)
    .required(),
    Definition::new(
        "rotation.sign",
        "Issues a control plane's certificates from the new CAs",
        |c| declare(c, Sign),
    )
    .impact(Impact::Restart)
    .required(),
    Definition::new(
        "rotation.kubelets",
        "Issues the kubelet's certificates, and has it renew its pods' tokens",
        |c| declare(c, Kubelets),
    )
    .impact(Impact::Restart)
    .required(),
    Definition::new(
        "rotation.pods",
        "Restarts the cluster's own pods, so that they read the new CA",
        |c| declare(c, Pods),
    )
    .impact(Impact::Restart)
    .required(),
    Definition::new(
        "rotation.drop",
        "Has the host trust only the new CAs",
        |c| declare(c, Drop),
    )
    .impact(Impact::Restart)
    .required(),
    Definition::new(
        "rotation.retire",
        "Takes the old CAs out of the cluster's ConfigMaps and add-ons",
        |c| declare(c, Retire),
    )
    .impact(Impact::Reload)
    .required(),
    Definition::new(
        "rotation.save",
        "Saves the new keys and `admin.conf` in the cluster folder",
        save,
    )
    .required(),
    Definition::new("rotation.finish", "Notes that the rotation is over", finish).required(),
];

#[derive(Debug, Clone, Copy, PartialEq)]
enum Stage {
    Trust,
    Announce,
    Sign,
    Kubelets,
    Pods,
    Drop,
    Retire,
}

impl Stage {
    const ALL: [Self; 7] = [Trust, Announce, Sign, Kubelets, Pods, Drop, Retire];

    /// Hosts store this name.
    fn mark(self, rotation: &Rotation) -> String {
        let folder = ROTATION_KEYS.rsplit_once('/').unwrap_or_default().0;
        format!("{folder}/done-{}-{self:?}", rotation.id).to_lowercase()
    }

    /// One control plane does it for all.
    fn is_cluster_wide(self) -> bool {
        matches!(self, Announce | Pods | Retire)
    }

    fn concerns(self, rotation: &Rotation, control_plane: bool) -> bool {
        match self {
            Trust | Drop => control_plane || rotation.concerns_workers(),
            Kubelets => rotation.concerns_workers(),
            Announce | Sign | Pods | Retire => control_plane,
        }
    }

    /// A host that has yet to do it.
    fn laggard<'a>(self, rotation: &Rotation, view: &'a View) -> Option<&'a Peer> {
        let is_concerned = |peer: &&Peer| {
            let record = peer
                .facts
                .record
                .as_ref()
                .filter(|_| peer.facts.is_member());
            record.is_some_and(|record| self.concerns(rotation, record.control_plane))
        };
        let mut hosts = view.peers.iter().map(|peer| &**peer).filter(is_concerned);
        let is_done = |peer: &Peer| peer.facts.exists(&self.mark(rotation));
        // The control plane that did it may have been removed since. A later stage proves it too.
        let later = || Self::ALL.into_iter().skip_while(move |own| *own != self);
        let has_passed = |peer: &Peer| later().any(|own| peer.facts.exists(&own.mark(rotation)));
        if self.is_cluster_wide() && hosts.clone().any(has_passed) {
            return None;
        }
        hosts.find(|peer| !is_done(peer))
    }
}

/// Fails unless every host has done all of `stages`.
fn require(stages: impl Iterator<Item = Stage>, rotation: &Rotation, view: &View) -> Result<()> {
    match stages
        .filter_map(|stage| stage.laggard(rotation, view))
        .next()
    {
        Some(peer) => Err(Error::failed(format!(
            "{} has not finished the pass before this one",
            peer.label
        ))
        .with_hint("mend that host, then run the same command again")),
        None => Ok(()),
    }
}

fn rotation<'a>(context: &Context<'a>) -> Option<&'a Rotation> {
    context
        .view
        .pki
        .due
        .rotation
        .as_ref()
        .filter(|_| context.facts.is_member())
}

fn declare(context: &Context, stage: Stage) -> Result<Vec<Resource>> {
    let Some(rotation) = rotation(context) else {
        return Ok(Vec::new());
    };
    let due = match stage.is_cluster_wide() {
        true => context.duties.lead && stage.laggard(rotation, context.view).is_some(),
        false => {
            stage.concerns(rotation, context.is_control_plane())
                && !context.facts.exists(&stage.mark(rotation))
        }
    };
    if !due {
        return Ok(Vec::new());
    }
    let script = match stage {
        Trust => passes::shell(context, rotation, Pass::Trust)?,
        Sign => passes::shell(context, rotation, Pass::Sign)?,
        Drop => passes::shell(context, rotation, Pass::Drop)?,
        Kubelets => passes::kubelet_shell(context, rotation)?,
        Announce | Pods | Retire => String::new(),
    };
    let restarted = if context.is_control_plane() {
        "the control plane"
    } else {
        "the kubelet"
    };
    let names = rotation.names().join(", ");
    let summary = match stage {
        Trust => format!("trust the new keys too ({names}), and restart {restarted}"),
        Announce => "publish both CAs, and apply each add-on that holds the kubelet CA".to_owned(),
        Sign => format!("sign with the new keys, issue every certificate again, and restart {restarted}"),
        Kubelets => "restart the kubelet with new certificates".to_owned(),
        Pods => "restart the pods of kube-system, the pod network and aggregated APIs, in rolling updates".to_owned(),
        Drop => format!("stop trusting the old keys, and restart {restarted}"),
        Retire => "publish only the new CAs".to_owned(),
    };
    Ok(vec![Resource::task(Advance {
        stage,
        rotation: rotation.clone(),
        summary,
        script,
    })])
}

struct Advance {
    stage: Stage,
    rotation: Rotation,
    summary: String,
    script: String,
}

impl BuiltinTask for Advance {
    fn changes(&self) -> Vec<Change> {
        vec![Change::new(&self.summary)]
    }

    async fn run(&self, session: &Session<'_>) -> Result<()> {
        let (stage, rotation) = (self.stage, &self.rotation);
        require(
            Stage::ALL.into_iter().take_while(|own| *own != stage),
            rotation,
            &session.run.view(),
        )?;
        match stage {
            Announce => cluster::publish(session, rotation, Pass::Trust).await?,
            Pods => cluster::restart_pods(session, rotation).await?,
            Retire => cluster::publish(session, rotation, Pass::Drop).await?,
            Trust | Sign | Kubelets | Drop => {}
        }
        let body = format!(
            "{}\n: | boot_write {} 600",
            self.script,
            stage.mark(rotation)
        );
        session
            .remote
            .run(&Script::new(&self.summary, body).detached(passes::LIMIT))
            .await
    }
}

fn save(context: &Context) -> Result<Vec<Resource>> {
    let due = rotation(context).is_some() && context.duties.lead;
    Ok(Vec::from_iter(due.then(|| Resource::task(Save))))
}

struct Save;

impl BuiltinTask for Save {
    fn changes(&self) -> Vec<Change> {
        vec![Change::new(
            "bring boot.lock and the folder's keys up to date",
        )]
    }

    async fn run(&self, session: &Session<'_>) -> Result<()> {
        pki::save_keys(session.run, &session.remote, true).await
    }
}

fn finish(context: &Context) -> Result<Vec<Resource>> {
    Ok(Vec::from_iter(
        rotation(context).cloned().map(Finish).map(Resource::task),
    ))
}

struct Finish(Rotation);

impl BuiltinTask for Finish {
    fn changes(&self) -> Vec<Change> {
        vec![Change::new("note that the rotation is over")]
    }

    async fn run(&self, session: &Session<'_>) -> Result<()> {
        require(Stage::ALL.into_iter(), &self.0, &session.run.view())?;
        session
            .remote
            .run(&Script::line(format!("rm -f {ROTATION_KEYS}")))
            .await
    }
}

/// Shell that notes each CA which the cluster has had, or is now giving up.
pub(super) fn note_former_cas(context: &Context) -> String {
    let planes = context
        .view
        .peers
        .iter()
        .filter(|peer| peer.facts.has_control_plane_state());
    let mut all: BTreeSet<String> = planes
        .flat_map(|peer| peer.facts.former_cas())
        .map(str::to_owned)
        .collect();
    all.extend(context.cluster.lock.former_cas.iter().cloned());
    let leaving = rotation(context).and_then(|own| own.public(Rotation::CLUSTER, Pass::Trust));
    all.extend(
        leaving
            .and_then(|pem| Certificate::parse(pem.as_bytes()).ok())
            .map(|ca| ca.key_sha256),
    );
    let write = |hash: &String| {
        format!(
            ": | boot_write {} 600\n",
            crate::shell::quote(format!("{FORMER_CA}{hash}"))
        )
    };
    all.iter().map(write).collect()
}
