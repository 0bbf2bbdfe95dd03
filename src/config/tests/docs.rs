//! The manual lists every key, and its examples work.

use std::fs;

use super::{parse, temporary};
use crate::config::explain::keys_of;
use crate::config::{Role, inventory, shape, user_steps};
use crate::release::{Versions, Wanted, row, rows};

const CONFIGURATION: &str = include_str!("../../../docs/configuration.md");
const INVENTORIES: &str = include_str!("../../../docs/inventories.md");

fn examples<'a>(page: &'a str, language: &str) -> Vec<&'a str> {
    let blocks = page.split("```").skip(1).step_by(2);
    let found: Vec<_> = blocks
        .filter_map(|block| block.strip_prefix(language))
        .collect();
    assert!(!found.is_empty(), "no {language} example");
    found
}

#[test]
fn every_key_is_in_the_manual() {
    let tables = shape::tables().map(|(_, keys)| keys);
    let others = [keys_of::<shape::Cluster>(), keys_of::<user_steps::Step>()];
    for keys in tables.into_iter().chain(others) {
        assert!(!keys.is_empty());
        for key in keys {
            let forms = [
                format!("`{key}`"),
                format!("[{key}]"),
                format!("`[{key}."),
                format!(".{key}]`"),
            ];
            assert!(
                forms.iter().any(|form| CONFIGURATION.contains(form)),
                "{key} is not documented"
            );
        }
    }
}

#[test]
fn the_manual_gives_the_default_versions() {
    let defaults = Versions::defaults(row(Wanted::default().minor).newest());
    let others = [
        defaults.containerd,
        defaults.runc,
        defaults.cni_plugins,
        defaults.helm,
    ];
    for version in others {
        assert!(CONFIGURATION.contains(&version.to_string()), "{version}");
    }
    assert!(CONFIGURATION.contains(&format!("| `\"{}\"` |", Wanted::default())));
    assert!(CONFIGURATION.contains(&format!(" to 1.{};", rows().last().unwrap().minor)));
}

#[test]
fn the_configuration_examples_parse_alone_and_together() {
    let all = examples(CONFIGURATION, "toml").into_iter();
    let (steps, clusters): (Vec<_>, Vec<_>) = all.partition(|text| text.contains("[[steps]]"));
    for text in clusters.iter().copied().chain([clusters.concat().as_str()]) {
        assert_eq!(parse(text).warnings(), [""; 0]);
    }
    let (_dir, folder) = temporary();
    fs::create_dir(folder.playbooks()).unwrap();
    fs::write(folder.playbooks().join("site.toml"), steps.concat()).unwrap();
    assert_eq!(user_steps::load(&folder).unwrap().len(), steps.len());
}

#[test]
fn the_inventory_examples_import() {
    let (dir, _) = temporary();
    let [list, ini, yaml, json] = ["text", "ini", "yaml", "json"].map(|language| {
        let path = dir.path().join("hosts");
        fs::write(&path, examples(INVENTORIES, language)[0]).unwrap();
        let imported = inventory::import(&path).unwrap();
        assert_eq!(imported.warnings, [""; 0]);
        assert_eq!(imported.hosts[0].role, Role::ControlPlane);
        imported.hosts
    });
    assert_eq!((list.len(), ini.len(), json.len()), (44, 4, 3));
    assert_eq!(ini, yaml);
}
