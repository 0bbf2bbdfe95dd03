//! The JSON Schema of `cluster.toml`, derived from `shape`.

use std::borrow::Cow;

use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde_json::{Value, json};

use super::lenient::{List, Scalar, TextOr};
use super::shape;
use crate::release::{OLDEST_ON_HOSTS, Wanted, rows};

/// Draft 7 with no references, which is what every TOML editor reads.
pub fn schema() -> Value {
    SchemaSettings::draft07()
        .with(|settings| settings.inline_subschemas = true)
        .with_transform(RecursiveTransform(forbid_null))
        .into_generator()
        .into_root_schema_for::<shape::Cluster>()
        .into()
}

/// TOML has no null: a key that is not wanted is left out.
fn forbid_null(schema: &mut Schema) {
    if schema.get("default") == Some(&Value::Null) {
        schema.remove("default");
    }
    let nulls = [
        ("type", json!("null")),
        ("enum", Value::Null),
        ("anyOf", json!({ "type": "null" })),
    ];
    for (keyword, null) in nulls {
        if let Some(Value::Array(choices)) = schema.get_mut(keyword) {
            choices.retain(|choice| *choice != null);
        }
    }
    if let Some(kind) = schema.get_mut("type")
        && let Some([only]) = kind.as_array().map(Vec::as_slice)
    {
        *kind = only.clone();
    }
}

/// Gives a schema to a type that reads itself.
macro_rules! described {
    ($type:ident, $schema:tt) => {
        impl schemars::JsonSchema for $type {
            fn schema_name() -> std::borrow::Cow<'static, str> {
                stringify!($type).into()
            }

            fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
                schemars::json_schema!($schema)
            }
        }
    };
}
pub(super) use described;

described!(List, { "type": ["string", "array"], "items": { "type": "string" } });
described!(Scalar, { "type": ["string", "integer", "boolean"] });
described!(Wanted, {
    "type": "string",
    "pattern": r"^v?1(\.(0|[1-9][0-9]*)){1,2}$",
    "examples": minors_on_hosts(),
});

/// Editors offer these, and the scheduled workflow builds a cluster of each.
fn minors_on_hosts() -> Vec<String> {
    let minors = rows().iter().filter(|row| row.minor >= OLDEST_ON_HOSTS);
    minors.map(|row| format!("1.{}", row.minor)).collect()
}

impl<T: JsonSchema> JsonSchema for TextOr<T> {
    fn schema_name() -> Cow<'static, str> {
        format!("TextOr{}", T::schema_name()).into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        json_schema!({ "anyOf": [{ "type": "string" }, generator.subschema_for::<T>()] })
    }
}
