//! What one document sets beyond another, so that `cluster.toml` holds only that.

use serde_json::Value;

use crate::config::Table;

/// The keys of `own` whose values differ from those of `base`.
pub(super) fn beyond(own: &Value, base: &Value) -> Table {
    let differing = own
        .as_object()
        .into_iter()
        .flatten()
        .filter_map(|(key, value)| {
            let kept = match (value, &base[key]) {
                (value, theirs) if value == theirs => return None,
                (Value::Object(_), theirs) => Value::Object(beyond(value, theirs)),
                // Go prints the fields that were never set, and which it has varies with the version.
                (value, Value::Null) if value == "" || value == "0s" => return None,
                (value, _) => value.clone(),
            };
            let is_empty = kept.is_null() || kept.as_object().is_some_and(Table::is_empty);
            (!is_empty).then(|| (key.clone(), kept))
        });
    differing.collect()
}

/// Takes out the value at a dotted path, and any table that this leaves empty.
pub(super) fn take(table: &mut Table, path: &str) -> Option<Value> {
    let Some((key, rest)) = path.split_once('.') else {
        return table.remove(path);
    };
    let inner = table.get_mut(key)?.as_object_mut()?;
    let taken = take(inner, rest);
    if inner.is_empty() {
        table.remove(key);
    }
    taken
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_what_was_set_is_kept() {
        let base = json!({"a": 1, "t": {"x": null, "y": "1m"}, "list": [1]});
        let own = json!({
            "a": 1, "t": {"x": 0, "y": "1m", "old": "0s"}, "list": [1, 2], "gone": "", "null": null,
            "failSwapOn": false, "gates": {"On": true}, "empty": {"z": ""},
        });
        let mut kept = beyond(&own, &base);
        let expected =
            json!({"t": {"x": 0}, "list": [1, 2], "failSwapOn": false, "gates": {"On": true}});
        assert_eq!(json!(kept), expected);
        assert_eq!(take(&mut kept, "t.x"), Some(json!(0)));
        assert!(!kept.contains_key("t"));
    }
}
