//! Boot has no CA key for a hosted cluster, so its kubelets ask the cluster for their serving
//! certificates, and someone must approve that.

use std::time::{Duration, Instant};

use k8s_openapi::api::certificates::v1::CertificateSigningRequest;
use serde_json::json;

use super::request::{REQUESTS, is_from, objection, pending_requests};
use crate::engine::{BuiltinTask, Context, Resource, Session};
use crate::error::{Error, Result};
use crate::event::Change;
use crate::host::Script;
use crate::kube::Kube;

const CERTIFICATE: &str = "/var/lib/kubelet/pki/kubelet-server-current.pem";
const LIMIT: Duration = Duration::from_secs(120);

pub fn declare(context: &Context) -> Result<Vec<Resource>> {
    let Some(hosted) = &context.view.hosted else {
        return Ok(Vec::new());
    };
    let settings = [&context.host.kubelet, &context.config.kubelet];
    let said = settings
        .iter()
        .find_map(|own| own.get("serverTLSBootstrap"));
    let renewing = (hosted.requests.iter()).any(|r| objection(&r.spec, context.node).is_none());
    let served = context.facts.is_member() && context.facts.exists(CERTIFICATE);
    let needed = said != Some(&json!(false)) && (renewing || !served);
    Ok(needed
        .then(|| Resource::task(Approve))
        .into_iter()
        .collect())
}

struct Approve;

impl BuiltinTask for Approve {
    fn changes(&self) -> Vec<Change> {
        vec![Change::new(
            "approve the kubelet's request for a serving certificate",
        )]
    }

    fn only_waits(&self) -> bool {
        true
    }

    async fn run(&self, session: &Session<'_>) -> Result<()> {
        let (kube, node, began) = (session.run.api.kube().await?, session.node, Instant::now());
        let report = &session.remote.report;
        report.activity("waiting for the kubelet's certificate");
        let arrival = Script::line(format!(
            "for _ in 1 2 3 4 5 6 7 8; do [ ! -e {CERTIFICATE} ] || exec echo yes; sleep 0.25; done"
        ));
        loop {
            let mut problems = Vec::new();
            let mut settled = true;
            let requests = pending_requests(&kube).await?;
            for request in requests.iter().filter(|r| is_from(&r.spec, node)) {
                let name = request.metadata.name.as_deref().unwrap_or_default();
                match objection(&request.spec, node) {
                    Some(why) => problems.push(format!("boot did not approve {name}: {why}")),
                    None => settled &= approve(&kube, name, request).await?,
                }
            }
            if !session.remote.read(&arrival).await?.is_empty() && settled {
                problems
                    .into_iter()
                    .for_each(|text| report.warn(text, None));
                return Ok(());
            }
            if began.elapsed() > LIMIT {
                let error = Error::failed(format!(
                    "the kubelet got no serving certificate within {} seconds",
                    LIMIT.as_secs()
                ));
                problems.extend(session.remote.last_errors().await);
                return Err(problems.into_iter().fold(error, Error::because).with_hint(
                    "see `kubectl get csr`: approve a request that you trust, and check that the controller manager signs them",
                ));
            }
        }
    }
}

/// False if the request has changed. Sending it back whole approves only the version that was checked.
async fn approve(kube: &Kube, name: &str, request: &CertificateSigningRequest) -> Result<bool> {
    let mut approved = json!(request);
    approved["status"] = json!({ "conditions": [{
        "type": "Approved",
        "status": "True",
        "reason": "BootApproved",
        "message": "boot checked it against the host",
    }]});
    let path = format!("{REQUESTS}/{name}/approval");
    let replaced = kube.replace(&path, &approved).await;
    replaced.map_err(|error| error.within(format!("cannot approve the request {name}")))
}
