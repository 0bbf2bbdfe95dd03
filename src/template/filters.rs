//! One quoting filter for each language that boot writes.

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use serde_json::Value as Json;
use tera::{Error, Kwargs, State, Tera, TeraResult, Value};

use super::yaml;
use crate::{local, shell};

type Filter = fn(&Json) -> TeraResult<String>;

pub fn register(tera: &mut Tera) {
    let filters: [(&str, Filter); 6] = [
        ("yaml", |value| Ok(yaml::flow(value))),
        ("shell", |value| Ok(shell::quote(text(value)?))),
        ("unit", |value| Ok(unit(&text(value)?))),
        ("b64encode", |value| Ok(STANDARD.encode(text(value)?))),
        ("sha256", |value| Ok(local::sha256(text(value)?))),
        ("toml", |value| Ok(toml(value)?.to_string())),
    ];
    for (name, filter) in filters {
        tera.register_filter(name, move |value: Value, _: Kwargs, _: &State| {
            if value.is_undefined() {
                return Err(Error::message(format!(
                    "the value given to `{name}` is not defined"
                )));
            }
            filter(&serde_json::to_value(&value).map_err(Error::message)?)
        });
    }
}

fn text(value: &Json) -> TeraResult<String> {
    match value {
        Json::String(text) => Ok(text.clone()),
        Json::Number(_) | Json::Bool(_) => Ok(value.to_string()),
        _ => Err(Error::message("expected text, a number or a boolean")),
    }
}

fn toml(value: &Json) -> TeraResult<toml_edit::Value> {
    Ok(match value {
        Json::Null => return Err(Error::message("TOML has no null")),
        Json::Bool(flag) => (*flag).into(),
        Json::String(text) => text.into(),
        Json::Number(number) => number.to_string().parse().map_err(Error::message)?,
        Json::Array(items) => items.iter().map(toml).collect::<TeraResult<_>>()?,
        Json::Object(table) => table
            .iter()
            .map(|(key, value)| Ok((key, toml(value)?)))
            .collect::<TeraResult<_>>()?,
    })
}

/// `$` is left alone: only `Exec` lines expand it, and in `Environment=` a doubled one stays doubled.
fn unit(text: &str) -> String {
    let mut word = String::from('"');
    for c in text.chars() {
        match c {
            '"' | '\\' => word.extend(['\\', c]),
            '%' => word.push_str("%%"),
            '\n' => word.push_str("\\n"),
            c if c.is_ascii_control() => word.push_str(&format!("\\x{:02x}", c as u32)),
            c => word.push(c),
        }
    }
    word + "\""
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::template::render;

    fn filtered(filter: &str, value: Json) -> String {
        render(
            "t",
            &format!("{{{{ v | {filter} }}}}"),
            &json!({"v": value}),
        )
        .unwrap()
    }

    #[test]
    fn each_filter_keeps_text_text() {
        let text = json!("a\"b' 5%\\\n");
        assert_eq!(filtered("yaml", text.clone()), r#""a\"b' 5%\\\n""#);
        assert_eq!(filtered("unit", text.clone()), r#""a\"b' 5%%\\\n""#);
        assert_eq!(filtered("shell", text), "'a\"b'\\'' 5%\\\n'");
        assert_eq!(filtered("b64encode", json!("hi")), "aGk=");
        assert_eq!(filtered("indent(width=2)", json!("a\nb")), "a\n  b");
        let table = json!({"b": [1, null], "a": "on"});
        assert_eq!(filtered("yaml", table), r#"{"a":"on","b":[1,null]}"#);
    }

    #[test]
    fn toml_reads_back_the_same() {
        let value = json!({"a.b": ["x\"\ny'''", "\\"], "n": -1, "f": 0.5, "t": {"on": true}});
        let text = format!("v = {}", filtered("toml", value.clone()));
        assert_eq!(::toml::from_str::<Json>(&text).unwrap()["v"], value);
    }
}
