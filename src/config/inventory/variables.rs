//! The variables of a whole cluster, and which of them have been used.

use std::collections::{BTreeSet, HashSet};

use serde_json::Value;

use super::groups::Member;
use super::var_files::is_encrypted;
use super::{ansible, scalar};
use crate::config::Table;

/// These bound variables that refer to themselves.
const PASSES: usize = 8;
const LONGEST: usize = 64 * 1024;

pub(crate) struct Variables<'a> {
    /// The first one speaks for the cluster.
    members: &'a [Member<'a>],
    used: BTreeSet<String>,
    pub warnings: Vec<String>,
}

impl<'a> Variables<'a> {
    pub fn new(members: &'a [Member<'a>]) -> Self {
        Self {
            members,
            used: ansible::variables().map(str::to_owned).collect(),
            warnings: Vec::new(),
        }
    }

    pub fn has_group(&self, groups: &[&str]) -> bool {
        let mut all = self.members.iter().flat_map(|member| &member.groups);
        all.any(|group| groups.contains(group))
    }

    pub fn leave_out(&mut self, name: &str, why: impl std::fmt::Display) {
        self.warnings.push(format!("{name} was left out: {why}"));
    }

    pub fn value(&mut self, name: &str) -> Option<&'a Value> {
        let value: &Value = self.members.first()?.get(name)?;
        let differs = |member: &&Member| {
            !member
                .get(name)
                .is_some_and(|own| std::ptr::eq(own, value) || own == value)
        };
        if self.used.insert(name.to_owned())
            && let Some(other) = self.members.iter().find(differs)
        {
            let (first, other) = (
                self.members[0].name.escape_debug(),
                other.name.escape_debug(),
            );
            self.warnings.push(format!(
                "{name} differs between {first} and {other}; that of {first} was taken"
            ));
        }
        Some(value).filter(|value| !value.is_null() && *value != "")
    }

    /// `None`, with a warning, for what only Ansible can work out.
    pub fn text(&mut self, name: &str) -> Option<String> {
        let value: &Value = self.value(name)?;
        self.text_of(name, value)
    }

    pub fn text_of(&mut self, name: &str, value: &Value) -> Option<String> {
        let why: &str = match scalar(value, name).map(|text| self.fill(text)) {
            Ok(text) if is_encrypted(&text) => "it is encrypted",
            Ok(text) if text.contains("{{") || text.contains("{%") => "it is a Jinja expression",
            Ok(text) => return Some(text),
            Err(_) => "it is not a string or a whole number",
        };
        self.leave_out(name, why);
        None
    }

    pub fn flag(&mut self, name: &str) -> Option<bool> {
        let text: String = self.text(name)?.to_ascii_lowercase();
        Some(["true", "yes", "on", "y", "1"].contains(&text.as_str()))
    }

    /// The items of a list, which an INI file holds as a Python literal; or one item alone.
    pub fn list(&mut self, name: &str) -> Vec<Value> {
        match self.value(name) {
            None => Vec::new(),
            Some(Value::Array(items)) => items.clone(),
            Some(Value::String(text)) if let Ok(items) = serde_saphyr::from_str(text) => items,
            Some(only) => vec![only.clone()],
        }
    }

    /// Replaces each `{{ NAME }}` that is a plain value, and keeps any other expression.
    pub fn fill(&mut self, mut text: String) -> String {
        for _ in 0..PASSES {
            let mut parts = text.split("{{");
            let mut filled: String = parts.next().unwrap_or_default().to_owned();
            for part in parts {
                let known = part.split_once("}}").and_then(|(name, rest)| {
                    let value: &Value = self.value(&name.trim().to_ascii_lowercase())?;
                    Some(
                        scalar(value, name)
                            .ok()
                            .filter(|text| !is_encrypted(text))?
                            + rest,
                    )
                });
                filled += &known.unwrap_or_else(|| format!("{{{{{part}"));
                if filled.len() > LONGEST {
                    return text;
                }
            }
            text = filled;
        }
        text
    }

    /// The names that nothing has asked for.
    pub fn unused(&self) -> BTreeSet<&'a str> {
        let mut seen: HashSet<*const Table> = HashSet::new();
        let tables = self.members.iter().flat_map(Member::tables);
        let names = tables
            .filter(|table| seen.insert(*table))
            .flat_map(Table::keys);
        names
            .map(String::as_str)
            .filter(|name| !self.used.contains(*name))
            .collect()
    }
}
