//! One host: what is known about it, and running scripts on it.

pub mod certificates;
mod distro;
mod encryption;
pub mod etcd;
mod facts;
pub(crate) mod health;
mod in_force;
pub(crate) mod kubespray;
pub(crate) mod layout;
mod lock;
mod observe;
mod posture;
mod record;
mod remote;
mod sections;
mod shared_pki;

pub(crate) use distro::missing_kernel_modules;
pub use distro::{Family, Helper, Updates};
pub(crate) use encryption::Keys;
pub(crate) use facts::FIRST_MEMBERS;
pub use facts::{Address, Facts, Os, UnitState};
pub use in_force::InForce;
pub use lock::{Holder, HostLock, LockMode};
pub use observe::{FileState, Installed, Observed, Queries, sysctl_path};
pub(crate) use posture::Posture;
pub use record::{Attempt, Record};
pub use remote::{Remote, Script, Secrets};
pub(crate) use shared_pki::{FORMER_CA, ROTATION_KEYS, read_keyring};
pub use shared_pki::{PKI_FOLDER, read_pki};

/// Shell functions for downloads; see the file for their arguments.
pub const DOWNLOAD_FUNCTIONS: &str = include_str!("sh/download.sh");
/// Shell functions that stage what kubeadm writes; see the file for their arguments.
pub(crate) const STAGED_FUNCTIONS: &str =
    concat!(include_str!("sh/renames.sh"), include_str!("sh/staged.sh"));
