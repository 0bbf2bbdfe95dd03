//! Everything that varies by Kubernetes minor. A new release is one new row, and its CRI-O and Calico.

use semver::Version;
use time::Date;

use super::Wanted;
use crate::error::{Error, Result};

pub(super) const DEFAULT_MINOR: u64 = 36;

/// Rows below this minor serve `boot render` only.
pub const OLDEST_ON_HOSTS: u64 = 31;

#[derive(Debug, PartialEq, Eq)]
pub struct Minor {
    pub minor: u64,
    pub newest_patch: u64,
    /// `YYYY-MM-DD`.
    pub end_of_life: &'static str,
    pub kubeadm_api: &'static str,
    /// Whether the kubelet starts on cgroup v1 without being told to.
    pub cgroup_v1: bool,
    /// Image tags move within a minor, so `pause`, `etcd` and `coredns` are for when there is no
    /// kubeadm to ask.
    pub pause: &'static str,
    pub etcd: &'static str,
    pub coredns: &'static str,
    /// The long-term series, 2.3, where upstream allows it; otherwise 2.0, which still gets fixes.
    pub containerd: &'static str,
    /// An image tag.
    pub metrics_server: &'static str,
    /// An image tag.
    pub kured: &'static str,
    /// A chart version.
    pub cilium: &'static str,
}

