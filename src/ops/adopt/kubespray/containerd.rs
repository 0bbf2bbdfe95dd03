//! Kubespray's settings for containerd, as `[containerd.config]`.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::config::Table;
use crate::error::Result;
use crate::host::layout::{self, FoundFile};
use crate::ops::adopt::difference::beyond;
use crate::ops::adopt::report::Report;
use crate::ops::adopt::survey::Member;

const IMAGES: &str = "/plugins/io.containerd.cri.v1.images";
const RUNTIMES: &str = "/plugins/io.containerd.cri.v1.runtime/containerd/runtimes";

/// The table, and the files that it names. Preflight refuses a node that would lose something else.
pub(super) async fn plan(
    members: &[Member],
    report: &mut Report,
) -> Result<(Option<Table>, BTreeMap<String, FoundFile>)> {
    let (member, layout) = (&members[0], &members[0].visit.layout);
    let is_containerd = layout
        .cri_socket()
        .is_some_and(|own| own.ends_with("/containerd.sock"));
    let Some(found) = layout.kubespray.as_ref().filter(|_| is_containerd) else {
        return Ok((None, BTreeMap::new()));
    };
    report.note("boot's containerd replaces Kubespray's, and keeps its images; new nodes get mirrors from [registries], a proxy from [proxy], and its unit's limits only from a drop-in in [[files]]");
    if found.containerd["version"] != 3 {
        report.note("the nodes' config.toml is of containerd 1, so copy your own settings into [containerd.config]");
        return Ok((Some(Table::new()), BTreeMap::new()));
    }
    let table = carried(&found.containerd, &found.containerd_defaults);
    let differs = |other: &&Member| {
        let theirs = other.visit.layout.kubespray.as_ref();
        theirs
            .is_some_and(|theirs| carried(&theirs.containerd, &theirs.containerd_defaults) != table)
    };
    for other in members.iter().filter(differs) {
        report.note(format!(
            "{}'s config.toml has other settings than {}'s, which the move gives to every node; add what it needs to [containerd.config]",
            other.name(), member.name()
        ));
    }
    let runtimes = found
        .containerd
        .pointer(RUNTIMES)
        .and_then(Value::as_object);
    // Kubespray's spec raises each container's limit of open files, which workloads count on.
    let specs = runtimes
        .into_iter()
        .flat_map(Table::values)
        .filter_map(|own| own["base_runtime_spec"].as_str());
    let specs = Vec::from_iter(specs.filter(|path| !path.is_empty()).map(str::to_owned));
    Ok((
        Some(table),
        layout::read_files(&member.visit.remote, &specs).await?,
    ))
}

/// Without what boot chooses itself: the pause image, runc, and the registries, whose logins are secret.
fn carried(own: &Value, defaults: &Value) -> Table {
    let mut own = own.clone();
    let runc = format!("{RUNTIMES}/runc/options");
    for (table, key) in [
        (IMAGES, "pinned_images"),
        (IMAGES, "registry"),
        (&runc, "BinaryName"),
    ] {
        if let Some(table) = own.pointer_mut(table) {
            table[key] = json!(null);
        }
    }
    own["version"] = json!(null);
    beyond(&own, defaults)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn logins_defaults_and_boots_own_choices_are_left_out() {
        let own = r#"
            version = 3
            root = "/data"
            oom_score = 0
            [plugins."io.containerd.cri.v1.images"]
            pinned_images.sandbox = "pause:1"
            registry.configs."r.test".auth.password = "secret"
            [plugins."io.containerd.cri.v1.runtime".containerd.runtimes]
            runc = { runtime_root = "", options.BinaryName = "/usr/local/bin/runc" }
            gpu.options.BinaryName = "/usr/bin/gpu""#;
        let kept = json!(carried(
            &toml::from_str(own).unwrap(),
            &json!({ "oom_score": 0 })
        ));
        let runtimes = json!({ "gpu": { "options": { "BinaryName": "/usr/bin/gpu" } } });
        let plugins =
            json!({ "io.containerd.cri.v1.runtime": { "containerd": { "runtimes": runtimes } } });
        assert_eq!(kept, json!({ "root": "/data", "plugins": plugins }));
    }
}
