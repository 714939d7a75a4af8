//! The one table that turns failures into responses (RFC 9457, RFC 9209).

use std::fmt::Display;

use http::header::{self, HeaderMap, HeaderName, HeaderValue};
use http::{Response, StatusCode};
use serde_json::{Value, json};

use super::cors::Cors;
use crate::job::{FailureKind, Id, Refusal, status_of_code};
use crate::message::coding::{CodingFault, KNOWN_CODINGS};
use crate::message::{Body, KeyFault, NoRoom, UploadFault};
use crate::store::Down;

pub const JSON: &str = "application/problem+json";
const PROXY_STATUS: HeaderName = HeaderName::from_static("proxy-status");
/// The SDKs of OpenAI and other vendors obey this. Without it they retry a 409 and any 5xx.
pub const X_SHOULD_RETRY: HeaderName = HeaderName::from_static("x-should-retry");
const RETRY_AFTER: HeaderValue = HeaderValue::from_static("5");

/// Every `code`, so that each can be counted from zero.
pub const CODES: [&str; 26] = [
    "already_ended",
    "bad_request",
    "cancelled",
    "cannot_resume",
    "forbidden",
    "idempotency_mismatch",
    "interrupted",
    "job_lost",
    "no_route",
    "not_a_hop",
    "overloaded",
    "queue_full",
    "queue_timeout",
    "range_not_satisfiable",
    "request_too_large",
    "response_too_large",
    "still_running",
    "store_unavailable",
    "tenant_queue_full",
    "unauthorized",
    "unknown_id",
    "unknown_job",
    "unknown_route",
    "upstream_failed",
    "upstream_timeout",
    "upstream_unreachable",
];