#[rustfmt::skip]
static TABLE: &[Minor] = &[
    Minor { minor: 22, newest_patch: 17, end_of_life: "2022-12-08", kubeadm_api: "v1beta3", cgroup_v1: true,
            pause: "3.5", etcd: "3.5.6-0", coredns: "v1.8.4", containerd: "2.0.14",
            metrics_server: "v0.6.4", kured: "1.9.2", cilium: "1.12.19" },
    Minor { minor: 23, newest_patch: 17, end_of_life: "2023-02-28", kubeadm_api: "v1beta3", cgroup_v1: true,
            pause: "3.6", etcd: "3.5.6-0", coredns: "v1.8.6", containerd: "2.0.14",
            metrics_server: "v0.6.4", kured: "1.10.2", cilium: "1.13.18" },
    Minor { minor: 24, newest_patch: 17, end_of_life: "2023-07-28", kubeadm_api: "v1beta3", cgroup_v1: true,
            pause: "3.7", etcd: "3.5.6-0", coredns: "v1.8.6", containerd: "2.0.14",
            metrics_server: "v0.6.4", kured: "1.12.2", cilium: "1.14.19" },
    Minor { minor: 25, newest_patch: 16, end_of_life: "2023-10-28", kubeadm_api: "v1beta3", cgroup_v1: true,
            pause: "3.8", etcd: "3.5.9-0", coredns: "v1.9.3", containerd: "2.0.14",
            metrics_server: "v0.6.4", kured: "1.13.2", cilium: "1.14.19" },
    Minor { minor: 26, newest_patch: 15, end_of_life: "2024-02-28", kubeadm_api: "v1beta3", cgroup_v1: true,
            pause: "3.9", etcd: "3.5.10-0", coredns: "v1.9.3", containerd: "2.0.14",
            metrics_server: "v0.6.4", kured: "1.14.2", cilium: "1.15.19" },
    Minor { minor: 27, newest_patch: 16, end_of_life: "2024-07-16", kubeadm_api: "v1beta3", cgroup_v1: true,
            pause: "3.9", etcd: "3.5.12-0", coredns: "v1.10.1", containerd: "2.0.14",
            metrics_server: "v0.7.2", kured: "1.15.1", cilium: "1.16.19" },
    Minor { minor: 28, newest_patch: 15, end_of_life: "2024-10-22", kubeadm_api: "v1beta3", cgroup_v1: true,
            pause: "3.9", etcd: "3.5.15-0", coredns: "v1.10.1", containerd: "2.0.14",
            metrics_server: "v0.7.2", kured: "1.16.2", cilium: "1.16.19" },
    Minor { minor: 29, newest_patch: 15, end_of_life: "2025-02-28", kubeadm_api: "v1beta3", cgroup_v1: true,
            pause: "3.9", etcd: "3.5.16-0", coredns: "v1.11.1", containerd: "2.0.14",
            metrics_server: "v0.7.2", kured: "1.17.1", cilium: "1.17.18" },
    Minor { minor: 30, newest_patch: 14, end_of_life: "2025-07-15", kubeadm_api: "v1beta3", cgroup_v1: true,
            pause: "3.9", etcd: "3.5.15-0", coredns: "v1.11.3", containerd: "2.0.14",
            metrics_server: "v0.7.2", kured: "1.17.1", cilium: "1.18.14" },
    Minor { minor: 31, newest_patch: 14, end_of_life: "2025-11-11", kubeadm_api: "v1beta4", cgroup_v1: true,
            pause: "3.10", etcd: "3.5.24-0", coredns: "v1.11.3", containerd: "2.0.14",
            metrics_server: "v0.8.1", kured: "1.19.0", cilium: "1.18.14" },
    Minor { minor: 32, newest_patch: 13, end_of_life: "2026-02-28", kubeadm_api: "v1beta4", cgroup_v1: true,
            pause: "3.10", etcd: "3.5.24-0", coredns: "v1.11.3", containerd: "2.0.14",
            metrics_server: "v0.8.1", kured: "1.20.0", cilium: "1.18.14" },
    Minor { minor: 33, newest_patch: 13, end_of_life: "2026-06-28", kubeadm_api: "v1beta4", cgroup_v1: true,
            pause: "3.10", etcd: "3.5.24-0", coredns: "v1.12.0", containerd: "2.0.14",
            metrics_server: "v0.8.1", kured: "1.21.0", cilium: "1.20.0" },
    Minor { minor: 34, newest_patch: 11, end_of_life: "2026-10-27", kubeadm_api: "v1beta4", cgroup_v1: true,
            pause: "3.10.1", etcd: "3.6.5-0", coredns: "v1.12.1", containerd: "2.0.14",
            metrics_server: "v0.9.0", kured: "1.22.1", cilium: "1.20.0" },
    Minor { minor: 35, newest_patch: 9, end_of_life: "2027-02-28", kubeadm_api: "v1beta4", cgroup_v1: false,
            pause: "3.10.1", etcd: "3.6.6-0", coredns: "v1.13.1", containerd: "2.3.7",
            metrics_server: "v0.9.0", kured: "1.23.0", cilium: "1.20.0" },
    Minor { minor: 36, newest_patch: 4, end_of_life: "2027-06-28", kubeadm_api: "v1beta4", cgroup_v1: false,
            pause: "3.10.2", etcd: "3.6.8-0", coredns: "v1.14.2", containerd: "2.3.7",
            metrics_server: "v0.9.0", kured: "1.23.0", cilium: "1.20.0" },
    Minor { minor: 37, newest_patch: 3, end_of_life: "2027-10-28", kubeadm_api: "v1beta4", cgroup_v1: false,
            pause: "3.10.2", etcd: "3.7.0-0", coredns: "v1.14.6", containerd: "2.3.7",
            metrics_server: "v0.9.0", kured: "1.23.0", cilium: "1.20.0" },
];

impl Minor {
    pub fn newest(&self) -> Version {
        Version::new(1, self.minor, self.newest_patch)
    }

    /// The ConfigMap in `kube-system` that holds the kubelets' shared configuration.
    pub fn kubelet_config_map(&self) -> String {
        match self.minor {
            minor @ ..24 => format!("kubelet-config-1.{minor}"),
            _ => "kubelet-config".to_owned(),
        }
    }
}

/// The newest CRI-O that this boot knows for a minor. Its releases have Kubernetes' numbers.
pub(crate) fn crio(minor: u64) -> Version {
    let patch = match minor {
        31..=33 => 13,
        34 => 11,
        35 => 6,
        36 => 3,
        _ => 0,
    };
    Version::new(1, minor, patch)
}

