//! The resolver file that the kubelet gives to pods, and to whose servers CoreDNS forwards.

use std::net::IpAddr;

use super::error_unless;
use crate::engine::{Context, Problem};
use crate::shell::quote;
use crate::steps::kubeadm::documents;
use crate::steps::{files, network};

const NAME: &str = "Resolver";
const OWN: &str = "/etc/resolv.conf";
const FIX: &str = "name a server that pods can reach there, or set resolvConf under [kubelet] to a file that does";

pub fn problems(context: &Context) -> Vec<Problem> {
    let facts = context.facts;
    let patch = documents::kubelet_patch(context);
    let path = patch["resolvConf"].as_str().unwrap_or(OWN);
    let mut problems = Vec::new();
    if !facts.exists(OWN) && !files::provides(context, OWN) {
        problems.push(error_unless(
            facts.is_member() || path != OWN,
            NAME,
            format!("{OWN} is missing, or a link to nothing"),
            "write the file, or start the service that it links to, such as systemd-resolved",
        ));
    }
    if path.is_empty() || files::provides(context, path) {
        return problems;
    }
    let lenient = facts.is_member() || !network::has_dns(context);
    if path != OWN {
        // A hook or a step of the user's may yet write a file that the user named.
        let tables = [&context.config.kubelet, &context.host.kubelet];
        let named = tables.iter().any(|table| table.contains_key("resolvConf"));
        let message = format!("{path} is missing, or names no DNS server that pods can reach");
        let check = format!(
            "{}\nnames_outside_server {}",
            include_str!("resolver.sh"),
            quote(path)
        );
        problems.push(error_unless(lenient || named, NAME, message, FIX).unless(check));
    } else if facts.exists(OWN) {
        problems.extend(servers(&facts.nameservers, lenient));
    }
    problems
}

fn servers(lines: &[String], lenient: bool) -> Option<Problem> {
    let servers: Vec<&str> = (lines.iter())
        .filter_map(|line| line.split_whitespace().next())
        .collect();
    let is_local = |server: &&str| {
        let address = server.parse::<IpAddr>();
        address.is_ok_and(|address| address.is_loopback() || address.is_unspecified())
    };
    let message = match servers.iter().copied().find(is_local) {
        Some(server) => {
            format!("{OWN} names the DNS server {server}, which in a pod is the pod itself")
        }
        None if servers.is_empty() => format!("{OWN} names no DNS server, so CoreDNS cannot start"),
        None => return None,
    };
    let has_another = !servers.iter().all(is_local);
    Some(error_unless(lenient || has_another, NAME, message, FIX))
}
