//! The settings that a hosted cluster decides, and `cluster.toml` therefore need not give.

use std::net::IpAddr;

use ipnet::IpNet;
use semver::Version;

use crate::config::{Config, Endpoint, Lock};
use crate::error::{Error, Result};
use crate::kube::{items, text};
use crate::ops::hosted_plane::{
    API_SERVICE, CLUSTER_INFO, KUBEADM, Plane, SERVICE_RANGE, embedded,
};
use crate::release::Wanted;

/// How many minors a kubelet may be behind its API server.
const SKEW: u64 = 3;

pub fn complete(config: &Config, lock: &Lock, plane: &Plane) -> Result<Config> {
    let mut config = config.clone();
    let named = (!config.follows_server).then_some(config.kubernetes);
    let pinned = lock.versions.as_ref().map(|versions| &versions.kubernetes);
    config.kubernetes = version(named, pinned, &plane.version)?;
    config.follows_server = false;
    if config.endpoint.is_none() {
        let info = embedded(plane.get(CLUSTER_INFO), "kubeconfig");
        config.endpoint = Some(match text(&info, "/clusters/0/cluster/server") {
            "" => endpoint(&plane.server)?,
            published => endpoint(published)?,
        });
    }
    network(&mut config, plane)?;
    Ok(config)
}

/// It lacks a patch only if upstream must be asked for one.
fn version(named: Option<Wanted>, pinned: Option<&Version>, server: &Version) -> Result<Wanted> {
    let exactly = |version: &Version| Wanted {
        minor: version.minor,
        patch: Some(version.patch),
    };
    let Some(named) = named else {
        return Ok(exactly(server));
    };
    let oldest = server.minor.saturating_sub(SKEW);
    if !(oldest..=server.minor).contains(&named.minor) {
        return Err(Error::usage(format!(
            "the control plane runs {server}, so its workers cannot run {named}"
        ))
        .with_hint(format!(
            "remove `kubernetes` from cluster.toml to follow the server, or name 1.{oldest} to 1.{}",
            server.minor
        )));
    }
    let mut known = pinned.into_iter().chain([server]);
    Ok(known.find(|v| named.accepts(v)).map_or(named, exactly))
}

fn endpoint(url: &str) -> Result<Endpoint> {
    let authority = url
        .strip_prefix("https://")
        .map(|a| a.trim_end_matches('/'));
    let parsed = authority.filter(|a| !a.contains('/')).and_then(|a| {
        let has_port = a.contains(':') && !a.ends_with(']');
        let port = if has_port { "" } else { ":443" };
        format!("{a}{port}").parse::<Endpoint>().ok()
    });
    let is_local =
        |host: &str| host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback());
    parsed.filter(|e| !is_local(&e.host)).ok_or_else(|| {
        Error::usage(format!(
            "workers cannot join by the server's address, {url}"
        ))
        .with_hint("set `endpoint` in cluster.toml to the HOST:PORT at which they reach the API")
    })
}

fn network(config: &mut Config, plane: &Plane) -> Result<()> {
    let kubeadm = plane.get(KUBEADM);
    // One that boot wrote only repeats cluster.toml.
    let is_own = kubeadm
        .pointer("/metadata/annotations/boot~1written")
        .is_some();
    let settings = embedded(kubeadm, "ClusterConfiguration");
    let stated = |key: &str| {
        let list = text(&settings, &format!("/networking/{key}")).split(',');
        subnets(list.filter(|_| !is_own))
    };
    let ranges = items(plane.get(SERVICE_RANGE), "/spec/cidrs").iter();
    let services = subnets(ranges.filter_map(|range| range.as_str()));
    let network = &mut config.network;
    if let Some(services) = services.or_else(|| stated("serviceSubnet")) {
        network.services = services;
    }
    if let Some(pods) = stated("podSubnet") {
        network.pods = pods;
    }
    match text(plane.get(API_SERVICE), "/spec/clusterIP").parse::<IpAddr>() {
        Ok(api) if !network.services.iter().any(|net| net.contains(&api)) => Err(Error::usage(
            format!("the cluster's API Service, {api}, is outside network.services"),
        )
        .with_hint("set `services` under [network] to the control plane's Service range")),
        _ => Ok(()),
    }
}

fn subnets<'a>(list: impl Iterator<Item = &'a str>) -> Option<Vec<IpNet>> {
    let parsed: Option<Vec<IpNet>> = list.map(|net| net.trim().parse().ok()).collect();
    parsed.filter(|nets| !nets.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn workers_follow_the_server_or_stay_within_its_skew() {
        let chosen = |named: Option<&str>, pinned: Option<&str>| {
            let pinned: Option<Version> = pinned.map(|text| text.parse().unwrap());
            let named = named.map(|text| text.parse().unwrap());
            let chosen = version(named, pinned.as_ref(), &Version::new(1, 35, 4));
            chosen.map_or("refused".to_owned(), |wanted| wanted.to_string())
        };
        assert_eq!(chosen(None, Some("1.34.1")), "1.35.4");
        assert_eq!(chosen(Some("1.35"), None), "1.35.4");
        assert_eq!(chosen(Some("1.35"), Some("1.35.1")), "1.35.1");
        assert_eq!(chosen(Some("1.32"), Some("1.35.1")), "1.32");
        assert_eq!(chosen(Some("1.33.2"), Some("1.33.1")), "1.33.2");
        assert_eq!(chosen(Some("1.31"), None), "refused");
        assert_eq!(chosen(Some("1.36"), None), "refused");
    }

    #[test]
    fn a_server_url_becomes_an_endpoint_that_workers_can_use() {
        let shown = |url| endpoint(url).map(|endpoint| endpoint.to_string()).ok();
        assert_eq!(shown("https://a.example/").unwrap(), "a.example:443");
        assert_eq!(shown("https://[fd00::1]").unwrap(), "[fd00::1]:443");
        assert_eq!(shown("https://10.0.0.1:6443").unwrap(), "10.0.0.1:6443");
        for url in [
            "https://127.0.0.1:1",
            "https://a.example/k8s/c1",
            "http://a",
        ] {
            assert_eq!(shown(url), None, "{url}");
        }
    }
}
