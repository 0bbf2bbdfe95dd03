//! Turns the work that a member needs into one script, which also undoes it.

use std::time::Duration;

use serde_json::json;

use super::parts::{API_SERVER, ETCD, KUBELET};
use super::{Part, Settings, UNFINISHED, encryption, for_kubelet, sealed_files};
use crate::engine::{BuiltinTask, Cluster, Context, Session};
use crate::error::{Error, Result};
use crate::event::Change;
use crate::host::{Keys, Record, Script, etcd};
use crate::kube::{items, text};
use crate::shell::{emit, join, quote};
use crate::steps::kubeadm::documents::kubelet_in_full;
use crate::steps::{balancer, mark, pending};
use crate::template::to_yaml;

/// Above the sum of the script's own waits, so that it always gets to undo.
const LIMIT: Duration = Duration::from_secs(60 * 60);
const PROXY: &str = "kube-proxy";
const DNS: &str = "coredns";

#[derive(Default)]
pub struct Work {
    /// Those whose files kubeadm writes again. A pod restarts if that changes its manifest.
    pub parts: Vec<Part>,
    /// Those that restart in any case.
    pub forced: Vec<Part>,
    pub certificates: Vec<&'static str>,
    /// Kubeconfigs to point to the new endpoint.
    pub moved: Vec<&'static str>,
    pub inputs: Vec<String>,
    pub dns: bool,
}

pub struct Reconfigure {
    changes: Vec<Change>,
    script: Script,
    publish: bool,
    /// The files would be those of a version that this host does not run yet.
    before_upgrade: bool,
    moves_to_balancer: bool,
    /// It restarts an etcd that the host should be running.
    restarts_etcd: bool,
    /// Those that it restarts the API server with.
    keys: Option<Keys>,
}

impl Reconfigure {
    pub fn new(
        context: &Context,
        record: &Record,
        wanted: Settings,
        work: Work,
        changes: Vec<Change>,
    ) -> Result<Self> {
        let (cluster, facts) = (context.cluster, context.facts);
        let endpoint = cluster.endpoint.to_string();
        let names = |parts: &[Part]| {
            let pods = Part::pods(context).into_iter();
            let chosen = pods.filter(|pod| parts.contains(pod)).map(|pod| pod.name);
            chosen.collect::<Vec<&str>>().join(" ")
        };
        let flag = |set: bool| if set { "yes" } else { "" };
        let now = Settings::recorded(record).at_version(context);
        let others = context.view.member_planes();
        let mut others = others.filter(|other| other.name != record.name);
        let publish = context.is_control_plane()
            && (now.shared() != wanted.shared() || facts.owes(UNFINISHED))
            && others.all(|other| Settings::recorded(other).shared() == wanted.shared());
        let proxy = now.kube_proxy != wanted.kube_proxy
            || record.endpoint != endpoint
            || now.cluster["imageRepository"] != wanted.cluster["imageRepository"]
            || facts.owes(PROXY);
        let addons = addons(context, &wanted, proxy, work.dns || facts.owes(DNS));
        // Its record will no longer show these changes, and it may yet be the one to publish them.
        let owed: String = (addons.iter())
            .filter(|_| context.is_control_plane() && !publish)
            .map(|name| mark(name))
            .collect();
        let data = match text(&wanted.cluster, "/etcd/local/dataDir") {
            "" => "/var/lib/etcd",
            folder => folder,
        };
        let variables = [
            ("config", "/run/boot/kubeadm.yaml"),
            ("kubelet_config", "/run/boot/kubeadm-kubelet.yaml"),
            ("checked", "/run/boot/checked.yaml"),
            (
                "keys_file",
                &encryption::path(&wanted.cluster).unwrap_or_default(),
            ),
            ("keys_reloaded", flag(encryption::is_reloaded(&now.cluster))),
            ("kubelet", flag(work.parts.contains(&KUBELET))),
            ("pods", &names(&work.parts)),
            ("forced", &names(&work.forced)),
            ("certificates", &work.certificates.join(" ")),
            ("moved", &work.moved.join(" ")),
            ("was", &record.endpoint),
            ("endpoint", &endpoint),
            ("etcd_data", data),
            ("publish", flag(publish)),
            ("addons", &addons.join(" ")),
            (
                "server",
                &Cluster::api_url(context.config, context.node.address),
            ),
        ]
        .map(|(name, value)| format!("{name}={}\n", quote(value)))
        .concat();
        let documents = wanted.for_phases(context);
        let mut checked = documents.clone();
        checked[2] = kubelet_in_full(context);
        let (all, kubelet) = (to_yaml(&documents), for_kubelet(documents));
        let after = Record {
            endpoint,
            cluster_name: context.config.name.clone(),
            applied: wanted.documents(),
            ..record.clone()
        };
        let body = format!(
            "{functions}\n{variables}
            trap 'rm -f $config $kubelet_config $checked' EXIT
            {all} | boot_write $config 600
            {kubelet} | boot_write $kubelet_config 600
            {checked} | boot_write $checked 600
            {patch}boot_reconfigure {inputs}
            boot_keep_last_good {sealed}
            {owed}
            {record}
            rm -f {marker}",
            functions = super::functions(),
            patch = crate::steps::kubelet::first_patch(context),
            all = emit(all),
            kubelet = emit(to_yaml(&kubelet)),
            checked = emit(to_yaml(&checked)),
            inputs = join(&work.inputs),
            sealed = join(sealed_files(context)?),
            record = after.script(),
            marker = pending(UNFINISHED),
        );
        Ok(Self {
            changes,
            publish,
            script: Script::new("kubeadm init phase, with the new settings", body).detached(LIMIT),
            keys: match work.parts.contains(&API_SERVER) {
                true => encryption::wanted(context)?,
                false => None,
            },
            moves_to_balancer: cluster.policy().has_balancer && record.endpoint != after.endpoint,
            before_upgrade: record.kubernetes != cluster.versions.kubernetes,
            restarts_etcd: work.parts.contains(&ETCD)
                && facts.exists(&ETCD.generated())
                && !facts.owes(UNFINISHED),
        })
    }
}

