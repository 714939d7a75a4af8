//! A TCP socket whose small writes go out in bursts.
//!
//! A write runs a long stretch of the kernel, which pushes the proxy's own code out of the
//! processor's caches, and it may have to wake the peer. So a small write is only noted, and made
//! with all the thread's others once every task that was ready has run. No timer is involved: on an
//! idle thread it goes out at once. To the writer this is just a longer send buffer.

use std::cell::RefCell;
use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;

const SMALL_WRITE: usize = 4 << 10;
/// How long the rest of a write may wait for a peer that does not read.
const LONGEST_WAIT: Duration = Duration::from_secs(60);

thread_local! {
    static WAITING: RefCell<Vec<Arc<Mutex<Inner>>>> = const { RefCell::new(Vec::new()) };
}

#[derive(Clone)]
pub struct BurstStream(Arc<Mutex<Inner>>);

struct Inner {
    stream: TcpStream,
    /// Bytes queued for the next burst. Until they are sent, every other write waits.
    unsent: Vec<u8>,
    failed: Option<io::ErrorKind>,
    /// The task that is waiting for `unsent` to be sent.
    writer: Option<Waker>,
}

impl BurstStream {
    pub fn new(stream: TcpStream) -> BurstStream {
        BurstStream(Arc::new(Mutex::new(Inner {
            stream,
            unsent: Vec::new(),
            failed: None,
            writer: None,
        })))
    }

    pub fn with<T>(&self, work: impl FnOnce(&TcpStream) -> T) -> T {
        work(&self.0.lock().stream)
    }

    /// Ready once the kernel has all that was written.
    pub fn poll_sent(&self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.0.lock().poll_sent(cx)
    }
}

impl Inner {
    fn poll_sent(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        if !self.unsent.is_empty() {
            self.writer = Some(cx.waker().clone());
            return Poll::Pending;
        }
        Poll::Ready(self.failed.map_or(Ok(()), |kind| Err(kind.into())))
    }

    fn poll_send(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        while !self.unsent.is_empty() {
            match ready!(Pin::new(&mut self.stream).poll_write(cx, &self.unsent)) {
                Ok(len) => drop(self.unsent.drain(..len)),
                Err(error) => self.finish_write(Some(error.kind())),
            }
        }
        self.finish_write(self.failed);
        Poll::Ready(())
    }

    fn finish_write(&mut self, failed: Option<io::ErrorKind>) {
        (self.unsent, self.failed) = (Vec::new(), failed);
        self.writer.take().into_iter().for_each(Waker::wake);
    }
}

async fn send_burst() {
    let mut waiting = WAITING.take();
    let send = poll_fn(|cx| {
        waiting.retain(|inner| inner.lock().poll_send(cx).is_pending());
        Poll::Ready(())
    });
    tokio::task::unconstrained(send).await;
    for inner in waiting {
        tokio::spawn(async move {
            let sent = poll_fn(|cx| inner.lock().poll_send(cx));
            if tokio::time::timeout(LONGEST_WAIT, sent).await.is_err() {
                inner.lock().finish_write(Some(io::ErrorKind::TimedOut));
            }
        });
    }
}

impl AsyncRead for BurstStream {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0.lock().stream).poll_read(cx, buf)
    }
}

impl AsyncWrite for BurstStream {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(buf)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let mut inner = self.0.lock();
        ready!(inner.poll_sent(cx))?;
        let len = bufs.iter().map(|buf| buf.len()).sum();
        if !(1..=SMALL_WRITE).contains(&len) {
            return Pin::new(&mut inner.stream).poll_write_vectored(cx, bufs);
        }
        inner.unsent.reserve_exact(len);
        bufs.iter()
            .for_each(|buf| inner.unsent.extend_from_slice(buf));
        WAITING.with_borrow_mut(|waiting| {
            if waiting.is_empty() {
                // tokio runs a new task after those that are already ready, so their writes join
                // this burst.
                tokio::spawn(send_burst());
            }
            waiting.push(self.0.clone());
        });
        Poll::Ready(Ok(len))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let mut inner = self.0.lock();
        ready!(inner.poll_sent(cx))?;
        Pin::new(&mut inner.stream).poll_shutdown(cx)
    }
}
