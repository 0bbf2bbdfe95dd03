//! YAML as Kubernetes' Go programs read it, which is YAML 1.1.

use serde_json::Value;

use crate::error::{Cause, Error, Result};
use crate::local;

/// The largest published bundles of CRDs are about 5 MiB and 35 levels deep.
const MAX_BYTES: usize = 32 * 1024 * 1024;
const MAX_DEPTH: usize = 64;
const MAX_DOCUMENTS: usize = 10_000;
const MAX_NODES: usize = 4_000_000;

/// Reads every document that is not empty. Errors give the line but do not quote it.
pub fn from_yaml(shown_name: &str, text: &str) -> Result<Vec<Value>> {
    let unreadable = format!("cannot read {shown_name} as YAML");
    if text.len() > MAX_BYTES {
        let cause = format!("it is larger than the limit of {} MiB", MAX_BYTES >> 20);
        return Err(Error::usage(unreadable).because(cause));
    }
    let options = serde_saphyr::options! {
        legacy_octal_numbers: true,
        with_snippet: false,
        emit_comments: false,
        budget: serde_saphyr::budget! {
            max_depth: MAX_DEPTH,
            max_documents: MAX_DOCUMENTS,
            max_nodes: MAX_NODES,
            max_events: 2 * MAX_NODES,
        },
    };
    let unseen = |(number, line)| Some(format!("line {number} holds {}", local::invisible(line)?));
    let mut documents: Vec<Value> = serde_saphyr::from_multiple_with_options(text, options)
        .or_usage(unreadable)
        .map_err(|error| {
            let hint = (1..).zip(text.lines()).find_map(unseen);
            hint.into_iter().fold(error, Error::with_hint)
        })?;
    documents.retain(|document| !document.is_null());
    Ok(documents)
}

/// Block style with sorted keys. A string goes unquoted only where no version of YAML could take
/// it for anything else, which is why this does not use a YAML 1.2 library's writer.
pub fn to_yaml(documents: &[Value]) -> String {
    let written = documents.iter().map(|document| {
        let mut out = String::new();
        block(&mut out, document, 0);
        out
    });
    written.collect::<Vec<_>>().join("---\n")
}

/// Writes `value` from the cursor on, and its further lines at `indent`.
fn block(out: &mut String, value: &Value, indent: usize) {
    let margin = |index: usize| " ".repeat(if index == 0 { 0 } else { indent });
    match value {
        Value::Object(table) if !table.is_empty() => {
            for (index, (key, value)) in table.iter().enumerate() {
                *out += &format!("{}{}:", margin(index), word(key));
                let (inner, below) = match value {
                    Value::Object(table) => (indent + 2, !table.is_empty()),
                    Value::Array(items) => (indent, !items.is_empty()),
                    _ => (indent + 2, false),
                };
                out.push(if below { '\n' } else { ' ' });
                *out += &" ".repeat(if below { inner } else { 0 });
                block(out, value, inner);
            }
        }
        Value::Array(items) if !items.is_empty() => {
            for (index, item) in items.iter().enumerate() {
                *out += &format!("{}- ", margin(index));
                block(out, item, indent + 2);
            }
        }
        Value::String(text) if indent > 0 && suits_literal(text) => {
            *out += if text.ends_with('\n') { "|\n" } else { "|-\n" };
            for line in text.lines() {
                let indent = if line.is_empty() { 0 } else { indent };
                *out += &format!("{:indent$}{line}\n", "");
            }
        }
        Value::String(text) => *out += &(word(text) + "\n"),
        other => *out += &format!("{other}\n"),
    }
}

fn suits_literal(text: &str) -> bool {
    text.contains('\n')
        && !text.starts_with(char::is_whitespace)
        && !text.ends_with("\n\n")
        && text
            .lines()
            .all(|line| line.is_empty() || !line.trim().is_empty())
        && text.chars().all(|c| c == '\n' || !needs_escape(c))
}

