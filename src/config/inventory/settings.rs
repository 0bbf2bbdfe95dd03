//! A first `cluster.toml` that has an inventory's settings as well as its hosts.

use time::Date;
use toml_edit::{DocumentMut, Item, Table, Value};

use super::first_few;
use crate::config::{Config, Folder};
use crate::error::{Cause, Result};
use crate::release::{Wanted, check_support};

const LISTED_LIMIT: usize = 1000;
const LINE_WIDTH: usize = 100;

/// What an inventory says of the cluster as a whole.
#[derive(Default)]
pub(crate) struct Settings {
    pub(super) kubernetes: Option<Wanted>,
    /// Whether the inventory is of a tool that chooses a version.
    pub(super) expects_version: bool,
    pub(super) keys: Vec<Setting>,
    /// The names of the variables that mean nothing to boot.
    pub(super) left_out: Vec<String>,
    pub warnings: Vec<String>,
}

/// Keys that are written together or not at all.
pub(crate) struct Setting {
    /// What the inventory calls it.
    pub from: String,
    pub values: Vec<(Vec<String>, Value)>,
}

impl Setting {
    pub fn new(from: &str, path: &[&str], value: impl Into<Value>) -> Self {
        let mut setting: Self = Self {
            from: from.to_owned(),
            values: Vec::new(),
        };
        setting.add(path, value);
        setting
    }

    pub fn add(&mut self, path: &[&str], value: impl Into<Value>) {
        self.values.push((
            path.iter().map(|key| (*key).to_owned()).collect(),
            value.into(),
        ));
    }
}

impl Settings {
    /// The inventory's version of Kubernetes, if it has one that boot installs.
    pub fn version(&mut self, today: Date) -> Option<Wanted> {
        let why: String = match self
            .kubernetes
            .map(|wanted| check_support(wanted, false, today))
        {
            Some(Ok(_)) => return self.kubernetes,
            Some(Err(error)) => error.message.clone(),
            None if self.expects_version => "the inventory gives no kube_version".to_owned(),
            None => return None,
        };
        self.warnings.push(format!(
            "{why}; cluster.toml has Kubernetes {}",
            Wanted::default()
        ));
        None
    }

    /// `plain`, which is a starter's text, with every setting that is valid.
    pub fn add_to(&mut self, plain: &str, folder: &Folder) -> Result<String> {
        let note: String = note(&self.left_out);
        if !note.is_empty() {
            self.warnings.push(format!(
                "variables were left out, and cluster.toml lists them: {}",
                first_few(self.left_out.iter().map(String::as_str))
            ));
        }
        let checked = |keys: &[&Setting]| -> Result<String> {
            let text: String = with_settings(plain, keys, &note)?;
            Config::parse(&text, folder).map(|_| text)
        };
        if let Ok(text) = checked(&Vec::from_iter(&self.keys)) {
            return Ok(text);
        }
        let mut kept: Vec<&Setting> = Vec::new();
        for setting in &self.keys {
            kept.push(setting);
            if let Err(error) = checked(&kept) {
                self.warnings
                    .push(format!("{} was left out: {error}", setting.from));
                kept.pop();
            }
        }
        with_settings(plain, &kept, &note)
    }
}

/// New tables and the note go between the starter's own tables and its hosts.
fn with_settings(plain: &str, keys: &[&Setting], note: &str) -> Result<String> {
    if keys.is_empty() && note.is_empty() {
        return Ok(plain.to_owned());
    }
    let values = || keys.iter().flat_map(|setting| &setting.values);
    let (head, hosts) = plain.split_at(plain.find("\n[[hosts]]\n").unwrap_or(plain.len()));
    let is_replaced = |line: &str| {
        let key = line.trim_start_matches("# ").split(" = ").next();
        values().any(|(path, _)| path[0] == "network" && Some(path[1].as_str()) == key)
    };
    let head: String = head
        .split_inclusive('\n')
        .filter(|line| !is_replaced(line))
        .collect();
    let mut head: DocumentMut = head.parse().or_failed("cannot read the new cluster.toml")?;
    let mut more: DocumentMut = DocumentMut::new();
    for (path, value) in values() {
        let document: &mut DocumentMut = if head.contains_key(&path[0]) {
            &mut head
        } else {
            &mut more
        };
        insert(document.as_item_mut(), path, value);
    }
    let gap: &str = if more.is_empty() { "" } else { "\n" };
    Ok(format!("{head}{gap}{more}{note}{hosts}"))
}

fn insert(item: &mut Item, path: &[String], value: &Value) {
    let Some((key, rest)) = path.split_first() else {
        *item = Item::Value(value.clone());
        return;
    };
    if item.is_none() {
        let mut table: Table = Table::new();
        table.set_implicit(true);
        *item = Item::Table(table);
    }
    insert(&mut item[key], rest, value);
}

fn note(left_out: &[String]) -> String {
    let mut lines: Vec<String> = Vec::new();
    let more: Option<&str> = (left_out.len() > LISTED_LIMIT).then_some("and more");
    for name in left_out
        .iter()
        .take(LISTED_LIMIT)
        .map(String::as_str)
        .chain(more)
    {
        match lines
            .last_mut()
            .filter(|line| line.len() + name.len() < LINE_WIDTH)
        {
            Some(line) => line.extend([" ", name]),
            None => lines.push(format!("#   {name}")),
        }
    }
    match lines.is_empty() {
        true => String::new(),
        false => format!(
            "\n# These variables of the inventory were left out:\n{}\n",
            lines.join("\n")
        ),
    }
}
