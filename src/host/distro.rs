//! What differs between Debian and Ubuntu, the RHEL family, and SUSE.

use super::Facts;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Family {
    Debian,
    Rhel,
    Suse,
}

/// Something that a node needs from its distribution.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Helper {
    Program(&'static str),
    CaCertificates,
    ContainerPolicy,
    /// Installs updates on a timer.
    Updater,
}

/// A family's automatic updates.
pub struct Updates {
    /// The unit that installs them, without `.service`. Its timer has the same name.
    pub unit: &'static str,
    /// Other units whose timers it depends on.
    pub also: &'static [&'static str],
    /// A file and its text, which turn updates on and leave reboots to kured.
    pub settings: Option<(&'static str, &'static str)>,
}

const CA_BUNDLES: [&str; 4] = [
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",
    "/etc/ssl/ca-bundle.pem",
];

impl Family {
    const ALL: &[Self] = &[Self::Debian, Self::Rhel, Self::Suse];

    /// By `/etc/os-release` or, for a derivative that names no parent, by its package manager.
    pub fn of(facts: &Facts) -> Option<Self> {
        let named = facts.os.ids.iter().filter_map(|id| match id.as_str() {
            "debian" | "ubuntu" => Some(Self::Debian),
            "rhel" | "centos" | "fedora" => Some(Self::Rhel),
            "suse" | "opensuse" | "sles" => Some(Self::Suse),
            _ => None,
        });
        named
            .chain(Self::ALL.iter().copied())
            .find(|family| facts.has(family.package_manager()))
    }

    pub fn package_manager(self) -> &'static str {
        match self {
            Self::Debian => "apt-get",
            Self::Rhel => "dnf",
            Self::Suse => "zypper",
        }
    }

    pub fn updates(self) -> Updates {
        match self {
            Self::Debian => Updates {
                unit: "apt-daily-upgrade",
                also: &["apt-daily"],
                settings: Some((
                    "/etc/apt/apt.conf.d/99boot-updates",
                    "APT::Periodic::Update-Package-Lists \"1\";\n\
                     APT::Periodic::Unattended-Upgrade \"1\";\n\
                     Unattended-Upgrade::Automatic-Reboot \"false\";\n",
                )),
            },
            Self::Rhel => Updates {
                unit: "dnf-automatic-install",
                also: &[],
                settings: None,
            },
            Self::Suse => Updates {
                unit: "os-update",
                also: &[],
                settings: Some((
                    "/etc/os-update.conf",
                    "REBOOT_CMD=\"none\"\nRESTART_SERVICES=\"no\"\n",
                )),
            },
        }
    }

    /// `None` where the family has no such package.
    pub fn package(self, helper: Helper) -> Option<&'static str> {
        Some(match (helper, self) {
            (Helper::Program("modprobe"), _) => "kmod",
            (Helper::Program("conntrack"), Self::Rhel | Self::Suse) => "conntrack-tools",
            (Helper::Program("apparmor_parser"), Self::Debian) => "apparmor",
            (Helper::Program("apparmor_parser"), Self::Suse) => "apparmor-parser",
            (Helper::Program("apparmor_parser"), Self::Rhel) => return None,
            (Helper::Program("semanage"), _) => "policycoreutils-python-utils",
            (Helper::Program("needs-restarting"), _) => "dnf-utils",
            (Helper::Updater, Self::Debian) => "unattended-upgrades",
            (Helper::Updater, Self::Rhel) => "dnf-automatic",
            (Helper::Updater, Self::Suse) => "os-update",
            // Debian's container policy is part of its main one.
            (Helper::ContainerPolicy, Self::Debian) => return None,
            _ => helper.name(),
        })
    }

    /// As [`Self::package`], where the name also depends on the release.
    pub(crate) fn package_on(self, facts: &Facts, helper: Helper) -> Option<&'static str> {
        match (helper, self) {
            // `iptables` is only a virtual name there, which EPEL's iptables-legacy provides too.
            (Helper::Program("iptables"), Self::Rhel) if is_el9_or_later(facts) => {
                Some("iptables-nft")
            }
            (Helper::Updater, Self::Rhel) if uses_dnf5(facts) => Some("dnf5-plugin-automatic"),
            _ => self.package(helper),
        }
    }
}

