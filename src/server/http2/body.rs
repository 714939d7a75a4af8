//! A response body for HTTP/2, where bytes that hyper has taken may still wait for the client's
//! flow-control window. The body is split into pieces, and a piece's drop shows that it was
//! written.

use std::cell::Cell;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, Waker, ready};

use bytes::{Buf, Bytes};
use hyper::body::{Frame, SizeHint};
use tokio::time::Instant;

use crate::message::{Body, BoxError};

/// A client that takes less than this in a `read_timeout` has stalled.
const PIECE: usize = 32 << 10;

#[derive(Default)]
pub struct SendState {
    /// When hyper last took a piece.
    taken: Cell<Option<Instant>>,
    source: Cell<Source>,
    pub bytes: Cell<u64>,
    unsent: Cell<usize>,
    has_lost_any: Cell<bool>,
    waker: Cell<Option<Waker>>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Source {
    #[default]
    Flowing,
    /// hyper has asked for more than the body has produced so far.
    Starved,
    /// hyper has had all of the body.
    Ended,
}

pub struct PacedBody {
    body: Body,
    /// What is left of the body's last chunk.
    rest: Bytes,
    send_state: Rc<SendState>,
}

pub struct Piece(Bytes, Rc<SendState>);

impl SendState {
    /// Since when the response has been waiting for the client to read. `None` while it waits for
    /// the body instead.
    pub fn waits_since(&self, is_hyper_done: bool) -> Option<Instant> {
        self.taken
            .get()
            .filter(|_| is_hyper_done || self.source.get() != Source::Starved)
    }

    /// Ready once no piece is left, with whether the whole body was written.
    pub fn poll_drained(&self, cx: &mut Context<'_>) -> Poll<bool> {
        if self.unsent.get() > 0 {
            self.waker.set(Some(cx.waker().clone()));
            return Poll::Pending;
        }
        Poll::Ready(self.source.get() == Source::Ended && !self.has_lost_any.get())
    }
}

impl PacedBody {
    pub fn new(body: Body, send_state: Rc<SendState>) -> PacedBody {
        if hyper::body::Body::is_end_stream(&body) {
            send_state.source.set(Source::Ended);
        }
        PacedBody {
            body,
            rest: Bytes::new(),
            send_state,
        }
    }
}

impl hyper::body::Body for PacedBody {
    type Data = Piece;
    type Error = BoxError;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Piece>, BoxError>>> {
        let PacedBody {
            body,
            rest,
            send_state,
        } = self.get_mut();
        send_state.source.set(Source::Starved);
        while rest.is_empty() {
            match ready!(Pin::new(&mut *body).poll_frame(cx)).transpose()? {
                // Trailers are dropped, as they are on HTTP/1.1.
                Some(frame) => *rest = frame.into_data().unwrap_or_default(),
                None => {
                    send_state.source.set(Source::Ended);
                    return Poll::Ready(None);
                }
            }
        }
        let piece = Piece(rest.split_to(rest.len().min(PIECE)), send_state.clone());
        send_state.taken.set(Some(Instant::now()));
        send_state
            .bytes
            .update(|bytes| bytes + piece.0.len() as u64);
        send_state.unsent.update(|count| count + 1);
        send_state
            .source
            .set(match rest.is_empty() && body.is_end_stream() {
                true => Source::Ended,
                false => Source::Flowing,
            });
        Poll::Ready(Some(Ok(Frame::data(piece))))
    }

    fn is_end_stream(&self) -> bool {
        self.send_state.source.get() == Source::Ended
    }

    /// hyper asks only before the first piece.
    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

impl Buf for Piece {
    fn remaining(&self) -> usize {
        self.0.len()
    }

    fn chunk(&self) -> &[u8] {
        &self.0
    }

    fn advance(&mut self, count: usize) {
        self.0.advance(count);
    }
}

impl Drop for Piece {
    fn drop(&mut self) {
        let Piece(unwritten, send_state) = self;
        send_state
            .has_lost_any
            .update(|lost| lost || !unwritten.is_empty());
        send_state.unsent.update(|count| count - 1);
        send_state.waker.take().into_iter().for_each(Waker::wake);
    }
}
