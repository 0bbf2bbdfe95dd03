//! Files on the workstation: bounded reads and atomic writes.

use std::fs::{self, File, Permissions};
use std::io::{ErrorKind, Read, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::Path;
use std::sync::{Mutex, MutexGuard, PoisonError};

use aws_lc_rs::digest::{Context, SHA256, digest};
use tempfile::NamedTempFile;

use crate::error::{Cause, Error, Result};

pub const MIB: u64 = 1024 * 1024;
const STAGED_PREFIX: &str = ".boot-staged-";

/// The file's bytes, or `None` if it does not exist. A file over `limit` bytes is refused.
pub fn read(path: &Path, limit: u64) -> Result<Option<Vec<u8>>> {
    let unreadable = || format!("cannot read {}", path.display());
    let file = match File::open(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        opened => opened.or_usage(unreadable())?,
    };
    let mut bytes = Vec::new();
    file.take(limit + 1)
        .read_to_end(&mut bytes)
        .or_usage(unreadable())?;
    if bytes.len() as u64 > limit {
        let cause = format!("it is larger than the limit of {} KiB", limit / 1024);
        return Err(Error::usage(unreadable()).because(cause));
    }
    Ok(Some(bytes))
}

/// Like [`read`], as UTF-8 text without a byte order mark.
pub fn read_text(path: &Path, limit: u64) -> Result<Option<String>> {
    let Some(bytes) = read(path, limit)? else {
        return Ok(None);
    };
    let text = String::from_utf8(bytes)
        .or_usage(format!("{} is not UTF-8 text", path.display()))
        .map_err(|error| error.with_hint("save it as UTF-8"))?;
    Ok(Some(text.trim_start_matches('\u{feff}').to_owned()))
}

/// Names the first character that only looks like a space, or like nothing, as web pages paste.
pub fn invisible(text: &str) -> Option<String> {
    let unseen = |c: &char| c.is_whitespace() && !c.is_ascii() || "\u{200b}\u{feff}".contains(*c);
    let found = text.chars().find(unseen)?;
    Some(format!(
        "an invisible character, U+{:04X}",
        u32::from(found)
    ))
}

/// Replaces the file in one step. Missing folders are made, private if the file is.
pub fn write(path: &Path, bytes: impl AsRef<[u8]>, mode: u32) -> Result<()> {
    // Renaming over a link would cut it from the file it points to.
    let target = fs::canonicalize(path).unwrap_or_else(|_| path.to_owned());
    let folder = folder_of(&target);
    let replace = || -> std::io::Result<()> {
        let folder_mode = if mode & 0o077 == 0 { 0o700 } else { 0o755 };
        fs::DirBuilder::new()
            .recursive(true)
            .mode(folder_mode)
            .create(folder)?;
        let mut staged = NamedTempFile::new_in(folder)?;
        staged.write_all(bytes.as_ref())?;
        let file = staged.as_file();
        file.set_permissions(Permissions::from_mode(mode))?;
        file.sync_all()?;
        staged.persist(&target)?;
        Ok(())
    };
    replace().or_failed(format!("cannot write {}", path.display()))
}

/// A private file in `folder`, to fill and then persist. It is locked while it is open, which tells
/// it from those that killed runs left there. Those are deleted first.
pub(crate) fn staged_in(folder: &Path) -> Result<NamedTempFile> {
    sweep(folder);
    let make = || -> std::io::Result<NamedTempFile> {
        loop {
            let staged = NamedTempFile::with_prefix_in(STAGED_PREFIX, folder)?;
            // Where files cannot be locked, none is swept either. Elsewhere, another run may have
            // swept this one before the lock was taken.
            if staged.as_file().lock().is_err() || staged.as_file().metadata()?.nlink() > 0 {
                return Ok(staged);
            }
        }
    };
    make().or_failed(format!("cannot make a file in {}", folder.display()))
}

/// Deletes the staged files that no run holds. One that resists is no reason to stop a backup.
fn sweep(folder: &Path) {
    // boot 0.1 staged under `.tmp`, as other programs do, so that name is boot's only in `backups/`.
    let is_backups = std::path::absolute(folder).is_ok_and(|path| {
        path.ends_with("backups") && path.with_file_name("cluster.toml").exists()
    });
    let is_random = |rest: &str| rest.len() == 6 && rest.bytes().all(|b| b.is_ascii_alphanumeric());
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        let name = entry.file_name().to_string_lossy().into_owned();
        let old = name.strip_prefix(".tmp").filter(|_| is_backups);
        if (name.strip_prefix(STAGED_PREFIX).or(old)).is_some_and(is_random)
            && entry.file_type().is_ok_and(|kind| kind.is_file())
            && let Ok(file) = File::options().write(true).open(entry.path())
            && file.try_lock().is_ok()
        {
            let _ = fs::remove_file(entry.path());
        }
    }
}

/// The folder that holds `path`, even when that is a bare name.
pub fn folder_of(path: &Path) -> &Path {
    let parent = path.parent().filter(|p| !p.as_os_str().is_empty());
    parent.unwrap_or(Path::new("."))
}

/// Holds an exclusive lock on a folder until dropped, so that several boot processes can read,
/// edit and replace its files in turn. The lock is not re-entrant; hold it only for the edit.
pub fn lock_folder(folder: &Path) -> Result<File> {
    File::open(folder)
        .and_then(|handle| handle.lock().map(|()| handle))
        .or_failed(format!("cannot lock {}", folder.display()))
}

/// Lower-case hexadecimal, as `sha256sum` prints it.
pub fn sha256(bytes: impl AsRef<[u8]>) -> String {
    hex::encode(digest(&SHA256, bytes.as_ref()))
}

/// Like [`sha256`], for what may not fit in memory.
pub fn sha256_of(mut reader: impl Read) -> std::io::Result<String> {
    let (mut context, mut buffer) = (Context::new(&SHA256), vec![0; 1 << 18]);
    while let read @ 1.. = reader.read(&mut buffer)? {
        context.update(&buffer[..read]);
    }
    Ok(hex::encode(context.finish()))
}

/// Nothing in boot leaves a mutex's data half-changed, so a poisoned one is still good.
pub(crate) fn held<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_a_killed_run_left_is_swept() {
        let root = tempfile::tempdir().unwrap();
        let survives = |name: &str| {
            let path = root.path().join(name);
            write(&path, "", 0o600).unwrap();
            staged_in(folder_of(&path)).unwrap();
            path.exists()
        };
        assert!(!survives(".boot-staged-aB3dE6"));
        assert!(survives("backups/.tmpaB3dE6"));
        fs::write(root.path().join("cluster.toml"), "").unwrap();
        assert!(!survives("backups/.tmpaB3dE6"));
        assert!(survives("backups/.tmp-notes") && survives(".tmpaB3dE6"));
    }

    #[test]
    fn a_file_in_use_is_not_swept() {
        let folder = tempfile::tempdir().unwrap();
        let first = staged_in(folder.path()).unwrap();
        staged_in(folder.path()).unwrap();
        assert!(first.path().exists());
    }
}
