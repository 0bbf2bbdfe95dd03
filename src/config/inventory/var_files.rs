//! `group_vars/` and `host_vars/` beside an Ansible inventory.

use std::path::{Path, PathBuf};

use serde_json::Value;

use super::Imported;
use super::groups::{Inventory, lower_case};
use crate::config::Table;
use crate::config::document::SIZE_LIMIT;
use crate::error::{Cause, Error, Result};
use crate::local;

const EXTENSIONS: [&str; 3] = ["yml", "yaml", "json"];
/// These two also end a walk through links that loop.
const ENTRY_LIMIT: usize = 50_000;
const DEPTH_LIMIT: usize = 8;

struct Reader<'a> {
    imported: &'a mut Imported,
    entries: usize,
    bytes: u64,
}

pub(crate) fn read(
    beside: &Path,
    inventory: &mut Inventory,
    imported: &mut Imported,
) -> Result<()> {
    type Place = for<'a> fn(&'a mut Inventory, &str) -> Option<&'a mut Table>;
    let folders: [(&str, Place); 2] = [
        ("group_vars", Inventory::filed_for_group),
        ("host_vars", Inventory::filed_for_host),
    ];
    let mut reader: Reader = Reader {
        imported,
        entries: 0,
        bytes: 0,
    };
    for (folder, place) in folders {
        for path in reader.list(&beside.with_file_name(folder))? {
            let name = if has_extension(&path) {
                path.file_stem()
            } else {
                path.file_name()
            };
            let name = name.unwrap_or_default().to_string_lossy();
            match place(inventory, &name) {
                Some(vars) => reader.add(&path, 0, vars)?,
                None if folder == "group_vars" => reader.imported.warn(format!(
                    "group_vars/{} was left out: the inventory has no such group",
                    name.escape_debug()
                )),
                None => {}
            }
        }
    }
    Ok(())
}

fn has_extension(path: &Path) -> bool {
    path.extension()
        .is_some_and(|found| EXTENSIONS.iter().any(|known| found == *known))
}

pub(crate) fn is_encrypted(text: &str) -> bool {
    text.trim_start().starts_with("$ANSIBLE_VAULT")
}

impl Reader<'_> {
    /// In order, and without the hidden files and editors' backups that Ansible skips too.
    fn list(&mut self, folder: &Path) -> Result<Vec<PathBuf>> {
        if !folder.is_dir() {
            return Ok(Vec::new());
        }
        let unreadable = || format!("cannot read {}", folder.display());
        let mut paths: Vec<PathBuf> = Vec::new();
        for entry in folder.read_dir().or_usage(unreadable())? {
            let entry = entry.or_usage(unreadable())?;
            self.entries += 1;
            if self.entries > ENTRY_LIMIT {
                return Err(too_much(&format!("{ENTRY_LIMIT} files")));
            }
            let name: String = entry.file_name().to_string_lossy().into_owned();
            if !name.starts_with('.') && !name.ends_with('~') {
                paths.push(entry.path());
            }
        }
        paths.sort();
        Ok(paths)
    }

    fn add(&mut self, path: &Path, depth: usize, vars: &mut Table) -> Result<()> {
        if depth > DEPTH_LIMIT {
            return Err(too_much(&format!("{DEPTH_LIMIT} levels of folders")));
        }
        for inner in self.list(path)? {
            if inner.extension().is_none() || has_extension(&inner) {
                self.add(&inner, depth + 1, vars)?;
            }
        }
        if !path.is_file() {
            return Ok(());
        }
        let text: String = local::read_text(path, SIZE_LIMIT)?.unwrap_or_default();
        self.bytes += text.len() as u64;
        if self.bytes > SIZE_LIMIT {
            return Err(too_much(&format!("{} MiB", SIZE_LIMIT / local::MIB)));
        }
        match parse(&text) {
            Ok(table) => vars.extend(lower_case(table)),
            Err(why) => self
                .imported
                .warn(format!("{} was left out: {why}", path.display())),
        }
        Ok(())
    }
}

/// The error quotes nothing, since these files hold passwords.
fn parse(text: &str) -> Result<Table, String> {
    if is_encrypted(text) {
        return Err("it is encrypted".to_owned());
    }
    let options = serde_saphyr::options! {
        duplicate_keys: serde_saphyr::DuplicateKeyPolicy::LastWins,
    };
    match serde_saphyr::from_str_with_options(text, options) {
        Ok(Value::Object(table)) => Ok(table),
        Ok(Value::Null) => Ok(Table::new()),
        Ok(_) => Err("it is not a mapping of names to values".to_owned()),
        Err(error) => Err(match error.location() {
            Some(at) => format!("line {} is not valid YAML", at.line()),
            None => "it is not valid YAML".to_owned(),
        }),
    }
}

fn too_much(limit: &str) -> Error {
    Error::usage(format!(
        "group_vars/ and host_vars/ hold more than the limit of {limit}"
    ))
}
