//! Reads TOML, and points errors at the place in the file that caused them.

use serde::de::DeserializeOwned;
use toml::de::{DeTable, DeValue};

use super::advice;
use super::excerpt::excerpt;
use super::explain::{Homes, explain, keys_of};
use crate::error::{Error, Result};
use crate::local::MIB;

pub(super) const SIZE_LIMIT: u64 = 8 * MIB;
const DEPTH_LIMIT: usize = 32;

/// The newest `format` of the folder's files that this boot reads.
pub(super) const FORMAT: u32 = 1;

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
        self.refuse_lists_as_tables(table.get_ref(), homes)?;
        T::deserialize(toml::Deserializer::from(table)).map_err(|error| {
            let offset = error.span().map_or(0, |span| span.start);
            let after_dot = self
                .text
                .get(..offset)
                .is_some_and(|text| text.ends_with('.'));
            let explained = explain(error.message(), keys_of::<T>(), homes, after_dot);
            self.point(explained, offset)
        })
    }

    /// serde would fill a struct from a list, field by field.
    fn refuse_lists_as_tables(&self, table: &DeTable, homes: Homes) -> Result<()> {
        let refuse = |offset, hint: String| {
            let error = Error::usage("expected a table, found a list");
            Err(self.point(error.with_hint(hint), offset))
        };
        let headers = || homes.iter().map(|(header, _)| *header);
        for (key, value) in table {
            let (name, value) = (key.get_ref(), value.get_ref());
            if value.is_array() && headers().any(|header| header == format!("[{name}]")) {
                let hint = format!("write [{name}], with single brackets");
                return refuse(key.span().start, hint);
            }
            let entries = value.as_table().into_iter().flatten();
            for (key, _) in entries.filter(|(_, value)| value.get_ref().is_array()) {
                // In a header, capitals stand for any name.
                let is_own = |header: &&str| {
                    let last = header.strip_prefix(&format!("[{name}."));
                    last.is_some_and(|last| {
                        last == format!("{}]", key.get_ref()) || last == last.to_uppercase()
                    })
                };
                if let Some(header) = headers().find(is_own) {
                    return refuse(key.span().start, format!("give it a header: {header}"));
                }
            }
        }
        Ok(())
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
        let Some(span) = cause.span() else {
            return error;
        };
        let number = self.text.bytes().take(span.start).filter(|b| *b == b'\n');
        let line = self.text.lines().nth(number.count()).unwrap_or_default();
        let hint = advice::for_syntax(message, line);
        self.point(hint.into_iter().fold(error, Error::or_hint), span.start)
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
