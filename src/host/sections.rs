//! The output of a probe: lines under `== NAME` headings.

use std::collections::BTreeMap;

use crate::error::{Error, Result};

pub struct Sections<'a>(BTreeMap<&'a str, &'a str>);

impl<'a> Sections<'a> {
    pub fn parse(output: &'a str) -> Self {
        let sections = output.split("\n== ").skip(1);
        let named = sections.map(|section| section.split_once('\n').unwrap_or((section, "")));
        Self(named.collect())
    }

    /// Half an answer could make a member look like a blank host.
    pub fn whole(output: &'a str) -> Result<Self> {
        let whole = Some(Self::parse(output)).filter(|all| all.get("end").is_some());
        whole.ok_or_else(|| Error::failed("the host's answer to boot's probe was cut short"))
    }

    pub fn get(&self, name: &str) -> Option<&'a str> {
        self.0.get(name).map(|body| body.trim())
    }

    /// The section's text, or nothing when it is missing.
    pub fn text(&self, name: &str) -> &'a str {
        self.get(name).unwrap_or_default()
    }

    pub fn lines(&self, name: &str) -> impl Iterator<Item = &'a str> + use<'a> {
        let body = self.0.get(name).copied().unwrap_or_default();
        body.lines().filter(|line| !line.is_empty())
    }

    /// The sections headed `KIND NAME`, by name.
    pub fn of_kind(&self, kind: &str) -> impl Iterator<Item = (&'a str, &'a str)> {
        self.0.iter().filter_map(move |(heading, body)| {
            let name = heading.strip_prefix(kind)?.strip_prefix(' ')?;
            Some((name, body.trim()))
        })
    }
}
