//! Ansible's INI inventories. A plain list of hosts is one with no sections, whose lines may end
//! in a role.

use super::groups::Inventory;
use crate::config::excerpt::excerpt;
use crate::config::{Role, Table, Target, range};
use crate::error::{Error, Result};

enum Section {
    Hosts,
    Children,
    Vars,
}

pub fn parse(text: &str, shown: &str) -> Result<Inventory> {
    let mut inventory = Inventory::default();
    let mut current = ("ungrouped", Section::Hosts);
    let mut offset = 0;
    for raw in text.split_inclusive('\n') {
        let start = offset + raw.len() - raw.trim_start().len();
        read_line(raw.trim(), &mut current, &mut inventory)
            .map_err(|error| error.with_excerpt(excerpt(shown, text, start)))?;
        offset += raw.len();
    }
    Ok(inventory)
}

fn read_line<'a>(
    line: &'a str,
    current: &mut (&'a str, Section),
    inventory: &mut Inventory,
) -> Result<()> {
    if line.is_empty() || line.starts_with(['#', ';']) {
        return Ok(());
    }
    if let Some(section) = header(line)? {
        inventory.add_vars(section.0, Table::new());
        *current = section;
        return Ok(());
    }
    let (group, section) = current;
    match section {
        Section::Hosts => return host_line(line, group, inventory),
        Section::Children => match uncommented(line) {
            child if !child.contains(char::is_whitespace) => inventory.add_child(group, child),
            _ => return Err(Error::usage("expected the name of one group")),
        },
        Section::Vars => {
            let (key, value) = line
                .split_once('=')
                .ok_or_else(|| Error::usage("expected NAME=VALUE"))?;
            let value = unquoted(value.trim()).unwrap_or_else(|| uncommented(value));
            inventory.add_vars(
                group,
                Table::from_iter([(key.trim().to_owned(), value.into())]),
            );
        }
    }
    Ok(())
}

fn uncommented(text: &str) -> &str {
    let starts_comment = |&(at, _): &(usize, &str)| text[..at].ends_with(char::is_whitespace);
    let end = text.match_indices(['#', ';']).find(starts_comment);
    text[..end.map_or(text.len(), |(at, _)| at)].trim()
}

fn unquoted(text: &str) -> Option<&str> {
    let quote = text.chars().next().filter(|c| matches!(c, '"' | '\''))?;
    Some(text[1..].rsplit_once(quote)?.0)
}

fn header(line: &str) -> Result<Option<(&str, Section)>> {
    let inner = uncommented(line)
        .strip_prefix('[')
        .and_then(|rest| rest.strip_suffix(']'));
    let Some(inner) = inner.filter(|inner| inner.parse::<std::net::Ipv6Addr>().is_err()) else {
        return Ok(None);
    };
    let (group, kind) = inner.split_once(':').unwrap_or((inner, "hosts"));
    let section = match kind.trim().to_ascii_lowercase().as_str() {
        "hosts" => Section::Hosts,
        "children" => Section::Children,
        "vars" => Section::Vars,
        _ => {
            return Err(Error::usage(format!("unknown kind of section {kind:?}"))
                .with_hint("write [GROUP], [GROUP:children] or [GROUP:vars]"));
        }
    };
    Ok(Some((group.trim(), section)))
}

fn host_line(line: &str, group: &str, inventory: &mut Inventory) -> Result<()> {
    let words = shlex::split(line).ok_or_else(|| Error::usage("a quote is not closed"))?;
    let Some((pattern, settings)) = words.split_first() else {
        return Ok(());
    };
    let mut vars = Table::new();
    for word in settings.iter().take_while(|word| !word.starts_with(';')) {
        let (key, value) = match word.split_once('=') {
            Some(pair) if !pair.0.is_empty() => pair,
            _ if word.parse::<Role>().is_ok() => ("boot_role", word.as_str()),
            _ => {
                return Err(Error::usage("expected a role or NAME=VALUE after the host")
                    .with_hint(
                        "write one host to a line, then `control-plane`, `worker` or nothing",
                    ));
            }
        };
        if key == "boot_role" && vars.contains_key(key) {
            return Err(Error::usage("a host has one role").with_hint(
                "write `control-plane`; to run pods there, set schedule_on_control_plane = true",
            ));
        }
        vars.insert(key.to_ascii_lowercase(), value.into());
    }
    // Checked here, where the line is known. With an address of its own the name is only a name.
    let addressed = vars.contains_key("ansible_host") || vars.contains_key("ansible_ssh_host");
    if !addressed {
        range::expand(pattern)?
            .iter()
            .try_for_each(|host| host.parse::<Target>().map(drop))?;
    }
    inventory.add_hosts(group, pattern, vars)
}
