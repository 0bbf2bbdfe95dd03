//! The kubelet: its serving certificate, its unit and this host's own settings.

use std::time::Duration;

use serde_json::json;

use super::kubeadm::documents;
use super::{adopted, certificates, hardening, node_name, reconfigure};
use crate::engine::{
    Action, BuiltinTask, Context, Definition, File, Node, Resource, Session, Unit, UnitGoal,
};
use crate::error::{Error, Result};
use crate::event::Change;
use crate::host::{PKI_FOLDER, Script};
use crate::pki::{Authority, Certificate, Pair};
use crate::template;

pub(super) const STEPS: &[Definition] = &[
    Definition::new(
        "kubelet.rootcert.upload",
        "Uploads the kubelet CA and, to control planes, its key",
        root_certificate,
    ),
    Definition::new(
        "kubelet.servercert.create-and-upload",
        "Issues the kubelet's serving certificate, and renews it in its last 30 days",
        server_certificate,
    ),
    Definition::new(
        "kubelet.configure",
        "Writes the kubelet's unit and this host's own settings",
        configure,
    ),
    Definition::new(
        "kubelet.enable",
        "Enables the kubelet and, on a member, keeps it running",
        enable,
    )
    .required(),
];

/// The kubelet serves with these if they exist, so the cluster's shared settings need not name them.
const CERTIFICATE: &str = "/var/lib/kubelet/pki/kubelet.crt";
const KEY: &str = "/var/lib/kubelet/pki/kubelet.key";
const LIFETIME: Duration = Duration::from_secs(365 * 24 * 3600);
pub(super) const UNIT: &str = "/etc/systemd/system/kubelet.service";
pub const RENEW_DAYS: i64 = 30;

fn root_certificate(context: &Context) -> Result<Vec<Resource>> {
    let names = ["kubelet-ca.crt", "kubelet-ca.key"];
    let names = names
        .into_iter()
        .take(if context.is_control_plane() { 2 } else { 1 });
    let files = names
        .filter(|_| context.config.kubelet_ca)
        .filter_map(|name| {
            let file = File {
                // The host has the old CA beside the new one, and the view only the one that signs.
                keep_existing: context.facts.is_member() && context.view.is_rotating(),
                ..File::new(format!("{PKI_FOLDER}/{name}"), context.view.pki.get(name)?).secret()
            };
            Some(if name == "kubelet-ca.crt" {
                file.mode(0o644)
            } else {
                file
            })
        });
    Ok(files.map(Resource::from).collect())
}

fn server_certificate(context: &Context) -> Result<Vec<Resource>> {
    let ca = context
        .view
        .pki
        .get("kubelet-ca.crt")
        .filter(|_| context.config.kubelet_ca);
    let Some(ca) = ca.map(Certificate::parse).transpose()? else {
        return Ok(Vec::new());
    };
    let names = serving_names(context.node);
    let why = match &context.facts.kubelet_cert {
        None => "",
        Some(_) if !context.facts.exists(KEY) => " (its key is missing)",
        Some(now) if !now.issued_by(&ca) => " (it is not from the kubelet CA)",
        Some(now) if !names.iter().all(|name| now.names.contains(name)) => " (it lacks a name)",
        Some(now)
            if now.days_left(context.view.now) < RENEW_DAYS && now.not_after < ca.not_after =>
        {
            " (it expires)"
        }
        Some(_) if context.facts.owes(certificates::UNFINISHED) => " (it is being renewed)",
        Some(_) => return Ok(Vec::new()),
    };
    Ok(vec![Resource::task(Issue { why })])
}

struct Issue {
    why: &'static str,
}

impl BuiltinTask for Issue {
    fn changes(&self) -> Vec<Change> {
        vec![Change::new(format!("issue {CERTIFICATE}{}", self.why))]
    }

    fn restarts(&self) -> Vec<String> {
        vec!["kubelet".to_owned()]
    }

    async fn run(&self, session: &Session<'_>) -> Result<()> {
        let authority = session.run.view().pki.authority("kubelet-ca")?;
        let authority = authority.ok_or_else(|| Error::failed("the kubelet CA has no key"))?;
        let body = write_serving_pair(&authority, session.node)?;
        session
            .remote
            .run(&Script::new(
                format!("write {CERTIFICATE} and its key"),
                body,
            ))
            .await
    }
}