fn word(text: &str) -> String {
    const OTHER_TYPES: &str = "y n yes no on off true false null nan inf infinity";
    let start = text.strip_prefix("--").unwrap_or(text);
    let plain = start.starts_with(|c: char| c.is_ascii_alphabetic() || c == '/')
        && !text.ends_with(':')
        && (text.chars()).all(|c| c.is_ascii_alphanumeric() || "-_./:=@+,".contains(c))
        && !OTHER_TYPES.split(' ').any(|w| w.eq_ignore_ascii_case(text));
    if plain {
        text.to_owned()
    } else {
        flow(&text.into())
    }
}

/// One line of JSON, with the characters escaped that JSON allows raw and YAML does not.
pub(super) fn flow(value: &Value) -> String {
    let mut out = String::new();
    for c in value.to_string().chars() {
        if needs_escape(c) {
            out += &format!("\\u{:04x}", c as u32);
        } else {
            out.push(c);
        }
    }
    out
}

fn needs_escape(c: char) -> bool {
    c.is_control() || "\u{2028}\u{2029}\u{feff}\u{fffe}\u{ffff}".contains(c)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use serde_json::json;

    use super::*;

    #[test]
    fn writes_block_style() {
        let first =
            json!({"b": [{"x": 1, "z": ["--v=2"]}, []], "a": {"text": "1\n\n 2\n", "e": {}}});
        assert_eq!(
            to_yaml(&[first, json!({"k": null})]),
            "a:\n  e: {}\n  text: |\n    1\n\n     2\nb:\n- x: 1\n  z:\n  - --v=2\n- []\n---\nk: null\n"
        );
    }

    #[test]
    fn quotes_what_yaml_1_1_reads_as_another_type() {
        for text in
            "yes On N ~ null 1e3 0644 0x1f 1_000 12:30 2026-01-01 .inf = << - --- a:".split(' ')
        {
            let expected = format!("\"{text}\": \"{text}\"\n");
            assert_eq!(to_yaml(&[json!({text: text})]), expected);
        }
    }

    #[test]
    fn reads_as_kubectl_does() {
        let text =
            "\u{feff}---\r\n# empty\r\n---\r\nmode: 0644\r\nflag: yes\r\ns: |\r\n  a\r\n---\r\n";
        let expected = json!({"mode": 420, "flag": true, "s": "a\n"});
        assert_eq!(from_yaml("f", text).unwrap(), [expected]);
    }

    #[test]
    fn refuses_mistakes_without_quoting_them() {
        let error = from_yaml("f.yaml", "a: hunter2\na: 2\n")
            .unwrap_err()
            .to_string();
        assert!(
            error.contains("f.yaml") && error.contains("line 2"),
            "{error}"
        );
        assert!(!error.contains("hunter2"));
        assert!(from_yaml("f", &("[".repeat(200) + &"]".repeat(200))).is_err());
    }

    fn any_value() -> impl Strategy<Value = Value> {
        let text = || {
            prop_oneof![
                "[ -~\n\t\ré\u{85}\u{2028}\u{7f}]{0,8}",
                "[a #:\n-]{0,8}",
                "(yes|No|on|y|1e3|0644|null|~|<<|e1|NaN)",
            ]
        };
        let leaf = prop_oneof![
            4 => text().prop_map(Value::from),
            1 => any::<i64>().prop_map(Value::from),
            1 => any::<Option<bool>>().prop_map(Value::from),
        ];
        leaf.prop_recursive(3, 24, 4, move |inner| {
            prop_oneof![
                prop::collection::vec(inner.clone(), 0..4).prop_map(Value::from),
                prop::collection::vec((text(), inner), 0..4).prop_map(Value::from_iter),
            ]
        })
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 512, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn any_value_reads_back_the_same(value in any_value()) {
            let documents = [json!({"v": value}), json!([value])];
            prop_assert_eq!(from_yaml("t", &to_yaml(&documents)).unwrap(), &documents[..]);
            let line = format!("v: {}", flow(&value));
            prop_assert_eq!(from_yaml("t", &line).unwrap(), &documents[..1]);
        }
    }
}
