//! `boot::ssh` against real sshd. `tests/ssh/run` starts the lab's hosts and runs these.

mod bastions;
mod commands;
mod host_keys;
mod links;
mod logins;
mod server;
mod shells;
mod sudo;
mod workstation;
