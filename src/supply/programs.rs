//! Runs the cluster's own kubeadm and helm on the workstation, to learn what only they know.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use flate2::read::GzDecoder;
use tokio::process::Command;

use super::needs::Tags;
use super::{Gatherer, Reference};
use crate::error::{Cause, Error, Result};
use crate::release::{Arch, Artifact, Versions};

const KUBEADM_LIMIT: Duration = Duration::from_secs(60);

/// The architecture of the releases that run here, if any do.
fn own_arch() -> Option<Arch> {
    Arch::from_uname(std::env::consts::ARCH).filter(|_| std::env::consts::OS == "linux")
}

/// kubeadm's own tags or, where it cannot run, the table's, which each host then checks.
pub async fn tags(gatherer: &Gatherer, versions: &Versions) -> Tags {
    ask_kubeadm(gatherer, versions).await.unwrap_or_else(|why| {
        gatherer.warn(
            format!("the tags of etcd, CoreDNS and pause are boot's best guess: {why}"),
            "each host checks them before it changes; a bundle made on Linux has the exact ones",
        );
        Tags::from_table(versions)
    })
}

async fn ask_kubeadm(gatherer: &Gatherer, versions: &Versions) -> Result<Tags> {
    let arch = own_arch().ok_or_else(|| Error::failed("kubeadm does not run on this machine"))?;
    let version = &versions.kubernetes;
    let blob = gatherer.file(Artifact::Kubeadm, version, arch).await?;
    let scratch = gatherer.cache.scratch()?;
    let path = scratch.path().join("kubeadm");
    install(&mut blob.stream(), &path).or_failed("cannot unpack kubeadm")?;
    let mut command = Command::new(&path);
    command.args(["config", "images", "list", "--kubernetes-version"]);
    let output = command.arg(format!("v{version}")).kill_on_drop(true);
    let output = tokio::time::timeout(KUBEADM_LIMIT, output.output()).await;
    let output = output.or_failed("kubeadm did not answer")?;
    let listed = output.or_failed("cannot run kubeadm")?.stdout;
    let listed = String::from_utf8_lossy(&listed);
    let tag = |name: &str| {
        let mut images = listed.lines().flat_map(str::parse::<Reference>);
        let found = images.find(|image| image.repository.ends_with(name));
        let unlisted = || Error::failed(format!("kubeadm lists no image of {name}"));
        found.map(|image| image.version).ok_or_else(unlisted)
    };
    Ok(Tags {
        pause: tag("pause")?,
        etcd: tag("etcd")?,
        coredns: tag("coredns")?,
    })
}

/// The cluster's helm, unpacked into `folder`; or, where that cannot run, the one on `PATH`.
pub async fn helm(gatherer: &Gatherer, versions: &Versions, folder: &Path) -> Result<PathBuf> {
    let Some(arch) = own_arch() else {
        return Ok("helm".into());
    };
    let blob = gatherer.file(Artifact::Helm, &versions.helm, arch).await?;
    let path = folder.join("helm");
    let unpack = || {
        for entry in tar::Archive::new(GzDecoder::new(blob.stream())).entries()? {
            let mut entry = entry?;
            if entry.header().entry_type().is_file() && entry.path()?.ends_with("helm") {
                return install(&mut entry, &path);
            }
        }
        Err(io::Error::other("its archive does not hold it"))
    };
    unpack().or_failed("cannot unpack helm")?;
    Ok(path)
}

fn install(program: &mut impl Read, path: &Path) -> io::Result<()> {
    let mut options = File::options();
    let mut file = options
        .write(true)
        .create_new(true)
        .mode(0o700)
        .open(path)?;
    io::copy(program, &mut file).map(drop)
}
