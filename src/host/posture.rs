//! What a member's components really run with, whatever `cluster.toml` says.

use std::collections::BTreeMap;

use serde_json::Value;

use super::sections::Sections;
use crate::error::Result;
use crate::template::from_yaml;

#[derive(Default)]
pub(crate) struct Posture {
    /// The flags of each component that runs, by its name.
    pub flags: BTreeMap<String, BTreeMap<String, String>>,
    pub kubelet: Value,
    /// Each file's mode and `user:group`, by its path.
    pub files: BTreeMap<String, (u32, String)>,
}

impl Posture {
    /// Its arguments are further paths to look at.
    pub const PROBE: &str = include_str!("posture.sh");

    pub fn parse(output: &str) -> Result<Self> {
        let sections = Sections::whole(output)?;
        let flag = |line: &str| {
            let line = line.strip_prefix("--")?;
            let (name, value) = line.split_once('=').unwrap_or((line, "true"));
            Some((name.to_owned(), value.to_owned()))
        };
        let file = |line: &str| {
            let [mode, owner, path] = line.splitn(3, ' ').collect::<Vec<&str>>()[..] else {
                return None;
            };
            Some((
                path.to_owned(),
                (u32::from_str_radix(mode, 8).ok()?, owner.to_owned()),
            ))
        };
        let flags = sections
            .of_kind("flags")
            .map(|(name, text)| (name.to_owned(), text.lines().filter_map(flag).collect()));
        Ok(Self {
            flags: flags.collect(),
            kubelet: from_yaml("the kubelet's settings", sections.text("kubelet"))?
                .pop()
                .unwrap_or_default(),
            files: sections.lines("files").filter_map(file).collect(),
        })
    }
}
