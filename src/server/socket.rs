//! A client's socket, plain or encrypted, with room to put back bytes that were read too early.

use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, ReadBuf};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;

use super::intake::Intake;
use super::progress::{Phase, Progress};
use crate::burst::{self, BurstStream};
use crate::tls::{self, Duplex};

/// How long a client that is still sending gets to read its refusal.
const LINGER: Duration = Duration::from_secs(3);
/// How much of later requests is read ahead, to see whether a waiting client has left.
const READ_AHEAD: usize = 16 << 10;
/// The first byte of every TLS connection.
const HANDSHAKE_RECORD: u8 = 22;

pub struct Socket {
    stream: BurstStream,
    /// The TLS session over `stream`. When set, all reads and writes go through it.
    tls: Option<Box<TlsStream<BurstStream>>>,
    pub intake: Intake,
    /// Bytes that have been through `intake`, and were read too early or put back. A read returns
    /// these first.
    unread: Vec<u8>,
    pub progress: Rc<Progress>,
}

pub enum Protocol {
    Http1,
    Http2,
    NotTls,
}

impl Socket {
    pub fn new(stream: TcpStream, keeps_spelling: bool) -> Socket {
        Socket {
            stream: BurstStream::new(stream),
            tls: None,
            intake: Intake::new(keeps_spelling),
            unread: Vec::new(),
            progress: Rc::default(),
        }
    }

    pub async fn accept_tls(&mut self, acceptor: TlsAcceptor) -> io::Result<Protocol> {
        let mut first = [HANDSHAKE_RECORD];
        poll_fn(|cx| {
            self.stream
                .with(|it| it.poll_peek(cx, &mut ReadBuf::new(&mut first)))
        })
        .await?;
        if first != [HANDSHAKE_RECORD] {
            return Ok(Protocol::NotTls);
        }
        let tls = self
            .tls
            .insert(acceptor.accept(self.stream.clone()).await?.into());
        Ok(match tls.get_ref().1.alpn_protocol() {
            Some(tls::HTTP_2) => Protocol::Http2,
            _ => Protocol::Http1,
        })
    }

    pub fn put_back(&mut self, bytes: &[u8]) {
        self.unread.splice(..0, bytes.iter().copied());
    }

    /// For HTTP/2 or a tunnel, whose bytes must pass unchanged.
    pub fn leave_http_1(&mut self) {
        self.intake.leave_http_1(&mut self.unread);
    }

    pub fn has_held_input(&self) -> bool {
        !self.intake.held().trim_ascii().is_empty()
    }

    /// For when hyper has let go of the socket. Keeps whatever has been read for it.
    pub fn stop_reading_early(&mut self) {
        while !self.stream.stop_reading_early() {
            let _ = self.poll_read_ahead(&mut Context::from_waker(Waker::noop()));
        }
    }

    /// Frees what only hyper needs, until [`Socket::unpark`]. All output must have been flushed.
    pub fn park(&mut self) {
        thread_local!(static UNUSED: Rc<Progress> = Rc::default());
        self.progress = UNUSED.with(Rc::clone);
    }

    pub fn unpark(&mut self) {
        self.progress = Rc::default();
        self.progress.request_began();
    }

    pub fn is_plain(&self) -> bool {
        self.tls.is_none()
    }

    /// Waits until there may be a request to read. False means that none will come.
    pub async fn has_more(&mut self) -> bool {
        // Some clients send a stray line break after a body.
        if !self.unread.trim_ascii().is_empty() || self.has_held_input() {
            return true;
        }
        self.unread = Vec::new();
        poll_fn(|cx| match self.tls {
            // The TLS session may have buffered bytes, so the readiness of the socket is not
            // enough.
            Some(_) => self.poll_read_ahead(cx),
            None => self
                .stream
                .with(|it| it.poll_read_ready(cx))
                .map(|it| it.is_ok()),
        })
        .await
    }

    /// Ready once the client has closed its side. Bytes that come first are kept.
    pub fn poll_closed(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        while self.unread.len() + self.intake.held().len() < READ_AHEAD {
            if !ready!(self.poll_read_ahead(cx)) {
                return Poll::Ready(());
            }
        }
        Poll::Pending
    }

    /// Discards input for a while before the close. Closing with unread input sends a reset, which
    /// can overtake the response.
    pub async fn linger(&mut self) {
        self.linger_for(LINGER, LINGER).await;
    }

    /// Discards input until the client closes, sends nothing for `silence`, or `longest` has
    /// passed.
    pub async fn linger_for(&mut self, silence: Duration, longest: Duration) {
        let drained = async {
            timeout(silence, self.io().shutdown()).await??;
            let mut discarded = vec![0; READ_AHEAD];
            while timeout(silence, self.stream.read(&mut discarded)).await?? > 0 {}
            io::Result::Ok(())
        };
        let _ = timeout(longest, drained).await;
        self.tls = None;
    }

