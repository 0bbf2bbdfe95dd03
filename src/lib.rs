//! Turns Linux hosts into a standard kubeadm Kubernetes cluster over SSH, and keeps it that way.

pub mod addons;
mod age;
pub mod cli;
pub mod config;
pub mod engine;
pub mod error;
pub mod event;
pub mod host;
pub mod kube;
pub mod local;
pub mod ops;
pub mod pki;
pub mod release;
pub mod shell;
pub mod ssh;
pub mod steps;
pub mod supply;
pub mod template;
pub mod ui;
mod wait;
