//! Refuses to change the pod network of a live cluster, which would cut off every running pod.

use super::Addon;
use super::record::Records;
use crate::error::{Error, Result};
use crate::kube::{Kube, Ref, items, text};

pub async fn check(kube: &Kube, addons: &[Addon], records: &Records) -> Result<()> {
    let wanted = addons.iter().find(|addon| addon.network);
    let serving = records.iter().find(|(_, record)| record.network);
    match (serving, wanted) {
        (Some((name, record)), Some(wanted)) if *name == wanted.name => {
            match (record.built_in_calico, wanted.is_built_in_calico()) {
                (false, true) => Err(refusal("your own calico", "boot's")
                    .with_hint("set cni = \"none\", and keep addons/calico")),
                (true, false) => {
                    Err(refusal("boot's calico", "your own").with_hint("set cni = \"calico\""))
                }
                _ => Ok(()),
            }
        }
        // Its first run was cut short, and its operator may have made a DaemonSet since.
        (None, Some(wanted)) if records.get(&wanted.name).is_some_and(|own| own.unfinished) => {
            Ok(())
        }
        (Some((name, _)), _) => {
            let wanted = wanted.map_or("none", |addon| &addon.name);
            Err(refusal(name, wanted).with_hint(format!(
                "go back to {name}; another network needs a new cluster"
            )))
        }
        (None, Some(wanted)) => match another(kube, wanted).await? {
            Some(found) => Err(refusal(&found.to_string(), &wanted.name).with_hint(
                "set cni = \"none\" in [network]; if that DaemonSet never worked, delete it",
            )),
            None => Ok(()),
        },
        (None, None) => Ok(()),
    }
}

fn refusal(from: &str, to: &str) -> Error {
    Error::usage(format!(
        "the pod network of a live cluster cannot change from {from} to {to}"
    ))
    .because("running pods would lose their addresses and routes")
}

/// A network that was installed by other means shows as a DaemonSet that writes CNI configuration.
async fn another(kube: &Kube, wanted: &Addon) -> Result<Option<Ref>> {
    let ours: Vec<Ref> = wanted.all_objects().iter().map(Ref::of).collect();
    let daemon_sets = kube.list("daemonsets.apps", None, "").await?;
    let configuring = daemon_sets.iter().filter(|set| {
        let mut volumes = items(set, "/spec/template/spec/volumes").iter();
        volumes.any(|volume| text(volume, "/hostPath/path").starts_with("/etc/cni/net.d"))
    });
    let mut others = Vec::new();
    for set in configuring {
        let id = Ref::of(set);
        let release = text(set, "/metadata/annotations/meta.helm.sh~1release-name");
        // With the wanted network there already, the rest are its companions, such as Multus.
        if release == wanted.name || ours.iter().any(|own| own.identity() == id.identity()) {
            return Ok(None);
        }
        others.push(id);
    }
    Ok(others.into_iter().next())
}
