//! The repository keeps to what its own manual says of it.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

/// The files at or below `path` that have this extension, each with its text.
fn files(path: &Path, extension: &str) -> Vec<(PathBuf, String)> {
    match fs::read_dir(path) {
        Ok(entries) => entries
            .flat_map(|entry| files(&entry.unwrap().path(), extension))
            .collect(),
        Err(_) if path.extension().is_some_and(|found| found == extension) => {
            vec![(path.to_owned(), fs::read_to_string(path).unwrap())]
        }
        Err(_) => Vec::new(),
    }
}

pub fn pages() -> Vec<(PathBuf, String)> {
    ["README.md", "CONTRIBUTING.md", "docs"]
        .iter()
        .flat_map(|path| files(&Path::new(ROOT).join(path), "md"))
        .collect()
}

/// The name that `text` starts with.
fn word(text: &str) -> &str {
    let end = text.find(|c: char| !c.is_alphanumeric() && c != '_');
    &text[..end.unwrap_or(text.len())]
}

/// The top-level modules that a source file names.
fn imports(source: &str) -> Vec<&str> {
    let paths = source.split("crate::").skip(1);
    let roots = paths.flat_map(|path| match path.strip_prefix('{') {
        Some(group) => group.split(';').next().unwrap().split(',').collect(),
        None => vec![path],
    });
    roots.map(|path| word(path.trim_start())).collect()
}

#[test]
fn imports_point_down_the_table_of_the_architecture() {
    let (_, table) = include_str!("../../docs/architecture.md")
        .split_once("Imports point down")
        .unwrap();
    let order: Vec<&str> = table.split("`src/").skip(1).map(word).collect();
    let rank = |module: &str| order.iter().position(|listed| *listed == module);
    let src = Path::new(ROOT).join("src");
    for (path, source) in files(&src, "rs") {
        let path = path.strip_prefix(&src).unwrap().to_str().unwrap();
        if ["lib.rs", "main.rs"].contains(&path) {
            continue;
        }
        let own = rank(word(path)).unwrap_or_else(|| panic!("the table lacks src/{path}"));
        for used in imports(&source) {
            let above = rank(used).is_some_and(|used| used < own);
            assert!(!above, "src/{path} imports {used}, which is above it");
        }
        let may_use_russh = path.starts_with("ssh/");
        assert!(may_use_russh || !source.contains("russh::"), "src/{path}");
    }
}

/// Without a flag, uutils' `sync FILE` flushes the whole host.
#[test]
fn every_sync_on_a_host_has_a_flag() {
    let src = Path::new(ROOT).join("src");
    for (path, source) in [files(&src, "sh"), files(&src, "rs")].concat() {
        for line in source
            .lines()
            .filter(|line| !line.trim_start().starts_with(['#', '/']))
        {
            let mut words = line.split([' ', '"']).skip_while(|word| *word != "sync");
            let flagged = words.next().is_none() || matches!(words.next(), Some("-d" | "-f"));
            assert!(flagged, "{}: {line}", path.display());
        }
    }
}

#[test]
fn every_built_in_add_on_is_known_and_in_the_manual() {
    for entry in fs::read_dir(Path::new(ROOT).join("templates/addons")).unwrap() {
        let name = entry.unwrap().file_name().into_string().unwrap();
        let row = format!("| `{name}` |");
        assert!(include_str!("../../docs/addons.md").contains(&row), "{row}");
        let folder = crate::folder_with(&format!(
            "network.cni = 'calico'\n[addons.{name}]\nvalues = {{ x = 1 }}"
        ));
        let render = format!("render {}", folder.path().join("out").display());
        crate::boot(folder.path(), &render).never_says("no such add-on");
    }
}

#[test]
fn the_readme_links_every_page() {
    let readme = include_str!("../../README.md");
    for (path, _) in files(&Path::new(ROOT).join("docs"), "md") {
        let link = format!("({})", path.strip_prefix(ROOT).unwrap().display());
        assert!(readme.contains(&link), "README.md lacks {link}");
    }
}

