//! A socket whose small reads and writes are made in bursts.
//!
//! A system call runs a long stretch of the kernel, which pushes the proxy's own code out of the
//! processor's caches, and a write may have to wake the peer. So a small write is only noted, and made
//! with all the thread's others once every task that was ready has run. No timer is involved: on an
//! idle thread it goes out at once. To the writer this is just a longer send buffer.
//!
//! Likewise a message's head can be read *early*: when the runtime hears that the socket is readable,
//! which it does for many sockets in a row, before it runs any of their tasks.

use std::cell::RefCell;
use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::mem::MaybeUninit;
use std::pin::Pin;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, Wake, Waker, ready};
use std::time::Duration;

use bytes::{Buf, BytesMut};
use parking_lot::Mutex;
use rustix::net::{RecvFlags, SendFlags};
use tokio::io::{AsyncRead, AsyncWrite, Interest, ReadBuf};
use tokio::net::TcpStream;

pub const SMALL_READ: usize = 3 << 10;
pub const SMALL_WRITE: usize = 4 << 10;
/// How much of a burst's buffer is kept for the next.
const KEPT_BUFFER: usize = 256 << 10;
/// How long the rest of a write may wait for a peer that does not read.
const LONGEST_WAIT: Duration = Duration::from_secs(60);

thread_local! {
    static BURST: RefCell<Burst> = const { RefCell::new(Burst { bytes: Vec::new(), writes: Vec::new() }) };
}

#[derive(Clone)]
pub struct BurstStream(Arc<Mutex<Inner>>);

/// The writes that a thread has noted, one after another in `bytes`, each with its length.
#[derive(Default)]
struct Burst {
    bytes: Vec<u8>,
    writes: Vec<(BurstStream, usize)>,
}

struct Inner {
    stream: TcpStream,
    /// A small write has not been made yet. Until it has, every other write waits.
    has_unsent: bool,
    failed: Option<io::ErrorKind>,
    /// The task that is waiting for the small write to be made. Few ever wait, so it is boxed.
    writer: Option<Box<Waker>>,
    early: Option<Box<Early>>,
}

struct Early {
    /// Makes the read when the socket wakes it.
    on_readable: Waker,
    /// The task that the read is for. With none, nothing is read.
    reader: Option<Waker>,
    read: Option<io::Result<BytesMut>>,
}

struct OnReadable(Weak<Mutex<Inner>>);

/// Hands a connected, non-blocking socket to this thread's runtime. A Unix socket becomes a `TcpStream` too, which only
/// reads and writes its descriptor, so that no read or write has to ask which kind it has.
pub fn register(socket: socket2::Socket, is_tcp: bool) -> io::Result<TcpStream> {
    if is_tcp {
        socket.set_tcp_nodelay(true)?;
    }
    TcpStream::from_std(socket.into())
}

/// Reads at most [`SMALL_READ`] bytes, into a buffer of just their size. It is empty at the end of input.
pub fn poll_read_small(
    stream: Pin<&mut (impl AsyncRead + ?Sized)>,
    cx: &mut Context<'_>,
) -> Poll<io::Result<BytesMut>> {
    let mut space = [const { MaybeUninit::uninit() }; SMALL_READ];
    let mut space = ReadBuf::uninit(&mut space);
    (stream.poll_read(cx, &mut space)).map_ok(|()| space.filled().into())
}

impl Wake for OnReadable {
    fn wake(self: Arc<Self>) {
        let reader = self.0.upgrade().and_then(|it| it.lock().read_early());
        reader.into_iter().for_each(Waker::wake);
    }
}

impl BurstStream {
    pub fn new(stream: TcpStream) -> BurstStream {
        BurstStream(Arc::new(Mutex::new(Inner {
            stream,
            has_unsent: false,
            failed: None,
            writer: None,
            early: None,
        })))
    }

    pub fn with<T>(&self, work: impl FnOnce(&TcpStream) -> T) -> T {
        work(&self.0.lock().stream)
    }

    /// Like [`poll_read_small`]. If it must wait, the read is made early.
    pub fn poll_read_early(&self, cx: &mut Context<'_>) -> Poll<io::Result<BytesMut>> {
        let Inner { stream, early, .. } = &mut *self.0.lock();
        let early = early.get_or_insert_with(|| {
            Box::new(Early {
                on_readable: Arc::new(OnReadable(Arc::downgrade(&self.0))).into(),
                reader: None,
                read: None,
            })
        });
        if let Some(read) = early.read.take() {
            return Poll::Ready(read);
        }
        // The socket has `on_readable` for as long as there is a reader.
        if let Some(reader) = &mut early.reader {
            reader.clone_from(cx.waker());
            return Poll::Pending;
        }
        let read = poll_read_small(
            Pin::new(stream),
            &mut Context::from_waker(&early.on_readable),
        );
        early.reader = read.is_pending().then(|| cx.waker().clone());
        read
    }

    /// Must return true before the socket is read in any way but through `self`. False means that
    /// something has been read early, and must be taken first.
    pub fn stop_reading_early(&self) -> bool {
        let early = &mut self.0.lock().early;
        early.take_if(|it| it.read.is_none());
        early.is_none()
    }

