//! Brings changed settings to a member, and repairs the files that kubeadm wrote there.

pub(crate) mod encryption;
mod parts;
mod republish;
mod settings;
mod task;
pub(crate) mod volumes;

use serde_json::{Value, json};

pub(super) use self::parts::ETCD;
use self::parts::KUBELET;
pub use self::parts::{Part, sealed_files};
pub use self::republish::republish;
pub use self::settings::{Settings, check_fixed};
use self::task::{Reconfigure, Work};
use crate::engine::{Cluster, Context, Definition, Impact, Resource, Step};
use crate::error::Result;
use crate::event::Change;
use crate::host::{Record, STAGED_FUNCTIONS};
use crate::template::to_yaml;

pub const STEPS: &[Step] = &[RECONFIGURE];
pub(super) const DEFINITIONS: &[Definition] =
    &[Definition::of(RECONFIGURE).impact(Impact::Restart)];

const RECONFIGURE: Step = Step::new(
    "kubeadm.reconfigure",
    "Brings changed settings to a member, and puts its files back if it does not recover",
    declare,
);

pub const SEAL: &str = include_str!("last_good.sh");
pub const COMPONENTS: &str = include_str!("components.sh");
pub(super) const UNKNOWN_KEYS: &str = include_str!("unknown_keys.sh");
pub(super) const UNFINISHED: &str = "reconfigure";

/// All the shell functions with which a script rewrites, restarts and awaits the components.
pub(super) fn functions() -> String {
    let change = include_str!("change.sh");
    [
        STAGED_FUNCTIONS,
        SEAL,
        COMPONENTS,
        UNKNOWN_KEYS,
        super::certificates::FUNCTIONS,
        change,
    ]
    .join("\n")
}

fn declare(context: &Context) -> Result<Vec<Resource>> {
    let Some((record, work, changes)) = due(context)? else {
        return Ok(Vec::new());
    };
    let task = Reconfigure::new(context, record, Settings::wanted(context), work, changes)?;
    Ok(vec![Resource::task(task)])
}

/// Whether the step will write the kubelet's files again, restart it and check it.
pub(super) fn mends_kubelet(context: &Context) -> bool {
    matches!(due(context), Ok(Some((_, work, _))) if work.parts.contains(&KUBELET))
}

fn due<'a>(context: &'a Context) -> Result<Option<(&'a Record, Work, Vec<Change>)>> {
    // A hosted control plane's settings are not in cluster.toml, and none may hold up a renewal.
    let Some(record) = context
        .member()
        .filter(|_| context.config.kubeconfig.is_none() && !context.cluster.renew)
    else {
        return Ok(None);
    };
    check_fixed(context)?;
    let now = Settings::recorded(record).at_version(context);
    let wanted = Settings::wanted(context);
    let mut work = Work::default();
    let mut changes = compare(context, &now, &wanted, &mut work);
    for part in Part::all(context) {
        changes.extend(drift(context, part, &mut work)?);
    }
    let endpoint = context.cluster.endpoint.to_string();
    let moves = record.endpoint != endpoint;
    if moves {
        let message = format!("move from {} to {endpoint}", record.endpoint);
        changes.push(Change::new(message));
        work.moved = kubeconfigs(context, record);
        work.parts.push(KUBELET);
    }
    if context.facts.owes(UNFINISHED) {
        changes.push(Change::new("finish a change that was cut short"));
        work.parts = Part::all(context);
        work.forced = Part::pods(context);
        work.forced.retain(|part| *part != ETCD);
    }
    Ok((!changes.is_empty()).then_some((record, work, changes)))
}

