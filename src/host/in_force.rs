//! What a member runs with: its programs' versions, its components' files and its certificates.

use std::collections::{BTreeMap, BTreeSet};

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use semver::Version;
use time::OffsetDateTime;

use super::sections::Sections;
use crate::pki::Certificate;

#[derive(Clone, Default)]
pub struct InForce {
    /// What boot has downloaded and installed, by the artifact's name.
    pub versions: BTreeMap<String, Version>,
    /// The digest of each file that the components were last started with, unless it has changed.
    pub files: BTreeMap<String, String>,
    /// kubeadm's certificates, without the CAs, by path.
    pub certificates: BTreeMap<String, Certificate>,
    pub kubelet_client: Option<Certificate>,
}

impl InForce {
    pub const KUBELET_CLIENT: &str = "/var/lib/kubelet/pki/kubelet-client-current.pem";

    pub(super) fn parse(sections: &Sections) -> Self {
        let now: BTreeSet<&str> = sections.lines("sealed-now").collect();
        let unchanged = sections.lines("sealed").filter(|line| now.contains(line));
        let leaf = |(path, text): (&str, &str)| {
            // In a kubeconfig, the PEM is encoded once more.
            let pem = STANDARD.decode(text.trim()).unwrap_or_else(|_| text.into());
            Some((path.to_owned(), Certificate::parse(&pem).ok()?))
        };
        let mut certificates: BTreeMap<_, _> = sections.of_kind("leaf").filter_map(leaf).collect();
        Self {
            versions: (sections.lines("installed"))
                .filter_map(|line| line.split_once(' '))
                .filter_map(|(name, version)| Some((name.to_owned(), version.parse().ok()?)))
                .collect(),
            files: unchanged
                .filter_map(|line| line.split_once("  "))
                .map(|(digest, path)| (path.to_owned(), digest.to_owned()))
                .collect(),
            kubelet_client: certificates.remove(Self::KUBELET_CLIENT),
            certificates,
        }
    }

    /// Whether one of kubeadm's certificates has expired.
    pub fn expired(&self, now: OffsetDateTime) -> bool {
        self.certificates.values().any(|own| own.not_after <= now)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_edited_or_missing_file_is_not_in_force() {
        let output = "\n== sealed\n1  /same  name\n2  /edited\n3  /gone\n\
                      \n== sealed-now\n1  /same  name\n9  /edited\n";
        let files = InForce::parse(&Sections::parse(output)).files;
        assert_eq!(files, [("/same  name".to_owned(), "1".to_owned())].into());
    }
}
