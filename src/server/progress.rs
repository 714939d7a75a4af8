//! Where a connection is between requests and responses. hyper does not say, so the socket, the
//! service and each response body note what they see of it.

use std::cell::{Cell, RefCell};
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use hyper::body::{Frame, SizeHint};

use super::Endless;
use super::restore::Restore;
use crate::front::Receipt;
use crate::message::{Body, BoxError};
use crate::splice::Splice;

#[derive(Default)]
pub struct Progress {
    pub phase: Cell<Phase>,
    /// hyper has bytes that the socket has not taken.
    is_unflushed: Cell<bool>,
    /// The socket refused the last write.
    pub is_blocked: Cell<bool>,
    /// Set by every request and every write; cleared by the timer that watches for a stall.
    pub has_activity: Cell<bool>,
    /// Set by every read while a response is open; cleared by a tunnel's timer.
    pub has_read: Cell<bool>,
    /// hyper wrote its own bare error for an unreadable head, and the socket dropped it.
    pub has_dropped_error: Cell<bool>,
    /// No further request will be read, so the next response must say so.
    pub is_last_request: Cell<bool>,
    /// The next flush must wake the task, since hyper will not poll again by itself.
    awaits_flush: Cell<bool>,
    /// Set while hyper has a head that the socket must restore.
    pub restore: RefCell<Option<Restore>>,
    /// Set while hyper has a placeholder for the bytes in this pipe.
    pub splice: RefCell<Option<Splice>>,
    /// Receipts of the results that hyper has in full. Each is confirmed at the next flush.
    receipts: RefCell<Vec<Receipt>>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Phase {
    #[default]
    Idle,
    /// Part of a request's head has arrived.
    ReadingHead,
    /// A request was read, and hyper does not have all of its response yet.
    Answering,
}

/// A response body that notes when hyper is done with it.
pub struct TrackedBody {
    body: Body,
    receipt: Option<Receipt>,
    progress: Rc<Progress>,
    pub(super) endless: Option<Endless>,
    splice: Option<Splice>,
    /// An error, held back for one poll so that hyper first sends what came before it.
    error: Option<BoxError>,
}

impl Progress {
    pub fn request_began(&self) {
        self.phase.set(Phase::Answering);
        self.has_activity.set(true);
    }

    pub fn flushed(&self, cx: &mut Context<'_>) {
        if self.is_unflushed.replace(false) {
            self.receipts.take().into_iter().for_each(Receipt::confirm);
            self.splice.take();
        }
        if self.awaits_flush.replace(false) {
            cx.waker().wake_by_ref();
        }
    }

    /// Ready once hyper has written all that it was given. Only what hyper polls may wait for this.
    pub fn poll_flushed(&self) -> Poll<()> {
        if self.is_flushed() {
            return Poll::Ready(());
        }
        self.awaits_flush.set(true);
        Poll::Pending
    }

    pub fn is_answering(&self) -> bool {
        self.phase.get() == Phase::Answering
    }

    /// Whether hyper could be dropped without losing a byte of output.
    pub fn is_flushed(&self) -> bool {
        !self.is_unflushed.get() && !self.is_blocked.get()
    }

    pub fn is_between_requests(&self) -> bool {
        !self.is_answering() && self.is_flushed()
    }

    pub fn track(self: &Rc<Self>, body: Body, receipt: Option<Receipt>) -> TrackedBody {
        TrackedBody {
            body,
            receipt,
            progress: self.clone(),
            endless: None,
            splice: None,
            error: None,
        }
    }
}

impl TrackedBody {
    /// Makes the body go through a pipe, if one can be had.
    pub fn splice(&mut self, splice: Splice) {
        if splice.open() {
            self.splice = Some(splice);
            // hyper is about to have the head.
            self.progress.is_unflushed.set(true);
        }
    }

    fn poll_body(&mut self, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let Some(splice) = &self.splice else {
            return hyper::body::Body::poll_frame(Pin::new(&mut self.body), cx);
        };
        // A placeholder must be the first thing that hyper writes next.
        ready!(self.progress.poll_flushed());
        let frame = ready!(hyper::body::Body::poll_frame(Pin::new(&mut self.body), cx));
        self.progress
            .splice
            .replace(splice.has_bytes().then(|| splice.clone()));
        self.progress.is_unflushed.set(true);
        Poll::Ready(frame)
    }
}

impl hyper::body::Body for TrackedBody {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        if self.error.is_none() {
            match ready!(self.poll_body(cx)) {
                Some(Err(error)) => self.error = Some(error),
                other => return Poll::Ready(other),
            }
            self.receipt = None;
            self.progress.is_unflushed.set(true);
        }
        ready!(self.progress.poll_flushed());
        Poll::Ready(self.error.take().map(Err))
    }

    fn is_end_stream(&self) -> bool {
        self.error.is_none() && self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

impl Drop for TrackedBody {
    fn drop(&mut self) {
        // If the connection broke instead, no flush follows, and the receipt is never confirmed.
        self.progress.phase.set(Phase::Idle);
        self.progress.is_unflushed.set(true);
        let mut receipts = self.progress.receipts.borrow_mut();
        receipts.extend(self.receipt.take());
    }
}
