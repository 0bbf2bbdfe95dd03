//! How a member is doing: its disks, units, static pods and certificates.

pub(crate) mod checks;
mod finding;

use std::collections::BTreeMap;

use serde::Serialize;

pub(crate) use self::finding::{Check, Finding, order};
use super::sections::Sections;
use super::{Remote, Script, certificates};
use crate::error::{Error, Result};
use crate::pki::Certificate;
use crate::shell::join;

/// A unit that systemd has restarted this often, and that has run for under a minute since.
const RESTARTS: u64 = 3;

#[derive(Clone, Default)]
pub(crate) struct Health {
    pub disks: Vec<Disk>,
    /// The units that a node may have, and any other that keeps restarting.
    pub units: Vec<Unit>,
    /// The static pods that have no process, each with its last words.
    pub stopped_pods: BTreeMap<String, String>,
    pub reboot_due: bool,
    pub certificates: Vec<(String, Certificate)>,
    /// Why the certificates could not be listed.
    pub unread_certificate: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub(crate) struct Disk {
    pub mount: String,
    pub bytes: u64,
    pub free_bytes: u64,
    pub used_percent: u8,
    pub inodes_used_percent: u8,
}

#[derive(Clone, Default)]
pub(crate) struct Unit {
    pub name: String,
    pub active: bool,
    pub restarting: bool,
    pub restarts: u64,
    pub last_error: String,
}

impl Health {
    /// `etcd_data` is etcd's folder, if it is not the default.
    pub async fn read(remote: &Remote, etcd_data: Option<&str>) -> Result<Self> {
        let body = format!(
            "set +e\nset -- {}\n{}",
            join(etcd_data),
            concat!(
                include_str!("../sh/last_error.sh"),
                include_str!("../sh/reboot_due.sh"),
                include_str!("probe.sh")
            )
        );
        let script = Script::new("read the host's health", body);
        let (output, certificates) = tokio::join!(remote.read(&script), certificates::list(remote));
        let health = Self::parse(&remote.secrets.mask(&output?))?;
        if health.disks.is_empty() || health.units.is_empty() {
            return Err(Error::failed("`df` or `systemctl show` gives no answer"));
        }
        Ok(Self {
            unread_certificate: certificates.as_ref().err().map(Error::to_string),
            certificates: certificates.unwrap_or_default(),
            ..health
        })
    }

    fn parse(output: &str) -> Result<Self> {
        let sections = Sections::whole(output)?;
        let uptime: u64 = sections.text("uptime").parse().unwrap_or(0);
        let unit = |block: &str| {
            let field = |key: &str| {
                block
                    .lines()
                    .find_map(|line| line.strip_prefix(key))
                    .unwrap_or_default()
            };
            let number = |key: &str| field(key).parse::<u64>().unwrap_or(0);
            let (name, restarts) = (
                field("Id=").trim_end_matches(".service"),
                number("NRestarts="),
            );
            let is_young =
                uptime.saturating_sub(number("ActiveEnterTimestampMonotonic=") / 1_000_000) < 60;
            let restarting =
                field("SubState=") == "auto-restart" || restarts >= RESTARTS && is_young;
            (!name.is_empty()).then(|| Unit {
                name: name.to_owned(),
                active: matches!(field("ActiveState="), "active" | "reloading"),
                restarting,
                restarts,
                last_error: sections.text(&format!("error {name}")).to_owned(),
            })
        };
        let mut health = Self {
            stopped_pods: sections
                .of_kind("stopped")
                .map(|(pod, why)| (pod.to_owned(), why.to_owned()))
                .collect(),
            reboot_due: sections.text("reboot") == "due",
            ..Self::default()
        };
        for disk in sections.lines("disks").filter_map(Disk::parse) {
            health.disks.extend(
                health
                    .disks
                    .iter()
                    .all(|known| known.mount != disk.mount)
                    .then_some(disk),
            );
        }
        for unit in sections.text("units").split("\n\n").filter_map(unit) {
            health.units.extend(
                health
                    .units
                    .iter()
                    .all(|known| known.name != unit.name)
                    .then_some(unit),
            );
        }
        Ok(health)
    }
}

impl Disk {
    /// A file system without inodes has a dash in their column.
    fn parse(line: &str) -> Option<Self> {
        let [mount @ .., size, free, used, inodes] =
            &line.split_whitespace().collect::<Vec<&str>>()[..]
        else {
            return None;
        };
        let percent = |text: &str| text.trim_end_matches('%').parse().unwrap_or(0);
        Some(Self {
            mount: mount.join(" "),
            bytes: size.parse::<u64>().ok()? * 1024,
            free_bytes: free.parse::<u64>().ok()? * 1024,
            used_percent: percent(used),
            inodes_used_percent: percent(inodes),
        })
    }

    /// Of its space or its inodes, whichever is fuller.
    pub fn fullness(&self) -> u8 {
        self.used_percent.max(self.inodes_used_percent)
    }
}

#[cfg(test)]
mod tests {
    use time::OffsetDateTime;

    use super::*;
    use crate::host::Facts;

    #[test]
    fn causes_come_before_their_symptoms() {
        let unit = |name: &str, state: &str, restarts: u64, since: u64| {
            format!(
                "Id={name}.service\nUnitFileState=enabled\nActiveState={state}\nNRestarts={restarts}\nActiveEnterTimestampMonotonic={since}000000\n\n"
            )
        };
        let units = [
            unit("kubelet", "active", 7, 990),
            unit("containerd", "failed", 0, 5),
            unit("keepalived", "active", 9, 5),
        ];
        let output = format!(
            "\n== disks\n/ 1000 10 99% 5%\n/ 1000 10 99% 5%\n/my disk 9 8 1% -\n== uptime\n1000\n== units\n{}\n== reboot\ndue\n== end\n",
            units.concat()
        );
        let health = Health::parse(&output).unwrap();
        assert_eq!(health.disks[1].mount, "/my disk");
        let mut found = checks::all(&Facts::default(), &health, OffsetDateTime::UNIX_EPOCH);
        order(&mut found);
        let shown = Vec::from_iter(found.iter().map(|own| (own.check, own.is_problem())));
        assert_eq!(
            shown,
            [
                (Check::Disk, true),
                (Check::Runtime, true),
                (Check::Kubelet, true),
                (Check::Reboot, false)
            ]
        );
    }
}
