//! The user's commands before and after kubeadm.

use std::time::Duration;

use super::pending;
use crate::engine::{Action, Context, Definition, Resource, user_shell};
use crate::error::Result;
use crate::host::Script;
use crate::local::sha256;

pub(super) const STEPS: &[Definition] = &[
    Definition::new(
        "hooks.pre-kubeadm",
        "Runs `hooks.pre_kubeadm` before each attempt to start or join",
        pre,
    ),
    Definition::new(
        "hooks.post-kubeadm",
        "Runs each of `hooks.post_kubeadm` until it has succeeded once",
        post,
    ),
];

const LIMIT: Duration = Duration::from_secs(1800);
pub const POST: &str = "post-kubeadm";

/// Lists the commands that have succeeded, until kubeadm starts or the host reboots.
const PRE_MARKER: &str = "/run/boot/pre-kubeadm";

fn pre(context: &Context) -> Result<Vec<Resource>> {
    if context.facts.is_member() {
        return Ok(Vec::new());
    }
    let commands = with_ids(&context.config.hooks.pre_kubeadm);
    let actions = commands.map(|(command, id)| {
        hook(context, command, &format!("echo {id} >>{PRE_MARKER}"))
            .unless(format!("grep -qsx {id} {PRE_MARKER}"))
    });
    Ok(actions.map(Resource::from).collect())
}

/// A command that is listed twice has two ids.
fn with_ids(commands: &[String]) -> impl Iterator<Item = (&String, String)> {
    commands.iter().enumerate().map(|(index, command)| {
        let repeats = commands[..index].iter().filter(|other| *other == command);
        (command, format!("{}-{}", sha256(command), repeats.count()))
    })
}

/// The marker that the join left lists the commands that have succeeded since.
fn post(context: &Context) -> Result<Vec<Resource>> {
    let member = context.facts.is_member();
    if member && !context.facts.owes(POST) {
        return Ok(Vec::new());
    }
    let (marker, commands) = (pending(POST), &context.config.hooks.post_kubeadm);
    let mut resources: Vec<Resource> = Vec::new();
    for (command, id) in with_ids(commands) {
        let action = hook(context, command, &format!("echo {id} >>{marker}"));
        resources.push(
            if member {
                action.unless(format!("grep -qx {id} {marker}"))
            } else {
                action
            }
            .into(),
        );
    }
    if member || !commands.is_empty() {
        resources.push(
            Action::new(
                "note that these are done",
                Script::line(format!("rm -f {marker}")),
            )
            .into(),
        );
    }
    Ok(resources)
}

fn hook(context: &Context, command: &str, then: &str) -> Action {
    let body = format!("{}\n{then}", user_shell(context, command));
    let script = Script::new(command.trim(), body).detached(LIMIT);
    Action::new(format!("run `{}`", command.trim()), script)
        .hint("mend the command under [hooks] or its cause, then run the same command again")
}
