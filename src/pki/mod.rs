//! Certificates, keys, kubeconfigs and bootstrap tokens. No `Debug` output here shows a secret.

mod authority;
mod certificate;
mod kubeconfig;
mod names;
mod pem;
mod store;
#[cfg(test)]
mod tests;
mod token;

pub use authority::{Authority, Pair};
pub use certificate::Certificate;
pub use kubeconfig::Kubeconfig;
pub use store::{SHARED, Store, ensure_kubelet_ca};
pub use token::{Token, random_id};