/// Those of kubeadm's own add-ons that follow the settings, and that the cluster has.
fn addons(context: &Context, wanted: &Settings, proxy: bool, dns: bool) -> Vec<&'static str> {
    let init = json!(context.config.kubeadm.init);
    let has = |name: &str, table: &str| {
        let skips = |phase: &str| items(&init, "/skipPhases").contains(&json!(phase));
        wanted.cluster[table]["disabled"] != true
            && !skips("addon")
            && !skips(&format!("addon/{name}"))
    };
    let proxy = (proxy && has(PROXY, "proxy")).then_some(PROXY);
    let dns = (dns && has(DNS, "dns")).then_some(DNS);
    proxy.into_iter().chain(dns).collect()
}

impl BuiltinTask for Reconfigure {
    fn changes(&self) -> Vec<Change> {
        self.changes.clone()
    }

    async fn run(&self, session: &Session<'_>) -> Result<()> {
        if self.before_upgrade {
            return Err(Error::failed("the host must be upgraded first")
                .with_hint("run again without --only or --skip, or put `kubernetes` back"));
        }
        if self.moves_to_balancer {
            balancer::require_everywhere(&session.run.view())?;
        }
        // With its API server down, this host took its turn without a check of the others.
        if self.restarts_etcd && !session.facts.api_ready && etcd::healthy(&session.remote).await? {
            return Err(Error::failed(
                "boot does not restart a healthy etcd while the API server is down",
            )
            .with_hint(
                "repair the control plane with etcd's settings as they were, then change those",
            ));
        }
        let mut script = self.script.clone();
        if let Some(keys) = &self.keys
            && let Some(previous) = Keys::last_good(&session.remote).await?
            && !keys.unreadable_by(&previous).is_empty()
        {
            script.body.insert_str(0, "new_key=yes\n");
        }
        session.remote.run(&script).await?;
        let settle = Script::line(format!("rm -f {} {}", pending(PROXY), pending(DNS)));
        let planes = session.run.control_planes.get().into_iter().flatten();
        for plane in planes.filter(|plane| self.publish && plane.is_connected()) {
            // A marker that stays only has the same settings published once more.
            let _ = async { plane.remote().await?.run(&settle).await }.await;
        }
        Ok(())
    }
}
