//! One run of kubeadm, with the markers that let a later run tell how it ended.

use std::time::Duration;

use serde_json::{Value, json};

use super::{FUNCTIONS, documents};
use crate::config::{Table, merge};
use crate::engine::{Cluster, Context, Session};
use crate::error::Result;
use crate::host::{Record, Script, etcd};
use crate::kube::items;
use crate::shell::{emit, join};
use crate::steps::reconfigure::{SEAL, Settings, UNKNOWN_KEYS, sealed_files};
use crate::steps::{hooks, network, pending};
use crate::template::to_yaml;

/// Above the sum of kubeadm's own waits, whose errors say more than ours could.
const LIMIT: Duration = Duration::from_secs(20 * 60);

/// kubeadm's checks for what boot's own earlier attempt leaves on purpose.
const LEFTOVERS: [&str; 13] = [
    "DirAvailable--etc-kubernetes-manifests",
    "FileAvailable--etc-kubernetes-kubelet.conf",
    "FileAvailable--etc-kubernetes-bootstrap-kubelet.conf",
    "FileAvailable--etc-kubernetes-pki-ca.crt",
    "FileAvailable--etc-kubernetes-manifests-etcd.yaml",
    "FileAvailable--etc-kubernetes-manifests-kube-apiserver.yaml",
    "FileAvailable--etc-kubernetes-manifests-kube-controller-manager.yaml",
    "FileAvailable--etc-kubernetes-manifests-kube-scheduler.yaml",
    "Port-2379",
    "Port-2380",
    "Port-10250",
    "Port-10257",
    "Port-10259",
];

/// The phases of `kubeadm init`.
const INIT_PHASES: [&str; 14] = [
    "preflight",
    "certs",
    "kubeconfig",
    "etcd",
    "control-plane",
    "kubelet-start",
    "wait-control-plane",
    "upload-config",
    "upload-certs",
    "mark-control-plane",
    "bootstrap-token",
    FINALIZE,
    "addon",
    "show-join-command",
];
/// `boot_end_attempt` does its work, without restarting the kubelet.
const FINALIZE: &str = "kubelet-finalize";

/// Which phases one run of `kubeadm init` has. The folder's own `skipPhases` still count.
pub(super) enum Phases<'a> {
    Only(&'a [&'a str]),
    AllBut(&'a [&'a str]),
}

impl Phases<'_> {
    pub fn of(&self, documents: &[Value]) -> Vec<Value> {
        // Only kubeadm's own phase follows the kubelet's certificate to another folder.
        let mut flags = items(&documents[0], "/nodeRegistration/kubeletExtraArgs").iter();
        let is_moved = flags.any(|flag| flag["name"] == "cert-dir");
        let skipped = match self {
            Self::AllBut(skipped) if is_moved => skipped.to_vec(),
            Self::Only(kept) => {
                Vec::from_iter(INIT_PHASES.into_iter().filter(|own| !kept.contains(own)))
            }
            Self::AllBut(skipped) => [skipped, &[FINALIZE][..]].concat(),
        };
        let mut documents = documents.to_vec();
        let skip = Table::from_iter([("skipPhases".to_owned(), json!(skipped))]);
        merge(&mut documents[0], &skip);
        documents
    }
}

pub struct Attempt {
    pub record: Record,
    ignored: Vec<String>,
    /// Shell that leaves more flags in the positional parameters.
    waivers: String,
    sealed: Vec<String>,
    then_owed: Vec<&'static str>,
    /// Shell that warns of unknown keys in what kubeadm gets only as a patch.
    check: String,
    /// Shell that notes the CAs which the cluster has had.
    former_cas: String,
}

