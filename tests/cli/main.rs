//! The real binary, with no hosts.

mod commands;
#[path = "../support/mod.rs"]
mod support;
