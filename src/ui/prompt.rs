//! Questions on the terminal.

use std::io;

use console::{Key, Term};
use secrecy::SecretString;

use super::text::clean;

pub fn confirm(question: &str) -> bool {
    let term = Term::stderr();
    let answer = term
        .write_str(&format!("{} [y/N] ", clean(question).trim_end()))
        .and_then(|()| read_line(&term));
    let _ = term.write_line("");
    answer.is_ok_and(|answer| matches!(answer.trim().to_lowercase().as_str(), "y" | "yes"))
}

pub fn secret(prompt: &str) -> Option<SecretString> {
    let prompt = format!("{} ", clean(prompt).trim_end());
    rpassword::prompt_password(prompt).ok().map(Into::into)
}

/// Key by key: once boot handles SIGINT, a plain read would go on waiting after Ctrl-C.
fn read_line(term: &Term) -> io::Result<String> {
    const CTRL_D: char = '\u{4}';
    let mut line = String::new();
    loop {
        match term.read_key()? {
            Key::Enter => return Ok(line),
            Key::Char(CTRL_D) | Key::Escape => return Ok(String::new()),
            Key::Backspace if line.pop().is_some() => term.clear_chars(1)?,
            Key::Char(typed) if !typed.is_control() => {
                line.push(typed);
                term.write_str(&typed.to_string())?;
            }
            _ => {}
        }
    }
}
