//! Where things are in the cluster folder.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use super::Policy;
use crate::error::{Cause, Error, Result};
use crate::local::{self, MIB};

const IGNORED: [&str; 4] = ["pki/", "admin.conf", "backups/", "logs/"];

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Folder {
    root: PathBuf,
    /// The defaults, until [`Self::with_policy`] has read it.
    policy: Arc<Policy>,
}

impl Folder {
    /// The folder need not exist yet.
    pub fn new(path: &Path) -> Result<Self> {
        let root = real_path(path)?;
        if root.exists() && !root.is_dir() {
            return Err(Error::usage(format!("{} is not a folder", path.display()))
                .with_hint("name the folder that holds cluster.toml"));
        }
        let policy = Arc::default();
        Ok(Self { root, policy })
    }

    pub(crate) fn with_policy(&self) -> Result<Self> {
        Ok(Self {
            root: self.root.clone(),
            policy: Arc::new(Policy::load(self)?),
        })
    }

    pub(crate) fn policy(&self) -> &Policy {
        &self.policy
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    pub fn cluster_toml(&self) -> PathBuf {
        self.root.join("cluster.toml")
    }

    pub fn lock_file(&self) -> PathBuf {
        self.root.join("boot.lock")
    }

    pub fn known_hosts(&self) -> PathBuf {
        self.root.join("known_hosts")
    }

    pub fn pki(&self) -> PathBuf {
        self.root.join("pki")
    }

    pub fn admin_conf(&self) -> PathBuf {
        self.root.join("admin.conf")
    }

    pub fn addons(&self) -> PathBuf {
        self.root.join("addons")
    }

    pub fn playbooks(&self) -> PathBuf {
        self.root.join("playbooks")
    }

    pub fn backups(&self) -> PathBuf {
        self.root.join("backups")
    }

    pub fn logs(&self) -> PathBuf {
        self.root.join("logs")
    }

    pub fn has_config(&self) -> bool {
        self.cluster_toml().exists()
    }

    /// Keeps secrets out of git, by appending whichever lines `.gitignore` lacks.
    pub fn ensure_gitignore(&self) -> Result<()> {
        self.make()?;
        let _lock = local::lock_folder(&self.root)?;
        let path = self.root.join(".gitignore");
        let mut text = local::read_text(&path, MIB)?.unwrap_or_default();
        let listed = |entry: &str| {
            let mut lines = text.lines().map(|line| line.trim_end().trim_matches('/'));
            lines.any(|line| line == entry.trim_matches('/'))
        };
        let missing: Vec<_> = IGNORED.into_iter().filter(|entry| !listed(entry)).collect();
        if missing.is_empty() {
            return Ok(());
        }
        let newline = if text.contains("\r\n") { "\r\n" } else { "\n" };
        if !text.is_empty() && !text.ends_with('\n') {
            text += newline;
        }
        text += &(missing.join(newline) + newline);
        rewrite(&path, &text)
    }

    pub(super) fn make(&self) -> Result<()> {
        fs::create_dir_all(&self.root).or_failed(format!("cannot make {}", self.root.display()))
    }

    /// A path as written in `cluster.toml`, made absolute.
    pub(super) fn resolve(&self, written: &str) -> Result<PathBuf> {
        resolve(&self.root, written)
    }

    /// How to write `path` so that it also works in a teammate's checkout.
    pub(super) fn shorten(&self, path: &Path) -> String {
        if path.starts_with("~") {
            return path.display().to_string();
        }
        // The file itself may be a link that the user wants followed afresh each time.
        let absolute = std::path::absolute(path).unwrap_or_else(|_| path.to_owned());
        let real = match (absolute.parent().map(real_path), absolute.file_name()) {
            (Some(Ok(parent)), Some(name)) => parent.join(name),
            _ => absolute.clone(),
        };
        if let Ok(inside) = real.strip_prefix(&self.root) {
            let inside = inside.display().to_string();
            let guard = if inside.starts_with('~') { "./" } else { "" };
            return format!("{guard}{inside}");
        }
        let home = std::env::home_dir().filter(|home| home.parent().is_some());
        match home.and_then(|home| absolute.strip_prefix(home).ok()) {
            Some(inside) => format!("~/{}", inside.display()),
            None => real.display().to_string(),
        }
    }
}

/// Expands `~/`, and takes a relative path to start at `base`.
pub(super) fn resolve(base: &Path, written: &str) -> Result<PathBuf> {
    if written.trim().is_empty() || written.contains(char::is_control) {
        return Err(Error::usage(format!("{written:?} is not a path")));
    }
    let path = match written.strip_prefix("~/") {
        Some(rest) => std::env::home_dir()
            .ok_or_else(|| Error::usage("cannot expand ~").with_hint("set HOME"))?
            .join(rest.trim_start_matches('/')),
        None if written.starts_with('~') => {
            return Err(Error::usage(format!("cannot expand {written:?}"))
                .with_hint("only ~/ is expanded: write the full path"));
        }
        None => base.join(written),
    };
    Ok(path.components().collect())
}

/// Absolute, with links and `..` resolved as far as the path exists.
fn real_path(path: &Path) -> Result<PathBuf> {
    let absolute = std::path::absolute(path).or_usage(format!("cannot find {path:?}"))?;
    let mut real = PathBuf::new();
    for component in absolute.components() {
        match component {
            Component::ParentDir => drop(real.pop()),
            _ => real.push(component),
        }
        real = fs::canonicalize(&real).unwrap_or(real);
    }
    Ok(real)
}

/// Replaces a file that the user also edits, keeping the mode they gave it.
pub(super) fn rewrite(path: &Path, text: &str) -> Result<()> {
    let mode = fs::metadata(path).map_or(0o644, |file| file.permissions().mode() & 0o777);
    local::write(path, text, mode)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn gitignore_gains_only_what_it_lacks() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join(".gitignore");
        fs::write(&path, "*.swp\r\n/pki\r\nlogs/").unwrap();
        for _ in 0..2 {
            Folder::new(dir.path()).unwrap().ensure_gitignore().unwrap();
            let text = fs::read_to_string(&path).unwrap();
            assert_eq!(text, "*.swp\r\n/pki\r\nlogs/\r\nadmin.conf\r\nbackups/\r\n");
        }
    }

    #[test]
    fn paths_survive_being_written_and_read() {
        let folder = Folder::new(Path::new("/nonexistent/x/../prod/.")).unwrap();
        assert_eq!(folder.root(), Path::new("/nonexistent/prod"));
        for (path, written) in [
            ("/nonexistent/prod/keys/id", "keys/id"),
            ("/nonexistent/prod/~id", "./~id"),
            ("/nonexistent/id", "/nonexistent/id"),
        ] {
            assert_eq!(folder.shorten(Path::new(path)), written);
            assert_eq!(folder.resolve(written).unwrap(), Path::new(path));
        }
        let home = std::env::home_dir().unwrap();
        assert_eq!(folder.resolve("~/.ssh/id").unwrap(), home.join(".ssh/id"));
        assert!(folder.resolve("~ops/id").is_err());
    }
}
