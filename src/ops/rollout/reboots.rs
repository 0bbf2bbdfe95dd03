//! Keeps kured from rebooting nodes while boot disrupts one.

use std::time::Duration;

use tokio::time::sleep;

use super::Rollout;
use crate::error::Result;

/// How long kured stays paused after boot is killed.
const LIFETIME: Duration = Duration::from_secs(30 * 60);
const RENEWAL: Duration = Duration::from_secs(5 * 60);

impl Rollout<'_> {
    pub(super) async fn without_reboots(
        &self,
        work: impl Future<Output = Result<()>>,
    ) -> Result<()> {
        let api = &self.run.api;
        let hold = async || api.kube().await?.hold_reboots(LIFETIME).await;
        // Without the API kured cannot reboot a node, and finishing the upgrade may bring it back.
        if !api.is_up() || !hold().await? {
            return work.await;
        }
        self.env.notice("paused kured".to_owned());
        let renew = async {
            loop {
                sleep(RENEWAL).await;
                // The API pauses during an upgrade, and the lock outlasts several tries.
                let _ = hold().await;
            }
        };
        let ended = tokio::select! {
            ended = work => ended,
            never = renew => never,
        };
        match async { api.kube().await?.release_reboots().await }.await {
            Ok(()) => self.env.notice("resumed kured".to_owned()),
            Err(error) => self.env.warn(
                format!("cannot resume kured: {error}"),
                Some("it resumes by itself within 30 minutes".to_owned()),
            ),
        }
        ended
    }
}
