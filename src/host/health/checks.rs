//! The checks of one host. Preflight, a wait that runs out, `status` and `diagnose` all use these.

use time::OffsetDateTime;

use super::{Check, Disk, Finding, Health, Unit};
use crate::host::Facts;
use crate::pki::Certificate;

const CLOCK_WARNING: u64 = 10;
const CLOCK_PROBLEM: u64 = 120;
/// The programs, their downloads and the first images.
const ROOM_MIB: u64 = 2048;
/// By default the kubelet deletes images at the first of these, and evicts pods at the second.
const DISK_WARNING: u8 = 85;
const DISK_PROBLEM: u8 = 90;
/// With this much free, a large disk is not about to fill.
const AMPLE_BYTES: u64 = 20 << 30;
/// `boot apply` renews from the first of these on.
const RENEWAL_DAYS: i64 = 30;
const URGENT_DAYS: i64 = 14;
const CA_WARNING_DAYS: i64 = 180;

/// For a member.
pub(crate) fn all(facts: &Facts, health: &Health, now: OffsetDateTime) -> Vec<Finding> {
    let mut found = Vec::from_iter(clock(facts));
    found.extend(health.disks.iter().filter_map(disk));
    found.extend(
        health
            .units
            .iter()
            .filter(|own| is_needed(facts, own))
            .filter_map(unit),
    );
    let unread = |why: &String| {
        Finding::problem(
            Check::Certificate,
            "a certificate is damaged",
            "see that its disk has room, and run `boot cert renew`",
        )
        .shown_by([why])
    };
    found.extend(health.unread_certificate.as_ref().map(unread));
    found.extend(certificates(facts, health, now));
    found.extend(static_pods(facts, health));
    let reboot = Finding::problem(
        Check::Reboot,
        "its distribution asks for a reboot",
        "run `boot node reboot --if-required`",
    );
    found.extend(health.reboot_due.then(|| reboot.warning_if(true)));
    found
}

/// For a host on which kubeadm has failed. Its kubelet may be stopped, or exit, for that reason alone.
pub(crate) fn of_attempt(facts: &Facts, health: &Health) -> Vec<Finding> {
    let mut found = Vec::from_iter(clock(facts));
    found.extend(health.disks.iter().filter_map(disk));
    let units = health
        .units
        .iter()
        .filter(|own| is_needed(facts, own) && (own.name != "kubelet" || own.restarting));
    found.extend(units.filter_map(unit));
    let error = facts
        .attempt
        .iter()
        .flat_map(|own| &own.first_error)
        .flat_map(|text| text.lines());
    let fix = "mend the cause, then run `boot apply`";
    found.push(
        Finding::problem(
            Check::Unfinished,
            "kubeadm began here, and has not succeeded",
            fix,
        )
        .shown_by(error),
    );
    found
}

/// Whether the node depends on the unit, or the unit is in trouble anyway.
fn is_needed(facts: &Facts, unit: &Unit) -> bool {
    let own = facts
        .record
        .as_ref()
        .and_then(|record| record.applied.first());
    let socket = own.and_then(|own| own["nodeRegistration"]["criSocket"].as_str());
    let has_file = |end: &str| facts.claimed.iter().any(|path| path.ends_with(end));
    unit.restarting
        || match unit.name.as_str() {
            "containerd" | "crio" => socket
                .unwrap_or("/containerd.sock")
                .ends_with(&format!("/{}.sock", unit.name)),
            // After a move to balancers, the VIP is the user's to give up.
            "keepalived" => has_file("/keepalived.conf") && !has_file("/boot-balancer.service"),
            "boot-balancer" => has_file("/boot-balancer.service"),
            name => name == "kubelet",
        }
}

pub(crate) fn clock(facts: &Facts) -> Option<Finding> {
    let seconds = facts.clock_ahead.unsigned_abs();
    let side = if facts.clock_ahead > 0 {
        "ahead of"
    } else {
        "behind"
    };
    let finding = Finding::problem(
        Check::Clock,
        format!("its clock is {seconds} seconds {side} this workstation's"),
        "certificates and tokens depend on it, so run `timedatectl set-ntp true` on the one that is wrong",
    );
    (seconds >= CLOCK_WARNING).then(|| finding.warning_if(seconds < CLOCK_PROBLEM))
}

/// Whether there is room to install a node, or to upgrade one.
pub(crate) fn room(facts: &Facts) -> Option<Finding> {
    let message = format!("it has {} MiB free under /var/lib", facts.disk_free_mib);
    (facts.disk_free_mib < ROOM_MIB).then(|| {
        Finding::problem(
            Check::Disk,
            message,
            format!("free at least {ROOM_MIB} MiB there"),
        )
    })
}

