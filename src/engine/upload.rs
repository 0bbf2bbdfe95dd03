//! Streams from the workstation to a host.

use std::io::Read;
use std::time::Duration;

use tokio::time::timeout;

use super::Session;
use crate::error::{Cause, Error, Result};
use crate::release::ReleaseFile;
use crate::supply::{Stream, Supply};

const CHUNK: usize = 256 * 1024;
const STALL_LIMIT: Duration = Duration::from_secs(120);
/// A runtime unpacks an image after its last byte.
const FINISH_LIMIT: Duration = Duration::from_secs(1800);

impl Session<'_> {
    pub fn supply(&self) -> Result<&Supply> {
        let supply = self.run.cluster.supply.as_deref();
        supply.ok_or_else(|| Error::failed("this run has neither a bundle nor downloads.push"))
    }

    /// Feeds `bytes` to the shell `script`, which must itself refuse an input that is cut short.
    pub async fn upload(&self, name: &str, script: &str, mut bytes: Stream) -> Result<()> {
        let report = &self.remote.report;
        let upload = async {
            let turn = self.supply()?.upload_turn().await;
            report.command(format!("upload {name}"));
            let mut process = self.remote.connection.spawn(script).await?;
            let (mut sent, mut buffer) = (0, vec![0; CHUNK]);
            while let read @ 1.. = bytes.read(&mut buffer).or_failed("cannot read it here")? {
                let send = timeout(STALL_LIMIT, process.send(&buffer[..read])).await;
                let stalled = format!("the host took nothing for {} s", STALL_LIMIT.as_secs());
                send.map_err(|_| Error::failed(stalled))??;
                sent += read as u64;
                report.progress(name, sent, Some(bytes.size));
            }
            drop(turn);
            match process.wait(FINISH_LIMIT).await? {
                ended if ended.status == 0 => Ok(()),
                ended => Err(Error::failed(format!(
                    "the command exited with status {}",
                    ended.status
                ))
                .with_excerpt(ended.stderr)),
            }
        };
        upload.await.map_err(|error: Error| {
            (error.within(format!("cannot upload {name}")))
                .or_hint("check the host's free disk space, then run the same command again")
        })
    }

    /// Puts a program where a download would have put it, unless the host has it cached.
    /// Returns shell that checks it, to follow `download.sh`.
    pub(super) async fn push(&self, of: &ReleaseFile, digest: &str) -> Result<String> {
        let name = of.name;
        let cached =
            format!("test -e /var/lib/boot/cache/{digest} -a -e /run/boot/checked-{digest}");
        if self
            .remote
            .connection
            .run(&cached, STALL_LIMIT)
            .await?
            .status
            == 0
        {
            return Ok(String::new());
        }
        let blob = self.supply()?.blob_of(of);
        let blob = self.run.unless_stopped(blob).await?;
        // A new file, since the upload of a dropped link may still have the old one open.
        let part = format!("/var/lib/boot/cache/{name}.part");
        let script = format!(
            "set -e; umask 077; mkdir -p /var/lib/boot/cache; rm -f {part}
            cat >{part} || {{ rm -f {part}; exit 1; }}"
        );
        self.upload(name, &script, blob.stream()).await?;
        Ok(format!("boot_accept {name} {digest}"))
    }
}
