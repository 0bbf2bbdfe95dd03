//! The cluster folder: `cluster.toml`, `boot.lock` and the user's own steps.
//!
//! `shape` is the file as serde sees it, `check` turns that into the plain data of `model`, and
//! `document` points errors at the line that caused them.

mod advice;
mod check;
mod document;
pub mod edit;
mod excerpt;
mod explain;
mod folder;
pub mod inventory;
mod key_folder;
mod lenient;
mod lock;
mod merge;
mod model;
mod names;
mod policy;
mod range;
mod schema;
mod seen;
mod select;
mod shape;
mod spelling;
mod target;
pub mod user_steps;
mod values;
mod warnings;

pub(crate) use check::security::STRONG_CIPHERS;
pub use document::from_toml;
pub use folder::Folder;
pub(crate) use key_folder::KeyFolder;
pub use lock::{ClusterPin, Lock};
pub use merge::merge;
pub use model::*;
pub(crate) use policy::{
    Balancer, CniChoice, Crio, Hardening, Policy, Prune, RuntimeChoice, StatedImpact,
};
pub use schema::schema;
pub(crate) use seen::Seen;
pub use spelling::suggest;

#[cfg(test)]
mod tests;
