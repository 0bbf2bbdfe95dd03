//! Small pieces of text for people.

use std::fmt::Display;

use console::{Style, measure_text_width};

pub const BOLD: Style = Style::new().bold();
pub const DIM: Style = Style::new().dim();
pub const RED: Style = Style::new().red();
pub const GREEN: Style = Style::new().green();
pub const YELLOW: Style = Style::new().yellow();
pub const CYAN: Style = Style::new().cyan();

/// Always styles; the screen knows which of its streams take colour.
pub fn paint(style: Style, text: impl Display) -> String {
    style.force_styling(true).apply_to(text).to_string()
}

/// Without escape sequences or control characters, except for line ends and tabs. Hosts must not
/// be able to move the cursor, retitle the window or reorder what the user reads.
pub fn clean(text: &str) -> String {
    let text = console::strip_ansi_codes(text).replace("\r\n", "\n");
    let visible = text.trim_end_matches('\r').chars().filter_map(|c| match c {
        '\n' | '\t' => Some(c),
        '\r' => Some(' '),
        '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => None,
        _ => Some(c).filter(|c| !c.is_control()),
    });
    visible.collect()
}

pub fn one_line(text: &str) -> String {
    clean(text).trim().replace(['\n', '\t'], " ")
}

/// Cleans `text`, and indents each line but the first.
pub fn hang(text: &str, indent: usize) -> String {
    let separator = format!("\n{:indent$}", "");
    clean(text).trim_end().replace('\n', &separator)
}

/// `1 host`, `2 hosts`.
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

pub fn duration(seconds: f64) -> String {
    match seconds as u64 {
        0..10 => format!("{seconds:.1}s"),
        whole @ 10..60 => format!("{whole}s"),
        whole @ 60..3600 => format!("{}m {:02}s", whole / 60, whole % 60),
        whole => format!("{}h {:02}m", whole / 3600, whole / 60 % 60),
    }
}

/// Aligned columns, with each line ended and no trailing spaces.
pub fn table(header: &[&str], rows: &[Vec<String>]) -> String {
    let mut cells: Vec<Vec<String>> = Vec::new();
    if !header.is_empty() {
        cells.push(header.iter().map(|cell| one_line(cell)).collect());
    }
    cells.extend(
        rows.iter()
            .map(|row| row.iter().map(|cell| one_line(cell)).collect()),
    );
    let mut widths = vec![0; cells.iter().map(Vec::len).max().unwrap_or(0)];
    for row in &cells {
        for (width, cell) in widths.iter_mut().zip(row) {
            *width = measure_text_width(cell).max(*width);
        }
    }
    let lines = cells.iter().map(|row| {
        let padded: Vec<_> = row
            .iter()
            .zip(&widths)
            .map(|(cell, &width)| pad(cell, width))
            .collect();
        format!("{}\n", padded.join("  ").trim_end())
    });
    lines.collect()
}

pub fn pad(text: &str, width: usize) -> String {
    console::pad_str(text, width, console::Alignment::Left, None).into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_table_aligns_wide_ragged_and_untidy_cells() {
        let row = |cells: &[&str]| cells.iter().map(|cell| cell.to_string()).collect();
        let rows = [row(&["节点一", "a\nb", ""]), row(&["\x1b[31mw1"])];
        let expected = "NAME    ROLE  NOTE\n节点一  a b\nw1\n";
        assert_eq!(table(&["NAME", "ROLE", "NOTE"], &rows), expected);
    }

    #[test]
    fn control_characters_are_dropped() {
        assert_eq!(
            clean("\x1b[2Ja\x07\x08\u{9b}\u{202e}\tb\r\n1%\r2%\r"),
            "a\tb\n1% 2%"
        );
        assert!(!clean("\x1b]0;title\x07\x1b").contains(char::is_control));
    }

    #[test]
    fn durations_get_coarser() {
        let shown = [0.04, 12.9, 62.0, 3725.0].map(duration);
        assert_eq!(shown, ["0.0s", "12s", "1m 02s", "1h 02m"]);
    }
}
