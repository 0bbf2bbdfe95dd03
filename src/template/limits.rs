//! Refuses a template that would use up the stack, the memory or the user's patience. Tera has
//! no budget of its own, so a metered copy of the template runs first.

use std::sync::{Arc, Mutex};

use tera::{Context, ErrorKind, Kwargs, State, Tera, TeraResult, Value};

use super::metered::{self, COSTLY, LOOP, PREFIX, TEXT, VALUE};
use super::tags::Tag;
use super::{engine, mistake};
use crate::error::Result;
use crate::local::held;

const MAX_TURNS: usize = 1_000_000;
const MAX_BYTES: usize = 256 << 20;
const MAX_DEPTH: usize = 128;
/// Tera's parser and compiler go one call deeper for each `elif`.
const MAX_ELIFS: usize = 200;
/// About what a value takes in memory, apart from its text.
const ITEM_BYTES: usize = 24;

/// Must come before Tera parses the template.
pub(crate) fn check_elifs(shown_name: &str, tags: &[Tag]) -> Result<()> {
    let mut outer: Vec<usize> = Vec::new();
    let mut elifs: usize = 0;
    for tag in tags {
        match tag.keyword() {
            "if" => outer.push(elifs),
            "elif" => elifs += 1,
            "endif" => elifs = outer.pop().unwrap_or(0),
            _ => {}
        }
        if elifs > MAX_ELIFS {
            let cause: String = format!("an `if` has more than the limit of {MAX_ELIFS} `elif`s");
            return Err(
                mistake(shown_name, tag.line, &cause).with_hint("look the value up in a table")
            );
        }
    }
    Ok(())
}

/// Any other failure of the copy is left to the real run, so that the copy's extra brackets never
/// fail a valid template. The limits catch mistakes; they do not contain a hostile author.
pub(crate) fn check_work(
    shown_name: &str,
    source: &str,
    tags: &[Tag],
    context: &Context,
) -> Result<()> {
    let meter: Arc<Mutex<Meter>> = Arc::default();
    let mut tera: Tera = engine();
    register(&mut tera, &meter);
    let ran: TeraResult<()> = tera
        .add_raw_template(shown_name, &metered::rewrite(source, tags))
        .and_then(|()| tera.render_to(shown_name, context, std::io::sink()));
    match ran.as_ref().map_err(tera::Error::kind) {
        Err(ErrorKind::RenderingError(at)) if held(&meter).refused => {
            Err(mistake(shown_name, at.span().start_line, at.message()))
        }
        _ => Ok(()),
    }
}

#[derive(Default)]
struct Meter {
    turns: usize,
    bytes: usize,
    refused: bool,
}

impl Meter {
    fn refuse(&mut self, why: String) -> TeraResult<()> {
        self.refused = true;
        Err(tera::Error::message(why))
    }

    fn turns(&mut self, turns: usize) -> TeraResult<()> {
        self.turns += turns;
        match self.turns > MAX_TURNS {
            true => self.refuse(format!(
                "its loops take more than the limit of {MAX_TURNS} turns"
            )),
            false => Ok(()),
        }
    }

    fn bytes(&mut self, bytes: usize) -> TeraResult<()> {
        self.bytes = self.bytes.saturating_add(bytes);
        match self.bytes > MAX_BYTES {
            true => self.refuse(format!(
                "it handles more than the limit of {} MiB",
                MAX_BYTES >> 20
            )),
            false => Ok(()),
        }
    }

    fn value(&mut self, value: &Value, depth: usize) -> TeraResult<()> {
        if depth > MAX_DEPTH {
            return self.refuse(format!(
                "a value nests deeper than the limit of {MAX_DEPTH}"
            ));
        }
        self.bytes(ITEM_BYTES + value.as_str().map_or(0, str::len))?;
        for item in value.as_array().unwrap_or_default() {
            self.value(item, depth + 1)?;
        }
        for (key, item) in value.as_map().into_iter().flatten() {
            self.bytes(key.as_str().map_or(0, str::len))?;
            self.value(item, depth + 1)?;
        }
        Ok(())
    }
}

fn register(tera: &mut Tera, meter: &Arc<Mutex<Meter>>) {
    type Charge = fn(&mut Meter, &Value) -> TeraResult<()>;
    let charges: [(&str, Charge); 3] = [
        (VALUE, |meter, value| meter.value(value, 0)),
        (LOOP, |meter, items| meter.turns(items.len().unwrap_or(0))),
        (TEXT, |meter, bytes| {
            meter.bytes(bytes.as_u64().unwrap_or(0) as usize)
        }),
    ];
    for (name, charge) in charges {
        let meter: Arc<Mutex<Meter>> = meter.clone();
        tera.register_filter(name, move |value: Value, _: Kwargs, _: &State| {
            charge(&mut held(&meter), &value).map(|()| value)
        });
    }
    for name in COSTLY {
        let meter: Arc<Mutex<Meter>> = meter.clone();
        let filter = move |value: Value, arguments: Kwargs, state: &State| {
            held(&meter).bytes(cost(name, &value, &arguments))?;
            state.call_filter(name, &value, arguments)
        };
        tera.register_filter(format!("{PREFIX}{name}"), filter);
    }
}

