//! What the user is asked before a run disrupts a member, prunes an add-on or brings back a host
//! that someone removed.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::config::Seen;
use crate::engine::schedule::{Group, Host, Listed, Playbook, Proposal};
use crate::engine::{Impact, LiveHost, Run};
use crate::error::{Error, Kind, Result};
use crate::event::Event;
use crate::kube::RemovedHost;
use crate::ops::Env;
use crate::ops::fleet::Fleet;
use crate::ops::request::Request;
use crate::steps;

#[derive(Default)]
pub(super) struct Questions {
    /// The kind and text of those that do not follow from an impact.
    others: Vec<(&'static str, String)>,
    others_asked: AtomicBool,
    /// Selected hosts that the cluster remembers as removed.
    rejoining: Vec<RemovedHost>,
    /// The control planes that were down when a question got no yes.
    outage: OnceLock<Vec<String>>,
}

impl Questions {
    pub async fn find(run: &Run, fleet: &Fleet, request: &Request) -> Result<Self> {
        let (view, mut found) = (run.view(), Self::default());
        if let Some(plan) = &view.addons
            && let names @ [_, ..] = &steps::addons::prunes_to_confirm(run, plan)?[..]
        {
            let question = format!(
                "Delete what this folder does not have of the add-ons {}?",
                names.join(", ")
            );
            found.others.push(("prune", question));
        }
        let is_member = |label: &str| {
            (view.peers.iter()).any(|peer| peer.label == label && peer.facts.is_member())
        };
        let newcomers: Vec<&str> = fleet
            .selected()
            .map(|own| own.label())
            .filter(|own| !is_member(own))
            .collect();
        let Some(nodes) = view.nodes.as_ref().filter(|_| !newcomers.is_empty()) else {
            return Ok(found);
        };
        let mut removed = run.api.kube().await?.removed_hosts().await?;
        removed.retain(|host| {
            newcomers.contains(&host.label.as_str()) && !nodes.contains_key(&host.node)
        });
        found.rejoining.clone_from(&removed);
        let seen = Seen::load(&run.cluster.folder)?;
        // `node join` names the one host that it joins, so it is no accident.
        let named = request.join_only || request.newly_listed;
        removed.retain(|host| !named && !seen.saw_removal(&host.label, host.at));
        if !removed.is_empty() {
            let labels = Vec::from_iter(removed.iter().map(|host| host.label.as_str())).join(", ");
            let question = format!(
                "{labels} left the cluster by another copy of this folder, so this one may be out of date. Join again?"
            );
            found.others.push(("rejoin", question));
        }
        Ok(found)
    }

    pub fn any(&self) -> bool {
        !self.others.is_empty()
    }

    /// `members` counts the cluster's control planes.
    pub async fn ask(
        &self,
        env: &Env,
        playbook: &Playbook,
        members: usize,
        proposals: &[Proposal<'_, LiveHost<'_>>],
    ) -> Result<()> {
        let first = !self.others_asked.swap(true, Ordering::Relaxed);
        let others = self.others.iter().filter(|_| first).cloned();
        for (kind, question) in disruption(playbook, members, proposals)
            .into_iter()
            .chain(others)
        {
            if let Err(refusal) = env.confirm(kind, &question).await {
                let down = proposals
                    .iter()
                    .filter(|own| own.host.is_ok_and(|host| host.condition().down));
                self.outage
                    .get_or_init(|| down.map(|own| own.listed.label.clone()).collect());
                return Err(refusal);
            }
        }
        Ok(())
    }

    /// Without consent nothing changes, but an outage is the news, not the missing flag.
    pub fn report_outage(&self, env: &Env, listed: &[Listed], refusal: Error) -> Result<()> {
        let down = self.outage.get().filter(|down| !down.is_empty());
        let Some(down) = down.filter(|_| refusal.kind != Kind::Interrupted) else {
            return Err(refusal);
        };
        for host in listed.iter().map(|own| own.label.clone()) {
            let reason = refusal.message.clone();
            env.events.emit(if down.contains(&host) {
                let error = Error::failed("the API server is down").because(reason);
                let error = error
                    .with_hint("nothing was changed; to repair it as the plan shows, add --yes");
                let step = Some(steps::api::outage_step());
                Event::HostFailed { host, step, error }
            } else {
                Event::HostStopped {
                    host,
                    before: None,
                    reason,
                }
            });
        }
        Ok(())
    }

    /// A note that stays costs at most one more question.
    pub async fn forget_rejoined(&self, run: &Run, request: &Request) {
        if !self.rejoining.is_empty() && !request.dry_run {
            let forget = async {
                let nodes = run.api.nodes_by_name().await?;
                let joined = (self.rejoining.iter()).filter(|host| nodes.contains_key(&host.node));
                let labels: Vec<String> = joined.map(|host| host.label.clone()).collect();
                run.api.kube().await?.forget_removed(&labels).await
            };
            let _ = run.unless_stopped(forget).await;
        }
    }
}

/// The kind and text of the question for these plans' greatest impact, if that needs one.
fn disruption<'a>(
    playbook: &'a Playbook,
    members: usize,
    proposals: &[Proposal<LiveHost>],
) -> Option<(&'a str, String)> {
    let hosts = Vec::from_iter(proposals.iter().filter(|own| own.impact.needs_consent()));
    let (kind, what) = match hosts.iter().map(|own| own.impact).max()? {
        impact if !playbook.asks_in_its_own_name(impact) => {
            ("restart", "Restart components on".to_owned())
        }
        Impact::Restart => (
            &*playbook.consent,
            "Replace the keys, and restart components on".to_owned(),
        ),
        _ => (
            &*playbook.consent,
            format!("Drain and {}", playbook.consent),
        ),
    };
    let mut question = match hosts[..] {
        [only] => format!("{what} {}?", only.listed.label),
        _ => format!(
            "{what} {} hosts, control planes one at a time?",
            hosts.len()
        ),
    };
    if members < 3 && hosts.iter().any(|own| own.listed.group != Group::Worker) {
        question += " With fewer than three control planes, the API may pause.";
    }
    Some((kind, question))
}
