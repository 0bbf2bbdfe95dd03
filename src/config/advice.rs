//! Hints for the mistakes of someone who knows YAML and other tools, but not TOML or boot.

use super::spelling::fold;

const HOSTS: &str =
    "list each host under its own [[hosts]], with a `target` and, unless it is a worker, a `role`";
const TARGET: &str = "write it in the target: target = \"USER@HOST:PORT\"";

/// Words that are not a slip away from boot's own. Each row has a table's header (none for the top
/// level), the words, and a hint.
#[rustfmt::skip]
const OTHER_WORDS: &[(&str, &[&str], &str)] = &[
    ("", &["version", "k8s"], "did you mean `kubernetes`?"),
    ("", &["cluster"], "remove this header: the cluster's own keys go at the top of the file"),
    ("", &["nodes", "workers", "masters", "control_planes"], HOSTS),
    ("[ssh]", &["key", "key_path", "private_key"], "did you mean `identity`?"),
    ("[ssh]", &["jump", "proxy_jump"], "did you mean `bastion`?"),
    ("[ssh]", &["password"], "keep it out of the file: boot asks, or reads BOOT_SSH_PASSWORD and BOOT_SUDO_PASSWORD"),
    ("[network]", &["pod_cidr", "pod_subnet"], "did you mean `pods`?"),
    ("[network]", &["service_cidr", "service_subnet"], "did you mean `services`?"),
    ("[[hosts]]", &["host", "hostname", "ip", "user", "port"], TARGET),
    ("[[files]]", &["src", "source"], "write from = { file = \"PATH\" }"),
    ("[[files]]", &["dest", "destination"], "did you mean `path`?"),
    ("[[files]]", &["group"], "write owner = \"USER:GROUP\""),
    ("`from`, in [[files]]", &["path"], "did you mean `file`?"),
];

/// Where a table takes keys that are not boot's.
#[rustfmt::skip]
const OTHER_KEYS: &[(&str, &str)] = &[
    ("[addons.NAME]", "the add-on's own settings go in `values`"),
    ("[containerd]", "containerd's own settings go under [containerd.config]"),
    ("[kubeadm]", "the API server's settings, for one, go under [kubeadm.cluster.apiServer]"),
];

pub(super) fn for_word(table: &str, key: &str) -> Option<&'static str> {
    let is_key = |word: &&str| fold(word) == fold(key);
    let mut rows = OTHER_WORDS.iter();
    let row = rows.find(|(of, words, _)| *of == table && words.iter().any(is_key));
    row.map(|(.., hint)| *hint)
}

pub(super) fn for_table(table: &str) -> Option<&'static str> {
    let row = OTHER_KEYS.iter().find(|(of, _)| *of == table);
    row.map(|(_, hint)| *hint)
}

/// For the TOML parser's `message` about `line`.
pub(super) fn for_syntax(message: &str, line: &str) -> Option<&'static str> {
    let says = |words: &[&str]| words.iter().any(|words| message.contains(words));
    #[rustfmt::skip]
    let hints = [
        (line.contains(['“', '”', '‘', '’']), "use straight quotes, not curly ones"),
        (line.starts_with("```"), "remove the Markdown fence"),
        (says(&["carriage return"]), "save it with LF or CRLF line endings"),
        (says(&["duplicate key"]), "a key or a [table] comes once; each entry of a list needs its own [[header]]"),
        (says(&["expected `=`", "assignment"]) && line.contains(':'), "write key = value, not key: value"),
        (says(&["unquoted key"]), "put a name with a dot or a slash in quotes"),
        (says(&["unicode", "escape"]), "put text with backslashes in 'single quotes'"),
        (says(&["must be quoted", "invalid float", "leading zero"]), "put text, addresses and modes in \"quotes\""),
    ];
    hints
        .into_iter()
        .find_map(|(fits, hint)| fits.then_some(hint))
}

/// For a value of the wrong type, both in the words of `explain`.
pub(super) fn for_type(expected: &str, found: &str) -> Option<&'static str> {
    let is_bare = expected == "true or false" || expected.starts_with("a number");
    Some(match (expected, found) {
        (_, "a string") if is_bare => "write it without quotes",
        ("a string", "a number" | "a boolean") => "put it in quotes",
        ("a string", "a list") => "give one value, without [brackets]",
        ("a value in quotes", "a table") => "if its name has a dot, put the name in quotes",
        ("a table", _) => "write { key = value }, or give it a [header] of its own",
        _ => return None,
    })
}
