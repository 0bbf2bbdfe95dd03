//! Edits an inline list so that a comment at the end of a line stays with that line's item.
//! toml_edit stores such a comment with whatever comes next.

use toml_edit::{Array, Value};

use super::entries::prefix;

/// Inserts after an item, on a line of its own if that item has one.
pub fn insert(list: &mut Array, position: usize, item: Value) {
    close_last_line(list);
    let (above, below) = (gap(list, position - 1), gap(list, position));
    let (comment, rest) = below.split_at(below.find('\n').unwrap_or(0));
    let indent = match above.rfind('\n') {
        Some(newline) => &above[newline..],
        None if comment.is_empty() => " ",
        None => "\n",
    };
    list.insert_formatted(position, item.decorated(format!("{comment}{indent}"), ""));
    set_gap(list, position + 1, rest);
}

pub fn remove(list: &mut Array, position: usize) {
    close_last_line(list);
    let (above, below) = (gap(list, position), gap(list, position + 1));
    list.remove(position);
    let joined = match (above.rfind('\n'), below.find('\n')) {
        (Some(end), Some(start)) => format!("{}{}", &above[..end], &below[start..]),
        (None, Some(_)) => below,
        (None, None) if position == list.len() => below,
        _ => above,
    };
    set_gap(list, position, &joined);
}

/// Without a final comma, the end of the last line is stored with the last item instead.
fn close_last_line(list: &mut Array) {
    let end = list.len();
    let Some(last) = list.iter_mut().last() else {
        return;
    };
    let suffix = last.decor().suffix().and_then(|raw| raw.as_str());
    if let Some(suffix) = suffix.filter(|text| text.contains('\n')).map(str::to_owned) {
        last.decor_mut().set_suffix("");
        list.set_trailing(suffix + &gap(list, end));
    }
}

/// The space and comments before the item at `position`, or before the closing bracket.
fn gap(list: &Array, position: usize) -> String {
    match list.get(position) {
        Some(item) => prefix(item.decor()).to_owned(),
        None => list.trailing().as_str().unwrap_or_default().to_owned(),
    }
}

fn set_gap(list: &mut Array, position: usize, text: &str) {
    match list.get_mut(position) {
        Some(item) => item.decor_mut().set_prefix(text),
        None => list.set_trailing(text),
    }
}
