//! The programs and images that a cluster takes, as a pure function of its folder.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use wildmatch::WildMatch;

use super::Reference;
use crate::addons::Addon;
use crate::config::{Config, Runtime};
use crate::error::Result;
use crate::release::{self, Arch, Artifact, ReleaseFile, Versions};

const UPSTREAM: &str = "registry.k8s.io";
const CONTROL_PLANE: [&str; 4] = [
    "kube-apiserver",
    "kube-controller-manager",
    "kube-scheduler",
    "etcd",
];

/// The release of a runtime that is no [`Artifact`], for each architecture.
pub(crate) type RuntimeFile<'a> = &'a (dyn Fn(Arch) -> Option<ReleaseFile> + Sync);

#[derive(Clone, Copy)]
pub struct Needs<'a> {
    pub config: &'a Config,
    pub versions: &'a Versions,
    pub addons: &'a [Addon],
}

/// The tags that one kubeadm uses unless it is given others. They move between patches.
#[derive(Clone, Serialize, Deserialize)]
pub struct Tags {
    pub pause: String,
    pub etcd: String,
    pub coredns: String,
}

impl Tags {
    /// Right for the minor's newest patch that this boot knows.
    pub fn from_table(versions: &Versions) -> Self {
        let row = release::row(versions.kubernetes.minor);
        Self {
            pause: row.pause.to_owned(),
            etcd: row.etcd.to_owned(),
            coredns: row.coredns.to_owned(),
        }
    }
}

impl Needs<'_> {
    pub fn artifacts(&self) -> Vec<Artifact> {
        let own_runtime = self.config.runtime == Runtime::Containerd;
        let needed = |artifact: &Artifact| match artifact {
            Artifact::Kubeadm | Artifact::Kubelet | Artifact::CniPlugins => true,
            Artifact::Containerd | Artifact::Runc => own_runtime,
            Artifact::Kubectl => self.has_planes(),
            Artifact::Helm => self.has_planes() && self.addons.iter().any(Addon::needs_helm),
        };
        Artifact::ALL.into_iter().filter(needed).collect()
    }

    pub(super) fn files(&self, arch: Arch, runtime: RuntimeFile) -> Vec<ReleaseFile> {
        let file =
            |own: Artifact| own.file(self.versions.of(own), arch, &self.config.downloads.mirrors);
        self.artifacts()
            .into_iter()
            .map(file)
            .chain(runtime(arch))
            .collect()
    }

    fn has_planes(&self) -> bool {
        self.config.kubeconfig.is_none()
    }

    /// Those of every role.
    pub fn images(&self, tags: &Tags) -> Result<BTreeSet<Reference>> {
        self.images_for(self.has_planes(), &self.kubeadm_images(tags))
    }

    /// Those of one role, given kubeadm's list. An add-on's pod may land on any node.
    pub fn images_for(&self, plane: bool, of_kubeadm: &[String]) -> Result<BTreeSet<Reference>> {
        let mut images = BTreeSet::new();
        for name in of_kubeadm {
            let image: Reference = name.parse()?;
            let short = image.repository.rsplit('/').next().unwrap_or_default();
            let wanted = plane || !CONTROL_PLANE.contains(&short);
            images.extend(wanted.then_some(image));
        }
        let downloads = &self.config.downloads;
        let skipped = |name: &str| {
            let mut globs = downloads.skip_images.iter();
            globs.any(|glob| WildMatch::new(glob).matches(name))
        };
        let of_addons = (self.addons.iter())
            .map(|addon| (format!("the add-on {}", addon.name), addon.images()));
        let others = [
            ("downloads.images".to_owned(), downloads.images.clone()),
            ("[containerd.config]".to_owned(), self.sandbox()),
        ];
        for (origin, names) in of_addons.chain(others) {
            for name in names.iter().filter(|name| !skipped(name)) {
                let image = name.parse::<Reference>();
                images.insert(image.map_err(|e| e.within(format!("{origin} is not valid")))?);
            }
        }
        images.retain(|image| !skipped(&image.to_string()));
        Ok(images)
    }

    /// What `kubeadm config images list` prints for this configuration.
    pub fn kubeadm_images(&self, tags: &Tags) -> Vec<String> {
        let cluster = Value::Object(self.config.kubeadm.cluster.clone());
        let (repository, version) = (image_repository(self.config), &self.versions.kubernetes);
        let tagged = |name: &str| format!("{repository}/{name}:v{version}");
        let custom = |table: &Value, name: &str, tag: &str| {
            let repository = table["imageRepository"].as_str().unwrap_or(repository);
            let tag = table["imageTag"].as_str().unwrap_or(tag);
            match (repository, name) {
                (UPSTREAM, "coredns") => format!("{repository}/{name}/{name}:{tag}"),
                _ => format!("{repository}/{name}:{tag}"),
            }
        };
        let mut images: Vec<String> = CONTROL_PLANE[..3].iter().map(|n| tagged(n)).collect();
        images.push(format!("{repository}/pause:{}", tags.pause));
        if cluster["proxy"]["disabled"] != true {
            images.push(tagged("kube-proxy"));
        }
        if cluster["dns"]["disabled"] != true {
            images.push(custom(&cluster["dns"], "coredns", &tags.coredns));
        }
        if self.config.has_own_etcd() {
            images.push(custom(&cluster["etcd"]["local"], "etcd", &tags.etcd));
        }
        images
    }

    /// The runtime has its own idea of the pause image. An external one's is not known.
    fn sandbox(&self) -> Vec<String> {
        let settings = Value::Object(self.config.containerd.config.clone());
        let chosen = settings.pointer("/plugins/io.containerd.cri.v1.images/pinned_images/sandbox");
        let chosen = chosen.and_then(Value::as_str).map(str::to_owned);
        let image = chosen.unwrap_or_else(|| default_sandbox(self.config, self.versions));
        Vec::from_iter((self.config.runtime == Runtime::Containerd).then_some(image))
    }
}

pub fn image_repository(config: &Config) -> &str {
    let repository = config.kubeadm.cluster.get("imageRepository");
    repository.and_then(Value::as_str).unwrap_or(UPSTREAM)
}

pub fn default_sandbox(config: &Config, versions: &Versions) -> String {
    let pause = release::row(versions.kubernetes.minor).pause;
    format!("{}/pause:{pause}", image_repository(config))
}
