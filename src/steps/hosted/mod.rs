//! What a worker needs from a control plane that boot cannot log in to.

mod approve;
mod prepare;
mod request;

pub use request::pending_requests;

use crate::engine::Definition;

pub(super) const STEPS: &[Definition] = &[
    Definition::new(
        "hosted.prepare",
        "Creates the objects that a join needs and a hosted control plane lacks",
        prepare::declare,
    ),
    Definition::new(
        "hosted.approve",
        "Approves this kubelet's request to a hosted control plane for a serving certificate",
        approve::declare,
    ),
];
