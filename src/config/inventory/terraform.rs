//! The output of `terraform output -json`, in the shape that docs/inventories.md gives.

use serde_json::Value;

use super::{Imported, identity, labels, port, scalar, size};
use crate::config::range::{self, HOST_LIMIT};
use crate::config::{Host, Role, Table, check, names, suggest, target};
use crate::error::{Error, Result};

const OUTPUTS: [(&str, Role); 3] = [
    ("control_planes", Role::ControlPlane),
    ("workers", Role::Worker),
    ("hosts", Role::Worker),
];

const KEYS: [&str; 10] = [
    "target", "name", "role", "user", "port", "address", "identity", "bastion", "labels", "taints",
];

/// Other outputs are never looked at or shown: they often hold secrets.
pub fn hosts(outputs: &Table) -> Result<Imported> {
    let output = |name: &str| {
        outputs
            .get(name)
            .map(|output| &output["value"])
            .filter(|value| !value.is_null())
    };
    if OUTPUTS.iter().all(|(name, _)| output(name).is_none()) {
        return Err(
            Error::usage("it has no output named control_planes, workers or hosts")
                .with_hint("add one, with a list of addresses as its value"),
        );
    }
    let shared = [
        ("ssh_user", "user"),
        ("ssh_port", "port"),
        ("bastion", "bastion"),
    ];
    let shared = shared
        .iter()
        .filter_map(|(name, key)| Some(((*key).to_owned(), output(name)?.clone())));
    let shared: Table = shared.collect();
    let mut imported = Imported::default();
    for (list, role) in OUTPUTS {
        let items: Vec<(Option<&str>, &Value)> = match output(list) {
            None => continue,
            Some(Value::Array(items)) => items.iter().map(|item| (None, item)).collect(),
            Some(Value::Object(items)) => items
                .iter()
                .map(|(name, item)| (Some(name.as_str()), item))
                .collect(),
            Some(only) => vec![(None, only)],
        };
        if imported.hosts.len() + items.len() > HOST_LIMIT {
            return Err(range::too_many());
        }
        let each: usize = shared.values().map(size).sum();
        range::check_copies(each * (imported.hosts.len() + items.len()))?;
        for (index, (name, item)) in items.into_iter().enumerate() {
            let place = name.map_or_else(
                || format!("{list}[{index}]"),
                |name| format!("{list}[{name:?}]"),
            );
            let host = host(item, name, role, &shared, &mut imported)
                .map_err(|error| error.within(place))?;
            imported.hosts.push(host);
        }
    }
    Ok(imported)
}

fn host(
    item: &Value,
    name: Option<&str>,
    role: Role,
    shared: &Table,
    imported: &mut Imported,
) -> Result<Host> {
    let mut own = match item {
        Value::Object(own) => own.clone(),
        target => Table::from_iter([("target".to_owned(), target.clone())]),
    };
    // Terraform writes null for an unset attribute, and "" for an address that was not assigned.
    own.retain(|_, value| !value.is_null() && value != "");
    if let Some(key) = own.keys().find(|key| !KEYS.contains(&key.as_str())) {
        return Err(Error::usage(format!("unknown key {key:?}")).with_hint(
            match suggest(key, KEYS) {
                Some(meant) => format!("did you mean `{meant}`?"),
                None => format!("expected one of: {}", KEYS.join(", ")),
            },
        ));
    }
    let text = |key: &str| {
        own.get(key)
            .or(shared.get(key))
            .map(|value| scalar(value, key))
            .transpose()
    };
    let list = |key: &str| -> Result<Vec<String>> {
        match own.get(key) {
            Some(Value::Array(items)) => items.iter().map(|item| scalar(item, key)).collect(),
            _ => Ok(Vec::from_iter(text(key)?)),
        }
    };
    let written =
        text("target")?.ok_or_else(|| Error::usage("it has no `target`, or an empty one"))?;
    let mut target: crate::config::Target = written.parse()?;
    target.user = target
        .user
        .or(text("user")?.map(|user| names::user(&user)).transpose()?);
    target.port = target
        .port
        .or(text("port")?.map(|text| port(&text)).transpose()?);
    let name = text("name")?.or(name.map(str::to_owned));
    Ok(Host {
        target,
        name: name.map(|name| imported.node_name(&name)).transpose()?,
        role: text("role")?.map_or(Ok(role), |role| role.parse())?,
        addresses: list("address")?
            .iter()
            .map(|ip| check::address(ip))
            .collect::<Result<_>>()?,
        labels: match own.get("labels") {
            None => Default::default(),
            Some(Value::Object(table)) => labels(table)?,
            Some(_) => return Err(Error::usage("`labels` must be a map")),
        },
        taints: list("taints")?
            .iter()
            .map(|taint| taint.parse())
            .collect::<Result<_>>()?,
        identity: text("identity")?.map(|path| identity(&path)).transpose()?,
        bastion: text("bastion")?
            .map(|hops| target::bastion(&hops))
            .transpose()?,
        kubelet: Table::new(),
    })
}
