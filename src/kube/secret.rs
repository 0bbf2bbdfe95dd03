//! Keeps the content of Secrets out of diffs, renders and errors.

use serde_json::Value;

const HIDDEN: &str = "(hidden)";
const FIELDS: [&str; 2] = ["data", "stringData"];
/// Replacing anything shorter would garble messages, and give the value away by its context.
const SHORTEST: usize = 4;

/// A copy of `object`, with a Secret's values hidden. Those that differ from `before` say so.
pub fn mask(object: &Value, before: Option<&Value>) -> Value {
    let mut masked = object.clone();
    if object["kind"] != "Secret" {
        return masked;
    }
    for field in FIELDS {
        match masked.get_mut(field) {
            Some(Value::Object(table)) => {
                for (key, value) in table {
                    let old = before.and_then(|before| before[field].get(key));
                    let changed = old.is_some_and(|old| old != value);
                    *value = if changed { "(hidden, changed)" } else { HIDDEN }.into();
                }
            }
            Some(other) => *other = HIDDEN.into(),
            None => {}
        }
    }
    masked
}

/// Every way in which a message might spell the values of the Secrets among `objects`.
pub(super) fn values(objects: &[Value]) -> Vec<String> {
    let mut found = Vec::new();
    for secret in objects.iter().filter(|object| object["kind"] == "Secret") {
        for field in FIELDS {
            leaves(&secret[field], &mut found);
        }
    }
    found.retain(|text| text.len() >= SHORTEST);
    found.sort_by_key(|text| std::cmp::Reverse(text.len()));
    found
}

fn leaves(value: &Value, found: &mut Vec<String>) {
    match value {
        Value::Object(table) => table.values().for_each(|inner| leaves(inner, found)),
        Value::Array(items) => items.iter().for_each(|inner| leaves(inner, found)),
        Value::String(text) => {
            let escaped = value.to_string();
            found.push(escaped[1..escaped.len() - 1].to_owned());
            found.extend(text.lines().map(|line| line.trim().to_owned()));
        }
        Value::Number(number) => found.push(number.to_string()),
        Value::Bool(_) | Value::Null => {}
    }
}

pub(super) fn scrub(message: &str, secrets: &[String]) -> String {
    let hide = |message: String, secret: &String| message.replace(secret, HIDDEN);
    secrets.iter().fold(message.to_owned(), hide)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_changed_value_is_marked_and_not_shown() {
        let before = json!({"kind": "Secret", "data": {"a": "b2xk", "b": "c2FtZQ=="}});
        let after = json!({"kind": "Secret", "data": {"a": "bmV3", "b": "c2FtZQ=="}});
        let expected = json!({"a": "(hidden, changed)", "b": "(hidden)"});
        assert_eq!(mask(&after, Some(&before))["data"], expected);
        let plain = json!({"kind": "ConfigMap", "data": {"a": "b"}});
        assert_eq!(mask(&plain, None), plain);
    }

    #[test]
    fn quoted_and_partial_values_are_scrubbed() {
        let secret = json!({"kind": "Secret", "stringData": {"k": "first\"\nsecond"}});
        let message = scrub(r#"got "first\"\nsecond" near second"#, &values(&[secret]));
        assert_eq!(message, r#"got "(hidden)" near (hidden)"#);
    }
}
