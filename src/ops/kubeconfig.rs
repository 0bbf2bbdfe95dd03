//! `boot kubeconfig`.

use super::fleet::Fleet;
use super::{Env, resolve};
use crate::config::{Config, Lock};
use crate::error::{Error, Result};
use crate::local::{self, MIB};
use crate::pki::{Certificate, Kubeconfig};
use crate::steps::fetch_admin_conf;

/// The folder's `admin.conf` or, without one of the present CA, a control plane's. Nothing is written.
pub async fn admin(env: &Env, config: &Config) -> Result<String> {
    let saved = config.kubeconfig.clone().unwrap_or(env.folder.admin_conf());
    let former = Lock::load(&env.folder)?.former_cas;
    let is_stale = |text: &String| {
        let ca = Kubeconfig::parse(text)
            .ok()
            .and_then(|own| Certificate::parse(&own.ca()?).ok());
        ca.is_some_and(|ca| former.contains(&ca.key_sha256))
    };
    if let Some(text) = local::read_text(&saved, MIB)?.filter(|text| !is_stale(text)) {
        return Ok(text);
    }
    let cluster = resolve::offline(&env.folder, config)?;
    let fleet = Fleet::control_planes_only(env, config).await?;
    let Some((plane, _)) = fleet.members().first().copied() else {
        let causes = fleet.control_planes.iter().filter_map(|plane| {
            Some(format!(
                "{}: {}",
                plane.machine.label(),
                plane.found.as_ref().err()?
            ))
        });
        let error =
            Error::failed("the folder has no admin.conf, and no control plane has one to give");
        return Err(causes
            .fold(error, Error::because)
            .with_hint("start the cluster with `boot apply`"));
    };
    Ok(fetch_admin_conf(&cluster, &plane.machine.remote().await?)
        .await?
        .to_yaml())
}
