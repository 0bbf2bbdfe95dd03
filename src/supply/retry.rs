//! When the workstation asks a server again, and when it gives up.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use crate::error::{Error, Kind, Result};
use crate::local::held;

const PAUSES_MS: [u64; 3] = [250, 1000, 3000];
/// A longer `Retry-After` means a used-up quota, which the user should hear of at once.
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

/// A failed request. Asking again may help if its error is of the kind `Link`.
#[derive(Debug)]
pub(crate) struct Setback {
    pub error: Error,
    pub retry_after: Option<Duration>,
}

impl From<Error> for Setback {
    fn from(error: Error) -> Self {
        Self {
            error,
            retry_after: None,
        }
    }
}

#[derive(Default)]
pub(crate) struct Retries {
    used: usize,
}

impl Retries {
    /// How long to wait before the next try, or the error to give up with.
    pub fn pause(&mut self, setback: Setback) -> Result<Duration> {
        let Setback { error, retry_after } = setback;
        let Some(&least) = PAUSES_MS
            .get(self.used)
            .filter(|_| error.kind == Kind::Link)
        else {
            return Err(error);
        };
        self.used += 1;
        let asked: Duration = retry_after.unwrap_or_default();
        if asked > LONGEST_PAUSE {
            let asked = humantime::format_duration(Duration::from_secs(asked.as_secs()));
            return Err(error
                .because(format!("it asks for a wait of {asked}"))
                .with_hint("run the same command again then, or use a mirror"));
        }
        Ok(asked.max(Duration::from_millis(least)))
    }
}

pub(crate) async fn patiently<T, F: Future<Output = Result<T, Setback>>>(
    request: impl Fn() -> F,
) -> Result<T> {
    let mut retries: Retries = Retries::default();
    loop {
        match request().await {
            Ok(answer) => return Ok(answer),
            Err(setback) => tokio::time::sleep(retries.pause(setback)?).await,
        }
    }
}

/// Hosts queue for the same item. Those in the queue when it fails share that failure, or each
/// would sit through every pause again.
#[derive(Default)]
pub(crate) struct Failures(Mutex<BTreeMap<String, (Instant, Error)>>);

impl Failures {
    /// Runs `work`, unless the same `item` has failed since the caller `queued`.
    pub async fn share<T>(
        &self,
        item: &str,
        queued: Instant,
        work: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let last: Option<(Instant, Error)> = held(&self.0).get(item).cloned();
        if let Some((_, error)) = last.filter(|(failed, _)| *failed > queued) {
            return Err(error);
        }
        work.await.inspect_err(|error| {
            held(&self.0).insert(item.to_owned(), (Instant::now(), error.clone()));
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn busy(seconds: Option<u64>) -> Setback {
        Setback {
            error: Error::link("busy"),
            retry_after: seconds.map(Duration::from_secs),
        }
    }

    #[test]
    fn a_pause_is_as_long_as_the_server_asks_within_bounds() {
        let mut retries: Retries = Retries::default();
        assert_eq!(retries.pause(busy(None)), Ok(Duration::from_millis(250)));
        assert_eq!(retries.pause(busy(Some(60))), Ok(Duration::from_secs(60)));
        assert_eq!(retries.pause(busy(Some(0))), Ok(Duration::from_secs(3)));
        assert!(retries.pause(busy(None)).is_err());
        let error: Error = Retries::default().pause(busy(Some(7200))).unwrap_err();
        assert_eq!(error.to_string(), "busy: it asks for a wait of 2h");
        assert!(
            Retries::default()
                .pause(Error::failed("gone").into())
                .is_err()
        );
    }

    #[tokio::test]
    async fn only_those_in_the_queue_share_a_failure() {
        let failures: Failures = Failures::default();
        let early: Instant = Instant::now() - Duration::from_secs(1);
        let failed: Result<u8> = failures
            .share("a", early, async { Err(Error::link("busy")) })
            .await;
        assert_eq!(failures.share("a", early, async { Ok(1) }).await, failed);
        assert_eq!(failures.share("b", early, async { Ok(1) }).await, Ok(1));
        assert_eq!(
            failures.share("a", Instant::now(), async { Ok(1) }).await,
            Ok(1)
        );
    }
}