fn disk(disk: &Disk) -> Option<Finding> {
    let (mount, by_inodes) = (&disk.mount, disk.inodes_used_percent > disk.used_percent);
    let what = if by_inodes { "inodes" } else { "space" };
    let finding = Finding::problem(
        Check::Disk,
        format!("the disk at {mount} is {}% full", disk.fullness()),
        format!("free {what} there; `du -xh --max-depth 3 {mount} | sort -h` shows what uses it"),
    );
    let evidence = format!(
        "{} MiB of {} are free, and {}% of the inodes are in use",
        disk.free_bytes >> 20,
        disk.bytes >> 20,
        disk.inodes_used_percent
    );
    let is_mild = disk.fullness() < DISK_PROBLEM || !by_inodes && disk.free_bytes >= AMPLE_BYTES;
    (disk.fullness() >= DISK_WARNING).then(|| finding.shown_by([evidence]).warning_if(is_mild))
}

fn unit(unit: &Unit) -> Option<Finding> {
    let name = unit.name.as_str();
    let check = match name {
        "containerd" | "crio" => Check::Runtime,
        "kubelet" => Check::Kubelet,
        _ => Check::Unit,
    };
    let finding = match (unit.restarting, unit.active) {
        (true, _) => {
            let fix = format!(
                "see `journalctl -u {name}` on the host; `boot apply` puts back any of boot's files that were changed"
            );
            Finding::problem(check, format!("{name} keeps restarting"), fix)
                .shown_by([format!("systemd has restarted it {} times", unit.restarts)])
        }
        (_, false) => Finding::problem(
            check,
            format!("{name} is stopped"),
            format!("run `boot apply`, or `systemctl start {name}` on the host"),
        )
        .shown_by([format!("`systemctl is-active {name}` fails")]),
        _ => return None,
    };
    let is_users = check == Check::Unit && !["keepalived", "boot-balancer"].contains(&name);
    Some(finding.shown_by([&unit.last_error]).warning_if(is_users))
}

/// One finding for the CAs and one for the rest, each led by the certificate that ends first.
fn certificates(facts: &Facts, health: &Health, now: OffsetDateTime) -> Vec<Finding> {
    let kinds = [
        (true, CA_WARNING_DAYS, "run `boot cert rotate`"),
        (false, RENEWAL_DAYS, "run `boot cert renew`"),
    ];
    let finding = |(is_ca, days, fix): (bool, i64, &str)| {
        // Without a kubelet CA, nothing verifies the kubelet's own certificate.
        let counts = |path: &str| facts.kubelet_ca.is_some() || !path.ends_with("/kubelet.crt");
        let mut ending = Vec::from_iter(health.certificates.iter());
        // The kubelet renews its own by the time that a tenth of the lifetime is left, however short that is.
        let is_early = |path: &str, own: &Certificate| {
            path.ends_with("-current.pem")
                && (own.not_after - now) * 10 > own.not_after - own.not_before
        };
        ending.retain(|(path, own)| {
            own.is_ca == is_ca && own.days_left(now) < days && counts(path) && !is_early(path, own)
        });
        ending.sort_by_key(|(_, own)| own.not_after);
        let (path, first) = ending.first()?;
        let message = match first.days_left(now) {
            ..0 => format!("the certificate {path} has expired"),
            days => format!("the certificate {path} expires in {days} days"),
        };
        let evidence = ending
            .iter()
            .map(|(path, own)| format!("{path} is valid until {}", own.not_after.date()));
        Some(
            Finding::problem(Check::Certificate, message, fix)
                .shown_by(evidence)
                .warning_if(first.days_left(now) >= URGENT_DAYS),
        )
    };
    kinds.into_iter().filter_map(finding).collect()
}

fn static_pods(facts: &Facts, health: &Health) -> Vec<Finding> {
    let Some(record) = facts.record.as_ref().filter(|record| record.control_plane) else {
        return Vec::new();
    };
    let is_external = record
        .applied
        .get(1)
        .is_some_and(|cluster| cluster["etcd"]["external"].is_object());
    let stopped = health
        .stopped_pods
        .iter()
        .filter(|(pod, _)| *pod != "etcd" || !is_external);
    let finding = |(pod, why): (&String, &String)| {
        let fix = format!(
            "see /var/log/pods/kube-system_{pod}-* on the host; `boot apply` writes an edited or missing manifest again"
        );
        Finding::problem(Check::StaticPod, format!("{pod} is not running"), fix).shown_by([why])
    };
    stopped.map(finding).collect()
}
