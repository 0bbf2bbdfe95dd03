//! Addresses as people write them: SSH targets and the API's endpoint.

use std::fmt;
use std::net::{IpAddr, Ipv6Addr};
use std::str::FromStr;

use super::{Endpoint, Target, names};
use crate::error::{Error, Result};

const API_PORT: u16 = 6443;

/// Splits `HOST[:PORT]`. The error is the reason.
fn host_and_port(text: &str) -> Result<(String, Option<u16>), &'static str> {
    if let Ok(address) = text.parse::<IpAddr>() {
        return Ok((address.to_string(), None));
    }
    let (host, port) = match text.rsplit_once(':') {
        Some((host, port)) if !text.ends_with(']') => (host, Some(port)),
        _ => (text, None),
    };
    let host = match host.strip_prefix('[').and_then(|h| h.strip_suffix(']')) {
        Some(inner) => match inner.parse::<Ipv6Addr>() {
            Ok(address) => address.to_string(),
            Err(_) => return Err("only an IPv6 address goes in brackets"),
        },
        None => host_name(host)?.to_owned(),
    };
    let number = |port: &str| {
        let digits = port.bytes().all(|byte| byte.is_ascii_digit());
        let number = port.parse().ok().filter(|&number| digits && number != 0);
        number.ok_or("the port must be a number from 1 to 65535")
    };
    Ok((host, port.map(number).transpose()?))
}

fn host_name(host: &str) -> Result<&str, &'static str> {
    let numeric = host.contains('.') && host.chars().all(|c| c.is_ascii_digit() || c == '.');
    match host {
        "" => Err("the host is missing"),
        _ if host.starts_with('-') => Err("a host cannot start with -"),
        _ if host.contains('[') => Err("a range is written w[1:3], and only in [[hosts]]"),
        _ if host.contains(':') => Err("write HOST:PORT, or [ADDRESS]:PORT for IPv6"),
        _ if numeric && host.parse::<IpAddr>().is_err() => Err("that is not an IPv4 address"),
        _ if host.starts_with('.') || host.contains("..") || !names::is_made_of(host, "-_.") => {
            Err("a host name has only letters, digits, -, _ and single dots")
        }
        _ => Ok(host),
    }
}

/// `HOST[:PORT]`, with brackets where an IPv6 address needs them.
pub(super) fn join(host: &str, port: Option<u16>) -> String {
    match port {
        Some(port) if host.contains(':') => format!("[{host}]:{port}"),
        Some(port) => format!("{host}:{port}"),
        None => host.to_owned(),
    }
}

/// The host keeps its letter case, since `Host` lines in `ssh_config` are matched exactly.
impl FromStr for Target {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let bare = text.trim();
        let bare = bare.strip_prefix("ssh://").unwrap_or(bare);
        let (user, rest) = match bare.rsplit_once('@') {
            Some((user, _)) if user.contains(':') => {
                return Err(Error::usage("a target cannot hold a password")
                    .because("write [USER@]HOST[:PORT], and log in with a key"));
            }
            Some((user, rest)) => (Some(user), rest),
            None => (None, bare),
        };
        let invalid = || Error::usage(format!("{text:?} is not a valid target"));
        let user = user.map(names::user).transpose();
        let user = user.map_err(|cause| invalid().because(cause))?;
        let (host, port) = host_and_port(rest).map_err(|cause| invalid().because(cause))?;
        Ok(Self { user, host, port })
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let user = self.user.as_ref().map(|user| format!("{user}@"));
        f.pad(&(user.unwrap_or_default() + &join(&self.host, self.port)))
    }
}

impl FromStr for Endpoint {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let invalid = |why| Error::usage(format!("{text:?} is not a valid endpoint")).because(why);
        let lower = text.trim().to_ascii_lowercase();
        let bare = lower.strip_prefix("https://").unwrap_or(&lower);
        let bare = bare.trim_end_matches('/');
        if bare.contains(['/', '@']) {
            return Err(invalid("write HOST or HOST:PORT"));
        }
        let (host, port) = host_and_port(bare).map_err(invalid)?;
        if host.parse::<IpAddr>().is_err() && !names::is_dns_name(&host) {
            return Err(invalid("the host must be a DNS name or an IP address"));
        }
        // As a URL it would mean 443, and as an endpoint 6443.
        if port.is_none() && lower.starts_with("https://") {
            return Err(invalid("give the port, or leave out https://"));
        }
        let port = port.unwrap_or(API_PORT);
        Ok(Self { host, port })
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&join(&self.host, Some(self.port)))
    }
}

/// Checks jump hosts, written as for ssh's `ProxyJump`.
pub(super) fn bastion(text: &str) -> Result<String> {
    let hops = text.split(',').map(|hop| {
        let hop: Target = hop.parse()?;
        // ssh reads a bare IPv6 address here as a host and a port.
        Ok(match hop.port.is_none() && hop.host.contains(':') {
            true => hop
                .to_string()
                .replace(&hop.host, &format!("[{}]", hop.host)),
            false => hop.to_string(),
        })
    });
    Ok(hops.collect::<Result<Vec<_>>>()?.join(","))
}
