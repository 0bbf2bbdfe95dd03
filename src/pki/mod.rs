//! Certificates, keys, kubeconfigs and bootstrap tokens. No `Debug` output here shows a secret.

mod authority;
mod certificate;
mod keyring;
mod kubeconfig;
mod names;
mod pem;
mod rotation;
mod store;
#[cfg(test)]
mod tests;
mod token;

pub use authority::{Authority, Pair};
pub use certificate::Certificate;
pub(crate) use keyring::{KeyChange, Keyring, Provider};
pub use kubeconfig::Kubeconfig;
pub(crate) use rotation::{Pass, Rotation};
pub(crate) use store::same_keys;
pub use store::{SHARED, Store, ensure_kubelet_ca};
pub use token::{Token, random_id};
