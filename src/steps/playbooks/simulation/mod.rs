//! The scheduler's safety rules, on the real playbooks, simulated hosts and a paused clock.
//! `tests/guards/run` takes each rule's guard away, to show that its test then fails.

mod scale;
mod world;

use std::time::Duration;

use fastrand::Rng;
use tokio::time::{Instant, sleep, timeout};

use self::world::{Breach, Machine, World};
use crate::engine::Impact;
use crate::engine::schedule::{Group, Playbook};
use crate::steps::reboot::Choice;

const SEEDS: u64 = 100;
/// Simulated time. A run that takes longer is stuck.
const A_WEEK: Duration = Duration::from_secs(7 * 24 * 3600);

fn apply() -> Playbook {
    super::apply_with(&[]).unwrap()
}

fn machines(planes: usize, workers: usize) -> Vec<Machine> {
    let planes = (1..=planes).map(|n| Machine::new(format!("cp{n}"), Group::ControlPlane));
    let workers = (1..=workers).map(|n| Machine::new(format!("w{n}"), Group::Worker));
    planes.chain(workers).collect()
}

/// Each host has some of its playbook's steps to do. Any step before the API is needed may
/// turn out to restart a unit.
fn random_world(seed: u64) -> World {
    let mut rng = Rng::with_seed(seed);
    let playbook = match seed % 5 {
        0 => super::renew().unwrap(),
        1 => super::reboot(Choice::default()).unwrap(),
        _ => apply(),
    };
    let greatest = [
        Impact::Reload,
        Impact::Restart,
        Impact::Drain,
        Impact::Drain,
    ][rng.usize(..4)];
    let mut machines = machines(rng.usize(1..=5), rng.usize(0..=7));
    for machine in machines.iter_mut() {
        let worker = machine.listed.group == Group::Worker;
        if machine.listed.label != "cp1" && !playbook.members_only && rng.u8(..6) == 0 {
            machine.member = false;
            machine.listed.awaited = !worker;
            if !worker {
                machine.listed.group = Group::JoiningControlPlane;
            }
        }
        machine.listed.awaited &= !worker || rng.u8(..6) > 0;
        for step in playbook.steps_of(machine.listed.group) {
            let late = (playbook.phases.iter()).any(|phase| phase.needs_api && phase.holds(step));
            let impact = match step.impact {
                Impact::None if !late && rng.u8(..8) == 0 => Impact::Reload,
                own => own,
            };
            let wanted = rng.u8(..3) == 0 || impact > Impact::Reload && rng.bool();
            if step.bracket.is_none() && impact <= greatest && wanted {
                machine.work.insert(step.name().to_owned(), impact);
            }
        }
        if playbook.name == "apply" && rng.u8(..5) == 0 {
            machine.hidden = Some(("kubeadm.reconfigure".to_owned(), Impact::Restart));
        }
    }
    World::new(playbook, machines, rng)
}

/// Workers that are due an upgrade, and a control plane that has had it.
fn upgrading_workers(workers: usize) -> World {
    let mut machines = machines(1, workers);
    for machine in &mut machines[1..] {
        machine.work = [("kubernetes.install".to_owned(), Impact::Drain)].into();
    }
    let mut world = World::new(apply(), machines, Rng::with_seed(1));
    world.max_unavailable = 1;
    world
}

/// Runs three times with faults, and perhaps a kill, as a user who keeps trying would.
async fn disturb(world: &World) {
    world.state().fault_rate = 4;
    for _ in 0..3 {
        let kill = world.state().rng.u64(1..3000);
        let _ = timeout(Duration::from_secs(kill), world.run()).await;
    }
    world.state().fault_rate = 0;
}

async fn assert_never(breach: Breach) {
    for seed in 0..SEEDS {
        let world = random_world(seed);
        disturb(&world).await;
        assert!(!world.state().breaches.contains(&breach), "seed {seed}");
    }
}

#[tokio::test(start_paused = true)]
async fn two_control_planes_are_never_down() {
    assert_never(Breach::TwoControlPlanes).await;
}

#[tokio::test(start_paused = true)]
async fn no_more_than_max_unavailable_workers_are_out() {
    assert_never(Breach::TooManyWorkers).await;
}

#[tokio::test(start_paused = true)]
async fn one_worker_comes_back_before_several_go() {
    assert_never(Breach::NoCanary).await;
}

#[tokio::test(start_paused = true)]
async fn a_control_plane_restarts_only_after_a_snapshot() {
    assert_never(Breach::NoSnapshot).await;
}

#[tokio::test(start_paused = true)]
async fn programs_change_only_on_a_drained_node() {
    assert_never(Breach::NoDrain).await;
}