    /// Whether there is nothing to read, not even a close, as far as the runtime has heard.
    pub fn is_silent(&self) -> bool {
        let Inner { stream, early, .. } = &*self.0.lock();
        let would_block = |error: io::Error| error.kind() == io::ErrorKind::WouldBlock;
        early.as_ref().is_none_or(|it| it.read.is_none())
            && stream.try_read(&mut [0]).is_err_and(would_block)
    }

    /// Ready once the kernel has all that was written.
    pub fn poll_sent(&self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.0.lock().poll_sent(cx)
    }

    /// Notes a small write, which `compose` adds to the burst's buffer. Returns false, and notes nothing,
    /// if that is too large or an earlier write is in the way.
    pub fn try_write_small(&self, compose: impl FnOnce(&mut Vec<u8>)) -> bool {
        let mut inner = self.0.lock();
        !inner.has_unsent && inner.failed.is_none() && self.note_write(&mut inner, compose)
    }

    fn note_write(&self, inner: &mut Inner, compose: impl FnOnce(&mut Vec<u8>)) -> bool {
        BURST.with_borrow_mut(|burst| {
            let start = burst.bytes.len();
            compose(&mut burst.bytes);
            let len = burst.bytes.len() - start;
            if len > SMALL_WRITE {
                burst.bytes.truncate(start);
                return false;
            }
            if burst.writes.is_empty() {
                // tokio runs a new task after those that are already ready, so their writes join this
                // burst.
                tokio::spawn(async { send_burst() });
            }
            burst.writes.push((self.clone(), len));
            inner.has_unsent = true;
            true
        })
    }

    /// Finishes a small write that the kernel had no room for.
    async fn send_rest(self, mut rest: BytesMut) {
        let sent = poll_fn(|cx| {
            while !rest.is_empty() {
                rest.advance(ready!(
                    Pin::new(&mut self.0.lock().stream).poll_write(cx, &rest)
                )?);
            }
            Poll::Ready(io::Result::Ok(()))
        });
        let sent = tokio::time::timeout(LONGEST_WAIT, sent).await;
        let error = sent.unwrap_or_else(|late| Err(late.into())).err();
        self.0.lock().finish_write(error.map(|it| it.kind()));
    }
}

impl Inner {
    /// Returns the task to wake.
    fn read_early(&mut self) -> Option<Waker> {
        let early = self.early.as_mut()?;
        let reader = early.reader.take()?;
        let mut space = [const { MaybeUninit::uninit() }; SMALL_READ];
        // The runtime is told that the socket would block whenever it has been emptied, which saves
        // the system call that would find that out.
        let _ = self.stream.try_io(Interest::READABLE, || {
            let read = rustix::net::recv(&self.stream, &mut space, RecvFlags::empty());
            let is_emptied = match read {
                Err(rustix::io::Errno::AGAIN | rustix::io::Errno::INTR) => {
                    return read.map(drop).map_err(Into::into);
                }
                Ok((_, len)) => (1..SMALL_READ).contains(&len),
                Err(_) => false,
            };
            early.read = Some(
                read.map(|((bytes, _), _)| BytesMut::from(&*bytes))
                    .map_err(Into::into),
            );
            match is_emptied {
                true => Err(io::ErrorKind::WouldBlock.into()),
                false => Ok(()),
            }
        });
        Some(reader)
    }

    fn poll_sent(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        if self.has_unsent {
            self.writer = Some(cx.waker().clone().into());
            return Poll::Pending;
        }
        Poll::Ready(self.failed.map_or(Ok(()), |kind| Err(kind.into())))
    }

    fn finish_write(&mut self, failed: Option<io::ErrorKind>) {
        (self.has_unsent, self.failed) = (false, failed);
        self.writer.take().into_iter().for_each(|it| it.wake());
    }
}

fn send_burst() {
    let mut burst = BURST.take();
    let mut bytes = burst.bytes.as_slice();
    for (stream, len) in burst.writes.drain(..) {
        let (write, mut inner) = (bytes.split_off(..len).unwrap_or_default(), stream.0.lock());
        // Rust programs ignore SIGPIPE, so no flag is needed against it.
        let sent = match rustix::net::send(&inner.stream, write, SendFlags::empty()) {
            Err(rustix::io::Errno::AGAIN | rustix::io::Errno::INTR) => Ok(0),
            sent => sent,
        };
        match sent {
            Ok(sent) if sent < len => {
                drop(tokio::spawn(stream.clone().send_rest(write[sent..].into())));
            }
            _ => inner.finish_write(sent.err().map(|it| it.kind())),
        }
    }
    burst.bytes.clear();
    burst.bytes.shrink_to(KEPT_BUFFER);
    // Nothing above has run another task, so no write has been noted meanwhile.
    BURST.set(burst);
}

impl AsyncRead for BurstStream {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let Inner { stream, early, .. } = &mut *self.0.lock();
        if let Some(early) = early {
            early.reader = None;
            if let Some(mut read) = early.read.take().transpose()? {
                let len = read.len().min(buf.remaining());
                buf.put_slice(&read[..len]);
                read.advance(len);
                early.read = (!read.is_empty()).then_some(Ok(read));
                return Poll::Ready(Ok(()));
            }
        }
        Pin::new(stream).poll_read(cx, buf)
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
        self.note_write(&mut inner, |burst| {
            bufs.iter().for_each(|buf| burst.extend_from_slice(buf));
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
