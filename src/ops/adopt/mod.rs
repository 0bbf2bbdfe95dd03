//! `boot cluster adopt`: reads a running kubeadm cluster, and writes its folder and boot's records.
//!
//! `survey` visits the nodes, `settings` and `hosts` read what they run with, and `text` turns that
//! into `cluster.toml`. Nothing is written until all of it has been read without an obstacle.

mod difference;
mod hand_edits;
mod hosts;
mod kubespray;
mod report;
mod settings;
mod survey;
mod text;

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::json;
use time::OffsetDateTime;

use self::report::Report;
use self::settings::Settings;
use self::survey::{Member, Survey};
use super::procedure::Procedure;
use super::{Env, resolve};
use crate::config::{ClusterPin, Config, Folder, Host, Lock, Runtime, edit};
use crate::engine::{Act, Cluster, Context, Duties, Filter, Machine, Node, UserFile, View};
use crate::error::{Cause, Error, Result};
use crate::event::Change;
use crate::host::read_pki;
use crate::kube::text as text_at;
use crate::local::{self, MIB};
use crate::pki::Store;
use crate::release::check_support;
use crate::steps::{adopted, fetch_admin_conf, playbooks};

/// A cluster that has been read in full.
struct Adoption {
    survey: Survey,
    settings: Settings,
    /// The text of its `cluster.toml`, and what that says.
    text: String,
    cluster: Cluster,
    pki: Store,
}

/// `targets` are a control plane, and any nodes that their name and addresses do not lead to.
pub(crate) async fn adopt(env: &Env, targets: &[Host], dry_run: bool) -> Result<()> {
    let folder = &env.folder;
    let earlier = local::read_text(&folder.cluster_toml(), 16 * MIB)?.unwrap_or_default();
    let before = Config::parse(&earlier, folder)?;
    let adoption = env
        .unless_interrupted(read(env, &before, &earlier, targets))
        .await?;
    let (config, access) = (&adoption.cluster.config, env.access(&before, dry_run));
    let machines: Vec<_> = config
        .hosts
        .iter()
        .map(|host| Machine::new(host, &access))
        .collect();
    let procedure = Procedure {
        env,
        config,
        playbook: playbooks::adopt()?,
        filter: &Filter::default(),
        dry_run,
        hosts: config.hosts.iter().map(Host::label).collect(),
        question: String::new(),
    };
    let plan = async |_| adoption.acts(folder, &before, &earlier, &machines);
    let ended = procedure.run(plan).await;
    futures::future::join_all(machines.iter().map(|machine| machine.close())).await;
    ended
}

async fn read(env: &Env, before: &Config, earlier: &str, targets: &[Host]) -> Result<Adoption> {
    let (folder, mut report) = (&env.folder, Report::default());
    // A host that the folder lists is reached as it says there.
    let mut named: Vec<Host> = targets.iter().map(|given| before.reach(given)).collect();
    let others = before
        .hosts
        .iter()
        .filter(|host| named.iter().all(|own| own.target != host.target));
    named.extend(Vec::from_iter(others.cloned()));
    let survey = survey::survey(&env.access(before, true), &named, &mut report).await?;
    let settings = settings::read(&survey, &mut report).await;
    let mut settings = report
        .take("the cluster", settings)
        .ok_or_else(|| report.refusal())?;
    hosts::judge(&survey.members, &settings, &mut report);
    let mut pki = read_pki(&survey.members[0].visit.remote).await?;
    let etcd_ca = settings.kubespray.iter().flat_map(|own| &own.etcd_ca);
    etcd_ca.for_each(|ca| pki.fill_from(ca));
    let id = identify(folder, before, &survey.members, &pki, &mut report)?;
    drop_default_dns(&mut settings);

    let earlier: toml::Table = earlier.parse().or_usage("cannot read cluster.toml")?;
    let text = text::cluster_toml(folder, &survey.members, &settings, &earlier)?;
    let config = report.take("its settings", Config::parse(&text, folder));
    let config = config.ok_or_else(|| report.refusal())?;
    let today = OffsetDateTime::now_utc().date();
    let support = report.take(
        "its version",
        check_support(config.kubernetes, false, today),
    );
    report.notes.extend(support.flatten());
    report.check()?;

    let mut cluster = resolve::offline(folder, &config)?;
    cluster.id = id.unwrap_or(cluster.id);
    cluster.endpoint = text::endpoint(&survey.members, &settings)?;
    let files = config.files.iter().zip(settings.all_files());
    cluster.files = Vec::from_iter(files.map(|(entry, (_, found, _))| UserFile {
        entry: entry.clone(),
        bytes: found.bytes.clone().into(),
    }));
    if before.hosts.is_empty() {
        standing_notes(&settings, &mut report);
        report.notes.into_iter().for_each(|note| env.notice(note));
    }
    Ok(Adoption {
        survey,
        settings,
        text,
        cluster,
        pki,
    })
}

