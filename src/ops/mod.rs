//! What each command does, apart from its arguments and its display.

pub mod addon_list;
pub(crate) mod adopt;
pub mod apply;
pub mod backup;
pub mod bundle;
pub mod cert;
pub mod consent;
mod encryption;
mod env;
mod etcd_path;
mod fleet;
pub mod hosted;
mod hosted_plane;
pub mod kubeconfig;
pub mod lock_update;
mod membership;
pub mod node;
mod node_names;
mod procedure;
pub(crate) mod reboot;
mod registered;
pub mod remove;
pub mod render;
mod request;
pub mod reset;
pub mod resolve;
pub mod restore;
mod rollout;
mod sources;
pub mod status;
mod upgrade;
mod view;

pub use env::{Env, SshFlags};
