//! Keeps secrets out of a bug report: those that `cluster.toml` names, and whatever looks like one.

use regex_lite::Regex;
use toml::{Table, Value};

use crate::config::{Config, Source};
use crate::host::Secrets;

const HIDDEN: &str = "***";

/// Keys whose values are the user's own text, which may hold anything.
const FREE_TEXT: [&str; 8] = [
    "content",
    "command",
    "password",
    "username",
    "hooks",
    "values",
    "extraEnvs",
    "config",
];

/// The first group of each stays, and the rest is hidden.
const PATTERNS: [&str; 7] = [
    r"(?s)()-----BEGIN [A-Z ]*PRIVATE KEY-----.*?(?:-----END [A-Z ]*PRIVATE KEY-----|$)",
    // A JSON web token, and a bootstrap token.
    r"()eyJ[\w-]+\.[\w-]+\.[\w-]*",
    r"\b([a-z0-9]{6}\.)[a-z0-9]{16}\b",
    r"(://)[^/\s]+@",
    r"((?:Bearer|Basic) )[\w+/=.-]{8,}",
    // A kubelet logs a container that fails to start in full, with its arguments and variables.
    r"(&Container\{).*",
    r#"(?i)((?:password|passwd|secret|token|key-data|(?:api|access|certificate|secret|private)[_-]?key)\\?"?(?: ?= ?|: |:\\?")\\?["']?)[^\s"'\\]+"#,
];

pub(super) struct Redactor {
    known: Secrets,
    patterns: Vec<Regex>,
}

impl Redactor {
    pub fn new(config: &Config) -> Self {
        let known = Secrets::default();
        let files = config
            .files
            .iter()
            .filter(|file| file.secret)
            .map(|file| &file.source);
        for source in files.chain(config.registries.values().flat_map(|own| &own.password)) {
            match source {
                Source::Inline(text) => known.add(text),
                Source::Env(name) => known.add(&std::env::var(name).unwrap_or_default()),
                _ => {}
            }
        }
        let patterns =
            PATTERNS.map(|pattern| Regex::new(pattern).expect("a test compiles each pattern"));
        Self {
            known,
            patterns: patterns.into(),
        }
    }

    pub fn apply(&self, text: &str) -> String {
        let hide = |text: String, pattern: &Regex| {
            pattern
                .replace_all(&text, format!("${{1}}{HIDDEN}"))
                .into_owned()
        };
        self.patterns.iter().fold(self.known.mask(text), hide)
    }
}

/// `cluster.toml` without its comments and its free text.
pub(super) fn settings(text: &str) -> String {
    fn hide(table: &mut Table) {
        let is_named_secret = table
            .get("name")
            .and_then(Value::as_str)
            .is_some_and(|name| {
                ["password", "secret", "token"]
                    .iter()
                    .any(|word| name.to_lowercase().contains(word))
            });
        for (key, value) in table {
            match value {
                _ if FREE_TEXT.contains(&key.as_str()) || is_named_secret && key == "value" => {
                    *value = HIDDEN.into()
                }
                Value::Table(inner) => hide(inner),
                Value::Array(items) => items
                    .iter_mut()
                    .filter_map(Value::as_table_mut)
                    .for_each(hide),
                _ => {}
            }
        }
    }
    let mut table: Table = text.parse().unwrap_or_default();
    hide(&mut table);
    table.to_string()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Folder;

    #[test]
    fn secrets_go_and_the_rest_stays() {
        let text = "name = 'prod' # hunter1\n[proxy]\nhttp = 'http://ops:hunter2@proxy:3128'\n\
                    [registries.'a.test']\nusername = 'u'\npassword = 'hunter3'\n[hooks]\npre_kubeadm = ['login hunter4']";
        let redactor = Redactor::new(
            &Config::parse(text, &Folder::new("/nowhere".as_ref()).unwrap()).unwrap(),
        );
        let log = "pull with hunter3 failed\n--oidc-client-secret=hunter5 --v=2\n{\"token\": \"hunter6\"} eyJa.hunter7.b\n\
                   {\"token\":\"hunter10\"} certificateKey = \"hunter11\"\nstart &Container{Env:[]EnvVar{EnvVar{Name:A,Value:hunter12}}}\n\
                   abcdef.hunter8123456789\n-----BEGIN EC PRIVATE KEY-----\nhunter9\n-----END EC PRIVATE KEY-----\nlast line";
        let shown = redactor.apply(&(settings(text) + log));
        assert!(!shown.contains("hunter"), "{shown}");
        assert!(
            ["prod", "proxy:3128", "--v=2", "last line"]
                .iter()
                .all(|word| shown.contains(word)),
            "{shown}"
        );
    }
}
