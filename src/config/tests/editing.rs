//! boot's own changes to `cluster.toml`.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use super::{folder, labels, parse, shown, temporary, worker};
use crate::config::edit::{self, Starter};
use crate::config::{Config, Host, Role};

fn with(text: &str, host: &Host) -> String {
    edit::with_host(text, &folder(), host).unwrap()
}

fn without(text: &str, label: &str) -> String {
    edit::without_host(text, &folder(), label).unwrap()
}

#[test]
fn the_starter_is_valid_with_its_advice_followed() {
    let text = edit::starter_text(&folder(), &Starter::default());
    assert_eq!(parse(&text).name, "prod");
    let is_advice = |line: &&str| {
        (line.contains(" = ") || line.contains("[["))
            && !line.contains("endpoint")
            && !line.starts_with("balancer")
    };
    let followed = text
        .lines()
        .map(|line| line.strip_prefix("# ").filter(is_advice).unwrap_or(line));
    let config = parse(&followed.collect::<Vec<_>>().join("\n"));
    assert_eq!(config.control_planes().count(), 3);
    assert_eq!(config.network, parse("").network);
}

#[test]
fn a_new_host_goes_below_the_comments_that_end_the_file() {
    let text = edit::starter_text(&folder(), &Starter::default());
    let added = with(&with(&text, &worker("a")), &worker("ops@b:2222"));
    assert_eq!(
        added,
        text + "\n[[hosts]]\ntarget = \"a\"\n\n[[hosts]]\ntarget = \"ops@b:2222\"\n"
    );
}

#[test]
fn a_new_host_follows_the_last_one() {
    let text = "[[hosts]]\ntarget = 'a' # mine\n[hosts.labels]\nx = 'y'\n\n# tuning\n[kubelet]\nmaxPods = 5\n";
    let expected = text.replace("\n# tuning", "\n[[hosts]]\ntarget = \"b\"\n\n# tuning");
    assert_eq!(with(text, &worker("b")), expected);
    let crlf = |text: &str| text.replace('\n', "\r\n");
    assert_eq!(with(&crlf(text), &worker("b")), crlf(&expected));
}

#[test]
fn an_inline_list_stays_inline() {
    let text = "hosts = [\n  { target = 'w[1:3]' }, # rack 1\n]\n";
    let expected = "hosts = [\n  { target = 'w[1:3]' }, # rack 1\n  { target = \"b\" },\n]\n";
    assert_eq!(with(text, &worker("b")), expected);
    assert_eq!(without(expected, "b"), text);
    assert_eq!(labels(&parse(&without(text, "w2"))), ["w1", "w3"]);
    assert_eq!(
        labels(&parse(&with("hosts = []\n[ssh]\n", &worker("b")))),
        ["b"]
    );
}

#[test]
fn a_listed_host_changes_nothing() {
    let text = "ssh.user = 'ops'\r\n[[hosts]]\ntarget = 'ops@w[1:3]'\n[[hosts]]\ntarget = 'gw:2201'\nname = 'db'";
    for target in ["w2", "W2", "ops@w2", "w2:22", "gw", "gw:2201"] {
        assert_eq!(with(text, &worker(target)), text, "{target}");
    }
}

#[test]
fn what_is_given_anew_updates_one_host_of_a_range() {
    let text =
        "# rack 1\n[[hosts]]\ntarget = 'w[01:05]' # five\n[hosts.labels]\ndisk = 'ssd'\n\n[ssh]\n";
    let given = Host {
        name: Some("DB".into()),
        identity: Some("/nonexistent/prod/keys/db".into()),
        ..worker("root@w03:2222")
    };
    let changed = with(text, &given);
    let config = parse(&changed);
    assert_eq!(labels(&config), ["w01", "w02", "db", "w04", "w05"]);
    assert_eq!(config.hosts[2].target, given.target);
    assert!(config.hosts.iter().all(|host| host.labels["disk"] == "ssd"));
    assert!(changed.starts_with("# rack 1\n[[hosts]]\ntarget = \"w[01:02]\" # five\n"));
    assert!(changed.contains("identity = \"keys/db\""), "{changed}");
    assert_eq!(with(&changed, &given), changed);
}

#[test]
fn a_port_that_is_given_is_the_one_that_is_reached() {
    let config = parse("[[hosts]]\ntarget = 'ops@gw'\n[[hosts]]\ntarget = 'db:2201'");
    let reached = |target| config.reach(&worker(target)).target.to_string();
    assert_eq!(reached("gw"), "ops@gw");
    assert_eq!(reached("gw:2201"), "ops@gw:2201");
    assert_eq!(reached("root@db"), "root@db:2201");
}

