//! `boot addon list`.

use std::collections::BTreeSet;

use serde::Serialize;

use super::fleet::Fleet;
use super::{Env, resolve, view};
use crate::addons::{self, Inputs};
use crate::config::Config;
use crate::error::Result;

#[derive(Serialize)]
pub struct Row {
    pub name: String,
    pub wanted: bool,
    pub wanted_version: Option<String>,
    /// `None` when there is no API to ask.
    pub applied: Option<bool>,
    pub applied_version: Option<String>,
}

pub async fn list(env: &Env, config: &Config) -> Result<Vec<Row>> {
    let cluster = resolve::offline(&env.folder, config)?;
    let available = addons::available(&Inputs {
        folder: &cluster.folder,
        config,
        cluster: &cluster.values(),
        pinned: &cluster.lock.addons,
        kubelet_ca: None,
    })?;
    let fleet = Fleet::control_planes_only(env, config).await?;
    let api = view::api(config, &fleet);
    let applied = if api.is_up() {
        Some(addons::applied(&api.kube().await?).await?)
    } else {
        None
    };
    fleet.close().await;

    let recorded = applied.iter().flatten().map(|addon| addon.name.clone());
    let names: BTreeSet<String> = available
        .into_iter()
        .map(|(name, _)| name)
        .chain(recorded)
        .collect();
    let row = |name: String| {
        let wanted = cluster.addons.iter().find(|addon| addon.name == name);
        let present = applied.iter().flatten().find(|addon| addon.name == name);
        Row {
            wanted: wanted.is_some(),
            wanted_version: wanted.and_then(|addon| addon.version.clone()),
            applied: applied.as_ref().map(|_| present.is_some()),
            applied_version: present.and_then(|addon| addon.version.clone()),
            name,
        }
    };
    Ok(names.into_iter().map(row).collect())
}
