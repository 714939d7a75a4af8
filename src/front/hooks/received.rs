//! A callback that has been read whole: the values in it, and the result that it makes.

use http::StatusCode;
use http::request::Parts;

use super::body;
use crate::config::Place;
use crate::front::context::Front;
use crate::front::problem::Problem;
use crate::message::coding::CodingFault;
use crate::message::place::{self, PlaceFault, Readable};
use crate::message::{Decoded, Fields, Kept, Response, ResponseHead, UploadFault, escape, url};

const LONGHOLD_STATUS: &str = "longhold-status";

pub struct Received {
    query: String,
    fields: Fields,
    body: Decoded,
    /// The body was signed. Its headers were not, so they must not change what it means.
    pub is_signed: bool,
}

impl Received {
    pub fn without_body(head: &Parts) -> Received {
        Received {
            query: head.uri.query().unwrap_or_default().into(),
            fields: Fields::pack(&head.headers),
            body: Decoded::default(),
            is_signed: false,
        }
    }

    pub async fn with_body(head: &Parts, body: &Kept, limit: u64) -> Result<Received, Problem> {
        let mut received = Received::without_body(head);
        received.body = Decoded::from_upstream(&received.fields, body, limit).await?;
        Ok(received)
    }

    /// Takes the query for a form, without the parameters for whose name and value `is_secret` holds.
    pub async fn with_query(
        front: &Front,
        head: &Parts,
        may_use_disk: bool,
        is_secret: impl Fn(&[u8], &[u8]) -> bool,
    ) -> Result<Received, Problem> {
        let mut received = Received::without_body(head);
        let is_shown = |pair: &&str| {
            let (name, value) = pair.split_once('=').unwrap_or((pair, ""));
            !is_secret(&url::decoded(name), &url::decoded(value))
        };
        let form = Vec::from_iter(received.query.split('&').filter(is_shown)).join("&");
        let form = escape::restore(form.as_bytes()).into_owned();
        received.body = body::keep(front, form.into(), may_use_disk).await?.into();
        (received.fields).set("content-type", place::URL_ENCODED.as_bytes());
        Ok(received)
    }

    pub async fn read(&self, front: &Front, place: &Place) -> Result<Option<String>, Problem> {
        let message = Readable {
            query: &self.query,
            fields: &self.fields,
            body: &self.body,
            is_signed: self.is_signed,
        };
        let found = place::read(&front.engine.budget, place, message).await;
        found.map_err(|fault| match fault {
            PlaceFault::Malformed(cause) => malformed(&cause),
            PlaceFault::Coding(fault) => fault.into(),
            PlaceFault::NoRoom(no_room) => no_room.into(),
        })
    }

    /// The client's response. Its body stays as the upstream coded it.
    pub fn result(&self, front: &Front, limit: u64) -> Result<Response, Problem> {
        let Decoded { coded, codings, .. } = &self.body;
        if coded.len() > limit {
            return Err(UploadFault::TooLarge(limit).into());
        }
        if self.body.len() > limit {
            return Err(CodingFault::TooLarge(limit).into());
        }
        let status = self.fields.get(LONGHOLD_STATUS).filter(|_| !self.is_signed);
        let status = StatusCode::from_bytes(status.unwrap_or(b"200"));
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

pub fn malformed(cause: &str) -> Problem {
    Problem::Malformed(format!("The callback cannot be used: {cause:.200}."))
}
