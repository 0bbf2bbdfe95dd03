//! A host's typed facts, from one probe.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use ipnet::IpNet;
use time::OffsetDateTime;

use super::InForce;
use super::record::{Attempt, Record};
use super::sections::Sections;
use super::shared_pki::{FORMER_CA, ROTATION_KEYS};
use crate::error::Result;
use crate::pki::Certificate;
use crate::release::Arch;

/// With a digest after it, the file that lists the etcd members of an unfinished joint start.
pub(crate) const FIRST_MEMBERS: &str = "/var/lib/boot/pending/first-members-";

#[derive(Clone, Default)]
pub struct Facts {
    pub hostname: String,
    pub kernel: String,
    /// As `uname -m` prints it.
    pub machine: String,
    pub os: Os,
    pub machine_id: String,
    /// Differs between any two running hosts, clones too.
    pub boot_id: String,
    /// Seconds that the host's clock is ahead of the workstation's.
    pub clock_ahead: i64,
    pub cpus: u64,
    pub memory_mib: u64,
    /// Free under `/var/lib`.
    pub disk_free_mib: u64,
    /// The controllers of cgroup v2; `None` on cgroup v1.
    pub cgroup_controllers: Option<Vec<String>>,
    pub swaps: Vec<String>,
    /// What would turn swap on at the next boot: `fstab DEVICE`, `unit NAME` or `generated NAME`.
    pub swap_sources: BTreeSet<String>,
    pub ufw_enabled: bool,
    /// Interfaces on which the kernel itself follows router advertisements.
    pub accepting_ra: BTreeSet<String>,
    /// `None` where SELinux is off.
    pub selinux_enforcing: Option<bool>,
    pub apparmor: bool,
    pub addresses: Vec<Address>,
    /// Interfaces with a default route, the preferred one first.
    pub default_interfaces: Vec<String>,
    pub nameservers: Vec<String>,
    pub listening: BTreeSet<u16>,
    /// Those of the probe's list that are installed.
    pub programs: BTreeSet<String>,
    /// Those of the probe's list that exist.
    pub paths: BTreeSet<String>,
    pub units: BTreeMap<String, UnitState>,
    pub record: Option<Record>,
    pub attempt: Option<Attempt>,
    /// The files that boot has written here.
    pub claimed: BTreeSet<String>,
    pub ca: Option<Certificate>,
    pub kubelet_ca: Option<Certificate>,
    pub kubelet_cert: Option<Certificate>,
    pub in_force: InForce,
    /// A long action of an earlier run is still going.
    pub busy: bool,
    /// Whether this host has an API server of its own that is ready.
    pub api_ready: bool,
}

