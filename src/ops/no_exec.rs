//! `boot plan --no-exec`, for a folder that nobody has reviewed yet.

use std::fs;
use std::path::Path;

use super::Env;
use crate::addons::Addon;
use crate::config::{Config, Source};
use crate::engine::schedule::Playbook;
use crate::engine::{Cluster, Step};
use crate::error::{Error, Result};
use crate::local::{self, MIB};
use crate::pki::Kubeconfig;

/// A pull request's job seldom has the secrets that an apply gets, so variables are left out too.
pub(super) fn skips(source: &Source) -> bool {
    matches!(source, Source::Command(_) | Source::Env(_))
}

/// Takes the user's steps out of `playbook`, says what the plan will lack, and refuses whatever
/// else would run a program or show a file from outside the folder.
pub(super) fn restrict(env: &Env, config: &Config, playbook: &mut Playbook) -> Result<()> {
    let mut unchecked = Vec::new();
    for (name, source) in super::sources::all(config) {
        match source {
            _ if skips(source) => unchecked.push(name.clone()),
            Source::File(path) => require_inside(env, path)?,
            Source::Secret(key) | Source::ConfigMap(key) => {
                if let Some(path) = &key.kubeconfig {
                    require_inside(env, path).and_then(|()| check_kubeconfig(path))?;
                }
            }
            _ => {}
        }
    }
    config
        .registries
        .values()
        .flat_map(|own| &own.ca)
        .try_for_each(|path| require_inside(env, path))?;
    config
        .kubeconfig
        .as_deref()
        .map_or(Ok(()), check_kubeconfig)?;
    config.ssh.config.as_deref().map_or(Ok(()), |path| {
        require_inside(env, path).and_then(|()| check_ssh_config(path))
    })?;
    check_links(env, &env.folder.addons())?;
    for batch in playbook
        .phases
        .iter_mut()
        .flat_map(|phase| &mut phase.steps)
    {
        let users = batch.extract_if(.., |own| matches!(own.step, Step::User(_)));
        unchecked.extend(users.map(|own| format!("the step {}", own.name())));
    }
    unchecked.sort();
    unchecked.dedup();
    if !unchecked.is_empty() {
        env.warn(
            format!(
                "--no-exec leaves these out of the plan: {}",
                unchecked.join(", ")
            ),
            None,
        );
    }
    Ok(())
}

/// With `push`, the folder chooses the helm that boot downloads and runs to read a chart.
pub(super) fn refuse_local_helm(cluster: &Cluster) -> Result<()> {
    let downloads = &cluster.config.downloads;
    if downloads.push && downloads.bundle.is_none() && cluster.addons.iter().any(Addon::needs_helm)
    {
        return Err(Error::usage("--no-exec cannot plan a chart with `push`")
            .because("boot would download helm from where the folder says, and run it here")
            .with_hint("plan with a bundle, or without --no-exec once the change is reviewed"));
    }
    Ok(())
}

/// Refuses a link below `folder` that leads out of the cluster folder, or to another folder, in
/// which there could be more.
fn check_links(env: &Env, folder: &Path) -> Result<()> {
    require_inside(env, folder)?;
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        let path = entry.path();
        match (path.is_symlink(), path.is_dir()) {
            (true, true) => return Err(refusal(&path, "it is a link to a folder")),
            (false, true) => check_links(env, &path)?,
            (_, false) => require_inside(env, &path)?,
        }
    }
    Ok(())
}

fn refusal(path: &Path, why: &str) -> Error {
    Error::usage(format!("--no-exec cannot use {}", path.display())).because(why)
}

fn require_inside(env: &Env, path: &Path) -> Result<()> {
    match path
        .canonicalize()
        .is_ok_and(|real| !real.starts_with(env.folder.root()))
    {
        true => Err(refusal(
            path,
            "it is outside the cluster folder, and a plan could show it",
        )),
        false => Ok(()),
    }
}

fn check_kubeconfig(path: &Path) -> Result<()> {
    match local::read_text(path, 4 * MIB)? {
        Some(text) if Kubeconfig::parse(&text)?.runs_a_program() => {
            Err(refusal(path, "it logs in by running a program"))
        }
        _ => Ok(()),
    }
}

fn check_ssh_config(path: &Path) -> Result<()> {
    match may_run_a_program(&local::read_text(path, MIB)?.unwrap_or_default()) {
        true => Err(refusal(
            path,
            "it has ProxyCommand, Match or Include, which can run a program",
        )
        .with_hint(
            "use ProxyJump, or keep those lines in ~/.ssh/config and remove `config` under [ssh]",
        )),
        false => Ok(()),
    }
}

/// ssh lets a keyword have quotes and an equals sign around it, and any letter case.
fn may_run_a_program(ssh_config: &str) -> bool {
    ssh_config.lines().any(|line| {
        let line = line.to_ascii_lowercase().replace('"', "");
        let start = line.trim_start_matches(|c: char| c.is_whitespace() || c == '=');
        ["proxycommand", "match", "include"]
            .iter()
            .any(|word| start.starts_with(word))
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_spelling_of_a_keyword_that_runs_a_program_is_found() {
        for line in [
            "ProxyCommand x",
            " \t=proxycommand=x",
            "\"MATCH\" exec x",
            "Inc\"lude\" other",
        ] {
            assert!(
                super::may_run_a_program(&format!("Host a\r\n{line}\r\n")),
                "{line}"
            );
        }
        assert!(!super::may_run_a_program(
            "# Match\nHost include\n  ProxyJump gate\n"
        ));
    }
}
