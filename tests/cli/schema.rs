//! `boot schema` accepts what boot accepts, and marks the mistakes that boot refuses.

use std::fs;
use std::path::Path;

use serde_json::Value;

use crate::{boot, folder_with};

fn schema() -> Value {
    serde_json::from_str(&boot(Path::new("."), "schema").ok().stdout).unwrap()
}

fn fits(schema: &Value, cluster_toml: &str) -> bool {
    valid(schema, &toml::from_str(cluster_toml).unwrap())
}

/// The part of JSON Schema that `boot schema` uses.
fn valid(schema: &Value, value: &Value) -> bool {
    let Some(rules) = schema.as_object() else {
        return schema == true;
    };
    let kind = match value {
        Value::String(_) => "string",
        Value::Bool(_) => "boolean",
        Value::Array(_) => "array",
        Value::Object(_) => "object",
        _ if value.is_i64() => "integer",
        _ => "number",
    };
    let each = |list: &Value| list.as_array().cloned().unwrap_or_default().into_iter();
    let mut entries = value.as_object().into_iter().flatten();
    let entries_fit = entries.all(|(key, value)| {
        let rule = (schema["properties"].get(key)).or(schema.get("additionalProperties"));
        rule.is_none_or(|rule| valid(rule, value))
    });
    let holds = |(keyword, rule): (&String, &Value)| match keyword.as_str() {
        "type" => rule == kind || each(rule).any(|one| one == kind),
        "enum" => each(rule).any(|one| one == *value),
        "anyOf" => each(rule).any(|one| valid(&one, value)),
        "items" => each(value).all(|item| valid(rule, &item)),
        "required" => each(rule).all(|key| value.get(key.as_str().unwrap()).is_some()),
        "minimum" => value.as_i64() >= rule.as_i64(),
        "maximum" => value.as_i64() <= rule.as_i64(),
        "properties" | "additionalProperties" => entries_fit,
        "$schema" | "title" | "description" | "default" | "examples" | "format" | "pattern" => true,
        _ => panic!("this test cannot judge `{keyword}`"),
    };
    rules.iter().all(holds)
}

#[test]
fn real_files_fit() {
    let schema = schema();
    let started = tempfile::tempdir().unwrap();
    boot(started.path(), "cluster init --vip 10.0.0.100").ok();
    let started = fs::read_to_string(started.path().join("cluster.toml")).unwrap();
    let manual = include_str!("../../docs/configuration.md").split("```");
    let examples = manual.filter_map(|block| block.strip_prefix("toml\n"));
    let files = [
        &started,
        include_str!("../lab/folder/cluster.toml"),
        include_str!("../../vagrant/cluster/cluster.toml"),
    ];
    let all: Vec<&str> = (examples.filter(|text| !text.contains("[[steps]]")))
        .chain(files)
        .collect();
    assert!(all.len() > 10);
    for text in all {
        assert!(fits(&schema, text), "{text}");
    }
}

#[test]
fn boot_and_the_schema_refuse_the_same_mistakes() {
    let schema = schema();
    for text in [
        "kuberentes = '1.36'",
        "kubernetes = 1.36",
        "swap = 'of'",
        "[ssh]\nport = 70000",
        "[network]\ncni = 'weave'",
        "[network]\npods = [16]",
        "[hosts]\ntarget = 'a'",
        "[[hosts]]\nname = 'a'",
        "[[files]]\npath = '/a'\ncontent = ''\nmode = 644",
        "[registries.'docker.io']\nusername = 'a'\npassword = { evn = 'A' }",
        "[downloads.mirrors]\nk8s = 'https://a.test'",
    ] {
        assert!(!fits(&schema, text), "{text}");
        boot(folder_with(text).path(), "plan")
            .exits(2)
            .says("cluster.toml:");
    }
}

#[test]
fn every_key_is_described_and_none_offers_null() {
    fn check(schema: &Value) {
        for (key, property) in schema["properties"].as_object().into_iter().flatten() {
            assert!(property["description"].is_string(), "{key} has no comment");
        }
        match schema {
            Value::Object(rules) => rules.values().for_each(check),
            Value::Array(choices) => choices.iter().for_each(check),
            _ => assert!(!schema.is_null() && schema != "null"),
        }
    }
    let schema = schema();
    check(&schema);
    let minors = schema["properties"]["kubernetes"]["examples"].as_array();
    let offers = |minor: &str| minors.unwrap().contains(&minor.into());
    assert!(offers(&boot::release::Wanted::default().to_string()) && !offers("1.30"));
}
