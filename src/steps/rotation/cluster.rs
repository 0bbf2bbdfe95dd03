//! The parts of a rotation that go through the API: ConfigMaps, add-ons and pods.

use std::collections::BTreeSet;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep_until};

use crate::engine::Session;
use crate::error::{Error, Result};
use crate::host::{PKI_FOLDER, Remote, Script};
use crate::kube::{Kube, Ref, items, text};
use crate::pki::{Pass, Rotation};
use crate::steps::api;
use crate::template::{from_yaml, to_yaml};
use crate::{addons, wait};

const ROLLOUT_LIMIT: Duration = Duration::from_secs(10 * 60);
/// Clients read their token's file again once a minute.
const TOKEN_REREAD: Duration = Duration::from_secs(75);
const ANNOTATION: &str = "boot/rotation";

/// Makes the cluster's ConfigMaps name the CAs that the control plane `remote` trusts.
pub(crate) async fn publish_cas(kube: &Kube, remote: &Remote) -> Result<()> {
    let read = async |name: &str| {
        remote
            .read(&Script::line(format!("cat {PKI_FOLDER}/{name}")))
            .await
    };
    let (ca, front_proxy) = (read("ca.crt").await?, read("front-proxy-ca.crt").await?);
    let config_map = |namespace: &str, name: &str| Ref {
        api_version: "v1".to_owned(),
        kind: "ConfigMap".to_owned(),
        namespace: namespace.to_owned(),
        name: name.to_owned(),
    };
    let info = kube
        .get::<Value>("/api/v1/namespaces/kube-public/configmaps/cluster-info")
        .await?;
    let mut kubeconfig = from_yaml(
        "cluster-info",
        text(&info.unwrap_or_default(), "/data/kubeconfig"),
    )?;
    if let Some(cluster) = kubeconfig
        .first_mut()
        .and_then(|own| own.pointer_mut("/clusters/0/cluster"))
    {
        cluster["certificate-authority-data"] = STANDARD.encode(&ca).into();
        let patch = json!({ "data": { "kubeconfig": to_yaml(&kubeconfig) } });
        kube.patch(&config_map("kube-public", "cluster-info"), &patch)
            .await?;
    }
    // The API servers only ever add to these, and aggregated servers would go on accepting the old CA.
    let patch =
        json!({ "data": { "client-ca-file": ca, "requestheader-client-ca-file": front_proxy } });
    kube.patch(
        &config_map("kube-system", "extension-apiserver-authentication"),
        &patch,
    )
    .await
}

pub(super) async fn publish(session: &Session<'_>, rotation: &Rotation, pass: Pass) -> Result<()> {
    let (kube, cluster) = (api::reach(session).await?, &session.run.cluster);
    publish_cas(&kube, &session.remote).await?;
    if let Some(ca) = rotation.public(Rotation::CLUSTER, pass) {
        let probe = || async {
            let root = kube
                .get::<Value>("/api/v1/namespaces/kube-system/configmaps/kube-root-ca.crt")
                .await?;
            // The order of the two changes once the new one signs.
            let root = root.unwrap_or_default();
            let has_it = ca
                .split("-----")
                .all(|part| text(&root, "/data/ca.crt").contains(part.trim()));
            Ok(wait::unless(
                has_it,
                "the controller manager has not updated kube-root-ca.crt",
            ))
        };
        let published = wait::until(
            "pods to be given the new CA",
            ROLLOUT_LIMIT,
            Duration::from_secs(2),
            probe,
        );
        session.run.unless_stopped(published).await?;
    }
    let Some(kubelet_ca) = rotation.public(Rotation::KUBELET, pass) else {
        return Ok(());
    };
    let (with, without) = (
        cluster.addons_with(Some(&kubelet_ca))?,
        cluster.addons_with(Some("none"))?,
    );
    let holding = with
        .iter()
        .zip(&without)
        .filter(|(with, without)| with.render_files() != without.render_files());
    let holding = Vec::from_iter(holding.map(|(addon, _)| addon.name.as_str()));
    if !holding.is_empty() {
        let mut plan = addons::plan(&kube, &cluster.config, &with).await?;
        plan.keep_only(&holding);

        addons::apply(&kube, &plan, &session.remote.report).await?;
    }
    Ok(())
}