/// The id that the folder has for this cluster. Refuses a folder or a node that is another's.
fn identify(
    folder: &Folder,
    before: &Config,
    members: &[Member],
    pki: &Store,
    report: &mut Report,
) -> Result<Option<String>> {
    let (pin, ca) = (
        Lock::load(folder)?.cluster,
        pki.ca().map(|ca| ca.key_sha256),
    );
    let saved = Store::load(&folder.pki())?.ca().map(|ca| ca.key_sha256);
    let is_anothers = match &pin {
        Some(pin) => pin.ca_sha256 != ca,
        None => !before.hosts.is_empty() || saved.is_some() && saved != ca,
    };
    if is_anothers {
        let root = folder.root().display();
        return Err(Error::usage(format!(
            "{root} lists hosts or holds keys, and is not this cluster's folder"
        ))
        .with_hint("name a new folder: `boot cluster adopt DIR --target HOST`"));
    }
    let id = pin.map(|pin| pin.id);
    for member in members {
        let (name, facts) = (member.name(), &member.visit.facts);
        if facts
            .record
            .as_ref()
            .is_some_and(|own| Some(&own.cluster_id) != id.as_ref())
        {
            report.refuse(format!(
                "{name}: boot manages it already; use that cluster folder"
            ));
        }
        if facts.ca.as_ref().map(|own| &own.key_sha256) != ca.as_ref() {
            report.refuse(format!(
                "{name}: its /etc/kubernetes/pki/ca.crt is not the cluster's CA"
            ));
        }
    }
    Ok(id)
}

/// kubeadm gives DNS the tenth address of the services' subnet, so that needs no setting.
fn drop_default_dns(settings: &mut Settings) {
    let services = text_at(&settings.cluster, "/networking/serviceSubnet")
        .split(',')
        .next();
    let services = services.and_then(|net| net.parse::<ipnet::IpNet>().ok());
    let tenth = services.and_then(|net| net.hosts().nth(if net.addr().is_ipv4() { 9 } else { 10 }));
    if settings.kubelet["clusterDNS"] == json!([tenth]) {
        settings.kubelet_table.remove("clusterDNS");
    }
}

/// What is not yet as boot would build it, each with the key that changes that.
fn standing_notes(settings: &Settings, report: &mut Report) {
    if settings
        .kubespray
        .as_ref()
        .is_none_or(|own| own.containerd.is_none())
    {
        report.note("the nodes keep their own container runtime; runtime = \"containerd\" moves them to boot's");
    }
    report.note("the API server does not verify the kubelets; kubelet_ca = true has it do so");
    report.note("the pod network and the add-ons stay yours, since cni = \"none\"");
    if settings.cluster["etcd"]["external"].is_object() {
        report.note(
            "etcd is external: boot takes snapshots of it, and neither changes nor restores it",
        );
    }
    if settings
        .files
        .iter()
        .any(|(path, file)| text::place(path, file).1)
    {
        report.note("pki/files/ holds files of the control planes that may be secret; git ignores it, so pass it on yourself");
    }
}

