//! The cluster's keys, on their way between the folder and the control planes.

use super::kubelet::RENEW_DAYS;
use crate::engine::{BuiltinTask, Cluster, Context, Definition, File, Resource, Session};
use crate::error::{Error, Result};
use crate::event::Change;
use crate::host::{PKI_FOLDER, Remote, Script};
use crate::local;
use crate::pki::{Kubeconfig, SHARED};

pub(super) const STEPS: &[Definition] = &[
    Definition::new(
        "pki.upload",
        "Gives a control plane the shared CAs and service-account keys",
        upload,
    ),
    Definition::new(
        "pki.download",
        "Saves `pki/` and `admin.conf` in the cluster folder",
        download,
    ),
];

fn kubeadm_files() -> impl Iterator<Item = &'static str> {
    SHARED
        .into_iter()
        .filter(|name| !name.starts_with("kubelet-ca"))
}

fn upload(context: &Context) -> Result<Vec<Resource>> {
    let (pki, member) = (&context.view.pki, context.facts.is_member());
    if !member && !context.duties.founder && pki.get("sa.key").is_none() {
        return Ok(vec![Resource::Later(
            "upload the shared PKI (known after kubeadm.init)".to_owned(),
        )]);
    }
    let files = kubeadm_files().filter_map(|name| {
        let file = File::new(format!("{PKI_FOLDER}/{name}"), pki.get(name)?).secret();
        let mode = if name.ends_with(".crt") { 0o644 } else { 0o600 };
        // A member's own copy may be a renewed one.
        Some(
            File {
                keep_existing: member,
                ..file.mode(mode)
            }
            .into(),
        )
    });
    Ok(files.collect())
}

fn download(context: &Context) -> Result<Vec<Resource>> {
    let view = context.view;
    if !context.duties.courier || context.config.kubeconfig.is_some() {
        return Ok(Vec::new());
    }
    let expected = |name: &&str| {
        view.pki.get(name).is_some()
            || context.duties.founder && kubeadm_files().any(|n| n == *name)
    };
    let missing = SHARED
        .into_iter()
        .filter(expected)
        .filter(|name| view.saved_pki.get(name).is_none());
    let task = Download {
        missing: missing.collect(),
        admin: view
            .saved_admin
            .as_ref()
            .is_none_or(|admin| admin.days_left(view.now) < RENEW_DAYS),
    };
    let needed = task.admin || !task.missing.is_empty();
    Ok(needed.then(|| Resource::task(task)).into_iter().collect())
}

struct Download {
    missing: Vec<&'static str>,
    admin: bool,
}

impl BuiltinTask for Download {
    fn changes(&self) -> Vec<Change> {
        let pki = (!self.missing.is_empty())
            .then(|| format!("save in pki/: {}", self.missing.join(", ")));
        let admin = self.admin.then(|| "save admin.conf".to_owned());
        pki.into_iter().chain(admin).map(Change::new).collect()
    }

    async fn run(&self, session: &Session<'_>) -> Result<()> {
        let (run, folder) = (session.run, &session.run.cluster.folder);
        let source = run.api.machine().await?.remote().await?;
        folder.ensure_gitignore()?;
        run.view().pki.save(&folder.pki())?;
        run.update_view(|view| view.saved_pki = view.pki.clone());
        if !self.admin {
            return Ok(());
        }
        let kubeconfig = fetch_admin_conf(&run.cluster, &source).await?;
        let admin = kubeconfig.client_certificate();
        let admin = admin
            .ok_or_else(|| Error::failed("the control plane's admin.conf has no certificate"))?;
        local::write(&folder.admin_conf(), kubeconfig.to_yaml(), 0o600)?;
        run.update_view(|view| view.saved_admin = Some(admin));
        Ok(())
    }
}

/// A control plane's `admin.conf`, made to work from the workstation.
pub async fn fetch_admin_conf(cluster: &Cluster, source: &Remote) -> Result<Kubeconfig> {
    let text = source
        .read(&Script::line("cat /etc/kubernetes/admin.conf"))
        .await?;
    let mut kubeconfig = Kubeconfig::parse(&text)?;
    let peer = source.connection.peer();
    if let Some(url) = workstation_url(cluster, &peer.hostname).filter(|_| peer.direct) {
        // Every API server's certificate has this name, whatever address leads to it.
        kubeconfig.set_server(&url, Some("kubernetes"));
    }
    Ok(kubeconfig)
}

/// Where the workstation should look for the API, if not at the endpoint. An endpoint that boot
/// chose is the host's own address, which on a cloud is not the one that SSH reached.
fn workstation_url(cluster: &Cluster, ssh_host: &str) -> Option<String> {
    let config = &cluster.config;
    let address = ssh_host.parse::<std::net::IpAddr>();
    let forwarded = ssh_host == "localhost" || address.as_ref().is_ok_and(|ip| ip.is_loopback());
    if config.vip.is_some()
        || config.endpoint.is_some()
        || forwarded
        || ssh_host == cluster.endpoint.host
    {
        return None;
    }
    Some(match address {
        Ok(address) => Cluster::api_url(config, address),
        Err(_) => format!("https://{ssh_host}:{}", Cluster::api_port(config)),
    })
}
