//! The folder's other files: `boot.lock` and the user's steps.

use std::fs;
use std::time::Duration;

use semver::Version;

use super::{shown, temporary};
use crate::config::user_steps::{self, Place};
use crate::config::{ClusterPin, Lock, Role};
use crate::error::Error;
use crate::release::{Arch, Artifact, Versions};

/// Format 1 as it was first written. Later versions of boot must go on reading it.
const LOCK: &str = r#"# Written by boot. Commit it; `boot lock update` moves the versions.
format = 1

[cluster]
id = "c1"
endpoint = "10.0.0.1:6443"

[versions]
kubernetes = "1.34.3"
containerd = "2.1.9"
runc = "1.3.6"
cni_plugins = "1.9.1"
helm = "4.2.0"

[addons]
flannel = "v0.28.9"

[digests]
"kubeadm/1.34.3/arm64" = "aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa"
"#;

const STEP: &str = "[[steps]]\nname = 'a'\ncheck = 'true'\ncommand = 'true'\n";

#[test]
fn the_lock_is_written_in_a_stable_form_and_only_when_it_changes() {
    let (_dir, folder) = temporary();
    Lock::edit(&folder, |_| Ok(())).unwrap();
    assert!(!folder.lock_file().exists());
    let version = Version::new(1, 34, 3);
    let pin = |lock: &mut Lock| {
        let endpoint = Some("10.0.0.1:6443".into());
        lock.cluster = Some(ClusterPin {
            id: "c1".into(),
            ca_sha256: None,
            endpoint,
        });
        lock.versions = Some(Versions {
            kubernetes: version.clone(),
            containerd: Version::new(2, 1, 9),
            runc: Version::new(1, 3, 6),
            cni_plugins: Version::new(1, 9, 1),
            helm: Version::new(4, 2, 0),
        });
        lock.addons.insert("flannel".into(), "v0.28.9".into());
        lock.set_digest(Artifact::Kubeadm, &version, Arch::Arm64, "a".repeat(64));
        Ok(lock.clone())
    };
    let lock = Lock::edit(&folder, pin).unwrap();
    assert_eq!(fs::read_to_string(folder.lock_file()).unwrap(), LOCK);
    assert_eq!(Lock::load(&folder).unwrap(), lock);
    assert_eq!(lock.digest(Artifact::Kubeadm, &version, Arch::Amd64), None);

    let crlf = LOCK.replace('\n', "\r\n");
    fs::write(folder.lock_file(), &crlf).unwrap();
    Lock::edit(&folder, pin).unwrap();
    let abandoned = Lock::edit(&folder, |lock| {
        lock.versions = None;
        Err::<(), _>(Error::failed("no"))
    });
    assert!(abandoned.is_err());
    assert_eq!(fs::read_to_string(folder.lock_file()).unwrap(), crlf);
}

/// Taking one for an empty lock would let boot start a second cluster.
#[test]
fn a_damaged_or_newer_lock_is_refused() {
    let (_dir, folder) = temporary();
    for (text, expected) in [
        (
            LOCK.replace("format = 1", "format = 2\nmore = 1"),
            "update boot",
        ),
        (LOCK.replace("\"aaaa", "\"'; x"), "not a SHA-256 digest"),
        (LOCK.replace("[cluster]", "[clster]"), "boot.lock:4:"),
        (String::new(), "restore boot.lock"),
    ] {
        fs::write(folder.lock_file(), text).unwrap();
        let error = Lock::load(&folder).unwrap_err();
        assert!(shown(&error).contains(expected), "{}", shown(&error));
    }
}

#[test]
fn steps_load_in_the_order_of_their_files() {
    let (_dir, folder) = temporary();
    assert_eq!(user_steps::load(&folder).unwrap(), []);
    fs::create_dir(folder.playbooks()).unwrap();
    let second = STEP.replace("'a'", "'b'") + "before = 'a'\ntimeout = '90s'\nroles = 'worker'";
    for (name, text) in [
        ("20-b.toml", second.as_str()),
        (
            "10-a.toml",
            &format!("format = 1\n{STEP}after = 'cri.start'"),
        ),
        ("._10-a.toml", "\0"),
        ("README.md", "notes"),
    ] {
        fs::write(folder.playbooks().join(name), text).unwrap();
    }
    let [a, b] = &user_steps::load(&folder).unwrap()[..] else {
        panic!("expected two steps")
    };
    assert_eq!(
        (&a.place, a.timeout),
        (&Place::After("cri.start".into()), Duration::from_secs(600))
    );
    assert_eq!(
        (&b.place, b.timeout),
        (&Place::Before("a".into()), Duration::from_secs(90))
    );
    assert_eq!(b.selector.roles, [Role::Worker]);
}

#[test]
fn a_bad_step_points_into_its_file() {
    let (_dir, folder) = temporary();
    fs::create_dir(folder.playbooks()).unwrap();
    for (rest, expected) in [
        ("", "exactly one of"),
        ("before = 'x'\nafter = 'y'", "exactly one of"),
        ("after = 'a'", "itself"),
        ("afer = 'x'", "did you mean `after`?"),
        ("after = 'x'\ntimeout = '0s'", "at least"),
        (
            &format!("after = 'x'\n{STEP}after = 'x'"),
            "two steps are named a",
        ),
    ] {
        fs::write(
            folder.playbooks().join("site.toml"),
            format!("{STEP}{rest}"),
        )
        .unwrap();
        let error = shown(&user_steps::load(&folder).unwrap_err());
        assert!(
            error.contains(expected) && error.contains("\nplaybooks/site.toml:"),
            "{error}"
        );
    }
}
