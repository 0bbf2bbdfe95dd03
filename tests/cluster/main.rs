//! The real binary against real clusters in the lab. `make test` runs these one at a time;
//! those in a module named `slow` are left to `make test-all`.

mod addons;
mod adopt;
mod air_gap;
mod backup;
mod bootstrap;
mod broken_nodes;
mod certificates;
mod client;
mod crash;
mod files;
mod fleet;
mod high_availability;
mod hosted;
mod hosts;
mod hosts_firewall;
mod hosts_userland;
mod install;
mod lab;
mod networks;
mod networks_access;
mod preflight;
mod reboot;
mod reconfigure;
mod recovery;
mod remove;
mod render;
mod runtime;
mod safety;
#[path = "../support/mod.rs"]
mod support;
mod upgrade;
mod vm;
mod vm_vagrant;
