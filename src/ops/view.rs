//! Looks at the cluster as a whole: its API, its Nodes and its keys.

use std::sync::Arc;

use time::OffsetDateTime;

use super::Env;
use super::fleet::Fleet;
use crate::config::{Config, Folder, Policy};
use crate::engine::{Api, Cluster, View, proxy_env};
use crate::error::{Error, Result};
use crate::host::read_pki;
use crate::kube::Kube;
use crate::local::{self, MIB};
use crate::pki::{Authority, Certificate, Kubeconfig, SHARED, Store, ensure_kubelet_ca};

/// The control planes that serve, a selected one first.
pub fn api(config: &Config, fleet: &Fleet) -> Api {
    let api = Api::default();
    if let Some(kubeconfig) = &config.kubeconfig {
        api.use_hosted(Kube::local(kubeconfig));
    }
    for (plane, found) in fleet
        .members()
        .into_iter()
        .filter(|(_, found)| found.facts.api_ready)
    {
        api.add(
            &plane.machine,
            Cluster::api_url(config, found.node.address),
            proxy_env(config, &found.facts),
        );
    }
    api
}

pub fn saved_kubeconfig(folder: &Folder) -> Result<Option<Kubeconfig>> {
    let text = local::read_text(&folder.admin_conf(), MIB)?;
    let parsed = text.as_deref().map(Kubeconfig::parse).transpose();
    parsed.map_err(|error| {
        error
            .within("cannot read admin.conf")
            .with_hint("delete it; boot fetches it again")
    })
}

pub async fn look(
    env: &Env,
    config: &Config,
    fleet: &Fleet,
    api: &Api,
    read_only: bool,
) -> Result<View> {
    let nodes = async {
        if !api.is_up() {
            return Ok(None);
        }
        Ok(Some(Arc::new(api.nodes_by_name().await?)))
    };
    let (nodes, pki) = tokio::try_join!(nodes, pki(env, config, fleet, read_only))?;
    let mut admin = saved_kubeconfig(&env.folder)?;
    let admin_ca = admin.as_ref().and_then(Kubeconfig::ca).unwrap_or_default();
    if let Some((theirs, own)) = Certificate::parse(&admin_ca).ok().zip(pki.ca()) {
        let members = fleet.members();
        let mut former = members
            .iter()
            .flat_map(|(_, found)| found.facts.former_cas())
            .peekable();
        let has_rotated =
            former.peek().is_some() && !members.iter().any(|(_, found)| found.facts.is_rotating());
        if former.any(|ca| ca == theirs.key_sha256)
            || fleet.lock.former_cas.contains(&theirs.key_sha256)
        {
            // Early in a rotation the cluster itself still has that CA.
            admin.take_if(|_| theirs.key_sha256 != own.key_sha256);
        } else if theirs.key_sha256 != own.key_sha256 {
            return Err(Error::usage("admin.conf is another cluster's")
                .with_hint("move it away; boot then fetches this cluster's"));
        }
        // One from the middle of a rotation still trusts the old CA.
        admin.take_if(|_| {
            has_rotated && Some(admin_ca.trim_ascii()) != pki.get("ca.crt").map(<[u8]>::trim_ascii)
        });
    }
    // With balancers, boot names a control plane's own address. Any other is from before the move.
    if Policy::load(&env.folder)?.has_balancer {
        admin.take_if(|saved| !saved.has_tls_server_name());
    }
    Ok(View {
        now: OffsetDateTime::now_utc(),
        pki,
        saved_pki: Store::load(&env.folder.pki())?,
        saved_admin: admin.and_then(|admin| admin.client_certificate()),
        nodes,
        addons: None,
        peers: Vec::new(),
        hosted: None,
    })
}

/// The members' keys, completed from the folder. A missing kubelet CA is made.
async fn pki(env: &Env, config: &Config, fleet: &Fleet, read_only: bool) -> Result<Store> {
    let (members, mut pki) = (fleet.members(), Store::default());
    let saved = fleet.restored_pki.as_ref().unwrap_or(&fleet.saved_pki);
    if members.is_empty() {
        saved.validate(OffsetDateTime::now_utc())?;
    }
    let is_rotating = members.iter().any(|(_, found)| found.facts.is_rotating());
    for (plane, found) in &members {
        let needed =
            |name: &&str| found.facts.kubelet_ca.is_some() || !name.starts_with("kubelet-ca");
        if SHARED
            .into_iter()
            .filter(needed)
            .any(|name| pki.get(name).is_none())
        {
            pki.fill_from(&read_pki(&plane.machine.remote().await?).await?);
        }
        let own = pki
            .get("kubelet-ca.crt")
            .map(Certificate::parse)
            .transpose()?;
        let both = own
            .zip(found.facts.kubelet_ca.as_ref())
            .filter(|_| !is_rotating);
        if both.is_some_and(|(own, theirs)| own.key_sha256 != theirs.key_sha256) {
            let label = plane.machine.label();
            return Err(Error::usage(format!(
                "{label} has another kubelet CA than the other control planes"
            ))
            .with_hint("delete /etc/kubernetes/pki/kubelet-ca.* on the one that is wrong"));
        }
    }
    pki.fill_from(saved);
    if config.kubelet_ca && pki.get("kubelet-ca.crt").is_none() {
        let pair = if read_only || !Policy::load(&env.folder)?.keys.is_plain() {
            Authority::generate("kubelet-ca")?
        } else {
            env.folder.ensure_gitignore()?;
            ensure_kubelet_ca(&env.folder.pki())?
        };
        pki.insert("kubelet-ca.crt", pair.cert.into_bytes());
        pki.insert("kubelet-ca.key", pair.key.into_bytes());
    }
    Ok(pki)
}
