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
                    || facts.has("dnf-automatic")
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