#[derive(Debug, Clone, Default)]
pub struct Os {
    /// `ID`, then each of `ID_LIKE`.
    pub ids: Vec<String>,
    pub name: String,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Address {
    pub interface: String,
    pub net: IpNet,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct UnitState {
    pub exists: bool,
    pub active: bool,
    /// systemd has yet to finish starting or stopping it.
    pub queued: bool,
    pub enabled: bool,
}

impl Facts {
    pub const PROBE: &str = concat!(
        include_str!("sh/curl.sh"),
        include_str!("sh/ready.sh"),
        include_str!("sh/in_force.sh"),
        include_str!("sh/facts.sh")
    );

    /// `asked` and `answered` are the workstation's times around the probe.
    pub fn parse(output: &str, asked: OffsetDateTime, answered: OffsetDateTime) -> Result<Self> {
        let sections = Sections::whole(output)?;
        let word = |name: &str, index: usize| {
            let line = sections.lines(name).last().unwrap_or_default();
            line.split_whitespace().nth(index).unwrap_or_default()
        };
        let number = |name: &str, index: usize| word(name, index).parse::<u64>().unwrap_or(0);
        let set = |name: &str| sections.lines(name).map(str::to_owned).collect();
        let certificate = |name: &str| Certificate::parse(sections.get(name)?.as_bytes()).ok();
        let clock = word("time", 0).parse().unwrap_or(asked.unix_timestamp());
        let in_force = InForce::parse(&sections);
        Ok(Self {
            hostname: word("uname", 0).to_owned(),
            kernel: word("uname", 1).to_owned(),
            machine: word("uname", 2).to_owned(),
            os: parse_os(sections.text("os-release")),
            machine_id: sections.text("machine-id").to_owned(),
            boot_id: sections.text("boot-id").to_owned(),
            clock_ahead: clock
                - clock
                    .min(answered.unix_timestamp())
                    .max(asked.unix_timestamp()),
            cpus: number("cpus", 0),
            memory_mib: number("memory", 1) / 1024,
            disk_free_mib: number("disk", 3) / 1024,
            cgroup_controllers: sections
                .get("cgroup-controllers")
                .map(|text| text.split_whitespace().map(str::to_owned).collect()),
            swaps: (sections.lines("swaps").skip(1))
                .filter_map(|line| Some(line.split_whitespace().next()?.to_owned()))
                .collect(),
            swap_sources: set("swap-sources"),
            ufw_enabled: sections.lines("ufw").any(|line| {
                line.replace(['"', '\''], "")
                    .trim()
                    .eq_ignore_ascii_case("ENABLED=yes")
            }),
            accepting_ra: set("accepting-ra"),
            selinux_enforcing: sections.get("selinux").map(|mode| mode == "1"),
            apparmor: sections.text("apparmor") == "Y",
            addresses: sections
                .lines("addresses")
                .filter_map(parse_address)
                .collect(),
            default_interfaces: words_after(sections.text("routes"), "dev"),
            nameservers: (sections.lines("resolv.conf"))
                .filter_map(|line| Some(line.strip_prefix("nameserver")?.trim().to_owned()))
                .collect(),
            listening: (sections.lines("listening"))
                .filter_map(|line| u16::from_str_radix(line.rsplit(':').next()?, 16).ok())
                .collect(),
            programs: set("programs"),
            paths: set("paths"),
            units: parse_units(sections.text("units"))
                .map(|(id, state)| (id.trim_end_matches(".service").to_owned(), state))
                .collect(),
            record: sections.get("record").map(Record::parse).transpose()?,
            attempt: sections.get("attempt").map(|kind| Attempt {
                init: kind == "init",
                first_error: sections.get("attempt-error").map(str::to_owned),
            }),
            claimed: set("files"),
            ca: certificate("ca"),
            kubelet_ca: certificate("kubelet-ca"),
            kubelet_cert: certificate("kubelet-cert"),
            busy: sections.text("busy") == "yes",
            api_ready: sections.text("api") == "ready" && !in_force.expired(answered),
            in_force,
        })
    }

    pub fn arch(&self) -> Option<Arch> {
        Arch::from_uname(&self.machine)
    }

    pub fn has(&self, program: &str) -> bool {
        self.programs.contains(program)
    }

    pub fn exists(&self, path: &str) -> bool {
        self.paths.contains(path)
    }

    pub fn unit(&self, name: &str) -> UnitState {
        self.units.get(name).copied().unwrap_or_default()
    }

    pub fn address(&self, address: IpAddr) -> Option<&Address> {
        self.addresses.iter().find(|own| own.net.addr() == address)
    }

    /// Whether work that follows a join, such as `network`, has yet to succeed.
    pub fn owes(&self, work: &str) -> bool {
        self.exists(&format!("/var/lib/boot/pending/{work}"))
    }

    /// That file, if the host began to start together with other control planes and has not finished.
    pub(crate) fn first_members(&self) -> Option<&str> {
        let mut paths = self.paths.iter().map(String::as_str);
        paths.find(|path| self.attempt.is_some() && path.starts_with(FIRST_MEMBERS))
    }

    /// Whether the host is a control plane in the middle of `boot cert rotate`.
    pub(crate) fn is_rotating(&self) -> bool {
        self.exists(ROTATION_KEYS)
    }

    /// The hashes of the CAs that the host's cluster has had, or is giving up.
    pub(crate) fn former_cas(&self) -> impl Iterator<Item = &str> {
        self.paths
            .iter()
            .filter_map(|path| path.strip_prefix(FORMER_CA))
    }

    /// Whether the host runs containers with a runtime that boot did not install.
    pub(crate) fn has_own_runtime(&self) -> bool {
        let sockets = [
            "/run/containerd/containerd.sock",
            "/run/crio/crio.sock",
            "/run/cri-dockerd.sock",
        ];
        !["containerd", "cri-o"]
            .iter()
            .any(|name| self.in_force.versions.contains_key(*name))
            && (self.is_member() || sockets.iter().any(|socket| self.exists(socket)))
    }

    pub fn has_control_plane_state(&self) -> bool {
        [
            "/etc/kubernetes/admin.conf",
            "/etc/kubernetes/manifests/kube-apiserver.yaml",
            "/etc/kubernetes/manifests/etcd.yaml",
            "/var/lib/etcd/member",
        ]
        .iter()
        .any(|path| self.exists(path))
    }

    /// Whether kubeadm, run by anyone, has left something here.
    pub fn has_cluster_state(&self) -> bool {
        self.has_control_plane_state() || self.exists("/etc/kubernetes/kubelet.conf")
    }

    /// Whether the host finished joining, and has not been wiped since.
    pub fn is_member(&self) -> bool {
        self.record.is_some() && self.attempt.is_none() && self.has_cluster_state()
    }
}

fn parse_os(text: &str) -> Os {
    let field = |key: &str| {
        let value = text.lines().find_map(|line| line.strip_prefix(key));
        value.unwrap_or_default().trim_matches(['"', '\''])
    };
    let ids = [field("ID="), field("ID_LIKE=")].join(" ");
    Os {
        ids: ids.split_whitespace().map(str::to_owned).collect(),
        name: field("PRETTY_NAME=").to_owned(),
    }
}

/// One line of `ip -o addr`. Addresses that will not last are left out.
fn parse_address(line: &str) -> Option<Address> {
    let words: Vec<&str> = line.split_whitespace().collect();
    let fleeting = ["temporary", "deprecated", "dadfailed"];
    // keepalived marks an IPv6 VIP as deprecated, so that the host sends nothing from it.
    let is_vip = words.contains(&"nodad") && words.get(3)?.ends_with("/128");
    if !is_vip && fleeting.iter().any(|flag| words.contains(flag)) {
        return None;
    }
    let text = words.get(3)?;
    // A point-to-point address has no prefix length of its own.
    let net = text.parse().or(text.parse::<IpAddr>().map(IpNet::from));
    Some(Address {
        interface: (*words.get(1)?).to_owned(),
        net: net.ok()?,
    })
}

fn words_after(text: &str, marker: &str) -> Vec<String> {
    let words: Vec<&str> = text.split_whitespace().collect();
    let marked = words.windows(2).filter(|pair| pair[0] == marker);
    marked.map(|pair| pair[1].to_owned()).collect()
}

/// The blocks of `systemctl show`, in the order that the units were named.
pub(super) fn parse_units(text: &str) -> impl Iterator<Item = (&str, UnitState)> {
    text.split("\n\n").filter(|b| !b.is_empty()).map(|block| {
        let field = |key: &str| {
            let value = block.lines().find_map(|line| line.strip_prefix(key));
            value.unwrap_or_default()
        };
        let active = matches!(field("ActiveState="), "active" | "reloading");
        let state = UnitState {
            // `apt remove` leaves a mask where the package's unit was.
            exists: active || !matches!(field("LoadState="), "not-found" | "masked"),
            active,
            queued: !field("Job=").is_empty(),
            enabled: field("UnitFileState=") == "enabled",
        };
        (field("Id="), state)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(output: &str) -> Result<Facts> {
        let at = |seconds| OffsetDateTime::from_unix_timestamp(seconds).unwrap();
        Facts::parse(output, at(1000), at(1005))
    }

    #[test]
    fn half_an_answer_is_not_a_blank_host() {
        assert!(parse("\n== uname\nw1 6.1.0 x86_64\n").is_err());
    }

    #[test]
    fn a_slow_probe_is_not_clock_skew() {
        let ahead = |time: i64| parse(&format!("\n== time\n{time}\n\n== end\n")).unwrap();
        assert_eq!(ahead(1004).clock_ahead, 0);
        assert_eq!(ahead(1065).clock_ahead, 60);
        assert_eq!(ahead(940).clock_ahead, -60);
    }

    #[test]
    fn addresses_that_will_not_last_are_left_out() {
        let facts = parse(
            "\n== addresses\n\
             2: eth0    inet 10.0.0.5/24 brd 10.0.0.255 scope global eth0\\ valid_lft forever\n\
             2: eth0    inet6 fd00::9/64 scope global temporary dynamic \\ valid_lft 5sec\n\
             3: tun0    inet 10.8.0.6 peer 10.8.0.5/32 scope global tun0\n\n== end\n",
        );
        let nets: Vec<String> = (facts.unwrap().addresses.iter())
            .map(|address| address.net.to_string())
            .collect();
        assert_eq!(nets, ["10.0.0.5/24", "10.8.0.6/32"]);
    }

    #[test]
    fn a_mask_is_no_unit_unless_it_still_runs() {
        let facts = parse(
            "\n== units\nId=docker.service\nLoadState=masked\nActiveState=inactive\n\n\
             Id=crio.service\nLoadState=masked\nActiveState=active\n\n== end\n",
        )
        .unwrap();
        assert!(!facts.unit("docker").exists && facts.unit("crio").exists);
    }

    #[test]
    fn a_record_from_a_newer_boot_is_refused() {
        let error = parse("\n== record\n{\"format\":2}\n\n== end\n")
            .err()
            .unwrap();
        assert!(error.message.contains("newer boot"), "{error}");
    }
}
