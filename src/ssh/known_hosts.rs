//! The known_hosts format, as sshd(8) describes it.

use std::path::Path;
use std::sync::Arc;

use aws_lc_rs::{digest, hmac};
use base64::Engine as _;
use base64::engine::general_purpose::{STANDARD, STANDARD_NO_PAD};
use wildmatch::WildMatch;

use crate::error::Result;
use crate::local::{self, MIB};

const LIMIT: u64 = 64 * MIB;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    HostKey,
    Authority,
    Revoked,
}

#[derive(Clone, Debug)]
pub struct Entry {
    pub role: Role,
    hosts: String,
    pub algorithm: String,
    /// In SSH's wire format. Empty if the line is damaged, so that the host still counts as known
    /// and no key matches.
    pub key: Vec<u8>,
    pub file: Arc<Path>,
    pub line: usize,
}

impl Entry {
    fn parse(text: &str, file: &Arc<Path>, line: usize) -> Option<Self> {
        // Joining two files leaves a byte order mark in the middle.
        let mut words = text.trim_start_matches('\u{feff}').split_whitespace();
        let first = words.next().filter(|word| !word.starts_with('#'))?;
        let (role, hosts) = match first.to_ascii_lowercase().as_str() {
            "@cert-authority" => (Role::Authority, words.next()?),
            "@revoked" => (Role::Revoked, words.next()?),
            _ => (Role::HostKey, first),
        };
        let algorithm = words.next().unwrap_or_default().to_ascii_lowercase();
        let key = words.next().and_then(|key| STANDARD.decode(key).ok());
        Some(Self {
            role,
            hosts: hosts.to_owned(),
            algorithm,
            key: key.unwrap_or_default(),
            file: file.clone(),
            line,
        })
    }

    /// `name` is in lower case, and is `[HOST]:PORT` for any port but 22.
    pub fn covers(&self, name: &str) -> bool {
        let mut covered = false;
        for pattern in self.hosts.split(',') {
            match pattern.strip_prefix('!') {
                Some(excluded) if matches(excluded, name) => return false,
                Some(_) => {}
                None => covered |= matches(pattern, name),
            }
        }
        covered
    }

    pub fn place(&self) -> String {
        format!("{}:{}", self.file.display(), self.line)
    }
}

pub fn matches(pattern: &str, name: &str) -> bool {
    if pattern.contains(['*', '?']) {
        WildMatch::new(&pattern.to_lowercase()).matches(name)
    } else {
        is_exactly(pattern, name)
    }
}

fn is_exactly(pattern: &str, name: &str) -> bool {
    let hashed = pattern.strip_prefix("|1|");
    let Some((salt, hash)) = hashed.and_then(|rest| rest.split_once('|')) else {
        return pattern.eq_ignore_ascii_case(name);
    };
    let (Ok(salt), Ok(hash)) = (STANDARD.decode(salt), STANDARD.decode(hash)) else {
        return false;
    };
    let key = hmac::Key::new(hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY, &salt);
    hmac::verify(&key, name.as_bytes(), &hash).is_ok()
}

/// A missing file is empty. One that cannot be read is an error, or its hosts would seem new.
pub fn read(file: &Path) -> Result<String> {
    let text = local::read_text(file, LIMIT)?.unwrap_or_default();
    // A bare carriage return ends a line too, or it would hide the hosts after it.
    let lines = text.split("\r\n").map(|line| line.replace('\r', "\n"));
    Ok(lines.collect::<Vec<_>>().join("\r\n"))
}

pub fn parse(text: &str, file: &Path) -> Vec<Entry> {
    let file = Arc::from(file);
    let lines = text.lines().zip(1..);
    let entries = lines.filter_map(|(line, number)| Entry::parse(line, &file, number));
    entries.collect()
}

/// `text` with a line for `name` at its end.
pub fn with(text: &str, name: &str, algorithm: &str, key: &[u8]) -> String {
    let newline = if text.contains("\r\n") { "\r\n" } else { "\n" };
    let ends_a_line = text.is_empty() || text.ends_with('\n');
    let gap = if ends_a_line { "" } else { newline };
    let key = STANDARD.encode(key);
    format!("{text}{gap}{name} {algorithm} {key}{newline}")
}

