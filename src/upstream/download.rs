//! A response body, which owns its connection until it has been read.

use std::io::{self, ErrorKind};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes};
use hyper::body::{Body, Frame, SizeHint};

use super::connection::Connection;
use super::pool::Home;
use super::response::Framing;
use super::transport::Transport;
use crate::job::{Failure, FailureKind};
use crate::splice::{self, Splice};

const SMALLEST_READ: usize = 8 << 10;
const LARGEST_READ: usize = 256 << 10;

pub struct Download {
    /// Gone only while this is being dropped or upgraded.
    connection: Option<Box<Connection>>,
    framing: Framing,
    /// Where the connection goes once the body has been read.
    home: Home,
    ending: Ending,
    /// Grows while reads fill their buffer.
    read_size: u32,
    splice: Option<Splice>,
}

/// What counts as the end of a body that has no length, besides a clean close.
#[derive(Clone, Copy, Default)]
pub struct Ending {
    /// A close without TLS's `close_notify`.
    pub allows_bare_close: bool,
    /// An upstream that refuses a request may close with its body unread, which causes a reset.
    pub allows_reset: bool,
}

pub struct Upgraded {
    pub socket: Transport,
    /// What the upstream sent right behind its 101.
    pub early_bytes: Bytes,
}

impl Download {
    pub(super) fn new(
        connection: Box<Connection>,
        framing: Framing,
        home: Home,
        ending: Ending,
    ) -> Download {
        Download {
            connection: Some(connection),
            framing,
            home,
            ending,
            read_size: SMALLEST_READ as u32,
            splice: None,
        }
    }

    /// The bare socket, after a 101. It is given once the whole request has been written.
    pub async fn upgraded(mut self) -> Option<Upgraded> {
        let mut connection = self.connection.take()?;
        std::future::poll_fn(|cx| connection.poll_send(cx))
            .await
            .ok()?;
        Some(Upgraded {
            socket: connection.transport,
            early_bytes: connection.received.freeze(),
        })
    }

    /// Whether the response came before the end of its request.
    pub fn is_early(&self) -> bool {
        (self.connection.as_ref()).is_some_and(|it| !it.has_sent_all())
    }

    /// The whole body, if it has at most `most` bytes and they came with the head.
    pub fn take_small(&mut self, most: u64) -> Option<Bytes> {
        let received = &mut self.connection.as_mut()?.received;
        let Framing::Length(left) = &mut self.framing else {
            return None;
        };
        if *left > most || *left != received.len() as u64 {
            return None;
        }
        // A copy, since the buffer is as large as the head and the body together.
        let body = Bytes::copy_from_slice(received);
        received.clear();
        *left = 0;
        Some(body)
    }

    /// Only for a body that goes straight to a client, since its frames may then be placeholders.
    pub fn offer_splice(&mut self) -> Option<Splice> {
        let is_plain = matches!(self.connection.as_ref()?.transport, Transport::Plain(_));
        let is_large = matches!(self.framing, Framing::Length(splice::SMALLEST_BODY..));
        self.splice = (is_plain && is_large).then(Splice::default);
        self.splice.clone()
    }

