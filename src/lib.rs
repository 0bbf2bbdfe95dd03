//! Turns Linux hosts into a standard kubeadm Kubernetes cluster over SSH, and keeps it that way.

pub mod addons;
pub mod config;
pub mod error;
pub mod event;
pub mod kube;
pub mod local;
pub mod pki;
pub mod release;
pub mod shell;
pub mod ui;
pub mod ssh;
pub mod template;
