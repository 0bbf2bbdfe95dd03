//! Plans every selected host and, unless it is a dry run, drives them all at once.

mod gates;
mod reboots;
mod turns;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use futures::FutureExt;
use futures::future::join_all;

use self::turns::Entry;
use super::Env;
use super::apply::Request;
use super::fleet::{ControlPlane, Fleet, Found, Worker};
use crate::engine::{Duties, Failure, Job, Machine, Plan, Playbook, Problem, Run};
use crate::error::{Error, Kind, Result};
use crate::event::Event;
use crate::steps::Playbooks;

type Planned<'a> = Result<(Job<'a>, Plan), Failure>;

pub struct Rollout<'a> {
    env: &'a Env,
    run: &'a Run,
    fleet: &'a Fleet,
    playbooks: &'a Playbooks,
    request: &'a Request,
    /// For members that are not selected, but must learn of a new peer.
    peers_only: Playbook,
    founder: Option<&'a str>,
    lead: Option<&'a str>,
    courier: Option<&'a str>,
    failures: AtomicUsize,
    latecomer: tokio::sync::Mutex<()>,
}

impl<'a> Rollout<'a> {
    pub fn new(
        env: &'a Env,
        run: &'a Run,
        fleet: &'a Fleet,
        playbooks: &'a Playbooks,
        request: &'a Request,
        founder: Option<usize>,
    ) -> Self {
        let founder = founder.map(|at| fleet.control_planes[at].machine.label());
        let member = fleet
            .members()
            .into_iter()
            .find(|(plane, _)| plane.selected);
        let lead = founder.or(member.map(|(plane, _)| plane.machine.label()));
        let planes = fleet
            .control_planes
            .iter()
            .filter(|plane| plane.selected)
            .map(|plane| &plane.machine);
        let mut selected = planes.chain(fleet.workers.iter().map(|worker| &worker.machine));
        let view = run.view();
        let answered =
            selected.find(|machine| view.peers.iter().any(|peer| peer.label == machine.label()));
        let courier = lead.or(answered.map(|machine| machine.label()));
        Self {
            env,
            run,
            fleet,
            playbooks,
            request,
            peers_only: playbooks.bootstrap.narrowed(&["vip.configure"]),
            founder,
            // A hosted cluster has only workers to carry the cluster-wide steps.
            lead: lead.or(courier.filter(|_| view.hosted.is_some())),
            courier,
            failures: AtomicUsize::new(0),
            latecomer: tokio::sync::Mutex::new(()),
        }
    }

    pub async fn run(&self) -> Result<()> {
        let (run, fleet) = (self.run, self.fleet);
        let listed = fleet
            .control_planes
            .iter()
            .map(|plane| plane.machine.clone());
        run.control_planes.get_or_init(|| listed.collect());
        self.warn_of_the_rest();
        let planes = self.control_planes();
        run.expect_hosts(planes.len() + fleet.workers.len());
        let plans = join_all(
            planes
                .iter()
                .map(|(plane, playbook)| self.plan(&plane.machine, plane.found.clone(), playbook)),
        )
        .await;
        if self.needs_turns() {
            let planes = planes.iter().zip(plans).map(|((plane, _), planned)| Entry {
                machine: plane.machine.clone(),
                planned,
            });
            let workers = join_all(fleet.workers.iter().map(|w| self.plan_worker(w))).await;
            let ended = self.roll(planes.chain(workers).collect()).await;
            self.delete_tokens().await;
            return ended;
        }
        if !self.request.dry_run {
            if self.founder.is_some() && plans.iter().any(Result::is_err) {
                run.stop("a control plane cannot be used, so no cluster was started");
            } else {
                run.pin(self.founder.is_none())?;
            }
        }
        // Joining control planes wait for the API too, so only these can bring it up.
        let can_serve = |plane: &ControlPlane| {
            Some(plane.machine.label()) == self.founder
                || plane
                    .found
                    .as_ref()
                    .is_ok_and(|found| found.facts.is_member())
        };
        let hopes = planes.iter().filter(|(plane, _)| can_serve(plane));
        run.api
            .count_on(hopes.map(|(plane, _)| plane.machine.label().to_owned()));
        let planes = planes.iter().zip(plans).map(|((plane, _), planned)| async {
            self.finish(&plane.machine, planned).await;
            run.api.withdraw(plane.machine.label());
        });
        tokio::join!(
            join_all(planes),
            join_all(fleet.workers.iter().map(|worker| self.worker(worker)))
        );
        self.delete_tokens().await;
        Ok(())
    }

    fn control_planes(&self) -> Vec<(&'a ControlPlane, &Playbook)> {
        let is_member = |plane: &ControlPlane| {
            plane
                .found
                .as_ref()
                .is_ok_and(|found| found.facts.is_member())
        };
        let planes = &self.fleet.control_planes;
        let growing = planes
            .iter()
            .any(|plane| plane.selected && plane.found.is_ok() && !is_member(plane));
        let has_vip = self.run.cluster.config.vip.is_some();
        let mut chosen: Vec<_> = (planes.iter())
            .filter_map(|plane| {
                let founds = Some(plane.machine.label()) == self.founder;
                let playbook = match (plane.selected, founds || is_member(plane)) {
                    (true, true) => &self.playbooks.bootstrap,
                    (true, false) => &self.playbooks.join_control_plane,
                    (false, true) if growing && has_vip => &self.peers_only,
                    (false, _) => return None,
                };
                Some((plane, playbook))
            })
            .collect();
        // Turns are given in this order.
        chosen.sort_by_key(|(plane, _)| Some(plane.machine.label()) != self.lead);
        chosen
    }