fn serving_names(node: &Node) -> Vec<String> {
    let addresses = node
        .addresses()
        .into_iter()
        .map(|address| address.to_string());
    [node.name.clone()].into_iter().chain(addresses).collect()
}

/// Shell that gives the kubelet a new serving certificate, and owes it a restart.
pub(super) fn write_serving_pair(authority: &Authority, node: &Node) -> Result<String> {
    let pair = authority.issue_server(&node.name, &serving_names(node), LIFETIME)?;
    let key = File::new(KEY, pair.key).secret().restarts("kubelet");
    // The certificate goes first and comes back last, so that a look never trusts half a pair.
    Ok(format!(
        "rm -f {CERTIFICATE}\n{}{}",
        key.script(),
        File::new(CERTIFICATE, pair.cert).script()
    ))
}

/// Likewise for its client certificate.
pub(super) fn write_client_pair(authority: &Authority, node: &Node) -> Result<String> {
    let pair = authority.issue_client(
        &format!("system:node:{}", node.name),
        &["system:nodes"],
        LIFETIME,
    )?;
    Ok(write_current("client", pair))
}

/// Likewise for a kubelet that gets its serving certificate from the cluster, by `serverTLSBootstrap`.
pub(super) fn write_requested_pair(authority: &Authority, node: &Node) -> Result<String> {
    let name = format!("system:node:{}", node.name);
    Ok(write_current(
        "server",
        authority.issue_server(&name, &serving_names(node), LIFETIME)?,
    ))
}

/// The kubelet replaces the link when it next renews.
fn write_current(kind: &str, pair: Pair) -> String {
    let stem = format!("/var/lib/kubelet/pki/kubelet-{kind}");
    let file = File::new(format!("{stem}-boot.pem"), pair.cert + &pair.key).secret();
    format!(
        "{}ln -sfT {stem}-boot.pem {stem}-current.pem\n",
        file.restarts("kubelet").script()
    )
}

fn configure(context: &Context) -> Result<Vec<Resource>> {
    let (facts, patch) = (context.facts, patch_file(context));
    if adopted::is_as_found(context) {
        return Ok(Vec::from_iter(
            facts.claimed.contains(&patch.path).then(|| patch.into()),
        ));
    }
    let mut files = vec![
        File::new(UNIT, template::builtin("host/kubelet.service", &json!({}))?).mode(
            if hardening::is_on(context) {
                0o600
            } else {
                0o644
            },
        ),
    ];
    if adopted::was_adopted(facts) {
        let text = "# Written by boot. It hides the drop-in of kubeadm's package, which starts /usr/bin/kubelet.\n";
        files.push(File::new(format!("{UNIT}.d/10-kubeadm.conf"), text));
    }
    let files = files.into_iter().map(|file| file.restarts("kubelet"));
    let files = files.chain([patch]).map(Resource::from);
    Ok(files.chain(node_name::pin(context)?).collect())
}

/// Shell that writes the patch on an adopted host, which has none until kubeadm first needs it.
pub(super) fn first_patch(context: &Context) -> String {
    let patch = patch_file(context);
    match adopted::was_adopted(context.facts) && !context.facts.claimed.contains(&patch.path) {
        true => patch.script(),
        false => String::new(),
    }
}

pub(super) fn patch_file(context: &Context) -> File {
    let folder = documents::patches_folder(context);
    File::new(
        format!("{folder}/kubeletconfiguration0boot+merge.yaml"),
        template::to_yaml(&[documents::kubelet_patch(context)]),
    )
}

fn enable(context: &Context) -> Result<Vec<Resource>> {
    let (member, stopped) = (
        context.facts.is_member(),
        !context.facts.unit("kubelet").active,
    );
    // A kubelet whose files are about to be mended may well exit until then.
    let mended_later = reconfigure::mends_kubelet(context);
    // Until kubeadm has written its configuration, the kubelet could only fail.
    let goal = if member && !mended_later {
        UnitGoal::Running
    } else {
        UnitGoal::Enabled
    };
    let mut resources = vec![Unit::new("kubelet", goal).into()];
    if mended_later && stopped {
        let body = "systemctl daemon-reload\nsystemctl start kubelet";
        let start = Script::new("systemctl start kubelet", body);
        resources.push(Action::new("start kubelet (it is not running)", start).into());
    }
    resources.extend(super::node::register_again(context));
    Ok(resources)
}