/// The bytes that a filter adds to `value`; for `unique`, the comparisons that it makes.
fn cost(filter: &str, value: &Value, arguments: &Kwargs) -> usize {
    let argument = |name: &'static str| {
        arguments
            .get::<&str>(name)
            .ok()
            .flatten()
            .unwrap_or_default()
    };
    let text: &str = value.as_str().unwrap_or_default();
    let items: usize = value.as_array().map_or(0, <[Value]>::len);
    let (count, each): (usize, usize) = match filter {
        "replace" => (text.matches(argument("from")).count(), argument("to").len()),
        "split" => (text.matches(argument("pat")).count(), ITEM_BYTES),
        "indent" => {
            let width: Option<usize> = arguments.get("width").ok().flatten();
            (text.lines().count(), width.unwrap_or(4).min(1000))
        }
        "join" => (items, argument("sep").len()),
        _ => (items, items / 2),
    };
    count.saturating_mul(each)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::template::{render, tags};

    fn elifs(count: usize) -> String {
        let branches: String = "{% elif false %}".repeat(count);
        format!("{{% if false %}}{branches}{{% else %}}x{{% endif %}}")
    }

    #[test]
    fn whatever_repeats_or_grows_without_bound_is_refused() {
        let looped = |body: &str| format!("{{% for i in many %}}{body}{{% endfor %}}");
        let component = |body: &str| {
            format!(
                "{{% component f(n, s) %}}{{% if n %}}{body}{{% endif %}}{{% endcomponent %}}{{{{ <f n={{15}} s={{big}} /> }}}}"
            )
        };
        let captured = |body: &str| format!("{{% set s %}}{}{{% endset %}}", looped(body));
        let values = json!({"big": "x".repeat(1 << 20), "lines": "\n".repeat(1 << 20)});
        let cases: Vec<(String, &str)> = vec![
            (
                looped("{% for j in range(end=99999) %}{% endfor %}"),
                "turns",
            ),
            (looped("{% for j in many %}{% endfor %}"), "turns"),
            (
                "{% if [[1 for a in many] for b in many if true] %}{% endif %}".into(),
                "turns",
            ),
            ("{% set big = big ~ big %}".repeat(40), "MiB"),
            ("{% set big = [big, big] %}".repeat(40), "MiB"),
            (
                "{% set big %}{{ big }}{{ big }}{% endset %}".repeat(40),
                "MiB",
            ),
            (looped("{% set_global many = [...many, ...many] %}"), "MiB"),
            (
                looped("{% set_global i2 = [i2 | default(value=1)] %}"),
                "deeper",
            ),
            (looped("{{ big }}"), "MiB"),
            (captured(&"x".repeat(100_000)), "MiB"),
            (component("{{ <f n={n - 1} s={[s, s, s]} /> }}"), "MiB"),
            ("{{ big | replace(from='x', to=big) }}".into(), "MiB"),
            (
                "{% filter indent(width=999) %}{{ lines }}{% endfilter %}".into(),
                "MiB",
            ),
            ("{{ many | join(sep=big) }}".into(), "MiB"),
            ("{{ many | unique }}".into(), "MiB"),
            (elifs(20_000), "`elif`s"),
        ];
        for (index, (case, limit)) in cases.iter().enumerate() {
            let source: String = format!("{{% set many = range(end=99999) %}}\n{case}");
            let error = render("t", &source, &values).unwrap_err();
            assert_eq!(
                error.message, "cannot render t, line 2",
                "case {index}: {error}"
            );
            assert!(
                error.exit_code() == 2 && error.to_string().contains(limit),
                "case {index}: {error}"
            );
        }
    }

    #[test]
    fn work_within_the_limits_is_done() {
        let twice: String = elifs(MAX_ELIFS).repeat(2);
        assert_eq!(render("t", &twice, &()).unwrap(), "xx");
        let loops: &str =
            "{% for a in range(end=300) %}{% for b in range(end=300) %}x{% endfor %}{% endfor %}";
        assert_eq!(render("t", loops, &()).unwrap().len(), 90_000);
    }

    #[test]
    fn the_metered_copy_says_what_the_template_says() {
        let context: Context =
            Context::from_serialize(&json!({"a": {"for": [1, 2], "join": "é"}})).unwrap();
        for source in [
            "{{a.join~'}} | ~ \\' %}'~a.for|join(sep='-')}} {{ -2 * 3 ~ '' }} {{- 1 in a.for -}} .",
            "a {%- for k, v in {'x': 1} -%} {{ k }} {%- else %}b{% endfor %} {# {{ #} é{",
            "{% for x in a.for if true else [] %}{{ loop.index }}{% continue %} {% endfor %}",
            "{{ [x * 2 for x in [...a.for, 3] if x not in [2]] }}{{ {...a, 'b': 1} | length }}",
            "{% set s | upper | trim %} a {% endset %}{% set_global t = s if s else 'b' %}{{ t }}",
            "{% filter replace(from='a', to='b') | upper %}a{% endfilter %}{{ a?.b | default(value=1) }}",
            "{{ nope or 'x' }}{{ a.nope | default(value=2) }}{% if not a.for | length > 2 %}y{% endif %}",
            " {%- raw -%} {{ a | b }} {% if {%- endraw %} {% if true %}x{% elif false %}y{% endif %}",
            "{% component c(n, ...rest) -%} {{ n }}{{ body | default(value='') }} {%- endcomponent %}\
             {{ <c n={1} {...a} /> }}{% <c n='2'> %}b{% </c> %}",
        ] {
            let mut tera: Tera = engine();
            register(&mut tera, &Arc::default());
            let mut run = |source: &str| {
                tera.add_raw_template("t", source).unwrap();
                tera.render("t", &context).unwrap()
            };
            assert_eq!(
                run(source),
                run(&metered::rewrite(source, &tags::scan(source)))
            );
        }
    }
}
