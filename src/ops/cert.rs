//! `boot cert status` and `boot cert renew`.

use futures::future::join_all;
use serde::Serialize;
use time::OffsetDateTime;

use super::apply::{Request, maintain};
use super::fleet::Fleet;
use super::keys::Goal;
use super::{Env, node_names, view};
use crate::config::Config;
use crate::engine::Machine;
use crate::error::Result;
use crate::event::Event;
use crate::host::certificates;
use crate::pki::Certificate;
use crate::steps::playbooks;

#[derive(Serialize)]
pub struct Expiry {
    /// `None` for the cluster folder.
    pub host: Option<String>,
    pub file: String,
    pub ca: bool,
    pub expires: String,
    /// Negative once it has expired.
    pub days_left: i64,
}

/// A host that cannot be read is reported as failed, and the others are still listed.
pub async fn status(env: &Env, config: &Config, limit: &[String]) -> Result<Vec<Expiry>> {
    let limit = node_names::limit(env, config, limit).await?;
    let (selected, access) = (config.select(&limit)?, env.access(config, true));
    let fleet = Fleet::survey(env, config, &access, &selected, false).await?;
    let planes = fleet.control_planes.iter().filter(|plane| plane.selected);
    let planes = planes.map(|plane| read(env, &plane.machine, plane.found.clone().map(drop)));
    let workers = fleet.workers.iter().map(|worker| async {
        read(env, &worker.machine, fleet.worker(worker).await.map(drop)).await
    });
    let (planes, workers) = tokio::join!(join_all(planes), join_all(workers));
    fleet.close().await;
    let admin = view::saved_kubeconfig(&env.folder)?.and_then(|own| own.client_certificate());
    let admin = admin.map(|own| expiry(None, "admin.conf".to_owned(), &own));
    let hosts = planes.into_iter().chain(workers).flatten();
    Ok(hosts.chain(admin).collect())
}

async fn read(env: &Env, machine: &Machine, admitted: Result<()>) -> Vec<Expiry> {
    let host = machine.label().to_owned();
    let listed = async {
        admitted?;
        certificates::list(&machine.remote().await?).await
    };
    match listed.await {
        Ok(all) => (all.into_iter())
            .map(|(file, own)| expiry(Some(host.clone()), file, &own))
            .collect(),
        Err(error) => {
            let step = None;
            env.events.emit(Event::HostFailed { host, step, error });
            Vec::new()
        }
    }
}

fn expiry(host: Option<String>, file: String, own: &Certificate) -> Expiry {
    Expiry {
        host,
        file,
        ca: own.is_ca,
        expires: humantime::format_rfc3339_seconds(own.not_after.into()).to_string(),
        days_left: own.days_left(OffsetDateTime::now_utc()),
    }
}

pub async fn renew(env: &Env, config: &Config, request: Request) -> Result<()> {
    maintain(env, config, request, &playbooks::renew()?, Goal::Unchanged).await
}
