//! What the scheduler drives: real hosts, the acts of a removal or restore, or a simulation.

use super::playbook::Group;
use super::step::{Definition, Due, Impact};
use crate::engine::Failure;
use crate::error::Result;

/// A host of the run, before anything is known of its work.
#[derive(Clone)]
pub(crate) struct Listed {
    pub label: String,
    pub group: Group,
    /// The run reads its plan before any host begins. The others cannot be disrupted, or have
    /// not answered yet, and must not hold up the rest.
    pub awaited: bool,
    /// Other hosts wait for its steps, so it must not wait behind them for `--parallel`.
    pub leads: bool,
}

/// How a host stood at the latest look.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Condition {
    /// It has joined the cluster. No change to any other host has an impact.
    pub member: bool,
    /// A control plane whose API server is down. It has nothing to lose, so it goes first.
    pub down: bool,
    /// boot has taken it out of service, and has not put it back.
    pub drained: bool,
}

pub(crate) trait Host<'a> {
    fn condition(&self) -> Condition;

    async fn look(&mut self) -> Result<()>;

    /// Those of `steps` that have work to do, by the latest look.
    async fn plan(&mut self, steps: &[&'a Definition]) -> Result<Vec<Due<'a>>>;

    async fn run(&self, due: &Due<'a>) -> Result<()>;

    /// Awaits `work`, which runs `batch`, along with whatever speeds that up.
    async fn assist<T>(&self, _batch: &[Due<'a>], work: impl Future<Output = T>) -> T {
        work.await
    }

    /// Returns once some control plane serves the API, or none can any more.
    async fn await_api(&self) -> Result<()> {
        Ok(())
    }

    /// The host has just come back from a disruption.
    fn was_disrupted(&self) {}
}

/// One host's plan, as it is put to the site and to the user.
pub(crate) struct Proposal<'b, H> {
    pub listed: &'b Listed,
    pub impact: Impact,
    pub host: Result<&'b H, &'b Failure>,
}

pub(crate) trait Site<'a> {
    type Host: Host<'a>;

    /// Reaches the listed host at `index`, and makes its first plan.
    async fn open(&self, index: usize) -> Result<(Self::Host, Vec<Due<'a>>), Failure>;

    /// Refuses what the cluster is in no state to take. A dry run asks this too.
    fn check(&self, _proposals: &[Proposal<Self::Host>]) -> Result<()> {
        Ok(())
    }

    /// Whether `confirm` has a question even for plans whose impact needs no consent.
    fn has_questions(&self) -> bool {
        false
    }

    /// Succeeds if the user agrees to these plans, which have just been shown.
    async fn confirm(&self, proposals: &[Proposal<'_, Self::Host>]) -> Result<()>;

    /// The last call before any host changes.
    fn begin(&self, _proposals: &[Proposal<Self::Host>]) -> Result<()> {
        Ok(())
    }

    /// Keeps other runs and kured from disrupting nodes until this run ends. Returns how many
    /// workers this run may have out of service at once.
    async fn reserve(&self, _impact: Impact) -> Result<usize> {
        Ok(1)
    }

    /// Waits until the cluster can do without this control plane.
    async fn await_spare(&self, _host: &Self::Host) -> Result<()> {
        Ok(())
    }

    /// Saves etcd's data, ahead of the run's first restart of a control plane.
    async fn snapshot(&self, _impact: Impact) -> Result<()> {
        Ok(())
    }

    /// The listed host at `index` will do nothing more.
    async fn close(&self, _index: usize) {}
}
