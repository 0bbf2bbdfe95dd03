//! Lets the first control plane have a shared uplink, mirror and registry to itself.
//!
//! No other host can join before it serves, so theirs are the downloads that can wait.

use std::collections::BTreeSet;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, timeout};

/// All that one host waits in a run. `kubeadm init` and its first signed token take longer, so a
/// host with a link of its own loses nothing.
pub const PATIENCE: Duration = Duration::from_secs(15);

/// The steps that move the bytes.
const STEPS: [&str; 3] = ["cri.install", "kubernetes.install", "images.pull"];

/// Those of [`STEPS`] that the founder has yet to finish.
#[derive(Default)]
pub struct HeadStart(watch::Sender<BTreeSet<&'static str>>);

/// Dropping it lets every host go on.
pub struct Leading<'a>(&'a HeadStart);

impl HeadStart {
    pub fn lead<'s>(&self, steps: impl Iterator<Item = &'s str>) -> Leading<'_> {
        let known = steps.filter_map(|step| STEPS.into_iter().find(|own| *own == step));
        self.0.send_replace(known.collect());
        Leading(self)
    }

    pub fn passed(&self, step: &str) {
        self.0.send_if_modified(|ahead| ahead.remove(step));
    }

    pub fn is_ahead(&self, step: &str) -> bool {
        self.0.borrow().contains(step)
    }

    /// Waits until the founder is past `step`, and returns what is left of `patience`.
    pub async fn follow(&self, step: &str, patience: Duration) -> Duration {
        let (began, mut ahead) = (Instant::now(), self.0.subscribe());
        let _ = timeout(patience, ahead.wait_for(|ahead| !ahead.contains(step))).await;
        patience.saturating_sub(began.elapsed())
    }
}

impl Drop for Leading<'_> {
    fn drop(&mut self) {
        self.0.0.send_replace(BTreeSet::new());
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[tokio::test]
    async fn hosts_wait_only_for_downloads_that_the_founder_still_has_ahead() {
        let start = HeadStart::default();
        let waits = |step| start.follow(step, PATIENCE).now_or_never().is_none();
        assert!(!waits("images.pull"));

        let leading = start.lead(["packages.install", "cri.install", "images.pull"].into_iter());
        assert!(waits("cri.install") && waits("images.pull"));
        assert!(!waits("packages.install") && !waits("kubernetes.install"));
        start.passed("cri.install");
        assert!(!waits("cri.install") && waits("images.pull"));

        let brief = Duration::from_millis(1);
        assert_eq!(start.follow("images.pull", brief).await, Duration::ZERO);
        drop(leading);
        assert!(!waits("images.pull"));
    }
}
