//! The byte stream under a session, with what russh lacks: a way to cut it, and a deadline on
//! writes. russh sends no keepalives while a write is blocked, as in an upload on a dead link.

use std::io::{self, ErrorKind};
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::time::{Sleep, sleep};
use tokio_util::sync::{CancellationToken, WaitForCancellationFutureOwned};

use crate::local::held;

const GREETING_LIMIT: usize = 256;

pub trait Duplex: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Duplex for T {}

pub struct Wire {
    stream: Box<dyn Duplex>,
    cut: Pin<Box<WaitForCancellationFutureOwned>>,
    patience: Duration,
    blocked: Option<Pin<Box<Sleep>>>,
    /// The first bytes received, where sshd says why it is hanging up.
    pub greeting: Arc<Mutex<Vec<u8>>>,
}

impl Wire {
    pub fn new(stream: Box<dyn Duplex>, cut: CancellationToken, patience: Duration) -> Self {
        Self {
            stream,
            cut: Box::pin(cut.cancelled_owned()),
            patience,
            blocked: None,
            greeting: Arc::default(),
        }
    }

    fn check_cut(&mut self, cx: &mut Context<'_>) -> io::Result<()> {
        match self.cut.as_mut().poll(cx) {
            Poll::Ready(()) => Err(ErrorKind::ConnectionAborted.into()),
            Poll::Pending => Ok(()),
        }
    }

    fn watch<T>(
        &mut self,
        cx: &mut Context<'_>,
        write: Poll<io::Result<T>>,
    ) -> Poll<io::Result<T>> {
        if write.is_ready() {
            self.blocked = None;
            return write;
        }
        self.check_cut(cx)?;
        let patience = self.patience;
        let blocked = self
            .blocked
            .get_or_insert_with(|| Box::pin(sleep(patience)));
        ready!(blocked.as_mut().poll(cx));
        let error = io::Error::new(ErrorKind::TimedOut, "it stopped taking data");
        Poll::Ready(Err(error))
    }
}

impl AsyncRead for Wire {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        self.check_cut(cx)?;
        let start = buf.filled().len();
        ready!(Pin::new(&mut self.stream).poll_read(cx, buf))?;
        let mut greeting = held(&self.greeting);
        let room = GREETING_LIMIT - greeting.len();
        greeting.extend(buf.filled()[start..].iter().take(room));
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Wire {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let write = Pin::new(&mut self.stream).poll_write(cx, bytes);
        self.watch(cx, write)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let flush = Pin::new(&mut self.stream).poll_flush(cx);
        self.watch(cx, flush)
    }

    /// Never fails, since russh would then lose the reason why the session ended.
    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let shutdown = Pin::new(&mut self.stream).poll_shutdown(cx);
        self.watch(cx, shutdown).map(|_| Ok(()))
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt, duplex};

    use super::*;

    #[tokio::test]
    async fn a_write_that_nobody_takes_fails() {
        let (near, _far) = duplex(8);
        let patience = Duration::from_millis(10);
        let mut wire = Wire::new(Box::new(near), CancellationToken::new(), patience);
        let error = wire.write_all(&[0; 64]).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::TimedOut);
    }

    #[tokio::test]
    async fn cutting_ends_a_read() {
        let ((near, _far), cut) = (duplex(8), CancellationToken::new());
        let mut wire = Wire::new(Box::new(near), cut.clone(), Duration::MAX);
        let (read, ()) = tokio::join!(wire.read_u8(), async { cut.cancel() });
        assert_eq!(read.unwrap_err().kind(), ErrorKind::ConnectionAborted);
    }
}
