//! Gives a wait that has run out the words of those that know why.

use time::OffsetDateTime;

use crate::engine::Session;
use crate::error::{Error, Kind, Result};
use crate::host::health::{Health, checks, order};

/// Awaits `wait`. Its failure names what `boot diagnose` would find on the host, and quotes the
/// events of the node's stuck pods and the last errors of its kubelet and runtime.
pub(super) async fn explained<T>(
    session: &Session<'_>,
    wait: impl Future<Output = Result<T>>,
) -> Result<T> {
    let error = match wait.await {
        Err(error) if error.kind == Kind::Failed => error,
        other => return other,
    };
    let mut causes = problems(session).await.unwrap_or_default();
    if session.run.api.is_up()
        && let Ok(kube) = session.run.api.kube().await
    {
        let node = &session.node.name;
        let pods = format!("/api/v1/pods?fieldSelector=spec.nodeName%3D{node}");
        causes.extend(kube.pod_warnings(&pods).await);
    }
    causes.extend(session.remote.last_errors().await);
    causes.retain(|cause| !error.causes.contains(cause));
    Err(causes.into_iter().fold(error, Error::because))
}

async fn problems(session: &Session<'_>) -> Result<Vec<String>> {
    let health = Health::read(&session.remote, session.run.cluster.config.etcd_data()).await?;
    let mut found = checks::all(
        &session.remote.facts().await?,
        &health,
        OffsetDateTime::now_utc(),
    );
    order(&mut found);
    let problems = found.iter().filter(|own| own.is_problem());
    Ok(problems.map(|own| format!("{own}; {}", own.fix)).collect())
}
