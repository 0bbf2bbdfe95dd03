//! [`Task`] for boot's own steps, without `async_trait`. The bounds which that macro adds keep the
//! compiler from reusing its proof that a `Session` is `Send`, at seconds for each task.

use async_trait::async_trait;

use super::{Session, Task};
use crate::error::Result;
use crate::event::Change;

/// Each method is that of [`Task`].
pub(crate) trait BuiltinTask: Send + Sync {
    fn changes(&self) -> Vec<Change>;

    fn unless(&self) -> Option<String> {
        None
    }

    fn restarts(&self) -> Vec<String> {
        Vec::new()
    }

    fn only_waits(&self) -> bool {
        false
    }

    fn run(&self, session: &Session<'_>) -> impl Future<Output = Result<()>> + Send;
}

#[async_trait]
impl<T: BuiltinTask> Task for T {
    fn changes(&self) -> Vec<Change> {
        BuiltinTask::changes(self)
    }

    fn unless(&self) -> Option<String> {
        BuiltinTask::unless(self)
    }

    fn restarts(&self) -> Vec<String> {
        BuiltinTask::restarts(self)
    }

    fn only_waits(&self) -> bool {
        BuiltinTask::only_waits(self)
    }

    async fn run(&self, session: &Session<'_>) -> Result<()> {
        BuiltinTask::run(self, session).await
    }
}
