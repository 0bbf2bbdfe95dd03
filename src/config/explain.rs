//! Rewords serde's messages in the terms of the file, and suggests the key that was meant.

use serde::de::{self, DeserializeOwned, Visitor};

use super::{advice, suggest};
use crate::error::Error;

/// Tables and their keys, to tell the user where a stray key belongs.
pub(super) type Homes<'a> = &'a [(&'a str, &'static [&'static str])];

/// `after_dot` says that the fault is in a later part of a dotted key.
pub(super) fn explain(message: &str, top_level: &[&str], homes: Homes, after_dot: bool) -> Error {
    let unknown = |what: &str| {
        let (word, rest) = message.strip_prefix(what)?.rsplit_once("`, expected ")?;
        Some((word, rest.split('`').skip(1).step_by(2).collect::<Vec<_>>()))
    };
    if let Some((key, known)) = unknown("unknown field `") {
        let hint = place_key(key, &known, top_level, homes, after_dot);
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
        let expected = plainly(expected);
        let error = Error::usage(format!("expected {expected}, found {found}"));
        return advice::for_type(expected, found)
            .into_iter()
            .fold(error, Error::with_hint);
    }
    match message.rsplit_once(", expected ") {
        Some((problem, expected)) => {
            Error::usage(format!("{problem}, expected {}", plainly(expected)))
        }
        None => Error::usage(message.replace("missing field", "missing key")),
    }
}

/// What to do with `key`, in a table that has only the `known` ones.
fn place_key(key: &str, known: &[&str], top_level: &[&str], homes: Homes, dotted: bool) -> String {
    let own = homes.iter().find(|(_, keys)| *keys == known);
    let table = own.map(|(table, _)| *table);
    let table = table.or((!homes.is_empty() && known == top_level).then_some(""));
    if let Some(hint) = table.and_then(|table| advice::for_word(table, key)) {
        return hint.to_owned();
    }
    let meant = suggest(key, known.iter().copied());
    let slip = meant.is_some_and(|meant| strsim::damerau_levenshtein(key, meant) == 1);
    let mut others = homes.iter().filter(|(_, keys)| keys.contains(&key));
    let inside = own.map(|(table, _)| table.replace(']', "."));
    let is_below = |other: &str| inside.as_ref().is_some_and(|own| other.starts_with(own));
    let below = others.clone().find(|(other, _)| is_below(other));
    let nearest = nearest(key, known);
    match (below, others.next(), table.and_then(advice::for_table)) {
        _ if slip => nearest,
        (Some((home, _)), ..) => format!("`{key}` belongs under {home}"),
        _ if top_level.contains(&key) => slipped(key),
        _ if meant.is_some() && own.is_some() => nearest,
        (.., Some(elsewhere)) => format!("{nearest}; {elsewhere}"),
        (_, Some((home, _)), _) if own.is_some() => format!("{nearest}; or move it under {home}"),
        (_, Some((home, _)), _) => format!("`{key}` belongs under {home}"),
        _ if dotted && meant.is_none() => {
            format!("{nearest}; or, if the dot is part of a name, put that name in quotes")
        }
        _ => nearest,
    }
}

fn nearest(word: &str, known: &[&str]) -> String {
    match suggest(word, known.iter().copied()) {
        Some(meant) => format!("did you mean `{meant}`?"),
        None => format!("expected one of: {}", known.join(", ")),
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
