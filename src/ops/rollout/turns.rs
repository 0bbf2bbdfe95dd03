//! Changes that disrupt members. Every host is planned, the user agrees once, all hosts stage what
//! they need, and then they take turns: control planes one by one, workers in a window.

use std::sync::Arc;

use futures::future::join_all;
use futures::{StreamExt, stream};

use super::{Planned, Rollout};
use crate::config::Role;
use crate::engine::{Context, Duties, Failure, Job, Machine, Peer, Plan, Playbook};
use crate::error::{Error, Kind, Result};
use crate::event::Event;
use crate::ops::backup::safety_snapshot;
use crate::ops::consent::Disruption;
use crate::steps::{self, upgrade};

/// Steps that disrupt nothing, and that every host finishes before any takes its turn.
const AHEAD: [&str; 3] = ["upgrade.stage", "os-update.pause", "certificates.renew"];
const UPGRADES: [&str; 2] = ["kubeadm.upgrade", "node.drain"];
const RESTARTS: [&str; 2] = ["kubeadm.reconfigure", "certificates.restart"];

pub struct Entry<'a> {
    pub machine: Arc<Machine>,
    pub planned: Planned<'a>,
}

impl Entry<'_> {
    pub fn plan(&self) -> Option<&Plan> {
        self.planned.as_ref().ok().map(|(_, plan)| plan)
    }

    fn runs(&self, names: &[&str]) -> bool {
        let mut steps = self.plan().into_iter().flat_map(Plan::to_run);
        steps.any(|step| names.contains(&step.step.as_str()))
    }

    pub fn takes_a_turn(&self) -> bool {
        self.runs(&UPGRADES) || self.runs(&RESTARTS)
    }

    fn is_control_plane(&self) -> bool {
        self.machine.host.role == Role::ControlPlane
    }

    fn holds(&self, test: impl FnOnce(&Job) -> bool) -> bool {
        self.planned.as_ref().is_ok_and(|(job, _)| test(job))
    }

    fn is_down(&self) -> bool {
        self.is_control_plane() && self.holds(|job| job.facts.is_member() && !job.facts.api_ready)
    }

    fn fail(&mut self, ended: Result<(), Failure>) {
        if let Err(failure) = ended {
            self.planned = Err(failure);
        }
    }
}

