//! Polling with a deadline and a subject, so that every wait ends and says what it was for.

use std::ops::ControlFlow;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use crate::error::{Error, Result};

/// What a probe found: the awaited value, or the reason why it is not there yet.
pub(crate) type Probed<T> = ControlFlow<T, String>;

/// Calls `probe` every `pause` until it has a value or fails. `subject` ends the sentence
/// "waited 5m for ...". A probe is never cut short, so it needs a limit of its own.
pub(crate) async fn until<T, F: Future<Output = Result<Probed<T>>>>(
    subject: &str,
    limit: Duration,
    pause: Duration,
    mut probe: impl FnMut() -> F,
) -> Result<T> {
    let deadline = Instant::now() + limit;
    loop {
        match probe().await? {
            ControlFlow::Break(value) => return Ok(value),
            ControlFlow::Continue(reason) if Instant::now() >= deadline => {
                let limit = humantime::format_duration(limit);
                return Err(Error::failed(format!("waited {limit} for {subject}")).because(reason));
            }
            ControlFlow::Continue(_) => sleep(pause).await,
        }
    }
}

/// The result of a probe that has only a yes or a no to give.
pub(crate) fn unless(done: bool, reason: &str) -> Probed<()> {
    match done {
        true => ControlFlow::Break(()),
        false => ControlFlow::Continue(reason.to_owned()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_wait_ends_with_its_subject_and_the_last_reason() {
        let (limit, pause) = (Duration::from_secs(300), Duration::from_secs(1));
        let never = until("etcd", limit, pause, || async {
            Ok(unless(false, "it has no leader"))
        });
        let ended = tokio::time::timeout(2 * limit, never).await.unwrap();
        assert_eq!(
            ended.unwrap_err().to_string(),
            "waited 5m for etcd: it has no leader"
        );
    }
}
