//! Keeps text as text in POSIX shell.

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;

/// One shell word that expands to exactly `text`.
///
/// A shell word cannot hold NUL, so configuration is checked for it when it is read. Anything
/// else that has one loses it here, rather than ending the word early.
pub fn quote(text: impl AsRef<str>) -> String {
    let text = text.as_ref().replace('\0', "");
    let plain = |c: char| c.is_ascii_alphanumeric() || "_-./:,+@".contains(c);
    if !text.is_empty() && text.chars().all(plain) {
        text
    } else {
        format!("'{}'", text.replace('\'', r"'\''"))
    }
}

/// Each of `words` quoted, with spaces between.
pub fn join<S: AsRef<str>>(words: impl IntoIterator<Item = S>) -> String {
    let quoted: Vec<String> = words.into_iter().map(quote).collect();
    quoted.join(" ")
}

/// A command that prints `bytes`. `printf` is built into every shell that boot runs, and scripts
/// arrive on stdin, so the bytes are in no process's arguments.
pub fn emit(bytes: impl AsRef<[u8]>) -> String {
    format!("printf %s '{}' | base64 -d", STANDARD.encode(bytes))
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn sh(script: &str) -> Vec<u8> {
        let output = Command::new("sh").args(["-c", script]).output().unwrap();
        assert!(output.status.success(), "{script}");
        output.stdout
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn words_reach_a_real_shell_unchanged(words in prop::collection::vec("[ -~\n\té]{0,12}", 1..5)) {
            let printed = sh(&format!("printf '%s\\0' {}", join(&words)));
            let expected: String = words.iter().map(|word| format!("{word}\0")).collect();
            prop_assert_eq!(printed, expected.into_bytes());
        }

        #[test]
        fn any_bytes_are_emitted_unchanged(bytes in prop::collection::vec(any::<u8>(), 0..200)) {
            prop_assert_eq!(sh(&emit(&bytes)), bytes);
        }
    }
}
