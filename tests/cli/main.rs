//! The real binary, with no hosts.

mod bundle;
mod commands;
mod kubespray;
mod reference;
mod released;
mod render;
mod schema;
mod source;
#[path = "../support/mod.rs"]
mod support;
mod upstream;

use std::path::Path;

fn boot(folder: &Path, arguments: &str) -> support::Ran {
    support::command(folder, arguments).output().unwrap().into()
}

fn folder_with(cluster_toml: &str) -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("cluster.toml"), cluster_toml).unwrap();
    folder
}
