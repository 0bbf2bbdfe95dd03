//! The certificates on a node. No key leaves the host.

use super::{Remote, Script};
use crate::error::Result;
use crate::pki::Certificate;

/// By full path: those in `pki/`, the kubelet's own, and those inside the kubeconfigs.
pub async fn list(remote: &Remote) -> Result<Vec<(String, Certificate)>> {
    let script = Script::new("read the certificates", include_str!("certificates.sh"));
    parse(&remote.read(&script).await?)
}

fn parse(output: &str) -> Result<Vec<(String, Certificate)>> {
    let sections = output
        .split("\n== ")
        .filter_map(|text| text.split_once('\n'));
    // A kubeconfig may point to a file instead, as the kubelet's does.
    let filled = sections.filter(|(_, pem)| !pem.trim().is_empty());
    filled
        .map(|(file, pem)| match Certificate::parse(pem.as_bytes()) {
            Ok(certificate) => Ok((file.to_owned(), certificate)),
            Err(error) => Err(error.within(format!("cannot read {file}"))),
        })
        .collect()
}
