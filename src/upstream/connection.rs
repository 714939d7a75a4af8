//! One upstream connection, driven by whichever task is using it.
//!
//! The request is written while the response is read, since an upstream may answer before it has
//! read the whole body. A connection that waits, for a response or in the pool, holds no buffer.

use std::io;
use std::pin::pin;
use std::task::{Context, Poll, Waker, ready};

use bytes::{Buf, BytesMut};
use tokio::io::AsyncReadExt;

use super::SendError;
use super::request::{self, SendFault, Sending};
use super::response::{Fault, Options, Parsed, Scanner};
use super::servers::Target;
use super::transport::Transport;
use crate::burst;
use crate::job::{Failure, FailureKind};
use crate::message::{Body, Head};

pub struct Connection {
    pub transport: Transport,
    /// Bytes that have been read, and not yet used.
    pub received: BytesMut,
    sending: Option<Box<Sending>>,
    /// Why the request could not be written to its end.
    write_error: Option<io::ErrorKind>,
    scanner: Scanner,
    /// The first in any head so far, interim ones included.
    irregularity: Option<Fault>,
    /// The upstream has sent something since the request began.
    pub has_answered: bool,
    /// It has carried an earlier request.
    is_reused: bool,
    /// Which of its name's sets of addresses it was made to.
    pub generation: u32,
}

impl Connection {
    pub fn new(transport: Transport, generation: u32) -> Box<Connection> {
        Box::new(Connection {
            transport,
            received: BytesMut::new(),
            sending: None,
            write_error: None,
            scanner: Scanner::default(),
            irregularity: None,
            has_answered: false,
            is_reused: false,
            generation,
        })
    }

    pub fn begin(&mut self, target: &Target, head: &Head, body: Body) {
        self.is_reused |= std::mem::take(&mut self.has_answered);
        // Most requests are small enough to be written straight into the next burst.
        if let (Transport::Plain(socket), Body::Whole(bytes)) = (&self.transport, &body)
            && head.fields.size() + (bytes.len() as u64) < burst::SMALL_WRITE as u64
            && socket.try_write_small(|burst| {
                request::write_head(burst, target, head, Some(bytes.len() as u64));
                burst.extend_from_slice(bytes);
            })
        {
            return;
        }
        self.sending = Some(Sending::new(target, head, body).into());
    }

    /// Begins a request that is all in `head`.
    pub fn begin_with(&mut self, head: String) {
        self.sending = Some(Sending::of_head(head.into()).into());
    }

    /// For a connection that has had no request. The error says why it is of no use.
    pub fn check_open(&mut self) -> Result<(), String> {
        let cx = &mut Context::from_waker(Waker::noop());
        match self.transport.poll_read_small(cx) {
            Poll::Pending => Ok(()),
            // Some servers answer before they have read a request.
            Poll::Ready(Ok(bytes)) if !bytes.is_empty() => Ok(()),
            Poll::Ready(Ok(_)) => Err("it closes each connection at once".into()),
            Poll::Ready(Err(error)) => Err(self.failure(&error).to_string()),
        }
    }

    /// Whether the upstream was given the whole request.
    pub fn has_sent_all(&self) -> bool {
        self.sending.is_none() && self.write_error.is_none()
    }

    /// A write that meets a reset uses it up, and the read that follows sees a clean close.
    pub fn was_reset(&self) -> bool {
        self.write_error == Some(io::ErrorKind::ConnectionReset)
    }

    /// Ready once nothing more will be written. A failed write is no error here, since the upstream
    /// may have answered before it closed.
    pub fn poll_send(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), SendError>> {
        let Some(sending) = &mut self.sending else {
            return Poll::Ready(Ok(()));
        };
        let sent = ready!(sending.poll(cx, &mut self.transport));
        self.sending = None;
        Poll::Ready(match sent {
            Ok(()) => Ok(()),
            Err(SendFault::Socket(error)) => {
                self.write_error = Some(error.kind());
                Ok(())
            }
            Err(SendFault::Body(error)) => {
                self.write_error = Some(io::ErrorKind::Other);
                Err(match error.downcast_ref() {
                    Some(fault) => SendError::Upload(*fault),
                    None => FailureKind::Broken.because(error).into(),
                })
            }
        })
    }

    /// Skips interim responses, other than a 101.
    pub fn poll_head(
        &mut self,
        cx: &mut Context<'_>,
        options: Options,
    ) -> Poll<Result<Parsed, SendError>> {
        let _ = self.poll_send(cx)?;
        loop {
            while !self.received.is_empty() {
                let Some(len) = self.scanner.scan(&self.received).map_err(unusable)? else {
                    break;
                };
                let parsed = self.scanner.parse(&self.received[..len], options);
                let mut parsed = parsed.map_err(unusable)?;
                self.received.advance(len);
                self.irregularity = self.irregularity.or(parsed.irregularity);
                if !matches!(parsed.head.status.as_u16(), 100 | 102..200) {
                    parsed.irregularity = self.irregularity;
                    return Poll::Ready(Ok(parsed));
                }
            }
            let read = ready!(self.transport.poll_read_small(cx));
            let read = read.map_err(|error| self.failure(&error))?;
            if read.is_empty() {
                let closed = io::ErrorKind::UnexpectedEof.into();
                return Poll::Ready(Err(self.failure(&closed).into()));
            }
            match self.received.is_empty() {
                true => self.received = read,
                false => self.received.extend_from_slice(&read),
            }
            self.has_answered = true;
        }
    }

    fn failure(&self, error: &io::Error) -> Failure {
        (self.transport).failure(error, !self.is_reused && !self.has_answered)
    }

    /// Reads into `received`, which must be empty, and returns how much came.
    pub fn poll_fill(&mut self, cx: &mut Context<'_>, size: usize) -> Poll<io::Result<usize>> {
        let mut buffer = BytesMut::with_capacity(size);
        self.received = BytesMut::new();
        ready!(pin!(self.transport.read_buf(&mut buffer)).poll(cx))?;
        self.received = buffer;
        Poll::Ready(Ok(self.received.len()))
    }

    /// Whether it is open, and the upstream has sent nothing that no request asked for.
    pub fn is_idle(&mut self) -> bool {
        self.received.is_empty() && self.transport.is_silent()
    }
}

fn unusable(fault: &str) -> Failure {
    FailureKind::Broken.because(format_args!("the response cannot be read: {fault}"))
}
