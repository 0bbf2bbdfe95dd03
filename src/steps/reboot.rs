//! Reboots a member, after its operating system's updates if they are asked for.
//!
//! Every host is first marked with its boot id, and keeps the mark until it is back in service. A
//! host whose mark names an earlier boot has been rebooted, and a run that finds a round of
//! reboots under way takes only the marked hosts. So a killed run reboots no host twice.
//! Marks lapse after a day, so that one host that cannot be drained holds up no later round.

use std::time::Duration;

use super::{packages, pending};
use crate::engine::{
    Action, BuiltinTask, Context, DRAINED, Definition, Impact, Problem, Resource, Session,
};
use crate::error::{Kind, Result};
use crate::event::Change;
use crate::host::{Facts, Script};
use crate::wait;

/// The flags of `boot node reboot`.
#[derive(Clone, Copy, Default)]
pub(crate) struct Choice {
    pub if_required: bool,
    pub update: bool,
}

pub(super) fn steps(choice: Choice) -> Vec<Definition> {
    type Declare = fn(&Context) -> Result<Vec<Resource>>;
    let (mark, reboot): (Declare, Declare) = match (choice.if_required, choice.update) {
        (false, _) => (|c| mark(c, false), |c| reboot(c, false)),
        (true, false) => (|c| mark(c, true), |c| reboot(c, true)),
        // Only the updates tell whether a reboot is required.
        (true, true) => (|c| mark(c, false), |c| reboot(c, is_updated(c))),
    };
    let (begin, unmark): (Declare, Declare) = match choice.if_required && !choice.update {
        true => (|c| begin(c, true), |c| unmark(c, true)),
        false => (|c| begin(c, false), |c| unmark(c, false)),
    };
    let update: Declare = if choice.update {
        update
    } else {
        |_| Ok(Vec::new())
    };
    vec![
        Definition::new(
            "reboot.mark",
            "Notes on each host that it is due a reboot",
            mark,
        )
        .required(),
        Definition::new(
            "reboot.begin",
            "Notes that every host is marked, so that a later run resumes",
            begin,
        )
        .required(),
        Definition::new(
            "os-update.install",
            "Installs the operating system's updates, with `--update`",
            update,
        )
        .impact(Impact::Reload),
        Definition::new(
            "node.reboot",
            "Reboots the host, and waits for its new boot id",
            reboot,
        )
        .impact(Impact::Drain)
        .required(),
        Definition::new(
            "reboot.unmark",
            "Removes the notes from a host that is back in service",
            unmark,
        )
        .required(),
    ]
}

/// Followed by `TIME-BOOT_ID`, as of when the host was marked.
const MARK: &str = "reboot-from-";
const MARK_SECONDS: i64 = 24 * 3600;
const BEGUN: &str = "reboot-begun";
const UPDATED: &str = "reboot-updated";
const LIMIT: Duration = Duration::from_secs(15 * 60);

/// The boot id in the host's mark, unless that has lapsed.
fn marked<'a>(context: &Context, facts: &'a Facts) -> Option<&'a str> {
    let (prefix, now) = (pending(MARK), context.view.now.unix_timestamp());
    facts.paths.iter().find_map(|path| {
        let (time, boot_id) = path.strip_prefix(&prefix)?.split_once('-')?;
        (now.saturating_sub(time.parse().ok()?) < MARK_SECONDS).then_some(boot_id)
    })
}

/// The other notes count only beside a mark.
fn has_note(context: &Context, facts: &Facts, note: &str) -> bool {
    facts.is_member() && facts.owes(note) && marked(context, facts).is_some()
}

fn is_updated(context: &Context) -> bool {
    has_note(context, context.facts, UPDATED)
}

/// False for a host that an unfinished round of reboots is done with, or never had.
fn is_in_round(context: &Context) -> bool {
    let resuming = (context.view.peers.iter()).any(|peer| has_note(context, &peer.facts, BEGUN));
    marked(context, context.facts).is_some() || !resuming
}

fn awaits_reboot(context: &Context) -> bool {
    let facts = context.facts;
    is_in_round(context) && marked(context, facts).is_none_or(|id| id == facts.boot_id)
}

fn remove_notes() -> String {
    format!("rm -f {}*", pending("reboot-"))
}

/// Shell that succeeds when the distribution asks for no reboot.
fn not_required() -> String {
    format!(
        "{}\n! boot_reboot_is_due",
        include_str!("../host/sh/reboot_due.sh")
    )
}

