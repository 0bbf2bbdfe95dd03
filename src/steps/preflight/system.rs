//! The machine and its kernel.

use super::error_unless;
use crate::config::Swap;
use crate::engine::Problem;
use crate::host::Facts;
use crate::host::health::checks;

pub const VERIFICATION: &str = "SystemVerification";

/// kubeadm's own floors for a control plane.
const CPUS: u64 = 2;
const MEMORY_MIB: u64 = 1700;
pub struct Needs {
    pub control_plane: bool,
    pub minor: u64,
    pub cgroup_v2: bool,
    pub swap: Swap,
}

pub fn problems(facts: &Facts, needs: &Needs) -> Vec<Problem> {
    let mut problems = Vec::new();
    if facts.arch().is_none() {
        problems.push(Problem::error(
            "Architecture",
            format!("its architecture is {}", facts.machine),
            "use a host with a 64-bit x86 or ARM system",
        ));
    }
    if !facts.exists("/run/systemd/system") {
        problems.push(Problem::error(
            "Systemd",
            "it does not run systemd",
            "use a distribution that boots with systemd",
        ));
    }
    if !facts.is_member() {
        problems.extend(size(facts, needs));
        problems.extend(kernel(facts));
        problems.extend(swap(facts, needs));
    }
    problems.extend(
        [cgroups(facts, needs), disk(facts), clock(facts)]
            .into_iter()
            .flatten(),
    );
    problems
}

fn size(facts: &Facts, needs: &Needs) -> Vec<Problem> {
    let mut problems = Vec::new();
    if needs.control_plane && facts.cpus < CPUS {
        problems.push(Problem::error(
            "NumCPU",
            format!("it has {} CPU", facts.cpus),
            format!("give a control plane at least {CPUS}"),
        ));
    }
    if needs.control_plane && facts.memory_mib < MEMORY_MIB {
        problems.push(Problem::error(
            "Mem",
            format!("it has {} MiB of memory", facts.memory_mib),
            format!("give a control plane at least {MEMORY_MIB} MiB"),
        ));
    }
    problems
}

fn kernel(facts: &Facts) -> Option<Problem> {
    let mut numbers = facts.kernel.split(|c: char| !c.is_ascii_digit());
    let mut next = || numbers.next()?.parse::<u32>().ok();
    let version = (next()?, next()?);
    // RHEL 8's 4.18 has much of what came later.
    (version < (5, 4)).then(|| {
        error_unless(
            version >= (4, 18),
            VERIFICATION,
            format!(
                "its kernel, {}, is older than Kubernetes supports",
                facts.kernel
            ),
            "boot Linux 5.4 or later",
        )
    })
}

/// Some releases of kubeadm refuse such a kernel, where boot and the others only warn.
pub fn has_old_but_usable_kernel(facts: &Facts) -> bool {
    kernel(facts).is_some_and(|problem| !problem.fatal)
}

/// kubeadm refuses a kernel whose build settings it cannot read, as on many boards and in containers.
pub fn lacks_kernel_config(facts: &Facts) -> bool {
    let kernel = &facts.kernel;
    !facts.exists("/proc/config.gz")
        && !facts.exists(&format!("/boot/config-{kernel}"))
        && !facts.exists(&format!("/lib/modules/{kernel}/config"))
}

fn cgroups(facts: &Facts, needs: &Needs) -> Option<Problem> {
    // An upgrade would stop a kubelet that works today.
    let same_minor = (facts.record.iter()).any(|record| record.kubernetes.minor == needs.minor);
    let lenient = facts.is_member() && same_minor;
    let Some(controllers) = &facts.cgroup_controllers else {
        return needs.cgroup_v2.then(|| {
            error_unless(
                lenient,
                VERIFICATION,
                format!("it uses cgroup v1, on which kubelet 1.{} will not start", needs.minor),
                "boot it with systemd.unified_cgroup_hierarchy=1, or set failCgroupV1 = false under [kubelet]",
            )
        });
    };
    let mut missing = vec!["cpu", "cpuset", "memory", "pids"];
    missing.retain(|name| !controllers.iter().any(|own| own == name));
    (!missing.is_empty()).then(|| {
        error_unless(
            lenient,
            VERIFICATION,
            format!("it lacks these cgroup controllers: {}", missing.join(", ")),
            "turn them on in the kernel's command line, as with cgroup_enable=memory, and reboot",
        )
    })
}

