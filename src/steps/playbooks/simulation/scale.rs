//! boot's own work for a large fleet, which `make bench` times: every host's real steps are declared
//! from its facts and its peers', and the real scheduler takes it through them.

use std::net::Ipv4Addr;
use std::sync::Arc;

use fastrand::Rng;

use super::world::World;
use super::{apply, machines};
use crate::engine::schedule::Group;
use crate::engine::{Impact, Node, Peer};
use crate::host::Address;
use crate::steps::fixture::Fixture;

/// `SIMULATED_HOSTS` workers join one control plane.
#[tokio::test(start_paused = true)]
async fn a_fleet_is_planned_and_joined() {
    let count: usize = std::env::var("SIMULATED_HOSTS").map_or(20, |text| text.parse().unwrap());
    let (mut fixture, mut hosts, playbook) = (Fixture::worker(""), machines(1, count), apply());
    for (number, host) in (0..).zip(&hosts[1..]) {
        let (name, mut facts) = (host.listed.label.clone(), fixture.facts.clone());
        let address = Ipv4Addr::from_bits(0xac10_0001 + number).into();
        (facts.hostname, facts.machine_id) = (name.clone(), format!("{number:032x}"));
        facts.addresses = vec![Address {
            interface: "eth0".to_owned(),
            net: ipnet::IpNet::new(address, 16).unwrap(),
        }];
        let node = Node {
            name: name.clone(),
            address,
            second_address: None,
        };
        fixture.view.peers.push(Arc::new(Peer {
            label: name,
            node,
            facts: Arc::new(facts),
        }));
    }
    // A run holds every host's plan until the host has finished.
    let mut plans = Vec::new();
    for (host, peer) in hosts[1..].iter_mut().zip(fixture.view.peers.clone()) {
        fixture.host.target = peer.label.parse().unwrap();
        (fixture.node, fixture.facts) = (peer.node.clone(), (*peer.facts).clone());
        host.member = false;
        for step in playbook.steps_of(Group::Worker) {
            let resources = step.step.declare(&fixture.context()).unwrap();
            host.work
                .extend((!resources.is_empty()).then(|| (step.name().to_owned(), Impact::None)));
            plans.push(resources);
        }
    }
    let mut world = World::new(playbook, hosts, Rng::with_seed(1));
    world.parallel = 32;
    world.run().await.unwrap();
    let finished = world.ends().into_values().filter(|end| *end == "finished");
    assert_eq!(finished.count(), count + 1);
    assert!(world.state().steps_run > 10 * count);
}