fn compare(context: &Context, now: &Settings, wanted: &Settings, work: &mut Work) -> Vec<Change> {
    let mut changes = Vec::new();
    let mut differs = |summary: &str, now: &Value, wanted: &Value| {
        if now != wanted {
            let yaml = |document: &Value| match document {
                Value::Null => String::new(),
                _ => to_yaml(std::slice::from_ref(document)),
            };
            changes.push(Change::new(summary).with_diff(&yaml(now), &yaml(wanted)));
        }
        now != wanted
    };
    let flags = (now.kubelet_flags(), wanted.kubelet_flags());
    let new_flags = differs("restart the kubelet with new flags", flags.0, flags.1);
    let summary = "restart the kubelet with new settings";
    if differs(summary, &now.kubelet, &wanted.kubelet) || new_flags {
        work.parts.push(KUBELET);
    }
    if !context.is_control_plane() {
        return changes;
    }
    let summary = "restart kube-proxy with new settings, after the last control plane";
    differs(summary, &now.kube_proxy, &wanted.kube_proxy);
    let summary = "give the control plane new settings, and restart what they change";
    if differs(summary, &now.cluster, &wanted.cluster) {
        let changed = |pointers: &[&str]| {
            let differs = |at: &&str| now.cluster.pointer(at) != wanted.cluster.pointer(at);
            now.cluster.is_null() || pointers.iter().any(differs)
        };
        let etcd = changed(&["/etcd", "/imageRepository"]);
        let pods = Part::pods(context).into_iter();
        work.parts.extend(pods.filter(|pod| etcd || *pod != ETCD));
        work.dns = changed(&["/dns", "/imageRepository"]);
        // These servers reread their certificates, so a new name restarts nothing.
        if changed(&["/apiServer/certSANs", "/controlPlaneEndpoint"]) {
            work.certificates.push("apiserver");
        }
        let etcd_names = ["/etcd/local/serverCertSANs", "/etcd/local/peerCertSANs"];
        if context.config.has_own_etcd() && changed(&etcd_names) {
            work.certificates.extend(["etcd-server", "etcd-peer"]);
        }
    }
    changes
}

/// Files that are not the ones that the part was last started with.
fn drift(context: &Context, part: Part, work: &mut Work) -> Result<Vec<Change>> {
    let (name, generated) = (part.name, part.generated());
    let in_force = &context.facts.in_force.files;
    let mut changes = Vec::new();
    // A restore or a repair by hand may have good reason to edit etcd's manifest.
    let intact = in_force.contains_key(&generated)
        || part == ETCD
            && (context.facts.exists(&generated) || super::kubespray::moves_etcd(context));
    if !intact {
        let message = format!("rewrite {generated} (it was edited or removed), restarting {name}");
        changes.push(Change::new(message));
    }
    for input in part.inputs(context)? {
        let is_in_force = match in_force.get(&input.path) {
            Some(digest) => *digest == input.sha256,
            None => super::adopted::came_with_patch(context, &input.sha256),
        };
        if !is_in_force {
            let message = format!("restart {name} ({} changed)", input.path);
            changes.push(Change::new(message));
            work.forced.push(part);
        }
        work.inputs.push(input.path);
    }
    if !changes.is_empty() {
        work.parts.push(part);
    }
    Ok(changes)
}

/// Those that name the endpoint. A control plane's kubelet may keep to its own API server.
fn kubeconfigs(context: &Context, record: &Record) -> Vec<&'static str> {
    let own = Cluster::api_url(context.config, context.node.address);
    let mut files = Vec::new();
    if context.is_control_plane() {
        files.extend([
            "/etc/kubernetes/admin.conf",
            "/etc/kubernetes/super-admin.conf",
        ]);
    }
    if own != format!("https://{}", record.endpoint) {
        files.push("/etc/kubernetes/kubelet.conf");
    }
    files
}

/// A worker has the CA without its key, which `kubeadm init` takes for a broken external CA.
pub(super) fn for_kubelet(mut documents: Vec<Value>) -> Vec<Value> {
    documents[1]["certificatesDir"] = json!("/run/boot/no-pki");
    let client_ca = &mut documents[2]["authentication"]["x509"]["clientCAFile"];
    if client_ca.is_null() {
        *client_ca = json!("/etc/kubernetes/pki/ca.crt");
    }
    documents
}