/// The version of Calico's chart for a minor.
pub(crate) fn calico(minor: u64) -> &'static str {
    match minor {
        ..=31 => "v3.30.7",
        32..=33 => "v3.31.7",
        34..=36 => "v3.32.3",
        _ => "v3.33.0",
    }
}

/// Every row, oldest first.
pub fn rows() -> &'static [Minor] {
    TABLE
}

/// The row of `minor`, or the nearest one when it is outside the table.
pub fn row(minor: u64) -> &'static Minor {
    let newest = &TABLE[TABLE.len() - 1];
    TABLE
        .iter()
        .find(|row| row.minor >= minor)
        .unwrap_or(newest)
}

/// Whether boot may put this version on hosts. What it returns is a warning.
pub fn check_support(wanted: Wanted, allow_untested: bool, today: Date) -> Result<Option<String>> {
    let (minor, row) = (wanted.minor, row(wanted.minor));
    if minor < OLDEST_ON_HOSTS {
        return Err(Error::usage(format!(
            "Kubernetes {wanted} is too old: boot installs 1.{OLDEST_ON_HOSTS} and later"
        ))
        .with_hint(format!(
            "set kubernetes = \"1.{DEFAULT_MINOR}\"; older versions work with `boot render` only"
        )));
    }
    if minor > row.minor {
        let untested = format!(
            "Kubernetes {wanted} is newer than this boot, which knows up to 1.{}",
            row.minor
        );
        if allow_untested {
            return Ok(Some(format!("{untested}; this pairing is untested")));
        }
        return Err(Error::usage(untested).with_hint(
            "update boot, or set allow_untested_version = true at the top of cluster.toml",
        ));
    }
    // ISO dates sort as text.
    Ok((today.to_string().as_str() > row.end_of_life).then(|| {
        format!(
            "Kubernetes 1.{minor} reached its end of life on {} and gets no more security fixes",
            row.end_of_life
        )
    }))
}

#[cfg(test)]
mod tests {
    use time::macros::{date, format_description};

    use super::*;

    #[test]
    fn rows_are_consecutive_and_well_formed() {
        for pair in TABLE.windows(2) {
            assert_eq!(pair[0].minor + 1, pair[1].minor);
            assert!(pair[0].end_of_life < pair[1].end_of_life);
        }
        for row in TABLE {
            Date::parse(row.end_of_life, format_description!("[year]-[month]-[day]")).unwrap();
            assert_eq!(Version::parse(row.containerd).unwrap().major, 2);
            for version in [row.metrics_server, row.coredns, row.kured, row.cilium] {
                Version::parse(version.trim_start_matches('v')).unwrap();
            }
        }
    }

    #[test]
    fn a_minor_outside_the_table_gets_the_nearest_row() {
        assert_eq!(row(3), &TABLE[0]);
        assert_eq!(row(99), TABLE.last().unwrap());
        assert_eq!(row(23).kubelet_config_map(), "kubelet-config-1.23");
        assert_eq!(row(24).kubelet_config_map(), "kubelet-config");
    }

    #[test]
    fn support_refuses_warns_or_says_nothing() {
        let check = |text: &str, allow, today| check_support(text.parse().unwrap(), allow, today);
        let (last_day, next_day) = (date!(2026 - 10 - 27), date!(2026 - 10 - 28));
        assert_eq!(check("1.34", false, last_day), Ok(None));
        let warning = check("1.34.3", false, next_day).unwrap().unwrap();
        assert!(warning.contains("end of life on 2026-10-27"));
        assert_eq!(check("1.30", true, last_day).unwrap_err().exit_code(), 2);
        let refusal = check("1.99", false, last_day).unwrap_err();
        assert!(
            refusal
                .hint
                .as_ref()
                .unwrap()
                .contains("allow_untested_version")
        );
        assert!(
            check("1.99", true, last_day)
                .unwrap()
                .unwrap()
                .contains("untested")
        );
    }
}
