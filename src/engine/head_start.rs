//! Keeps the other hosts from crowding the first control plane off a shared uplink, registry or
//! hypervisor. None can join before it serves, so theirs is the work that can wait.

use std::time::Duration;

use tokio::sync::{Mutex, MutexGuard, watch};
use tokio::time::timeout;

/// The longest that a host waits. `kubeadm init` takes about as long, so a
/// host with a link of its own loses nothing.
pub const PATIENCE: Duration = Duration::from_secs(15);

/// Which of the other hosts may run their heavy steps.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Traffic {
    /// The first control plane is downloading its programs.
    Closed,
    /// It is pulling images and starting the cluster, which leaves room for one more.
    OneAtATime,
    #[default]
    Open,
}

#[derive(Default)]
pub(crate) struct HeadStart {
    traffic: watch::Sender<Traffic>,
    lane: Mutex<()>,
}

impl HeadStart {
    /// `ahead` is what the steps in the first control plane's plan will open.
    pub fn begin(&self, ahead: &[Traffic]) {
        self.traffic.send_replace(match ahead {
            _ if !ahead.contains(&Traffic::Open) => Traffic::Open,
            _ if ahead.contains(&Traffic::OneAtATime) => Traffic::Closed,
            _ => Traffic::OneAtATime,
        });
    }

    pub fn open(&self, traffic: Traffic) {
        self.traffic.send_modify(|now| *now = traffic.max(*now));
    }

    pub fn is_open(&self) -> bool {
        *self.traffic.borrow() == Traffic::Open
    }

    /// Waits for room, up to `patience`. The next host gets the lane when the guard is dropped.
    pub async fn follow(&self, patience: Duration) -> Option<MutexGuard<'_, ()>> {
        let until = async |least: Traffic| {
            let _ = self.traffic.subscribe().wait_for(|now| *now >= least).await;
        };
        let lane = async {
            until(Traffic::OneAtATime).await;
            self.lane.lock().await
        };
        tokio::select! {
            _ = timeout(patience, until(Traffic::Open)) => None,
            lane = lane => Some(lane),
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[tokio::test]
    async fn the_others_wait_then_go_one_by_one_then_all_go() {
        let start = HeadStart::default();
        let go = || start.follow(PATIENCE).now_or_never();
        start.begin(&[Traffic::OneAtATime, Traffic::Open]);
        assert!(go().is_none());
        assert!(start.follow(Duration::from_millis(1)).await.is_none());

        start.open(Traffic::OneAtATime);
        let first = go().unwrap();
        assert!(first.is_some() && go().is_none());
        drop(first);
        let second = go().unwrap();
        assert!(second.is_some() && go().is_none());

        start.open(Traffic::Open);
        start.open(Traffic::OneAtATime);
        assert!(go().is_some());
    }

    #[test]
    fn nobody_waits_for_a_control_plane_that_will_start_nothing() {
        let start = HeadStart::default();
        start.begin(&[Traffic::OneAtATime]);
        assert!(start.is_open());
    }
}
