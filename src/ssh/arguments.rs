//! Arguments with which OpenSSH's client reaches a host as boot does.

use std::path::{Path, PathBuf};

use super::route::{Route, Via};
use crate::shell::join;

/// What all routes share.
pub(super) struct Client {
    pub config: Option<PathBuf>,
    pub known_hosts: PathBuf,
    pub strict: bool,
}

impl Client {
    /// All but the host itself. ssh would not pass these on to a `ProxyJump`, so each bastion gets
    /// a `ProxyCommand` with its own.
    pub fn options(&self, route: &Route) -> Vec<String> {
        let files = [&self.known_hosts].into_iter().chain(&route.known_hosts);
        let checking = if self.strict || route.strict {
            "yes"
        } else {
            "accept-new"
        };
        let mut options = vec![
            format!(
                "UserKnownHostsFile={}",
                Vec::from_iter(files.map(|path| quoted(path))).join(" ")
            ),
            format!("StrictHostKeyChecking={checking}"),
            // The folder's file is committed, and `boot node forget-key` must find its lines.
            "HashKnownHosts=no".to_owned(),
            "UpdateHostKeys=no".to_owned(),
        ];
        options.extend(
            route
                .identity
                .iter()
                .map(|path| format!("IdentityFile={}", quoted(path))),
        );
        match &route.via {
            Via::Direct => options.push("ProxyCommand=none".to_owned()),
            Via::Command(_) => {}
            Via::Bastion(bastion) => {
                let forward = [
                    "-W".to_owned(),
                    format!("[{}]:{}", route.hostname, route.port),
                    "--".to_owned(),
                    bastion.name.clone(),
                ];
                let words = self.options(bastion).into_iter().chain(forward);
                options.push(format!(
                    "ProxyCommand=ssh {}",
                    join(words).replace('%', "%%")
                ));
            }
        }
        let config = self
            .config
            .iter()
            .flat_map(|path| ["-F".to_owned(), path.display().to_string()]);
        let login = [
            "-l".to_owned(),
            route.user.clone(),
            "-p".to_owned(),
            route.port.to_string(),
        ];
        config
            .chain(login)
            .chain(
                options
                    .into_iter()
                    .flat_map(|option| ["-o".to_owned(), option]),
            )
            .collect()
    }
}

/// As ssh_config spells a path.
fn quoted(path: &Path) -> String {
    format!(
        "\"{}\"",
        path.display()
            .to_string()
            .replace('\\', "\\\\")
            .replace('"', "\\\"")
            .replace('%', "%%")
    )
}
