//! The keys of `cluster.toml` that say how carefully a change is made. They are apart from
//! `Config`, whose fields the library has promised.

use super::document::Document;
use super::{Config, Folder, Host, Selector, check, shape};
use crate::error::Result;

/// The `impact` of one of the user's files or steps.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum StatedImpact {
    #[default]
    None,
    Reload,
    Restart,
    Drain,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Prune {
    #[default]
    Auto,
    Ask,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum RuntimeChoice {
    #[default]
    Containerd,
    External,
    /// A host that has a runtime keeps it, and the others get boot's. `Config` has the latter.
    Any,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Policy {
    pub prune: Prune,
    pub runtime: RuntimeChoice,
    files: Vec<(String, Selector, StatedImpact)>,
}

impl Policy {
    /// A folder without `cluster.toml`, as in a first dry run, has the defaults.
    pub fn load(folder: &Folder) -> Result<Self> {
        if !folder.has_config() {
            return Ok(Self::default());
        }
        let text = check::read(folder)?;
        let file: shape::Cluster = Document::new(&text, "cluster.toml").read(&shape::tables())?;
        let mut files = Vec::new();
        if file.files.iter().any(|entry| entry.impact.is_some()) {
            for (checked, entry) in Config::parse(&text, folder)?
                .files
                .into_iter()
                .zip(file.files)
            {
                files.extend((entry.impact).map(|impact| (checked.path, checked.selector, impact)));
            }
        }
        Ok(Self {
            prune: file.prune,
            runtime: file.runtime,
            files,
        })
    }

    pub fn impact_of(&self, path: &str, host: &Host) -> StatedImpact {
        let mut files = self.files.iter();
        let own = files.find(|(own, selector, _)| own == path && selector.matches(host));
        own.map(|(.., impact)| *impact).unwrap_or_default()
    }
}
