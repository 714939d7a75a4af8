//! Sends a job's request, and keeps the response or hands it to a client as a stream.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::{Method, StatusCode};
use http_body_util::BodyExt;
use hyper::body::Body as _;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::stream::{Joined, client_body};
use super::{Engine, WriteInFlight, redirect, retry};
use crate::clock::Moment;
use crate::config::Callback;
use crate::job::{self, Failure, FailureKind, Offer, RETURN_GRACE, ServerId, StreamReason, Tokens};
use crate::message::place::{PlaceFault, Readable};
use crate::message::{
    self, Body, Decoded, IN_MEMORY_LIMIT, Kept, PREPAID_BODY, Priority, Request, Response,
    ResponseHead, Spool, headers, place, tell_tokens,
};
use crate::store::history::Entry;
use crate::store::{AttemptWatcher, RunningJob};
use crate::traces::Span;
use crate::upstream::{Download, Reuse, SamePath, Target};

/// Of a response that calls for a retry, how much is kept in case the store cannot queue the job again.
const LARGEST_RETRIED: u64 = 16 << 10;

pub enum Fetched {
    Whole(ResponseHead, Kept),
    /// The job has ended, and a client has the rest of the body.
    Streaming,
    /// The result will come by callback.
    Acknowledged,
    /// The response calls for another attempt, after this long. It is here if it is small, and came whole.
    Retry(Duration, Option<Box<(ResponseHead, Kept)>>),
    /// The call's server has failed, and another one is up.
    ServerFailed(Failure),
}

/// Where a response's body has gone.
#[derive(PartialEq)]
enum Destination {
    Spool,
    Client,
}

/// A response part way through its body.
struct Transfer<'a> {
    engine: &'a Arc<Engine>,
    job: &'a RunningJob,
    request: &'a Arc<Request>,
    head: ResponseHead,
    spool: Spool<'a>,
    /// Received, but past the limit of what may be kept.
    excess: Bytes,
    /// Gone once a client has taken it.
    rest: Option<Download>,
    /// When a stream that has sent only its head is given up. An event stream may be silent for ever.
    first_byte_by: Option<Instant>,
    /// The request was sent after shutdown began.
    is_late: bool,
    began: Moment,
}

pub async fn fetch(
    engine: Arc<Engine>,
    job: RunningJob,
    request: Arc<Request>,
    tokens: Option<Arc<Tokens>>,
    server: ServerId,
    retries: u8,
) -> Result<Fetched, Failure> {
    let (target, began) = (
        engine.upstreams.target(&request.route, server)?,
        Moment::now(),
    );
    let mut span = None;
    let call = (&target, retries, began);
    let failure = match exchange(&engine, &job, &request, tokens, call, &mut span).await {
        Err(failure) => failure,
        fetched => return fetched,
    };
    span.into_iter()
        .for_each(|mut it| it.fail(failure.kind.code()));
    match Box::pin(engine.upstreams.note_failure(&target, &failure, began)).await {
        true => Ok(Fetched::ServerFailed(failure)),
        false => Err(failure),
    }
}

