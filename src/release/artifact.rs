//! The files that boot downloads, and where upstream keeps them and their checksums.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use semver::Version;
use serde::{Deserialize, Serialize};

use super::{ReleaseFile, row};
use crate::error::{Error, Result};

const RUNC: Version = Version::new(1, 4, 3);
const CNI_PLUGINS: Version = Version::new(1, 9, 1);
const HELM: Version = Version::new(4, 2, 0);

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Arch {
    Amd64,
    Arm64,
}

impl Arch {
    /// From the output of `uname -m`. Go's names are accepted too.
    pub fn from_uname(machine: &str) -> Option<Self> {
        match machine.trim().to_ascii_lowercase().as_str() {
            "x86_64" | "amd64" => Some(Self::Amd64),
            "aarch64" | "arm64" => Some(Self::Arm64),
            _ => None,
        }
    }
}

impl fmt::Display for Arch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Amd64 => "amd64",
            Self::Arm64 => "arm64",
        })
    }
}

impl FromStr for Arch {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Self::from_uname(text).ok_or_else(|| {
            Error::usage(format!("{text:?} is not a supported architecture"))
                .because("use amd64 or arm64")
        })
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Artifact {
    Kubeadm,
    Kubelet,
    Kubectl,
    /// The static build, which does not depend on the host's glibc.
    Containerd,
    Runc,
    CniPlugins,
    Helm,
}

impl Artifact {
    pub const ALL: [Self; 7] = [
        Self::Kubeadm,
        Self::Kubelet,
        Self::Kubectl,
        Self::Containerd,
        Self::Runc,
        Self::CniPlugins,
        Self::Helm,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Kubeadm => "kubeadm",
            Self::Kubelet => "kubelet",
            Self::Kubectl => "kubectl",
            Self::Containerd => "containerd",
            Self::Runc => "runc",
            Self::CniPlugins => "cni-plugins",
            Self::Helm => "helm",
        }
    }

    pub fn file_name(self, version: &Version, arch: Arch) -> String {
        match self {
            Self::Kubeadm | Self::Kubelet | Self::Kubectl => self.name().to_owned(),
            Self::Containerd => format!("containerd-static-{version}-linux-{arch}.tar.gz"),
            Self::Runc => format!("runc.{arch}"),
            Self::CniPlugins => format!("cni-plugins-linux-{arch}-v{version}.tgz"),
            Self::Helm => format!("helm-v{version}-linux-{arch}.tar.gz"),
        }
    }

    fn folder(self, version: &Version, arch: Arch, mirrors: &Mirrors) -> String {
        let github = |mirror, repository: &str| {
            let upstream = format!("https://github.com/{repository}/releases/download");
            format!("{}/v{version}", base(mirror, &upstream))
        };
        match self {
            Self::Kubeadm | Self::Kubelet | Self::Kubectl => {
                format!(
                    "{}/v{version}/bin/linux/{arch}",
                    mirrors.kubernetes_releases()
                )
            }
            Self::Containerd => github(&mirrors.containerd, "containerd/containerd"),
            Self::Runc => github(&mirrors.runc, "opencontainers/runc"),
            Self::CniPlugins => github(&mirrors.cni_plugins, "containernetworking/plugins"),
            Self::Helm => base(&mirrors.helm, "https://get.helm.sh").to_owned(),
        }
    }

    pub fn url(self, version: &Version, arch: Arch, mirrors: &Mirrors) -> String {
        let folder = self.folder(version, arch, mirrors);
        format!("{folder}/{}", self.file_name(version, arch))
    }

    pub fn checksum_url(self, version: &Version, arch: Arch, mirrors: &Mirrors) -> String {
        let url = self.url(version, arch, mirrors);
        match self {
            Self::Runc => format!("{}/runc.sha256sum", self.folder(version, arch, mirrors)),
            Self::Containerd | Self::Helm => format!("{url}.sha256sum"),
            _ => format!("{url}.sha256"),
        }
    }

    /// Finds this file's digest in a bare hash or in `sha256sum` lines, signed or not.
    pub fn parse_checksum(self, text: &str, version: &Version, arch: Arch) -> Result<String> {
        self.file(version, arch, &Mirrors::default())
            .parse_checksum(text)
    }

    pub(crate) fn file(self, version: &Version, arch: Arch, mirrors: &Mirrors) -> ReleaseFile {
        ReleaseFile {
            name: self.name(),
            version: version.clone(),
            arch,
            url: self.url(version, arch, mirrors),
            checksum_url: self.checksum_url(version, arch, mirrors),
        }
    }
}

