//! Bodies that go to a client as they arrive, and what must last until they end.

use std::collections::VecDeque;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use hyper::body::{Body as _, Frame, SizeHint};
use tokio::time::{Instant, Sleep, sleep_until};

use super::{BROKEN_OFF, Engine};
use crate::job::{Claim, Failure, FailureKind, Incident};
use crate::message::{Body, BoxError};
use crate::store::RunningJob;
use crate::store::history::Entry;
use crate::upstream::Download;

/// What was received before a client came, then the rest. `G` is dropped with it.
pub struct Joined<G> {
    received: VecDeque<Body>,
    rest: Download,
    /// Ends the wait for a first byte.
    silence: Option<Pin<Box<Sleep>>>,
    _guard: G,
}

/// Makes older reads stale when a streamed write begins, is answered, and ends.
pub struct WriteInFlight {
    engine: Arc<Engine>,
    claim: Claim,
    /// The write was sent after shutdown began.
    is_late: bool,
}

/// A job's stream for its client, which reports it if the stream breaks off. The client sees only an abort,
/// and the job has already ended.
pub fn client_body<G: Unpin + Send + 'static>(
    body: Joined<G>,
    engine: Arc<Engine>,
    job: RunningJob,
    entry: Entry,
) -> Body {
    Body::watched(body, move |sent| {
        if sent.error.is_some() {
            let entry = Entry {
                response_bytes: Some(sent.bytes),
                ..entry.with_end(Some(FailureKind::Broken), engine.store.now())
            };
            engine.log_incident(&entry, Incident::Failure, BROKEN_OFF, sent.error.as_deref());
            job.add_failure(entry);
        }
    })
}

impl<G> Joined<G> {
    pub fn new(mut received: VecDeque<Body>, rest: Download, guard: G) -> Joined<G> {
        received.retain(|body| !body.is_end_stream());
        Joined {
            received,
            rest,
            silence: None,
            _guard: guard,
        }
    }

    /// Breaks the body off if no byte of it has come by `deadline`.
    pub fn beginning_by(mut self, deadline: Option<Instant>) -> Joined<G> {
        let deadline = deadline.filter(|_| self.received.is_empty());
        self.silence = deadline.map(|it| Box::pin(sleep_until(it)));
        self
    }
}

impl<G: Unpin> hyper::body::Body for Joined<G> {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        while let Some(body) = self.received.front_mut() {
            match ready!(Pin::new(body).poll_frame(cx)) {
                None => self.received.pop_front(),
                frame => return Poll::Ready(frame),
            };
        }
        let frame = Pin::new(&mut self.rest).poll_frame(cx);
        self.silence.take_if(|_| frame.is_ready());
        if let Some(silence) = &mut self.silence {
            ready!(silence.as_mut().poll(cx));
            return Poll::Ready(Some(Err(Failure::from(FailureKind::TimedOut).into())));
        }
        frame.map_err(Into::into)
    }

    fn is_end_stream(&self) -> bool {
        self.received.is_empty() && self.rest.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        let received = self.received.iter().map(|body| body.size_hint().lower());
        let rest = self.rest.size_hint().exact();
        let total = rest.map(|rest| rest + received.sum::<u64>());
        total.map(SizeHint::with_exact).unwrap_or_default()
    }
}

impl WriteInFlight {
    /// Takes no step, so that it can be made during one.
    pub(super) fn new(engine: &Arc<Engine>, claim: Claim, is_late: bool) -> WriteInFlight {
        engine.streaming_writes[usize::from(is_late)].fetch_add(1, Ordering::Relaxed);
        WriteInFlight {
            engine: engine.clone(),
            claim,
            is_late,
        }
    }

    pub async fn until_end_of(self, response: Download) -> Joined<WriteInFlight> {
        self.engine.store.note_write(self.claim).await;
        Joined::new(VecDeque::new(), response, self)
    }
}

impl Drop for WriteInFlight {
    fn drop(&mut self) {
        drop(self.engine.store.note_write(self.claim));
        self.engine.streaming_writes[usize::from(self.is_late)].fetch_sub(1, Ordering::Relaxed);
    }
}
