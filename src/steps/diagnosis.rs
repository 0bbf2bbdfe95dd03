//! Gives a wait that has run out the words of those that know why.

use crate::engine::Session;
use crate::error::{Error, Kind, Result};

/// Awaits `wait`. Its failure quotes the events of the node's stuck pods, and the last errors of
/// its kubelet and runtime.
pub(super) async fn explained<T>(
    session: &Session<'_>,
    wait: impl Future<Output = Result<T>>,
) -> Result<T> {
    let error = match wait.await {
        Err(error) if error.kind == Kind::Failed => error,
        other => return other,
    };
    let mut causes = Vec::new();
    if session.run.api.is_up()
        && let Ok(kube) = session.run.api.kube().await
    {
        let node = &session.node.name;
        let pods = format!("/api/v1/pods?fieldSelector=spec.nodeName%3D{node}");
        causes = kube.pod_warnings(&pods).await;
    }
    causes.extend(session.remote.last_errors().await);
    causes.retain(|cause| !error.causes.contains(cause));
    Err(causes.into_iter().fold(error, Error::because))
}
