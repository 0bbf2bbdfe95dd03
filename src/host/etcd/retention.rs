//! Which safety snapshots stay in `backups/`.

use std::fs;
use std::path::{Path, PathBuf};

pub(super) const KEPT: usize = 5;
/// Only files named so are pruned, so the user's own backups can share the folder.
const PREFIX: &str = "safety-";

pub(super) fn file_name(timestamp: &str, why: &str) -> String {
    let why = why.replace(|c: char| !c.is_ascii_alphanumeric() && c != '.', "-");
    format!("{PREFIX}{timestamp}-{why}.tar.gz")
}

/// What follows the time in a snapshot's name.
fn why(path: &Path) -> Option<&str> {
    let name = path.file_name()?.to_str()?;
    name.trim_end_matches(".age")
        .get(PREFIX.len() + "2026-01-01T00-00-00-".len()..)
}

/// Keeps the newest few, and the first of each series that reaches into them. A series is the
/// attempts at one change, and only its first shows the cluster from before that change.
/// `newest` counts as such even if the clock has gone back.
pub(super) fn prune(folder: &Path, newest: &Path) -> std::io::Result<()> {
    let mut all: Vec<PathBuf> = Vec::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let ours = entry.file_name().to_string_lossy().starts_with(PREFIX);
        all.extend(Some(entry.path()).filter(|path| ours && path != newest));
    }
    all.sort();
    all.push(newest.to_owned());
    let (old, kept) = all.split_at(all.len().saturating_sub(KEPT));
    // Any other series that reaches into the kept ones also starts among them.
    let in_series = |path: &&PathBuf| why(path).is_some() && why(path) == why(&kept[0]);
    let first = old.iter().rev().take_while(in_series).last();
    let mut spare = old.iter().filter(|path| Some(*path) != first);
    spare.try_for_each(fs::remove_file)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Takes a snapshot for each letter, which is its reason, and returns the places of those left.
    fn left_after(whys: &str) -> Vec<usize> {
        let dir = tempfile::tempdir().unwrap();
        let take = |(at, why): (usize, char)| {
            let name = file_name(&format!("2026-01-01T00-00-{at:02}"), &format!("to-1.{why}"));
            let path = dir.path().join(name);
            fs::write(&path, "").unwrap();
            prune(dir.path(), &path).unwrap();
            path
        };
        let paths: Vec<PathBuf> = whys.chars().enumerate().map(take).collect();
        (0..paths.len()).filter(|at| paths[*at].exists()).collect()
    }

    #[test]
    fn retries_never_rotate_out_the_snapshot_from_before_a_change() {
        assert_eq!(left_after("abbbbbbbbb"), [1, 5, 6, 7, 8, 9]);
        assert_eq!(left_after("aaaabcde"), [0, 3, 4, 5, 6, 7]);
    }

    #[test]
    fn the_first_of_a_series_goes_with_its_last() {
        assert_eq!(left_after("aaaabcdef"), [4, 5, 6, 7, 8]);
        assert_eq!(left_after("abaaaaaaa"), [2, 4, 5, 6, 7, 8]);
    }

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
