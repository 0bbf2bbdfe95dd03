use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::host::{Attempt, Record};
use crate::pki::{Authority, Certificate};

#[derive(Debug, Clone, Copy, PartialEq)]
enum State {
    Unreachable,
    Blank,
    Member,
    FailedInit,
    FailedJoin,
}

fn facts(state: State) -> Option<Facts> {
    let mut facts = Facts::default();
    match state {
        State::Unreachable => return None,
        State::Blank => return Some(facts),
        State::Member => {}
        _ => {
            facts.attempt = Some(Attempt {
                init: state == State::FailedInit,
                first_error: None,
            })
        }
    }
    facts.paths.insert("/var/lib/etcd/member".into());
    facts.record = Some(Record {
        format: 1,
        cluster_id: "one".into(),
        cluster_name: "prod".into(),
        endpoint: "10.0.0.1:6443".into(),
        name: "cp".into(),
        control_plane: true,
        addresses: Vec::new(),
        kubernetes: "1.34.3".parse().unwrap(),
        applied: Vec::new(),
    });
    Some(facts)
}

fn decide(hosts: &[(State, bool)], has_served: bool) -> Result<Option<usize>> {
    let facts: Vec<_> = hosts.iter().map(|(state, _)| facts(*state)).collect();
    let candidates: Vec<_> = (hosts.iter().zip(&facts))
        .map(|((_, selected), facts)| Candidate {
            label: "cp",
            selected: *selected,
            facts: facts.as_ref(),
        })
        .collect();
    founder(&candidates, has_served)
}

fn new_ca() -> Certificate {
    Certificate::parse(Authority::generate("kubernetes").unwrap().cert.as_bytes()).unwrap()
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 2000, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn no_order_or_selection_starts_a_second_cluster(
        hosts in prop::collection::vec((prop::sample::select(vec![
            State::Unreachable, State::Blank, State::Blank, State::Blank, State::Member, State::FailedInit, State::FailedJoin,
        ]), any::<bool>()), 0..5),
        has_served: bool,
    ) {
        let decision = decide(&hosts, has_served);
        let any_member = hosts.iter().any(|(state, _)| *state == State::Member);
        prop_assert_eq!(decision == Ok(None), any_member);
        if let Ok(Some(at)) = decision {
            let (state, selected) = hosts[at];
            prop_assert!(selected);
            prop_assert!(state == State::FailedInit || state == State::Blank && !has_served);
            let mut others = hosts.iter().enumerate().filter(|(index, _)| *index != at);
            prop_assert!(others.all(|(_, (state, _))| *state == State::Blank));
        }
    }
}

#[test]
fn a_failed_start_is_resumed_where_it_began() {
    assert_eq!(
        decide(&[(State::Blank, true), (State::FailedInit, true)], false),
        Ok(Some(1))
    );
    assert_eq!(
        decide(&[(State::Blank, false), (State::Blank, true)], false),
        Ok(Some(1))
    );
}

#[test]
fn a_joint_start_goes_on_from_any_host_that_has_its_list() {
    let began = |list: &str| {
        let mut facts = facts(State::FailedInit).unwrap();
        facts
            .paths
            .insert(format!("{}{list}", crate::host::FIRST_MEMBERS));
        facts
    };
    let decide = |hosts: &[(&Facts, bool)]| {
        let candidates = hosts.iter().map(|(facts, selected)| Candidate {
            label: "cp",
            selected: *selected,
            facts: Some(facts),
        });
        founder(&Vec::from_iter(candidates), false).ok()
    };
    let (blank, a, b) = (&Facts::default(), &began("a"), &began("b"));
    let alone = &facts(State::FailedInit).unwrap();
    let mut only_the_list = began("a");
    only_the_list.paths.remove("/var/lib/etcd/member");
    assert_eq!(
        decide(&[(blank, true), (a, true), (a, true)]),
        Some(Some(1))
    );
    assert_eq!(decide(&[(a, false), (a, true)]), Some(Some(1)));
    assert_eq!(
        decide(&[(blank, true), (&only_the_list, true)]),
        Some(Some(1))
    );
    assert_eq!(decide(&[(blank, true), (a, false), (a, false)]), None);
    assert_eq!(decide(&[(a, true), (b, true)]), None);
    assert_eq!(decide(&[(a, true), (alone, true)]), None);
    assert_eq!(decide(&[(alone, true), (a, true)]), None);
}

#[test]
fn a_lost_cluster_points_to_a_restore() {
    let error = decide(&[(State::Blank, true)], true).unwrap_err();
    assert!(error.hint.as_ref().unwrap().contains("etcd restore"));
}

#[test]
fn the_ca_decides_whose_a_host_is() {
    let (own, other) = (new_ca(), new_ca());
    let identity = |id: &str| Identity {
        id: Some(id.into()),
        ca: Some(own.key_sha256.clone()),
        ..Identity::default()
    };
    let host = |ca: &Certificate| Facts {
        ca: Some(ca.clone()),
        ..facts(State::Member).unwrap()
    };

    assert!(
        identity("lost")
            .check(Role::ControlPlane, &host(&own))
            .is_ok()
    );
    let error = identity("one")
        .check(Role::ControlPlane, &host(&other))
        .unwrap_err();
    assert!(error.message.contains("another cluster, `prod`"), "{error}");
    assert!(
        Identity::default()
            .check(Role::ControlPlane, &host(&own))
            .is_err()
    );
    assert!(identity("one").check(Role::Worker, &host(&own)).is_err());
    let unrecorded = Facts {
        record: None,
        ..host(&own)
    };
    let error = identity("one")
        .check(Role::ControlPlane, &unrecorded)
        .unwrap_err();
    assert!(error.message.contains("boot did not build"), "{error}");
}
