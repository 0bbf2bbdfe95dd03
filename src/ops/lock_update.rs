//! `boot lock update`: moves the pinned versions. No host changes until the next `apply`.

use std::collections::BTreeMap;

use semver::Version;

use super::fleet::Fleet;
use super::{Env, resolve};
use crate::config::{Config, Lock};
use crate::error::{Error, Result};
use crate::release;
use crate::release::{Artifact, ReleaseFile, Versions};

/// Each thing that moved, as `(name, from, to)`.
pub async fn update(env: &Env, config: &Config, dry_run: bool) -> Result<Vec<[String; 3]>> {
    let mut cluster = resolve::offline(&env.folder, config)?;
    let Some(before) = cluster.lock.versions.clone() else {
        return Err(Error::usage("boot.lock pins nothing yet").with_hint("`boot apply` writes it"));
    };
    let mut kubernetes = cluster.versions.kubernetes.clone();
    if config.kubernetes.patch.is_none() && config.kubeconfig.is_none() {
        let fleet = Fleet::control_planes_only(env, config).await?;
        let mut planes = fleet.control_planes.iter();
        let Some((machine, found)) =
            planes.find_map(|plane| Some((&plane.machine, plane.found.as_ref().ok()?)))
        else {
            return Err(
                Error::failed("no control plane is there to ask for the newest patch")
                    .with_hint("see `boot status`"),
            );
        };
        let newest = resolve::newest_patch(config, machine, found).await?;
        kubernetes = if config.kubernetes.accepts(&before.kubernetes) {
            newest.max(kubernetes)
        } else {
            newest
        };
    }

    // An older boot has older defaults, and must not move anything back.
    let defaults = Versions::defaults(kubernetes.clone());
    let newer = |artifact: Artifact| defaults.of(artifact).max(before.of(artifact)).clone();
    let mut moved = Lock::default();
    moved.versions = Some(Versions {
        kubernetes: kubernetes.clone(),
        containerd: newer(Artifact::Containerd),
        runc: newer(Artifact::Runc),
        cni_plugins: newer(Artifact::CniPlugins),
        helm: newer(Artifact::Helm),
    });
    cluster.versions = resolve::versions(config, &moved, kubernetes);
    let mut addons_before = std::mem::take(&mut cluster.lock.addons);
    let crio = |version: Version| (ReleaseFile::CRIO.to_owned(), version.to_string());
    addons_before.extend(cluster.lock.crio.clone().map(crio));
    cluster
        .lock
        .crio
        .take_if(|pinned| *pinned < release::crio(pinned.minor));
    resolve::load_addons(&mut cluster, None)?;
    let mut addons = cluster.addon_pins();
    addons.extend(cluster.crio_version().map(crio));

    let named = |versions: &Versions, addons: &BTreeMap<String, String>| {
        let programs = [
            Artifact::Containerd,
            Artifact::Runc,
            Artifact::CniPlugins,
            Artifact::Helm,
        ];
        let mut all = addons.clone();
        all.extend(programs.map(|artifact| {
            (
                artifact.name().to_owned(),
                versions.of(artifact).to_string(),
            )
        }));
        all.insert("kubernetes".to_owned(), versions.kubernetes.to_string());
        all
    };
    let from = named(&before, &addons_before);
    let changes = named(&cluster.versions, &addons)
        .into_iter()
        .filter_map(|(name, to)| {
            let from = from.get(&name).filter(|from| **from != to)?.clone();
            Some([name, from, to])
        });
    if !dry_run {
        Lock::edit(&env.folder, |lock| {
            cluster.pin_versions(lock);
            lock.unpin_images();
            Ok(())
        })?;
    }
    Ok(changes.collect())
}
