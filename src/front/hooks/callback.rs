//! A callback that has been read whole, and what it does to its job.

use std::sync::Arc;

use http::header::{CACHE_CONTROL, CONTENT_TYPE};
use http::request::Parts;
use http::{HeaderValue, Method, StatusCode};

use super::log::CallbackLog;
use super::{body, interim, plain_reply};
use crate::config::{Callback, CallbackReply, Place};
use crate::front::context::Front;
use crate::front::problem::Problem;
use crate::message::coding::CodingFault;
use crate::message::place::{self, PlaceFault, Readable};
use crate::message::{
    Body, Decoded, Fields, Kept, Response, ResponseHead, UploadFault, escape, url,
};
use crate::store::Callee;

const LONGHOLD_STATUS: &str = "longhold-status";

/// Whether a query parameter, given by its name and its value, is a secret.
pub type IsSecret<'a> = &'a (dyn Fn(&str, &[u8]) -> bool + Sync);

pub struct Received {
    query: String,
    fields: Fields,
    body: Decoded,
}

impl Received {
    pub fn empty(head: &Parts) -> Received {
        Received {
            query: head.uri.query().unwrap_or_default().into(),
            fields: Fields::pack(&head.headers),
            body: Decoded::default(),
        }
    }

    /// With `in_query`, a GET that has no body is taken as a form made of its query, without its secrets.
    pub async fn of(
        front: &Front,
        head: &Parts,
        mut body: Kept,
        limit: u64,
        may_use_disk: bool,
        in_query: Option<IsSecret<'_>>,
    ) -> Result<Received, Problem> {
        let mut received = Received::empty(head);
        if let Some(is_secret) = in_query.filter(|_| head.method == Method::GET && body.len() == 0)
        {
            let is_shown = |pair: &&str| {
                let (name, value) = pair.split_once('=').unwrap_or((pair, ""));
                !is_secret(
                    &String::from_utf8_lossy(&url::decoded(name)),
                    &url::decoded(value),
                )
            };
            let form = Vec::from_iter(received.query.split('&').filter(is_shown)).join("&");
            let form = escape::restore(form.as_bytes()).into_owned();
            body = body::keep(front, form.into(), may_use_disk).await?;
            received
                .fields
                .set("content-type", place::URL_ENCODED.as_bytes());
            received.fields.set("content-encoding", b"identity");
        }
        received.body = Decoded::of(&received.fields, &body, limit).await?;
        Ok(received)
    }

    /// For a signed callback, since the signature does not cover `Longhold-Status`.
    pub fn without_status(mut self) -> Received {
        self.fields.set(LONGHOLD_STATUS, b"200");
        self
    }

    pub async fn read(&self, front: &Front, place: &Place) -> Result<Option<String>, Problem> {
        let message = Readable {
            query: &self.query,
            fields: &self.fields,
            body: &self.body,
        };
        let found = place::read(&front.engine.budget, place, message).await;
        found.map_err(|fault| match fault {
            PlaceFault::Malformed(cause) => malformed(&cause),
            PlaceFault::Coding(fault) => fault.into(),
            PlaceFault::NoRoom(no_room) => no_room.into(),
        })
    }

    /// The client's response. Its body stays as the upstream coded it.
    fn result(&self, front: &Front, limit: u64) -> Result<Response, Problem> {
        let Decoded { coded, codings, .. } = &self.body;
        if coded.len() > limit {
            return Err(UploadFault::TooLarge(limit).into());
        }
        if self.body.len() > limit {
            return Err(CodingFault::TooLarge(limit).into());
        }
        let status = StatusCode::from_bytes(self.fields.get(LONGHOLD_STATUS).unwrap_or(b"200"));
        let status = status.ok().filter(|it| (200..600).contains(&it.as_u16()));
        let content_type = self.fields.get("content-type");
        let mut fields = Fields::from_iter(content_type.map(|it| (&b"content-type"[..], it)));
        if !codings.is_empty() {
            fields.set("content-encoding", codings.header().as_bytes());
            fields.set("vary", b"Accept-Encoding");
        }
        let head = ResponseHead {
            status: status.ok_or_else(|| malformed("Longhold-Status must be from 200 to 599"))?,
            fields,
            extensions: Default::default(),
        };
        Ok(Response::kept(&front.engine.budget, head, coded.clone())?)
    }
}

/// Ends the job, unless it has ended or the callback is an interim one. Returns what the upstream is told.
pub async fn take(
    front: &Front,
    log: &CallbackLog<'_>,
    callee: &Callee,
    settings: Option<&Callback>,
    received: &Received,
) -> Result<http::Response<Body>, Problem> {
    let reply = settings.and_then(|it| it.reply.as_ref());
    let reply = reply.map_or_else(plain_reply, own_reply);
    let mut result = None;
    if let Some(route) = &callee.route {
        if let Some(settings) = settings
            && let Some(interim) = interim::read(front, settings, received).await?
        {
            if let Some(progress) = interim.progress {
                let reported = front.engine.store.report_progress(callee, progress).await;
                reported.map_err(|_| Problem::NotWritten)?;
            }
            log.interim(interim.state.as_deref());
            return Ok(reply);
        }
        result = Some(Arc::new(received.result(front, route.max_response_body)?));
    }
    if !front.engine.store.call_back(callee, result).await {
        return Err(Problem::NotWritten);
    }
    log.taken(callee);
    Ok(reply)
}

pub fn malformed(cause: &str) -> Problem {
    Problem::Malformed(format!("The callback cannot be used: {cause:.200}."))
}

fn own_reply(reply: &CallbackReply) -> http::Response<Body> {
    let mut response = http::Response::new(Body::Whole(reply.body.clone()));
    *response.status_mut() = reply.status;
    let fields = response.headers_mut();
    fields.insert(CONTENT_TYPE, reply.content_type.clone());
    fields.insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
    response
}