impl Updates {
    /// As [`Family::updates`], with what differs within a family.
    pub(crate) fn of(facts: &Facts) -> Option<Self> {
        let family = Family::of(facts)?;
        let mut updates = family.updates();
        if family == Family::Rhel && uses_dnf5(facts) {
            // dnf5 has one timer, which only downloads unless it is told to install.
            updates.unit = "dnf5-automatic";
            updates.settings = Some((
                "/etc/systemd/system/dnf5-automatic.service.d/boot-install.conf",
                "# Written by boot.\n[Service]\nExecStart=\n\
                 ExecStart=/usr/bin/dnf5 automatic --timer --installupdates\n",
            ));
        } else if facts.os.ids.iter().any(|id| id == "amzn") {
            updates.settings = Some((Self::RELEASE, "latest\n"));
        }
        Some(updates)
    }

    /// Without this file, Amazon Linux sees no package newer than its image.
    pub(crate) const RELEASE: &str = "/etc/dnf/vars/releasever";
}

/// Fedora and Amazon Linux count too, since their numbers are higher.
fn is_el9_or_later(facts: &Facts) -> bool {
    let related = |id: &String| ["rhel", "centos", "fedora"].contains(&id.as_str());
    let mut words = facts.os.name.split([' ', '.']);
    let major = words.find_map(|word| word.parse::<u32>().ok());
    facts.os.ids.iter().any(related) && major >= Some(9)
}

/// A host with both keeps dnf 4's updater, if that is installed.
fn uses_dnf5(facts: &Facts) -> bool {
    facts.has("dnf5") && !facts.exists("/usr/lib/systemd/system/dnf-automatic-install.timer")
}

/// The package with `br_netfilter` and iptables' modules, if the host is a RHEL 10 without it, as
/// cloud images are. With no version in the name, dnf would install the newest kernel's.
pub(crate) fn missing_kernel_modules(facts: &Facts) -> Option<String> {
    let kernel = &facts.kernel;
    let (version, flavour) = match kernel.split_once('+') {
        Some((version, flavour)) => (version, format!("-{flavour}")),
        None => (kernel.as_str(), String::new()),
    };
    // Oracle's and ELRepo's kernels, `el10uek` and `el10.elrepo`, are packaged otherwise.
    let tag = version.rsplit('.').nth(1)?.strip_prefix("el")?;
    let major: u32 = tag.split('_').next()?.parse().ok()?;
    let module = format!("/lib/modules/{kernel}/kernel/net/bridge/br_netfilter.ko");
    let present = facts.exists("/proc/sys/net/bridge")
        || facts.paths.iter().any(|path| path.starts_with(&module));
    (major >= 10 && !present && Family::of(facts) == Some(Family::Rhel))
        .then(|| format!("kernel{flavour}-modules-extra-{version}"))
}

