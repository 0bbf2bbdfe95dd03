//! Snapshots of etcd.

use std::fs;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use time::OffsetDateTime;
use time::macros::format_description;

use super::Env;
use crate::config::Folder;
use crate::error::{Cause, Result};
use crate::host::{Remote, etcd};

const KEPT: usize = 5;
/// Only files named so are pruned, so the user's own backups can share the folder.
const SAFETY_PREFIX: &str = "safety-";

/// Saves the etcd of `remote` in `backups/`, ahead of the change that `why` names in a word or two.
pub async fn safety_snapshot(env: &Env, remote: &Remote, why: &str) -> Result<PathBuf> {
    let folder = backups_folder(&env.folder)?;
    let why = why.replace(|c: char| !c.is_ascii_alphanumeric() && c != '.', "-");
    let path = folder.join(format!("{SAFETY_PREFIX}{}-{why}.db", timestamp()));
    let unwritable = format!("cannot write {}", path.display());
    remote.report.activity("saving a snapshot of etcd");
    let mut staged = tempfile::NamedTempFile::new_in(&folder).or_failed(&unwritable)?;
    let taken = etcd::snapshot(remote, &mut staged).await;
    taken.map_err(|error| error.within("cannot save a snapshot of etcd"))?;
    staged.as_file().sync_all().or_failed(&unwritable)?;
    staged.persist(&path).or_failed(&unwritable)?;
    prune(&folder, &path).or_failed("cannot delete old snapshots in backups/")?;
    Ok(path)
}

pub(super) fn backups_folder(folder: &Folder) -> Result<PathBuf> {
    folder.ensure_gitignore()?;
    let path = folder.backups();
    let made = fs::DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(&path);
    made.or_failed(format!("cannot make {}", path.display()))?;
    Ok(path)
}

/// Sorts by time, and suits a file name.
pub(super) fn timestamp() -> String {
    let form = format_description!("[year]-[month]-[day]T[hour]-[minute]-[second]");
    OffsetDateTime::now_utc().format(form).unwrap_or_default()
}

/// `newest` stays even if the clock has gone back.
fn prune(folder: &Path, newest: &Path) -> std::io::Result<()> {
    let mut older = Vec::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let ours = entry
            .file_name()
            .to_string_lossy()
            .starts_with(SAFETY_PREFIX);
        older.extend(Some(entry.path()).filter(|path| ours && path != newest));
    }
    older.sort();
    older
        .iter()
        .rev()
        .skip(KEPT - 1)
        .try_for_each(fs::remove_file)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn five_snapshots_stay_and_so_do_the_users_files() {
        let dir = tempfile::tempdir().unwrap();
        let path = |n: u8| dir.path().join(format!("safety-{n}"));
        (1..=7).for_each(|n| fs::write(path(n), "").unwrap());
        fs::write(dir.path().join("nightly"), "").unwrap();
        prune(dir.path(), &path(1)).unwrap();
        let left: Vec<u8> = (1..=7).filter(|n| path(*n).exists()).collect();
        assert_eq!(left, [1, 4, 5, 6, 7]);
        assert!(dir.path().join("nightly").exists());
    }
}