/// With `if_required`, a host that is not marked yet does this only if it needs a reboot.
fn note(context: &Context, summary: &str, command: String, if_required: bool) -> Resource {
    let mut action = Action::new(summary, Script::line(command));
    action.unless = (if_required && marked(context, context.facts).is_none()).then(not_required);
    action.into()
}

fn mark(context: &Context, if_required: bool) -> Result<Vec<Resource>> {
    let facts = context.facts;
    if marked(context, facts).is_some() {
        return Ok(Vec::new());
    }
    if !is_in_round(context) {
        let message =
            "an earlier run's reboots are unfinished, and this host is not among those left";
        return Ok(vec![
            Problem::warning(
                "RebootsUnderWay",
                message,
                "run the command again afterwards to reboot it",
            )
            .into(),
        ]);
    }
    if facts.owes(DRAINED) {
        let message = "an earlier run left it drained, in the middle of another change";
        return Ok(vec![
            Problem::error("Unfinished", message, "finish that with `boot apply`").into(),
        ]);
    }
    let (mark, now) = (pending(MARK), context.view.now.unix_timestamp());
    let command = format!(
        "{}; : | boot_write {mark}{now}-{} 600",
        remove_notes(),
        facts.boot_id
    );
    Ok(vec![note(
        context,
        "note that it is due a reboot",
        command,
        if_required,
    )])
}

fn begin(context: &Context, if_required: bool) -> Result<Vec<Resource>> {
    let command = format!(
        ": | boot_write {} 600; sync -d {}",
        pending(BEGUN),
        pending("")
    );
    let begin = || note(context, "note that the reboots begin", command, if_required);
    Ok(Vec::from_iter(
        (is_in_round(context) && !has_note(context, context.facts, BEGUN)).then(begin),
    ))
}

fn update(context: &Context) -> Result<Vec<Resource>> {
    if !awaits_reboot(context) || is_updated(context) {
        return Ok(Vec::new());
    }
    let done = format!("\n: | boot_write {} 600", pending(UPDATED));
    let script = packages::script(context, "boot_update_packages", &done)?;
    Ok(vec![
        Action::new("install the operating system's updates", script).into(),
    ])
}

fn reboot(context: &Context, if_required: bool) -> Result<Vec<Resource>> {
    let task = Reboot {
        if_required,
        await_packages: packages::script(context, "boot_await_packages", "").ok(),
    };
    Ok(Vec::from_iter(
        awaits_reboot(context).then(|| Resource::task(task)),
    ))
}

fn unmark(context: &Context, if_required: bool) -> Result<Vec<Resource>> {
    let command = format!("{}; sync -d {}", remove_notes(), pending(""));
    let unmark = || note(context, "note that it is done", command, if_required);
    Ok(Vec::from_iter(is_in_round(context).then(unmark)))
}

struct Reboot {
    if_required: bool,
    /// A package manager may ask for the reboot before it has finished.
    await_packages: Option<Script>,
}

impl BuiltinTask for Reboot {
    fn changes(&self) -> Vec<Change> {
        vec![Change::new("reboot, and wait for the host")]
    }

    fn unless(&self) -> Option<String> {
        self.if_required.then(not_required)
    }

    async fn run(&self, session: &Session<'_>) -> Result<()> {
        let before = &session.facts.boot_id;
        if let Some(script) = &self.await_packages {
            session.remote.run(script).await?;
        }
        // The timer lets this command end before sshd does.
        let reboot =
            "systemd-run --quiet --on-active=1 --timer-property=AccuracySec=100ms systemctl reboot";
        match session.remote.run(&Script::line(reboot)).await {
            Err(error) if error.kind != Kind::Link => return Err(error),
            _ => session.remote.report.activity("rebooting"),
        }
        // A host that is going down or coming up fails in many ways, and none of them is final.
        let probe = || async {
            Ok(match session.machine.look().await {
                Ok(now) => wait::unless(now.boot_id != *before, "it has not gone down"),
                Err(error) => wait::unless(false, &error.to_string()),
            })
        };
        let back = wait::until("the host to reboot", LIMIT, Duration::from_secs(2), probe);
        session.run.unless_stopped(back).await.map_err(|error| {
            error.or_hint("see the host's console; once it is up, run the same command again")
        })
    }
}
