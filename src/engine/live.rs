//! A real host, as the scheduler drives it: its looks, its plans and its resources.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use super::head_start::PATIENCE;
use super::schedule::{self, Condition, Definition, Due, Impact, to_run};
use super::{
    Context, Declared, Download, Duties, Filter, Machine, Node, Peer, Plan, Problem, Resource, Run,
    Session, Step, StepPlan, UnitGoal, View,
};
use crate::config::Role;
use crate::error::{Error, Result};
use crate::host::{Facts, Observed, Remote, Script, UnitState};
use crate::pki::Certificate;
use crate::shell::join;
use crate::wait;

/// Marks a host from its drain until it is back in service. Hosts store this word, which dates
/// from when only an upgrade drained.
pub(crate) const DRAINED: &str = "upgrade";
const ADMIN_CONF: &str = "/etc/kubernetes/admin.conf";
const RECOVERY_LIMIT: Duration = Duration::from_secs(240);

pub(crate) struct LiveHost<'a> {
    pub run: &'a Run,
    pub machine: Arc<Machine>,
    pub node: Node,
    pub facts: Arc<Facts>,
    pub duties: Duties,
    pub filter: &'a Filter,
    /// The link that the latest plan was made over. Steps keep to it, so that a link that drops
    /// between two of them leads to a new look, like any other.
    pub remote: Remote,
    /// What the latest plan found against the host.
    pub problems: Vec<Problem>,
}

impl LiveHost<'_> {
    pub(super) fn context<'c>(&'c self, view: &'c View) -> Context<'c> {
        Context {
            cluster: &self.run.cluster,
            config: self.run.config_for(&self.facts),
            view,
            host: &self.machine.host,
            node: &self.node,
            facts: &self.facts,
            duties: self.duties,
        }
    }

    /// Reads the state of what was declared, and leaves what is not right yet.
    pub(super) async fn compare(&mut self, declared: Declared) -> Result<(Plan, Observed)> {
        let mut queries = declared.queries();
        // systemd is slow to say that it has no such unit, and the look has asked already.
        let known = |unit: &String| self.facts.units.get(unit);
        (queries.units).retain(|unit| known(unit) != Some(&UnitState::default()));
        self.remote = self.machine.remote().await?;
        let seen = self.remote.observe(&queries).await?;
        Ok((declared.plan(&seen, &self.run.cluster.lock), seen))
    }

    /// The impact that a resource has in whatever step declares it.
    fn impact_of(&self, resource: &Resource, seen: &Observed) -> Impact {
        match resource {
            Resource::Unit(unit) if unit.goal != UnitGoal::Stopped => {
                let runs = seen.units.get(&unit.name).is_some_and(|now| now.active);
                if runs { Impact::Reload } else { Impact::None }
            }
            Resource::File(file) => {
                let stated = self
                    .run
                    .cluster
                    .policy()
                    .impact_of(&file.path, &self.machine.host);
                stated.into()
            }
            _ => Impact::None,
        }
    }

    /// A dropped link loses the host's lock, and what this run decided may no longer hold.
    fn was_taken_over(&self, now: &Facts) -> bool {
        let id = now.record.as_ref().map(|record| &record.cluster_id);
        let view = self.run.view();
        let own_ca = (view.pki.get("kubelet-ca.crt")).and_then(|pem| Certificate::parse(pem).ok());
        let cas = own_ca.zip(now.kubelet_ca.clone());
        let ours = id == Some(&self.run.cluster.id)
            && cas.is_none_or(|(own, theirs)| own.key_sha256 == theirs.key_sha256);
        now.has_cluster_state() && !self.facts.has_cluster_state() && !ours
    }

    /// Waits until the units and the API server that ran before a change do so again.
    async fn await_recovery(&self) -> Result<()> {
        let units = ["kubelet", "containerd", "crio"].into_iter();
        let units = units.filter(|unit| self.facts.unit(unit).active);
        let body = format!(
            "{}\nboot_stay_up {}",
            include_str!("../host/sh/unit.sh"),
            join(units)
        );
        self.remote
            .run(&Script::new("check the node's units", body))
            .await?;
        let probe = || async {
            let serves = !self.facts.api_ready || self.remote.facts().await?.api_ready;
            Ok(wait::unless(serves, "it is not ready"))
        };
        wait::until(
            "the API server",
            RECOVERY_LIMIT,
            Duration::from_secs(2),
            probe,
        )
        .await
    }

    fn session(&self) -> Session<'_> {
        Session {
            run: self.run,
            machine: &self.machine,
            remote: self.remote.clone(),
            node: &self.node,
            facts: self.facts.clone(),
        }
    }

    fn is_control_plane(&self) -> bool {
        self.machine.host.role == Role::ControlPlane
    }
}

