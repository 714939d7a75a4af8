//! An upstream's response as a job keeps it.

use std::error::Error;
use std::ops::Deref;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use http::{Extensions, StatusCode};
use hyper::ext::ReasonPhrase;
use parking_lot::Mutex;

use super::budget::{Budget, Charge, Priority};
use super::fields::Fields;
use super::{Body, Kept, NoRoom, ResponseHead, Spelling, StoredCopy, freshness, headers};
use crate::job::{self, Medium, Sharing, Time};

/// Memory for the response's head that is charged when the request is admitted, so that a typical
/// head always fits.
pub(super) const PREPAID_HEAD: u64 = 640;

const STREAM_TYPES: [&str; 6] = [
    "text/event-stream",
    "application/x-ndjson",
    "application/ndjson",
    "application/jsonl",
    "application/stream+json",
    "multipart/x-mixed-replace",
];

pub struct Response {
    head: ResponseHead,
    payload: Payload,
    pub(super) copy: OnceLock<Box<StoredCopy>>,
    _charge: Option<Charge>,
}

enum Payload {
    Kept(Kept),
    Live(Mutex<Option<Body>>),
    /// A body of this length, which was left in the store.
    Unread(u64),
}

impl Response {
    pub fn kept(budget: &Budget, head: ResponseHead, body: Kept) -> Result<Response, NoRoom> {
        let mut response = Response::new(head, Payload::Kept(body));
        if let unpaid @ 1.. = response.cost_beyond_prepaid() {
            let charge = budget.charge(Medium::Memory, Priority::Promised, unpaid);
            response._charge = Some(charge.ok_or(NoRoom::Memory)?);
        }
        Ok(response)
    }

    /// The head of a response that a store has kept.
    pub fn stored_head(
        status: u16,
        reason: Option<Vec<u8>>,
        fields: Fields,
    ) -> Result<ResponseHead, Box<dyn Error + Send + Sync>> {
        let mut head = ResponseHead {
            status: StatusCode::from_u16(status)?,
            fields,
            extensions: Extensions::new(),
        };
        if let Some(reason) = reason {
            head.extensions.insert(ReasonPhrase::try_from(reason)?);
        }
        Ok(head)
    }

    /// Takes back a response from a store, whatever the limits now are.
    pub fn restore(budget: &Budget, head: ResponseHead, body: Kept) -> Response {
        let mut response = Response::new(head, Payload::Kept(body));
        response._charge = Some(budget.overdraw(Medium::Memory, response.cost_beyond_prepaid()));
        response
    }

    /// A response whose body is still arriving. It has none until [`Response::set_live_body`].
    pub fn live(head: ResponseHead) -> Response {
        Response::new(head, Payload::Live(Mutex::default()))
    }

    pub fn set_live_body(&self, body: Body) {
        if let Payload::Live(slot) = &self.payload {
            *slot.lock() = Some(body);
        }
    }

    /// Whether the body was left in the store.
    pub fn is_unread(&self) -> bool {
        matches!(self.payload, Payload::Unread(_))
    }

    pub fn unread(head: ResponseHead, len: u64) -> Response {
        Response::new(head, Payload::Unread(len))
    }

    fn new(head: ResponseHead, payload: Payload) -> Response {
        Response {
            head,
            payload,
            copy: OnceLock::new(),
            _charge: None,
        }
    }

    fn cost_beyond_prepaid(&self) -> u64 {
        let reason = self.reason();
        let size = size_of::<Response>() as u64
            + self.fields.size()
            + reason.map_or(0, |it| it.len() as u64 + 256)
            + (self.extensions.get::<Spelling>()).map_or(0, |it| it.size() + 256);
        size.saturating_sub(PREPAID_HEAD)
    }

    /// The reason phrase, if it is not the usual one.
    pub fn reason(&self) -> Option<&[u8]> {
        self.extensions.get().map(ReasonPhrase::as_bytes)
    }

    /// Who may be given this response. `is_identified` says whether its request carried a listed
    /// identity.
    pub fn sharing(&self, is_identified: impl FnOnce() -> bool) -> Sharing {
        let fields = &self.fields;
        let directs = |directive| headers::has_member(fields.all("cache-control"), directive);
        let is_personal = fields.get("set-cookie").is_some()
            || headers::has_member(fields.all("vary"), "*")
            || is_stream(fields)
            || ((directs("private") || directs("no-store")) && !is_identified());
        match (is_personal, directs("no-store")) {
            (true, _) => Sharing::One,
            (false, true) => Sharing::Joined,
            (false, false) => Sharing::Cacheable,
        }
    }

    /// Whether this response works only at the URL that the client asked for. A client looks up the
    /// body of a 304 in its cache by URL, and answers a login challenge at the URL that sent it.
    pub fn is_bound_to_url(&self) -> bool {
        let offers = |schemes| {
            let mut challenges = headers::challenges(self.fields.all("www-authenticate"), schemes);
            challenges.next().is_some()
        };
        match self.status {
            StatusCode::UNAUTHORIZED => {
                offers(&["Basic", "Digest"]) || offers(&headers::CONNECTION_SCHEMES)
            }
            status => status == StatusCode::NOT_MODIFIED,
        }
    }

    pub fn varies_on(&self) -> impl Iterator<Item = &[u8]> {
        headers::members(self.fields.all("vary"))
    }

    pub fn kept_body(&self) -> Option<&Kept> {
        match &self.payload {
            Payload::Kept(kept) => Some(kept),
            Payload::Live(_) | Payload::Unread(_) => None,
        }
    }

    /// `None` for a live body that another request has taken.
    pub fn body(&self) -> Option<Body> {
        match &self.payload {
            Payload::Kept(kept) => Some(kept.read()),
            Payload::Live(body) => body.lock().take(),
            Payload::Unread(_) => None,
        }
    }
}

impl Deref for Response {
    type Target = ResponseHead;

    fn deref(&self) -> &ResponseHead {
        &self.head
    }
}

impl job::Response for Arc<Response> {
    fn status(&self) -> u16 {
        self.status.as_u16()
    }

    fn sets_cookie(&self) -> bool {
        self.fields.get("set-cookie").is_some()
    }

    fn is_on_disk(&self) -> bool {
        matches!(self.payload, Payload::Kept(Kept::File(_)))
    }

    fn fresh_for(&self, now: Time) -> Option<Duration> {
        freshness::remaining(&self.fields, now)
    }

    fn len(&self) -> Option<u64> {
        match self.payload {
            Payload::Unread(len) => Some(len),
            _ => self.kept_body().map(Kept::len),
        }
    }
}

/// Whether a response with these headers is meant to be read as it arrives.
pub fn is_stream(fields: &Fields) -> bool {
    let is_stream_type = |it| {
        let media_type = headers::name_of(it);
        STREAM_TYPES
            .iter()
            .any(|name| media_type.eq_ignore_ascii_case(name.as_bytes()))
    };
    fields.get("content-type").is_some_and(is_stream_type)
        || fields
            .get("x-accel-buffering")
            .is_some_and(|it| it.eq_ignore_ascii_case(b"no"))
}
