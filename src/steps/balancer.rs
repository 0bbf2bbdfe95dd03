//! `balancer = "local"`: haproxy on each node's loopback, in front of every API server.

use std::net::IpAddr;
use std::time::Duration;

use futures::{StreamExt, stream};
use serde_json::json;

use super::kubeadm::documents;
use super::{certificates, packages};
use crate::config::{Balancer, Config, Host};
use crate::engine::schedule::{Definition, Impact};
use crate::engine::{
    Action, BuiltinTask, Cluster, Context, File, Machine, Problem, Resource, Session, Unit,
    UnitGoal, View,
};
use crate::error::{Error, Result};
use crate::event::Change;
use crate::host::{Facts, STAGED_FUNCTIONS, Script};
use crate::shell::emit;
use crate::template;
use crate::template::to_yaml;

pub(super) const STEPS: &[Definition] = &[
    // During a move, a node that fails here must stop the run before kube-proxy looks for its balancer.
    Definition::new(
        "balancer.configure",
        "Runs this node's balancer, with every control plane behind it",
        configure,
    )
    .impact_if(Impact::Reload, |context| !is_in_use(context.facts))
    .heavy(),
    Definition::new(
        "balancer.announce",
        "Adds a new control plane to the balancers of hosts outside `--limit`",
        announce,
    ),
];

const NAME: &str = "boot-balancer";
/// SELinux lets haproxy read this folder.
const SETTINGS: &str = "/etc/haproxy/boot-balancer.cfg";
/// A host that is down must not hold up the others.
const HOST_LIMIT: Duration = Duration::from_secs(30);
const AT_ONCE: usize = 64;

/// Whether the host reaches the API through boot's balancer.
pub(crate) fn is_in_use(facts: &Facts) -> bool {
    let endpoint = facts.record.as_ref().map(|record| &record.endpoint);
    facts.claimed.contains(SETTINGS) && endpoint == Some(&Balancer::endpoint().to_string())
}

pub(super) fn port_problem(context: &Context) -> Option<Problem> {
    let (facts, port) = (context.facts, Balancer::PORT);
    let is_taken = facts.listening.contains(&port) && !facts.claimed.contains(SETTINGS)
        || context.is_control_plane() && Cluster::api_port(context.config) == port;
    (context.cluster.policy().has_balancer && is_taken).then(|| {
        Problem::error(
            &format!("Port-{port}"),
            format!("the balancer needs port {port}, which another program has"),
            format!("stop the one that `ss -ltnp sport = :{port}` shows, or give the API server another `bindPort`"),
        )
    })
}

fn configure(context: &Context) -> Result<Vec<Resource>> {
    let cluster = context.cluster;
    if !cluster.policy().has_balancer {
        return Ok(Vec::new());
    }
    let mut resources = packages::install_haproxy(context)?;
    if !resources.is_empty() {
        // Debian starts the package's own unit, which would have nothing to serve.
        let stop = Script::line("systemctl disable --now --quiet haproxy");
        resources.push(Action::new("disable the package's own haproxy.service", stop).into());
    }
    if context.facts.selinux_enforcing.is_some() {
        let allow = "boot_undo selinux-booleans 'setsebool -P haproxy_connect_any off'\nsetsebool -P haproxy_connect_any on";
        let allow = Script::new("setsebool -P haproxy_connect_any on", allow)
            .detached(Duration::from_secs(600));
        let is_allowed = "! getsebool haproxy_connect_any 2>/dev/null | grep -q 'off$'";
        resources.push(
            Action::new("let haproxy use the API's ports under SELinux", allow)
                .unless(is_allowed)
                .into(),
        );
    }
    let unit = template::builtin(
        "host/boot-balancer.service",
        &json!({ "settings": SETTINGS }),
    )?;
    resources.extend([
        // A control plane that is merely down must stay listed.
        File {
            keep_existing: !cluster.control_planes_known,
            ..settings(context.config, &cluster.control_plane_addresses)?
        }
        .into(),
        File::new(format!("/etc/systemd/system/{NAME}.service"), unit)
            .restarts(NAME)
            .into(),
        Unit {
            reload: true,
            ..Unit::new(NAME, UnitGoal::Running)
        }
        .into(),
    ]);
    if context.is_control_plane()
        && context.facts.is_member()
        && !is_named_for_loopback(context.facts)
    {
        resources.push(name_loopback(context).into());
    }
    Ok(resources)
}

