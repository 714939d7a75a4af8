//! The JSON document that describes a ticket's job to its client.

use std::sync::Arc;
use std::time::Duration;

use http::header::{self, HeaderName, HeaderValue};
use http::{Response, StatusCode};
use serde::Serialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::cors::Cors;
use super::links::Urls;
use super::problem::{self, Problem};
use crate::job::{self, Id, JobState, Progress, QueueReason, Time};
use crate::message::{self, Body, Decoded, embed};
use crate::store::{Stage, Status};

const PREFERENCE_APPLIED: HeaderName = HeaderName::from_static("preference-applied");
const LARGEST_BODY: u64 = 64 << 10;
const LONGEST_RETRY_AFTER: u64 = 15;

#[derive(Serialize)]
struct Document {
    id: String,
    state: &'static str,
    queue_position: Option<usize>,
    queue_reason: Option<&'static str>,
    progress: Option<Value>,
    eta_seconds: Option<u64>,
    created_at: String,
    started_at: Option<String>,
    finished_at: Option<String>,
    response: Option<ResponseSummary>,
    error: Option<Value>,
    result_url: String,
    status_url: String,
    events_url: String,
    cancel_url: String,
}

#[derive(Serialize)]
struct ResponseSummary {
    status: u16,
    content_type: Option<String>,
    size: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    body: Option<Box<RawValue>>,
}

pub fn state(status: &Status) -> JobState {
    match &status.stage {
        Stage::Queued(_) => JobState::Queued,
        Stage::Running => JobState::Running,
        Stage::AwaitingCallback => JobState::AwaitingCallback,
        Stage::Ended(outcome, _) => JobState::of(outcome),
    }
}

pub fn has_ended(status: &Status) -> bool {
    matches!(status.stage, Stage::Ended(..))
}

pub fn queue_position(status: &Status) -> Option<usize> {
    match status.stage {
        Stage::Queued(ahead) => Some(ahead),
        _ => None,
    }
}

pub fn problem(status: &Status) -> Option<Problem> {
    let Stage::Ended(Err(failure), _) = &status.stage else {
        return None;
    };
    let (kind, is_write) = (failure.kind, status.has_effects);
    Some(Problem::Failed { kind, is_write })
}

/// Whether sending the status document would give a client an outcome that none has had yet.
pub fn would_deliver(status: &Status, id: Id) -> bool {
    let is_whole = |it: ResponseSummary| it.body.is_some() || it.size == Some(0);
    match &status.stage {
        _ if status.is_delivered => false,
        Stage::Ended(Ok(response), _) => !id.is_navigation() && is_whole(summary(response, true)),
        _ => has_ended(status),
    }
}

/// The status document, as JSON on one line.
pub fn document(status: &Status, urls: Urls) -> String {
    let (response, finished) = match &status.stage {
        Stage::Ended(outcome, at) => (outcome.as_ref().ok(), Some(*at)),
        _ => (None, None),
    };
    let timestamp = |time: Time| format!("{time:.3}");
    let document = Document {
        id: urls.id.to_string(),
        state: state(status).name(),
        queue_position: queue_position(status),
        queue_reason: status.queue_reason.map(QueueReason::name),
        progress: status.progress.as_deref().map(progress),
        eta_seconds: status.eta.map(whole_seconds),
        created_at: timestamp(status.created),
        started_at: status.started.map(timestamp),
        finished_at: finished.map(timestamp),
        // The id of a page load is not enough to fetch its result.
        response: response.map(|it| summary(it, !urls.id.is_navigation())),
        error: problem(status).map(|it| json!({"code": it.code(), "detail": it.detail()})),
        result_url: urls.below("result"),
        status_url: urls.below("status"),
        events_url: urls.below("events"),
        cancel_url: urls.below("cancel"),
    };
    let text = serde_json::to_string(&document).expect("it is plain data");
    // An embedded body may have line breaks, though only between its tokens.
    text.replace(['\r', '\n'], " ")
}

pub fn response(code: StatusCode, status: &Status, urls: Urls, cors: &Cors) -> Response<Body> {
    problem::document(code, "application/json", &document(status, urls), cors)
}

pub fn accepted(status: &Status, urls: Urls, is_first: bool, cors: &Cors) -> Response<Body> {
    let mut response = response(StatusCode::ACCEPTED, status, urls, cors);
    let fields = response.headers_mut();
    fields.extend(HeaderValue::try_from(urls.below("result")).map(|it| (header::LOCATION, it)));
    fields.insert(header::RETRY_AFTER, retry_after(status).into());
    if is_first {
        fields.insert(
            PREFERENCE_APPLIED,
            HeaderValue::from_static("respond-async"),
        );
    }
    response
}

/// Seconds until it is worth asking again: a fraction of the estimate, which may well be wrong.
pub fn retry_after(status: &Status) -> u64 {
    status
        .eta
        .map_or(1, |eta| (eta.as_secs() / 4).clamp(1, LONGEST_RETRY_AFTER))
}

pub fn whole_seconds(span: Duration) -> u64 {
    span.as_secs_f64().ceil() as u64
}

fn progress(progress: &Progress) -> Value {
    let number = |it: f64| match it as u64 {
        whole if whole as f64 == it => json!(whole),
        _ => json!(it),
    };
    json!({
        "done": number(progress.done),
        "total": progress.total.map(number),
        "message": progress.message,
    })
}

fn summary(response: &Arc<message::Response>, with_body: bool) -> ResponseSummary {
    let small = response
        .kept_body()
        .filter(|it| with_body && it.len() <= LARGEST_BODY);
    let content_type = response.fields.get("content-type");
    ResponseSummary {
        status: response.status.as_u16(),
        content_type: content_type.map(|it| String::from_utf8_lossy(it).into()),
        size: job::Response::len(response),
        body: small.and_then(|it| {
            let coded = it.slice(0, LARGEST_BODY).ok()?;
            let content = Decoded::small(&response.fields, coded, LARGEST_BODY)?;
            embed(response.fields.content_type(), &content)
        }),
    }
}
