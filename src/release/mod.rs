//! What upstream publishes: Kubernetes minors, and the files that boot installs.

mod artifact;
mod table;
mod wanted;

pub use artifact::{Arch, Artifact, Mirrors, Versions, is_sha256};
pub use table::{Minor, OLDEST_ON_HOSTS, check_support, row, rows};
pub use wanted::Wanted;
