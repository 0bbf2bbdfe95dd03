//! Files on the workstation: bounded reads and atomic writes.

use std::fs::{self, File, Permissions};
use std::io::{ErrorKind, Read, Write};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::Path;
use std::sync::{Mutex, MutexGuard, PoisonError};

use aws_lc_rs::digest::{Context, SHA256, digest};

use crate::error::{Cause, Error, Result};

pub const MIB: u64 = 1024 * 1024;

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
        let mut staged = tempfile::NamedTempFile::new_in(folder)?;
        staged.write_all(bytes.as_ref())?;
        let file = staged.as_file();
        file.set_permissions(Permissions::from_mode(mode))?;
        file.sync_all()?;
        staged.persist(&target)?;
        Ok(())
    };
    replace().or_failed(format!("cannot write {}", path.display()))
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
