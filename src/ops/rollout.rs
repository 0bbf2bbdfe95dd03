//! Gives the scheduler the real hosts of a run, and the cluster's side of its rules.

mod health;
mod questions;
mod reservation;

use std::collections::BTreeSet;
use std::sync::Arc;

use futures::FutureExt;
use futures::future::join_all;

use self::questions::Questions;
use self::reservation::Reservation;
use super::Env;
use super::fleet::{ControlPlane, Fleet, Found};
use super::request::Request;
use crate::engine::schedule::{
    self, Due, Group, Host, Listed, Options, Playbook, Proposal, Site, to_run,
};
use crate::engine::{Duties, Failure, Impact, LiveHost, Machine, Run, Step, Traffic};
use crate::error::Result;
use crate::host::etcd;
use crate::steps::{self, preflight};

pub(super) struct Rollout<'a> {
    env: &'a Env,
    run: &'a Run,
    fleet: &'a Fleet,
    playbook: &'a Playbook,
    request: &'a Request,
    /// The control planes that have a part in the run, the lead first. The workers follow them.
    planes: Vec<(&'a ControlPlane, Group)>,
    founder: Option<&'a str>,
    lead: Option<&'a str>,
    /// The host that brings the folder's keys up to date.
    key_source: Option<&'a str>,
    questions: Questions,
    reservation: Reservation<'a>,
}