/// Begins `span` if traces are sent.
async fn exchange(
    engine: &Arc<Engine>,
    job: &RunningJob,
    request: &Arc<Request>,
    tokens: Option<Arc<Tokens>>,
    (target, retries, began): (&Target, u8, Moment),
    span: &mut Option<Box<Span>>,
) -> Result<Fetched, Failure> {
    let (route, is_late) = (&request.route, engine.is_draining());
    let mut told = None;
    if route.hook_url.is_some() || route.callback.is_some() {
        told = Some(Box::pin(tell_tokens(&engine.budget, request, tokens.as_deref())).await?);
    }
    let sent = told.as_ref().map_or(&request.head, |it| &it.head);
    let unmasked = route.edits.unmasked(sent);
    let sent = unmasked.as_deref().unwrap_or(sent);
    let traced = engine.traces.as_ref().map(|traces| {
        let (call, head) = traces.call(route, sent);
        span.insert(call.into()).set_job(job.number());
        Box::new(head)
    });
    let sent = traced.as_deref().unwrap_or(sent);
    let body = || match told.as_ref().and_then(|it| it.body.clone()) {
        Some(edited) => Body::Whole(edited),
        None => request.body.read(),
    };
    let is_repeatable = matches!(sent.method, Method::GET | Method::HEAD)
        && job::Request::claim(request).is_repeatable()
        && request.body.len() == 0;
    let reuse = if is_repeatable {
        Reuse::Repeatable
    } else {
        Reuse::Once
    };
    let (head, mut rest) = match engine
        .upstreams
        .send(target, sent, &mut body(), reuse)
        .await?
    {
        response if response.0.extensions.get::<SamePath>().is_none() => response,
        response => Box::pin(redirect::follow(engine, job, target, sent, body, response)).await?,
    };
    drop((told, unmasked, traced));
    if let Some(span) = span {
        span.set_status(head.status.as_u16());
    }
    if let Some(delay) = retry::delay(request, retries, head.status.as_u16(), Some(&head.fields)) {
        // This leaves the connection fit for another call.
        let body = rest.take_small(LARGEST_RETRIED.min(route.max_response_body));
        let whole = body.map(|it| (head, Kept::Memory(it)).into());
        return Ok(Fetched::Retry(delay, whole));
    }
    if head.status == StatusCode::SWITCHING_PROTOCOLS {
        return Err(FailureKind::Broken.because("it switched protocols unasked"));
    }

    // Memory for a body this small was charged when the request was admitted.
    let is_stream = message::is_stream(&head.fields);
    let small = (!is_stream)
        .then(|| rest.take_small(PREPAID_BODY.min(route.max_response_body)))
        .flatten();
    let (head, body) = match small {
        Some(body) => {
            drop(rest);
            (head, Kept::Memory(body))
        }
        None => match Box::pin(transfer(engine, job, request, head, rest, is_late, began)).await? {
            Some(whole) => whole,
            None => return Ok(Fetched::Streaming),
        },
    };
    Ok(match &route.callback {
        Some(callback) if head.status.is_success() => {
            Box::pin(read_acknowledgement(engine, request, callback, head, body)).await
        }
        _ => Fetched::Whole(head, body),
    })
}

/// Reads the body to its end. `None` if a client has taken it as a stream.
async fn transfer(
    engine: &Arc<Engine>,
    job: &RunningJob,
    request: &Arc<Request>,
    head: ResponseHead,
    rest: Download,
    is_late: bool,
    began: Moment,
) -> Result<Option<(ResponseHead, Kept)>, Failure> {
    let (route, expected) = (&request.route, rest.size_hint().exact());
    let is_stream = message::is_stream(&head.fields);
    let is_events = || headers::has_member(head.fields.all("content-type"), "text/event-stream");
    // A slow result is kept so that its download can be resumed, unless a gateway may not wait for that.
    let is_worth_keeping = began.elapsed() > route.hold && route.gateway.longest_hold().is_none();
    let offering = match expected {
        Some(0) => None,
        _ if is_stream => Some(StreamReason::Unbounded),
        Some(len) if len > IN_MEMORY_LIMIT && !is_worth_keeping => Some(StreamReason::Large),
        _ => None,
    };
    let mut transfer = Transfer {
        engine,
        job,
        request,
        first_byte_by: (is_stream && !is_events()).then(|| Instant::now() + route.timeout),
        head,
        spool: Spool::new(&engine.budget, Priority::Movable, expected, route.persist),
        excess: Bytes::new(),
        rest: Some(rest),
        is_late,
        began,
    };
    if transfer.run(offering, expected).await? == Destination::Client {
        return Ok(None);
    }
    Ok(Some((transfer.head, transfer.spool.finish())))
}

/// Some upstreams say 200, and then in the body that they will do nothing.
async fn read_acknowledgement(
    engine: &Engine,
    request: &Request,
    callback: &Callback,
    head: ResponseHead,
    body: Kept,
) -> Fetched {
    let route = &request.route;
    let Some(reject_if) = &callback.reject_if else {
        return Fetched::Acknowledged;
    };
    let rejection = async {
        let content = match reject_if.is_in_body() {
            true => Decoded::from_upstream(&head.fields, &body, route.max_response_body).await?,
            false => Decoded::default(),
        };
        let message = Readable {
            query: "",
            fields: &head.fields,
            body: &content,
            is_signed: false,
        };
        place::read(&engine.budget, reject_if, message).await
    };
    match rejection.await {
        Ok(Some(_)) => Fetched::Whole(head, body),
        Ok(None) | Err(PlaceFault::Malformed(_)) => Fetched::Acknowledged,
        Err(fault) => {
            tracing::warn!(
                request_id = request.head.id_text(),
                route = route.name,
                cause = fault.to_string(),
                "an acknowledgement could not be searched for `reject_if`, so its callback is awaited"
            );
            Fetched::Acknowledged
        }
    }
}

