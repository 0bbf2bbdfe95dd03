//! Fetches what an upgrade needs while the node still serves.

use super::{STAGED, is_due};
use crate::engine::{BuiltinTask, Context, Download, Resource, Session};
use crate::error::Result;
use crate::event::Change;
use crate::host::Script;
use crate::release::Artifact;
use crate::steps::{cri, download, images, kubernetes};

pub fn declare(context: &Context) -> Result<Vec<Resource>> {
    let Some(record) = context.member().filter(|_| is_due(context)) else {
        return Ok(Vec::new());
    };
    let mut downloads = Vec::new();
    for step in cri::STEPS.iter().chain(kubernetes::STEPS) {
        for resource in step.step.declare(context)? {
            let installed = &context.facts.in_force.versions;
            if let Resource::Download(wanted) = resource
                && wanted.artifact != Artifact::Kubeadm
                && installed.get(wanted.artifact.name()) != Some(&wanted.version)
            {
                downloads.push(wanted);
            }
        }
    }
    let new_kubernetes = record.kubernetes != context.cluster.versions.kubernetes;
    downloads.extend(new_kubernetes.then(|| download(context, Artifact::Kubeadm, STAGED)));
    let mut resources: Vec<Resource> = (downloads.into_iter())
        .map(|download| Resource::task(Fetch(download)))
        .collect();
    if new_kubernetes {
        for mut resource in images::for_version(context)? {
            if let Resource::Action(action) = &mut resource {
                action.summary = "pull the new images".to_owned();
                action.script.body = format!("PATH={STAGED}:$PATH\n{}", action.script.body);
            }
            resources.push(resource);
        }
    }
    Ok(resources)
}

struct Fetch(Download);

impl BuiltinTask for Fetch {
    fn changes(&self) -> Vec<Change> {
        let (name, version) = (self.0.artifact.name(), &self.0.version);
        vec![Change::new(format!("fetch {name} {version}"))]
    }

    async fn run(&self, session: &Session<'_>) -> Result<()> {
        let cached = session.cache(&self.0).await?;
        if self.0.artifact != Artifact::Kubeadm {
            return Ok(());
        }
        let copy = format!("boot_write {STAGED}/kubeadm 755 <{cached}");
        session.remote.run(&Script::line(copy)).await
    }
}