impl Adoption {
    fn acts<'a>(
        &'a self,
        folder: &'a Folder,
        before: &Config,
        earlier: &'a str,
        machines: &[Arc<Machine>],
    ) -> Result<Vec<Act<'a>>> {
        let members = &self.survey.members;
        let nodes = members
            .iter()
            .map(|own| (own.name().to_owned(), own.node.clone()));
        let view = View {
            now: OffsetDateTime::now_utc(),
            pki: self.pki.clone(),
            saved_pki: Store::default(),
            saved_admin: None,
            nodes: Some(Arc::new(BTreeMap::from_iter(nodes))),
            addons: None,
            peers: Vec::new(),
            hosted: None,
        };
        let (mut acts, mut unlisted) = (Vec::new(), Vec::new());
        let is_new = |member: &Member| member.visit.facts.record.is_none();
        for (at, (member, machine)) in members.iter().zip(machines).enumerate() {
            if !is_new(member) {
                continue;
            }
            let host = &machine.host;
            let config = Config {
                runtime: Runtime::External,
                cri_socket: member.visit.layout.cri_socket(),
                ..self.cluster.config.clone()
            };
            let context = Context {
                cluster: &self.cluster,
                config: &config,
                view: &view,
                host,
                node: &Node::choose(&config, host, &member.visit.facts, None)?,
                facts: &member.visit.facts,
                duties: Duties::default(),
            };
            if at == 0 && self.settings.unpublished {
                acts.push(adopted::publish(&context, machine));
            }
            acts.extend(adopted::claim_labels(&context, self.survey.kube.clone())?);
            let version = hosts::version(member, &self.settings.version);
            let found = self
                .settings
                .kubespray
                .as_ref()
                .map(|own| own.as_found(member));
            acts.push(adopted::record(&context, machine, version, found)?);
            unlisted.extend(before.find(host).is_none().then(|| host.clone()));
        }
        if !unlisted.is_empty() {
            acts.insert(
                0,
                self.write(folder, earlier, before.hosts.is_empty(), unlisted),
            );
        }
        Ok(acts)
    }

    /// `cluster.toml` is written last, so a folder that lists hosts is whole.
    fn write<'a>(
        &'a self,
        folder: &'a Folder,
        earlier: &'a str,
        first: bool,
        unlisted: Vec<Host>,
    ) -> Act<'a> {
        let labels = Vec::from_iter(unlisted.iter().map(Host::label)).join(", ");
        let work = async move {
            if !first {
                return unlisted
                    .iter()
                    .try_for_each(|host| edit::add_host(folder, host));
            }
            let first = &self.survey.members[0].visit;
            let mut admin = fetch_admin_conf(&self.cluster, &first.remote).await?;
            let is_local = self
                .settings
                .kubespray
                .as_ref()
                .is_some_and(|own| own.has_balancer);
            if let Some(address) = first.layout.api_address().filter(|_| is_local) {
                // It names the control plane's loopback, where the workstation finds nothing.
                admin.set_server(&format!("https://{address}"), Some("kubernetes"));
            }
            folder.ensure_gitignore()?;
            self.pki.save(&folder.pki())?;
            local::write(&folder.admin_conf(), admin.to_yaml(), 0o600)?;
            for (path, file, _) in self.settings.all_files() {
                let (place, secret) = text::place(path, file);
                let place = folder.root().join(place);
                let made = std::fs::create_dir_all(local::folder_of(&place));
                made.or_failed(format!("cannot make a folder for {}", place.display()))?;
                local::write(&place, &file.bytes, if secret { 0o600 } else { 0o644 })?;
            }
            Lock::edit(folder, |lock| {
                lock.versions = Some(self.cluster.versions.clone());
                lock.cluster = Some(ClusterPin {
                    id: self.cluster.id.clone(),
                    ca_sha256: self.pki.ca().map(|ca| ca.key_sha256),
                    endpoint: Some(self.cluster.endpoint.to_string()),
                });
                Ok(())
            })?;
            if !earlier.is_empty() {
                local::write(&folder.root().join("cluster.toml.orig"), earlier, 0o600)?;
            }
            local::write(&folder.cluster_toml(), &self.text, 0o644)
        };
        let mut act = Act::new(
            &adopted::WRITE,
            Act::FOLDER,
            format!("list {labels} in cluster.toml"),
            work,
        );
        if first {
            act.changes[0] = Change::new("write cluster.toml").with_diff("", &self.text);
            act = act.and("save pki/, admin.conf and boot.lock");
        }
        act
    }
}
