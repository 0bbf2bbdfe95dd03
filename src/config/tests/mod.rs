//! Tests of the module as its callers see it.

mod docs;
mod editing;
mod inventories;
mod loading;
mod mistakes;
mod newcomers;
mod pools;
mod properties;
mod security;
mod stored;

use std::path::Path;

use super::{Config, Folder, Host};
use crate::error::Error;

fn folder() -> Folder {
    Folder::new(Path::new("/nonexistent/prod")).unwrap()
}

fn temporary() -> (tempfile::TempDir, Folder) {
    let dir = tempfile::tempdir().unwrap();
    let folder = Folder::new(dir.path()).unwrap();
    (dir, folder)
}

#[track_caller]
fn parse(text: &str) -> Config {
    match Config::parse(text, &folder()) {
        Ok(config) => config,
        Err(error) => panic!("{}\n{text}", shown(&error)),
    }
}

fn worker(target: &str) -> Host {
    Host {
        target: target.parse().unwrap(),
        ..Host::default()
    }
}

fn labels(config: &Config) -> Vec<String> {
    config.hosts.iter().map(Host::label).collect()
}

/// All that the user would read.
fn shown(error: &Error) -> String {
    let more = error.excerpt.iter().chain(&error.hint);
    more.fold(error.to_string(), |text, part| text + "\n" + part)
}
