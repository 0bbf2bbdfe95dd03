//! The folders under `logs/`, one for each run.

use std::fs::{self, DirBuilder};
use std::io::{self, ErrorKind};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use time::format_description::BorrowedFormatItem;
use time::macros::format_description;
use time::{OffsetDateTime, PrimitiveDateTime};

const KEEP: usize = 100;
const NAME: &[BorrowedFormatItem] =
    format_description!("[year]-[month]-[day]T[hour]-[minute]-[second]");

/// Makes a folder that no other run has, and removes the oldest.
pub fn create(root: &Path, started: OffsetDateTime) -> io::Result<PathBuf> {
    DirBuilder::new().recursive(true).mode(0o700).create(root)?;
    let name = started.format(NAME).map_err(io::Error::other)?;
    let mut folder = root.join(&name);
    for number in 2.. {
        match DirBuilder::new().mode(0o700).create(&folder) {
            Ok(()) => break,
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                folder = root.join(format!("{name}.{number}"));
            }
            Err(error) => return Err(error),
        }
    }
    prune(root, &folder);
    Ok(folder)
}

/// Touches only what boot made. Errors are ignored: another run may be doing the same.
fn prune(root: &Path, own: &Path) {
    let entries = |folder: &Path| fs::read_dir(folder).into_iter().flatten().flatten();
    let mut runs: Vec<_> = entries(root)
        .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()) && entry.path() != own)
        .filter_map(|entry| Some((age(entry.file_name().to_str()?)?, entry.path())))
        .collect();
    runs.sort();
    for (_, folder) in runs.iter().rev().skip(KEEP - 1) {
        for file in entries(folder).map(|entry| entry.path()) {
            if file.extension().is_some_and(|extension| extension == "log") {
                let _ = fs::remove_file(file);
            }
        }
        let _ = fs::remove_dir(folder);
    }
}

fn age(name: &str) -> Option<(PrimitiveDateTime, u32)> {
    let (time, number) = name.split_once('.').unwrap_or((name, "1"));
    Some((
        PrimitiveDateTime::parse(time, NAME).ok()?,
        number.parse().ok()?,
    ))
}
