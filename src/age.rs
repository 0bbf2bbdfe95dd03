//! Encrypts with the workstation's `age`. It is the program rather than a library, so that its
//! plugins for hardware keys work.

use std::ffi::OsStr;
use std::fs::File;
use std::io::ErrorKind;
use std::path::Path;
use std::process::Stdio;

use tokio::io::AsyncWriteExt;
use tokio::process::Command;

use crate::error::{Cause, Error, Result};

const HEADS: [&[u8]; 2] = [b"age-encryption.org/", b"-----BEGIN AGE"];

/// What age is to do.
#[derive(Clone, Copy)]
pub(crate) enum Age<'a> {
    /// To these age or SSH public keys.
    Encrypt(&'a [String]),
    /// With the private key in this file.
    Decrypt(&'a Path),
}

/// `head` is the first 32 bytes of a file.
pub(crate) fn is_encrypted(head: &[u8]) -> bool {
    HEADS.iter().any(|start| head.starts_with(start))
}

impl Age<'_> {
    pub async fn file(self, from: &File, into: &File) -> Result<()> {
        let clone = |file: &File| file.try_clone().or_failed("cannot run age");
        self.run(clone(from)?.into(), &[], clone(into)?.into())
            .await
            .map(drop)
    }

    /// The bytes go through a pipe, so that a key never lies on the disk in the clear.
    pub async fn bytes(self, input: &[u8]) -> Result<Vec<u8>> {
        self.run(Stdio::piped(), input, Stdio::piped()).await
    }

    async fn run(self, stdin: Stdio, input: &[u8], stdout: Stdio) -> Result<Vec<u8>> {
        let mut command = Command::new("age");
        match self {
            Self::Encrypt(keys) => {
                command.args(keys.iter().flat_map(|key| ["--recipient", key.trim()]))
            }
            Self::Decrypt(path) => command.args([
                OsStr::new("--decrypt"),
                "--identity".as_ref(),
                path.as_ref(),
            ]),
        };
        command
            .stdin(stdin)
            .stdout(stdout)
            .stderr(Stdio::piped())
            .kill_on_drop(true);
        let mut child = match command.spawn() {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                return Err(Error::usage("age is not installed here").with_hint(
                    "install it from your distribution, or from https://age-encryption.org",
                ));
            }
            started => started.or_failed("cannot run age")?,
        };
        let pipe = child.stdin.take();
        let feed = async move {
            if let Some(mut pipe) = pipe {
                // An age that has stopped reading says why itself.
                let _ = pipe.write_all(input).await;
            }
        };
        let ((), output) = tokio::join!(feed, child.wait_with_output());
        let output = output.or_failed("cannot run age")?;
        if output.status.success() {
            return Ok(output.stdout);
        }
        let said = String::from_utf8_lossy(&output.stderr);
        // A private key given by mistake would be quoted back.
        let first = said
            .lines()
            .next()
            .filter(|line| !line.contains("AGE-SECRET-KEY"));
        Err(Error::usage("age failed").because(first.unwrap_or("a recipient must be a public key")))
    }
}