/// The rotation's id, with a suffix if the workload was unhealthy before boot restarted it.
fn restart_annotation(workload: &Value, id: &str) -> String {
    match workload["spec"]["template"]["metadata"]["annotations"][ANNOTATION].as_str() {
        Some(present) if present.trim_end_matches("-unhealthy") == id => present.to_owned(),
        _ if addons::has_rolled_out(workload) => id.to_owned(),
        _ => format!("{id}-unhealthy"),
    }
}

/// Most programs read the cluster's CA only when they start. boot restarts those that the cluster
/// itself depends on, and leaves the user's to the user.
pub(super) async fn restart_pods(session: &Session<'_>, rotation: &Rotation) -> Result<()> {
    let (kube, report, began) = (
        api::reach(session).await?,
        &session.remote.report,
        Instant::now(),
    );
    let mut namespaces = BTreeSet::from(["kube-system".to_owned()]);
    let services = kube
        .get::<Value>("/apis/apiregistration.k8s.io/v1/apiservices")
        .await?
        .unwrap_or_default();
    namespaces.extend(
        items(&services, "/items")
            .iter()
            .map(|own| text(own, "/spec/service/namespace").to_owned()),
    );
    // A pod network runs on the hosts' network, at a priority that is kept for such pods.
    let sets = kube.list("daemonsets", None, "").await?;
    let is_critical = |set: &&Value| {
        let pod = &set["spec"]["template"]["spec"];
        pod["hostNetwork"] == true && pod["priorityClassName"] == "system-node-critical"
    };
    let deployments = kube.list("deployments", None, "").await?;
    let is_own = |workload: &&Value| {
        namespaces.contains(text(workload, "/metadata/namespace")) || is_critical(workload)
    };
    let is_needed =
        rotation.replaces(Rotation::CLUSTER) || rotation.replaces(Rotation::SERVICE_ACCOUNT);
    for workload in sets
        .iter()
        .chain(deployments.iter())
        .filter(is_own)
        .filter(|_| is_needed)
    {
        let id = Ref::of(workload);
        report.activity(format!("restarting {id}"));
        // The same value restarts nothing, so a resumed run goes on where the last one ended.
        let value = restart_annotation(workload, &rotation.id);
        let patch = json!({ "spec": { "template": { "metadata": { "annotations": { ANNOTATION: value } } } } });
        kube.patch(&id, &patch).await?;
        let probe = || async {
            let now = kube.find(std::slice::from_ref(&id)).await?;
            Ok(wait::unless(
                now.iter().all(addons::has_rolled_out),
                "not all of its pods are ready",
            ))
        };
        if value != rotation.id {
            report.warn(
                format!("{id} was not healthy, so boot does not wait for it"),
                None,
            );
            continue;
        }
        let subject = format!("{id} to restart");
        let waited = wait::until(&subject, ROLLOUT_LIMIT, Duration::from_secs(2), probe);
        let hint = "mend or delete it, then run the same command again";
        session
            .run
            .unless_stopped(waited)
            .await
            .map_err(|error: Error| error.or_hint(hint))?;
    }
    if rotation.replaces(Rotation::SERVICE_ACCOUNT) {
        report.activity("waiting for pods to read their new tokens");
        let pause = async {
            sleep_until(began + TOKEN_REREAD).await;
            Ok(())
        };
        session.run.unless_stopped(pause).await?;
    }
    if rotation.replaces(Rotation::CLUSTER) {
        report.warn(
            "other pods that use the API trust the old CA until they restart, and keep working meanwhile",
            Some("restart them soon, and before you add a control plane".to_owned()),
        );
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_resumed_run_waits_only_for_a_workload_that_was_healthy_at_first() {
        let unhealthy = |annotation: &str| {
            let template = json!({ "metadata": { "annotations": { ANNOTATION: annotation } } });
            let spec = json!({ "replicas": 1, "template": template });
            let workload = json!({ "kind": "Deployment", "spec": spec, "status": {} });
            restart_annotation(&workload, "7")
        };
        assert_eq!(unhealthy("6"), "7-unhealthy");
        assert_eq!(unhealthy("7-unhealthy"), "7-unhealthy");
        assert_eq!(unhealthy("7"), "7");
    }
}
