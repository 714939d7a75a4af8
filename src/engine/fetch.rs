//! Sends a job's request, and keeps the response or hands it to a client as a stream.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::response::Parts;
use http::{HeaderValue, Method, StatusCode};
use hyper::body::Body as _;
use tokio::time::Instant;

use super::stream::{Joined, Slot};
use super::{Engine, RunningJob};
use crate::config::Callback;
use crate::job::{self, Failure, FailureKind, Offer, RETURN_GRACE, StreamReason};
use crate::message::{
    self, Body, Head, IN_MEMORY_LIMIT, Kept, Priority, Request, Response, Spool, headers, place,
    tell_tokens,
};
use crate::store::redis::Asking;
use crate::upstream::{Download, Reuse, SendError};

pub enum Fetched {
    Whole(Parts, Kept),
    /// The job has ended, and a client has the rest of the body.
    Streaming,
    /// The result will come by callback.
    Acknowledged,
}

/// A response part way through its body.
struct Partial<'a> {
    head: Parts,
    spool: Spool<'a>,
    /// Received, but past the limit of what may be kept.
    excess: Bytes,
    rest: Download,
}

struct Transfer<'a> {
    job: &'a RunningJob,
    asking: Asking,
    request: &'a Arc<Request>,
    /// Gone once a client has taken it.
    partial: Option<Partial<'a>>,
    /// Why to go on offering it.
    offering: Option<StreamReason>,
    /// False while a body of declared length has sent no byte. It is not offered until it has, since
    /// no hold or timeout can end a response whose head has gone out.
    has_begun: bool,
    /// When a stream that has sent only its head is given up. An event stream may be silent for ever.
    first_byte_by: Option<Instant>,
    /// It was sent after shutdown began.
    is_late: bool,
}

enum Event {
    Chunk(Bytes),
    End,
    Taken,
}

pub async fn fetch(
    engine: &'static Engine,
    job: RunningJob,
    request: Arc<Request>,
    parts: Option<Box<http::request::Parts>>,
) -> Result<Fetched, Failure> {
    let (route, is_late) = (&request.route, engine.is_draining());
    let mut parts = parts.unwrap_or_else(|| request.head.to_parts().into());
    let (mut body, mut told_head) = (None, None);
    if route.hook_url.is_some() || route.callback.is_some() {
        let tokens = Box::pin(job.tokens(&request)).await?;
        body = Box::pin(tell_tokens(
            &engine.budget,
            &request,
            tokens.as_deref(),
            &mut parts,
        ))
        .await?;
        told_head = Some(Box::new(Head::of(&parts)));
    }
    let is_repeatable = matches!(parts.method, Method::GET | Method::HEAD)
        && job::Request::claim(&request).is_repeatable()
        && request.body.len() == 0;
    let reuse = match is_repeatable {
        true => Reuse::Repeatable(told_head.as_deref().unwrap_or(&request.head)),
        false => Reuse::Once,
    };
    let body = body.unwrap_or_else(|| request.body.read());
    let sent = engine.upstreams.send(route, parts, body, reuse);
    let (head, rest) = match sent.await {
        Ok(response) => response.into_parts(),
        Err(SendError::Upstream(failure)) => return Err(failure),
        Err(SendError::Upload(fault)) => return Err(FailureKind::Broken.because(fault)),
    };
    if head.status == StatusCode::SWITCHING_PROTOCOLS {
        return Err(FailureKind::Broken.because("it switched protocols unasked"));
    }

    let expected = rest.size_hint().exact();
    let is_stream = message::is_stream(|name| head.headers.get(name).map(HeaderValue::as_bytes));
    let is_events = || {
        headers::has_member(
            headers::values(&head.headers, CONTENT_TYPE),
            "text/event-stream",
        )
    };
    let offering = match expected {
        Some(0) => None,
        _ if is_stream => Some(StreamReason::Unbounded),
        Some(len) if len > IN_MEMORY_LIMIT => Some(StreamReason::Large),
        _ => None,
    };
    let mut transfer = Transfer {
        job: &job,
        asking: Asking::default(),
        request: &request,
        offering,
        first_byte_by: (is_stream && !is_events()).then(|| Instant::now() + route.timeout),
        has_begun: expected.is_none(),
        is_late,
        partial: Some(Partial {
            head,
            spool: Spool::new(&engine.budget, Priority::Movable, expected, route.persist),
            excess: Bytes::new(),
            rest,
        }),
    };
    match (transfer.run(expected.unwrap_or(0)).await?, &route.callback) {
        (Fetched::Whole(head, body), Some(callback)) if head.status.is_success() => {
            Ok(Box::pin(read_acknowledgement(engine, callback, head, body)).await)
        }
        (fetched, _) => Ok(fetched),
    }
}

