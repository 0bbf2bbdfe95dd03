//! What applying an object would change.

use serde_json::Value;

use crate::event::Change;
use crate::kube::{Ref, mask};
use crate::template::to_yaml;

const SERVER_FIELDS: [&str; 5] = [
    "creationTimestamp",
    "generation",
    "managedFields",
    "resourceVersion",
    "uid",
];
/// The first holds a whole copy of the object, with a Secret's data.
const SERVER_ANNOTATIONS: [&str; 3] = [
    "kubectl.kubernetes.io/last-applied-configuration",
    "deployment.kubernetes.io/revision",
    "deprecated.daemonset.template.generation",
];

pub fn create(addon: &str, object: &Value) -> Change {
    let id = Ref::of(object);
    let change = Change::new(format!("{addon}: create {id}"));
    // A schema of thousands of lines would bury the rest of the plan.
    if id.is_crd() {
        return change;
    }
    change.with_diff("", &to_yaml(&[mask(&essence(object), None)]))
}

/// `after` is the API server's dry run, so that its defaults and others' fields are on both sides.
pub fn update(addon: &str, live: &Value, after: &Value) -> Option<Change> {
    let (before, after) = (essence(live), essence(after));
    if before == after {
        return None;
    }
    let (old, new) = (mask(&before, None), mask(&after, Some(&before)));
    let change = Change::new(format!("{addon}: update {}", Ref::of(live)));
    Some(change.with_diff(&to_yaml(&[old]), &to_yaml(&[new])))
}

fn essence(object: &Value) -> Value {
    let mut object = object.clone();
    if let Some(table) = object.as_object_mut() {
        table.remove("status");
        // A controller fills in such a ClusterRole's rules, though manifests often give an empty list.
        if table.contains_key("aggregationRule") {
            table.remove("rules");
        }
    }
    if let Some(Value::Object(metadata)) = object.get_mut("metadata") {
        metadata.retain(|key, _| !SERVER_FIELDS.contains(&key.as_str()));
        if let Some(Value::Object(annotations)) = metadata.get_mut("annotations") {
            annotations.retain(|key, _| !SERVER_ANNOTATIONS.contains(&key.as_str()));
            if annotations.is_empty() {
                metadata.remove("annotations");
            }
        }
    }
    object
}

/// The dotted keys at which two sets of chart values differ. The values may be passwords.
pub fn changed_keys(before: &Value, after: &Value) -> Vec<String> {
    let tables = [before, after].into_iter().filter_map(Value::as_object);
    let keys: std::collections::BTreeSet<&String> = tables.flat_map(|table| table.keys()).collect();
    let mut changed = Vec::new();
    for key in keys.into_iter().filter(|key| before[key] != after[key]) {
        match changed_keys(&before[key], &after[key]) {
            inner if inner.is_empty() => changed.push(key.clone()),
            inner => changed.extend(inner.iter().map(|rest| format!("{key}.{rest}"))),
        }
    }
    changed
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_secret_differs_without_being_shown() {
        let live = json!({"kind": "Secret", "data": {"k": "b2xk"}, "metadata": {
            "name": "s", "resourceVersion": "1", "annotations": {SERVER_ANNOTATIONS[0]: "b2xk"},
        }});
        let mut after = json!({"kind": "Secret", "data": {"k": "b2xk"}, "metadata": {"name": "s"}});
        assert_eq!(update("a", &live, &after), None);
        after["data"]["k"] = "bmV3".into();
        let diff = update("a", &live, &after).unwrap().diff.unwrap();
        assert!(diff.contains("+  k: \"(hidden, changed)\""), "{diff}");
        assert!(!diff.contains("b2xk") && !diff.contains("bmV3"));
        assert!(!create("a", &after).diff.unwrap().contains("bmV3"));
    }

    #[test]
    fn values_differ_by_key() {
        let (before, after) = (
            json!({"a": {"b": 1, "c": 2}, "d": 1}),
            json!({"a": {"b": 2, "c": 2}, "e": {"f": 1}}),
        );
        assert_eq!(changed_keys(&before, &after), ["a.b", "d", "e.f"]);
    }
}
