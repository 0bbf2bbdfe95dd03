//! The distribution's own automatic updates. kured, an add-on, does the reboots.

use std::time::Duration;

use super::{files, upgrade};
use crate::engine::{Action, Context, Definition, File, Resource, Unit, UnitGoal};
use crate::error::Result;
use crate::host::{Script, Updates};

pub(super) const STEPS: &[Definition] = &[
    Definition::new(
        "os-update.enable",
        "Turns on the distribution's update timer, if `os_updates` asks for it",
        enable,
    ),
    Definition::new(
        "os-update.pause",
        "Lets an operating-system update finish before an upgrade; no other starts during the run",
        pause,
    ),
];

/// The lock ends with its run, so updates resume even after boot is killed.
const AWAIT_LOCK: &str = "# Written by boot: an update waits while a run of boot holds this host.
[Service]
ExecStartPre=/bin/sh -c '[ ! -e /run/boot/lock ] || exec flock /run/boot/lock true'
";
const UNDO: &str = "/var/lib/boot/undo/os-updates.sh";
const UPDATE_WAIT: Duration = Duration::from_secs(30 * 60);

fn enable(context: &Context) -> Result<Vec<Resource>> {
    let Some(updates) = Updates::of(context.facts) else {
        return Ok(Vec::new());
    };
    let timer = format!("{}.timer", updates.unit);
    let drop_in = format!("/etc/systemd/system/{}.service.d/boot.conf", updates.unit);
    let settings = (updates.settings).filter(|(path, _)| !files::provides(context, path));
    let mut files = Vec::from_iter(settings.map(|(path, text)| File {
        // A release that the administrator has chosen stays.
        keep_existing: path == Updates::RELEASE,
        ..File::new(path, text)
    }));
    files.push(File::new(drop_in, AWAIT_LOCK).restarts(&timer));
    if !context.config.os_updates {
        return Ok(disable(context, files));
    }
    let mut resources: Vec<Resource> = files.into_iter().map(Resource::from).collect();
    for unit in updates.also.iter().chain([&updates.unit]) {
        let timer = format!("{unit}.timer");
        let note = format!("boot_undo os-updates 'systemctl disable --now {timer}'");
        let note = Action::new(format!("note that {timer} was off"), Script::line(note));
        let was_on = format!("systemctl is-enabled --quiet {timer}");
        resources.push(note.unless(was_on).into());
        resources.push(Unit::new(timer, UnitGoal::Running).into());
    }
    Ok(resources)
}

/// Takes back only what boot did, so a host that had updates before keeps them.
fn disable(context: &Context, mut files: Vec<File>) -> Vec<Resource> {
    // The user's own `[[files]]` may name the distribution's settings, but not boot's drop-in.
    let claimed = |file: &File| context.facts.claimed.contains(&file.path);
    if !files.last().is_some_and(claimed) {
        return Vec::new();
    }
    files.retain(claimed);
    let summary = "turn off the update timers that boot turned on";
    let undo = Script::new(summary, format!("sh -e {UNDO}\nrm {UNDO}"));
    let undo = Action::new(summary, undo).unless(format!("[ ! -e {UNDO} ]"));
    let absent = files.into_iter().map(|file| Resource::Absent {
        path: file.path,
        restart: Vec::new(),
    });
    [undo.into()].into_iter().chain(absent).collect()
}

fn pause(context: &Context) -> Result<Vec<Resource>> {
    let due = context.config.os_updates && upgrade::is_due(context);
    let Some(Updates { unit, .. }) = Updates::of(context.facts).filter(|_| due) else {
        return Ok(Vec::new());
    };
    let (functions, seconds) = (include_str!("os_updates.sh"), UPDATE_WAIT.as_secs());
    let body = format!("{functions}\nboot_await_update {unit} {seconds}");
    let summary = "hold back updates and reboots until this run ends";
    let script = Script::new(summary, body).within(UPDATE_WAIT + Duration::from_secs(60));
    Ok(vec![Action::new(summary, script).into()])
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::steps::fixture::Fixture;

    /// Whether `os-update.enable` keeps an existing choice of release, if it writes one at all.
    fn release_file(id: &str, more: &str) -> Option<bool> {
        let mut host = Fixture::worker(&format!("os_updates = true\n{more}"));
        host.facts.os.ids = vec![id.to_owned()];
        host.facts.programs = ["dnf".to_owned()].into();
        let resources = enable(&host.context()).unwrap();
        resources.into_iter().find_map(|resource| match resource {
            Resource::File(file) if file.path == Updates::RELEASE => Some(file.keep_existing),
            _ => None,
        })
    }

    #[test]
    fn amazon_linux_follows_its_latest_release_unless_one_is_chosen() {
        assert_eq!(release_file("amzn", ""), Some(true));
        assert_eq!(release_file("rhel", ""), None);
        let own = "[[files]]\npath = '/etc/dnf/vars/releasever'\ncontent = '2023.6.20241031'";
        assert_eq!(release_file("amzn", own), None);
    }
}
