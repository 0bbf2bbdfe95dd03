//! Host ranges, as in Ansible: `w[01:40]`, `rack[a:c]`, `n[1:9:2]`.

use crate::error::{Error, Result};

pub(super) const HOST_LIMIT: usize = 10_000;
const LENGTH_LIMIT: usize = 600;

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

/// Every name that `pattern` stands for. Of several ranges, the last varies fastest.
pub(super) fn expand(pattern: &str) -> Result<Vec<String>> {
    if pattern.len() > LENGTH_LIMIT {
        return Err(Error::usage(format!(
            "a target is limited to {LENGTH_LIMIT} characters"
        )));
    }
    let Some((before, range, after)) = first_range(pattern) else {
        return Ok(vec![pattern.to_owned()]);
    };
    if range.first > range.last || range.step == 0 {
        return Err(Error::usage(format!("the range in {pattern:?} is empty"))
            .with_hint("write [FIRST:LAST] or [FIRST:LAST:STEP], counting upwards"));
    }
    let tails = expand(after)?;
    if range.count().saturating_mul(tails.len()) > HOST_LIMIT {
        return Err(too_many());
    }
    let heads = (0..range.count()).map(|index| format!("{before}{}", range.item(index)));
    let names = heads.flat_map(|head| tails.iter().map(move |tail| format!("{head}{tail}")));
    Ok(names.collect())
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
