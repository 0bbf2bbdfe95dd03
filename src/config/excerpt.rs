//! Shows a place in a file: `NAME:LINE:COLUMN`, the line, and a caret.

use crate::local;

/// Characters shown on each side of the caret.
const REACH: usize = 80;

/// Keys whose values may be secret.
const SECRET_KEYS: [&str; 4] = ["pass", "pasw", "content", "token"];

pub(super) fn excerpt(name: &str, text: &str, offset: usize) -> String {
    let offset = text.floor_char_boundary(offset);
    let start = text[..offset].rfind('\n').map_or(0, |newline| newline + 1);
    let number = text[..start].matches('\n').count() + 1;
    let column = text[start..offset].chars().count();
    let place = format!("{name}:{number}:{}", column + 1);
    let in_string = |quotes| text[..start].matches(quotes).count() % 2 == 1;
    if in_string("\"\"\"") || in_string("'''") {
        // Nothing on the line says whether it is part of a secret.
        return place;
    }
    let line = masked(text[start..].lines().next().unwrap_or_default());
    let column = column.min(line.chars().count());
    let skipped = column.saturating_sub(REACH);
    let printable = |c: char| if c.is_control() { ' ' } else { c };
    let shown = line.chars().skip(skipped).take(2 * REACH);
    let shown: String = shown.map(printable).collect();
    let gutter = " ".repeat(number.to_string().len());
    let indent = " ".repeat(column - skipped);
    let unseen = local::invisible(&shown).map(|what| format!(" this line holds {what}"));
    let unseen = unseen.unwrap_or_default();
    format!("{place}\n{number} | {shown}\n{gutter} | {indent}^{unseen}")
}

/// The line, cut short where a secret may start.
fn masked(line: &str) -> String {
    let lower = line.to_ascii_lowercase();
    let values = SECRET_KEYS.iter().filter_map(|key| {
        let key = lower.find(key)?;
        Some(key + lower[key..].find(['=', ':'])? + 1)
    });
    // `USER:PASSWORD@`, in a URL or not.
    let logins = line.match_indices('@').take(REACH).filter_map(|(at, _)| {
        let word = line[..at].rfind(['"', '\'', ' ']).unwrap_or(0);
        Some(word + line[word..at].find(':')? + 1)
    });
    match values.chain(logins).min() {
        Some(end) => format!("{} (hidden)", &line[..end]),
        None => line.to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::excerpt;

    #[test]
    fn the_caret_counts_characters() {
        let text = "a = 1\n\"é\" = oops\n";
        let shown = excerpt("f.toml", text, text.find("oops").unwrap());
        assert_eq!(shown, "f.toml:2:7\n2 | \"é\" = oops\n  |       ^");
    }

    #[test]
    fn secrets_are_not_shown() {
        for text in [
            "password = hunter2",
            "pasword = \"hunter2\"",
            "files = [{ content = \"hunter2\" }]",
            "content = \"\"\"\nhunter2\\q\n\"\"\"",
            "http = \"htp://ops:hunter2@proxy\"",
            "w1 ansible_ssh_pass=hunter2 '",
        ] {
            let shown = excerpt("f", text, text.find("hunter2").unwrap());
            assert!(!shown.contains("hunter2"), "{shown}");
        }
    }

    #[test]
    fn a_long_line_is_shown_around_the_caret() {
        let text = format!("{}X{}", "a".repeat(5000), "b".repeat(5000));
        let shown = excerpt("f", &text, 5000);
        let lines: Vec<_> = shown.lines().collect();
        assert!(shown.len() < 300);
        assert_eq!(lines[1].find('X'), lines[2].find('^'));
    }
}