impl Helper {
    pub fn name(self) -> &'static str {
        match self {
            Self::Program(name) => name,
            Self::CaCertificates => "ca-certificates",
            Self::ContainerPolicy => "container-selinux",
            Self::Updater => "automatic updates",
        }
    }

    pub fn is_on(self, facts: &Facts) -> bool {
        match self {
            Self::Program(name) => facts.has(name),
            Self::CaCertificates => CA_BUNDLES.iter().any(|path| facts.exists(path)),
            Self::Updater => {
                facts.has("unattended-upgrade")
                    || facts.has("dnf-automatic") && !uses_dnf5(facts)
                    || facts.exists("/usr/lib/systemd/system/dnf5-automatic.timer")
                    || facts.exists("/usr/lib/systemd/system/os-update.timer")
            }
            Self::ContainerPolicy => {
                (facts.paths.iter()).any(|path| path.starts_with("/usr/share/selinux/packages/"))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn family(ids: &str, programs: &str) -> Option<Family> {
        let mut facts = Facts::default();
        facts.os.ids = ids.split_whitespace().map(str::to_owned).collect();
        facts.programs = programs.split_whitespace().map(str::to_owned).collect();
        Family::of(&facts)
    }

    #[test]
    fn the_distribution_decides_between_two_package_managers() {
        let all = "apt-get dnf zypper";
        assert_eq!(family("rocky rhel centos", all), Some(Family::Rhel));
        assert_eq!(family("opensuse-leap suse", all), Some(Family::Suse));
        assert_eq!(family("linuxmint ubuntu", all), Some(Family::Debian));
    }

    #[test]
    fn a_family_needs_its_package_manager_and_no_more() {
        assert_eq!(family("openEuler", "dnf"), Some(Family::Rhel));
        assert_eq!(family("centos rhel", "yum"), None);
        assert_eq!(family("unheard-of", "unheard-of"), None);
    }

    fn with_dnf(ids: &str, name: &str) -> Facts {
        let mut facts = Facts::default();
        facts.os.ids = ids.split(' ').map(str::to_owned).collect();
        facts.os.name = name.to_owned();
        facts.programs.insert("dnf".to_owned());
        facts
    }

    #[test]
    fn iptables_is_asked_for_by_its_real_name() {
        for (ids, name, expected) in [
            (
                "rocky rhel",
                "Rocky Linux 8.10 (Green Obsidian)",
                "iptables",
            ),
            (
                "rhel",
                "Red Hat Enterprise Linux 9.6 (Plow)",
                "iptables-nft",
            ),
            ("centos", "CentOS Stream 10 (Coughlan)", "iptables-nft"),
            (
                "amzn fedora",
                "Amazon Linux 2023.6.20241031",
                "iptables-nft",
            ),
            ("openEuler", "openEuler 24.03 (LTS)", "iptables"),
        ] {
            let package =
                Family::Rhel.package_on(&with_dnf(ids, name), Helper::Program("iptables"));
            assert_eq!(package, Some(expected), "{name}");
        }
    }

    #[test]
    fn rhel_10_gets_the_extra_modules_of_the_kernel_that_runs() {
        let missing = |kernel: &str, path: &str| {
            let mut facts = with_dnf("rhel", "");
            facts.kernel = kernel.to_owned();
            facts.paths.insert(path.to_owned());
            missing_kernel_modules(&facts).unwrap_or_default()
        };
        let module = |kernel| format!("/lib/modules/{kernel}/kernel/net/bridge/br_netfilter.ko.xz");
        let running = "6.12.0-55.9.1.el10_0.x86_64";
        assert_eq!(
            missing(running, &module("6.12.0-124.el10.x86_64")),
            format!("kernel-modules-extra-{running}")
        );
        assert_eq!(
            missing("6.12.0-55.el10.aarch64+64k", ""),
            "kernel-64k-modules-extra-6.12.0-55.el10.aarch64"
        );
        assert_eq!(missing(running, &module(running)), "");
        assert_eq!(missing(running, "/proc/sys/net/bridge"), "");
        for other in [
            "5.14.0-503.el9.x86_64",
            "6.12.0-1.el10uek.x86_64",
            "6.17.1-1.el10.elrepo.x86_64",
        ] {
            assert_eq!(missing(other, ""), "");
        }
    }

    #[test]
    fn dnf5_has_another_updater() {
        let mut facts = with_dnf("fedora", "Fedora Linux 42");
        assert_eq!(Updates::of(&facts).unwrap().unit, "dnf-automatic-install");
        facts.programs.insert("dnf5".to_owned());
        let updates = Updates::of(&facts).unwrap();
        assert_eq!(updates.unit, "dnf5-automatic");
        assert!(updates.settings.unwrap().1.contains("--installupdates"));
        let package = Family::Rhel.package_on(&facts, Helper::Updater);
        assert_eq!(package, Some("dnf5-plugin-automatic"));
        assert!(!Helper::Updater.is_on(&facts));
        facts
            .paths
            .insert("/usr/lib/systemd/system/dnf5-automatic.timer".to_owned());
        assert!(Helper::Updater.is_on(&facts));
    }

    #[test]
    fn the_scripts_know_every_package_manager() {
        let probe = include_str!("sh/facts.sh");
        let installer = include_str!("../steps/packages.sh");
        for manager in Family::ALL.iter().map(|family| family.package_manager()) {
            let probed = probe.split([' ', ';']).any(|word| word == manager);
            assert!(probed, "facts.sh does not look for {manager}");
            let branch = format!("    {manager}) ");
            assert!(installer.contains(&branch), "packages.sh lacks {manager}");
        }
    }
}
