//! Whether Kubespray's etcd can become kubeadm's static pods, and with what settings.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, SocketAddr};

use semver::Version;
use serde_json::{Value, json};

use crate::error::Result;
use crate::host::kubespray::{ETCD_CA, ETCD_CA_KEY};
use crate::host::layout;
use crate::kube::{items, text};
use crate::ops::adopt::report::Report;
use crate::ops::adopt::survey::Member;
use crate::pki::Store;
use crate::release;

/// The starts of the variables that kubeadm sets in its own way, or that etcd 3.6 has dropped.
const NOT_CARRIED: [&str; 17] = [
    "ADVERTISE_CLIENT_URLS",
    "CERT_FILE",
    "CLIENT_CERT_AUTH",
    "DATA_DIR",
    "ENABLE_V2",
    "EXPERIMENTAL_INITIAL_CORRUPT_CHECK",
    "EXPERIMENTAL_WATCH_PROGRESS_NOTIFY_INTERVAL",
    "INITIAL_ADVERTISE_",
    "INITIAL_CLUSTER",
    "KEY_FILE",
    "LISTEN_CLIENT_URLS",
    "LISTEN_PEER_URLS",
    "MAX_SNAPSHOTS",
    "NAME",
    "PEER_",
    "PROXY",
    "TRUSTED_CA_FILE",
];
/// Kubespray states these, though they are etcd's defaults.
const DEFAULTS: [(&str, &str); 5] = [
    ("LOG_LEVEL", "info"),
    ("MAX_REQUEST_BYTES", "1572864"),
    ("MAX_WALS", "5"),
    ("METRICS", "basic"),
    ("QUOTA_BACKEND_BYTES", "2147483648"),
];

/// One control plane's `etcd.service`.
struct Unit<'a> {
    address: IpAddr,
    variables: &'a BTreeMap<String, String>,
    version: Option<&'a Version>,
}

/// Gives `cluster` a local etcd and returns its CA, or says why it stays external.
pub(super) async fn plan(
    members: &[Member],
    cluster: &mut Value,
    report: &mut Report,
) -> Result<Option<Store>> {
    let planes = members.iter().filter_map(|member| {
        let (layout, found) = (
            &member.visit.layout,
            member.visit.layout.kubespray.as_ref()?,
        );
        Some(Unit {
            address: layout.api_address()?.ip(),
            variables: &found.etcd,
            version: found.etcd_version.as_ref(),
        })
    });
    let units = Vec::from_iter(planes);
    if !cluster["etcd"]["external"].is_object()
        || units.iter().all(|unit| unit.variables.is_empty())
    {
        return Ok(None);
    }
    let paths = [ETCD_CA, ETCD_CA_KEY].map(str::to_owned);
    let mut files = layout::read_files(&members[0].visit.remote, &paths).await?;
    let pair = files.remove(ETCD_CA).zip(files.remove(ETCD_CA_KEY));
    let local = pair
        .ok_or("its CA's key is not in /etc/ssl/etcd/ssl")
        .and_then(|pair| Ok((pair, local(&units, cluster, report)?)));
    let ((certificate, key), local) = match local {
        Ok(found) => found,
        Err(why) => {
            report.note(format!("etcd stays a systemd unit, since {why}"));
            return Ok(None);
        }
    };
    cluster["etcd"] = json!({ "local": local });
    let mut ca = Store::default();
    ca.insert("etcd/ca.crt", certificate.bytes);
    ca.insert("etcd/ca.key", key.bytes);
    Ok(Some(ca))
}

