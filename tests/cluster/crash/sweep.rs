//! Runs one command's trials, and judges what each leaves.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::Command;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use fastrand::Rng;

use super::fault::{Fault, SMALL_DISK, Timeline, disturb};
use crate::lab::Lab;
use crate::remove::await_states;
use crate::support::Ran;

const HALF_WRITTEN: &str = "find /etc /opt /usr /var/lib/boot /var/lib/kubelet/pki -name '.boot-new*' -o -name '*.part'
        find /etc/kubernetes /opt /usr/local /var/lib/kubelet/pki -type f -empty -not -name .kubelet-keep";

fn setting(name: &str) -> Option<u64> {
    Some(std::env::var(name).ok()?.parse().expect(name))
}

pub struct Sweep {
    pub name: &'static str,
    /// The version that the cluster starts with.
    pub kubernetes: &'static str,
    pub hosts: &'static str,
    /// Takes blank hosts to where the command can run.
    pub build: fn(&Lab),
    /// Takes the cluster of a trial that passed there again, which is quicker. Returns any host
    /// that it has made blank.
    pub rewind: Option<fn(&Lab) -> Option<&'static str>>,
    /// Comes just before each run.
    pub before: fn(&Lab),
    pub command: &'static str,
    pub faults: &'static [Fault],
    pub victims: &'static [&'static str],
    /// The rows of `boot status` at the end.
    pub states: &'static [&'static str],
    /// Shell for cp1 whose output the command must change. A second run must not just give up.
    pub changes: Option<&'static str>,
    /// The command is meant to drop what is written while it runs.
    pub loses_writes: bool,
    /// The command is meant to replace the CA.
    pub replaces_ca: bool,
}

/// A lab, and whether its hosts have a disk that can fill. Such a disk does not outlast a power cut.
struct Ready(Lab, bool);

impl Sweep {
    /// Runs every trial, so that one sweep finds all that it can.
    pub fn run(&self) {
        let (seed, only) = (
            setting("SWEEP_SEED").unwrap_or(1),
            std::env::var("SWEEP_TRIAL"),
        );
        let rounds = setting("SWEEP_ROUNDS").unwrap_or(1);
        let first = self.fresh(false);
        (self.before)(&first.0);
        let usual = Timeline::of(&first.0, &self.command(&first.0));
        let (mut kept, mut failed) = (self.rewound(first), Vec::new());
        // Each kind's trials follow each other, so that they can share a cluster.
        let faults = self
            .faults
            .iter()
            .flat_map(|fault| (0..rounds).map(move |round| (*fault, round)));
        for (fault, round) in faults {
            let number = round * 10 + fault as u64;
            if only
                .as_ref()
                .is_ok_and(|only| !only.split(',').any(|one| one == number.to_string()))
            {
                continue;
            }
            // Without the title, every sweep would have the same victims and moments.
            let salt: u64 = self.title().bytes().map(u64::from).sum();
            let mut rng = Rng::with_seed((seed * 10_000 + number) * 10_000 + salt);
            let began = Instant::now();
            let mut attempt = || {
                let small = fault == Fault::FullDisk;
                let ready = kept
                    .take()
                    .filter(|ready| ready.1 == small)
                    .unwrap_or_else(|| self.fresh(small));
                let in_time = self.trial(&ready.0, fault, &usual, &mut rng);
                kept = self.rewound(ready);
                in_time
            };
            // A fault that comes after boot has ended does not count.
            let passed = catch_unwind(AssertUnwindSafe(|| {
                assert!((0..4).any(|_| attempt()), "always too late")
            }))
            .is_ok();
            let verdict = if passed { "passed" } else { "FAILED" };
            println!(
                "{}, seed {seed}, trial {number}, {fault:?}: {verdict} in {:.0?}",
                self.title(),
                began.elapsed()
            );
            failed.extend((!passed).then_some(number));
        }
        assert!(
            failed.is_empty(),
            "{}: these trials failed: {failed:?}",
            self.title()
        );
    }

    /// The name, and the number of hosts.
    fn title(&self) -> String {
        format!("{}-{}", self.name, self.hosts.split(' ').count())
    }

    fn command(&self, lab: &Lab) -> String {
        self.command
            .replace("FOLDER", &lab.folder.to_string_lossy())
    }

    fn fresh(&self, small: bool) -> Ready {
        let arguments = format!("--kubernetes {} {}", self.kubernetes, self.hosts);
        let lab = Lab::up(&format!("crash-{}", self.title()), &arguments);
        for host in self.hosts.split(' ') {
            if small && self.victims.contains(&host) {
                lab.sh(host, SMALL_DISK);
            }
        }
        (self.build)(&lab);
        Ready(lab, small)
    }

    fn rewound(&self, ready: Ready) -> Option<Ready> {
        if let Some(blank) = self.rewind?(&ready.0).filter(|_| ready.1) {
            ready.0.sh(blank, SMALL_DISK);
        }
        Some(ready)
    }

