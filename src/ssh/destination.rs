//! A host as the user names it.

use std::path::PathBuf;

use crate::error::{Error, Result};

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Destination {
    /// An ssh_config alias, a name, or a bare IPv4 or IPv6 address.
    pub host: String,
    pub user: Option<String>,
    pub port: Option<u16>,
    pub identity: Option<PathBuf>,
    /// In ProxyJump's syntax: `[USER@]HOST[:PORT]`, several by commas, or `none`.
    pub bastion: Option<String>,
}

impl Destination {
    pub fn new(host: impl Into<String>) -> Self {
        Self {
            host: host.into(),
            ..Self::default()
        }
    }

    pub(super) fn or(&self, defaults: &Self) -> Self {
        let (own, defaults) = (self.clone(), defaults.clone());
        Self {
            host: own.host,
            user: own.user.or(defaults.user),
            port: own.port.or(defaults.port),
            identity: own.identity.or(defaults.identity),
            bastion: own.bastion.or(defaults.bastion),
        }
    }

    /// The last hop of `chain`, with the hops before it as its own bastion.
    pub(super) fn last_hop(chain: &str) -> Result<Self> {
        let invalid = || {
            Error::usage(format!("{chain:?} is not a valid bastion"))
                .with_hint("write [USER@]HOST[:PORT], with commas between several hops")
        };
        let (before, hop) = split_last(chain, ',');
        let hop = hop.trim();
        let (user, place) = split_last(hop.strip_prefix("ssh://").unwrap_or(hop), '@');
        let (host, port) = match place.strip_prefix('[') {
            Some(bracketed) => match bracketed.split_once(']').ok_or_else(invalid)? {
                (host, "") => (host, None),
                (host, rest) => (host, Some(rest.strip_prefix(':').ok_or_else(invalid)?)),
            },
            None => match place.split_once(':') {
                Some((host, port)) if !port.contains(':') => (host, Some(port)),
                _ => (place, None),
            },
        };
        let port = port.map(str::parse).transpose().map_err(|_| invalid())?;
        if host.is_empty() || port == Some(0) {
            return Err(invalid());
        }
        Ok(Self {
            host: host.to_owned(),
            user: user.map(str::to_owned),
            port,
            identity: None,
            bastion: before.map(str::to_owned),
        })
    }
}

fn split_last(text: &str, separator: char) -> (Option<&str>, &str) {
    let split = text.rsplit_once(separator);
    split.map_or((None, text), |(before, last)| (Some(before), last))
}

/// ssh_config pastes host names into shell commands unquoted, and known_hosts reads them as
/// patterns, so a name must mean nothing to either.
pub(super) fn check_host(host: &str) -> Result<()> {
    check("host", host, "._-:%+/@=")
}

/// A directory's users may be `DOMAIN\name` or `name@domain`.
pub(super) fn check_user(user: &str) -> Result<()> {
    check("user", user, "._-+@\\")
}

fn check(what: &str, name: &str, punctuation: &str) -> Result<()> {
    let odd = |c: &char| !c.is_alphanumeric() && !punctuation.contains(*c);
    let cause = match name.chars().find(odd) {
        Some(c) => format!("it contains {c:?}"),
        None if name.is_empty() => "it is empty".to_owned(),
        None if name.trim_start_matches('\\').starts_with('-') => {
            "it starts with \"-\", like an option".to_owned()
        }
        None => return Ok(()),
    };
    Err(Error::usage(format!("{name:?} is not a valid {what} name")).because(cause))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hops_are_read_as_proxyjump_reads_them() {
        for (chain, before, user, host, port) in [
            ("gate", None, None, "gate", None),
            ("me@gate:2222", None, Some("me"), "gate", Some(2222)),
            ("me@corp@gate", None, Some("me@corp"), "gate", None),
            ("ssh://me@gate:22", None, Some("me"), "gate", Some(22)),
            ("[fd00::1]:2222", None, None, "fd00::1", Some(2222)),
            ("fd00::1", None, None, "fd00::1", None),
            ("a,u@b:1, c ", Some("a,u@b:1"), None, "c", None),
        ] {
            let hop = Destination::last_hop(chain).unwrap();
            let read = (hop.bastion.as_deref(), hop.user.as_deref(), &*hop.host);
            assert_eq!((read, hop.port), ((before, user, host), port), "{chain}");
        }
        for chain in ["", "a,", "gate:ssh", "gate:0", "[::1", "[::1]22", "me@"] {
            assert!(Destination::last_hop(chain).is_err(), "{chain}");
        }
    }

    #[test]
    fn names_are_never_options_commands_or_patterns() {
        for name in ["", "-v", "\\-v", "a b", "a;b", "$(a)", "a\nb", "*", "a,b"] {
            assert!(check_host(name).is_err(), "{name}");
            assert!(check_user(name).is_err(), "{name}");
        }
        for host in ["cp-1.example.com", "fe80::1%eth0", "gate+cp1"] {
            assert_eq!(check_host(host), Ok(()));
        }
        assert_eq!(check_user("CORP\\ann"), Ok(()));
    }
}
