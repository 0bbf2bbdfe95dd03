//! Runs against a control plane that boot cannot log in to, and knows only by a kubeconfig.

mod settings;

use std::sync::Arc;

use semver::Version;

use super::fleet::Fleet;
use super::hosted_plane::{Plane, identify};
use super::request::Request;
use super::{Env, resolve, view};
use crate::addons;
use crate::config::{Config, Lock};
use crate::engine::{self, Cluster, Run};
use crate::error::Result;
use crate::kube::Kube;
use crate::pki::Store;
use crate::steps::kubeadm::objects;
use crate::steps::pending_requests;

pub struct Hosted {
    /// The folder's, completed with what the cluster says of itself.
    pub config: Config,
    plane: Plane,
}

/// Reads the control plane, if `config` names one, and refuses another cluster's.
pub async fn connect(env: &Env, config: &Config) -> Result<Option<Hosted>> {
    let Some(kubeconfig) = &config.kubeconfig else {
        return Ok(None);
    };
    let plane = env.unless_interrupted(Plane::read(kubeconfig)).await?;
    let lock = Lock::load(&env.folder)?;
    identify(
        kubeconfig,
        &plane.ca,
        &lock,
        &Store::load(&env.folder.pki())?,
    )?;
    let config = settings::complete(config, &lock, &plane)?;
    Ok(Some(Hosted { config, plane }))
}

impl Hosted {
    /// Everything between the look at the hosts and their plans. It changes nothing.
    pub(super) async fn prepare(
        &self,
        env: &Env,
        mut cluster: Cluster,
        fleet: &Fleet,
        request: &Request,
        with_addons: bool,
        wanted: resolve::Wanted<'_>,
    ) -> Result<Run> {
        let (config, plane) = (&self.config, &self.plane);
        let api = view::api(config, fleet);
        let kube = api.kube().await?;
        let (mut view, hosted, peers) = tokio::try_join!(
            view::look(env, config, fleet, &api, request.dry_run),
            self.look(&kube),
            async { Ok(fleet.gather().await) },
        )?;
        view.pki.insert("ca.crt", plane.ca.clone());
        (view.hosted, view.peers) = (Some(hosted), peers);

        // Runs that begin together must agree on it, and have only the CA in common.
        let from_ca = view.pki.ca().map(|ca| ca.key_sha256[..16].to_owned());
        let pinned = fleet.lock.cluster.as_ref().map(|pin| pin.id.clone());
        cluster.id = pinned.or(from_ca).unwrap_or(cluster.id);
        cluster.lock = fleet.lock.clone();
        if cluster.config.kubernetes.patch.is_none()
            && let Some(version) = newest_patch(config, fleet).await?
        {
            cluster.versions.kubernetes = version;
        }
        resolve::load_addons(&mut cluster, None)?;
        resolve::fetch_chosen(
            &mut cluster,
            true,
            Some(&kube),
            &fleet.access.secrets,
            wanted,
        )
        .await?;
        // A folder that says nothing of add-ons must not prune any either.
        let has_addons = !cluster.addons.is_empty() || !config.addons.is_empty();
        if has_addons && with_addons {
            let plan = addons::plan(&kube, config, &cluster.addons).await?;
            view.addons = Some(Arc::new(plan));
        }
        Ok(Run::new(
            cluster,
            view,
            api,
            request.parallel,
            &env.interrupt,
        ))
    }

    async fn look(&self, kube: &Kube) -> Result<engine::Hosted> {
        let names = objects::names(&self.plane.version)?;
        let (objects, requests, dns_pods) = tokio::try_join!(
            kube.find(&names),
            pending_requests(kube),
            kube.list("pods", Some("kube-system"), "k8s-app=kube-dns"),
        )?;
        let dns_address = self.plane.dns_address();
        Ok(engine::Hosted {
            version: self.plane.version.clone(),
            dns_address,
            has_dns: dns_address.is_some() && dns_pods.iter().next().is_some(),
            objects: Arc::new(objects),
            requests,
        })
    }
}

/// Asks through the first worker that answers.
async fn newest_patch(config: &Config, fleet: &Fleet) -> Result<Option<Version>> {
    for worker in &fleet.workers {
        if let Ok(found) = fleet.worker(worker).await {
            let newest = resolve::newest_patch(config, &worker.machine, &found).await;
            return newest.map(Some);
        }
    }
    Ok(None)
}
