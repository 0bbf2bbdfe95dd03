//! The order of add-ons, and of the objects in one.

use std::collections::BTreeMap;

use super::Addon;
use crate::config;
use crate::error::{Error, Result};
use crate::kube::Ref;

/// The pod network, then by name; each comes after those that it names.
pub fn addons(addons: Vec<Addon>, available: &[(String, bool)]) -> Result<Vec<Addon>> {
    let networks: Vec<&Addon> = addons.iter().filter(|addon| addon.network).collect();
    if let [first, second, ..] = networks[..] {
        return Err(Error::usage(format!("both {} and {} are pod networks", first.name, second.name))
            .with_hint("for a network of your own, set cni = \"none\" in [network]; a cluster can have only one"));
    }
    for addon in &addons {
        for other in &addon.after {
            check_known(&addon.name, other, available)?;
        }
    }
    let by_name: BTreeMap<&str, &Addon> = addons.iter().map(|a| (a.name.as_str(), a)).collect();
    let mut sorted = Vec::new();
    for addon in networks.iter().chain(by_name.values()) {
        visit(addon, &by_name, &mut Vec::new(), &mut sorted)?;
    }
    Ok(sorted)
}

fn check_known(name: &str, other: &str, available: &[(String, bool)]) -> Result<()> {
    let start = format!("the add-on {name} comes after {other}");
    match available.iter().find(|(known, _)| known == other) {
        Some((_, true)) => Ok(()),
        Some(_) => Err(Error::usage(format!("{start}, which is not enabled"))
            .with_hint(format!("enable {other}, or take it out of `after`"))),
        None => {
            let meant = config::suggest(other, available.iter().map(|(known, _)| known.as_str()));
            let hint = meant.map_or("see `boot addon list`".into(), |meant| {
                format!("did you mean {meant}?")
            });
            Err(Error::usage(format!("{start}, which does not exist")).with_hint(hint))
        }
    }
}

fn visit<'a>(
    addon: &'a Addon,
    by_name: &BTreeMap<&str, &'a Addon>,
    path: &mut Vec<&'a str>,
    sorted: &mut Vec<Addon>,
) -> Result<()> {
    if sorted.iter().any(|done| done.name == addon.name) {
        return Ok(());
    }
    if let Some(start) = path.iter().position(|name| *name == addon.name) {
        let circle = format!("{} after {}", path[start..].join(" after "), addon.name);
        return Err(
            Error::usage(format!("add-ons wait for each other: {circle}"))
                .with_hint("take one of them out of `after`"),
        );
    }
    path.push(&addon.name);
    for earlier in addon
        .after
        .iter()
        .filter_map(|name| by_name.get(name.as_str()))
    {
        visit(earlier, by_name, path, sorted)?;
    }
    path.pop();
    sorted.push(addon.clone());
    Ok(())
}

/// Objects are applied from the first stage to the last, and deleted the other way round.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    /// Namespaces and CRDs.
    Foundation,
    /// What pods refer to.
    Support,
    Workload,
    /// Objects of CRDs, whose finalizers need their controller.
    Custom,
    /// What sends the API's own requests to a pod, and so can block the rest.
    Hook,
}

pub fn stage(id: &Ref) -> Stage {
    match id.group() {
        _ if id.is_namespace() || id.is_crd() => Stage::Foundation,
        "admissionregistration.k8s.io" | "apiregistration.k8s.io" => Stage::Hook,
        "apps" | "batch" => Stage::Workload,
        "" if id.kind == "Pod" => Stage::Workload,
        "rbac.authorization.k8s.io"
        | "scheduling.k8s.io"
        | "storage.k8s.io"
        | "node.k8s.io"
        | "networking.k8s.io" => Stage::Support,
        group if group.contains('.') => Stage::Custom,
        _ => Stage::Support,
    }
}
