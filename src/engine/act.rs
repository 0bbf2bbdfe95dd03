//! Work that a command plans for the cluster as a whole, as in a removal, and hands to a step.

use std::sync::Arc;

use futures::FutureExt;
use futures::future::LocalBoxFuture;

use super::Machine;
use super::schedule::Definition;
use crate::error::Result;
use crate::event::Change;
use crate::host::Script;

/// One host's part in a step. A future does nothing until it is awaited, so the acts that a dry
/// run prints are the very ones that a real run carries out.
pub(crate) struct Act<'a> {
    pub step: String,
    pub host: String,
    pub changes: Vec<Change>,
    pub work: LocalBoxFuture<'a, Result<()>>,
}

impl<'a> Act<'a> {
    /// Stands in for the host of a step that changes the cluster folder.
    pub const FOLDER: &'static str = "(folder)";

    pub fn new(
        step: &Definition,
        host: &str,
        summary: impl Into<String>,
        work: impl Future<Output = Result<()>> + 'a,
    ) -> Self {
        Self {
            step: step.name().to_owned(),
            host: host.to_owned(),
            changes: vec![Change::new(summary)],
            work: work.boxed_local(),
        }
    }

    pub fn script(
        step: &Definition,
        machine: &Arc<Machine>,
        summary: impl Into<String>,
        script: Script,
    ) -> Self {
        let own = machine.clone();
        let work = async move { own.remote().await?.run(&script).await };
        Self::new(step, machine.label(), summary, work)
    }

    pub fn and(mut self, summary: impl Into<String>) -> Self {
        self.changes.push(Change::new(summary));
        self
    }
}
