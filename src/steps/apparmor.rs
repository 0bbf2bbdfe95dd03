//! AppArmor. boot starts it, and changes none of its profiles.

use std::time::Duration;

use crate::engine::{Action, Context, Definition, Resource};
use crate::error::Result;
use crate::host::Script;

pub(super) const STEPS: &[Definition] = &[Definition::new(
    "apparmor.start",
    "Starts AppArmor where the kernel has it",
    apparmor,
)];

fn apparmor(context: &Context) -> Result<Vec<Resource>> {
    let unit = context.facts.unit("apparmor");
    if !context.facts.apparmor
        || (unit.active && unit.enabled)
        || super::adopted::is_as_found(context)
    {
        return Ok(Vec::new());
    }
    let summary = "enable and start apparmor";
    let script = Script::new(summary, call("apparmor_start")).detached(Duration::from_secs(600));
    let mut start = Action::new(summary, script);
    // Until the parser is installed, the lack of a unit means nothing.
    if context.facts.has("apparmor_parser") {
        start = start.unless(call("apparmor_is_settled"));
    }
    Ok(vec![start.into()])
}

fn call(function: &str) -> String {
    format!("{}\n{function}", include_str!("apparmor.sh"))
}
