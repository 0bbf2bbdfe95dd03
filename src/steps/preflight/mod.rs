//! Reasons not to touch a host. Each has a name for `--ignore-preflight-errors`; where kubeadm
//! makes the same check, the name is kubeadm's.

mod identity;

use crate::engine::{Context, Resource, Step};
use crate::error::Result;

pub const STEPS: &[Step] = &[Step::new(
    "preflight.check",
    "Finds every reason why the host cannot be a node, before any change",
    check,
)];

fn check(context: &Context) -> Result<Vec<Resource>> {
    Ok(identity::problems(context)
        .into_iter()
        .chain(super::cri::problems(context))
        .map(Resource::from)
        .collect())
}
