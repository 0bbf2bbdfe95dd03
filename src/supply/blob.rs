//! Bytes on the workstation's disk, named by their digest, and tar archives that are streamed
//! from them. Nothing here holds a whole file in memory unless it is asked to.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Cursor, ErrorKind, Read};
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use crate::error::{Cause, Error, Result};
use crate::local::{MIB, sha256_of};

pub const CHUNK: usize = 256 * 1024;
const BLOCK: u64 = 512;

/// A whole file of the cache, or a stretch of a bundle.
#[derive(Clone)]
pub struct Blob {
    pub(super) file: Arc<File>,
    pub(super) start: u64,
    pub size: u64,
    pub sha256: String,
}

impl Blob {
    /// `sha256` is a claim until [`Self::is_intact`] has checked it.
    pub(super) fn whole(file: File, sha256: &str) -> io::Result<Self> {
        Ok(Self {
            size: file.metadata()?.len(),
            file: Arc::new(file),
            start: 0,
            sha256: sha256.to_owned(),
        })
    }

    pub fn stream(&self) -> Stream {
        let mut stream = Stream::default();
        stream.push(Reader(self.clone()), self.size);
        stream
    }

    pub(super) async fn actual_sha256(&self) -> io::Result<String> {
        let stream = self.stream();
        tokio::task::spawn_blocking(|| sha256_of(stream)).await?
    }

    pub(super) async fn is_intact(&self) -> bool {
        let actual = self.actual_sha256().await;
        actual.is_ok_and(|actual| actual == self.sha256)
    }

    pub(super) fn bytes(&self, what: &str, limit: u64) -> Result<Vec<u8>> {
        if self.size > limit {
            let message = format!("{what} is larger than the limit of {} MiB", limit / MIB);
            return Err(Error::failed(message));
        }
        let mut bytes = Vec::new();
        let read = self.stream().read_to_end(&mut bytes);
        read.or_failed(format!("cannot read {what}"))?;
        Ok(bytes)
    }
}

/// Reads at its own offset, since hosts share the open file.
struct Reader(Blob);

impl Read for Reader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let rest = &mut self.0;
        let wanted = rest.size.min(buffer.len() as u64) as usize;
        let read = rest.file.read_at(&mut buffer[..wanted], rest.start)?;
        if read == 0 && wanted > 0 {
            return Err(ErrorKind::UnexpectedEof.into());
        }
        rest.start += read as u64;
        rest.size -= read as u64;
        Ok(read)
    }
}

/// Bytes of a known length, read once.
#[derive(Default)]
pub struct Stream {
    parts: VecDeque<Box<dyn Read + Send>>,
    pub size: u64,
}

impl Stream {
    pub(super) fn of(bytes: Vec<u8>) -> Self {
        let (mut stream, size) = (Self::default(), bytes.len() as u64);
        stream.push(Cursor::new(bytes), size);
        stream
    }

    /// A tar archive of files by their paths, which are boot's own and so fit a plain header.
    pub(super) fn tar(files: impl IntoIterator<Item = (String, Stream)>) -> Self {
        let mut tar = Self::default();
        for (path, content) in files {
            let (mut header, size) = (tar::Header::new_gnu(), content.size);
            header.as_old_mut().name[..path.len()].copy_from_slice(path.as_bytes());
            header.set_entry_type(tar::EntryType::Regular);
            header.set_mode(0o644);
            header.set_size(size);
            header.set_cksum();
            tar.push(Cursor::new(*header.as_bytes()), BLOCK);
            tar.push(content, size);
            tar.pad(size.next_multiple_of(BLOCK) - size);
        }
        tar.pad(2 * BLOCK);
        tar
    }

    fn pad(&mut self, size: u64) {
        self.push(io::repeat(0).take(size), size);
    }

    fn push(&mut self, part: impl Read + Send + 'static, size: u64) {
        self.parts.push_back(Box::new(part));
        self.size += size;
    }
}

impl Read for Stream {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while let Some(part) = self.parts.front_mut().filter(|_| !buffer.is_empty()) {
            match part.read(buffer)? {
                0 => self.parts.pop_front(),
                read => return Ok(read),
            };
        }
        Ok(0)
    }
}

/// A blob as a file of an archive, where the OCI layout keeps it.
pub fn entry(blob: &Blob) -> (String, Stream) {
    (format!("{FOLDER}{}", blob.sha256), blob.stream())
}

pub const FOLDER: &str = "blobs/sha256/";