impl<'a> Rollout<'a> {
    pub fn new(
        env: &'a Env,
        run: &'a Run,
        fleet: &'a Fleet,
        playbook: &'a Playbook,
        request: &'a Request,
        founder: Option<usize>,
    ) -> Self {
        let founder = founder.map(|at| fleet.control_planes[at].machine.label());
        let member = fleet.members().into_iter().find(|(own, _)| own.selected);
        let lead = founder.or(member.map(|(plane, _)| plane.machine.label()));
        let view = run.view();
        let answered = |label: &&str| view.peers.iter().any(|peer| peer.label == *label);
        let key_source = lead.or(fleet.selected().map(|own| own.label()).find(answered));
        let growing = (fleet.control_planes.iter())
            .any(|plane| plane.selected && plane.found.is_ok() && !plane.is_member());
        let has_new_peer = growing && run.cluster.config.vip.is_some();
        let with_group = |plane: &'a ControlPlane| {
            let serves = plane.is_member() || Some(plane.machine.label()) == founder;
            match (plane.selected, serves) {
                (true, true) => Some((plane, Group::ControlPlane)),
                (true, false) => Some((plane, Group::JoiningControlPlane)),
                (false, true) if has_new_peer => Some((plane, Group::OtherControlPlane)),
                (false, _) => None,
            }
        };
        let mut planes: Vec<_> = fleet.control_planes.iter().filter_map(with_group).collect();
        planes.sort_by_key(|(plane, _)| Some(plane.machine.label()) != lead);
        Self {
            env,
            run,
            fleet,
            playbook,
            request,
            planes,
            founder,
            // A hosted cluster has only workers to carry the cluster-wide steps.
            lead: lead.or(key_source.filter(|_| view.hosted.is_some())),
            key_source,
            questions: Questions::default(),
            reservation: Reservation::new(env, run, fleet),
        }
    }

    pub async fn run(mut self) -> Result<()> {
        let (env, run, fleet, request) = (self.env, self.run, self.fleet, self.request);
        let planes = fleet.control_planes.iter().map(|own| own.machine.clone());
        run.control_planes.get_or_init(|| planes.collect());
        self.warn_of_the_rest();
        if self.playbook.members_only {
            self.gather_selected().await;
        }
        let listed = self.listed();
        run.expect_hosts(listed.len());
        // Joining control planes wait for the API too, so only the others can bring it up.
        let can_serve =
            |own: &&Listed| matches!(own.group, Group::ControlPlane | Group::OtherControlPlane);
        (run.api).count_on(listed.iter().filter(can_serve).map(|own| own.label.clone()));
        if !self.playbook.members_only {
            self.questions = env
                .unless_interrupted(Questions::find(run, fleet, request))
                .await?;
        }
        let options = Options {
            dry_run: request.dry_run,
            max_failures: request.max_failures,
            ..run.options(self.playbook, &request.filter, env.events.clone())
        };
        let ended = (self.reservation)
            .during(schedule::run(&self, &listed, &options))
            .await;
        self.delete_tokens().await;
        if let Err(refusal) = ended {
            return self.questions.report_outage(env, &listed, refusal);
        }
        // The step notes them too, but only when it has something to do.
        if !request.dry_run
            && (run.view().addons.as_ref()).is_some_and(|plan| plan.prunes().is_empty())
        {
            steps::addons::note_seen(&run.cluster)?;
        }
        self.questions.forget_rejoined(run, request).await;
        Ok(())
    }

    /// Makes the view's peers the selected hosts, and all of them: whether an earlier run's reboots
    /// are under way shows on any one, and must be known before the first plan.
    async fn gather_selected(&self) {
        let workers = self.planes.len()..self.planes.len() + self.fleet.workers.len();
        join_all(workers.map(|index| self.found(index))).await;
        let selected: BTreeSet<&str> = self.fleet.selected().map(|own| own.label()).collect();
        (self.run).update_view(|view| view.peers.retain(|peer| selected.contains(&*peer.label)));
    }

    fn listed(&self) -> Vec<Listed> {
        let planes = self.planes.iter().map(|(plane, group)| Listed {
            label: plane.machine.label().to_owned(),
            group: *group,
            awaited: true,
            leads: true,
        });
        let workers = self.fleet.workers.iter().map(|worker| Listed {
            label: worker.machine.label().to_owned(),
            group: Group::Worker,
            awaited: worker.is_known_member(),
            leads: Some(worker.machine.label()) == self.lead,
        });
        planes.chain(workers).collect()
    }

    fn machine(&self, index: usize) -> &'a Arc<Machine> {
        match self.planes.get(index) {
            Some((plane, _)) => &plane.machine,
            None => &self.fleet.workers[index - self.planes.len()].machine,
        }
    }

    async fn found(&self, index: usize) -> Result<(Found, Group)> {
        if let Some((plane, group)) = self.planes.get(index) {
            return Ok((plane.found.clone()?, *group));
        }
        let worker = &self.fleet.workers[index - self.planes.len()];
        let found = self.run.unless_stopped(self.fleet.worker(worker)).await?;
        if !(self.run.view().peers.iter()).any(|peer| peer.label == worker.machine.label()) {
            (self.run).update_view(|view| view.peers.push(found.peer(&worker.machine)));
        }
        Ok((found, Group::Worker))
    }

    /// A plan with two ways to join offers to start with the founder, and to join otherwise.
    fn expect_at_the_start(&self, label: &str, plan: &[Due]) {
        let ways = Vec::from_iter((0..plan.len()).filter(|at| plan[*at].step.joins));
        let [start, join] = ways[..] else {
            return;
        };
        self.run.api.count_on([label.to_owned()]);
        // A step that the user has put before the join, or left out, must not be overtaken.
        let is_users = |due: &Due| due.skipped || matches!(due.step.step, Step::User(_));
        if !plan[start..=join].iter().any(is_users) && self.planes.len() <= self.request.parallel {
            self.run.gathering.expect(label);
        }
    }

    fn warn_of_the_rest(&self) {
        for plane in self.fleet.control_planes.iter().filter(|own| !own.selected) {
            if let Err(error) = &plane.found {
                let message = format!("going on without this control plane: {error}");
                plane.machine.report.warn(message, None);
            }
        }
        let (view, hosts) = (self.run.view(), &self.run.cluster.config.hosts);
        let names = view.nodes.iter().flat_map(|nodes| nodes.keys());
        let unlisted = names.filter(|name| view.peer_named(name).is_none());
        let unlisted: Vec<&str> = unlisted.map(String::as_str).collect();
        // Only a host that answered can tell its node's name.
        if view.peers.len() == hosts.len() && !unlisted.is_empty() {
            self.env.warn(
                format!(
                    "cluster.toml does not list these nodes: {}",
                    unlisted.join(", ")
                ),
                Some("boot leaves them alone; list them, or remove them".to_owned()),
            );
        }
    }

    async fn delete_tokens(&self) {
        let run = self.run;
        if run.tokens.any().await
            && let Err(error) = async { run.tokens.delete_all(&run.api.kube().await?).await }.await
        {
            self.env.warn(
                format!("cannot delete the join token: {error}"),
                Some("it expires within 20 minutes".to_owned()),
            );
        }
    }
}