    /// Waits until the process could exit without losing what was written.
    pub async fn close(&mut self) {
        if let Some(tls) = &mut self.tls {
            let _ = Box::pin(timeout(LINGER, tls.shutdown())).await;
        }
        let _ = poll_fn(|cx| self.stream.poll_sent(cx)).await;
    }

    /// Makes the close a reset, so that a body which ends at the close does not look whole.
    pub fn abort(&mut self) {
        self.tls = None;
        let _ = self.stream.with(TcpStream::set_zero_linger);
    }

    fn io(&mut self) -> Pin<&mut dyn Duplex> {
        Pin::new(match &mut self.tls {
            Some(tls) => &mut **tls,
            None => &mut self.stream,
        })
    }

    /// Ready with false if no more will come.
    fn poll_read_ahead(&mut self, cx: &mut Context<'_>) -> Poll<bool> {
        let mut chunk = [0; 1024];
        let mut chunk = ReadBuf::new(&mut chunk);
        let read = ready!(self.io().poll_read(cx, &mut chunk));
        self.intake.read_into(chunk.filled(), &mut self.unread);
        Poll::Ready(read.is_ok() && !chunk.filled().is_empty())
    }

    fn poll_send(&mut self, cx: &mut Context<'_>, bufs: &[IoSlice<'_>]) -> Poll<io::Result<usize>> {
        let len = bufs.iter().map(|buf| buf.len()).sum();
        // A write between requests is hyper's bare 400. Drop it, and longhold sends a fuller one.
        if self.progress.is_between_requests() {
            self.progress.has_dropped_error.set(true);
            return Poll::Ready(Ok(len));
        }
        let written = self.poll_output(cx, bufs);
        self.progress.is_blocked.set(written.is_pending());
        if written.is_ready() {
            self.progress.has_activity.set(true);
        }
        written
    }

    fn poll_output(
        &mut self,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        if let Some(mut restore) = self.progress.restore.take() {
            if self.is_plain() && restore.try_write_small(&self.stream, bufs) {
                return Poll::Ready(Ok(bufs.iter().map(|buf| buf.len()).sum()));
            }
            let written = restore.poll_write(cx, self.io(), bufs);
            self.progress
                .restore
                .replace((!restore.is_done).then_some(restore));
            return written;
        }
        if let Some(splice) = self
            .progress
            .splice
            .borrow()
            .as_ref()
            .filter(|it| it.has_bytes())
        {
            ready!(self.stream.poll_sent(cx))?;
            return self.stream.with(|socket| splice.poll_drain(cx, socket));
        }
        self.io().poll_write_vectored(cx, bufs)
    }

    /// Ready with false if nothing could be given to hyper yet.
    fn poll_input(
        &mut self,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<bool>> {
        if self.unread.is_empty() && self.progress.is_between_requests() {
            self.intake.resume(&mut self.unread);
        }
        if !self.unread.is_empty() {
            let rest = self
                .unread
                .split_off(self.unread.len().min(buf.remaining()));
            buf.put_slice(&std::mem::replace(&mut self.unread, rest));
            return Poll::Ready(Ok(true));
        }
        if self.intake.is_paused() && self.intake.held().len() >= READ_AHEAD {
            return Poll::Pending;
        }
        let start = buf.filled().len();
        match self.is_plain() && self.intake.expects_head() && buf.remaining() >= burst::SMALL_READ
        {
            true => buf.put_slice(&ready!(self.stream.poll_read_early(cx))?),
            false => tls::forgive_bare_close(ready!(self.io().poll_read(cx, buf)))?,
        }
        let input = &buf.filled()[start..];
        let (is_end, unchanged) = (input.is_empty(), self.intake.read(input, &mut self.unread));
        buf.set_filled(start + unchanged);
        Poll::Ready(Ok(is_end || unchanged > 0))
    }
}

impl AsyncRead for Socket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let start = buf.filled().len();
        let mut read = Poll::Ready(false);
        while read == Poll::Ready(false) {
            read = self.poll_input(cx, buf)?;
        }
        let progress = &self.progress;
        progress.is_last_request.set(self.intake.is_finished());
        if progress.is_answering() {
            progress.has_read.update(|it| it || read.is_ready());
        } else if self.has_held_input() || !buf.filled()[start..].trim_ascii_start().is_empty() {
            progress.phase.set(Phase::ReadingHead);
        }
        ready!(read);
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Socket {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_send(cx, &[IoSlice::new(buf)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.poll_send(cx, bufs)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    /// hyper calls this only once its own buffer is empty.
    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        if let Some(tls) = &mut self.tls {
            let flushed = Pin::new(tls).poll_flush(cx);
            self.progress.is_blocked.set(flushed.is_pending());
            ready!(flushed)?;
        }
        self.progress.flushed(cx);
        // hyper has found nothing to read, and no socket will tell it that now there is.
        if self.intake.is_paused() && self.has_held_input() && self.progress.is_between_requests() {
            cx.waker().wake_by_ref();
        }
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.io().poll_shutdown(cx)
    }
}