    fn poll_data(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Bytes>, Failure>> {
        loop {
            if self.is_end_stream() {
                return Poll::Ready(Ok(None));
            }
            let connection = self.connection.as_mut().expect("it has not been dropped");
            let _ = connection.poll_send(cx)?;
            let received = &mut connection.received;
            if received.is_empty() {
                match ready!(self.poll_receive(cx))? {
                    Some(placeholder) => return Poll::Ready(Ok(Some(placeholder))),
                    None => continue,
                }
            }
            let len = match &mut self.framing {
                Framing::Length(left) => {
                    let len = (*left).min(received.len() as u64);
                    *left -= len;
                    len as usize
                }
                Framing::Chunked(decoder) => {
                    let read = decoder.read(received);
                    let (framing, len) = read.map_err(|it| FailureKind::Broken.because(it))?;
                    received.advance(framing);
                    len
                }
                Framing::UntilClose => received.len(),
            };
            if len > 0 {
                return Poll::Ready(Ok(Some(received.split_to(len).freeze())));
            }
        }
    }

    /// Reads more, or notes the body's end. Returns a placeholder if the bytes went into a pipe.
    fn poll_receive(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Bytes>, Failure>> {
        let connection = self.connection.as_mut().expect("it has not been dropped");
        let splice = self.splice.as_ref().filter(|it| it.is_open());
        let read = match (splice, &connection.transport, &mut self.framing) {
            (Some(splice), Transport::Plain(socket), Framing::Length(left))
                if socket.stop_reading_early() =>
            {
                match ready!(socket.with(|it| splice.poll_fill(cx, it, *left))) {
                    Ok(placeholder) if !placeholder.is_empty() => {
                        *left -= placeholder.len() as u64;
                        return Poll::Ready(Ok(Some(placeholder)));
                    }
                    closed => closed.map(|_| 0),
                }
            }
            _ => ready!(connection.poll_fill(cx, self.read_size as usize)),
        };
        let error = match read {
            Ok(len @ 1..) => {
                self.read_size = (len * 4).clamp(SMALLEST_READ, LARGEST_READ) as u32;
                return Poll::Ready(Ok(None));
            }
            Ok(0) => connection
                .was_reset()
                .then(|| ErrorKind::ConnectionReset.into()),
            Err(error) => Some(error),
        };
        self.home = Home::Nowhere;
        self.check_whole(error)?;
        self.framing = Framing::Length(0);
        Poll::Ready(Ok(None))
    }

    /// For when the connection has ended, with this error if it was not a clean close.
    fn check_whole(&self, error: Option<io::Error>) -> Result<(), Failure> {
        let kind = error.as_ref().map(io::Error::kind);
        let Ending {
            allows_bare_close,
            allows_reset,
        } = self.ending;
        // The write of an early answer's request may have used up the reset.
        let allows_bare_close = allows_bare_close || (allows_reset && self.is_early());
        let cause = match (&self.framing, kind) {
            (Framing::Chunked(decoder), _) if decoder.has_all_data() => return Ok(()),
            (Framing::UntilClose, None) => return Ok(()),
            (Framing::UntilClose, Some(ErrorKind::ConnectionReset | ErrorKind::BrokenPipe)) if allows_reset => return Ok(()),
            (Framing::UntilClose, Some(ErrorKind::UnexpectedEof)) if allows_bare_close => return Ok(()),
            (Framing::UntilClose, Some(ErrorKind::UnexpectedEof)) => {
                "its body has no length and ended without TLS's close_notify, so it may have been cut; \
                 if this upstream always closes that way, set `upstream_legacy_tls = true`"
                    .into()
            }
            (_, None | Some(ErrorKind::UnexpectedEof)) => {
                "it closed the connection before the end of its body".into()
            }
            _ => error.map(|it| it.to_string()).unwrap_or_default(),
        };
        Err(FailureKind::Broken.because(cause))
    }
}

impl Body for Download {
    type Data = Bytes;
    type Error = Failure;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Failure>>> {
        let data = ready!(self.get_mut().poll_data(cx));
        Poll::Ready(data.transpose().map(|it| it.map(Frame::data)))
    }

    fn is_end_stream(&self) -> bool {
        match &self.framing {
            Framing::Length(left) => *left == 0,
            Framing::Chunked(decoder) => decoder.is_done(),
            Framing::UntilClose => false,
        }
    }

    fn size_hint(&self) -> SizeHint {
        match self.framing {
            Framing::Length(left) => SizeHint::with_exact(left),
            Framing::Chunked(_) | Framing::UntilClose => SizeHint::default(),
        }
    }
}

impl Drop for Download {
    fn drop(&mut self) {
        let is_irregular = matches!(&self.framing, Framing::Chunked(it) if it.is_irregular());
        if let Some(mut connection) = self.connection.take()
            && self.is_end_stream()
            && !is_irregular
            && connection.has_sent_all()
            && connection.received.is_empty()
        {
            connection.received = Default::default();
            self.home.put(connection);
        }
    }
}
