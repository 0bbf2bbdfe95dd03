//! What upstream publishes: Kubernetes minors, and the files that boot installs.

mod artifact;
mod file;
mod table;
mod wanted;

pub use artifact::{Arch, Artifact, Mirrors, Versions, is_sha256};
pub(crate) use file::ReleaseFile;
pub use table::{Minor, OLDEST_ON_HOSTS, check_support, row, rows};
pub(crate) use table::{calico, crio};
pub use wanted::Wanted;