#[test]
fn machines_behind_one_address_stay_apart() {
    let text = with(
        &with("", &worker("127.0.0.1:2201")),
        &worker("127.0.0.1:2202"),
    );
    assert_eq!(labels(&parse(&text)), ["127.0.0.1:2201", "127.0.0.1:2202"]);
    assert_eq!(parse(&text).find(&worker("ops@127.0.0.1:2202")), Some(1));
}

#[test]
fn a_change_of_role_or_an_invalid_result_is_refused() {
    let text = "[[hosts]]\ntarget = 'a'\nname = 'n'\n";
    let promoted = Host {
        role: Role::ControlPlane,
        ..worker("a")
    };
    let twin = Host {
        name: Some("n".into()),
        ..worker("b")
    };
    for (host, expected) in [
        (promoted, "boot node remove n"),
        (twin, "two hosts are named n"),
    ] {
        let error = edit::with_host(text, &folder(), &host).unwrap_err();
        assert!(
            error.exit_code() == 2 && shown(&error).contains(expected),
            "{error}"
        );
    }
}

#[test]
fn removing_a_host_keeps_the_comments_that_are_not_its_own() {
    let (head, next) = ("name = 'a'\n\n# Workers\n", "\n[[hosts]]\ntarget = 'b'\n");
    let removed = "\n# flaky\n[[hosts]]\ntarget = 'a'\n";
    assert_eq!(
        without(&[head, removed, next].concat(), "a"),
        [head, next].concat()
    );
    assert_eq!(without(&[head, removed].concat(), "a"), head);
}

#[test]
fn removing_a_host_keeps_the_advice_that_it_was_added_below() {
    let text = "[ssh]\n# user = 'ops'\n";
    assert_eq!(without(&with(text, &worker("a")), "a"), text);
}

#[test]
fn edits_on_disk_keep_the_mode_and_refuse_an_unknown_host() {
    let (_dir, folder) = temporary();
    let starter = Starter {
        hosts: vec![worker("web1"), worker("web2")],
        ..Starter::default()
    };
    assert!(edit::create(&folder, &starter).unwrap());
    assert!(!edit::create(&folder, &Starter::default()).unwrap());
    fs::set_permissions(folder.cluster_toml(), fs::Permissions::from_mode(0o600)).unwrap();
    edit::set_kubeconfig(&folder, &folder.root().join("hosted.conf")).unwrap();
    edit::remove_host(&folder, "web1").unwrap();
    let config = Config::load(&folder).unwrap();
    assert_eq!(config.kubeconfig, Some(folder.root().join("hosted.conf")));
    assert_eq!(labels(&config), ["web2"]);
    assert_eq!(
        fs::metadata(folder.cluster_toml())
            .unwrap()
            .permissions()
            .mode()
            & 0o777,
        0o600
    );
    let error = edit::remove_host(&folder, "web1").unwrap_err();
    assert_eq!(error.hint.as_deref(), Some("did you mean web2?"));
}

#[test]
fn an_invalid_starter_makes_nothing() {
    let (dir, _) = temporary();
    let folder = crate::config::Folder::new(&dir.path().join("new")).unwrap();
    let starter = Starter {
        vip: "10.96.0.1".parse().ok(),
        ..Starter::default()
    };
    assert_eq!(edit::create(&folder, &starter).unwrap_err().exit_code(), 2);
    assert!(!folder.root().exists());
}

#[test]
fn ten_joins_at_once_all_land() {
    let (_dir, folder) = temporary();
    let start = std::sync::Barrier::new(10);
    let join = |index| {
        start.wait();
        let created = edit::create(&folder, &Starter::default()).unwrap();
        edit::add_host(&folder, &worker(&format!("w{index}"))).unwrap();
        created
    };
    let created = std::thread::scope(|scope| {
        let threads: Vec<_> = (0..10)
            .map(|index| scope.spawn(move || join(index)))
            .collect();
        threads
            .into_iter()
            .map(|thread| usize::from(thread.join().unwrap()))
            .sum::<usize>()
    });
    let mut listed = labels(&Config::load(&folder).unwrap());
    listed.sort();
    assert_eq!(
        listed,
        (0..10).map(|index| format!("w{index}")).collect::<Vec<_>>()
    );
    assert_eq!(created, 1);
}
