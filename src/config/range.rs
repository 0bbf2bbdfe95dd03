//! Host ranges, as in Ansible: `w[01:40]`, `rack[a:c]`, `n[1:9:2]`.

use std::collections::BTreeSet;

use crate::error::{Error, Result};

pub(super) const HOST_LIMIT: usize = 10_000;
const LENGTH_LIMIT: usize = 600;
/// For settings that are written once and copied to many hosts, in bytes.
const COPY_LIMIT: usize = 32 << 20;

#[derive(Debug, Clone, Copy)]
struct Range {
    first: u32,
    last: u32,
    step: u32,
    /// Digits to pad to, or `None` for letters.
    width: Option<usize>,
}

impl Range {
    /// `None` for what is no range at all, such as an IPv6 address.
    fn parse(inner: &str) -> Option<Self> {
        let (first, last, step) = match inner.split(':').collect::<Vec<_>>()[..] {
            [first, last] => (first, last, 1),
            [first, last, step] => (first, last, step.parse().ok()?),
            _ => return None,
        };
        let (first, last, width) = match (first.as_bytes(), last.as_bytes()) {
            (&[a @ b'a'..=b'z'], &[z @ b'a'..=b'z']) | (&[a @ b'A'..=b'Z'], &[z @ b'A'..=b'Z']) => {
                (a.into(), z.into(), None)
            }
            _ => {
                let width = if first.starts_with('0') {
                    first.len()
                } else {
                    0
                };
                (first.parse().ok()?, last.parse().ok()?, Some(width))
            }
        };
        Some(Self {
            first,
            last,
            step,
            width,
        })
    }

    fn count(self) -> usize {
        ((self.last - self.first) / self.step) as usize + 1
    }

    fn item(self, index: usize) -> String {
        let value = self.first + index as u32 * self.step;
        match self.width {
            Some(width) => format!("{value:0width$}"),
            None => char::from(value as u8).to_string(),
        }
    }

    /// The length of each item that `text` starts with.
    fn prefixes(self, text: &str) -> impl Iterator<Item = usize> {
        let longest: usize = self.item(self.count() - 1).len();
        (1..=longest).filter(move |&length| text.get(..length).is_some_and(|item| self.has(item)))
    }

    fn has(self, item: &str) -> bool {
        let value: Option<u32> = match self.width {
            Some(_) => item.parse().ok(),
            None => item.chars().next().map(u32::from),
        };
        let within = value.filter(|value| (self.first..=self.last).contains(value));
        within.is_some_and(|value| self.item(((value - self.first) / self.step) as usize) == item)
    }

    /// The text for the items from `start` up to but not including `end`.
    fn part(self, start: usize, end: usize) -> Option<String> {
        let last = end.checked_sub(1).filter(|&last| last >= start)?;
        Some(match self.step {
            _ if start == last => self.item(start),
            1 => format!("[{}:{}]", self.item(start), self.item(last)),
            step => format!("[{}:{}:{step}]", self.item(start), self.item(last)),
        })
    }
}

/// The text before the first range, that range, and the text after it.
fn first_range(pattern: &str) -> Option<(&str, Range, &str)> {
    pattern.match_indices('[').find_map(|(open, _)| {
        let (inner, after) = pattern[open + 1..].split_once(']')?;
        Some((&pattern[..open], Range::parse(inner)?, after))
    })
}

/// Text with ranges in it.
pub(super) struct Ranged {
    /// Each range, with the text before it.
    parts: Vec<(String, Range)>,
    end: String,
}

impl Ranged {
    pub fn new(pattern: &str) -> Result<Self> {
        if pattern.len() > LENGTH_LIMIT {
            return Err(Error::usage(format!(
                "a target is limited to {LENGTH_LIMIT} characters"
            )));
        }
        let mut parts: Vec<(String, Range)> = Vec::new();
        let (mut rest, mut count): (&str, usize) = (pattern, 1);
        while let Some((before, range, after)) = first_range(rest) {
            if range.first > range.last || range.step == 0 {
                return Err(Error::usage(format!("the range in {pattern:?} is empty"))
                    .with_hint("write [FIRST:LAST] or [FIRST:LAST:STEP], counting upwards"));
            }
            parts.push((before.to_owned(), range));
            (rest, count) = (after, count.saturating_mul(range.count()));
        }
        if count > HOST_LIMIT {
            return Err(too_many());
        }
        let end: String = rest.to_owned();
        Ok(Self { parts, end })
    }

