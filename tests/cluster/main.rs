//! The real binary against real clusters in the lab. `make test` runs these one at a time;
//! those in a module named `slow` are left to `make test-all`.

mod bootstrap;
mod fleet;
mod high_availability;
mod lab;
#[path = "../support/mod.rs"]
mod support;
