//! Merges the user's pass-through tables into boot's documents, so that adding one flag never
//! drops one of boot's.

use serde_json::{Value, json};

use super::Table;

pub(super) const NAMED_LISTS: [&str; 4] =
    ["extraArgs", "kubeletExtraArgs", "extraEnvs", "extraVolumes"];

pub(super) const UNIONS: [&str; 5] = [
    "certSANs",
    "serverCertSANs",
    "peerCertSANs",
    "ignorePreflightErrors",
    "skipPhases",
];

/// Tables merge deeply. Lists of arguments, variables and volumes merge by name and come out as
/// v1beta4 lists; lists of names and phases are unions; any other value replaces.
pub fn merge(base: &mut Value, over: &Table) {
    if !base.is_object() {
        *base = json!({});
    }
    for (key, new) in over {
        let old = &mut base[key];
        let named = NAMED_LISTS.contains(&key.as_str());
        if let Some(items) = named.then(|| named_items(key, new)).flatten() {
            *old = by_name(named_items(key, old).unwrap_or_default(), items).into();
            continue;
        }
        match (old, new) {
            (old, Value::Object(table)) => merge(old, table),
            (Value::Array(old), Value::Array(new)) if UNIONS.contains(&key.as_str()) => {
                for item in new {
                    if !old.contains(item) {
                        old.push(item.clone());
                    }
                }
            }
            (old, new) => *old = new.clone(),
        }
    }
}

/// The list form of either way to write named items, or `None` if `value` is neither.
pub(super) fn named_items(key: &str, value: &Value) -> Option<Vec<Value>> {
    let mut items = match value {
        Value::Array(items) => items.clone(),
        Value::Object(table) if key != "extraVolumes" => {
            let repeated = table.iter().flat_map(|(name, value)| {
                let values = value
                    .as_array()
                    .map_or(std::slice::from_ref(value), Vec::as_slice);
                values
                    .iter()
                    .map(move |value| json!({ "name": name, "value": value }))
            });
            repeated.collect()
        }
        _ => return None,
    };
    for item in &mut items {
        item.get("name")?.as_str()?;
        match item.get_mut("value") {
            Some(value @ (Value::Number(_) | Value::Bool(_))) => *value = value.to_string().into(),
            Some(Value::String(_)) | None => {}
            Some(_) => return None,
        }
    }
    Some(items)
}

/// The user's items come last and in their own order, which matters for repeated flags.
fn by_name(mut old: Vec<Value>, new: Vec<Value>) -> Vec<Value> {
    old.retain(|item| new.iter().all(|other| other["name"] != item["name"]));
    old.extend(new);
    old
}
