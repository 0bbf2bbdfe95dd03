//! Rewords serde's messages in the terms of the file, and suggests the key that was meant.

use serde::de::{self, DeserializeOwned, Visitor};

use super::suggest;
use crate::error::Error;

/// Tables and their keys, to tell the user where a stray key belongs.
pub(super) type Homes<'a> = &'a [(&'a str, &'static [&'static str])];

/// `after_dot` says that the fault is in a later part of a dotted key.
pub(super) fn explain(message: &str, top_level: &[&str], homes: Homes, after_dot: bool) -> Error {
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
            None if after_dot && suggest(key, known.iter().copied()).is_none() => format!(
                "{}; or, if the dot is part of a name, put that name in quotes",
                nearest(key, &known)
            ),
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
