//! `node bootstrap` and `node join`: list the host, then apply to it alone.

use std::path::Path;

use super::Env;
use super::apply::{Request, apply};
use super::membership::no_cluster_yet;
use crate::config::edit::{self, Starter};
use crate::config::{Config, Host};
use crate::engine::Tally;
use crate::error::Result;
use crate::local::{self, MIB};

/// Returns once the run is over. `tally` must be what counts `env`'s events.
/// `kubeconfig` is that of a hosted control plane, and is saved along with the host.
pub async fn add(
    env: &Env,
    tally: &Tally,
    host: &Host,
    kubeconfig: Option<&Path>,
    mut request: Request,
) -> Result<()> {
    let folder = &env.folder;
    let starter = Starter {
        kubeconfig: kubeconfig.map(Path::to_owned),
        ..Starter::default()
    };
    let mut before = match local::read_text(&folder.cluster_toml(), 16 * MIB)? {
        Some(text) => text,
        None if request.join_only && kubeconfig.is_none() => {
            return Err(no_cluster_yet().because(format!(
                "{} does not exist",
                folder.cluster_toml().display()
            )));
        }
        None => edit::starter_text(folder, &starter),
    };
    if let Some(kubeconfig) = kubeconfig {
        before = edit::with_kubeconfig(&before, folder, kubeconfig)?;
        // One that is unusable, or another cluster's, must not be saved.
        super::hosted::connect(env, &Config::parse(&before, folder)?).await?;
    }
    let listed_before = Config::parse(&before, folder)?;
    if request.join_only
        && listed_before.control_planes().next().is_none()
        && listed_before.kubeconfig.is_none()
    {
        return Err(no_cluster_yet());
    }
    let mut config = Config::parse(&edit::with_host(&before, folder, host)?, folder)?;
    let is_new = config.hosts.len() > listed_before.hosts.len();
    if !request.dry_run {
        if edit::create(folder, &starter)? {
            env.notice(format!("wrote {}", folder.cluster_toml().display()));
        }
        if let Some(kubeconfig) = kubeconfig {
            edit::set_kubeconfig(folder, kubeconfig)?;
        }
        edit::add_host(folder, host)?;
        config = Config::load(folder)?;
    }
    let label = config
        .find(host)
        .map_or(host, |at| &config.hosts[at])
        .label();
    request.limit = vec![label.clone()];
    request.newly_listed = is_new;
    let ended = apply(env, &config, &request).await;

    // A mistyped target must not stay listed: every later run would wait for it.
    let failed = ended.is_err() || tally.summary().failed > 0;
    if is_new && !request.dry_run && failed && !tally.began_a_step_on(&label) {
        edit::remove_host(folder, &label)?;
    }
    ended
}