#[test]
fn every_link_in_the_manual_leads_somewhere() {
    let anchor = |heading: &str| {
        let kept = |c: char| c.is_alphanumeric() || " -_".contains(c);
        let words = heading.trim_start_matches('#').trim().to_lowercase();
        words.replace(|c| !kept(c), "").replace(' ', "-")
    };
    for (path, page) in pages() {
        let prose: String = page.split('`').step_by(2).collect();
        let links = prose.split("](").skip(1);
        let links = links.filter_map(|rest| Some(rest.split_once(')')?.0));
        for link in links.filter(|link| !link.contains("://")) {
            let (file, section) = link.split_once('#').unwrap_or((link, ""));
            let target = match file {
                "" => path.clone(),
                _ => path.with_file_name(file),
            };
            let has_section = || {
                let text = fs::read_to_string(&target).unwrap();
                (text.lines()).any(|line| line.starts_with('#') && anchor(line) == section)
            };
            let found = target.exists() && (section.is_empty() || has_section());
            assert!(found, "{}: {link}", path.display());
        }
    }
}

/// A file without its tests, or nothing if it is all tests.
fn product<'a>(path: &Path, source: &'a str) -> &'a str {
    let is_test = |part: &std::ffi::OsStr| {
        ["tests", "tests.rs", "simulation"]
            .iter()
            .any(|name| part == *name)
    };
    match path.strip_prefix(ROOT).unwrap().iter().any(is_test) {
        true => "",
        false => source.split("#[cfg(test)]\nmod tests {").next().unwrap(),
    }
}

#[test]
fn no_code_outside_the_steps_knows_a_step_by_name() {
    let rows = include_str!("../../docs/steps.md").lines();
    let names = rows.filter_map(|row| row.strip_prefix("| `")?.split('`').next());
    let names: Vec<&str> = names.filter(|name| name.contains('.')).collect();
    assert!(
        names.contains(&"node.drain") && names.len() > 50,
        "{names:?}"
    );
    let src = Path::new(ROOT).join("src");
    let mut found = Vec::new();
    for (path, source) in files(&src, "rs") {
        let code = product(&path, &source).lines();
        let code = code.filter(|line| !line.trim_start().starts_with("//"));
        for line in code.filter(|_| !path.starts_with(src.join("steps"))) {
            if names
                .iter()
                .any(|name| line.contains(&format!("\"{name}\"")))
            {
                found.push(format!("{}: {line}", path.display()));
            }
        }
    }
    assert!(found.is_empty(), "{found:#?}");
}

#[test]
fn the_modules_of_ops_import_no_circle() {
    let ops = Path::new(ROOT).join("src/ops");
    let mut uses: BTreeMap<String, BTreeSet<String>> = BTreeMap::new();
    for (path, source) in files(&ops, "rs") {
        let inner = path.strip_prefix(&ops).unwrap().to_str().unwrap();
        // Only in a top-level file, or a folder's mod.rs, does `super` mean ops.
        let is_top = !inner.trim_end_matches("/mod.rs").contains('/');
        let source = product(&path, &source)
            .replace("crate::", "")
            .replace("ops::", "crate::");
        let source = source.replace("super::", if is_top { "crate::" } else { "" });
        let used = imports(&source)
            .into_iter()
            .filter(|used| *used != word(inner));
        let own = uses.entry(word(inner).to_owned()).or_default();
        own.extend(used.map(str::to_owned));
    }
    assert!(uses["apply"].contains("rollout"));
    // A module that imports none of those left is in no circle.
    let is_free = |uses: &BTreeMap<String, BTreeSet<String>>| {
        let mut all = uses.iter();
        let free = all.find(|(_, used)| !used.iter().any(|name| uses.contains_key(name)));
        free.map(|(name, _)| name.clone())
    };
    while let Some(name) = is_free(&uses) {
        uses.remove(&name);
    }
    assert!(
        uses.is_empty(),
        "these are in a circle, or import one: {uses:#?}"
    );
}
