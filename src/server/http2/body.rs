//! A response body for HTTP/2, where bytes that hyper has taken may still wait for the client's
//! window. It goes in small pieces, each of which tells when it has really left.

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
pub struct Flow {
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

pub struct Paced {
    body: Body,
    /// What is left of the body's last chunk.
    rest: Bytes,
    flow: Rc<Flow>,
}

pub struct Piece(Bytes, Rc<Flow>);

impl Flow {
    /// Since when it has been the client's turn, if it is.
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

impl Paced {
    pub fn new(body: Body, flow: Rc<Flow>) -> Paced {
        if hyper::body::Body::is_end_stream(&body) {
            flow.source.set(Source::Ended);
        }
        Paced {
            body,
            rest: Bytes::new(),
            flow,
        }
    }
}

impl hyper::body::Body for Paced {
    type Data = Piece;
    type Error = BoxError;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Piece>, BoxError>>> {
        let Paced { body, rest, flow } = self.get_mut();
        flow.source.set(Source::Starved);
        while rest.is_empty() {
            match ready!(Pin::new(&mut *body).poll_frame(cx)).transpose()? {
                // Trailers are dropped, as they are on HTTP/1.1.
                Some(frame) => *rest = frame.into_data().unwrap_or_default(),
                None => {
                    flow.source.set(Source::Ended);
                    return Poll::Ready(None);
                }
            }
        }
        let piece = Piece(rest.split_to(rest.len().min(PIECE)), flow.clone());
        flow.taken.set(Some(Instant::now()));
        flow.bytes.update(|bytes| bytes + piece.0.len() as u64);
        flow.unsent.update(|count| count + 1);
        flow.source
            .set(match rest.is_empty() && body.is_end_stream() {
                true => Source::Ended,
                false => Source::Flowing,
            });
        Poll::Ready(Some(Ok(Frame::data(piece))))
    }

    fn is_end_stream(&self) -> bool {
        self.flow.source.get() == Source::Ended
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
        let Piece(unwritten, flow) = self;
        flow.has_lost_any
            .update(|lost| lost || !unwritten.is_empty());
        flow.unsent.update(|count| count - 1);
        flow.waker.take().into_iter().for_each(Waker::wake);
    }
}
