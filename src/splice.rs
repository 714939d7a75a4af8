//! Moves a large body from one socket to another through a pipe, so that its bytes stay in the kernel.
//!
//! hyper must still count those bytes. So for each piece that enters the pipe, the body yields a
//! placeholder of the same length. When hyper writes that, the client's socket sends from the pipe.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::io::Interest;
use tokio::net::TcpStream;

/// A smaller body costs less to copy than a pipe does to make.
pub const SMALLEST_BODY: u64 = 256 << 10;
/// Each pipe takes two files, and Linux limits one user's pipes to 64 MiB. Further bodies are copied.
pub const MOST_PIPES: usize = 32;
const PIPE_SIZE: usize = 1 << 20;

static PLACEHOLDER: [u8; PIPE_SIZE] = [0; PIPE_SIZE];
static PIPES: AtomicUsize = AtomicUsize::new(0);

/// A body's offer to be spliced, which travels in its response's extensions. Whoever opens it must
/// poll the body only when all earlier bytes have been written.
#[derive(Clone, Default)]
pub struct Splice(Arc<Mutex<Option<Pipe>>>);

struct Pipe {
    reader: OwnedFd,
    writer: OwnedFd,
    len: usize,
}

impl Splice {
    /// Returns false if no pipe can be had.
    pub fn open(&self) -> bool {
        let pipe = Pipe::new();
        let is_open = pipe.is_some();
        *self.0.lock() = pipe;
        is_open
    }

    pub fn is_open(&self) -> bool {
        self.0.lock().is_some()
    }

    pub fn has_bytes(&self) -> bool {
        self.0.lock().as_ref().is_some_and(|it| it.len > 0)
    }

    /// Takes up to `most` bytes, and returns their placeholder. It is empty if the peer has closed.
    pub fn poll_fill(
        &self,
        cx: &mut Context<'_>,
        socket: &TcpStream,
        most: u64,
    ) -> Poll<io::Result<Bytes>> {
        let mut pipe = self.0.lock();
        let pipe = pipe.as_mut().expect("the pipe is open");
        assert_eq!(pipe.len, 0, "the last piece has been written");
        let most = most.min(PIPE_SIZE as u64) as usize;
        loop {
            ready!(socket.poll_read_ready(cx))?;
            let moved = socket.try_io(Interest::READABLE, || splice(socket, &pipe.writer, most));
            if !would_block(&moved) {
                pipe.len = moved?;
                return Poll::Ready(Ok(Bytes::from_static(&PLACEHOLDER[..pipe.len])));
            }
        }
    }

    /// Returns how many bytes of the placeholder now count as written.
    pub fn poll_drain(&self, cx: &mut Context<'_>, socket: &TcpStream) -> Poll<io::Result<usize>> {
        let mut pipe = self.0.lock();
        let pipe = pipe.as_mut().expect("the pipe is open");
        loop {
            ready!(socket.poll_write_ready(cx))?;
            let moved = socket.try_io(Interest::WRITABLE, || {
                splice(&pipe.reader, socket, pipe.len)
            });
            if !would_block(&moved) {
                return Poll::Ready(moved.inspect(|len| pipe.len -= len));
            }
        }
    }
}

fn would_block<T>(result: &io::Result<T>) -> bool {
    matches!(result, Err(error) if error.kind() == io::ErrorKind::WouldBlock)
}

impl Pipe {
    fn new() -> Option<Pipe> {
        let (reader, writer) = open_pipe().ok()?;
        let is_allowed = PIPES.fetch_add(1, Relaxed) < MOST_PIPES;
        let pipe = Pipe {
            reader,
            writer,
            len: 0,
        };
        is_allowed.then_some(pipe)
    }
}

impl Drop for Pipe {
    fn drop(&mut self) {
        PIPES.fetch_sub(1, Relaxed);
    }
}

cfg_select! {
    target_os = "linux" => {
        use rustix::pipe::{self, PipeFlags, SpliceFlags};

        fn open_pipe() -> io::Result<(OwnedFd, OwnedFd)> {
            let ends = pipe::pipe_with(PipeFlags::CLOEXEC | PipeFlags::NONBLOCK)?;
            pipe::fcntl_setpipe_size(&ends.0, PIPE_SIZE)?;
            Ok(ends)
        }

        fn splice(from: impl AsFd, to: impl AsFd, len: usize) -> io::Result<usize> {
            Ok(pipe::splice(from, None, to, None, len, SpliceFlags::NONBLOCK)?)
        }
    }
    _ => {
        fn open_pipe() -> io::Result<(OwnedFd, OwnedFd)> {
            Err(io::ErrorKind::Unsupported.into())
        }

        fn splice(_: impl AsFd, _: impl AsFd, _: usize) -> io::Result<usize> {
            Err(io::ErrorKind::Unsupported.into())
        }
    }
}
