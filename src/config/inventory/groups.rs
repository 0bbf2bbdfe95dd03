//! An Ansible inventory, whatever it was written in: hosts, nested groups, and their variables.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap};

use serde::Deserialize;
use serde_json::Value;

use super::ansible::is_used;
use crate::config::Table;
use crate::config::range::{self, HOST_LIMIT};
use crate::error::{Cause, Error, Result};

const DEPTH_LIMIT: usize = 32;
const MEMBERSHIP_LIMIT: usize = 1_000_000;

#[derive(Default)]
pub struct Inventory {
    /// Each host's name and own variables, in the order of first mention.
    hosts: Vec<(String, Table)>,
    index: HashMap<String, usize>,
    groups: BTreeMap<String, Group>,
    mentions: usize,
}

#[derive(Default)]
struct Group {
    hosts: BTreeSet<usize>,
    children: BTreeSet<String>,
    vars: Table,
}

/// A host with all that it inherits.
pub struct Member<'a> {
    pub name: &'a str,
    pub groups: Vec<&'a str>,
    pub vars: BTreeMap<&'a str, &'a Value>,
}

impl Inventory {
    /// `pattern` may hold ranges, a port, and in a plain list a user.
    pub fn add_hosts(&mut self, group: &str, pattern: &str, vars: Table) -> Result<()> {
        let vars = used(vars);
        for written in range::expand(pattern)? {
            let (name, mut own) = split(&written);
            own.extend(vars.clone());
            // In Ansible a name is one host. A plain list may tell machines apart by port alone.
            let key = if group == "ungrouped" && self.has_other_port(&name, &own) {
                &written
            } else {
                &name
            };
            let index = *self.index.entry(key.clone()).or_insert(self.hosts.len());
            if index == self.hosts.len() {
                self.hosts.push((name, Table::new()));
            }
            self.hosts[index].1.extend(own);
            self.group(group).hosts.insert(index);
            self.mentions += 1;
            if self.hosts.len() > HOST_LIMIT {
                return Err(range::too_many());
            }
            check_memberships(self.mentions)?;
        }
        Ok(())
    }

    fn has_other_port(&self, name: &str, vars: &Table) -> bool {
        let known = self.index.get(name).map(|&index| &self.hosts[index].1);
        known.is_some_and(|known| known.get("ansible_port") != vars.get("ansible_port"))
    }

    pub fn add_child(&mut self, parent: &str, child: &str) {
        self.group(child);
        self.group(parent).children.insert(child.to_owned());
    }

    pub fn add_vars(&mut self, group: &str, vars: Table) {
        self.group(group).vars.extend(used(vars));
    }

    pub fn group_names(&self) -> impl Iterator<Item = &str> {
        self.groups.keys().map(String::as_str)
    }

    fn group(&mut self, name: &str) -> &mut Group {
        self.groups.entry(name.to_owned()).or_default()
    }

    /// As in Ansible, a host's own variable beats its group's, which beats the parent group's;
    /// between groups of one depth, the later name wins.
    pub fn members(&self) -> Result<Vec<Member<'_>>> {
        let mut order: Vec<_> = self.depths()?.into_iter().collect();
        order.sort_by_key(|&(name, depth)| Reverse((depth, name)));
        let mut members: Vec<_> = (self.hosts.iter())
            .map(|(name, vars)| Member {
                name,
                groups: Vec::new(),
                vars: vars
                    .iter()
                    .map(|(key, value)| (key.as_str(), value))
                    .collect(),
            })
            .collect();
        let mut within: HashMap<&str, BTreeSet<usize>> = HashMap::new();
        let mut memberships = 0;
        for (name, _) in order {
            let group = &self.groups[name];
            let mut hosts = match name {
                "all" => (0..members.len()).collect(),
                _ => group.hosts.clone(),
            };
            for inherited in group
                .children
                .iter()
                .filter_map(|child| within.get(child.as_str()))
            {
                memberships += inherited.len();
                check_memberships(memberships)?;
                hosts.extend(inherited);
            }
            for &index in &hosts {
                members[index].groups.push(name);
                for (key, value) in &group.vars {
                    members[index].vars.entry(key).or_insert(value);
                }
            }
            within.insert(name, hosts);
        }
        Ok(members)
    }

    /// The length of the longest path from `all` to each group.
    fn depths(&self) -> Result<BTreeMap<&str, usize>> {
        let mut depths: BTreeMap<_, _> = self
            .group_names()
            .map(|name| (name, usize::from(name != "all")))
            .collect();
        let mut moved = true;
        while std::mem::take(&mut moved) {
            for (name, group) in &self.groups {
                let below = depths[name.as_str()] + 1;
                for child in &group.children {
                    if below > DEPTH_LIMIT {
                        return Err(Error::usage(format!(
                            "the group {child} is in a loop, or nests deeper than the limit of {DEPTH_LIMIT}"
                        )));
                    }
                    if depths[child.as_str()] < below {
                        depths.insert(child, below);
                        moved = true;
                    }
                }
            }
        }
        Ok(depths)
    }
}

/// The variables that mean something to boot, with their names in lower case.
fn used(vars: Table) -> Table {
    let lower = vars
        .into_iter()
        .map(|(key, value)| (key.to_ascii_lowercase(), value));
    lower.filter(|(key, _)| is_used(key)).collect()
}

fn check_memberships(count: usize) -> Result<()> {
    match count > MEMBERSHIP_LIMIT {
        true => Err(Error::usage(format!(
            "its groups have more than {MEMBERSHIP_LIMIT} members in all"
        ))),
        false => Ok(()),
    }
}

/// A host's name, and the variables that `USER@` and `:PORT` stand for. What is no target may
/// still be the name of a host that has an `ansible_host`.
fn split(written: &str) -> (String, Table) {
    let Ok(target) = written.parse::<crate::config::Target>() else {
        return (written.to_owned(), Table::new());
    };
    let user = target
        .user
        .map(|user| ("ansible_user".to_owned(), user.into()));
    let port = target
        .port
        .map(|port| ("ansible_port".to_owned(), port.to_string().into()));
    (target.host, user.into_iter().chain(port).collect())
}

/// Reads the output of `ansible-inventory --list`.
pub fn from_list(mut document: Table) -> Result<Inventory> {
    #[derive(Default, Deserialize)]
    #[serde(default)]
    struct Listed {
        hosts: Vec<String>,
        children: Vec<String>,
        vars: Table,
    }

    let meta = document.remove("_meta").unwrap_or_default();
    let mut inventory = Inventory::default();
    for (name, group) in document {
        let group =
            Listed::deserialize(group).or_usage(format!("the group {name} is malformed"))?;
        for host in &group.hosts {
            let vars = meta["hostvars"][host]
                .as_object()
                .cloned()
                .unwrap_or_default();
            inventory.add_hosts(
                &name,
                host,
                vars.into_iter()
                    .map(|(key, value)| (key, unwrapped(value)))
                    .collect(),
            )?;
        }
        for child in &group.children {
            inventory.add_child(&name, child);
        }
        inventory.add_vars(&name, group.vars);
    }
    Ok(inventory)
}

/// Ansible wraps the strings that came from a dynamic inventory.
fn unwrapped(mut value: Value) -> Value {
    value
        .get_mut("__ansible_unsafe")
        .map(Value::take)
        .unwrap_or(value)
}
