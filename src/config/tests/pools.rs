//! Lists of targets, pools, and choosing hosts by their labels.

use super::{parse, temporary};
use crate::config::{Config, Host, edit};

const HOSTS: &str = "[[hosts]]\ntarget = ['a', 'w[1:3]', 'z'] # kept\npool = 'Big'\nlabels = { zone = 'a' }\n\
                     [[hosts]]\ntarget = 'g1'\npool = 'gpu'\nlabels = { zone = 'b' }\n[[hosts]]\ntarget = 'plain'\n";

fn labels<'a>(hosts: impl Iterator<Item = &'a Host>) -> String {
    Vec::from_iter(hosts.map(Host::label)).join(" ")
}

#[test]
fn a_limit_takes_pools_and_labels() {
    let config = parse(HOSTS);
    let chosen = |limit: &str| {
        config
            .select(&[limit.to_owned()])
            .map(|all| labels(all.iter().map(|at| &config.hosts[*at])))
    };
    assert_eq!(chosen("big,!w*").unwrap(), "a z");
    assert_eq!(chosen("pool=gpu").unwrap(), "g1");
    assert_eq!(chosen("!zone=a").unwrap(), "g1 plain");
    assert!(chosen("zone=c").is_err());
    assert_eq!(
        chosen("gpus").unwrap_err().hint.as_deref(),
        Some("did you mean gpu?")
    );
}

#[test]
fn a_file_needs_one_of_its_pools_and_all_of_its_labels() {
    let chosen = |keys: &str| {
        let config = parse(&format!(
            "{HOSTS}[[files]]\npath = '/a'\ncontent = ''\n{keys}"
        ));
        labels(
            config
                .hosts
                .iter()
                .filter(|host| config.files[0].selector.matches(host)),
        )
    };
    assert_eq!(chosen("pools = ['big', 'gpu']"), "a w1 w2 w3 z g1");
    assert_eq!(
        chosen("pools = ['big', 'gpu']\nlabels = { zone = 'b' }"),
        "g1"
    );
    assert_eq!(chosen("pools = 'big'\nhosts = ['w2', 'g1']"), "w2");
}

#[test]
fn any_host_of_a_list_can_leave_or_change_alone() {
    let ((_dir, folder), before) = (temporary(), parse(HOSTS));
    for (at, host) in before.hosts.iter().enumerate() {
        let mut expected = before.hosts.clone();
        expected[at].target.user = Some("ops".to_owned());
        let changed = edit::with_host(HOSTS, &folder, &expected[at]).unwrap();
        assert_eq!(
            Config::parse(&changed, &folder).unwrap().hosts,
            expected,
            "{changed}"
        );
        expected.remove(at);
        let left = edit::without_host(HOSTS, &folder, &host.label()).unwrap();
        assert_eq!(
            Config::parse(&left, &folder).unwrap().hosts,
            expected,
            "{left}"
        );
        assert!(changed.contains("# kept") && left.contains("# kept"));
    }
}
