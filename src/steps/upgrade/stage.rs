//! Fetches what an upgrade needs while the node still serves. It is also the first step of a resumed one.

use super::{STAGED, interrupted, is_due};
use crate::engine::{BuiltinTask, Context, Resource, Session};
use crate::error::Result;
use crate::event::Change;
use crate::host::Script;
use crate::release::{Artifact, ReleaseFile};
use crate::steps::{cri, download, images, kubernetes, kubespray};

pub fn declare(context: &Context) -> Result<Vec<Resource>> {
    let Some(record) = context.member().filter(|_| is_due(context)) else {
        return Ok(Vec::new());
    };
    let (cluster, mut files) = (context.cluster, cri::of(context).releases(context));
    for step in cri::STEPS.iter().chain(kubernetes::STEPS) {
        for resource in step.step.declare(context)? {
            if let Resource::Download(wanted) = resource
                && wanted.artifact != Artifact::Kubeadm
                && !files.contains(&cluster.file_of(&wanted))
            {
                files.push(cluster.file_of(&wanted));
            }
        }
    }
    files.retain(|file| context.facts.in_force.versions.get(file.name) != Some(&file.version));
    let new_kubernetes = record.kubernetes != cluster.versions.kubernetes;
    files.extend(
        new_kubernetes.then(|| cluster.file_of(&download(context, Artifact::Kubeadm, STAGED))),
    );
    let mut resources = interrupted::mend(context);
    resources.extend(files.into_iter().map(|file| Resource::task(Fetch(file))));
    if new_kubernetes || kubespray::moves_etcd(context) {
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

struct Fetch(ReleaseFile);

impl BuiltinTask for Fetch {
    fn changes(&self) -> Vec<Change> {
        let (name, version) = (self.0.name, &self.0.version);
        vec![Change::new(format!("fetch {name} {version}"))]
    }

    async fn run(&self, session: &Session<'_>) -> Result<()> {
        let cached = session.cache_file(&self.0).await?;
        if self.0.name != Artifact::Kubeadm.name() {
            return Ok(());
        }
        let copy = format!("boot_write {STAGED}/kubeadm 755 <{cached}");
        session.remote.run(&Script::line(copy)).await
    }
}
