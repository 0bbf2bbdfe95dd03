//! The cluster's keys, on their way between the folder and the control planes.

use super::kubelet::RENEW_DAYS;
use crate::config::{KeyFolder, Lock};
use crate::engine::{BuiltinTask, Cluster, Context, Definition, File, Resource, Run, Session};
use crate::error::{Error, Result};
use crate::event::Change;
use crate::host::{PKI_FOLDER, Remote, Script, etcd, read_keyring, read_pki};
use crate::local;
use crate::pki::{Certificate, Keyring, Kubeconfig, SHARED, Store};

pub(super) const STEPS: &[Definition] = &[
    Definition::new(
        "pki.upload",
        "Gives a control plane the shared CAs and service-account keys",
        upload,
    ),
    Definition::new(
        DOWNLOAD,
        "Saves `pki/` and `admin.conf` in the cluster folder",
        download,
    ),
];

const DOWNLOAD: &str = "pki.download";

/// Such a step is no drift of the cluster, since any fresh clone of the folder has it.
pub(crate) fn changes_only_the_folder(step: &str) -> bool {
    step == DOWNLOAD
}

/// The keys that kubeadm needs on every control plane.
pub(super) fn shared_files(pki: &Store) -> Vec<File> {
    let names = SHARED.into_iter();
    let files = names.filter(|name| !name.starts_with("kubelet-ca"));
    let files = files.filter_map(|name| {
        let file = File::new(format!("{PKI_FOLDER}/{name}"), pki.get(name)?).secret();
        Some(file.mode(if name.ends_with(".crt") { 0o644 } else { 0o600 }))
    });
    files.collect()
}

fn upload(context: &Context) -> Result<Vec<Resource>> {
    let (pki, member) = (&context.view.pki, context.facts.is_member());
    if !member && !context.duties.founder && pki.get("sa.key").is_none() {
        return Ok(vec![Resource::Later(
            "upload the shared PKI (known after kubeadm.init)".to_owned(),
        )]);
    }
    // A member's own copy may be a renewed one.
    let files = shared_files(pki).into_iter().map(|file| File {
        keep_existing: member,
        ..file
    });
    Ok(files.map(Resource::from).collect())
}

fn download(context: &Context) -> Result<Vec<Resource>> {
    let view = context.view;
    if !context.duties.courier || context.config.kubeconfig.is_some() {
        return Ok(Vec::new());
    }
    let storage = &context.cluster.policy().keys;
    let mut changes = view.pki.due.folder.clone();
    let changes_key =
        (view.pki.due.encryption.as_ref()).is_some_and(|own| own.possible && !own.is_done());
    if !storage.unsaved && (context.duties.founder || changes_key) && changes.is_empty() {
        changes.push("save the cluster's keys in pki/".to_owned());
    }
    let is_old = |admin: &Certificate| admin.days_left(view.now) < RENEW_DAYS;
    let pinned = context
        .cluster
        .lock
        .cluster
        .as_ref()
        .and_then(|pin| pin.endpoint.as_ref());
    let moves = pinned.is_some_and(|pinned| *pinned != context.cluster.endpoint.to_string());
    let admin = storage.is_plain() && (moves || view.saved_admin.as_ref().is_none_or(is_old));
    changes.extend(admin.then(|| "save admin.conf".to_owned()));
    Ok(Vec::from_iter(
        (!changes.is_empty()).then(|| Resource::task(Download { changes, admin })),
    ))
}

struct Download {
    changes: Vec<String>,
    admin: bool,
}

impl BuiltinTask for Download {
    fn changes(&self) -> Vec<Change> {
        self.changes.iter().map(Change::new).collect()
    }

    async fn run(&self, session: &Session<'_>) -> Result<()> {
        let source = session.run.api.machine().await?.remote().await?;
        save_keys(session.run, &source, self.admin).await
    }
}

/// Brings the folder up to the keys that the control plane `source` has now.
pub(super) async fn save_keys(run: &Run, source: &Remote, with_admin: bool) -> Result<()> {
    let (folder, mut keys) = (&run.cluster.folder, read_pki(source).await?);
    keys.fill_from(&run.view().pki);
    // The lock goes first, since it is what lets a later run accept keys from either side of a rotation.
    if let Some(ca) = keys.ca() {
        Lock::edit(folder, |lock| {
            lock.pin_ca(&ca.key_sha256);
            Ok(())
        })?;
    }
    if let Some(keyring) = read_keyring(source).await? {
        keys.insert(Keyring::NAME, keyring.to_yaml().into());
    }
    let aside = folder
        .backups()
        .join(format!("replaced-{}", etcd::timestamp()));
    KeyFolder(folder).save(&keys, &aside).await?;
    run.update_view(|view| view.pki.due.folder.clear());
    if !with_admin || !folder.policy().keys.is_plain() {
        return Ok(());
    }
    let kubeconfig = fetch_admin_conf(&run.cluster, source).await?;
    let admin = kubeconfig.client_certificate();
    let admin =
        admin.ok_or_else(|| Error::failed("the control plane's admin.conf has no certificate"))?;
    local::write(&folder.admin_conf(), kubeconfig.to_yaml(), 0o600)?;
    run.update_view(|view| view.saved_admin = Some(admin));
    Ok(())
}

/// A control plane's `admin.conf`, made to work from the workstation.
pub async fn fetch_admin_conf(cluster: &Cluster, source: &Remote) -> Result<Kubeconfig> {
    let text = source
        .read(&Script::line("cat /etc/kubernetes/admin.conf"))
        .await?;
    let mut kubeconfig = Kubeconfig::parse(&text)?;
    let peer = source.connection.peer();
    let mut url = workstation_url(cluster, &peer.hostname).filter(|_| peer.direct);
    if url.is_none() && cluster.policy().has_balancer {
        // The workstation has no balancer, so the control plane's own address is the best left.
        let record = source.facts().await?.record;
        url =
            record.and_then(|own| Some(Cluster::api_url(&cluster.config, *own.addresses.first()?)));
    }
    if let Some(url) = url {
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
    let is_shared =
        config.vip.is_some() || config.endpoint.is_some() && !cluster.policy().has_balancer;
    if is_shared || forwarded || ssh_host == cluster.endpoint.host {
        return None;
    }
    Some(match address {
        Ok(address) => Cluster::api_url(config, address),
        Err(_) => format!("https://{ssh_host}:{}", Cluster::api_port(config)),
    })
}