/// The table `etcd.local`.
fn local(units: &[Unit], cluster: &Value, report: &mut Report) -> Result<Value, &'static str> {
    let url = |unit: &Unit, port: u16| format!("https://{}", SocketAddr::new(unit.address, port));
    let value = |unit: &Unit, name: &str| unit.variables.get(name).cloned().unwrap_or_default();
    let all = |test: &dyn Fn(&Unit) -> bool| units.iter().all(test);
    let endpoints = items(cluster, "/etcd/external/endpoints")
        .iter()
        .filter_map(Value::as_str);
    let endpoints = BTreeSet::from_iter(endpoints.map(str::to_owned));
    let first = &units[0];
    let series = |unit: &Unit| unit.version.map(|own| (own.major, own.minor));
    let needs = [
        (
            endpoints == units.iter().map(|unit| url(unit, 2379)).collect()
                && all(&|unit| value(unit, "INITIAL_ADVERTISE_PEER_URLS") == url(unit, 2380)),
            "its members are not exactly the control planes, at their API servers' addresses",
        ),
        (
            all(&|unit| value(unit, "TRUSTED_CA_FILE") == ETCD_CA),
            "its CA is not in /etc/ssl/etcd/ssl",
        ),
        (
            all(&|unit| value(unit, "DATA_DIR") == value(first, "DATA_DIR")),
            "its members keep their data in different folders",
        ),
        (
            all(&|unit| series(unit) == series(first)),
            "its members are of different minor versions",
        ),
        (
            !items(cluster, "/apiServer/extraArgs")
                .iter()
                .any(|flag| flag["name"] == "etcd-servers-overrides"),
            "a second etcd holds the events, with the same keys",
        ),
    ];
    if let Some((_, why)) = needs.into_iter().find(|(met, _)| !met) {
        return Err(why);
    }
    let version = first.version.ok_or("it runs in a container")?;
    let mut flags = Vec::new();
    for (name, own) in first.variables {
        if NOT_CARRIED.iter().any(|start| name.starts_with(start))
            || DEFAULTS.contains(&(name, own))
        {
            continue;
        }
        // kubeadm's probes ask at its own address for metrics.
        let is_shared = name != "LISTEN_METRICS_URLS" && all(&|unit| value(unit, name) == *own);
        match is_shared && !name.starts_with("EXPERIMENTAL_") {
            true => flags.push(json!({ "name": name.to_lowercase().replace('_', "-"), "value": own })),
            false => report.note(format!("the move drops etcd's ETCD_{name}; to keep it, use [kubeadm.cluster.etcd.local] or a kubeadm patch")),
        }
    }
    let mut local = json!({ "dataDir": value(first, "DATA_DIR"), "extraArgs": flags });
    report.note("etcd moves into static pods, with the same data, members and CA");
    // A later minor version would change the data and leave no way back, and an earlier patch would lose fixes.
    let minor = text(cluster, "/kubernetesVersion")
        .split('.')
        .nth(1)
        .and_then(|own| own.parse().ok());
    let kubeadms = minor
        .map(|minor| release::row(minor).etcd)
        .unwrap_or_default();
    let kubeadms = kubeadms
        .split('-')
        .next()
        .and_then(|own| own.parse::<Version>().ok());
    if kubeadms.is_none_or(|own| own.minor != version.minor || own < *version) {
        local["imageTag"] = json!(format!("{version}-0"));
        report.note(format!(
            "etcd.local.imageTag keeps etcd at {version}; after the move, remove it to have upgrades bring kubeadm's"
        ));
    }
    Ok(local)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn variables(host: u8, more: &[(&str, &str)]) -> BTreeMap<String, String> {
        let peer = format!("https://10.0.0.{host}:2380");
        let usual = [
            ("INITIAL_ADVERTISE_PEER_URLS", &*peer),
            ("TRUSTED_CA_FILE", ETCD_CA),
            ("DATA_DIR", "/data"),
            ("ELECTION_TIMEOUT", "5000"),
            ("METRICS", "basic"),
            ("ENABLE_V2", "true"),
        ];
        usual
            .iter()
            .chain(more)
            .map(|(name, value)| ((*name).into(), (*value).into()))
            .collect()
    }

    fn planned(
        kubernetes: &str,
        members: &[u8],
        second: &[(&str, &str)],
    ) -> Result<Value, &'static str> {
        let (all, version) = (
            [variables(1, &[]), variables(2, second)],
            Version::new(3, 5, 16),
        );
        let unit = |host: u8| Unit {
            address: [10, 0, 0, host].into(),
            variables: &all[usize::from(host) - 1],
            version: Some(&version),
        };
        let endpoints = Vec::from_iter(
            members
                .iter()
                .map(|host| format!("https://10.0.0.{host}:2379")),
        );
        let cluster = json!({ "kubernetesVersion": kubernetes, "etcd": { "external": { "endpoints": endpoints } } });
        local(&[unit(1), unit(2)], &cluster, &mut Report::default())
    }

    #[test]
    fn chosen_settings_are_carried_and_the_minor_version_stays() {
        let flags = json!([{ "name": "election-timeout", "value": "5000" }]);
        assert_eq!(
            planned("v1.33.4", &[1, 2], &[]),
            Ok(json!({ "dataDir": "/data", "extraArgs": flags }))
        );
        assert_eq!(
            planned("v1.34.3", &[1, 2], &[]).unwrap()["imageTag"],
            "3.5.16-0"
        );
        let differing = planned("v1.33.4", &[1, 2], &[("ELECTION_TIMEOUT", "1000")]);
        assert_eq!(differing.unwrap()["extraArgs"], json!([]));
    }

    #[test]
    fn an_etcd_that_is_not_just_the_control_planes_stays() {
        assert!(planned("v1.33.4", &[1, 2, 3], &[]).is_err());
        assert!(planned("v1.33.4", &[1], &[]).is_err());
        for odd in [
            ("INITIAL_ADVERTISE_PEER_URLS", "https://10.9.0.2:2380"),
            ("DATA_DIR", "/other"),
            ("TRUSTED_CA_FILE", "/ca"),
        ] {
            assert!(planned("v1.33.4", &[1, 2], &[odd]).is_err(), "{odd:?}");
        }
    }
}