fn swap(facts: &Facts, needs: &Needs) -> Option<Problem> {
    let kept = needs.swap == Swap::Allow && !facts.swaps.is_empty();
    (kept && facts.cgroup_controllers.is_none()).then(|| {
        Problem::warning(
            "Swap",
            "on cgroup v1 the kubelet cannot limit what pods swap out",
            "use cgroup v2, or set swap = \"off\"",
        )
    })
}

fn disk(facts: &Facts) -> Option<Problem> {
    // What boot has installed since the first check must not count against the host.
    let begun = facts.record.is_some() || facts.claimed.contains("/usr/local/bin/kubelet");
    checks::room(facts).map(|own| error_unless(begun, "Disk", own.message, &own.fix))
}

fn clock(facts: &Facts) -> Option<Problem> {
    checks::clock(facts).map(|own| {
        error_unless(
            facts.is_member() || !own.is_problem(),
            "Clock",
            own.message,
            &own.fix,
        )
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::host::Record;

    const PLANE: Needs = Needs {
        control_plane: true,
        minor: 36,
        cgroup_v2: true,
        swap: Swap::Off,
    };

    fn healthy() -> Facts {
        Facts {
            machine: "aarch64".into(),
            kernel: "5.14.0-503.el9.aarch64".into(),
            cpus: 2,
            memory_mib: 1700,
            disk_free_mib: 2048,
            clock_ahead: -9,
            cgroup_controllers: Some(["cpuset", "cpu", "memory", "pids"].map(Into::into).into()),
            paths: ["/run/systemd/system".into()].into(),
            ..Facts::default()
        }
    }

    fn poor() -> Facts {
        Facts {
            kernel: "3.10.0-1160.el7".into(),
            cpus: 1,
            memory_mib: 1699,
            disk_free_mib: 10,
            clock_ahead: -120,
            cgroup_controllers: None,
            ..healthy()
        }
    }

    fn joined(mut facts: Facts, minor: u64) -> Facts {
        facts.paths.insert("/etc/kubernetes/kubelet.conf".into());
        let record = format!(
            r#"{{"format": 1, "cluster_id": "", "cluster_name": "", "endpoint": "", "name": "",
            "control_plane": true, "addresses": [], "kubernetes": "1.{minor}.0", "applied": []}}"#
        );
        facts.record = Some(Record::parse(&record).unwrap());
        facts
    }

    /// The problems' names, with a question mark on warnings.
    fn found(facts: &Facts, needs: &Needs) -> String {
        let name = |p: &Problem| format!("{}{}", p.name, if p.fatal { "" } else { "?" });
        let names: Vec<String> = problems(facts, needs).iter().map(name).collect();
        names.join(" ")
    }

    #[test]
    fn a_host_at_every_limit_passes() {
        assert_eq!(found(&healthy(), &PLANE), "");
    }

    #[test]
    fn every_problem_is_found_at_once() {
        let facts = Facts {
            machine: "armv7l".into(),
            paths: [].into(),
            ..poor()
        };
        assert_eq!(
            found(&facts, &PLANE),
            "Architecture Systemd NumCPU Mem SystemVerification SystemVerification Disk Clock"
        );
    }

    #[test]
    fn a_worker_may_be_small() {
        let facts = Facts {
            cpus: 1,
            memory_mib: 900,
            ..healthy()
        };
        assert_eq!(
            found(
                &facts,
                &Needs {
                    control_plane: false,
                    ..PLANE
                }
            ),
            ""
        );
    }

    #[test]
    fn nothing_stops_a_repair_but_cgroup_v1_stops_an_upgrade() {
        assert_eq!(
            found(&joined(poor(), 36), &PLANE),
            "SystemVerification? Disk? Clock?"
        );
        assert_eq!(
            found(&joined(poor(), 35), &PLANE),
            "SystemVerification Disk? Clock?"
        );
    }

    #[test]
    fn near_misses_are_warnings() {
        let facts = Facts {
            kernel: "4.18.0-553.el8_10".into(),
            clock_ahead: 119,
            swaps: vec!["/swap.img".into()],
            cgroup_controllers: None,
            ..healthy()
        };
        let needs = Needs {
            cgroup_v2: false,
            swap: Swap::Allow,
            ..PLANE
        };
        assert_eq!(found(&facts, &needs), "SystemVerification? Swap? Clock?");
        let usable = [facts, poor(), healthy()].map(|facts| has_old_but_usable_kernel(&facts));
        assert_eq!(usable, [true, false, false]);
    }

    #[test]
    fn a_missing_controller_is_named() {
        let mut facts = healthy();
        facts.cgroup_controllers = Some(["cpuset", "cpu", "pids"].map(Into::into).into());
        assert!(problems(&facts, &PLANE)[0].message.ends_with(": memory"));
    }
}
