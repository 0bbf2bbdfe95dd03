//! The crash sweep: one fault at a random moment, then the same command again.
//! See docs/reliability.md.

mod slow {
    use std::fs;
    use std::io::{BufRead, BufReader};
    use std::panic::{AssertUnwindSafe, catch_unwind};
    use std::process::{Child, Command};
    use std::thread::sleep;
    use std::time::{Duration, Instant};

    use fastrand::Rng;

    use crate::lab::{Lab, eventually};
    use crate::remove::await_states;
    use crate::support::{Ran, command};

    #[derive(Debug, Clone, Copy, PartialEq)]
    enum Fault {
        Kill,
        Link,
        Power,
        FullDisk,
        ShortDownload,
    }
    use Fault::*;

    /// Trial N has the fault at N, round and round.
    const FAULTS: [Fault; 9] = [
        Kill,
        Power,
        Link,
        FullDisk,
        Power,
        Kill,
        ShortDownload,
        Power,
        FullDisk,
    ];

    /// The hosts share the machine's disk, so the one that fills is in memory.
    const SMALL_DISK: &str = "mkdir /disk; mount -t tmpfs -o size=3g,mode=755 disk /disk
        for folder in /usr/local/bin /opt /etc/kubernetes /var/lib/boot /var/lib/containerd /var/lib/etcd; do
            mkdir -p $folder /disk$folder; mount --bind /disk$folder $folder
        done";
    const FILL: &str = "for _ in $(seq 100); do
            used=$(df -k --output=used /disk | tail -n 1)
            ! mount -o remount,size=$((used + 4))k /disk || exit 0
        done; exit 1";
    const HALF_WRITTEN: &str = "find /etc /opt /usr /var/lib/boot /var/lib/kubelet/pki -name '.boot-new*' -o -name '*.part'
        find /etc/kubernetes /opt /usr/local /var/lib/kubelet/pki -type f -empty -not -name .kubelet-keep";

    fn setting(name: &str) -> Option<u64> {
        Some(std::env::var(name).ok()?.parse().expect(name))
    }

    /// Runs every trial, so that one sweep finds all that it can. `trial` says whether its fault
    /// came while boot was running; one that came later does not count.
    fn sweep(name: &str, count: u64, mut trial: impl FnMut(Fault, &mut Rng) -> bool) {
        let seed = setting("SWEEP_SEED").unwrap_or(1);
        let only = setting("SWEEP_TRIAL");
        let mut failed = Vec::new();
        for number in (0..count).filter(|number| only.is_none_or(|only| only == *number)) {
            let fault = FAULTS[number as usize % FAULTS.len()];
            let mut rng = Rng::with_seed(seed * 10_000 + count * 100 + number);
            println!("{name}, seed {seed}, trial {number}: {fault:?}");
            let ended = catch_unwind(AssertUnwindSafe(|| {
                assert!((0..4).any(|_| trial(fault, &mut rng)), "always too late");
            }));
            failed.extend(ended.is_err().then_some(number));
        }
        assert!(failed.is_empty(), "{name}: these trials failed: {failed:?}");
    }

    /// When each step of an undisturbed run ended.
    struct Timeline(Vec<Duration>);

    const STEP_END: &str = " done in ";

    impl Timeline {
        fn of(lab: &Lab, arguments: &str) -> Self {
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
        let pattern = ["kubelet", "kubeadm", "containerd*.gz", "runc.amd64"][rng.usize(..4)];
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

    /// Runs boot with one fault on `host`, and takes the fault away again.
    fn disturb(
        lab: &Lab,
        arguments: &str,
        (host, fault): (&str, Fault),
        usual: &Timeline,
        rng: &mut Rng,
    ) -> bool {
        match fault {
            FullDisk => drop(lab.sh(host, SMALL_DISK)),
            ShortDownload => {
                shorten_a_download(lab, rng);
                lab.boot(arguments).exits(1).says("nothing was installed");
                lab.sh("mirror", "rm -r /srv/override/*");
                return true;
            }
            Kill | Link | Power => {}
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
            return false;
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
        eventually("boot ends by itself", 900, || {
            boot.try_wait().unwrap().is_some()
        });
        let said = so_far();
        let error = said.lines().skip_while(|line| !line.starts_with("error"));
        let error = error.take(2).collect::<String>();
        println!("  the first run: {} {error}", boot.wait().unwrap());
        true
    }

    fn assert_whole(lab: &Lab, states: &[&str]) {
        await_states(lab, states);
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

    #[test]
    #[ignore = "needs the lab"]
    fn a_bootstrap_survives() {
        let fresh = || {
            let lab = Lab::up("crash-bootstrap", "cp1 w1");
            lab.list("cp1 w1");
            lab
        };
        let usual = Timeline::of(&fresh(), "apply");
        sweep("bootstrap", 18, |fault, rng| {
            let (lab, host) = (fresh(), ["cp1", "cp1", "w1"][rng.usize(..3)]);
            if !disturb(&lab, "apply", (host, fault), &usual, rng) {
                return false;
            }
            let served = "! grep -rqsaF /registry/ /var/lib/etcd || cat /etc/kubernetes/pki/ca.crt";
            let ca = lab.sh("cp1", served);
            lab.boot("apply").ok();
            assert!(ca.is_empty() || ca == lab.read("pki/ca.crt").trim());
            assert_whole(&lab, &["cp1 Ready healthy", "w1 Ready -"]);
            true
        });
    }

    #[test]
    #[ignore = "needs the lab"]
    fn a_control_plane_join_survives() {
        const JOIN: &str = "node join --role control-plane --target cp2";
        let fresh = || {
            let lab = Lab::up("crash-join", "cp1 cp2");
            lab.set(&format!("vip = \"{}\"", lab.addr("vip")));
            lab.boot("node bootstrap --target cp1").ok();
            lab
        };
        let take_out = |lab: Lab| {
            lab.boot("node remove cp2 --yes").ok();
            lab.lab("add cp2");
            lab.boot("node forget-key cp2").ok();
            Some(lab)
        };
        let first = fresh();
        let usual = Timeline::of(&first, JOIN);
        // The cluster of a trial that passed serves the next one.
        let mut kept = take_out(first);
        sweep("join", 12, |fault, rng| {
            let lab = kept.take().unwrap_or_else(fresh);
            let ca = lab.read("pki/ca.crt");
            let in_time = disturb(&lab, JOIN, ("cp2", fault), &usual, rng);
            lab.boot(JOIN).ok();
            assert_eq!(lab.read("pki/ca.crt"), ca);
            assert_whole(&lab, &["cp1 Ready healthy", "cp2 Ready healthy"]);
            kept = take_out(lab);
            in_time
        });
    }
}