impl Transfer<'_> {
    /// Keeps the body. While there is a reason for `offering` it, a client that comes gets it instead.
    async fn run(
        &mut self,
        mut offering: Option<StreamReason>,
        expected: Option<u64>,
    ) -> Result<Destination, Failure> {
        let limit = self.request.route.max_response_body;
        // A body of declared length is not offered until it has sent a byte, since no hold or timeout
        // can end a response whose head has gone out.
        let (mut has_begun, mut clients) = (expected.is_none(), None);
        loop {
            if let Some(reason) = offering.filter(|_| has_begun && clients.is_none()) {
                clients = Some(self.job.watch());
                match Box::pin(self.offer(reason)).await {
                    Offer::Taken => return Ok(Destination::Client),
                    Offer::Unwanted => return Err(FailureKind::Cancelled.into()),
                    Offer::Declined => (offering, clients) = (None, None),
                    Offer::Later => {}
                }
            }
            let Some(rest) = self.rest.as_mut().filter(|it| !it.is_end_stream()) else {
                break;
            };
            let frame = tokio::select! {
                biased;
                () = changed(&clients) => { clients = None; continue }
                frame = rest.frame() => frame,
            };
            let Some(frame) = frame.transpose()? else {
                break;
            };
            let chunk = frame.into_data().unwrap_or_default();
            has_begun |= !chunk.is_empty();
            if expected
                .unwrap_or(0)
                .max(self.spool.len() + chunk.len() as u64)
                > limit
            {
                self.excess = chunk;
                return Box::pin(self.stream_or_fail()).await;
            }
            let kept = self.spool.push(chunk).await;
            kept.map_err(|no_room| FailureKind::Overloaded.because(no_room))?;
        }
        Ok(Destination::Spool)
    }

    /// Nothing more can be kept, but a client that is between hops will be back at once.
    async fn stream_or_fail(&mut self) -> Result<Destination, Failure> {
        let gives_up = Instant::now() + RETURN_GRACE;
        loop {
            let clients = self.job.watch();
            match self.offer(StreamReason::Unbounded).await {
                Offer::Taken => return Ok(Destination::Client),
                Offer::Later
                    if tokio::time::timeout_at(gives_up, clients.changed())
                        .await
                        .is_ok() => {}
                _ => return Err(FailureKind::TooLarge.into()),
            }
        }
    }

    async fn offer(&mut self, reason: StreamReason) -> Offer {
        let response = Arc::new(Response::live(self.head.clone()));
        // The store takes the body only if a client does.
        let rest = Arc::new(Mutex::new(
            self.rest.take().map(|it| (self.spool.take(), it)),
        ));
        let excess = Body::Whole(self.excess.clone());
        let (claim, engine) = (job::Request::claim(self.request), self.engine.clone());
        let (first_byte_by, is_late) = (self.first_byte_by, self.is_late);
        let (own_response, own_rest) = (response.clone(), rest.clone());
        let (job, started) = (self.job.clone(), engine.store.now() - self.began.elapsed());
        let entry = Entry {
            status: Some(self.head.status.as_u16()),
            delivered: Some(false),
            ..Entry::unfinished(job.number(), self.request, started, Some(started))
        };
        let take = move |slot| {
            let write = claim
                .is_write
                .then(|| WriteInFlight::new(&engine, claim, is_late));
            let (received, rest) = own_rest.lock().take().expect("a response is taken once");
            let body = Joined::new(
                [received.finish().into_body(), excess].into(),
                rest,
                (slot, write),
            );
            own_response.set_live_body(client_body(
                body.beginning_by(first_byte_by),
                engine,
                job,
                entry,
            ));
        };
        let offer = self.job.offer_stream(claim, reason, response, take).await;
        if let Some((received, rest)) = rest.lock().take() {
            self.spool.put_back(received);
            self.rest = Some(rest);
        }
        offer
    }
}

async fn changed(clients: &Option<AttemptWatcher>) {
    match clients {
        Some(clients) => clients.changed().await,
        None => std::future::pending().await,
    }
}
