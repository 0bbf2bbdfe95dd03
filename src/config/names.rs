//! The rules for names, most of them Kubernetes' own.

use crate::error::{Error, Result};

/// Letters and digits at both ends, and those or `inner` between them.
fn is_word(text: &str, inner: &str, limit: usize) -> bool {
    let plain = |c: char| c.is_ascii_alphanumeric();
    text.len() <= limit
        && text.starts_with(plain)
        && text.ends_with(plain)
        && text.chars().all(|c| plain(c) || inner.contains(c))
}

pub(super) fn is_dns_label(text: &str) -> bool {
    is_word(text, "-", 63) && !text.contains(|c: char| c.is_ascii_uppercase())
}

pub(super) fn is_dns_name(text: &str) -> bool {
    text.len() <= 253 && text.split('.').all(is_dns_label)
}

/// Not empty, not an option, and made of letters, digits and `others`.
pub(super) fn is_made_of(text: &str, others: &str) -> bool {
    let allowed = |c: char| c.is_ascii_alphanumeric() || others.contains(c);
    !text.is_empty() && text.len() <= 255 && !text.starts_with('-') && text.chars().all(allowed)
}

/// The nearest DNS label, if anything of `text` is left.
pub(super) fn to_dns_label(text: &str) -> Option<String> {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric());
    let words: Vec<_> = words.filter(|word| !word.is_empty()).collect();
    let mut label = words.join("-").to_ascii_lowercase();
    label.truncate(63);
    Some(label.trim_end_matches('-').to_owned()).filter(|label| !label.is_empty())
}

/// The name of a node or a cluster, in lower case. It must also fit in a label's value.
pub(super) fn name(text: &str, of: &str) -> Result<String> {
    let name = text.trim().to_ascii_lowercase();
    if is_dns_name(&name) && name.len() <= 63 {
        return Ok(name);
    }
    let error = Error::usage(format!("{text:?} is not a valid {of} name"))
        .because("use up to 63 letters, digits, - and ., with a letter or digit at each end");
    Err(match to_dns_label(text) {
        Some(valid) => error.with_hint(format!("did you mean {valid:?}?")),
        None => error,
    })
}

/// The key and value of a label or a taint.
pub(super) fn check_pair(key: &str, value: &str, of: &str) -> Result<()> {
    const RULE: &str = "up to 63 letters, digits, -, _ and ., with a letter or digit at each end";
    let valid_key = match key.split_once('/') {
        Some((prefix, name)) => is_dns_name(prefix) && is_word(name, "-_.", 63),
        None => is_word(key, "-_.", 63),
    };
    if !valid_key {
        return Err(
            Error::usage(format!("{key:?} is not a valid {of} key")).because(format!(
                "use an optional lower-case domain and /, then {RULE}"
            )),
        );
    }
    if !value.is_empty() && !is_word(value, "-_.", 63) {
        return Err(Error::usage(format!("{value:?} is not a valid {of} value"))
            .because(format!("use {RULE}")));
    }
    Ok(())
}

/// A login name. Directory services put `@`, `\` and `$` in theirs.
pub(super) fn user(text: &str) -> Result<String> {
    match text.trim() {
        user if is_made_of(user, "-_.@\\$+") => Ok(user.to_owned()),
        _ => Err(Error::usage(format!("{text:?} is not a valid user name"))),
    }
}

/// Text for a shell, which can hold anything but NUL.
pub(super) fn command(text: String) -> Result<String> {
    if text.trim().is_empty() {
        return Err(Error::usage("the command is empty"));
    }
    if text.contains('\0') {
        return Err(Error::usage("a command cannot hold a NUL character"));
    }
    Ok(text)
}
