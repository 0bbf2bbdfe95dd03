use std::time::Duration;

use super::*;
use crate::config::Selector;

fn own(name: &str, place: Place, impact: Option<StatedImpact>) -> (UserStep, Option<StatedImpact>) {
    let step = UserStep {
        name: name.into(),
        about: String::new(),
        check: "true".into(),
        command: "true".into(),
        place,
        selector: Selector::default(),
        timeout: Duration::from_secs(1),
        file: "site.toml".into(),
    };
    (step, impact)
}

fn after(step: &str) -> Place {
    Place::After(step.into())
}

/// The phase and impact of a worker's step.
fn placed(playbook: &Playbook, name: &str) -> (String, Impact) {
    let find = |phase: &Phase| {
        let step = phase.definitions().find(|step| step.name() == name)?;
        Some((phase.name.clone(), step.impact))
    };
    playbook.phases_of(Group::Worker).find_map(find).unwrap()
}

#[test]
fn every_step_is_in_a_playbook_and_in_the_manual() {
    let mut playbooks = others().unwrap();
    playbooks.push(apply_with(&[]).unwrap());
    let mut used = Vec::from_iter(playbooks.iter().flat_map(Playbook::step_names));
    let phases = playbooks.iter().flat_map(|playbook| &playbook.phases);
    used.extend(
        phases
            .flat_map(|phase| phase.on_failure.iter().flatten())
            .map(Definition::name),
    );
    let manual = include_str!("../../../docs/steps.md");
    let reboot = reboot::steps(reboot::Choice::default());
    for own in [
        &crate::steps::all(),
        &reboot,
        removal::STEPS,
        restore::STEPS,
    ]
    .concat()
    {
        assert!(used.contains(&own.name()), "{}", own.name());
        let row = format!(
            "| `{}` | {} | {} |",
            own.name(),
            own.impact.name(),
            own.step.about()
        );
        assert!(manual.contains(&row), "docs/steps.md lacks the row {row}");
    }
}

#[test]
fn a_step_just_inside_a_drain_is_drained_for() {
    let playbook = apply_with(&[
        own("a", after("node.drain"), None),
        own("b", after("a"), None),
        own("c", Place::Before("node.uncordon".into()), None),
        own("d", after("node.drain"), Some(StatedImpact::None)),
        own("e", after("files.upload"), None),
        own("f", after("node.uncordon"), None),
    ])
    .unwrap();
    let drained = |name| placed(&playbook, name).1 == Impact::Drain;
    assert_eq!(
        ["a", "b", "c", "d", "e", "f"].map(drained),
        [true, true, true, false, false, false]
    );
}

#[test]
fn a_step_before_the_fetch_is_in_its_phase() {
    let playbook = apply_with(&[own("a", Place::Before("upgrade.stage".into()), None)]).unwrap();
    let names = playbook.step_names();
    assert!(names.windows(2).any(|pair| pair == ["a", "upgrade.stage"]));
    assert_eq!(
        placed(&playbook, "a").0,
        placed(&playbook, "upgrade.stage").0
    );
}

#[test]
fn an_impact_is_refused_where_hosts_cannot_go_one_at_a_time() {
    let stated = |anchor| apply_with(&[own("a", after(anchor), Some(StatedImpact::Reload))]);
    for anchor in ["files.upload", "vip.configure", "kubeadm.reconfigure"] {
        assert!(stated(anchor).is_ok(), "{anchor}");
    }
    for anchor in ["preflight.check", "node.uncordon", "addons.ready"] {
        let error = stated(anchor).err().unwrap();
        assert!(error.to_string().contains("must come between"), "{error}");
    }
}
