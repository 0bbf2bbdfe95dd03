//! Ansible's YAML inventories.

use std::fmt;
use std::marker::PhantomData;

use serde::Deserialize;
use serde::de::{Deserializer, MapAccess, Visitor};

use super::groups::Inventory;
use super::offset;
use crate::config::Table;
use crate::config::excerpt::excerpt;
use crate::error::{Error, Result};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Group {
    hosts: Option<InOrder<Table>>,
    children: Option<InOrder<Group>>,
    vars: Option<Table>,
}

/// A mapping in the file's order, whose values may be left out.
struct InOrder<T>(Vec<(String, Option<T>)>);

impl<'de, T: Deserialize<'de>> Deserialize<'de> for InOrder<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Entries<T>(PhantomData<T>);

        impl<'de, T: Deserialize<'de>> Visitor<'de> for Entries<T> {
            type Value = InOrder<T>;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("names, each followed by a colon")
            }

            fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<InOrder<T>, A::Error> {
                let entries = std::iter::from_fn(|| map.next_entry().transpose());
                entries.collect::<Result<_, _>>().map(InOrder)
            }
        }

        deserializer.deserialize_map(Entries(PhantomData))
    }
}

pub fn parse(text: &str, shown: &str) -> Result<Inventory> {
    let groups: InOrder<Group> = serde_saphyr::from_str(text).map_err(|cause| {
        // The library's own snippet would show nearby lines, passwords and all.
        let error = Error::usage("it is not an Ansible inventory in YAML")
            .because(cause.without_snippet())
            .with_hint(
                "a group has `hosts`, `children` and `vars`, and each host's name ends in a colon",
            );
        match cause.location() {
            Some(at) => error.with_excerpt(excerpt(
                shown,
                text,
                offset(text, at.line() as usize, at.column() as usize),
            )),
            None => error,
        }
    })?;
    let mut inventory = Inventory::default();
    add(None, groups, &mut inventory)?;
    Ok(inventory)
}

fn add(parent: Option<&str>, groups: InOrder<Group>, inventory: &mut Inventory) -> Result<()> {
    for (name, group) in groups.0 {
        if let Some(parent) = parent {
            inventory.add_child(parent, &name);
        }
        let Some(group) = group else { continue };
        inventory.add_vars(&name, group.vars.unwrap_or_default());
        for (pattern, vars) in group.hosts.into_iter().flat_map(|hosts| hosts.0) {
            inventory.add_hosts(&name, &pattern, vars.unwrap_or_default())?;
        }
        if let Some(children) = group.children {
            add(Some(&name), children, inventory)?;
        }
    }
    Ok(())
}
