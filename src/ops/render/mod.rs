//! `boot render`: the steps' own declarations for bare hosts, written out for a reviewer.

mod output;
mod stand_in;

use std::collections::BTreeMap;

use serde_json::json;

pub use self::output::write;
use self::stand_in::StandIn;
use super::resolve;
use crate::config::{Config, Folder, Role, user_steps};
use crate::engine::{Context, Declared, Duties, Filter, Playbook, Resource};
use crate::error::Result;
use crate::host::{Observed, Secrets};
use crate::release;
use crate::steps::Playbooks;
use crate::steps::kubeadm::objects::{self, ControlPlane};
use crate::steps::kubeadm::{documents, v1beta3};
use crate::template::to_yaml;

/// By their paths in the output.
pub type Files = BTreeMap<String, Vec<u8>>;

const HIDDEN: &str = "(secret: not rendered)\n";

/// It depends only on what the folder commits: not on `pki/`, the environment or the time.
pub async fn files(folder: &Folder, config: &Config) -> Result<Files> {
    let playbooks = Playbooks::load(&user_steps::load(folder)?)?;
    let mut cluster = resolve::offline(folder, &stand_in::config(config))?;
    let config = cluster.config.clone();
    if config.kubernetes.minor >= release::OLDEST_ON_HOSTS {
        release::check_support(
            config.kubernetes,
            config.allow_untested_version,
            time::Date::MIN,
        )?;
    }
    let hosts = stand_in::hosts(&config)?;
    let shared_notes = stand_in::complete(&mut cluster, &hosts);
    resolve::load_addons(&mut cluster, None)?;
    let secrets = Secrets::default();
    resolve::fetch_sources(&mut cluster, false, None, &secrets).await?;
    let view = stand_in::view()?;

    let mut files = Files::new();
    let founder = hosts
        .iter()
        .position(|own| own.host.role == Role::ControlPlane);
    for (index, own) in hosts.iter().enumerate() {
        let (founder, lead) = (founder == Some(index), founder.unwrap_or(0) == index);
        let context = Context {
            cluster: &cluster,
            config: &config,
            view: &view,
            host: &own.host,
            node: &own.node,
            facts: &own.facts,
            duties: Duties {
                founder,
                lead,
                courier: lead,
            },
        };
        let playbook = match own.host.role {
            Role::ControlPlane if founder => &playbooks.bootstrap,
            Role::ControlPlane => &playbooks.join_control_plane,
            Role::Worker => &playbooks.join_worker,
        };
        for (path, bytes) in host_files(&context, own, playbook, &shared_notes)? {
            files.insert(format!("hosts/{}/{path}", own.host.label()), bytes);
        }
        if lead {
            files.extend(cluster_files(&context, &shared_notes)?);
        }
    }
    for addon in &cluster.addons {
        for (path, bytes) in addon.render_files() {
            files.insert(format!("addons/{}/{path}", addon.name), bytes);
        }
    }
    for bytes in files.values_mut() {
        if let Ok(text) = str::from_utf8(bytes) {
            *bytes = secrets.mask(text).into();
        }
    }
    Ok(files)
}

fn host_files(
    context: &Context,
    own: &StandIn,
    playbook: &Playbook,
    shared_notes: &[String],
) -> Result<Files> {
    let mut notes = [&own.notes[..], shared_notes].concat();
    let declared = Declared::new(&playbook.stages, context, &Filter::default())?;
    let plan = declared.plan(&Observed::default(), &context.cluster.lock);
    let mut files = Files::new();
    let mut steps = header(&[&notes[..], &[stand_in::SYSTEM.to_owned()]].concat());
    let mut listing = String::new();
    for step in &plan.steps {
        steps += &format!("\n{}\n", step.step);
        for change in &step.changes {
            steps += &format!("  {}\n", change.summary.replace('\n', "\n    "));
        }
        for resource in &step.resources {
            if let Resource::File(file) = resource {
                listing += &format!("{:04o} {} {}\n", file.mode, file.owner, file.path);
                let bytes = if file.secret {
                    HIDDEN.as_bytes()
                } else {
                    &file.bytes
                };
                files.insert(format!("files{}", file.path), bytes.to_vec());
            }
        }
    }
    files.insert("steps.txt".to_owned(), steps.into());
    files.insert("files.txt".to_owned(), listing.into());

    let mut documents = documents::all(context);
    if !context.duties.founder {
        // A join is given only its own document, and reads the others from the cluster.
        documents.truncate(1);
        let pin = context.cluster.lock.cluster.as_ref();
        let ca = pin
            .and_then(|pin| pin.ca_sha256.clone())
            .unwrap_or_else(|| {
                notes.push("sha256:000... stands for the CA's hash".to_owned());
                "0".repeat(64)
            });
        notes.push(format!(
            "{} stands for the run's join token",
            stand_in::TOKEN
        ));
        let discovery = &mut documents[0]["discovery"]["bootstrapToken"];
        discovery["token"] = json!(stand_in::TOKEN);
        discovery["caCertHashes"] = json!([format!("sha256:{ca}")]);
    }
    let documents = documents.into_iter();
    let documents = documents.map(|one| v1beta3::where_needed(one, context.cluster.minor()));
    let text = header(&notes) + &to_yaml(&documents.collect::<Result<Vec<_>>>()?);
    files.insert("kubeadm.yaml".to_owned(), text.into());
    Ok(files)
}

fn cluster_files(context: &Context, shared_notes: &[String]) -> Result<Files> {
    let plane = ControlPlane {
        version: &context.cluster.versions.kubernetes,
        ca: b"PLACEHOLDER",
        dns_address: context.config.network.dns_address().to_string(),
    };
    let endpoint = context.cluster.endpoint.to_string();
    let file = |(name, text): (&str, String)| {
        let mut notes = Vec::new();
        if text.contains(&endpoint) {
            notes.extend_from_slice(shared_notes);
        }
        if text.contains("certificate-authority-data") {
            notes.push("certificate-authority-data stands for the cluster's CA".to_owned());
        }
        (format!("cluster/{name}"), (header(&notes) + &text).into())
    };
    Ok(objects::files(context, &plane)?
        .into_iter()
        .map(file)
        .collect())
}

fn header(notes: &[String]) -> String {
    let lines = notes.iter().map(|note| format!("# PLACEHOLDER: {note}\n"));
    lines.collect()
}