    async fn plan_worker(&self, worker: &Worker) -> Entry<'_> {
        let found = self.run.unless_stopped(self.fleet.worker(worker)).await;
        if let Ok(found) = &found
            && !self
                .run
                .view()
                .peers
                .iter()
                .any(|peer| peer.label == worker.machine.label())
        {
            self.run
                .update_view(|view| view.peers.push(found.peer(&worker.machine)));
        }
        let planned = self
            .plan(&worker.machine, found, &self.playbooks.join_worker)
            .await;
        Entry {
            machine: worker.machine.clone(),
            planned,
        }
    }

    async fn worker(&self, worker: &Worker) {
        match self.plan_worker(worker).await {
            entry if entry.takes_a_turn() => self.roll_alone(entry).await,
            entry => self.finish(&worker.machine, entry.planned).await,
        }
        let _ = self
            .run
            .unless_stopped(worker.machine.close().map(Ok))
            .await;
    }

    async fn plan<'b>(
        &'b self,
        machine: &Arc<Machine>,
        found: Result<Found>,
        playbook: &'b Playbook,
    ) -> Planned<'b> {
        let Found { facts, node } = found?;
        let label = Some(machine.label());
        let job = Job {
            run: self.run,
            machine: machine.clone(),
            node,
            facts,
            duties: Duties {
                founder: label == self.founder,
                lead: label == self.lead,
                courier: label == self.courier,
            },
            playbook,
            filter: self.request.filter.clone(),
            changed: 0,
        };
        let plan = self.env.unless_interrupted(job.plan()).await?;
        self.judge(machine, &plan.problems)
            .map_err(Failure::at("preflight.check"))?;
        Ok((job, plan))
    }

    /// Warns of some problems, and makes one error of the others.
    fn judge(&self, machine: &Machine, problems: &[Problem]) -> Result<()> {
        let waived = |name: &str| self.run.cluster.ignores(name);
        let (errors, warnings): (Vec<&Problem>, Vec<&Problem>) =
            problems.iter().partition(|p| p.fatal && !waived(&p.name));
        for Problem {
            name, message, fix, ..
        } in warnings
        {
            machine
                .report
                .warn(format!("[{name}] {message}"), Some(fix.clone()));
        }
        let mut causes = errors.iter().map(
            |Problem {
                 name, message, fix, ..
             }| format!("[{name}] {message}; {fix}"),
        );
        let Some(first) = causes.next() else {
            return Ok(());
        };
        let mut names: Vec<&str> = errors.iter().map(|problem| problem.name.as_str()).collect();
        names.dedup();
        let hint = format!(
            "the host was not changed; to go on regardless, add --ignore-preflight-errors={}",
            names.join(",")
        );
        Err(causes
            .fold(Error::failed(first), Error::because)
            .with_hint(hint))
    }

    async fn finish(&self, machine: &Machine, planned: Planned<'_>) {
        let host = machine.label().to_owned();
        let ended = match planned {
            Ok((_, plan)) if self.request.dry_run => {
                let steps = plan.shown();
                let changed = steps.len();
                self.env.events.emit(Event::Planned {
                    host: host.clone(),
                    steps,
                });
                Ok(changed)
            }
            Ok((mut job, plan)) => job.drive(plan).await.map(|()| job.changed),
            Err(failure) => Err(failure),
        };
        self.env.events.emit(match ended {
            Ok(changed) => Event::HostFinished { host, changed },
            Err(Failure { step, error }) if error.kind == Kind::Interrupted => Event::HostStopped {
                host,
                before: step,
                reason: error.message.clone(),
            },
            Err(Failure { step, error }) => {
                let failures = self.failures.fetch_add(1, Ordering::Relaxed) + 1;
                if self
                    .request
                    .max_failures
                    .is_some_and(|most| failures >= most)
                {
                    self.run.stop("--max-failures was reached");
                }
                Event::HostFailed { host, step, error }
            }
        });
        self.run.host_done();
    }

    fn warn_of_the_rest(&self) {
        for plane in self
            .fleet
            .control_planes
            .iter()
            .filter(|plane| !plane.selected)
        {
            if let Err(error) = &plane.found {
                plane.machine.report.warn(
                    format!("going on without this control plane: {error}"),
                    None,
                );
            }
        }
        let (view, hosts) = (self.run.view(), &self.run.cluster.config.hosts);
        // Only a host that answered can tell its node's name.
        if view.peers.len() == hosts.len() {
            let names = view.nodes.iter().flat_map(|nodes| nodes.keys());
            let unlisted: Vec<&str> = names
                .filter(|name| !view.peers.iter().any(|peer| peer.node.name == **name))
                .map(String::as_str)
                .collect();
            if !unlisted.is_empty() {
                let message = format!(
                    "cluster.toml does not list these nodes: {}",
                    unlisted.join(", ")
                );
                self.env.warn(
                    message,
                    Some("boot leaves them alone; list them, or remove them".to_owned()),
                );
            }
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
