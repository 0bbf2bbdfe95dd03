//! Reads TOML, and points errors at the place in the file that caused them.

use serde::de::{self, DeserializeOwned, Visitor};
use toml::de::{DeTable, DeValue};

use super::excerpt::excerpt;
use super::suggest;
use crate::error::{Error, Result};
use crate::local::MIB;

pub(super) const SIZE_LIMIT: u64 = 8 * MIB;
const DEPTH_LIMIT: usize = 32;

/// The newest `format` of the folder's files that this boot reads.
pub(super) const FORMAT: u32 = 1;

/// Tables and their keys, to tell the user where a stray key belongs.
pub(super) type Homes<'a> = &'a [(&'a str, &'static [&'static str])];

/// Reads a TOML file into `T`. Errors point at the line, and suggest the key that was meant.
pub fn from_toml<T: DeserializeOwned>(text: &str, shown_name: &str) -> Result<T> {
    Document::new(text, shown_name).read(&[])
}

pub(super) struct Document {
    name: String,
    text: String,
}

impl Document {
    pub fn new(text: &str, shown_name: &str) -> Self {
        // A carriage return inside a multi-line string would break the script that it holds.
        let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n");
        let name = shown_name.to_owned();
        Self { name, text }
    }

    pub fn root(&self) -> At<'_> {
        At {
            document: self,
            path: Vec::new(),
        }
    }

    pub fn read<T: DeserializeOwned>(&self, homes: Homes) -> Result<T> {
        if self.text.len() as u64 > SIZE_LIMIT {
            let (name, limit) = (&self.name, SIZE_LIMIT / MIB);
            return Err(Error::usage(format!(
                "{name} is larger than the limit of {limit} MiB"
            )));
        }
        let table = DeTable::parse(&self.text).map_err(|error| self.syntax_error(&error))?;
        let mut values = table.get_ref().values();
        if let Some(offset) = values.find_map(|value| too_deep(value, DEPTH_LIMIT)) {
            let message = format!("{} nests deeper than the limit of {DEPTH_LIMIT}", self.name);
            return Err(self.point(Error::usage(message), offset));
        }
        if keys_of::<T>().contains(&"format") {
            self.check_format(table.get_ref())?;
        }
        T::deserialize(toml::Deserializer::from(table)).map_err(|error| {
            let explained = explain(error.message(), keys_of::<T>(), homes);
            self.point(explained, error.span().map_or(0, |span| span.start))
        })
    }

    /// Comes before anything else is read, since a newer format may have keys that we lack.
    fn check_format(&self, table: &DeTable) -> Result<()> {
        let Some(value) = table.get("format") else {
            return Ok(());
        };
        let number = value.get_ref().as_integer();
        let error = match number.and_then(|n| u64::from_str_radix(n.as_str(), n.radix()).ok()) {
            Some(format) if format > FORMAT.into() => Error::usage(format!(
                "{} has format {format}, and this boot reads format {FORMAT}",
                self.name
            ))
            .with_hint("a newer boot wrote it: update boot"),
            Some(1..) => return Ok(()),
            _ => Error::usage("unknown format").with_hint(format!("write format = {FORMAT}")),
        };
        Err(self.point(error, value.span().start))
    }

    fn syntax_error(&self, cause: &toml::de::Error) -> Error {
        let message = cause.message();
        let mut error = Error::usage(format!("{} is not valid TOML", self.name)).because(message);
        if self.text.lines().any(|line| line.starts_with("<<<<<<< ")) {
            error = error.with_hint("resolve the merge conflict in it");
        } else if self.text.contains('\0') {
            error = error.with_hint("it holds NUL bytes: save it as UTF-8");
        }
        match cause.span() {
            Some(span) => self.point(error, span.start),
            None => error,
        }
    }

    fn point(&self, error: Error, offset: usize) -> Error {
        error.with_excerpt(excerpt(&self.name, &self.text, offset))
    }
}

fn too_deep(value: &toml::Spanned<DeValue>, allowed: usize) -> Option<usize> {
    match value.get_ref() {
        _ if allowed == 0 => Some(value.span().start),
        DeValue::Table(table) => table.values().find_map(|v| too_deep(v, allowed - 1)),
        DeValue::Array(array) => array.iter().find_map(|v| too_deep(v, allowed - 1)),
        _ => None,
    }
}

/// Rewords serde's message in the file's terms.
fn explain(message: &str, top_level: &[&str], homes: Homes) -> Error {
    let unknown = |what: &str| {
        let (word, rest) = message.strip_prefix(what)?.rsplit_once("`, expected ")?;
        Some((word, rest.split('`').skip(1).step_by(2).collect::<Vec<_>>()))
    };
    let nearest = |word, known: &[&str]| match suggest(word, known.iter().copied()) {
        Some(meant) => format!("did you mean `{meant}`?"),
        None => format!("expected one of: {}", known.join(", ")),
    };
    if let Some((key, known)) = unknown("unknown field `") {
        let slip = suggest(key, known.iter().copied())
            .is_some_and(|meant| strsim::damerau_levenshtein(key, meant) == 1);
        let hint = match homes.iter().find(|(_, keys)| keys.contains(&key)) {
            _ if slip => nearest(key, &known),
            _ if top_level.contains(&key) => slipped(key),
            Some((table, _)) => format!("`{key}` belongs under {table}"),
            None => nearest(key, &known),
        };
        return Error::usage(format!("unknown key `{}`", key.escape_debug())).with_hint(hint);
    }
    if let Some((value, known)) = unknown("unknown variant `") {
        return Error::usage(format!("unknown value {value:?}")).with_hint(nearest(value, &known));
    }
    if message == "invalid type: map, expected a sequence" {
        return Error::usage("expected a list, found a table")
            .with_hint("each entry of a list of tables has double brackets: [[name]]");
    }
    // The excerpt shows the value unless it may be secret, so the message must not repeat it.
    let wrong_type = message.strip_prefix("invalid type: ");
    if let Some((found, expected)) = wrong_type.and_then(|m| m.rsplit_once(", expected ")) {
        let found = match found.split(' ').next() {
            Some("string") => "a string",
            Some("map") => "a table",
            Some("sequence") => "a list",
            Some("boolean") => "a boolean",
            _ => "a number",
        };
        return Error::usage(format!("expected {}, found {found}", plainly(expected)));
    }
    match message.rsplit_once(", expected ") {
        Some((problem, expected)) => {
            Error::usage(format!("{problem}, expected {}", plainly(expected)))
        }
        None => Error::usage(message.replace("missing field", "missing key")),
    }
}

fn plainly(expected: &str) -> &str {
    match expected {
        "a sequence" => "a list",
        "a map" => "a table",
        "a boolean" => "true or false",
        "u8" => "a number up to 255",
        "u16" => "a number up to 65535",
        _ if expected.starts_with("struct ") => "a table",
        _ => expected,
    }
}

pub(super) fn slipped(key: &str) -> String {
    format!("`{key}` is a top-level key: move it above the first [table] header")
}

/// The keys of a struct, which serde hands to any deserializer that is asked for one.
pub(super) fn keys_of<T: DeserializeOwned>() -> &'static [&'static str] {
    struct Listener<'a>(&'a mut &'static [&'static str]);

    impl<'de> de::Deserializer<'de> for Listener<'_> {
        type Error = de::value::Error;

        fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value, Self::Error> {
            Err(de::Error::custom("there is no data"))
        }

        fn deserialize_struct<V: Visitor<'de>>(
            self,
            _: &'static str,
            keys: &'static [&'static str],
            visitor: V,
        ) -> Result<V::Value, Self::Error> {
            *self.0 = keys;
            self.deserialize_any(visitor)
        }

        serde::forward_to_deserialize_any! {
            bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf option unit
            unit_struct newtype_struct seq tuple tuple_struct map enum identifier ignored_any
        }
    }

    let mut keys: &[&str] = &[];
    drop(T::deserialize(Listener(&mut keys)));
    keys
}

