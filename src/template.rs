//! Tera templates, with filters that keep the user's text text, and YAML in and out.

mod filters;
mod limits;
mod metered;
mod tags;
mod yaml;

use std::collections::HashSet;

use rust_embed::Embed;
use serde::Serialize;
use serde_json::Value;
use tera::{Context, ErrorKind, Tera};
pub use yaml::{from_yaml, to_yaml};

use self::tags::Tag;
use crate::error::{Cause, Error, Result};

#[derive(Embed)]
#[folder = "templates/"]
struct Templates;

/// `cluster` in templates.
#[derive(Debug, Clone, Serialize)]
pub struct ClusterValues {
    pub name: String,
    /// `1.34.3`
    pub version: String,
    pub minor: u64,
    /// `host:port`
    pub endpoint: String,
    pub pod_subnets: Vec<String>,
    pub service_subnets: Vec<String>,
    pub dns_address: String,
    pub dns_domain: String,
}

/// Renders a file of `templates/`, such as `host/kubelet.service`.
pub fn builtin(path: &str, values: &impl Serialize) -> Result<String> {
    let file = Templates::get(path)
        .ok_or_else(|| Error::failed(format!("boot has no template {path}")))?;
    let source = std::str::from_utf8(&file.data).or_failed(format!("cannot read {path}"))?;
    run(&format!("templates/{path}"), source, values, Author::Boot)
}

/// The files of `templates/` under `prefix`, sorted, by the rest of their path.
pub fn builtin_files(prefix: &str) -> Vec<(String, Vec<u8>)> {
    let mut files: Vec<_> = Templates::iter()
        .filter_map(|path| {
            let rest = path.strip_prefix(prefix)?.to_owned();
            Some((rest, Templates::get(&path)?.data.into_owned()))
        })
        .collect();
    files.sort();
    files
}

/// Errors give the line but do not quote it, since a template may hold secrets.
pub fn render(shown_name: &str, source: &str, values: &impl Serialize) -> Result<String> {
    run(shown_name, source, values, Author::User)
}

/// boot's own templates are known to be small, and are rendered for every host.
#[derive(PartialEq)]
enum Author {
    Boot,
    User,
}

fn run(shown_name: &str, source: &str, values: &impl Serialize, author: Author) -> Result<String> {
    let unusable = || format!("cannot render {shown_name}");
    let values = serde_json::to_value(values).or_usage(unusable())?;
    let context = match &values {
        Value::Null => Context::new(),
        values => Context::from_serialize(values).or_usage(unusable())?,
    };
    let explain = |error: tera::Error| match error.kind() {
        ErrorKind::SyntaxError(at) | ErrorKind::RenderingError(at) => {
            mistake(shown_name, at.span().start_line, at.message())
        }
        _ => Error::usage(unusable()).because(&error),
    };
    let tags: Vec<Tag> = tags::scan(source);
    limits::check_elifs(shown_name, &tags)?;
    let mut tera = engine();
    tera.add_raw_template(shown_name, source).map_err(explain)?;
    let free = tera.get_template_variables(shown_name).map_err(explain)?;
    let mut seen: HashSet<&str> = HashSet::new();
    for (line, name) in names_in_conditions(source, &tags) {
        let root = name.split('.').next().unwrap_or(name);
        if let Some(missing) = first_missing(&values, name).filter(|_| free.contains(root))
            && seen.insert(missing)
            && !is_optional(source, missing)
        {
            let cause = format!("`{missing}` is not defined");
            return Err(mistake(shown_name, line, &cause)
                .with_hint(format!("if it is optional, test `{missing} is defined`")));
        }
    }
    if author == Author::User && !tags.is_empty() {
        limits::check_work(shown_name, source, &tags, &context)?;
    }
    tera.render(shown_name, &context).map_err(explain)
}

fn engine() -> Tera {
    let mut tera = Tera::new();
    tera.autoescape_on(Vec::<&'static str>::new());
    filters::register(&mut tera);
    tera
}

fn mistake(shown_name: &str, line: usize, cause: &str) -> Error {
    Error::usage(format!("cannot render {shown_name}, line {line}")).because(cause)
}

/// Tera takes an undefined name in a condition for false, which would hide a misspelling.
fn names_in_conditions<'a>(source: &'a str, tags: &[Tag]) -> Vec<(usize, &'a str)> {
    let mut names = Vec::new();
    for tag in tags {
        let ("if" | "elif", Some(&(start, _))) = (tag.keyword(), tag.tokens.get(1)) else {
            continue;
        };
        let (condition, line) = (&source[start..tag.end], tag.line);
        let unquoted = condition.split(['"', '\'', '`']).step_by(2);
        let separator = |c: char| !(c.is_alphanumeric() || c == '_' || c == '.');
        let words = unquoted.flat_map(|part| part.split(separator));
        names.extend(words.map(|word| (line, word)));
    }
    names
}

/// The shortest start of the dotted `name` that `values` lacks.
fn first_missing<'a>(mut values: &Value, name: &'a str) -> Option<&'a str> {
    let mut end = 0;
    for key in name.split('.') {
        end += key.len();
        match values.as_object()?.get(key) {
            Some(inner) => values = inner,
            None => return Some(&name[..end]),
        }
        end += 1;
    }
    None
}

fn is_optional(source: &str, name: &str) -> bool {
    source.match_indices(name).any(|(start, _)| {
        let rest = source[start + name.len()..].trim_start_matches([' ', '|']);
        let guards = [
            "is defined",
            "is not defined",
            "is undefined",
            "default",
            "?",
        ];
        guards.iter().any(|guard| rest.starts_with(guard))
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::error::Kind;

    #[test]
    fn an_undefined_name_fails_with_its_file_and_line() {
        let values = json!({"a": {"b": 1}});
        for mistake in [
            "{{ a.c }}",
            "{{ nope }}",
            "{{ a.c | yaml }}",
            "{{ a.c | shell }}",
            "{% if a.c %}x{% endif %}",
            "{%- if a.b and not nope %}x{% endif %}",
            "{% for x in a.c %}{% endfor %}",
            "{{ a.b",
        ] {
            let error = render("f.yaml", &format!("hunter2\n{mistake}"), &values).unwrap_err();
            assert_eq!(error.message, "cannot render f.yaml, line 2", "{mistake}");
            assert_eq!(error.kind, Kind::Usage);
            assert!(!format!("{error:?}").contains("hunter2"));
        }
    }

    #[test]
    fn optional_and_local_names_are_allowed_in_conditions() {
        let source = "{% if a.c is defined %}{% if a.c.d %}no{% endif %}{% endif %}\
            {% for x in a.list %}{% if x and loop.first %}{{ x }}{% endif %}{% endfor %}\
            {% set y = 'a.z' %}{% if y == 'a.z' %}{{ y }}{% endif %}{# {% if a.z %} #}\
            {% if a.none %}no{% endif %}{% raw %}{% if a.z %}{% endraw %}\n";
        let values = json!({"a": {"list": ["<b>"], "none": null}});
        let text = render("f.html", source, &values).unwrap();
        assert_eq!(text, "<b>a.z{% if a.z %}\n");
    }
}
