//! The real binary, with no hosts.

mod commands;
mod render;
#[path = "../support/mod.rs"]
mod support;
