//! The files of an add-on, from the binary or from the cluster folder.

use std::collections::BTreeMap;
use std::fs;
use std::io::ErrorKind;
use std::path::Path;

use crate::error::{Cause, Error, Result};
use crate::local::{self, MIB};
use crate::template;

pub const SPEC: &str = "addon.toml";
pub const PATCHES: &str = "patches/";

const MAX_FILES: usize = 5000;
const MAX_BYTES: u64 = 64 * MIB;
/// Also what ends a loop of links.
const MAX_DEPTH: usize = 16;

pub struct Source {
    /// The folder as errors name it.
    folder: String,
    pub files: BTreeMap<String, Vec<u8>>,
}

impl Source {
    pub fn builtin(name: &str) -> Self {
        let files = template::builtin_files(&format!("addons/{name}/"));
        Self {
            folder: format!("templates/addons/{name}"),
            files: files.into_iter().collect(),
        }
    }

    /// A folder that does not exist has no files.
    pub fn read(path: &Path, shown: String) -> Result<Self> {
        let mut source = Self {
            folder: shown,
            files: BTreeMap::new(),
        };
        let (mut pending, mut entries, mut bytes) = (vec![String::new()], 0, 0);
        while let Some(folder) = pending.pop() {
            for name in visible(&path.join(&folder))? {
                let inner = format!("{folder}{name}");
                entries += 1;
                let full = path.join(&inner);
                if full.is_dir() {
                    pending.push(format!("{inner}/"));
                } else if full.is_file() {
                    let content = local::read(&full, MAX_BYTES)?.unwrap_or_default();
                    bytes += content.len() as u64;
                    source.files.insert(inner, content);
                } else {
                    return Err(
                        Error::usage(format!("cannot read {}", source.shown(&inner)))
                            .because("it is a broken link, or not a regular file"),
                    );
                }
                if entries > MAX_FILES
                    || bytes > MAX_BYTES
                    || folder.matches('/').count() > MAX_DEPTH
                {
                    return Err(Error::usage(format!("{} is too large", source.folder)).because(format!(
                        "the limits are {MAX_FILES} files, {} MiB and {MAX_DEPTH} levels of folders",
                        MAX_BYTES / MIB
                    )));
                }
            }
        }
        Ok(source)
    }

    pub fn shown(&self, path: &str) -> String {
        format!("{}/{path}", self.folder)
    }

    /// The same text however an editor saved it, since it ends up inside objects.
    pub fn text(&self, path: &str) -> Result<String> {
        let missing = || Error::usage(format!("{} does not exist", self.shown(path)));
        let text = std::str::from_utf8(self.files.get(path).ok_or_else(missing)?)
            .or_usage(format!("{} is not UTF-8 text", self.shown(path)))
            .map_err(|error| error.with_hint("save it as UTF-8"))?;
        Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n"))
    }

    pub fn manifests(&self) -> impl Iterator<Item = &str> {
        self.files
            .keys()
            .map(String::as_str)
            .filter(|path| is_manifest(path))
    }

    /// The first file that makes this more than a folder of patches.
    pub fn own_file(&self) -> Option<&str> {
        let own = |path: &&str| *path == SPEC || is_manifest(path) && !path.starts_with(PATCHES);
        self.files.keys().map(String::as_str).find(own)
    }
}

pub fn is_manifest(path: &str) -> bool {
    let path = path.to_ascii_lowercase();
    [".yaml", ".yml", ".json"]
        .iter()
        .any(|end| path.ends_with(end))
}

/// The names in a folder, sorted, without hidden files and editors' leftovers.
pub fn visible(folder: &Path) -> Result<Vec<String>> {
    let unreadable = || format!("cannot read {}", folder.display());
    let entries = match fs::read_dir(folder) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
        entries => entries.or_usage(unreadable())?,
    };
    let mut names = Vec::new();
    for entry in entries {
        let name = entry.or_usage(unreadable())?.file_name().into_string();
        let name = name
            .map_err(|name| Error::usage(unreadable()).because(format!("{name:?} is not UTF-8")))?;
        if name == ".helmignore" || !(name.starts_with('.') || name.ends_with('~')) {
            names.push(name);
        }
    }
    names.sort();
    Ok(names)
}
