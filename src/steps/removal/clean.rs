//! Undoes what boot, and the kubeadm that it ran, did to a host.

use std::sync::Arc;
use std::time::Duration;

use super::CLEAN;
use crate::engine::{Act, Machine};
use crate::host::{Facts, Script, etcd};
use crate::shell::join;

const LIMIT: Duration = Duration::from_secs(15 * 60);

/// What kubeadm was told on this host, at a JSON pointer.
fn setting<'a>(facts: &'a Facts, pointer: &str) -> Option<&'a str> {
    let mut documents = facts.record.iter().flat_map(|record| &record.applied);
    documents.find_map(|document| document.pointer(pointer)?.as_str())
}

/// The socket that the host joined with or, failing that, the `configured` one.
pub(crate) fn cri_socket<'a>(facts: &'a Facts, configured: Option<&'a str>) -> &'a str {
    let joined_with = setting(facts, "/nodeRegistration/criSocket");
    (joined_with.or(configured)).unwrap_or("unix:///run/containerd/containerd.sock")
}

/// The data of the etcd that kubeadm started here. Any other etcd on the host is the user's.
pub(crate) fn own_etcd(facts: &Facts) -> Option<&str> {
    let record = facts.record.as_ref()?;
    let external = (record.applied.iter()).any(|document| document["etcd"]["external"].is_object());
    let data = setting(facts, "/etcd/local/dataDir").unwrap_or(etcd::DATA);
    (record.control_plane && !external).then_some(data)
}

/// Nothing if boot has left no trace on the host.
pub(crate) fn clean<'a>(machine: &Arc<Machine>, facts: &Facts) -> Option<Act<'a>> {
    let data = own_etcd(facts);
    let arguments = join([cri_socket(facts, None), data.unwrap_or_default()]);
    let body = format!("{}\nboot_reset {arguments}", include_str!("clean.sh"));
    let script = Script::new("undo boot's changes", body).detached(LIMIT);
    let files = facts.claimed.len();
    let summary = format!("remove or put back boot's {files} files, and undo its other changes");
    let mut act = Act::script(&CLEAN, machine, summary, script);
    if let Some(record) = &facts.record {
        let cluster = &record.cluster_name;
        act = act.and(format!(
            "delete the pods, keys and Kubernetes state of `{cluster}`"
        ));
        if data.is_some() {
            act = act.and("delete etcd's data");
        }
    }
    facts.exists("/var/lib/boot").then_some(act)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::host::Record;

    #[test]
    fn only_the_etcd_that_kubeadm_started_is_deleted() {
        let data = |control_plane: bool, etcd: &str| {
            let record = format!(
                r#"{{"format": 1, "cluster_id": "", "cluster_name": "", "endpoint": "", "name": "",
                "control_plane": {control_plane}, "addresses": [], "kubernetes": "1.34.0",
                "applied": [null, {{"etcd": {etcd}}}]}}"#
            );
            let facts = Facts {
                record: Some(Record::parse(&record).unwrap()),
                ..Facts::default()
            };
            own_etcd(&facts).map(str::to_owned)
        };
        assert_eq!(data(true, "null").unwrap(), "/var/lib/etcd");
        assert_eq!(data(true, r#"{"local": {"dataDir": "/e"}}"#).unwrap(), "/e");
        assert_eq!(data(true, r#"{"external": {"endpoints": []}}"#), None);
        assert_eq!(data(false, "null"), None);
    }
}