/// `text` without the keys of `name`, and how many there were. Other names on the same line,
/// wildcards, authorities and revocations stay.
pub fn without(text: &str, name: &str) -> (String, usize) {
    let (mut kept, mut removed) = (String::new(), 0);
    let file = Arc::from(Path::new(""));
    for line in text.split_inclusive('\n') {
        let entry = Entry::parse(line, &file, 0).filter(|entry| entry.role == Role::HostKey);
        let hosts = entry.map(|entry| entry.hosts).unwrap_or_default();
        let (own, others): (Vec<_>, Vec<_>) = hosts.split(',').partition(|h| is_exactly(h, name));
        removed += usize::from(!own.is_empty());
        if own.is_empty() {
            kept += line;
        } else if !others.is_empty() {
            kept += &line.replacen(&hosts, &others.join(","), 1);
        }
    }
    (kept, removed)
}

/// As `ssh-keygen -l` prints it.
pub fn fingerprint(key: &[u8]) -> String {
    let hash = digest::digest(&digest::SHA256, key);
    format!("SHA256:{}", STANDARD_NO_PAD.encode(hash))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn keys_of(text: &str, name: &str) -> Vec<Vec<u8>> {
        let entries = parse(text, Path::new("known_hosts")).into_iter();
        entries.filter(|e| e.covers(name)).map(|e| e.key).collect()
    }

    #[test]
    fn patterns_match_as_in_openssh() {
        for (hosts, name, covered) in [
            ("cp1,10.0.0.1", "10.0.0.1", true),
            ("cp1", "cp10", false),
            ("CP1", "cp1", true),
            ("cp1", "[cp1]:2222", false),
            ("[cp1]:2222", "[cp1]:2222", true),
            ("[*.lan]:22??", "[cp1.lan]:2222", true),
            ("*.lan,!db.lan", "cp1.lan", true),
            ("*.lan,!db.lan", "db.lan", false),
            ("!db.lan", "cp1.lan", false),
            ("#cp1", "#cp1", false),
        ] {
            let found = keys_of(&format!("{hosts} ssh-ed25519 AQID"), name);
            assert_eq!(!found.is_empty(), covered, "{hosts} and {name}");
        }
    }

    #[test]
    fn untidy_files_read_like_clean_ones() {
        let text = "# keys\r\n\r\n\u{feff} \tCP1\tssh-ed25519   AQID  a comment \r\n";
        assert_eq!(keys_of(text, "cp1"), [[1, 2, 3]]);
    }

    #[test]
    fn every_kind_of_line_ending_ends_a_line() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, "# keys\ra t AQ==\r\na t Ag==\na t Aw==\r").unwrap();
        assert_eq!(keys_of(&read(file.path()).unwrap(), "a"), [[1], [2], [3]]);
    }

    #[test]
    fn a_damaged_line_does_not_make_its_host_new() {
        assert_eq!(keys_of("cp1 ssh-ed25519 AQ*D", "cp1"), [[0; 0]]);
    }

    #[test]
    fn forgetting_takes_out_only_the_one_name() {
        let text = "a,b t AQID\nb t BAUG\n* t AQID\n@revoked b t AQID\n# b\n";
        let kept = "a t AQID\n* t AQID\n@revoked b t AQID\n# b\n";
        assert_eq!(without(text, "b"), (kept.to_owned(), 2));
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 128, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_key_added_to_any_text_is_found_and_can_be_forgotten(
            text in "[a-c@|,!#= \r\n1]{0,40}",
            key in prop::collection::vec(any::<u8>(), 1..40),
        ) {
            let added = with(&text, "host", "ssh-ed25519", &key);
            prop_assert_eq!(keys_of(&added, "host"), [key]);
            let (forgotten, removed) = without(&added, "host");
            prop_assert_eq!((forgotten.trim_end(), removed), (text.trim_end(), 1));
        }
    }
}
