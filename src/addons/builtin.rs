//! Which built-in add-ons are on, and at which version.

use std::ops::RangeInclusive;

use semver::Version;

use super::Inputs;
use crate::config::{Cni, Config};
use crate::error::{Error, Result};
use crate::release;

pub const NAMES: [&str; 5] = ["cilium", "flannel", "kured", "local-path", "metrics-server"];

/// These are built in only with `cni = "calico"`, so that a folder's own add-ons may have the names.
const CALICO: [&str; 2] = ["calico", "calico-crds"];
/// The first release whose CRDs are a chart of their own.
const CALICO_WITH_CRD_CHART: Version = Version::new(3, 32, 0);

/// The Kubernetes minors that each release series supports, by its project. One that is not
/// listed is taken to support them all.
const SUPPORT: &[(&str, (u64, u64), RangeInclusive<u64>)] = &[
    ("calico", (3, 30), 31..=35),
    ("calico", (3, 31), 32..=35),
    ("calico", (3, 32), 34..=36),
    ("calico", (3, 33), 35..=37),
    ("cilium", (1, 17), 29..=32),
    ("cilium", (1, 18), 30..=33),
    ("cilium", (1, 20), 33..=36),
    ("kured", (1, 17), 29..=31),
    ("kured", (1, 19), 31..=33),
    ("kured", (1, 20), 32..=34),
    ("kured", (1, 21), 33..=35),
    ("kured", (1, 22), 34..=36),
    ("kured", (1, 23), 35..=37),
    ("metrics-server", (0, 8), 31..=u64::MAX),
    ("metrics-server", (0, 9), 34..=u64::MAX),
];

/// Older releases lack settings or health checks that the templates use.
const OLDEST: [(&str, Version); 3] = [
    ("calico", Version::new(3, 30, 0)),
    ("flannel", Version::new(0, 28, 9)),
    ("local-path", Version::new(0, 0, 37)),
];

pub fn names(inputs: &Inputs) -> Vec<&'static str> {
    let calico = CALICO
        .into_iter()
        .filter(|_| inputs.folder.policy().has_calico);
    calico.chain(NAMES).collect()
}

pub fn is_enabled(name: &str, inputs: &Inputs) -> Result<bool> {
    let config = inputs.config;
    let said = config.addons.get(name).and_then(|addon| addon.enabled);
    let chosen = match name {
        "calico" => true,
        "calico-crds" => {
            return Ok(parse(&version(name, inputs, None)?) >= Some(CALICO_WITH_CRD_CHART));
        }
        "flannel" => config.network.cni == Cni::Flannel,
        "cilium" => config.network.cni == Cni::Cilium,
        "kured" => return Ok(said.unwrap_or(config.os_updates)),
        _ => return Ok(said.unwrap_or(false)),
    };
    match said {
        Some(said) if said != chosen => {
            let cni = if said { name } else { "none" };
            Err(Error::usage(format!(
                "[addons.{name}] enabled = {said} contradicts [network] cni"
            ))
            .with_hint(format!("remove that line, and set cni = \"{cni}\"")))
        }
        _ => Ok(chosen),
    }
}

/// `of_spec` is for the add-ons whose version does not depend on Kubernetes'.
pub fn version(name: &str, inputs: &Inputs, of_spec: Option<&str>) -> Result<String> {
    let name = if CALICO.contains(&name) {
        "calico"
    } else {
        name
    };
    let minor = inputs.cluster.minor;
    let row = release::row(minor);
    let default = match name {
        "calico" => release::calico(minor),
        "cilium" => row.cilium,
        "kured" => row.kured,
        "metrics-server" => row.metrics_server,
        _ => of_spec.unwrap_or_default(),
    };
    let asked = inputs
        .config
        .addons
        .get(name)
        .and_then(|a| a.version.as_deref());
    let Some(asked) = asked else {
        let pinned = inputs.pinned.get(name).map(String::as_str);
        let held = pinned.filter(|pinned| holds(name, pinned, default, minor));
        let version = held.unwrap_or(default);
        if let Some(pinned) = pinned.filter(|_| name == "cilium") {
            check_cilium_step(pinned, version)?;
        }
        return Ok(version.to_owned());
    };
    if let Some(oldest) = parse(asked).and_then(|asked| too_old(name, &asked)) {
        return Err(Error::usage(format!(
            "the built-in {name} needs version {oldest} or later, not {asked}"
        ))
        .with_hint("for an older one, put its manifest in an add-on of your own"));
    }
    // Some projects' tags start with a v, and others' do not.
    let prefix = if default.starts_with('v') { "v" } else { "" };
    Ok(parse(asked).map_or(asked.to_owned(), |asked| format!("{prefix}{asked}")))
}

/// Cilium upgrades only between consecutive minors, and it carries every pod's traffic.
fn check_cilium_step(from: &str, to: &str) -> Result<()> {
    match parse(from).zip(parse(to)) {
        Some((old, new)) if new.minor > old.minor + 1 => Err(Error::usage(format!(
            "cilium cannot go from {from} to {to} in one step"
        ))
        .with_hint(format!(
            "first set `version` under [addons.cilium] to a 1.{} release, and run `boot apply`",
            old.minor + 1
        ))),
        _ => Ok(()),
    }
}

fn holds(name: &str, pinned: &str, default: &str, minor: u64) -> bool {
    let Some(pinned) = parse(pinned).filter(|pinned| too_old(name, pinned).is_none()) else {
        return false;
    };
    let series = (pinned.major, pinned.minor);
    let mut rows = SUPPORT
        .iter()
        .filter(|row| row.0 == name && row.1 == series);
    rows.all(|row| row.2.contains(&minor))
        || parse(default).is_some_and(|v| (v.major, v.minor) == series)
}

fn too_old(name: &str, version: &Version) -> Option<Version> {
    let found = OLDEST
        .into_iter()
        .find(|(of, oldest)| *of == name && version < oldest);
    found.map(|(_, oldest)| oldest)
}

fn parse(tag: &str) -> Option<Version> {
    Version::parse(tag.strip_prefix('v').unwrap_or(tag)).ok()
}

/// Refuses a metrics-server that could never become ready.
pub fn check(name: &str, config: &Config, values: &serde_json::Value) -> Result<()> {
    let signed = config.kubelet_ca
        || config.kubeconfig.is_some()
        || config.kubelet.get("serverTLSBootstrap") == Some(&true.into());
    if name != "metrics-server" || signed || values["insecure_tls"] == true {
        return Ok(());
    }
    Err(
        Error::usage("metrics-server cannot verify kubelets while kubelet_ca = false").with_hint(
            "turn kubelet_ca on, or set insecure_tls = true in [addons.metrics-server.values]",
        ),
    )
}
