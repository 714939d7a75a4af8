//! What becomes of a request that is passed with no job: for the metrics, history, the log and the dry run.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;

use super::context::Front;
use super::prefer::Prefer;
use super::reply::Outgoing;
use super::spans;
use crate::config::{Mode, Route};
use crate::engine::{BROKEN_OFF, UNDELIVERED};
use crate::job::{Failure, FailureKind, Incident, JobState};
use crate::message::{
    Body, BoxError, Head, IN_MEMORY_LIMIT, ResponseHead, Sent, headers, is_stream,
};
use crate::metrics;
use crate::observe::Outcome;
use crate::store::history::Entry;
use crate::traces::Subject;

/// Reports the request when it is dropped. If nothing has been noted by then, its client has left.
pub struct Passed {
    front: Arc<Front>,
    route: Arc<Route>,
    pub head: Head,
    arrived: Instant,
    is_always_passed: bool,
    status: Option<u16>,
    /// When the head came, if a job would have handed the response over then and not at its end.
    streams_after: Option<Duration>,
    failure: Option<Failure>,
    sent: Sent,
}

impl Passed {
    pub fn new(
        front: &Arc<Front>,
        route: &Arc<Route>,
        head: Head,
        arrived: Instant,
        is_always_passed: bool,
    ) -> Passed {
        Passed {
            front: front.clone(),
            route: route.clone(),
            head,
            arrived,
            is_always_passed,
            status: None,
            streams_after: None,
            failure: None,
            sent: Sent::default(),
        }
    }

    pub fn answered(&mut self, response: &ResponseHead) {
        let (head, status) = (&self.head, response.status.as_u16());
        tracing::debug!(request_id = head.id_text(), route = self.route.name, method = %head.method, path = &*head.path_for_log(), status, "passed");
        self.status = Some(status);
        if self.route.mode == Mode::Observe {
            let len = response
                .fields
                .get("content-length")
                .and_then(headers::number);
            let streams = is_stream(&response.fields) || len > Some(IN_MEMORY_LIMIT);
            self.streams_after = streams.then(|| self.arrived.elapsed());
        }
    }

    /// The response's body for the client.
    pub fn relay<B>(self, body: B) -> Body
    where
        B: hyper::body::Body<Data = Bytes, Error: Into<BoxError>> + Unpin + Send + 'static,
    {
        let traces = self.front.engine.traces.as_ref();
        let span = traces.map(|it| it.delivery(&Subject::of_head(&self.route, &self.head), None));
        let status = self.status.unwrap_or_default();
        let body = Body::watched(body, |sent| self.end(sent));
        match span {
            Some(mut span) => {
                span.set_status(status);
                spans::with_body(span, body)
            }
            None => body,
        }
    }

    /// For a response that has no body of the upstream's to wait for.
    pub fn ended_with(mut self, outgoing: Outgoing) -> Outgoing {
        self.sent.is_whole = true;
        outgoing
    }

    pub fn failed(mut self, failure: Failure) {
        (self.status, self.failure, self.sent.is_whole) = (None, Some(failure), true);
    }

    fn end(mut self, sent: Sent) {
        self.sent = sent;
    }

    /// A request that has no answer and no failure was given up by its client, or had a faulty body.
    fn count(&self) {
        let state = match self.status {
            _ if self.sent.error.is_some() || self.failure.is_some() => JobState::Failed,
            Some(_) => JobState::Completed,
            None => JobState::Cancelled,
        };
        let outcome = metrics::Outcome::of(state, self.status);
        self.front.engine.metrics.outcome(&self.route.name, outcome);
    }

    fn report(&self) {
        let is_lost_write = !self.sent.is_whole && self.route.is_write(&self.head.method);
        let (failure, incident, message) = match (&self.failure, self.status) {
            _ if self.sent.error.is_some() => {
                (Some(FailureKind::Broken), Incident::Failure, BROKEN_OFF)
            }
            (Some(it), _) => (Some(it.kind), Incident::Failure, "passed request failed"),
            (None, Some(500..)) => (None, Incident::Failure, "passed request failed"),
            (None, Some(_)) if is_lost_write => (None, Incident::UndeliveredWrite, UNDELIVERED),
            (None, None) if is_lost_write => return self.report_left(),
            (None, _) => return,
        };
        let cause = (self.sent.error.as_deref())
            .or(self.failure.as_ref().and_then(|it| it.cause.as_deref()));
        (self.front.engine).report_incident(
            &self.route,
            self.entry(failure),
            incident,
            message,
            cause,
        );
    }

    /// Nobody was sent an error, and the code of a cancel would suggest that the write had no effect.
    fn report_left(&self) {
        let entry = Entry {
            code: Some("client_left".into()),
            ..self.entry(Some(FailureKind::Abandoned))
        };
        let cause =
            Some("its client left before the upstream answered, and it may still take effect");
        (self.front.engine).report_incident(
            &self.route,
            entry,
            Incident::UndeliveredWrite,
            UNDELIVERED,
            cause,
        );
    }

    fn entry(&self, failure: Option<FailureKind>) -> Entry {
        let store = &self.front.engine.store;
        let arrived = store.time_of(self.arrived);
        let entry = Entry {
            status: self.status,
            response_bytes: self.status.map(|_| self.sent.bytes),
            started: Some(arrived),
            delivered: Some(self.sent.is_whole),
            ..Entry::of_request(&self.route, &self.head, arrived)
        };
        entry.with_end(failure, store.now())
    }

    fn observe(&self) {
        let wants_202 = self.route.respond_async && Prefer::is_async_in(&self.head.fields);
        let outcome = Outcome {
            took: self.streams_after.unwrap_or_else(|| self.arrived.elapsed()),
            has_left: self.streams_after.is_none()
                && !self.sent.is_whole
                && self.sent.error.is_none(),
            is_not_found: self.status == Some(404),
            is_never_redirected: self.is_always_passed || wants_202,
        };
        let engine = &self.front.engine;
        let forecast = engine.observations.add(&self.route, &self.head, &outcome);
        engine.metrics.observed(&self.route.name, forecast);
    }
}

impl Drop for Passed {
    fn drop(&mut self) {
        if self.route.mode == Mode::Observe {
            self.observe();
        }
        self.count();
        self.report();
    }
}
