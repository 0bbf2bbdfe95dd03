//! Keeps the other hosts from crowding the first control plane off a shared uplink, registry or
//! hypervisor. None can join before it serves, so theirs is the work that can wait.

use std::time::Duration;

use tokio::sync::{Mutex, MutexGuard, watch};
use tokio::time::timeout;

/// The longest that a host waits. `kubeadm init` and its first signed token take longer, so a
/// host with a link of its own loses nothing.
pub const PATIENCE: Duration = Duration::from_secs(15);

/// The steps that move the bytes.
pub const HEAVY: [&str; 4] = [
    "packages.install",
    "cri.install",
    "kubernetes.install",
    "images.pull",
];

/// Which of the other hosts may prepare.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Way {
    /// The founder is downloading its programs.
    Closed,
    /// It is pulling images and starting the cluster, which leaves room for one more.
    OneAtATime,
    #[default]
    Open,
}

#[derive(Default)]
pub struct HeadStart {
    way: watch::Sender<Way>,
    lane: Mutex<()>,
}

/// Dropping it lets every host go on.
pub struct Leading<'a>(&'a HeadStart);

impl HeadStart {
    pub fn lead(&self, steps: &[&str]) -> Leading<'_> {
        self.way.send_replace(match steps {
            _ if !steps.contains(&"kubeadm.init") => Way::Open,
            _ if steps.contains(&"cri.install") => Way::Closed,
            _ => Way::OneAtATime,
        });
        Leading(self)
    }

    pub fn passed(&self, step: &str) {
        let next = match step {
            "cri.install" => Way::OneAtATime,
            "kubeadm.init" => Way::Open,
            _ => return,
        };
        self.way.send_modify(|way| *way = next.max(*way));
    }

    pub fn is_open(&self) -> bool {
        *self.way.borrow() == Way::Open
    }

    /// Waits for room, up to `patience`. The next host gets the lane when the guard is dropped.
    pub async fn follow(&self, patience: Duration) -> Option<MutexGuard<'_, ()>> {
        let until = async |least: Way| {
            let _ = self.way.subscribe().wait_for(|way| *way >= least).await;
        };
        let lane = async {
            until(Way::OneAtATime).await;
            self.lane.lock().await
        };
        tokio::select! {
            _ = timeout(patience, until(Way::Open)) => None,
            lane = lane => Some(lane),
        }
    }
}

impl Drop for Leading<'_> {
    fn drop(&mut self) {
        self.0.way.send_replace(Way::Open);
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[tokio::test]
    async fn the_others_wait_then_take_turns_then_all_go() {
        let start = HeadStart::default();
        let go = || start.follow(PATIENCE).now_or_never();
        let _leading = start.lead(&["cri.install", "kubeadm.init"]);
        assert!(go().is_none());
        assert!(start.follow(Duration::from_millis(1)).await.is_none());

        start.passed("cri.install");
        let first = go().unwrap();
        assert!(first.is_some() && go().is_none());
        drop(first);
        let second = go().unwrap();
        assert!(second.is_some() && go().is_none());

        start.passed("kubeadm.init");
        start.passed("cri.install");
        assert!(go().is_some());
    }

    #[test]
    fn nobody_waits_for_a_founder_that_has_failed_or_will_start_nothing() {
        let start = HeadStart::default();
        drop(start.lead(&["cri.install", "kubeadm.init"]));
        assert!(start.is_open());
        let _leading = start.lead(&["cri.install"]);
        assert!(start.is_open());
    }
}
