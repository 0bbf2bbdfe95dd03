//! Turns swap off, now and after a reboot.

use std::time::Duration;

use crate::config::Swap;
use crate::engine::{Action, Context, Definition, Resource};
use crate::error::Result;
use crate::host::Script;
use crate::shell::quote;

pub(super) const STEPS: &[Definition] = &[Definition::new(
    "swap.configure",
    "Turns swap off, now and at each boot, unless it is allowed",
    configure,
)];

/// Whatever was swapped out must be read back in.
const LIMIT: Duration = Duration::from_secs(15 * 60);

fn configure(context: &Context) -> Result<Vec<Resource>> {
    let (active, sources) = (&context.facts.swaps, &context.facts.swap_sources);
    if context.config.swap == Swap::Allow || (active.is_empty() && sources.is_empty()) {
        return Ok(Vec::new());
    }
    let mut body = format!("{}\nboot_swap_begin\n", include_str!("swap.sh"));
    let mut changes = Vec::new();
    for source in sources {
        match source.split_once(' ').unwrap_or_default() {
            ("fstab", device) => changes.push(format!("comment out {device} in /etc/fstab")),
            ("unit", name) => {
                changes.push(format!("disable {name}"));
                body += &format!("boot_swap_disable {}\n", quote(name));
            }
            _ => {}
        }
    }
    changes.push("mask swap.target".to_owned());
    if !active.is_empty() {
        changes.push(format!("stop swapping to {}", active.join(" and ")));
    }
    let script = Script::new("turn swap off", body + "boot_swap_off");
    Ok(vec![
        Action::new(changes.join(", "), script.detached(LIMIT)).into(),
    ])
}
