//! The container runtime: boot's own containerd, or the one that the host brings.

mod containerd;
mod external;
mod moving;
pub mod registries;

pub use containerd::{root, sandbox, snapshotter};

use crate::config::Runtime;
use crate::engine::{Context, Definition, Impact, Problem, Resource, Traffic};
use crate::error::Result;

pub(super) const STEPS: &[Definition] = &[
    Definition::new(
        "cri.install",
        "Installs containerd, runc and the CNI plugins; for an external runtime, only missing plugins",
        install,
    ).impact_if(Impact::Drain, super::upgrade::is_due).required().heavy().opens(Traffic::OneAtATime),
    Definition::new(
        "cri.configure",
        "Writes containerd's configuration, unit, proxy and registries",
        configure,
    ),
    Definition::new(
        "cri.start",
        "Starts the runtime, or restarts it if its files changed or its CRI failed",
        start,
    ).required(),
];

const CONTAINERD_SOCKET: &str = "/run/containerd/containerd.sock";

/// In the `unix://` form.
pub fn socket(context: &Context) -> String {
    match context.config.runtime {
        Runtime::Containerd => format!("unix://{CONTAINERD_SOCKET}"),
        Runtime::External => format!("unix://{}", external::socket(context)),
    }
}

/// Whether a member runs with a containerd of its own, and is to have boot's.
pub(super) fn is_moving(context: &Context) -> bool {
    let facts = context.facts;
    context.config.runtime == Runtime::Containerd && facts.is_member() && facts.has_own_runtime()
}

pub fn problems(context: &Context) -> Vec<Problem> {
    match context.config.runtime {
        Runtime::Containerd if is_moving(context) => moving::problems(context),
        Runtime::Containerd => containerd::problems(context.facts),
        Runtime::External => external::problems(context),
    }
}

fn install(context: &Context) -> Result<Vec<Resource>> {
    Ok(match context.config.runtime {
        Runtime::Containerd => containerd::install(context),
        Runtime::External => external::install(context),
    })
}

fn configure(context: &Context) -> Result<Vec<Resource>> {
    match context.config.runtime {
        Runtime::Containerd => containerd::configure(context),
        Runtime::External => Ok(Vec::new()),
    }
}

fn start(context: &Context) -> Result<Vec<Resource>> {
    Ok(match context.config.runtime {
        Runtime::Containerd => containerd::start(context),
        Runtime::External => external::start(context),
    })
}
