//! Rewrites a template so that all that can repeat or grow passes through a filter of `limits`.
//! Those filters change no value, and every tag stays on its line.

use super::tags::Tag;

/// Charges for the size of a value.
pub(crate) const VALUE: &str = "__value";
/// Charges a turn for each item that a loop is about to visit.
pub(crate) const LOOP: &str = "__loop";
/// Charges for a number of bytes of plain text.
pub(crate) const TEXT: &str = "__text";
/// Goes before the name of a filter in [`COSTLY`].
pub(crate) const PREFIX: &str = "__";
/// Filters that can use up memory or time in one call, and so are charged beforehand.
pub(crate) const COSTLY: [&str; 5] = ["replace", "join", "indent", "split", "unique"];

/// What to insert, and at which offset of the source. The offsets never decrease.
type Insertions = Vec<(usize, String)>;

pub(crate) fn rewrite(source: &str, tags: &[Tag]) -> String {
    let mut insertions: Insertions = Vec::new();
    let mut charged: usize = 0;
    for tag in tags {
        if !tag.prints && tag.start > charged {
            // The same dash, so that the same white space is trimmed.
            let dash: &str = if source[tag.start..].starts_with("{%-") {
                "-"
            } else {
                ""
            };
            let bytes: usize = tag.start - charged;
            insertions.push((
                tag.start,
                format!("{{%{dash} set __ = {bytes} | {TEXT} %}}"),
            ));
        }
        if !tag.prints {
            charged = tag.end;
        }
        meter_expressions(tag, &mut insertions);
        if tag.keyword() == "component" {
            // A component can call itself, which makes each call a turn of a loop.
            let dash: &str = if source[..tag.end].ends_with("-%}") {
                "-"
            } else {
                ""
            };
            let call: String = format!("[__tera_context] | {VALUE} | {LOOP}");
            insertions.push((tag.end, format!("{{% set __ = {call} {dash}%}}")));
        }
    }
    let mut rewritten: String = String::new();
    let mut copied: usize = 0;
    for (at, text) in &insertions {
        rewritten.extend([&source[copied..*at], text]);
        copied = *at;
    }
    rewritten + &source[copied..]
}

fn meter_expressions(tag: &Tag, insertions: &mut Insertions) {
    let Some(&(first, _)) = tag.tokens.first() else {
        return;
    };
    // Each parenthesis that is still open: how deep in brackets it is, and the filter after it.
    let mut open: Vec<(usize, &str)> = Vec::new();
    let (mut depth, mut end, mut previous, mut in_loop_head) = (0_usize, first, "", false);
    if tag.prints {
        insertions.push((first, "(".to_owned()));
        open.push((0, VALUE));
    }
    for (index, &(at, token)) in tag.tokens.iter().enumerate() {
        let ends = |&mut (opened, filter): &mut (usize, &str)| {
            let ends_item: bool = matches!(token, "," | "]" | "}" | ")");
            depth > 0 && opened == depth && (ends_item || (token == "if" && filter == LOOP))
        };
        if let Some((_, filter)) = open.pop_if(ends) {
            insertions.push((at, format!(") | {filter} ")));
        }
        end = at + token.len();
        let mut opens: Option<&str> = None;
        match token {
            "(" | "[" | "{" => depth += 1,
            ")" | "]" | "}" => depth = depth.saturating_sub(1),
            "|" | "~" => insertions.push((at, format!("| {VALUE} "))),
            "for" if previous != "." && (index == 0 || depth > 0) => {
                in_loop_head = tag
                    .tokens
                    .get(index + 1)
                    .is_some_and(|(_, next)| *next != "=");
            }
            "in" if std::mem::take(&mut in_loop_head) => opens = Some(LOOP),
            "=" if index == 2 && tag.keyword().starts_with("set") => opens = Some(VALUE),
            "..." if tag.keyword() != "component" => opens = Some(VALUE),
            _ if COSTLY.contains(&token)
                && (previous == "|" || (index == 1 && tag.keyword() == "filter")) =>
            {
                insertions.push((at, PREFIX.to_owned()));
            }
            _ => {}
        }
        if let Some(filter) = opens {
            insertions.push((end, " (".to_owned()));
            open.push((depth, filter));
        }
        previous = token;
    }
    insertions.extend(
        open.iter()
            .rev()
            .map(|(_, filter)| (end, format!(") | {filter} "))),
    );
}