/// Whether `text` is 64 hexadecimal digits.
pub fn is_sha256(text: &str) -> bool {
    text.len() == 64 && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

fn base<'a>(mirror: &'a Option<String>, upstream: &'a str) -> &'a str {
    mirror.as_deref().unwrap_or(upstream).trim_end_matches('/')
}

/// Base URLs that replace upstream's.
#[derive(Debug, Clone, Default, PartialEq, Eq, Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table of base URLs")]
pub struct Mirrors {
    /// Replaces `https://dl.k8s.io`.
    pub kubernetes: Option<String>,
    /// Replaces `https://github.com/containerd/containerd/releases/download`.
    pub containerd: Option<String>,
    /// Replaces `https://github.com/opencontainers/runc/releases/download`.
    pub runc: Option<String>,
    /// Replaces `https://github.com/containernetworking/plugins/releases/download`.
    pub cni_plugins: Option<String>,
    /// Replaces `https://get.helm.sh`.
    pub helm: Option<String>,
    /// The start of a chart repository's URL, and what replaces it.
    #[serde(default)]
    pub charts: BTreeMap<String, String>,
}

impl Mirrors {
    /// The text file that names the newest patch of a minor.
    pub fn stable_url(&self, minor: u64) -> String {
        format!("{}/stable-1.{minor}.txt", self.kubernetes_releases())
    }

    /// A chart repository's URL, by the mirror that replaces the most of it.
    pub fn chart_repository(&self, url: &str) -> String {
        let mirrored = self.charts.iter().rev().find_map(|(start, mirror)| {
            let rest = url.trim().strip_prefix(start)?;
            (rest.is_empty() || rest.starts_with('/')).then(|| format!("{mirror}{rest}"))
        });
        mirrored.unwrap_or_else(|| url.to_owned())
    }

    fn kubernetes_releases(&self) -> String {
        format!("{}/release", base(&self.kubernetes, "https://dl.k8s.io"))
    }
}

/// The exact version of everything that boot downloads.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Versions {
    pub kubernetes: Version,
    pub containerd: Version,
    pub runc: Version,
    pub cni_plugins: Version,
    pub helm: Version,
}

impl Versions {
    pub fn defaults(kubernetes: Version) -> Self {
        let containerd = row(kubernetes.minor).containerd;
        Self {
            kubernetes,
            containerd: containerd.parse().expect("a test parses every row"),
            runc: RUNC,
            cni_plugins: CNI_PLUGINS,
            helm: HELM,
        }
    }

    pub fn of(&self, artifact: Artifact) -> &Version {
        match artifact {
            Artifact::Kubeadm | Artifact::Kubelet | Artifact::Kubectl => &self.kubernetes,
            Artifact::Containerd => &self.containerd,
            Artifact::Runc => &self.runc,
            Artifact::CniPlugins => &self.cni_plugins,
            Artifact::Helm => &self.helm,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const VERSION: Version = Version::new(1, 2, 3);

    #[test]
    fn urls_follow_upstream_or_a_mirror() {
        let urls =
            Artifact::ALL.map(|a| a.checksum_url(&VERSION, Arch::Arm64, &Mirrors::default()));
        let expected = [
            "https://dl.k8s.io/release/v1.2.3/bin/linux/arm64/kubectl.sha256",
            "https://github.com/containerd/containerd/releases/download/v1.2.3/containerd-static-1.2.3-linux-arm64.tar.gz.sha256sum",
            "https://github.com/opencontainers/runc/releases/download/v1.2.3/runc.sha256sum",
            "https://github.com/containernetworking/plugins/releases/download/v1.2.3/cni-plugins-linux-arm64-v1.2.3.tgz.sha256",
            "https://get.helm.sh/helm-v1.2.3-linux-arm64.tar.gz.sha256sum",
        ];
        assert_eq!(urls[2..], expected);
        let mirrors = Mirrors {
            kubernetes: Some("http://m/k8s/".into()),
            runc: Some("http://m/runc".into()),
            ..Mirrors::default()
        };
        assert_eq!(
            mirrors.stable_url(34),
            "http://m/k8s/release/stable-1.34.txt"
        );
        assert_eq!(
            Artifact::Runc.url(&VERSION, Arch::Amd64, &mirrors),
            "http://m/runc/v1.2.3/runc.amd64"
        );
    }

    #[test]
    fn a_chart_takes_the_longest_mirror_that_ends_at_a_slash() {
        let charts = [("https://a", "http://m"), ("https://a/b", "oci://n")];
        let mirrors = Mirrors {
            charts: charts.map(|(from, to)| (from.into(), to.into())).into(),
            ..Mirrors::default()
        };
        let urls = ["https://a/b/c", "https://a/bc", "https://ab"];
        assert_eq!(
            urls.map(|url| mirrors.chart_repository(url)),
            ["oci://n/c", "http://m/bc", "https://ab"]
        );
    }

    #[test]
    fn checksums_are_found_in_every_shape_and_nowhere_else() {
        let parse = |text: &str| Artifact::Runc.parse_checksum(text, &VERSION, Arch::Arm64);
        let (ours, other) = ("a".repeat(64), "b".repeat(64));
        let signed = format!(
            "-----BEGIN PGP SIGNED MESSAGE-----\nHash: SHA256\n\n{other}  runc.amd64\n{ours}  runc.arm64\n-----BEGIN PGP SIGNATURE-----\n"
        );
        for text in [
            ours.to_uppercase() + "\r\n",
            format!("{ours} *out/runc.arm64"),
            signed,
        ] {
            assert_eq!(parse(&text).as_ref(), Ok(&ours));
        }
        for text in [
            "",
            &ours[1..],
            &format!("{other}  runc.amd64"),
            &format!("<html>\n{other}\n</html>"),
        ] {
            assert!(parse(text).is_err(), "{text}");
        }
    }
}
