//! The list of hosts in a document, whether written as `[[hosts]]` or as `hosts = [{ ... }]`.
//!
//! Every document here has passed `Config::parse`, so each entry is a table with a valid target.

use toml_edit::visit_mut::{self, VisitMut};
use toml_edit::{ArrayOfTables, Decor, DocumentMut, Item, Table, TableLike, Value};

use super::{list, set};
use crate::config::range;
use crate::error::Result;

pub fn get(document: &mut DocumentMut, position: usize) -> &mut dyn TableLike {
    let entry = document["hosts"][position].as_table_like_mut();
    entry.expect("a checked entry is a table")
}

/// Adds an entry after the last one.
pub fn push(document: &mut DocumentMut, mut entry: Table) {
    if let Some(list) = document.get_mut("hosts").and_then(Item::as_array_mut) {
        if !list.is_empty() {
            return list::insert(list, list.len(), entry.into_inline_table().into());
        }
        document.remove("hosts");
    }
    let mut last = None;
    each_table(document.as_item_mut(), |table| {
        last = last.max(table.position())
    });
    let mut last_host = None;
    if let Some(hosts) = document.get_mut("hosts") {
        each_table(hosts, |table| last_host = last_host.max(table.position()));
    }
    if last_host.is_none() || last_host == last {
        // Comments that end the file belong to what is above them, so the entry goes below.
        let above = document
            .trailing()
            .as_str()
            .unwrap_or_default()
            .trim_end()
            .to_owned();
        let gap = if above.is_empty() { "\n" } else { "\n\n" };
        entry.decor_mut().set_prefix(above + gap);
        entry.set_position(Some(last.unwrap_or(0) + 1));
        document.set_trailing("");
    }
    let hosts = document
        .entry("hosts")
        .or_insert(ArrayOfTables::new().into());
    if let Some(tables) = hosts.as_array_of_tables_mut() {
        tables.push(entry);
    }
}

/// Gives the host at `index` an entry of its own, and returns that entry's position.
pub fn isolate(document: &mut DocumentMut, index: usize) -> Result<usize> {
    let (position, patterns, own) = split(document, index)?;
    let targets = match is_list(document, position) {
        true => Vec::from_iter(
            [&patterns[..own], &patterns[own..=own], &patterns[own + 1..]]
                .into_iter()
                .filter(|part| !part.is_empty())
                .map(Value::from_iter),
        ),
        false => patterns.iter().map(Value::from).collect(),
    };
    let before = if is_list(document, position) {
        own.min(1)
    } else {
        own
    };
    spread(document, position, targets);
    Ok(position + before)
}

pub fn remove(document: &mut DocumentMut, index: usize) -> Result<()> {
    let (position, mut patterns, own) = split(document, index)?;
    patterns.remove(own);
    if !patterns.is_empty() {
        let targets = match is_list(document, position) {
            true => vec![Value::from_iter(patterns)],
            false => patterns.iter().map(Value::from).collect(),
        };
        spread(document, position, targets);
        return Ok(());
    }
    match &mut document["hosts"] {
        Item::ArrayOfTables(tables) => {
            let removed = tables.remove(position);
            keep_comments(document, &removed);
        }
        Item::Value(Value::Array(list)) => list::remove(list, position),
        _ => {}
    }
    Ok(())
}

fn is_list(document: &DocumentMut, position: usize) -> bool {
    document["hosts"][position]["target"].is_array()
}

/// The position of the entry that holds the host at `index`, that entry's targets split around the
/// host, and the host's place among them.
fn split(document: &DocumentMut, mut index: usize) -> Result<(usize, Vec<String>, usize)> {
    let mut position = 0;
    loop {
        let target = &document["hosts"][position]["target"];
        let listed = target
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(Value::as_str);
        let mut all: Vec<String> = listed.chain(target.as_str()).map(str::to_owned).collect();
        for at in 0..all.len() {
            let count = range::expand(&all[at])?.len();
            if index < count {
                let (patterns, own) = range::isolate(&all[at], index)?;
                all.splice(at..=at, patterns);
                return Ok((position, all, at + own));
            }
            index -= count;
        }
        position += 1;
    }
}

/// Turns one entry into as many as there are `targets`, alike in all else.
fn spread(document: &mut DocumentMut, position: usize, targets: Vec<Value>) {
    for _ in 1..targets.len() {
        let mut copy = document["hosts"][position].clone();
        // A table with no position is written right after the one before it.
        each_table(&mut copy, |table| {
            table.set_position(None);
            *table.decor_mut() = Decor::default();
        });
        match (&mut document["hosts"], copy) {
            (Item::ArrayOfTables(tables), Item::Table(copy)) => tables.insert(position + 1, copy),
            (Item::Value(Value::Array(list)), Item::Value(copy)) => {
                list::insert(list, position + 1, copy)
            }
            _ => {}
        }
    }
    for (offset, target) in targets.into_iter().enumerate() {
        let entry = get(document, position + offset);
        if target.is_array() || entry.get("target").and_then(Item::as_str) != target.as_str() {
            set(entry, "target", target);
        }
    }
}

/// A comment right above a removed entry goes with it. One that a blank line sets apart stays.
fn keep_comments(document: &mut DocumentMut, removed: &Table) {
    let above = prefix(removed.decor());
    let kept = above.rfind("\n\n").map_or("", |gap| &above[..=gap]);
    if kept.trim().is_empty() {
        return;
    }
    let mut next = None;
    each_table(document.as_item_mut(), |table| {
        if table.position() > removed.position() && (next.is_none() || table.position() < next) {
            next = table.position();
        }
    });
    if next.is_none() {
        let trailing = document.trailing().as_str().unwrap_or_default();
        return document.set_trailing(format!("{kept}{trailing}"));
    }
    each_table(document.as_item_mut(), |table| {
        if table.position() == next {
            let joined = format!("{kept}{}", prefix(table.decor()));
            table.decor_mut().set_prefix(joined);
        }
    });
}

pub fn prefix(decor: &Decor) -> &str {
    decor
        .prefix()
        .and_then(|raw| raw.as_str())
        .unwrap_or_default()
}

fn each_table(item: &mut Item, action: impl FnMut(&mut Table)) {
    struct Each<F>(F);

    impl<F: FnMut(&mut Table)> VisitMut for Each<F> {
        fn visit_table_mut(&mut self, table: &mut Table) {
            (self.0)(table);
            visit_mut::visit_table_mut(self, table);
        }
    }

    Each(action).visit_item_mut(item);
}
