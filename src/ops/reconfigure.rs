//! Refuses, before any host changes, settings that the running cluster cannot take.

use super::fleet::Fleet;
use crate::engine::{Context, Duties, Run};
use crate::error::Result;
use crate::steps::reconfigure::check_fixed;

pub fn check(run: &Run, fleet: &Fleet) -> Result<()> {
    let (cluster, view) = (&run.cluster, run.view());
    fleet.members().into_iter().try_for_each(|(plane, found)| {
        check_fixed(&Context {
            cluster,
            config: &cluster.config,
            view: &view,
            host: &plane.machine.host,
            node: &found.node,
            facts: &found.facts,
            duties: Duties::default(),
        })
    })
}
