//! A member's data as it lies on the disk, for when etcd does not answer.

use std::io::Write;

use aws_lc_rs::digest::{Context, SHA256};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use super::STALL_LIMIT;
use crate::error::{Cause, Error, Result};
use crate::host::{Remote, Script};
use crate::shell::quote;

const FUNCTIONS: &str = include_str!("disk.sh");
const UNWRITABLE: &str = "cannot write the snapshot";
/// etcd's tools find the digest by what a snapshot's size leaves over a multiple of this.
const SECTOR: u64 = 512;

/// Whether etcd's folder `data` holds a member's files, whatever state etcd is in.
pub(crate) async fn holds_data(remote: &Remote, data: &str) -> Result<bool> {
    let body = format!("{FUNCTIONS}\nboot_holds_data {}", quote(data));
    let script = Script::new(format!("find {data}/member"), body);
    let answer = (remote.read(&script).await)
        .map_err(|error| error.within(format!("cannot tell whether {data} holds etcd's data")))?;
    Ok(answer.trim() != "no")
}

/// Streams the database in the folder `data`, in the form of a snapshot.
pub(super) async fn snapshot(
    remote: &Remote,
    data: &str,
    into: &mut (impl Write + Send),
) -> Result<()> {
    let script = format!("{FUNCTIONS}\nboot_send_database {}", quote(data));
    let mut process = remote.connection.spawn(&script).await?;
    let mut transfer = Transfer::new(into);
    loop {
        let line = tokio::time::timeout(STALL_LIMIT, process.next_line()).await;
        let Some(line) = line.or_failed("the host sent nothing for a minute")?? else {
            break;
        };
        match line.as_str() {
            "@next" => process.send(b"\n").await?,
            line => transfer.take(line)?,
        }
        remote.report.progress("snapshot", transfer.size, None);
    }
    let ended = process.wait(STALL_LIMIT).await?;
    if ended.status != 0 {
        let message = format!("cannot read etcd's database in {data}");
        return Err(Error::failed(message).because(ended.stderr.trim()));
    }
    transfer.finish()
}

/// Turns the output of `boot_send_database` into a snapshot.
struct Transfer<W> {
    into: W,
    digest: Context,
    size: u64,
    digest_on_host: String,
}

impl<W: Write> Transfer<W> {
    fn new(into: W) -> Self {
        Self {
            into,
            digest: Context::new(&SHA256),
            size: 0,
            digest_on_host: String::new(),
        }
    }

    fn take(&mut self, line: &str) -> Result<()> {
        if let Some(digest) = line.strip_prefix("sha256 ") {
            digest.clone_into(&mut self.digest_on_host);
            return Ok(());
        }
        let bytes = (STANDARD.decode(line)).or_failed("the host's answer is not a database")?;
        self.digest.update(&bytes);
        self.size += bytes.len() as u64;
        self.into.write_all(&bytes).or_failed(UNWRITABLE)
    }

    /// Appends the digest as etcd does, since its tools restore no snapshot without one.
    fn finish(mut self) -> Result<()> {
        let digest = self.digest.finish();
        if hex::encode(digest) != self.digest_on_host {
            return Err(
                Error::failed("etcd's database changed while boot copied it")
                    .with_hint("etcd may be starting; run the same command again"),
            );
        }
        if self.size == 0 || !self.size.is_multiple_of(SECTOR) {
            return Err(Error::failed("etcd's database is cut short"));
        }
        self.into.write_all(digest.as_ref()).or_failed(UNWRITABLE)
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::path::Path;
    use std::process::Command;

    use super::*;
    use crate::local::sha256;

    fn call(function: &str, data: &Path) -> String {
        let script = format!("{FUNCTIONS}\n{function} \"$1\"");
        let mut sh = Command::new("sh");
        let output = sh.args(["-ec", &script, "sh"]).arg(data).output().unwrap();
        assert!(output.status.success());
        String::from_utf8(output.stdout).unwrap()
    }

    fn sent(database: &[u8]) -> String {
        let data = tempfile::tempdir().unwrap();
        fs::create_dir_all(data.path().join("member/snap")).unwrap();
        fs::write(data.path().join("member/snap/db"), database).unwrap();
        call("boot_send_database", data.path())
    }

    fn received(text: &str) -> Result<Vec<u8>> {
        let mut snapshot = Vec::new();
        let mut transfer = Transfer::new(&mut snapshot);
        text.lines().try_for_each(|line| transfer.take(line))?;
        transfer.finish().map(|()| snapshot)
    }

    #[test]
    fn any_file_of_a_member_is_data() {
        let data = tempfile::tempdir().unwrap();
        let answer = || call("boot_holds_data", data.path());
        assert_eq!(answer(), "no\n");
        fs::create_dir_all(data.path().join("member/wal")).unwrap();
        assert_eq!(answer(), "no\n");
        fs::write(data.path().join("member/wal/0.wal"), "log").unwrap();
        assert_eq!(answer(), "yes\n");
    }

    #[test]
    #[cfg_attr(not(target_os = "linux"), ignore = "needs a host's coreutils")]
    fn a_copy_ends_with_its_digest() {
        let database = vec![7; 40 * 4096];
        let snapshot = received(&sent(&database)).unwrap();
        let (body, trailer) = snapshot.split_at(database.len());
        assert!(body == database);
        assert_eq!(hex::encode(trailer), sha256(&database));
    }

    #[test]
    #[cfg_attr(not(target_os = "linux"), ignore = "needs a host's coreutils")]
    fn a_database_that_changed_or_is_cut_short_is_refused() {
        let changed = sent(&[7; 4096]).replace(&sha256([7; 4096]), &sha256([8; 4096]));
        let refusal = |text: &str| received(text).unwrap_err().to_string();
        assert!(refusal(&changed).contains("changed while"));
        assert!(refusal(&sent(&[7; 4000])).contains("cut short"));
        assert!(refusal(&sent(&[])).contains("cut short"));
    }
}
