//! An Ansible inventory, whatever it was written in: hosts, nested groups, and their variables.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::rc::Rc;

use serde::Deserialize;
use serde_json::Value;

use crate::config::Table;
use crate::config::range::{self, HOST_LIMIT};
use crate::error::{Cause, Error, Result};

const DEPTH_LIMIT: usize = 32;
const MEMBERSHIP_LIMIT: usize = 1_000_000;

#[derive(Default)]
pub struct Inventory {
    /// In the order of first mention.
    hosts: Vec<Entry>,
    index: HashMap<String, usize>,
    groups: BTreeMap<String, Group>,
    mentions: usize,
}

#[derive(Default)]
struct Entry {
    name: String,
    port: Option<u16>,
    /// The variables of each mention. The hosts of a range share theirs.
    vars: Vec<Rc<Table>>,
    /// From `host_vars/`.
    filed: Table,
}

#[derive(Default)]
struct Group {
    hosts: BTreeSet<usize>,
    children: BTreeSet<String>,
    vars: Table,
    /// From `group_vars/`.
    filed: Table,
}

/// A host with all that it inherits.
pub struct Member<'a> {
    pub name: &'a str,
    pub groups: Vec<&'a str>,
    /// The host's own variables, the strongest first.
    pub own: Vec<&'a Table>,
    /// Its groups' variables, the strongest first.
    inherited: Vec<&'a Table>,
}

impl<'a> Member<'a> {
    pub fn tables(&self) -> impl Iterator<Item = &'a Table> {
        self.own.iter().chain(&self.inherited).copied()
    }

    pub fn get(&self, variable: &str) -> Option<&'a Value> {
        self.tables().find_map(|table| table.get(variable))
    }
}

impl Inventory {
    /// `pattern` may hold ranges, a port, and in a plain list a user.
    pub fn add_hosts(&mut self, group: &str, pattern: &str, vars: Table) -> Result<()> {
        let vars: Rc<Table> = Rc::new(lower_case(vars));
        let own_port = vars
            .get("ansible_port")
            .map(|port| super::scalar(port, "ansible_port"));
        let own_port: Option<u16> = own_port.and_then(|text| text.ok()?.parse().ok());
        for written in range::expand(pattern)? {
            let (name, implied) = split(&written);
            let port: Option<u16> =
                own_port.or_else(|| implied.get("ansible_port")?.as_str()?.parse().ok());
            // In Ansible a name is one host. A plain list may tell machines apart by port alone.
            let known: Option<&Entry> = self.index.get(&name).map(|&index| &self.hosts[index]);
            let key = if group == "ungrouped" && known.is_some_and(|known| known.port != port) {
                &written
            } else {
                &name
            };
            let index = *self.index.entry(key.clone()).or_insert(self.hosts.len());
            if index == self.hosts.len() {
                self.hosts.push(Entry {
                    name,
                    ..Entry::default()
                });
            }
            let entry: &mut Entry = &mut self.hosts[index];
            entry.port = port.or(entry.port);
            let tables: [Rc<Table>; 2] = [Rc::new(implied), vars.clone()];
            entry
                .vars
                .extend(tables.into_iter().filter(|table| !table.is_empty()));
            self.group(group).hosts.insert(index);
            self.mentions += 1;
            if self.hosts.len() > HOST_LIMIT {
                return Err(range::too_many());
            }
            check_memberships(self.mentions)?;
        }
        Ok(())
    }

    /// Kubespray's playbooks make this group when the inventory does not.
    pub fn add_k8s_cluster(&mut self) {
        for child in [
            "kube_control_plane",
            "kube_node",
            "kube-master",
            "kube-node",
        ] {
            if self.groups.contains_key(child) {
                self.add_child("k8s_cluster", child);
            }
        }
    }

    /// Where the variables of `group_vars/NAME` go, if there is such a group.
    pub fn filed_for_group(&mut self, name: &str) -> Option<&mut Table> {
        (name == "all" || self.groups.contains_key(name)).then(|| &mut self.group(name).filed)
    }

    /// Where the variables of `host_vars/NAME` go, if there is such a host.
    pub fn filed_for_host(&mut self, name: &str) -> Option<&mut Table> {
        self.index
            .get(name)
            .map(|&index| &mut self.hosts[index].filed)
    }

    pub fn add_child(&mut self, parent: &str, child: &str) {
        self.group(child);
        self.group(parent).children.insert(child.to_owned());
    }

    pub fn add_vars(&mut self, group: &str, vars: Table) {
        self.group(group).vars.extend(lower_case(vars));
    }

    pub fn group_names(&self) -> impl Iterator<Item = &str> {
        self.groups.keys().map(String::as_str)
    }

    fn group(&mut self, name: &str) -> &mut Group {
        self.groups.entry(name.to_owned()).or_default()
    }

    /// As in Ansible, a host's own variable beats its group's, which beats the parent group's;
    /// between groups of one depth, the later name wins. Any file of `group_vars/` beats the groups'
    /// variables in the inventory itself.
    pub fn members(&self) -> Result<Vec<Member<'_>>> {
        let mut order: Vec<_> = self.depths()?.into_iter().collect();
        order.sort_by_key(|&(name, depth)| Reverse((depth, name)));
        let mut members: Vec<_> = (self.hosts.iter())
            .map(|entry| Member {
                name: &entry.name,
                groups: Vec::new(),
                own: std::iter::once(&entry.filed)
                    .chain(entry.vars.iter().rev().map(Rc::as_ref))
                    .collect(),
                inherited: Vec::new(),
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
            }
            within.insert(name, hosts);
        }
        for member in &mut members {
            let groups = member.groups.iter().map(|name| &self.groups[*name]);
            let filed = groups.clone().map(|group| &group.filed);
            let tables = filed.chain(groups.map(|group| &group.vars));
            member.inherited = tables.filter(|table| !table.is_empty()).collect();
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

pub fn lower_case(vars: Table) -> Table {
    let lower = |(key, value): (String, Value)| (key.to_ascii_lowercase(), value);
    vars.into_iter().map(lower).collect()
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