    fn trial(&self, lab: &Lab, fault: Fault, usual: &Timeline, rng: &mut Rng) -> bool {
        let (victim, command) = (
            self.victims[rng.usize(..self.victims.len())],
            self.command(lab),
        );
        let planes = Vec::from_iter(
            self.states
                .iter()
                .filter_map(|row| row.split(' ').next())
                .filter(|host| host.starts_with("cp")),
        );
        let prefix = format!("acked-{}", fastrand::u32(..));
        let mut acked = Vec::from_iter(write(lab, "cp1", format!("{prefix}-first")));
        (self.before)(lab);
        let served = "! grep -rqsaF /registry/ /var/lib/etcd || cat /etc/kubernetes/pki/ca.crt";
        let (mut ca, had_cluster) = (lab.sh("cp1", served), !acked.is_empty());
        assert_eq!(had_cluster, !ca.is_empty(), "the client cannot write");
        let outcome = || self.changes.map(|script| lab.sh("cp1", script));
        let at_first = outcome();
        println!("{}: {fault:?} on {victim}", self.title());
        let in_time = std::thread::scope(|scope| {
            let (running, stopped) = mpsc::channel::<()>();
            let (planes, prefix) = (&planes, &prefix);
            let writer = scope.spawn(move || {
                let pause = || {
                    stopped.recv_timeout(Duration::from_secs(3)) == Err(RecvTimeoutError::Timeout)
                };
                let turns = (0..2000)
                    .zip(planes.iter().cycle())
                    .take_while(|_| !self.loses_writes && pause());
                Vec::from_iter(
                    turns.filter_map(|(at, host)| write(lab, host, format!("{prefix}-{at}"))),
                )
            });
            let first = disturb(lab, &command, (victim, fault), usual, rng);
            if ca.is_empty() {
                ca = lab.sh("cp1", served);
            }
            if first == Some(false) {
                if had_cluster && fault != Fault::Kill {
                    let_it_recover(lab, victim);
                }
                lab.boot(&command).ok();
            }
            drop(running);
            acked.extend(writer.join().unwrap());
            first.is_some()
        });
        self.assert_whole(lab);
        assert!(
            at_first.is_none() || at_first != outcome(),
            "nothing has changed"
        );
        assert!(self.replaces_ca || ca.is_empty() || ca == lab.read("pki/ca.crt").trim());
        let present = lab.sh("cp1", "kubectl get configmaps -o name");
        let is_lost = |name: &&String| {
            !present
                .lines()
                .any(|line| line == format!("configmap/{name}"))
        };
        assert_eq!(
            Vec::from_iter(acked.iter().filter(is_lost)),
            Vec::<&String>::new()
        );
        println!("  all {} acknowledged objects are there", acked.len());
        in_time
    }

    fn assert_whole(&self, lab: &Lab) {
        let states = self.states;
        await_states(lab, states);
        // An API server is ready a little after the etcd that it had lost.
        for host in states.iter().filter_map(|state| state.split(' ').next()) {
            let_it_recover(lab, host);
        }
        lab.boot("plan --check").ok();
        for host in states.iter().filter_map(|state| state.split(' ').next()) {
            assert_eq!(lab.sh(host, HALF_WRITTEN), "", "on {host}");
            let ca = lab.sh(host, "cat /etc/kubernetes/pki/ca.crt");
            assert_eq!(ca, lab.read("pki/ca.crt").trim(), "on {host}");
        }
        let mut find = Command::new("find");
        find.arg(&lab.folder)
            .args(["-name", ".tmp*", "-o", "-type", "f", "-empty"]);
        let found = Ran::from(find.output().unwrap()).ok().stdout;
        let may_be_empty = |path: &str| path.contains("/logs/") || path.ends_with("/lab_host_keys");
        assert!(found.lines().all(may_be_empty), "{found}");
    }
}

/// The name, if the API on `host` has acknowledged the object.
fn write(lab: &Lab, host: &str, name: String) -> Option<String> {
    // curl takes a sixth of kubectl's processor time.
    let create = format!(
        r#"login=/etc/kubernetes/pki/apiserver-kubelet-client
        curl -fskm 15 --cert $login.crt --key $login.key --json '{{"metadata":{{"name":"{name}"}}}}' \
            https://127.0.0.1:6443/api/v1/namespaces/default/configmaps"#
    );
    (lab.try_sh(host, &create).code == Some(0)).then_some(name)
}

/// boot rightly disrupts nothing while a host is still starting, so this waits as a user would. A
/// host that boot has left half changed may never get there.
fn let_it_recover(lab: &Lab, host: &str) {
    let is_back = "[ -e /etc/kubernetes/kubelet.conf ] || exit 0
        [ ! -e /etc/kubernetes/manifests/kube-apiserver.yaml ] || curl -fskm 3 https://127.0.0.1:6443/readyz
        curl -fsm 3 http://127.0.0.1:10248/healthz";
    let is_not_ready = format!("kubectl get nodes --no-headers | grep -E '^{host} +NotReady'");
    let deadline = Instant::now() + Duration::from_secs(90);
    while Instant::now() < deadline
        && (lab.try_sh(host, is_back).code != Some(0)
            || lab.try_sh("cp1", &is_not_ready).code == Some(0))
    {
        std::thread::sleep(Duration::from_secs(2));
    }
}
