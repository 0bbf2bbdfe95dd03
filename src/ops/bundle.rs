//! `boot bundle create`, and the choice of what supplies the hosts in a run.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use time::OffsetDateTime;

use super::request::Request;
use super::{Env, resolve};
use crate::config::{Config, Lock};
use crate::engine::Cluster;
use crate::error::{Error, Result};
use crate::host::Secrets;
use crate::release::{Arch, check_support};
use crate::supply::{self, Bundle, Created, Gatherer, Origins, Supply};

pub async fn create(
    env: &Env,
    config: &Config,
    architectures: &BTreeSet<Arch>,
    path: &Path,
) -> Result<Created> {
    let mut cluster = resolve::offline(&env.folder, config)?;
    if config.follows_server && cluster.lock.versions.is_none() {
        return Err(
            Error::usage("the hosted control plane's version is not known yet")
                .with_hint("set `kubernetes` in cluster.toml"),
        );
    }
    let today = OffsetDateTime::now_utc().date();
    let wanted = cluster.config.kubernetes;
    if let Some(warning) = check_support(wanted, config.allow_untested_version, today)? {
        env.warn(warning, None);
    }
    // Only the registries' passwords are needed, and the files' sources may be out of reach here.
    cluster.config.files.clear();
    resolve::fetch_sources(&mut cluster, false, None, &Secrets::default()).await?;
    if resolve::known_version(&cluster.config, &cluster.lock).is_none() {
        let newest = supply::newest_patch(&cluster.config).await?;
        choose_patch(&mut cluster, newest.patch)?;
    }
    let gatherer = gatherer(env, &cluster, false)?;
    let created = supply::create_with(
        &gatherer,
        &cluster.needs(),
        &|arch| cluster.crio_file(arch),
        architectures,
        path,
    )
    .await?;
    // The pins of a cluster that runs move when it is upgraded, not when that is prepared.
    Lock::edit(&env.folder, |lock| {
        if lock.versions.is_none() {
            cluster.pin_versions(lock);
        }
        Ok(())
    })?;
    Ok(created)
}

/// Gives `cluster` its supply, if it is to have one. A bundle is checked in full.
pub(super) async fn supply(env: &Env, cluster: &mut Cluster, request: &Request) -> Result<()> {
    // A renewal installs nothing, and must not depend on a bundle being at hand.
    if request.renew {
        return Ok(());
    }
    let downloads = &cluster.config.downloads;
    let supply = if let Some(path) = request.bundle.as_ref().or(downloads.bundle.as_ref()) {
        let bundle = Bundle::open(path)?;
        let (config, has) = (&cluster.config, &bundle.contents.kubernetes);
        if resolve::known_version(config, &cluster.lock).is_none() && config.kubernetes.accepts(has)
        {
            choose_patch(cluster, has.patch)?;
        }
        Supply::from_bundle_with(
            bundle,
            &cluster.needs(),
            &|arch| cluster.crio_file(arch),
            &cluster.lock,
        )
        .await?
    } else if downloads.push {
        let gatherer = gatherer(env, cluster, request.dry_run)?;
        Supply::from_cache(gatherer, &cluster.needs()).await?
    } else {
        return Ok(());
    };
    supply.complete(&mut cluster.addons);
    cluster.needs().images_for(false, &[])?;
    cluster.supply = Some(Arc::new(supply));
    Ok(())
}

/// As if `cluster.toml` named it, so that nothing asks upstream for another.
fn choose_patch(cluster: &mut Cluster, patch: u64) -> Result<()> {
    cluster.config.kubernetes.patch = Some(patch);
    cluster.versions.kubernetes.patch = patch;
    resolve::load_addons(cluster, None)
}

fn gatherer(env: &Env, cluster: &Cluster, dry_run: bool) -> Result<Gatherer> {
    let origins = Origins {
        config: &cluster.config,
        passwords: &cluster.registry_passwords,
        cas: &cluster.registry_cas,
    };
    Gatherer::new(&origins, &env.folder, dry_run, &env.events)
}