/// A place in a document, by keys and indexes. Its line is looked up only for an error.
#[derive(Clone)]
pub(super) struct At<'a> {
    document: &'a Document,
    path: Vec<String>,
}

impl At<'_> {
    /// One level down, by a table's key or a list's index.
    pub fn at(&self, step: impl ToString) -> Self {
        let mut below = self.clone();
        below.path.push(step.to_string());
        below
    }

    pub fn error(&self, message: impl Into<String>) -> Error {
        self.blame(Error::usage(message))
    }

    pub fn blame(&self, error: Error) -> Error {
        match self.offset() {
            Some(offset) => self.document.point(error, offset),
            None => error,
        }
    }

    pub fn check<T>(&self, result: Result<T>) -> Result<T> {
        result.map_err(|error| self.blame(error))
    }

    pub fn line(&self) -> usize {
        let before = &self.document.text[..self.offset().unwrap_or(0)];
        before.matches('\n').count() + 1
    }

    /// Where the value starts, or the nearest thing around it that the file spells out.
    fn offset(&self) -> Option<usize> {
        let root = DeValue::Table(DeTable::parse(&self.document.text).ok()?.into_inner());
        let (mut value, mut offset) = (&root, None);
        for step in &self.path {
            let below = match value {
                DeValue::Array(list) => step.parse().ok().and_then(|i: usize| list.get(i)),
                _ => value.get(step.as_str()),
            };
            let Some(below) = below else { break };
            (value, offset) = (below.get_ref(), Some(below.span().start));
        }
        offset
    }
}
