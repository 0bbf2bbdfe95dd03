//! `boot etcd backup`, and archives that are encrypted with the workstation's `age`.

use std::fs::File;
use std::io::{Read, Seek};
use std::path::{Path, PathBuf};

use super::Env;
use super::fleet::Fleet;
use crate::age::{Age, is_encrypted};
use crate::config::Config;
use crate::error::{Cause, Error, Result};
use crate::host::Remote;
use crate::host::etcd::{self, About, Archive};

/// Saves an archive in `backups/`, ahead of the change that `why` names in a word or two.
pub async fn safety_snapshot(env: &Env, remote: &Remote, why: &str) -> Result<PathBuf> {
    etcd::safety_snapshot(&env.folder, remote, why).await
}

pub async fn backup(
    env: &Env,
    config: &Config,
    path: &Path,
    recipients: &[String],
) -> Result<About> {
    if config.kubeconfig.is_some() {
        require_local_etcd(config)?;
    }
    if recipients.is_empty()
        && path
            .extension()
            .is_some_and(|end| end.eq_ignore_ascii_case("age"))
    {
        return Err(Error::usage(format!(
            "{} would pass for encrypted, and hold the cluster's keys in the clear",
            path.display()
        ))
        .with_hint("add --recipient, or set `recipients` under [security]"));
    }
    let unwritable = format!("cannot write {}", path.display());
    if path.exists() && !(path.is_file() && is_replaceable(path).or_usage(&unwritable)?) {
        let message = format!("{} exists, and is not a backup", path.display());
        return Err(Error::usage(message).with_hint("name another file"));
    }
    let staged = crate::local::staged_in(crate::local::folder_of(path)).or_usage(&unwritable)?;
    // What is to be encrypted never lies in the clear at its destination.
    let plain = (!recipients.is_empty())
        .then(|| etcd::scratch(&env.folder))
        .transpose()?;
    if plain.is_some() {
        Age::Encrypt(recipients).bytes(&[]).await?;
    }

    let fleet = Fleet::control_planes_only(env, config).await?;
    let file = plain.as_ref().unwrap_or(staged.as_file());
    let about = async { etcd::save(&env.folder, &source(env, &fleet).await?, file).await }.await;
    fleet.close().await;
    let about = about?;
    if let Some(plain) = &plain {
        Age::Encrypt(recipients)
            .file(plain, staged.as_file())
            .await?;
    }
    staged.as_file().sync_all().or_failed(&unwritable)?;
    staged.persist(path).or_failed(&unwritable)?;
    let real = |path: &Path| path.canonicalize().unwrap_or(path.to_owned());
    if plain.is_none()
        && (real(path).strip_prefix(real(env.folder.root())))
            .is_ok_and(|inner| !inner.starts_with("backups"))
    {
        env.warn(
            format!(
                "{} holds the cluster's keys, and git does not ignore it",
                path.display()
            ),
            Some("move it to backups/, or out of the cluster folder".to_owned()),
        );
    }
    Ok(about)
}

/// An encrypted file cannot be looked into, and passes for a backup.
fn is_replaceable(path: &Path) -> std::io::Result<bool> {
    let file = File::open(path)?;
    let head = head(&file)?;
    Ok(head.is_empty() || is_encrypted(&head) || Archive::begins(file))
}

/// A healthy member or, failing that, any that answers: after quorum is lost, its data is the
/// newest there is.
async fn source(env: &Env, fleet: &Fleet) -> Result<Remote> {
    let mut answers = None;
    for (plane, _) in fleet.members() {
        let remote = plane.machine.remote().await?;
        if etcd::healthy(&remote).await? {
            return Ok(remote);
        }
        if answers.is_none() && etcd::members(&remote).await.is_ok() {
            answers = Some(remote);
        }
    }
    let Some(remote) = answers else {
        let causes = fleet
            .control_planes
            .iter()
            .filter_map(|plane| plane.found.as_ref().err());
        let error =
            Error::failed("etcd answers on no control plane").with_hint("see `boot status`");
        return Err(causes.fold(error, Error::because));
    };
    let host = &remote.report.host;
    env.warn(
        format!("no member of etcd is healthy; the copy on {host} may lack the last changes"),
        None,
    );
    Ok(remote)
}

/// Decrypts the archive if need be, and checks all of it.
pub async fn open(env: &Env, path: &Path, identity: Option<&Path>) -> Result<Archive> {
    let unreadable = format!("cannot read {}", path.display());
    let mut file = File::open(path).or_usage(&unreadable)?;
    if is_encrypted(&head(&file).or_usage(&unreadable)?) {
        let identity = identity.ok_or_else(|| {
            Error::usage(format!("{} is encrypted", path.display()))
                .with_hint("add --age-identity FILE")
        })?;
        let plain = etcd::scratch(&env.folder)?;
        Age::Decrypt(identity).file(&file, &plain).await?;
        file = plain;
        file.rewind().or_failed(&unreadable)?;
    }
    Archive::read(file, etcd::scratch(&env.folder)?).map_err(|error| error.within(unreadable))
}

pub fn require_local_etcd(config: &Config) -> Result<()> {
    if config.has_own_etcd() {
        return Ok(());
    }
    Err(
        Error::usage("this cluster's etcd does not run on its control planes")
            .with_hint("use the tools of whoever runs it; an archive of `boot etcd backup` holds a snapshot for etcdutl"),
    )
}

fn head(mut file: &File) -> std::io::Result<Vec<u8>> {
    let mut head = Vec::new();
    file.take(32).read_to_end(&mut head)?;
    file.rewind().map(|()| head)
}
