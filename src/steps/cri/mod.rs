//! The container runtime: boot's containerd, boot's CRI-O, or the one that the host brings. Other
//! steps know it only as a [`Runtime`].

mod containerd;
mod crio;
mod crio_registries;
mod external;
mod moving;
mod proxy;
mod registries;

pub(crate) use self::crio::pause_image as crio_pause_image;
use super::download;
use crate::config::{self, RuntimeChoice};
use crate::engine::schedule::{Definition, Impact};
use crate::engine::{Action, Context, Problem, Resource, Traffic};
use crate::error::Result;
use crate::release::{Artifact, ReleaseFile};

pub(super) const STEPS: &[Definition] = &[
    Definition::new(
        "cri.install",
        "Installs the runtime and the CNI plugins; for an external runtime, only missing plugins",
        |context| Ok(of(context).install(context)),
    )
    .impact_if(Impact::Drain, super::upgrade::is_due)
    .required()
    .heavy()
    .opens(Traffic::OneAtATime),
    Definition::new(
        "cri.configure",
        "Writes the runtime's configuration, unit, proxy and registries",
        |context| of(context).configure(context),
    ),
    Definition::new(
        "cri.start",
        "Starts the runtime, or restarts it if its files changed or its CRI failed",
        |context| Ok(of(context).start(context)),
    )
    .required(),
];

const CONTAINERD_SOCKET: &str = "/run/containerd/containerd.sock";

/// The defaults are those of a runtime that boot leaves alone.
pub(super) trait Runtime {
    /// The socket's path.
    fn socket<'a>(&self, context: &Context<'a>) -> &'a str;

    fn problems(&self, context: &Context) -> Vec<Problem>;

    fn install(&self, context: &Context) -> Vec<Resource>;

    fn configure(&self, _context: &Context) -> Result<Vec<Resource>> {
        Ok(Vec::new())
    }

    fn start(&self, context: &Context) -> Vec<Resource>;

    /// Restarts a runtime that is up, but that a full disk has left useless.
    fn revive(&self, _context: &Context) -> Option<Action> {
        None
    }

    /// What `install` fetches for the runtime itself. A member is drained for a new one.
    fn releases(&self, _context: &Context) -> Vec<ReleaseFile> {
        Vec::new()
    }

    /// Whether a member has yet to move to this runtime from one of its own.
    fn replaces_the_hosts(&self, _context: &Context) -> bool {
        false
    }

    /// Programs that it needs from the distribution.
    fn helpers(&self, _context: &Context) -> &'static [&'static str] {
        &[]
    }

    /// `None` if boot does not know where the runtime keeps things.
    fn layout(&self, _context: &Context) -> Option<Layout> {
        None
    }

    fn puller(&self, _context: &Context) -> Puller {
        Puller::Unknown
    }

    /// Shell that defines what `supplied.sh` needs to load images and keep them.
    fn image_store(&self, context: &Context) -> String;

    /// Why the workstation may be unable to supply its images.
    fn import_problem(&self, _context: &Context) -> Option<Problem> {
        None
    }
}

pub(super) struct Layout {
    /// A folder of programs beside `/usr/local/bin`, and what runs from it.
    pub programs: (&'static str, &'static str),
    /// The folder of its images and its containers' files.
    pub root: String,
    /// How it stacks their layers, in containerd's words: `overlayfs`, `native` or another.
    pub snapshotter: String,
    /// The table of `cluster.toml` that sets `root`.
    pub table: &'static str,
    pub pause_image: String,
}

/// How images reach a host that pulls for itself.
pub(super) enum Puller {
    /// Shell that defines what `images.sh` needs to pull several at once.
    Direct(String),
    /// One at a time through the CRI, since only that has the logins.
    Kubeadm,
    /// Only a control plane's are worth pulling ahead of the kubelet.
    Unknown,
}

pub(super) fn of(context: &Context) -> &'static dyn Runtime {
    match (context.cluster.policy().runtime, context.config.runtime) {
        (RuntimeChoice::Crio, _) => &crio::Crio,
        (_, config::Runtime::Containerd) => &containerd::Containerd,
        (_, config::Runtime::External) => &external::External,
    }
}

/// In the `unix://` form.
pub fn socket(context: &Context) -> String {
    format!("unix://{}", of(context).socket(context))
}

/// Calico's pods write their own builds over some of the plugins, which is then no drift.
fn cni_plugins(context: &Context) -> Option<Resource> {
    let wanted = download(context, Artifact::CniPlugins, "/opt/cni/bin");
    let installed = context.facts.in_force.versions.get(wanted.artifact.name());
    let has_calico = context.cluster.policy().has_calico
        || context.facts.exists("/etc/cni/net.d/10-calico.conflist");
    let is_shared = has_calico && installed == Some(&wanted.version);
    (!is_shared).then(|| wanted.into())
}
