//! The socket of an upstream connection, plain or encrypted.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::BytesMut;
use futures_util::FutureExt;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, ReadBuf};

use crate::burst::{self, BurstStream};
use crate::job::{Failure, FailureKind};
use crate::tls::{Duplex, Encrypted};

pub enum Transport {
    Plain(BurstStream),
    /// A close without `close_notify` is read as `UnexpectedEof`.
    Tls(Box<Encrypted<BurstStream>>),
}

impl Transport {
    /// Whether there is nothing to read, not even a close, as far as the runtime has heard.
    pub fn is_silent(&mut self) -> bool {
        match self {
            Transport::Plain(socket) => socket.is_silent(),
            Transport::Tls(tls) => {
                (tokio::task::unconstrained(tls.io().read(&mut [0])).now_or_never()).is_none()
            }
        }
    }

    /// Reads a few KiB at most, into a buffer of just their size. It is empty at the end of input.
    pub fn poll_read_small(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<BytesMut>> {
        match self {
            Transport::Plain(socket) => socket.poll_read_early(cx),
            Transport::Tls(tls) => burst::poll_read_small(tls.io(), cx),
        }
    }

    /// What an error means that came in place of a response. Only a connection that `is_new` can still fail
    /// its handshake, in which case the request has not been read.
    pub fn failure(&self, error: &io::Error, is_new: bool) -> Failure {
        let refusal = match self {
            Transport::Plain(_) => None,
            Transport::Tls(tls) => tls.refusal(error),
        };
        match refusal {
            Some(refusal) if refusal.is_of_handshake && is_new => {
                FailureKind::Unreachable.because(refusal)
            }
            Some(refusal) => FailureKind::Broken.because(refusal),
            None if error.kind() == io::ErrorKind::UnexpectedEof => {
                FailureKind::Broken.because("it closed the connection before a whole response head")
            }
            None => FailureKind::Broken.because(error),
        }
    }

    fn io(&mut self) -> Pin<&mut dyn Duplex> {
        match self {
            Transport::Plain(socket) => Pin::new(socket),
            Transport::Tls(tls) => tls.io(),
        }
    }
}

impl AsyncRead for Transport {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        self.io().poll_read(cx, buf)
    }
}

impl AsyncWrite for Transport {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.io().poll_write(cx, buf)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.io().poll_write_vectored(cx, bufs)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.io().poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.io().poll_shutdown(cx)
    }
}