    /// Whether `name` fits, with `*` and `?` as in a glob. The ranges are not expanded, since
    /// every host asks, and a range may be as long as the list of hosts.
    pub fn matches(&self, name: &str) -> bool {
        let mut ends: BTreeSet<usize> = BTreeSet::from([0]);
        for (before, range) in &self.parts {
            let starts = glob_ends(before, name, ends).into_iter();
            ends = starts
                .flat_map(|start| {
                    range
                        .prefixes(&name[start..])
                        .map(move |length| start + length)
                })
                .collect();
        }
        glob_ends(&self.end, name, ends).contains(&name.len())
    }
}

/// The offsets in `name` at which `glob` can end, if it starts at one of `offsets`.
fn glob_ends(glob: &str, name: &str, mut offsets: BTreeSet<usize>) -> BTreeSet<usize> {
    for wanted in glob.chars() {
        let Some(&first) = offsets.first() else { break };
        let step = |at: usize| {
            let found: char = name[at..].chars().next()?;
            (wanted == '?' || wanted == found).then(|| at + found.len_utf8())
        };
        offsets = match wanted {
            '*' => (first..=name.len())
                .filter(|&at| name.is_char_boundary(at))
                .collect(),
            _ => offsets.into_iter().filter_map(step).collect(),
        };
    }
    offsets
}

/// Every name that `pattern` stands for. Of several ranges, the last varies fastest.
pub(super) fn expand(pattern: &str) -> Result<Vec<String>> {
    let Ranged { parts, end } = Ranged::new(pattern)?;
    let mut names: Vec<String> = vec![end];
    for (before, range) in parts.iter().rev() {
        let heads = (0..range.count()).map(|index| format!("{before}{}", range.item(index)));
        let longer = heads.flat_map(|head| names.iter().map(move |tail| format!("{head}{tail}")));
        names = longer.collect();
    }
    Ok(names)
}

/// `bytes` is the size of the hosts' settings, counted once for each host that gets them.
pub(super) fn check_copies(bytes: usize) -> Result<()> {
    if bytes <= COPY_LIMIT {
        return Ok(());
    }
    Err(Error::usage(format!(
        "the hosts' settings come to more than the limit of {} MiB",
        COPY_LIMIT >> 20
    ))
    .with_hint("shorten what a range or a group gives to each of its hosts"))
}

pub(super) fn too_many() -> Error {
    Error::usage(format!(
        "there are more hosts than the limit of {HOST_LIMIT}"
    ))
}

/// Patterns that together stand for the same names in the same order, of which one is the name at
/// `index` alone; and that one's position.
pub(super) fn isolate(pattern: &str, index: usize) -> Result<(Vec<String>, usize)> {
    let Some((before, range, after)) = first_range(pattern) else {
        return Ok((vec![pattern.to_owned()], 0));
    };
    let per_item = expand(after)?.len();
    let item = index / per_item;
    let (tails, position) = isolate(after, index % per_item)?;
    let whole = |part: String| format!("{before}{part}{after}");
    let mut patterns = Vec::from_iter(range.part(0, item).map(whole));
    let position = patterns.len() + position;
    patterns.extend(
        tails
            .iter()
            .map(|tail| format!("{before}{}{tail}", range.item(item))),
    );
    patterns.extend(range.part(item + 1, range.count()).map(whole));
    Ok((patterns, position))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use wildmatch::WildMatch;

    use super::*;

    #[test]
    fn a_range_matches_each_of_its_names_and_no_other() {
        let range: Ranged = Ranged::new("w[1:9999]").unwrap();
        assert!((1..=9999).all(|number| range.matches(&format!("w{number}"))));
        for name in ["w", "w0", "w01", "w+1", "w10000", "w1x", "wé"] {
            assert!(!range.matches(name), "{name}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 2048, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn matching_agrees_with_expanding(
            pattern in r"(a|1|\*|\?|\[1:12\]|\[01:11\]|\[0:20:2\]|\[a:b\]){1,3}",
            name in "[ab012]{0,4}",
        ) {
            let globs: Vec<String> = expand(&pattern).unwrap();
            let expected: bool = globs.iter().any(|glob| WildMatch::new(glob).matches(&name));
            prop_assert_eq!(Ranged::new(&pattern).unwrap().matches(&name), expected);
        }
    }
}