impl Rollout<'_> {
    /// Whether a host that has answered may need a turn. It costs no further look.
    pub(super) fn needs_turns(&self) -> bool {
        let (cluster, view) = (&self.run.cluster, self.run.view());
        let planes = self.fleet.control_planes.iter().filter(|p| p.selected);
        let workers = self.fleet.workers.iter().map(|worker| &worker.machine);
        let mut machines = planes.map(|plane| &plane.machine).chain(workers);
        machines.any(|machine| {
            let peer = view.peers.iter().find(|p| p.label == machine.label());
            peer.is_some_and(|peer| {
                steps::may_disrupt(&Context {
                    cluster,
                    config: &cluster.config,
                    view: &view,
                    host: &machine.host,
                    node: &peer.node,
                    facts: &peer.facts,
                    duties: Duties::default(),
                })
            })
        })
    }

    /// Finishes every host in `entries`, unless the whole change is refused.
    pub(super) async fn roll(&self, mut entries: Vec<Entry<'_>>) -> Result<()> {
        self.take_turns(&mut entries).await?;
        let is_member = |entry: &Entry| entry.holds(|job| job.facts.is_member());
        let (planes, others): (Vec<_>, Vec<_>) =
            (entries.into_iter()).partition(|entry| entry.is_control_plane() && is_member(entry));
        let (api, label) = (&self.run.api, |e: &Entry| e.machine.label().to_owned());
        api.count_on(planes.iter().map(label));
        let planes = planes.into_iter().map(|entry| async move {
            let host = label(&entry);
            self.rest(entry).await;
            api.withdraw(&host);
        });
        tokio::join!(
            join_all(planes),
            join_all(others.into_iter().map(|entry| self.rest(entry)))
        );
        Ok(())
    }

    /// A worker that answered after the others had begun is asked for by itself.
    pub(super) async fn roll_alone(&self, entry: Entry<'_>) {
        let machine = entry.machine.clone();
        let _turn = self.latecomer.lock().await;
        if let Err(error) = self.roll(vec![entry]).await {
            self.finish(&machine, Err(error.into())).await;
        }
    }

    async fn take_turns(&self, entries: &mut [Entry<'_>]) -> Result<()> {
        self.check_filter(entries)?;
        let upgrades = entries.iter().any(|entry| entry.runs(&UPGRADES));
        if upgrades {
            self.check_health(entries)?;
        }
        if self.request.dry_run {
            return Ok(());
        }
        let disrupts = entries.iter().any(Entry::takes_a_turn);
        if disrupts && let Err(refusal) = self.ask(entries, upgrades).await {
            return self.report_outage(entries, refusal);
        }
        let change = self.change(entries, upgrades);
        if upgrades || disrupts {
            self.without_reboots(change).await
        } else {
            change.await
        }
    }

    async fn change(&self, entries: &mut [Entry<'_>], upgrades: bool) -> Result<()> {
        self.run.pin(true)?;
        join_all(entries.iter_mut().map(|entry| self.ahead(entry))).await;
        if upgrades && entries.iter().any(|entry| entry.planned.is_err()) {
            self.run.stop("not every host could fetch the upgrade");
        }
        if self.run.check_stop().is_ok() {
            self.snapshot(entries, upgrades).await?;
        }
        self.control_planes_in_turn(entries).await;
        self.workers_in_turn(entries).await;
        self.look_at_nodes().await;
        Ok(())
    }

    async fn ask(&self, entries: &[Entry<'_>], upgrades: bool) -> Result<()> {
        for entry in entries {
            if let Some(plan) = entry.plan() {
                let (host, steps) = (entry.machine.label().to_owned(), plan.shown());
                self.env.events.emit(Event::Planned { host, steps });
            }
        }
        let hosts = entries.iter().filter(|entry| entry.takes_a_turn());
        let (kind, what) = if upgrades {
            (Disruption::Upgrade, "Drain and upgrade")
        } else {
            (Disruption::Restart, "Restart components on")
        };
        let mut question = match hosts.clone().collect::<Vec<_>>()[..] {
            [only] => format!("{what} {}?", only.machine.label()),
            ref all => format!("{what} {} hosts, in turn?", all.len()),
        };
        if hosts.clone().any(Entry::is_control_plane) && self.fleet.members().len() < 3 {
            question += " With fewer than three control planes, the API may pause.";
        }
        self.env.consent(kind, &question).await
    }

    /// Without consent nothing changes, but an outage is the news, not the missing flag.
    fn report_outage(&self, entries: &mut [Entry], refusal: Error) -> Result<()> {
        if refusal.kind == Kind::Interrupted || !entries.iter().any(Entry::is_down) {
            return Err(refusal);
        }
        for entry in entries.iter_mut().filter(|entry| entry.planned.is_ok()) {
            let failure = if entry.is_down() {
                let error = Error::failed("the API server is down").because(&refusal.message);
                let hint = "nothing was changed; to repair it as the plan shows, add --yes";
                Failure::at("api.ready")(error.with_hint(hint))
            } else {
                Error::new(Kind::Interrupted, &refusal.message).into()
            };
            entry.planned = Err(failure);
        }
        Ok(())
    }

    async fn ahead(&self, entry: &mut Entry<'_>) {
        if entry.runs(&AHEAD)
            && let Ok((job, _)) = &mut entry.planned
        {
            let playbook = job.playbook.narrowed(&AHEAD);
            let ended = drive_part(job, &playbook).await;
            entry.fail(ended);
        }
    }

    async fn snapshot(&self, entries: &[Entry<'_>], upgrades: bool) -> Result<()> {
        let changes = |entry: &&Entry| entry.runs(&UPGRADES) || entry.runs(&RESTARTS[..1]);
        let planes = entries.iter().filter(|entry| entry.is_control_plane());
        let members = self.fleet.members();
        let Some((source, found)) = members.first() else {
            return Ok(());
        };
        if planes.filter(changes).count() == 0 || !self.run.cluster.config.has_own_etcd() {
            return Ok(());
        }
        let why = if upgrades { "upgrade" } else { "reconfigure" };
        match safety_snapshot(self.env, &source.machine.remote().await?, why).await {
            Ok(path) => self.env.notice(format!("saved {}", path.display())),
            // A repair cannot wait for what it is to mend.
            Err(error) if !found.facts.api_ready => self.env.warn(error.to_string(), None),
            Err(error) => return Err(error),
        }
        Ok(())
    }

    async fn control_planes_in_turn(&self, entries: &mut [Entry<'_>]) {
        let mut planes: Vec<&mut Entry> = (entries.iter_mut())
            .filter(|entry| entry.is_control_plane() && entry.takes_a_turn())
            .collect();
        planes.sort_by_key(|entry| (!entry.is_down(), !is_half_way(entry)));
        let mut failed = None;
        for entry in planes {
            // One that is down has nothing to lose, and may be what the others wait for.
            let down = entry.is_down();
            if let Some(reason) = failed.as_ref().filter(|_| !down) {
                self.run.stop(reason);
            }
            if !down && entry.planned.is_ok() {
                let ready = self.run.unless_stopped(self.others_serve(&entry.machine));
                let ready = ready.await;
                entry.fail(ready.map_err(Failure::from));
            }
            self.turn(entry).await;
            if entry.planned.is_err() {
                failed.get_or_insert(format!("{} failed", entry.machine.label()));
            }
        }
        if let Some(reason) = failed {
            self.run.stop(reason);
        }
    }

    async fn workers_in_turn(&self, entries: &mut [Entry<'_>]) {
        let config = &self.run.cluster.config;
        let listed = config.hosts.len() - config.control_planes().count();
        let mut workers: Vec<&mut Entry> = (entries.iter_mut())
            .filter(|entry| !entry.is_control_plane() && entry.takes_a_turn())
            .collect();
        // These are out of service already, and so fill the window first.
        workers.sort_by_key(|entry| !is_half_way(entry));
        let turn = |entry| async move {
            let entry: &mut Entry = entry;
            self.turn(entry).await;
            let failure = entry.planned.as_ref().err();
            if failure.is_some_and(|failure| failure.error.message != upgrade::BLOCKED) {
                self.run.stop(format!("{} failed", entry.machine.label()));
            }
        };
        stream::iter(workers)
            .for_each_concurrent(config.max_unavailable.of(listed), turn)
            .await;
    }

    /// Everything but the last stage, where hosts wait for each other.
    async fn turn(&self, entry: &mut Entry<'_>) {
        let Ok((job, _)) = &mut entry.planned else {
            return;
        };
        let mut playbook = job.playbook.without(&AHEAD);
        playbook.stages.pop();
        let ended = drive_part(job, &playbook).await;
        let peer = Arc::new(Peer {
            label: job.machine.label().to_owned(),
            node: job.node.clone(),
            facts: job.facts.clone(),
        });
        let admin_conf_is_new = entry.is_control_plane() && ended.is_ok();
        self.run.update_view(|view| {
            view.peers.retain(|other| other.label != peer.label);
            view.peers.push(peer);
        });
        if admin_conf_is_new && entry.holds(|job| job.duties.courier) {
            self.run.update_view(|view| view.saved_admin = None);
        }
        entry.fail(ended);
    }

    async fn look_at_nodes(&self) {
        let run = self.run;
        if run.check_stop().is_ok()
            && run.api.is_up()
            && let Ok(nodes) = async { run.api.kube().await?.nodes().await }.await
        {
            let named = nodes.into_iter();
            let named = named.filter_map(|node| Some((node.metadata.name.clone()?, node)));
            run.update_view(|view| view.nodes = Some(Arc::new(named.collect())));
        }
    }

    /// The host's work that needs no turn.
    async fn rest(&self, Entry { machine, planned }: Entry<'_>) {
        let (job, _) = match planned {
            Ok(planned) if !self.request.dry_run => planned,
            other => return self.finish(&machine, other).await,
        };
        // A renewal that the user asked for is always due, and no host gets a second turn.
        let playbook = &job
            .playbook
            .without(&[&AHEAD[..], &UPGRADES, &RESTARTS].concat());
        let job = Job { playbook, ..job };
        let plan = self.run.unless_stopped(job.plan()).await;
        let planned = plan.map(|plan| (job, plan)).map_err(Failure::from);
        self.finish(&machine, planned).await;
    }
}

fn is_half_way(entry: &Entry) -> bool {
    entry.holds(|job| job.facts.owes(upgrade::UNFINISHED))
}

/// Plans and drives a part of the job's playbook, from a fresh look, and looks again afterwards.
async fn drive_part(job: &mut Job<'_>, playbook: &Playbook) -> Result<(), Failure> {
    let mut part = Job {
        run: job.run,
        machine: job.machine.clone(),
        node: job.node.clone(),
        facts: job.facts.clone(),
        duties: job.duties,
        playbook,
        filter: job.filter.clone(),
        changed: 0,
    };
    job.run.check_stop()?;
    part.look().await?;
    let plan = part.plan().await?;
    part.drive(plan).await?;
    part.look().await?;
    (job.facts, job.changed) = (part.facts, job.changed + part.changed);
    Ok(())
}
