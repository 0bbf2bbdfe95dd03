//! The command line that an inventory gives to `ssh`.

use std::collections::{BTreeMap, BTreeSet};

use crate::error::{Error, Result};

/// The flags of OpenSSH's client that take a value.
const WITH_VALUE: &str = "BbcDEeFIiJLlmOoPpQRSWw";
/// The options that boot has a key for, and the flag that stands for each.
const KNOWN: [(&str, char); 4] = [
    ("proxyjump", 'J'),
    ("port", 'p'),
    ("identityfile", 'i'),
    ("user", 'l'),
];

#[derive(Default)]
pub(crate) struct SshArguments {
    /// By flag. As in ssh, the first value stands.
    values: BTreeMap<char, String>,
    /// The names of the other flags and options. Their values may be secret.
    pub others: BTreeSet<String>,
}

impl SshArguments {
    pub fn get(&self, flag: char) -> Option<String> {
        self.values.get(&flag).cloned()
    }

    pub fn add(&mut self, line: &str) -> Result<()> {
        let words = shlex::split(line).ok_or_else(|| Error::usage("a quote is not closed"))?;
        let mut words = words.into_iter();
        while let Some(word) = words.next() {
            let flags: &str = word.strip_prefix('-').unwrap_or_default();
            for (at, flag) in flags.char_indices() {
                if !WITH_VALUE.contains(flag) {
                    self.others.insert(format!("-{}", flag.escape_debug()));
                    continue;
                }
                let joined: Option<String> =
                    Some(flags[at + 1..].to_owned()).filter(|rest| !rest.is_empty());
                let value: String = (joined.or_else(|| words.next()))
                    .ok_or_else(|| Error::usage(format!("-{flag} has no value")))?;
                self.set(flag, value.trim());
                break;
            }
        }
        Ok(())
    }

    fn set(&mut self, flag: char, value: &str) {
        if flag == 'o' {
            let separators: [char; 3] = ['=', ' ', '\t'];
            let (name, value) = value.split_once(separators).unwrap_or((value, ""));
            match KNOWN
                .iter()
                .find(|(known, _)| name.eq_ignore_ascii_case(known))
            {
                Some((_, flag)) => self.set(
                    *flag,
                    value.trim_start_matches(separators).trim_matches('"'),
                ),
                None => drop(self.others.insert(name.escape_debug().to_string())),
            }
        } else if KNOWN.iter().any(|(_, known)| *known == flag) {
            self.values.entry(flag).or_insert_with(|| value.to_owned());
        } else {
            self.others.insert(format!("-{flag}"));
        }
    }
}
