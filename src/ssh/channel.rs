//! One command on a session. A task keeps reading it, since an unread channel would stall the
//! others on the same connection.

use std::sync::{Arc, Mutex};

use russh::client::Msg;
use russh::{ChannelMsg, ChannelReadHalf, ChannelWriteHalf, Sig};
use tokio::sync::Notify;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::Stream;
use super::session::Session;
use crate::error::{Error, Result};
use crate::local::held;

/// Of stdout, and of stderr.
pub const OUTPUT_LIMIT: usize = 64 * 1024 * 1024;
const CHUNK: usize = 256 * 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum End {
    Exited(i32),
    /// sshd would not start the command.
    Refused,
    Overflowed,
    Lost,
}

#[derive(Default)]
pub struct Buffer {
    bytes: Vec<u8>,
    /// How many of the bytes are in complete lines.
    complete: usize,
}

impl Buffer {
    fn push(&mut self, data: &[u8]) {
        if let Some(last) = data.iter().rposition(|byte| *byte == b'\n') {
            self.complete = self.bytes.len() + last + 1;
        }
        self.bytes.extend_from_slice(data);
    }

    /// Takes the complete lines, so that no character or marker is ever cut in two.
    pub fn take_lines(&mut self) -> String {
        if self.complete == 0 {
            return String::new();
        }
        let rest = self.bytes.split_off(std::mem::take(&mut self.complete));
        String::from_utf8_lossy(&std::mem::replace(&mut self.bytes, rest)).into_owned()
    }

    pub fn take_all(&mut self) -> String {
        self.complete = self.bytes.len();
        self.take_lines()
    }

    pub fn peek(&self) -> std::borrow::Cow<'_, str> {
        String::from_utf8_lossy(&self.bytes)
    }
}

/// What has arrived and not been taken.
#[derive(Default)]
pub struct Inbox {
    pub stdout: Buffer,
    pub stderr: Buffer,
    pub end: Option<End>,
}

impl Inbox {
    pub fn of(&mut self, stream: Stream) -> &mut Buffer {
        match stream {
            Stream::Stdout => &mut self.stdout,
            Stream::Stderr => &mut self.stderr,
        }
    }
}

struct Shared {
    writer: ChannelWriteHalf<Msg>,
    inbox: Mutex<Inbox>,
    arrived: Notify,
    ended: CancellationToken,
    session: Arc<Session>,
}

/// Dropping it closes the channel.
pub struct Channel {
    shared: Arc<Shared>,
    _close: DropGuard,
}

impl Channel {
    /// `None` if sshd allows no more channels on this session.
    pub async fn exec(session: &Arc<Session>, command: &str) -> Result<Option<Self>> {
        let (reader, writer) = match session.handle.channel_open_session().await {
            Ok(channel) => channel.split(),
            Err(russh::Error::ChannelOpenFailure(_)) => return Ok(None),
            Err(_) => return Err(session.lost()),
        };
        let shared = Arc::new(Shared {
            writer,
            inbox: Mutex::default(),
            arrived: Notify::new(),
            ended: CancellationToken::new(),
            session: session.clone(),
        });
        let dropped = CancellationToken::new();
        tokio::spawn(pump(reader, shared.clone(), dropped.clone()));
        let channel = Self {
            shared,
            _close: dropped.drop_guard(),
        };
        let requested = channel.shared.writer.exec(true, command).await;
        requested.map_err(|_| session.lost())?;
        Ok(Some(channel))
    }

    pub fn inbox(&self) -> std::sync::MutexGuard<'_, Inbox> {
        held(&self.shared.inbox)
    }

    /// Waits until the inbox may have changed. Cancel-safe.
    pub async fn arrival(&self) {
        self.shared.arrived.notified().await;
    }

    pub async fn ended(&self) -> End {
        self.shared.ended.cancelled().await;
        self.inbox().end.unwrap_or(End::Lost)
    }

    pub fn has_ended(&self) -> bool {
        self.shared.ended.is_cancelled()
    }

    /// Fails if the command ends first, since the window would then never open again.
    pub async fn send(&self, bytes: &[u8]) -> Result<(), End> {
        for chunk in bytes.chunks(CHUNK) {
            tokio::select! {
                biased;
                end = self.ended() => return Err(end),
                sent = self.shared.writer.data_bytes(chunk.to_vec()) => sent.map_err(|_| End::Lost)?,
            }
        }
        Ok(())
    }

    pub async fn close_stdin(&self) -> Result<(), End> {
        if self.has_ended() {
            return Ok(());
        }
        self.shared.writer.eof().await.map_err(|_| End::Lost)
    }

    pub fn host(&self) -> &str {
        &self.shared.session.route.name
    }

    /// The error for a channel that ended too soon.
    pub fn failure(&self, end: End) -> Error {
        let host = self.host();
        match end {
            End::Exited(status) => {
                Error::failed(format!("the command on {host} ended with status {status}"))
            }
            End::Refused => Error::failed(format!("sshd on {host} refuses to run commands")),
            End::Overflowed => Error::failed(format!(
                "a command on {host} printed more than the limit of {} MiB",
                OUTPUT_LIMIT >> 20
            )),
            End::Lost => self.shared.session.lost(),
        }
    }
}

async fn pump(mut reader: ChannelReadHalf, shared: Arc<Shared>, dropped: CancellationToken) {
    let read = dropped.run_until_cancelled(read(&mut reader, &shared));
    let end = read.await;
    drop(reader);
    held(&shared.inbox).end = end;
    shared.ended.cancel();
    shared.arrived.notify_one();
    if !matches!(end, Some(End::Exited(_) | End::Lost)) {
        let _ = shared.writer.close().await;
    }
}

/// Data may follow the exit status, so only the close ends a channel.
async fn read(reader: &mut ChannelReadHalf, shared: &Shared) -> End {
    let (mut status, mut drained) = (None, false);
    while let Some(message) = reader.wait().await {
        let mut arrived = None;
        match message {
            ChannelMsg::Data { data } => arrived = Some((Stream::Stdout, data)),
            ChannelMsg::ExtendedData { data, .. } => arrived = Some((Stream::Stderr, data)),
            ChannelMsg::ExitStatus { exit_status } => status = Some(exit_status.cast_signed()),
            ChannelMsg::ExitSignal { signal_name, .. } => status = Some(killed(&signal_name)),
            ChannelMsg::Failure => return End::Refused,
            ChannelMsg::Eof | ChannelMsg::Close => drained = true,
            _ => {}
        }
        if let Some((stream, data)) = arrived {
            let mut inbox = held(&shared.inbox);
            let buffer = inbox.of(stream);
            // The slack is for the marker that follows a script's output.
            if buffer.bytes.len() + data.len() > OUTPUT_LIMIT + 1024 {
                return End::Overflowed;
            }
            buffer.push(&data);
            shared.arrived.notify_one();
        }
    }
    match status {
        Some(status) if drained || !shared.session.is_closed() => End::Exited(status),
        _ => End::Lost,
    }
}

/// The status that a shell would report.
fn killed(signal: &Sig) -> i32 {
    128 + match signal {
        Sig::HUP => 1,
        Sig::INT => 2,
        Sig::QUIT => 3,
        Sig::ILL => 4,
        Sig::ABRT => 6,
        Sig::FPE => 8,
        Sig::KILL => 9,
        Sig::USR1 => 10,
        Sig::SEGV => 11,
        Sig::PIPE => 13,
        Sig::ALRM => 14,
        Sig::TERM => 15,
        Sig::Custom(_) => 127,
    }
}