fn is_named_for_loopback(facts: &Facts) -> bool {
    let served = facts
        .in_force
        .certificates
        .get("/etc/kubernetes/pki/apiserver.crt");
    served.is_none_or(|own| own.names.contains(&Balancer::endpoint().host))
}

/// The first node that moves reaches every API server, so all must have the name before it does.
/// They reread their certificates.
fn name_loopback(context: &Context) -> Action {
    let documents = to_yaml(&[documents::init(context), documents::cluster(context)]);
    let body = format!(
        "{STAGED_FUNCTIONS}\n{}\n{} | boot_reissue_api_certificate",
        certificates::FUNCTIONS,
        emit(documents)
    );
    Action::new(
        "add 127.0.0.1 to the API server's certificate",
        Script::new("kubeadm init phase certs apiserver", body),
    )
}

/// Fails while a member could not do without its old endpoint. kube-proxy has one for all nodes.
pub(super) fn require_everywhere(view: &View) -> Result<()> {
    let is_unready = |facts: &Facts| {
        facts.is_member() && !(facts.unit(NAME).active && is_named_for_loopback(facts))
    };
    match view.peers.iter().find(|peer| is_unready(&peer.facts)) {
        Some(peer) => Err(Error::failed(format!(
            "{} has no balancer yet, so no node moves",
            peer.label
        ))
        .with_hint("mend that host, then run `boot apply` without --only or --skip")),
        None => Ok(()),
    }
}

/// The same on every node.
pub(super) fn settings(config: &Config, planes: &[IpAddr]) -> Result<File> {
    let port = Cluster::api_port(config);
    let server =
        |address: &IpAddr| json!({ "name": address, "address": format!("{address}:{port}") });
    let values = json!({
        "endpoint": Balancer::endpoint().to_string(),
        "servers": Vec::from_iter(planes.iter().map(server)),
    });
    Ok(File::new(SETTINGS, template::builtin("host/balancer.cfg", &values)?).restarts(NAME))
}

/// It comes before the join, so that a run which is cut short still owes it.
fn announce(context: &Context) -> Result<Vec<Resource>> {
    let cluster = context.cluster;
    let is_due = cluster.policy().has_balancer
        && cluster.limited
        && cluster.control_planes_known
        && !context.facts.is_member();
    Ok(Vec::from_iter(is_due.then(|| Resource::task(Announce))))
}

struct Announce;

impl BuiltinTask for Announce {
    fn changes(&self) -> Vec<Change> {
        vec![Change::new("add it to every other node's balancer")]
    }

    async fn run(&self, session: &Session<'_>) -> Result<()> {
        let cluster = &session.run.cluster;
        let file = settings(&cluster.config, &cluster.control_plane_addresses)?;
        update_all(session.machine, &cluster.config.hosts, &cluster.id, &file).await;
        Ok(())
    }
}

/// Gives `file` to the balancer of each of `hosts` that is a member of the cluster `id`, and has
/// `through` warn of those that fail. The caller holds every control plane's lock, which keeps
/// other runs away from the workers too.
pub(super) async fn update_all(through: &Machine, hosts: &[Host], id: &str, file: &File) {
    let reload = format!("boot_restart reload-or-restart {NAME}\nrm -f /run/boot/restart/{NAME}");
    let script = &Script::new(format!("write {SETTINGS}"), file.script() + &reload);
    let update = |host: Host| async move {
        let machine = through.beside(&host);
        let work = async {
            let remote = machine.connect(Duration::ZERO).await?;
            let facts = remote.facts().await?;
            let is_ours = facts
                .record
                .as_ref()
                .is_some_and(|record| record.cluster_id == id);
            match is_ours && facts.claimed.contains(SETTINGS) {
                true => remote.run(script).await,
                false => Ok(()),
            }
        };
        let ended = tokio::time::timeout(HOST_LIMIT, work).await;
        machine.close().await;
        if let Err(error) = ended.unwrap_or(Err(Error::failed("it did not answer in time"))) {
            let message = format!(
                "the balancer of {} keeps its old list of control planes: {error}",
                host.label()
            );
            through.report.warn(
                message,
                Some("run `boot apply` once that host is back".to_owned()),
            );
        }
    };
    stream::iter(hosts.to_vec())
        .for_each_concurrent(AT_ONCE, update)
        .await;
}
