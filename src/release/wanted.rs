//! The Kubernetes version that the user asks for.

use std::fmt;
use std::str::FromStr;

use semver::Version;
use serde::de::{self, Deserialize, Deserializer, Visitor};

use super::table::DEFAULT_MINOR;
use crate::error::{Error, Result};

/// A minor, or one patch of it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Wanted {
    pub minor: u64,
    pub patch: Option<u64>,
}

impl Wanted {
    pub fn accepts(&self, version: &Version) -> bool {
        version.major == 1
            && version.minor == self.minor
            && self.patch.is_none_or(|patch| patch == version.patch)
    }

    /// The release that `text`, upstream's `stable-1.MINOR.txt` from `url`, names.
    pub fn named_in(&self, text: &str, url: &str) -> Result<Version> {
        let (minor, version) = (self.minor, text.trim().trim_start_matches('v').parse().ok());
        version
            .filter(|version| self.accepts(version))
            .ok_or_else(|| {
                Error::failed(format!("{url} does not name a release of 1.{minor}")).with_hint(
                    format!("name a patch in cluster.toml, as in `kubernetes = \"1.{minor}.0\"`"),
                )
            })
    }
}

impl Default for Wanted {
    fn default() -> Self {
        Self {
            minor: DEFAULT_MINOR,
            patch: None,
        }
    }
}

impl fmt::Display for Wanted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "1.{}", self.minor)?;
        self.patch.map_or(Ok(()), |patch| write!(f, ".{patch}"))
    }
}

impl FromStr for Wanted {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let bare = text.trim();
        let bare = bare.strip_prefix(['v', 'V']).unwrap_or(bare);
        let number = |part: &str| part.parse().ok().filter(|n: &u64| n.to_string() == part);
        let numbers: Option<Vec<u64>> = bare.split('.').map(number).collect();
        match numbers.as_deref() {
            Some(&[1, minor]) => Ok(Self { minor, patch: None }),
            Some(&[1, minor, patch]) => Ok(Self {
                minor,
                patch: Some(patch),
            }),
            _ => Err(
                Error::usage(format!("{text:?} is not a Kubernetes version")).because(format!(
                    "write a minor such as \"1.{DEFAULT_MINOR}\" or a patch such as \"1.{DEFAULT_MINOR}.2\""
                )),
            ),
        }
    }
}

impl<'de> Deserialize<'de> for Wanted {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Quoted;

        impl Visitor<'_> for Quoted {
            type Value = Wanted;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(f, "a version in quotes, such as \"1.{DEFAULT_MINOR}\"")
            }

            fn visit_str<E: de::Error>(self, text: &str) -> Result<Wanted, E> {
                text.parse().map_err(E::custom)
            }

            fn visit_f64<E: de::Error>(self, _: f64) -> Result<Wanted, E> {
                Err(E::custom(
                    "put the version in quotes: as numbers, 1.30 and 1.3 are the same",
                ))
            }
        }

        deserializer.deserialize_any(Quoted)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_parses() {
        for (text, shown) in [("1.34", "1.34"), ("v1.34.3", "1.34.3"), (" 1.30 ", "1.30")] {
            assert_eq!(text.parse::<Wanted>().unwrap().to_string(), shown);
        }
        for text in [
            "",
            "1",
            "2.0",
            "1.x",
            "1.+3",
            "1.034",
            "1.34.3-rc.1",
            "latest",
        ] {
            assert!(text.parse::<Wanted>().is_err(), "{text}");
        }
    }

    #[test]
    fn a_minor_accepts_its_patches_and_a_patch_only_itself() {
        let accepts = |wanted: &str, minor, patch| {
            let wanted: Wanted = wanted.parse().unwrap();
            wanted.accepts(&Version::new(1, minor, patch))
        };
        assert!(accepts("1.34", 34, 9) && accepts("1.34.3", 34, 3));
        assert!(!accepts("1.34", 35, 0) && !accepts("1.34.3", 34, 4));
    }
}