impl<'a> Site<'a> for Rollout<'a> {
    type Host = LiveHost<'a>;

    async fn open(&self, index: usize) -> Result<(LiveHost<'a>, Vec<Due<'a>>), Failure> {
        let (Found { facts, node }, group) = self.found(index).await?;
        let machine = self.machine(index).clone();
        let label = Some(machine.label());
        let mut host = LiveHost {
            run: self.run,
            duties: Duties {
                founder: label == self.founder,
                lead: label == self.lead,
                courier: label == self.key_source,
            },
            remote: self.env.unless_interrupted(machine.remote()).await?,
            machine,
            node,
            facts,
            filter: &self.request.filter,
            problems: Vec::new(),
        };
        let mut steps = self.playbook.steps_of(group);
        if self.playbook.members_only && !host.facts.is_member() {
            host.machine
                .report
                .notice("it has not joined, so it is left out");
            steps.clear();
        }
        let plan = self.env.unless_interrupted(host.plan(&steps)).await?;
        preflight::judge(&self.run.cluster, &host.machine.report, &host.problems)?;
        if host.duties.founder {
            let opens: Vec<Traffic> = to_run(&plan).filter_map(|due| due.step.opens).collect();
            self.run.head_start.begin(&opens);
            // With its start left out, the waits for it would never end.
            if !opens.contains(&Traffic::Open) {
                self.run.gathering.founder_leaves();
                self.run.api.withdraw(host.machine.label());
            }
        } else {
            self.expect_at_the_start(host.machine.label(), &plan);
        }
        Ok((host, plan))
    }

    fn check(&self, proposals: &[Proposal<LiveHost<'a>>]) -> Result<()> {
        health::check_rotation(&self.run.view(), self.playbook, proposals)?;
        match proposals.iter().any(|own| own.impact >= Impact::Drain) {
            true => health::check(&self.run.view(), self.fleet, proposals),
            false => Ok(()),
        }
    }

    fn has_questions(&self) -> bool {
        self.questions.any()
    }

    async fn confirm(&self, proposals: &[Proposal<'_, LiveHost<'a>>]) -> Result<()> {
        let members = self.fleet.members().len();
        (self
            .questions
            .ask(self.env, self.playbook, members, proposals))
        .await
    }

    fn begin(&self, proposals: &[Proposal<LiveHost<'a>>]) -> Result<()> {
        let is_unusable =
            |own: &Proposal<LiveHost>| own.listed.group != Group::Worker && own.host.is_err();
        if self.founder.is_some() && proposals.iter().any(is_unusable) {
            (self.run).stop("a control plane cannot be used, so no cluster was started");
            return Ok(());
        }
        self.run.pin(self.founder.is_none())
    }

    async fn reserve(&self, impact: Impact) -> Result<usize> {
        let window = self.reservation.take(impact).await?;
        Ok(window.min(self.request.parallel.max(1)))
    }

    async fn await_spare(&self, host: &LiveHost<'a>) -> Result<()> {
        health::await_spare(&self.run.cluster.config, self.fleet, &host.machine).await
    }

    async fn snapshot(&self, impact: Impact) -> Result<()> {
        let (cluster, members) = (&self.run.cluster, self.fleet.members());
        let Some((source, found)) = members.first() else {
            return Ok(());
        };
        // Tries of one change share a name, by which the first is kept when the others are pruned.
        let why = match impact {
            _ if self.playbook.members_only => self.playbook.name.clone(),
            Impact::Drain => format!("upgrade-{}", cluster.versions.kubernetes),
            _ => "reconfigure".to_owned(),
        };
        match etcd::safety_snapshot(&self.env.folder, &source.machine.remote().await?, &why).await {
            Ok(path) => self.env.notice(format!("saved {}", path.display())),
            // A repair cannot wait for what it is to mend, and an external etcd may refuse boot.
            Err(error) if !found.facts.api_ready || !cluster.config.has_own_etcd() => {
                self.env.warn(error.to_string(), None)
            }
            Err(error) => return Err(error),
        }
        Ok(())
    }

    async fn close(&self, index: usize) {
        let (run, machine) = (self.run, self.machine(index));
        run.host_done();
        if Some(machine.label()) == self.founder {
            run.head_start.open(Traffic::Open);
            run.gathering.founder_leaves();
        }
        run.gathering.leave(machine.label());
        if index < self.planes.len() {
            run.api.withdraw(machine.label());
        } else {
            let _ = run.unless_stopped(machine.close().map(Ok)).await;
        }
    }
}
