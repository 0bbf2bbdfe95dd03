//! The user's own steps, from the folder's `playbooks/*.toml`.

use std::collections::BTreeMap;
use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::Deserialize;

use super::document::{At, Document, SIZE_LIMIT};
use super::explain::keys_of;
use super::lenient::{List, Scalar};
use super::{Folder, Selector, StatedImpact, check, names};
use crate::error::{Cause, Error, Result};
use crate::local;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(600);

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct UserStep {
    pub name: String,
    pub about: String,
    /// Exits 0 when there is nothing to do. It also runs in plans, so it must change nothing.
    pub check: String,
    pub command: String,
    pub place: Place,
    pub selector: Selector,
    pub timeout: Duration,
    /// The file that defines the step.
    pub file: PathBuf,
}

/// Next to which other step this one runs.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Place {
    Before(String),
    After(String),
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Playbook {
    format: Option<u32>,
    steps: Vec<Step>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Step {
    name: String,
    about: Option<String>,
    check: String,
    command: String,
    before: Option<String>,
    after: Option<String>,
    #[serde(default)]
    roles: List,
    #[serde(default)]
    hosts: List,
    #[serde(default)]
    pools: List,
    #[serde(default)]
    labels: BTreeMap<String, Scalar>,
    timeout: Option<Scalar>,
    impact: Option<StatedImpact>,
}

/// In the order of the files' names, then of the steps in each.
pub fn load(folder: &Folder) -> Result<Vec<UserStep>> {
    let steps = load_with_impacts(folder)?.into_iter();
    Ok(steps.map(|(step, _)| step).collect())
}

/// As [`load`], with the `impact` of each step that states one.
pub(crate) fn load_with_impacts(folder: &Folder) -> Result<Vec<(UserStep, Option<StatedImpact>)>> {
    let mut steps: Vec<(UserStep, Option<StatedImpact>)> = Vec::new();
    let shown = |file: &Path| {
        file.strip_prefix(folder.root())
            .unwrap_or(file)
            .display()
            .to_string()
    };
    for file in playbooks(&folder.playbooks())? {
        let text = local::read_text(&file, SIZE_LIMIT)?;
        let text =
            text.ok_or_else(|| Error::usage(format!("{} is a broken link", shown(&file))))?;
        let document = Document::new(&text, &shown(&file));
        let playbook: Playbook = document.read(&[("[[steps]]", keys_of::<Step>())])?;
        for (index, entry) in playbook.steps.into_iter().enumerate() {
            let at = document.root().at("steps").at(index);
            let impact = entry.impact;
            let step = convert(entry, &at, &file)?;
            if let Some((first, _)) = steps.iter().find(|(other, _)| other.name == step.name) {
                return Err(at
                    .at("name")
                    .error(format!("two steps are named {}", step.name))
                    .with_hint(format!(
                        "the other is in {}: rename one",
                        shown(&first.file)
                    )));
            }
            steps.push((step, impact));
        }
    }
    Ok(steps)
}

/// Hidden files are left out: editors and macOS drop them next to the real ones.
fn playbooks(folder: &Path) -> Result<Vec<PathBuf>> {
    let listed =
        fs::read_dir(folder).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut files: Vec<PathBuf> = match listed {
        Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
        listed => listed.or_usage(format!("cannot read {}", folder.display()))?,
    };
    files.retain(|file| {
        let name = file
            .file_name()
            .unwrap_or_default()
            .to_string_lossy()
            .to_lowercase();
        name.ends_with(".toml") && !name.starts_with('.')
    });
    files.sort();
    Ok(files)
}

fn convert(entry: Step, at: &At, file: &Path) -> Result<UserStep> {
    let name = at.at("name").check(step_name(&entry.name))?;
    let neighbour = |key: &str, text: &str| match at.at(key).check(step_name(text))? {
        other if other == name => Err(at.at(key).error(format!("{name} cannot come {key} itself"))),
        other => Ok(other),
    };
    let place = match (entry.before, entry.after) {
        (Some(other), None) => Place::Before(neighbour("before", &other)?),
        (None, Some(other)) => Place::After(neighbour("after", &other)?),
        _ => {
            return Err(at
                .at("after")
                .error(format!("{name} needs exactly one of `before` and `after`"))
                .with_hint("`boot steps` lists the steps that it can go next to"));
        }
    };
    let timeout = match entry.timeout {
        Some(text) => at.at("timeout").check(check::duration(&text.0))?,
        None => DEFAULT_TIMEOUT,
    };
    if timeout < Duration::from_secs(1) {
        return Err(at
            .at("timeout")
            .error("the timeout must be at least \"1s\""));
    }
    let about = entry.about.unwrap_or_else(|| format!("Run {name}"));
    if about.trim().contains(char::is_control) {
        return Err(at.at("about").error("`about` must be one line of text"));
    }
    Ok(UserStep {
        about: about.trim().to_owned(),
        check: at.at("check").check(names::command(entry.check))?,
        command: at.at("command").check(names::command(entry.command))?,
        selector: check::selector(entry.roles, entry.hosts, entry.pools, entry.labels, at)?,
        file: file.to_owned(),
        name,
        place,
        timeout,
    })
}

/// Step names go into flags, globs and unit names, so they are kept as plain as boot's own.
fn step_name(text: &str) -> Result<String> {
    names::name(text, "step")
}
