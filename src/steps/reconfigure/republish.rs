//! Makes the cluster's ConfigMaps say what its control planes run with. Plans take that for
//! granted, but a restore brings older ones back, and a control plane that is removed may have
//! been the last one due to take a change, and so to publish it.

use std::net::IpAddr;
use std::time::Duration;

use serde_json::json;

use super::{COMPONENTS, SEAL, Settings, UNFINISHED};
use crate::config::Config;
use crate::engine::Cluster;
use crate::host::{Facts, Script};
use crate::shell::{emit, quote};
use crate::steps::upgrade;
use crate::template::to_yaml;

/// A script for the first of `planes`, which is at `address`. `None` while they are in the middle
/// of a change, since the last to take it will publish it.
pub fn republish(config: &Config, planes: &[&Facts], address: IpAddr) -> Option<Script> {
    let settled = |facts: &&Facts| {
        let record = facts.record.as_ref()?;
        let busy = facts.owes(UNFINISHED) || facts.owes(upgrade::UNFINISHED);
        (!busy).then(|| Settings::recorded(record))
    };
    let all: Vec<Settings> = planes.iter().map(settled).collect::<Option<_>>()?;
    let (first, record) = (all.first()?, planes[0].record.as_ref()?);
    let agree = all.iter().all(|other| other.shared() == first.shared());
    if !agree || first.shared().iter().any(|document| document.is_null()) {
        return None;
    }
    let own = json!({
        "apiVersion": first.cluster["apiVersion"],
        "kind": "InitConfiguration",
        "localAPIEndpoint": { "advertiseAddress": address, "bindPort": Cluster::api_port(config) },
        "nodeRegistration": first.own["nodeRegistration"],
    });
    let documents = Settings {
        own,
        ..first.clone()
    };
    let body = format!(
        "{SEAL}\n{COMPONENTS}\n{functions}
        config=/run/boot/kubeadm.yaml server={server} endpoint={endpoint}
        trap 'rm -f $config' EXIT
        {documents} | boot_write $config 600
        boot_republish",
        functions = include_str!("change.sh"),
        server = quote(Cluster::api_url(config, address)),
        endpoint = quote(&record.endpoint),
        documents = emit(to_yaml(&documents.documents())),
    );
    let script = Script::new("kubeadm init phase upload-config", body);
    Some(script.detached(Duration::from_secs(15 * 60)))
}
