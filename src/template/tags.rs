//! Finds a template's tags as Tera's lexer does, which Tera keeps private.

/// One `{{ … }}` or `{% … %}`.
pub(crate) struct Tag<'a> {
    /// The offsets of its first byte and of the byte after it.
    pub start: usize,
    pub end: usize,
    pub line: usize,
    pub prints: bool,
    /// Names, numbers, whole strings and single signs, each with its offset.
    pub tokens: Vec<(usize, &'a str)>,
}

impl Tag<'_> {
    /// Such as `if`. A tag that prints has none.
    pub fn keyword(&self) -> &str {
        let first = self.tokens.first().filter(|_| !self.prints);
        first.map_or("", |(_, token)| token)
    }
}

/// The tags outside comments and `raw`, as far as the source is well formed.
pub(crate) fn scan(source: &str) -> Vec<Tag<'_>> {
    let mut tags: Vec<Tag> = Vec::new();
    let (mut at, mut counted, mut line): (usize, usize, usize) = (0, 0, 1);
    while let Some(found) = source[at..].find('{') {
        let start: usize = at + found;
        line += source[counted..start].matches('\n').count();
        counted = start;
        let end: Option<usize> = match source.get(start..start + 2) {
            Some("{#") => source[start + 2..].find("#}").map(|end| start + end + 4),
            Some("{%") if let Some(body) = after_bare(source, start, "raw") => {
                let mut openings = source[body..].match_indices("{%");
                openings.find_map(|(open, _)| after_bare(source, body + open, "endraw"))
            }
            Some("{%" | "{{") => {
                tags.push(read(source, start, line));
                tags.last().map(|tag| tag.end)
            }
            _ => Some(start + 1),
        };
        at = end.unwrap_or(source.len());
    }
    tags
}

/// The end of the tag at `start`, if it holds `word` alone.
fn after_bare(source: &str, start: usize, word: &str) -> Option<usize> {
    let padding = |c: char| c == '-' || c.is_ascii_whitespace();
    let rest: &str = source[start + 2..]
        .trim_start_matches(padding)
        .strip_prefix(word)?;
    Some(source.len() - rest.trim_start_matches(padding).strip_prefix("%}")?.len())
}

fn read(source: &str, start: usize, line: usize) -> Tag<'_> {
    let prints: bool = source[start..].starts_with("{{");
    let closing: &str = if prints { "}}" } else { "%}" };
    let mut tokens: Vec<(usize, &str)> = Vec::new();
    let mut rest: &str = undashed(&source[start + 2..]).trim_ascii_start();
    while !rest.is_empty() && !undashed(rest).starts_with(closing) {
        let (token, after) = rest.split_at(token_length(rest));
        tokens.push((source.len() - rest.len(), token));
        rest = after.trim_ascii_start();
    }
    let end: usize = source.len() - undashed(rest).strip_prefix(closing).map_or(0, str::len);
    Tag {
        start,
        end,
        line,
        prints,
        tokens,
    }
}

fn undashed(text: &str) -> &str {
    text.strip_prefix('-').unwrap_or(text)
}

fn token_length(text: &str) -> usize {
    let in_word = |c: char| c.is_ascii_alphanumeric() || c == '_';
    match text.chars().next() {
        Some(quote @ ('"' | '\'' | '`')) => {
            let mut escaped: bool = false;
            let closes = |c: char| {
                let closes: bool = c == quote && !escaped;
                escaped = c == '\\' && !escaped;
                closes
            };
            text[1..].find(closes).map_or(text.len(), |at| at + 2)
        }
        Some(first) if in_word(first) => text.find(|c| !in_word(c)).unwrap_or(text.len()),
        _ if text.starts_with("...") => 3,
        sign => sign.map_or(0, char::len_utf8),
    }
}