impl Attempt {
    pub fn new(context: &Context) -> Result<Self> {
        let cluster = context.cluster;
        let mut ignored = cluster.ignored_checks.clone();
        ignored.extend(crate::steps::preflight::waived(context));
        if context.facts.record.is_some() {
            ignored.extend(LEFTOVERS.map(str::to_owned));
            let data = context.config.etcd_data().unwrap_or(etcd::DATA);
            ignored.push(format!("DirAvailable-{}", data.replace('/', "-")));
            ignored.push(format!("Port-{}", Cluster::api_port(context.config)));
        }
        let mut applied = documents::all(context);
        if !context.duties.founder {
            applied = Settings::published(context, applied.swap_remove(0)).documents();
        }
        let configured = applied[0]["nodeRegistration"]["ignorePreflightErrors"].as_array();
        let mut waivers = crate::steps::preflight::kubeadm_waivers(context);
        // kubeadm refuses `all` beside any other name.
        if configured.is_some_and(|names| names.contains(&json!("all"))) {
            ignored.clear();
            waivers.clear();
        } else if ignored.iter().any(|name| name == "all") {
            ignored = vec!["all".to_owned()];
            waivers.clear();
        }
        let has_hooks = !context.config.hooks.post_kubeadm.is_empty();
        Ok(Self {
            check: check_patch(context),
            former_cas: crate::steps::rotation::note_former_cas(context),
            sealed: sealed_files(context)?,
            record: context.new_record(cluster.versions.kubernetes.clone(), applied),
            ignored,
            waivers,
            then_owed: [network::UNVERIFIED]
                .into_iter()
                .chain(has_hooks.then_some(hooks::POST))
                .collect(),
        })
    }

    /// `first` is shell for files that kubeadm needs, and that a later run clears with the attempt.
    pub(super) async fn run(
        &self,
        session: &Session<'_>,
        first: &str,
        verb: &str,
        documents: &[Value],
        flags: &[&str],
    ) -> Result<()> {
        let (begin, kubeadm) = (self.begin(verb), self.kubeadm(verb, documents, flags));
        (self.script(session, verb, &[&begin, first, &kubeadm, &self.end()])).await
    }

    /// Shell that marks the host, before kubeadm leaves anything on it.
    pub(super) fn begin(&self, verb: &str) -> String {
        let owed = (self.then_owed.iter()).map(|work| format!(": >{}\n", pending(work)));
        format!(
            "{check}
            echo {verb} | boot_write /var/lib/boot/attempt 600
            {record}
            {owed}{former_cas}
            sync -d /var/lib/boot /var/lib/boot/pending",
            check = self.check,
            former_cas = self.former_cas,
            record = self.record.script(),
            owed = owed.collect::<String>(),
        )
    }

    /// Shell that runs kubeadm.
    pub(super) fn kubeadm(&self, verb: &str, documents: &[Value], flags: &[&str]) -> String {
        let mut arguments: Vec<String> = flags.iter().map(|flag| (*flag).to_owned()).collect();
        let mut documents = documents.to_vec();
        if self.ignored == ["all"] {
            documents[0]["nodeRegistration"]["ignorePreflightErrors"] = json!([]);
        }
        if !self.ignored.is_empty() {
            arguments.push(format!(
                "--ignore-preflight-errors={}",
                self.ignored.join(",")
            ));
        }
        let (config, arguments) = (emit(to_yaml(&documents)), join(&arguments));
        format!(
            "set --\n{}\n{config} | boot_kubeadm {verb} {arguments} \"$@\"",
            self.waivers
        )
    }

    /// Shell that makes the host a member.
    pub(super) fn end(&self) -> String {
        format!("boot_end_attempt {}", join(&self.sealed))
    }

    /// Runs these pieces of shell as a unit, which outlasts the link.
    pub(super) async fn script(
        &self,
        session: &Session<'_>,
        verb: &str,
        parts: &[&str],
    ) -> Result<()> {
        let script = Script::new(
            format!("kubeadm {verb} --config /run/boot/kubeadm.yaml"),
            format!("{FUNCTIONS}\n{SEAL}\n{}", parts.join("\n")),
        );
        let ran = session.remote.run(&script.detached(LIMIT)).await;
        ran.map_err(|error| {
            error.or_hint(
                "mend the cause, then run the same command again: it recovers from this attempt",
            )
        })
    }
}

fn check_patch(context: &Context) -> String {
    let hosted = context.config.kubeconfig.is_some();
    if context.host.kubelet.is_empty() && !hosted {
        return String::new();
    }
    let checked = [
        documents::init(context),
        documents::cluster(context),
        documents::kubelet_in_full(context),
    ];
    format!(
        "{UNKNOWN_KEYS}\n{} | boot_warn_of_unknown_keys",
        emit(to_yaml(&checked))
    )
}
