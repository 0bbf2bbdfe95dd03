//! What boot stores on a host about its place in a cluster.

use std::net::IpAddr;

use semver::Version;
use serde::{Deserialize, Serialize};

use crate::error::{Cause, Error, Result};
use crate::shell::emit;

/// Written before kubeadm first runs, so that any state it leaves can be traced to its cluster.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Record {
    pub format: u32,
    /// The id in `boot.lock`. It stands in for the CA, which may not exist yet.
    pub cluster_id: String,
    pub cluster_name: String,
    pub endpoint: String,
    pub name: String,
    pub control_plane: bool,
    pub addresses: Vec<IpAddr>,
    pub kubernetes: Version,
    /// The kubeadm documents that are in force on this host, without secrets.
    pub applied: Vec<serde_json::Value>,
}

impl Record {
    pub const FORMAT: u32 = 1;
    pub const PATH: &str = "/var/lib/boot/node.json";

    pub fn parse(text: &str) -> Result<Self> {
        let damaged = format!("boot's record {} is damaged", Self::PATH);
        let value: serde_json::Value = serde_json::from_str(text).or_failed(&damaged)?;
        if value["format"].as_u64() > Some(Self::FORMAT.into()) {
            let message = format!("{} was written by a newer boot", Self::PATH);
            return Err(Error::failed(message).with_hint("upgrade boot"));
        }
        serde_json::from_value(value).or_failed(damaged)
    }

    /// A line of shell that stores it.
    pub fn script(&self) -> String {
        let text = format!("{:#}\n", serde_json::json!(self));
        format!("{} | boot_write {} 600", emit(text), Self::PATH)
    }
}

/// A `kubeadm init` or `join` that boot began and that has not succeeded.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Attempt {
    pub init: bool,
    /// The end of the first failure's output. Later failures are often only its echo.
    pub first_error: Option<String>,
}
