//! One file of one release, which is all that downloads, pins and bundles need to know.

use semver::Version;

use super::{Arch, is_sha256};
use crate::error::{Error, Result};

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct ReleaseFile {
    pub name: &'static str,
    pub version: Version,
    pub arch: Arch,
    pub url: String,
    pub checksum_url: String,
}

impl ReleaseFile {
    pub const CRIO: &str = "cri-o";

    /// CRI-O's static bundle, which also holds its monitor, runc, crun and crictl.
    pub fn crio(version: Version, arch: Arch, mirror: Option<&str>) -> Self {
        let base = mirror.unwrap_or("https://storage.googleapis.com/cri-o/artifacts");
        let url = format!("{base}/cri-o.{arch}.v{version}.tar.gz");
        Self {
            name: Self::CRIO,
            version,
            arch,
            checksum_url: format!("{url}.sha256sum"),
            url,
        }
    }

    /// Its key in `boot.lock` and in a bundle.
    pub fn key(&self) -> String {
        format!("{}/{}/{}", self.name, self.version, self.arch)
    }

    /// Finds its digest in a bare hash or in `sha256sum` lines, signed or not.
    pub fn parse_checksum(&self, text: &str) -> Result<String> {
        let (file, version) = (
            self.url.rsplit('/').next().unwrap_or_default(),
            &self.version,
        );
        let text = text.trim_start_matches('\u{feff}').trim();
        let listed = text.lines().find_map(|line| {
            let (digest, path) = line.trim().split_once(char::is_whitespace)?;
            let name = path
                .trim_start_matches([' ', '\t', '*'])
                .rsplit('/')
                .next()?;
            (name == file && is_sha256(digest)).then_some(digest)
        });
        let digest = listed.or(is_sha256(text).then_some(text));
        digest.map(str::to_ascii_lowercase).ok_or_else(|| {
            let cause = match text.chars().next() {
                None => "the checksum file is empty",
                Some('<') => "the server sent a web page instead of a checksum file",
                Some(_) => "the checksum file does not list it",
            };
            Error::failed(format!("no SHA-256 digest for {file} {version}"))
                .because(cause)
                .with_hint("check that this version exists, and any proxy or [downloads.mirrors]")
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn crio_is_where_upstream_publishes_it() {
        let file = ReleaseFile::crio(Version::new(1, 34, 11), Arch::Arm64, None);
        let url = "https://storage.googleapis.com/cri-o/artifacts/cri-o.arm64.v1.34.11.tar.gz";
        assert_eq!(
            (
                file.url.as_str(),
                file.checksum_url.strip_suffix(".sha256sum")
            ),
            (url, Some(url))
        );
        let digest = "a".repeat(64);
        assert_eq!(
            file.parse_checksum(&format!("{digest}  cri-o.arm64.v1.34.11.tar.gz\n"))
                .unwrap(),
            digest
        );
    }
}