#[tokio::test(start_paused = true)]
async fn nothing_disrupts_without_consent_even_in_a_plan_made_again() {
    for seed in 0..SEEDS {
        let world = random_world(seed);
        world.state().yeses = usize::from(seed % 2 == 0);
        disturb(&world).await;
        assert!(
            !world.state().breaches.contains(&Breach::NoConsent),
            "seed {seed}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn every_wait_ends_and_every_host_is_reported() {
    for seed in 0..2 * SEEDS {
        let mut world = random_world(seed);
        world.max_failures = (seed % 3 == 0).then_some(1);
        world.state().fault_rate = 8;
        for _ in 0..2 {
            let ended = timeout(A_WEEK, world.run()).await;
            assert!(matches!(ended, Ok(Ok(()))), "seed {seed}: {ended:?}");
            assert_eq!(
                world.ends().len(),
                world.state().machines.len(),
                "seed {seed}"
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn ctrl_c_ends_a_run_within_one_step() {
    for seed in 0..SEEDS {
        let world = random_world(seed);
        let after = Duration::from_secs(world.state().rng.u64(250..900));
        let began = Instant::now();
        let press = async {
            sleep(after).await;
            world.interrupt.cancel();
        };
        let _ = tokio::join!(press, timeout(A_WEEK, world.run()));
        assert!(
            began.elapsed() < after + Duration::from_secs(65),
            "seed {seed}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_run_killed_at_any_point_converges_when_repeated() {
    for seed in 0..2 * SEEDS {
        let world = random_world(seed);
        disturb(&world).await;
        // Work that shows only after the step for it has passed is left to the next run.
        for machine in &mut world.state().machines {
            machine.hidden = None;
            machine.work.retain(|step, _| {
                let steps = world.playbook.steps_of(machine.listed.group);
                steps.iter().any(|own| own.name() == step)
            });
        }
        timeout(A_WEEK, world.run()).await.unwrap().unwrap();
        for own in &world.state().machines {
            let done = own.work.is_empty() && !own.drained && !own.broken;
            assert!(
                done,
                "seed {seed}: {} has {:?} left",
                own.listed.label, own.work
            );
        }
        world.state().steps_run = 0;
        world.run().await.unwrap();
        assert_eq!(world.state().steps_run, 0, "seed {seed}");
    }
}

fn ends(world: &World) -> String {
    Vec::from_iter(world.ends().into_values()).join(" ")
}

#[tokio::test(start_paused = true)]
async fn a_blocked_drain_stops_the_others_only_at_max_failures() {
    for (most, expected) in [
        (None, "finished finished failed finished"),
        (Some(1), "finished finished failed stopped"),
    ] {
        let mut world = upgrading_workers(3);
        world.max_failures = most;
        world.state().machines[2].blocked = true;
        world.run().await.unwrap();
        assert_eq!(ends(&world), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_change_that_breaks_one_host_reaches_no_other() {
    let mut machines = machines(0, 5);
    for machine in &mut machines {
        machine.work = [("cri.start".to_owned(), Impact::Reload)].into();
    }
    let world = World::new(apply(), machines, Rng::with_seed(1));
    world.state().fault_rate = 100;
    world.run().await.unwrap();
    assert_eq!(ends(&world), "failed stopped stopped stopped stopped");
    assert_eq!(world.state().steps_run, 1);
}

#[tokio::test(start_paused = true)]
async fn on_failure_runs_only_on_the_host_whose_step_failed() {
    const WAY_BACK: &str = "kubespray.restore";
    for (blocked, left) in [(false, [true, true]), (true, [false, true])] {
        let world = upgrading_workers(2);
        for machine in &mut world.state().machines[1..] {
            machine.work.insert(WAY_BACK.to_owned(), Impact::Drain);
        }
        world.state().machines[1].blocked = blocked;
        world.run().await.unwrap();
        let has_it = |at: usize| world.state().machines[at].work.contains_key(WAY_BACK);
        assert_eq!([1, 2].map(has_it), left);
    }
}

#[tokio::test(start_paused = true)]
async fn a_lead_that_waits_for_the_others_holds_no_slot() {
    let mut machines = machines(1, 1);
    machines[0].work = [("addons.ready".to_owned(), Impact::None)].into();
    machines[1].work = [("kubeadm.join".to_owned(), Impact::None)].into();
    (machines[1].member, machines[1].listed.awaited) = (false, false);
    let mut world = World::new(apply(), machines, Rng::with_seed(1));
    world.parallel = 1;
    timeout(A_WEEK, world.run()).await.unwrap().unwrap();
    assert_eq!(ends(&world), "finished finished");
}

#[tokio::test(start_paused = true)]
async fn a_filter_may_not_leave_out_the_drain() {
    let mut world = upgrading_workers(1);
    world.filter.skip = vec!["node.drain".to_owned()];
    let refusal = world.run().await.unwrap_err();
    assert!(refusal.message.contains("node.drain"), "{refusal}");
    assert_eq!(world.state().steps_run, 0);
}