impl<'a> schedule::Host<'a> for LiveHost<'_> {
    fn condition(&self) -> Condition {
        let member = self.facts.is_member();
        Condition {
            member,
            down: member && self.is_control_plane() && !self.facts.api_ready,
            drained: member && self.facts.owes(DRAINED),
        }
    }

    async fn look(&mut self) -> Result<()> {
        let facts = self.machine.look().await?;
        if self.was_taken_over(&facts) {
            let message = "another run joined this host to a cluster while the link was down";
            return Err(Error::failed(message).with_hint("run the same command again"));
        }
        self.facts = facts;
        if self.facts.is_member() && self.run.gathering.is_stand_in(self.machine.label()) {
            self.duties = Duties {
                founder: true,
                lead: true,
                courier: true,
            };
        }
        // kubeadm may have finished while the link was down.
        if self.facts.is_member() && self.facts.api_ready && !self.run.api.is_up() {
            let (run, machine) = (self.run, &self.machine);
            run.api_is_up(machine, &self.node, &self.facts).await?;
        }
        Ok(())
    }

    async fn plan(&mut self, steps: &[&'a Definition]) -> Result<Vec<Due<'a>>> {
        let view = self.run.view();
        let context = self.context(&view);
        let declare = |own: &&Definition| StepPlan::declare("", &own.step, &context, self.filter);
        let declared = Declared {
            steps: steps.iter().map(declare).collect::<Result<_>>()?,
        };
        let (plan, seen) = self.compare(declared).await?;
        self.problems = plan.problems;
        let context = self.context(&view);
        let due = |planned: StepPlan| {
            let step = *steps.iter().find(|step| step.name() == planned.step)?;
            let own = (step.impact_if)(&context).then_some(step.impact);
            let implied = planned.resources.iter().map(|r| self.impact_of(r, &seen));
            Some(Due {
                step,
                impact: implied.chain(own).max()?,
                changes: planned.changes,
                resources: planned.resources,
                skipped: planned.filtered,
            })
        };
        Ok(plan.steps.into_iter().filter_map(due).collect())
    }

    async fn run(&self, due: &Due<'a>) -> Result<()> {
        let session = self.session();
        for resource in &due.resources {
            let applied = session.apply(resource);
            match resource {
                Resource::Task(task) if task.only_waits() => self.run.stop.or(applied).await?,
                _ => applied.await?,
            }
        }
        // boot's own steps check what they restart, and the uncordon checks a drained node.
        let restarts = matches!(due.impact, Impact::Reload | Impact::Restart);
        if restarts && matches!(due.step.step, Step::User(_)) {
            self.run.stop.or(self.await_recovery()).await?;
        }
        if let Some(traffic) = due.step.opens.filter(|_| self.duties.founder) {
            self.run.head_start.open(traffic);
        }
        Ok(())
    }

    /// Lets the first control plane go first, and then downloads while the earlier steps run.
    async fn assist<T>(&self, batch: &[Due<'a>], work: impl Future<Output = T>) -> T {
        let (run, mut lane) = (self.run, None);
        let heavy = to_run(batch).any(|due| due.step.heavy);
        let goes_first = self.duties.founder || run.gathering.expects(self.machine.label());
        if heavy && !goes_first && !run.head_start.is_open() {
            (self.machine.report).activity("letting the first control plane go first");
            let follow = async { Ok(run.head_start.follow(PATIENCE).await) };
            // The first step is the one to say that the run was stopped.
            lane = run.stop.or(follow).await.ok().flatten();
        }
        let downloads: Vec<&Download> = (to_run(batch).flat_map(|due| &due.resources))
            .filter_map(|resource| match resource {
                Resource::Download(download) => Some(download),
                _ => None,
            })
            .collect();
        let prefetch = async {
            if !downloads.is_empty() && run.stop.check().is_ok() {
                let _ = self.session().prefetch(&downloads).await;
            }
            std::future::pending().await
        };
        let ended = tokio::select! {
            ended = work => ended,
            never = prefetch => never,
        };
        drop(lane);
        ended
    }

    async fn await_api(&self) -> Result<()> {
        let run = self.run;
        if !run.api.is_up() {
            (self.machine.report).activity("waiting for the control plane");
            run.api.withdraw(self.machine.label());
            run.api.kube().await?;
        }
        // Steps wait for a Node themselves, so an old list costs at most a needless wait.
        if run.nodes_are_old.swap(false, Ordering::Relaxed) {
            let _ = run.look_at_nodes().await;
        }
        Ok(())
    }

    fn was_disrupted(&self) {
        let peer = Arc::new(Peer {
            label: self.machine.label().to_owned(),
            node: self.node.clone(),
            facts: self.facts.clone(),
        });
        self.run.nodes_are_old.store(true, Ordering::Relaxed);
        self.run.update_view(|view| {
            view.peers.retain(|other| other.label != peer.label);
            view.peers.push(peer);
            // An upgrade or a renewal gives the control plane a newer admin.conf than the folder's.
            let own = self.facts.in_force.certificates.get(ADMIN_CONF);
            let own = own.filter(|_| self.duties.courier);
            (view.saved_admin).take_if(|saved| own.is_some_and(|own| own != saved));
        });
    }
}