pub enum Problem {
    BadRequest(&'static str),
    /// A body that was read whole, and why it cannot be used.
    Malformed(String),
    /// Holds the methods that are allowed.
    WrongMethod(&'static str),
    /// This problem and the next six are for callbacks.
    NoSecret,
    WrongSecret,
    /// Holds the header that is missing.
    NoSignature(String),
    MalformedSignature,
    WrongSignature,
    StaleSignature,
    /// Holds the place where the id should be.
    NoTrackingId(String),
    /// This problem and the next seven come only from the admin listener.
    NoToken,
    WrongToken,
    Forbidden(&'static str),
    UnknownJob,
    NumberReused,
    UnknownRoute,
    /// A route with no jobs cannot be paused.
    NoQueue,
    HistoryUnreadable(String),
    TooManyParts(usize),
    AlreadyEnded,
    /// A cancel, a callback or a pause was taken, but is not on disk.
    NotWritten,
    /// Nothing can be said of an id while the store that has it is down.
    IdOutOfReach,
    HeadTooLarge,
    Upload(UploadFault),
    Coding(CodingFault),
    Key(KeyFault),
    NoRoute,
    UnknownId,
    /// An unknown id on a hop, where a client would take 404 for the API's own answer.
    JobLost,
    /// A request for a URL with an id that does not go on with that id's chain.
    NotAHop,
    Prefetch,
    /// A range lies outside a result of this length.
    Unsatisfiable(u64),
    /// Why a `Longhold-Webhook` cannot be used.
    BadWebhook(&'static str),
    Refused(Refusal),
    NoRoom,
    /// The wait is over, and the store cannot take an id to come back with.
    NoId,
    Failed {
        kind: FailureKind,
        is_write: bool,
    },
    /// A 307 or 308 reached a client whose method had already turned into GET.
    UnrepeatableRedirect {
        status: StatusCode,
        location: Option<String>,
    },
    StillRunning {
        id: Id,
        result_url: String,
        is_write: bool,
    },
}

/// Marks a response as one of longhold's own errors.
#[derive(Clone, Copy)]
pub struct Code(pub &'static str);

/// An error's document, so that it can be written again with its request's id, as XML or as a page.
#[derive(Clone)]
pub struct Members(pub Value, pub Summary);

/// As much of an error as a person is told.
#[derive(Clone, Copy)]
pub struct Summary {
    pub code: &'static str,
    pub advice: Advice,
}

#[derive(Clone, Copy)]
pub enum Advice {
    /// Making the request again can do no harm, and may work.
    Repeat,
    /// A write may have run.
    Check,
    /// Nothing is known of the job just now, and its id is still good.
    AskLater,
    CancelAgain,
    /// The same request would meet the same error.
    None,
}

pub fn needs_tls() -> Response<Body> {
    Problem::BadRequest("This port speaks TLS: use https://.").response(&Cors::default())
}

/// The answer to bytes that are not a request's head.
pub fn unreadable_head(error: &hyper::Error, cause: Option<&'static str>) -> Response<Body> {
    let problem = match error.is_parse_too_large() {
        true => Problem::HeadTooLarge,
        false => Problem::BadRequest(cause.unwrap_or("The request line or a header is malformed.")),
    };
    problem.response(&Cors::default())
}

/// A response of longhold's own.
pub fn document(
    status: StatusCode,
    kind: &'static str,
    body: &impl Display,
    cors: &Cors,
) -> Response<Body> {
    let mut response = Response::default();
    *response.status_mut() = status;
    set_document(&mut response, kind, body);
    let fields = response.headers_mut();
    fields.insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
    cors.allow_listed(fields);
    response
}

pub fn set_document(response: &mut Response<Body>, kind: &'static str, body: &impl Display) {
    *response.body_mut() = format!("{body}\n").into();
    (response.headers_mut()).insert(header::CONTENT_TYPE, HeaderValue::from_static(kind));
}

impl Problem {
    pub fn response(&self, cors: &Cors) -> Response<Body> {
        let (status, code, _) = self.classify();
        debug_assert!(CODES.contains(&code));
        let status = StatusCode::from_u16(status).expect("the table holds statuses");
        let mut body = json!({
            "title": status.canonical_reason(),
            "status": status.as_u16(),
            "code": code,
            "detail": self.detail(),
        });
        if let Problem::StillRunning { id, result_url, .. } = self {
            body["id"] = id.to_string().into();
            body["result_url"] = result_url.as_str().into();
        }
        if let Problem::UnrepeatableRedirect { status, location } = self {
            body["upstream_status"] = status.as_u16().into();
            body["location"] = location.as_deref().into();
        }
        let mut response = document(status, JSON, &body, cors);
        let fields = response.headers_mut();
        self.describe_in(fields);
        if matches!(
            status,
            StatusCode::SERVICE_UNAVAILABLE | StatusCode::TOO_MANY_REQUESTS
        ) && !self.is_write_that_may_have_run()
            && !matches!(self, Problem::NoId | Problem::Refused(Refusal::InDoubt))
        {
            fields.insert(header::RETRY_AFTER, RETRY_AFTER);
        }
        if let Problem::Unsatisfiable(len) = self {
            let whole = HeaderValue::try_from(format!("bytes */{len}"));
            fields.extend(whole.map(|it| (header::CONTENT_RANGE, it)));
        }
        if self.forbids_retry() {
            fields.insert(X_SHOULD_RETRY, HeaderValue::from_static("false"));
        }
        let advice = match self {
            Problem::BadRequest(_) | Problem::Upload(_) => Some((header::CONNECTION, "close")),
            Problem::WrongMethod(allowed) => Some((header::ALLOW, *allowed)),
            Problem::Coding(CodingFault::Unknown(_)) => {
                Some((header::ACCEPT_ENCODING, KNOWN_CODINGS))
            }
            // Many senders give their password only once they are asked for a Basic login.
            Problem::NoSecret | Problem::WrongSecret => Some((
                header::WWW_AUTHENTICATE,
                r#"Basic realm="callbacks", Bearer"#,
            )),
            Problem::NoToken | Problem::WrongToken => {
                Some((header::WWW_AUTHENTICATE, r#"Basic realm="longhold""#))
            }
            _ => None,
        };
        fields.extend(advice.map(|(name, value)| (name, HeaderValue::from_static(value))));
        response.extensions_mut().insert(Code(code));
        response
            .extensions_mut()
            .insert(Members(body, self.summary()));
        response
    }

    /// Some gateways replace the body of a 502 or 504, so what a client needs is in headers too.
    pub fn describe_in(&self, fields: &mut HeaderMap) {
        let (_, code, proxy_error) = self.classify();
        let mut proxy_status = format!("longhold; error={proxy_error}; details=\"{code}\"");
        let location = match self {
            Problem::StillRunning { result_url, .. } => Some(result_url),
            Problem::UnrepeatableRedirect { status, location } => {
                proxy_status += &format!("; received-status={}", status.as_u16());
                location.as_ref()
            }
            _ => None,
        };
        fields.extend(HeaderValue::try_from(proxy_status).map(|it| (PROXY_STATUS, it)));
        let location = location.and_then(|it| HeaderValue::try_from(it).ok());
        fields.extend(location.map(|it| (header::LOCATION, it)));
    }

    /// The status, the `code`, and the error type for `Proxy-Status`.
    fn classify(&self) -> (u16, &'static str, &'static str) {
        const CLIENT: &str = "http_request_error";
        const OURS: &str = "proxy_internal_response";
        match self {
            Self::Upload(UploadFault::TooLarge(_)) | Self::Coding(CodingFault::TooLarge(_)) => {
                (413, "request_too_large", CLIENT)
            }
            Self::Coding(CodingFault::Unknown(_) | CodingFault::TooMany) => {
                (415, "bad_request", CLIENT)
            }
            Self::Coding(_) | Self::NoTrackingId(_) => (400, "bad_request", CLIENT),
            Self::HeadTooLarge => (431, "request_too_large", CLIENT),
            Self::BadRequest(_) | Self::Upload(_) | Self::Key(_) => (400, "bad_request", CLIENT),
            Self::Malformed(_) | Self::BadWebhook(_) => (400, "bad_request", CLIENT),
            Self::Unsatisfiable(_) => (416, "range_not_satisfiable", CLIENT),
            Self::NoSecret
            | Self::WrongSecret
            | Self::NoSignature(_)
            | Self::MalformedSignature
            | Self::WrongSignature
            | Self::StaleSignature
            | Self::NoToken
            | Self::WrongToken => (401, "unauthorized", "http_request_denied"),
            Self::Forbidden(_) => (403, "forbidden", "http_request_denied"),
            Self::UnknownJob | Self::NumberReused => (404, "unknown_job", OURS),
            Self::UnknownRoute => (404, "unknown_route", OURS),
            Self::NoQueue => (409, "bad_request", CLIENT),
            Self::WrongMethod(_) => (405, "bad_request", CLIENT),
            Self::AlreadyEnded => (409, "already_ended", OURS),
            Self::TooManyParts(_) => (413, "request_too_large", CLIENT),
            Self::NoRoute => (404, "no_route", "destination_not_found"),
            Self::UnknownId => (404, "unknown_id", OURS),
            Self::JobLost => (502, "job_lost", OURS),
            Self::NotAHop | Self::Prefetch => (409, "not_a_hop", OURS),
            Self::Refused(Refusal::KeyMismatch | Refusal::KeyUncertain) => {
                (422, "idempotency_mismatch", CLIENT)
            }
            Self::Refused(Refusal::TenantQueueFull) => {
                (429, "tenant_queue_full", "http_request_denied")
            }
            Self::Refused(Refusal::CannotResume) => (409, "cannot_resume", OURS),
            Self::Refused(Refusal::QueueFull) => (503, "queue_full", "connection_limit_reached"),
            Self::Refused(Refusal::StoreDown | Refusal::InDoubt)
            | Self::NoId
            | Self::NotWritten
            | Self::HistoryUnreadable(_)
            | Self::IdOutOfReach => (503, "store_unavailable", OURS),
            Self::NoRoom => (503, "overloaded", OURS),
            Self::UnrepeatableRedirect { .. } => (502, "upstream_failed", OURS),
            Self::StillRunning { .. } => (504, "still_running", OURS),
            Self::Failed { kind, .. } => {
                let proxy_error = match kind {
                    FailureKind::Untrackable => CLIENT,
                    FailureKind::Unreachable => "destination_unavailable",
                    FailureKind::Broken => "http_response_incomplete",
                    FailureKind::TooLarge => "http_response_body_size",
                    FailureKind::QueueTimeout => "connection_limit_reached",
                    FailureKind::TimedOut => "http_response_timeout",
                    _ => OURS,
                };
                let status = status_of_code(kind.code()).expect("every failure has a status");
                (status, kind.code(), proxy_error)
            }
        }
    }

    pub fn is_clients_fault(&self) -> bool {
        !matches!(self.classify().0, 429 | 500..)
    }

    pub fn code(&self) -> &'static str {
        self.classify().1
    }

    pub fn summary(&self) -> Summary {
        let code = self.code();
        let advice = match self {
            Self::IdOutOfReach => Advice::AskLater,
            Self::NotWritten => Advice::CancelAgain,
            Self::NotAHop => Advice::None,
            _ if self.forbids_retry() => Advice::Check,
            _ if self.is_clients_fault() && code != "cancelled" => Advice::None,
            _ => Advice::Repeat,
        };
        Summary { code, advice }
    }

    pub fn detail(&self) -> String {
        let detail = match self {
            Self::Upload(fault) => return fault.to_string(),
            Self::Coding(fault) => return fault.to_string(),
            Self::Key(fault) => return fault.to_string(),
            Self::Malformed(detail) => return detail.clone(),
            Self::BadWebhook(cause) => return format!("{cause} The request was not sent."),
            Self::Unsatisfiable(len) => {
                return format!("The range lies outside the result, which has {len} bytes.");
            }
            Self::WrongMethod(allowed) => return format!("This URL takes only {allowed}."),
            Self::TooManyParts(most) => {
                return format!("A batch may have at most {most} requests.");
            }
            Self::Failed {
                kind: FailureKind::Abandoned,
                is_write: true,
            } => {
                return "The request was cancelled after it was sent, so it may still take effect."
                    .into();
            }
            Self::NoSignature(header) => return format!("The callback has no {header} header."),
            Self::NoTrackingId(place) => {
                return format!("The callback has no tracking id at {place}.");
            }
            Self::NoSecret => {
                "The callback has no secret. Unless the route names another place, send it as a bearer \
                 token, as a Basic password or as ?secret=."
            }
            Self::WrongSecret => "The callback's secret is wrong.",
            Self::MalformedSignature => {
                "The callback's signature does not have the prefix, the encoding or the length that is expected."
            }
            Self::WrongSignature => {
                "The signature is not that of this body under the route's secret."
            }
            Self::StaleSignature => {
                "The callback's timestamp is over five minutes from this server's clock."
            }
            Self::WrongToken => "The admin token is wrong.",
            Self::NoToken => {
                "This needs the admin token, as a bearer token or as the password of a login."
            }
            Self::UnknownJob => "No such job is under way, or in the history.",
            Self::NumberReused => {
                "That job is gone. Its number is now another job's, which was left alone."
            }
            Self::UnknownRoute => {
                "No route has this name. A route with no `name` is named after its path."
            }
            Self::NoQueue => {
                r#"This route has mode "pass" or "observe", and so no queue that could be paused."#
            }
            Self::HistoryUnreadable(cause) => return format!("The jobs cannot be read: {cause}."),
            Self::AlreadyEnded => "The job has already ended, so there is nothing to cancel.",
            Self::NotWritten => "The store is down, so this is not yet safe. Send it again.",
            Self::IdOutOfReach => "The store is down. The id is still good: ask again shortly.",
            Self::Refused(Refusal::InDoubt) => {
                "The store went down while it was taking this request. The request may have run, \
                 or may yet: check before sending it again."
            }
            Self::BadRequest(detail) | Self::Forbidden(detail) => detail,
            Self::HeadTooLarge => "The request's head is too large, or has too many headers.",
            Self::NoRoute => "No route matches this request.",
            Self::UnknownId => "Nothing is at this URL: its id is unknown, or has expired.",
            Self::JobLost => {
                "This request's result has expired, or was lost in a restart. If it was a write, \
                 it may have run: check before sending it again."
            }
            Self::Refused(Refusal::KeyMismatch) => {
                "This Idempotency-Key was used for a request with another method, URL or body."
            }
            Self::Refused(Refusal::KeyUncertain) => {
                "This Idempotency-Key was used here before the proxy's rules for telling callers apart \
                 changed, so it may be yours. This request was not sent: check whether the first one \
                 ran before you use another key."
            }
            Self::NotAHop => {
                "This URL only waits for an earlier request's response, which a GET of it as it was \
                 given will fetch. This request was not sent: send a new one to the original URL."
            }
            Self::Refused(Refusal::CannotResume) => {
                "It is not certain which response your partial file is from. Delete it and download again."
            }
            Self::Prefetch => "A result is not given to a prefetch, which may throw it away.",
            Self::Refused(Refusal::QueueFull) => {
                "Too many requests are waiting for the upstream. This one was not sent."
            }
            Self::Refused(Refusal::TenantQueueFull) => {
                "Too many of your requests are already waiting. This one was not sent."
            }
            Self::Refused(Refusal::StoreDown) => explain(FailureKind::StoreDown),
            Self::NoId => {
                "The request outlasted its wait while the store is down or the proxy is stopping, so it \
                 cannot be given an id. If it is a write, it may have run: check before sending it again."
            }
            Self::NoRoom => "There is no room for new requests just now. This one was not sent.",
            Self::UnrepeatableRedirect { status, .. } => {
                return format!(
                    "The upstream answered {}, which asks for the same request at the URL in \
                     `location`, but after waiting your client would send a GET. The request was \
                     not sent there. Send it there yourself, or set mode = \"block\" on this route.",
                    status.as_u16()
                );
            }
            Self::StillRunning { .. } => {
                "The request is still running and may yet take effect. Do not send it again: \
                 GET result_url for its response."
            }
            Self::Failed { kind, .. } => explain(*kind),
        };
        match self.is_write_that_may_have_run() {
            true => format!("{detail} The request may have run: check before sending it again."),
            false => detail.into(),
        }
    }

    /// Whether sending the original request again could repeat a write.
    fn forbids_retry(&self) -> bool {
        match self {
            Self::StillRunning { is_write, .. } => *is_write,
            // On a hop, nothing may be known of the request that began the chain.
            Self::JobLost | Self::IdOutOfReach | Self::NotAHop => true,
            Self::NoId | Self::Refused(Refusal::InDoubt) | Self::UnrepeatableRedirect { .. } => {
                true
            }
            _ => self.is_write_that_may_have_run(),
        }
    }

    fn is_write_that_may_have_run(&self) -> bool {
        matches!(self, Self::Failed { kind, is_write: true } if kind.may_have_run())
    }
}

fn explain(kind: FailureKind) -> &'static str {
    match kind {
        FailureKind::Unreachable => "The upstream could not be reached. The request was not sent.",
        FailureKind::Broken => "The upstream broke off, or its response was not valid HTTP.",
        FailureKind::TimedOut => "The upstream did not answer within the route's timeout.",
        FailureKind::TooLarge => "The response is larger than the route's max_response_body.",
        FailureKind::QueueTimeout => "The request waited too long in the queue, and was not sent.",
        FailureKind::Overloaded => "The upstream answered, but there was no room for its response.",
        FailureKind::Evicted => "This Idempotency-Key's response was delivered, and is now gone.",
        FailureKind::Interrupted => "The proxy stopped while the upstream was working on this.",
        FailureKind::RouteGone => "The request's route was removed, and it was not sent.",
        FailureKind::StoreDown => "The store is down, and this request needs it. It was not sent.",
        FailureKind::Lost => "The store has lost this request or its response.",
        FailureKind::Cancelled => "The request was cancelled before it was sent.",
        FailureKind::Abandoned => "The request was cancelled.",
        FailureKind::Untrackable => {
            "The body is not the JSON, XML or form that this route puts a tracking id in. It was not sent."
        }
    }
}

impl From<NoRoom> for Problem {
    fn from(no_room: NoRoom) -> Problem {
        if let NoRoom::File(_) = no_room {
            tracing::error!("{no_room}");
        }
        Problem::NoRoom
    }
}

impl From<Down> for Problem {
    fn from(_: Down) -> Problem {
        Problem::IdOutOfReach
    }
}

impl From<Refusal> for Problem {
    fn from(refusal: Refusal) -> Problem {
        Problem::Refused(refusal)
    }
}

impl From<UploadFault> for Problem {
    fn from(fault: UploadFault) -> Problem {
        Problem::Upload(fault)
    }
}

impl From<CodingFault> for Problem {
    fn from(fault: CodingFault) -> Problem {
        match fault {
            CodingFault::Unreadable(cause) => NoRoom::File(std::io::Error::other(cause)).into(),
            fault => Problem::Coding(fault),
        }
    }
}
