//! Which outcomes of a call send its job back to the queue. The store has the last word.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use crate::job::{self, Failure, FailureKind, Setback};
use crate::message::{Fields, Request, freshness, random};
use crate::store::Slot;
use crate::upstream::Login;

/// How long to wait, if the route's `retry` asks for another attempt after a response with this status.
pub fn delay(
    request: &Arc<Request>,
    retries: u8,
    status: u16,
    response: Option<&Fields>,
) -> Option<Duration> {
    let (route, retry) = (&request.route, request.route.retry.as_ref()?);
    let is_read =
        route.is_read(&request.head.method) && job::Request::claim(request).is_repeatable();
    if !is_read || !retry.on.contains(&status) || has_login(request) {
        return None;
    }
    let asked = response.map(|it| freshness::retry_after(it, SystemTime::now()));
    let asked = asked.unwrap_or_default();
    let jitter = f64::from(u16::from_ne_bytes(random())) / f64::from(u16::MAX);
    // The client is better served by the response than by a wait longer than any in the queue.
    (retry.delay(status, retries, asked, jitter)).filter(|_| asked <= route.queue_timeout)
}

/// A login's message is good for one request.
fn has_login(request: &Request) -> bool {
    Login::of(request.head.fields.all("authorization")).is_some()
}

/// Ends an attempt that got no response.
pub fn fail(slot: Slot, failure: Failure, has_other_server: bool) {
    let (request, is_unconnected) = (&slot.request, failure.kind == FailureKind::Unreachable);
    let status = match failure.kind {
        FailureKind::Unreachable | FailureKind::Broken => 502,
        FailureKind::TimedOut => 504,
        _ => return slot.finish(Err(failure)),
    };
    let is_lost =
        failure.kind == FailureKind::Broken && job::Request::claim(request).is_repeatable();
    let mut setbacks = Vec::new();
    setbacks.extend(is_unconnected.then_some(Setback::Unconnected { has_other_server }));
    setbacks.extend(
        (is_lost && has_other_server && !has_login(request)).then_some(Setback::ServerLost),
    );
    // A retry would wait out the whole outage, and its client is owed a quick 502.
    let delay = delay(request, slot.retries, status, None).filter(|_| !is_unconnected);
    setbacks.extend(delay.map(Setback::Retry));
    match setbacks.is_empty() {
        true => slot.finish(Err(failure)),
        false => slot.requeue_or_finish(setbacks, Err(failure)),
    }
}
