//! One fault at a random moment of a run.

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::Child;
use std::thread::sleep;
use std::time::{Duration, Instant};

use fastrand::Rng;

use crate::lab::{Lab, eventually};
use crate::support::command;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Fault {
    Kill,
    Link,
    Power,
    FullDisk,
    ShortDownload,
}
use Fault::*;

/// The hosts share the machine's disk, so the one that fills is in memory.
pub const SMALL_DISK: &str = "mkdir /disk; mount -t tmpfs -o size=3g,mode=755 disk /disk
        for folder in /usr/local/bin /opt /etc/kubernetes /var/lib/boot /var/lib/containerd /var/lib/etcd; do
            mkdir -p $folder /disk$folder; mount --bind /disk$folder $folder
        done";
const FILL: &str = "for _ in $(seq 100); do
            used=$(df -k --output=used /disk | tail -n 1)
            ! mount -o remount,size=$((used + 4))k /disk || exit 0
        done; exit 1";

/// When each step of an undisturbed run ended.
pub struct Timeline(Vec<Duration>);

const STEP_END: &str = " done in ";

impl Timeline {
    pub fn of(lab: &Lab, arguments: &str) -> Self {
        let (began, mut boot) = (Instant::now(), lab.spawn(arguments));
        let (mut ends, mut said) = (vec![Duration::ZERO], String::new());
        for line in BufReader::new(boot.stderr.take().unwrap()).lines() {
            let line = line.unwrap() + "\n";
            ends.extend(line.contains(STEP_END).then(|| began.elapsed()));
            said += &line;
        }
        assert!(boot.wait().unwrap().success(), "{said}");
        Self(ends)
    }

    /// A random moment, as the steps that are over and the time since. Unlike a time from the
    /// start, it means the same when the machine's load has changed.
    fn moment(&self, rng: &mut Rng) -> (usize, Duration) {
        let moment = self.0.last().unwrap().mul_f64(rng.f64());
        let steps = self.0.iter().rposition(|end| *end <= moment).unwrap();
        (steps, moment - self.0[steps])
    }
}

fn shorten_a_download(lab: &Lab, rng: &mut Rng) {
    let pattern = ["kubelet", "kubeadm"][rng.usize(..2)];
    let percent = rng.u32(1..100);
    println!("  {pattern} is cut at {percent}%");
    lab.sh(
        "mirror",
        &format!(
            "cd /mnt/downloads; for file in $(find -L . -type f -name '{pattern}'); do
                    mkdir -p /srv/override/${{file%/*}}
                    head -c $(($(stat -Lc %s $file) * {percent} / 100)) $file >/srv/override/$file
                done"
        ),
    );
}

/// Waits for that long, or until `early`. Says whether boot is still running.
fn runs_after(boot: &mut Child, seconds: f64, early: impl Fn() -> bool) -> bool {
    let deadline = Instant::now() + Duration::from_secs_f64(seconds);
    while Instant::now() < deadline && !early() && boot.try_wait().unwrap().is_none() {
        sleep(Duration::from_millis(20));
    }
    boot.try_wait().unwrap().is_none()
}

/// Runs boot with one fault on `host`, and takes the fault away again. Says whether the run
/// succeeded all the same, or gives `None` if it was over before the fault.
pub fn disturb(
    lab: &Lab,
    arguments: &str,
    (host, fault): (&str, Fault),
    usual: &Timeline,
    rng: &mut Rng,
) -> Option<bool> {
    if fault == ShortDownload {
        shorten_a_download(lab, rng);
        lab.boot(arguments).exits(1).says("nothing was installed");
        lab.sh("mirror", "rm -r /srv/override/*");
        return Some(false);
    }
    let said = tempfile::NamedTempFile::new().unwrap();
    let mut boot = command(&lab.folder, arguments);
    let mut boot = boot.stderr(said.reopen().unwrap()).spawn().unwrap();
    let so_far = || fs::read_to_string(said.path()).unwrap();
    let over = || so_far().matches(STEP_END).count();
    let (steps, since) = usual.moment(rng);
    if !runs_after(&mut boot, 900.0, || over() >= steps)
        || !runs_after(&mut boot, since.as_secs_f64(), || over() > steps)
    {
        let status = boot.wait().unwrap();
        assert!(status.success(), "it failed with no fault:\n{}", so_far());
        return None;
    }
    let lines = so_far();
    let last = lines.lines().rfind(|line| line.contains(host));
    println!("  after {steps} steps and: {}", last.unwrap_or(host));
    let lasting = f64::from(rng.u32(5..60));
    match fault {
        Kill => boot.kill().unwrap(),
        Link => {
            lab.lab(&format!("cut {host}"));
            runs_after(&mut boot, lasting, || false);
            lab.lab(&format!("mend {host}"));
        }
        Power => {
            lab.lab(&format!("stop {host}"));
            lab.lab(&format!("start {host}"));
        }
        FullDisk | ShortDownload => {
            lab.sh(host, FILL);
            runs_after(&mut boot, lasting, || false);
            lab.sh(host, "mount -o remount,size=3g /disk");
        }
    }
    eventually("boot ends by itself", 1800, || {
        boot.try_wait().unwrap().is_some()
    });
    let said = so_far();
    let error = said.lines().skip_while(|line| !line.starts_with("error"));
    let error = error.take(2).collect::<String>();
    let status = boot.wait().unwrap();
    println!("  the first run: {status} {error}");
    Some(status.success())
}