/// Some upstreams say 200, and then in the body that they will do nothing.
async fn read_acknowledgement(
    engine: &Engine,
    callback: &Callback,
    head: Parts,
    body: Kept,
) -> Fetched {
    let Some(reject_if) = &callback.reject_if else {
        return Fetched::Acknowledged;
    };
    match place::read(&engine.budget, reject_if, "", &head.headers, &body).await {
        Ok(Some(_)) => Fetched::Whole(head, body),
        Ok(None) | Err(_) => Fetched::Acknowledged,
    }
}

impl Transfer<'_> {
    async fn run(&mut self, expected: u64) -> Result<Fetched, Failure> {
        let limit = self.request.route.max_response_body;
        let mut is_too_large = false;
        while !is_too_large {
            let event = poll_fn(|cx| self.poll_event(cx)).await?;
            match (event, &mut self.partial) {
                (Event::Chunk(chunk), Some(partial)) => {
                    is_too_large = expected.max(partial.spool.len() + chunk.len() as u64) > limit;
                    self.has_begun |= !chunk.is_empty();
                    if is_too_large {
                        partial.excess = chunk;
                    } else {
                        let kept = partial.spool.push(chunk).await;
                        kept.map_err(|no_room| FailureKind::Overloaded.because(no_room))?;
                    }
                }
                _ => {
                    let whole = |it: Partial| Fetched::Whole(it.head, it.spool.finish());
                    return Ok(self.partial.take().map_or(Fetched::Streaming, whole));
                }
            }
        }
        Box::pin(self.stream_or_fail()).await
    }

    /// Nothing more can be kept, but a client that is between hops will be back at once.
    async fn stream_or_fail(&mut self) -> Result<Fetched, Failure> {
        let offer = poll_fn(
            |cx| match ready!(self.poll_offer(StreamReason::Unbounded, cx)) {
                Offer::Later => Poll::Pending,
                settled => Poll::Ready(settled),
            },
        );
        match tokio::time::timeout(RETURN_GRACE, offer).await {
            Ok(Offer::Taken) => Ok(Fetched::Streaming),
            _ => Err(FailureKind::TooLarge.into()),
        }
    }

    fn poll_event(&mut self, cx: &mut Context<'_>) -> Poll<Result<Event, Failure>> {
        if let Some(reason) = self.offering.filter(|_| self.has_begun) {
            match ready!(self.poll_offer(reason, cx)) {
                Offer::Unwanted => return Poll::Ready(Err(FailureKind::Cancelled.into())),
                Offer::Declined => self.offering = None,
                Offer::Taken | Offer::Later => {}
            }
        }
        match &mut self.partial {
            None => Poll::Ready(Ok(Event::Taken)),
            Some(partial) if partial.rest.is_end_stream() => Poll::Ready(Ok(Event::End)),
            Some(partial) => Pin::new(&mut partial.rest).poll_frame(cx).map(|frame| {
                let data = frame
                    .transpose()?
                    .map(|it| it.into_data().unwrap_or_default());
                Ok(data.map_or(Event::End, Event::Chunk))
            }),
        }
    }

    fn poll_offer(&mut self, reason: StreamReason, cx: &mut Context<'_>) -> Poll<Offer> {
        let live = |is_peek| {
            if let (true, Some(partial)) = (is_peek, &self.partial) {
                return Response::live(partial.head.clone(), Body::default());
            }
            let partial = self.partial.take().expect("a response is taken once");
            let slot = Slot::new(self.job, job::Request::claim(self.request), self.is_late);
            let received = [
                partial.spool.finish().into_body(),
                Body::Whole(partial.excess),
            ];
            let body =
                Joined::new(received.into(), partial.rest, slot).beginning_by(self.first_byte_by);
            Response::live(partial.head, Body::stream(body))
        };
        self.job.poll_offer(&mut self.asking, reason, cx, live)
    }
}
