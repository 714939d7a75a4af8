//! Requests and responses to and from Redis. A large body goes in pieces, ahead of the step that
//! refers to it, so that no one command holds Redis up.

use std::sync::Arc;

use bytes::Bytes;
use http::response::Parts;
use http::{Method, StatusCode};
use hyper::ext::ReasonPhrase;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::Cluster;
use super::outbox::Step;
use super::scripts::Script;
use super::wire::{self, Started, Stored};
use crate::config::{Route, normal_path};
use crate::job::{Claim, Failure, FailureKind, Join, Medium};
use crate::message::{
    Arrival, Caller, Fields, Head, Kept, Priority, Request, Response, Spool, url,
};
use crate::store::Down;

/// At least what a status document may hold, so that a status never needs pieces.
pub const LARGEST_INLINE: u64 = 64 << 10;
const PIECE: u64 = 256 << 10;

/// A message as a step brings it.
pub struct Parcel {
    pub parts: [Bytes; 3],
    pub pieces: Option<u64>,
}

#[derive(Serialize, Deserialize)]
struct AboutRequest {
    method: String,
    target: Box<str>,
    address: std::net::Ipv6Addr,
    is_forwarded: bool,
    size: u64,
}

#[derive(Serialize, Deserialize)]
struct AboutResponse {
    status: u16,
    reason: Option<Vec<u8>>,
    size: u64,
}

impl Cluster {
    pub(super) async fn pack_request(&self, name: &str, request: &Request) -> Result<Parcel, Down> {
        let about = wire::opaque(&AboutRequest {
            method: request.head.method.as_str().into(),
            target: request.head.target.clone(),
            address: request.caller.address.into(),
            is_forwarded: request.caller.is_forwarded,
            size: request.body.len(),
        });
        self.pack(name, about, &request.head.fields, &request.body)
            .await
    }

    pub(super) async fn pack_response(
        &self,
        name: &str,
        response: &Response,
    ) -> Result<Parcel, Down> {
        let body = response.kept_body().expect("a live response is not stored");
        let about = wire::opaque(&AboutResponse {
            status: response.status.as_u16(),
            reason: response.reason().map(Vec::from),
            size: body.len(),
        });
        self.pack(name, about, &response.fields, body).await
    }

    async fn pack(
        &self,
        name: &str,
        about: String,
        fields: &Fields,
        body: &Kept,
    ) -> Result<Parcel, Down> {
        let pieces = (body.len() > LARGEST_INLINE).then(|| body.len().div_ceil(PIECE));
        let inline = match pieces {
            None => read_piece(body, 0).await?,
            Some(count) => {
                let put = Box::pin(self.put_pieces(name, body, count)).await;
                let give_back = || Step::new(Script::DropPieces, &json!({ "name": name }));
                // The step that would refer to them was never sent.
                put.inspect_err(|_| self.outbox.post(give_back()))
                    .map_err(|_| Down { is_in_doubt: false })?;
                Bytes::new()
            }
        };
        Ok(Parcel {
            parts: [
                about.into(),
                Bytes::copy_from_slice(fields.as_bytes()),
                inline,
            ],
            pieces,
        })
    }

    async fn put_pieces(&self, name: &str, body: &Kept, count: u64) -> Result<(), Down> {
        for index in 0..count {
            let _turn = self.piece_turns.acquire().await;
            let step = Step::new(Script::PutPiece, &json!({ "name": name, "index": index }));
            let piece = read_piece(body, index).await?;
            self.outbox.ask::<()>(step.bringing([piece])).await?;
        }
        Ok(())
    }

    pub(super) async fn unpack_request(
        &self,
        route: &Arc<Route>,
        started: &Started,
    ) -> Result<Arc<Request>, Failure> {
        let stored = started.request.as_ref().ok_or(FailureKind::Lost)?;
        let about: AboutRequest = serde_json::from_slice(&stored.about).map_err(damaged)?;
        let method = Method::from_bytes(about.method.as_bytes()).map_err(damaged)?;
        about.target.parse::<http::Uri>().map_err(damaged)?;
        // It is promised work, so it waits for room.
        let body = loop {
            match self.unpack_body(stored, about.size).await {
                Err(failure) if failure.kind == FailureKind::Overloaded => self.recovery().await,
                body => break body?,
            }
        };
        let arrival = Arrival {
            route: route.clone(),
            head: Head::new(method, about.target, fields_of(stored)),
            body,
            body_digest: Default::default(),
            caller: Caller {
                address: about.address.octets(),
                is_forwarded: about.is_forwarded,
            },
        };
        // Redis has settled who shares it. All that is left to know is whether it may be repeated.
        let claim = Claim {
            lane: route.lane,
            is_write: !started.is_repeatable,
            work: route.work(),
            join: Join::Never,
            scopes: (arrival.caller).scopes(&normal_path(url::path_of(&arrival.head.target))),
        };
        let charge = self.budget.overdraw(Medium::Memory, arrival.cost());
        Ok(arrival.into_request(claim, charge))
    }

    pub(super) async fn unpack_response(&self, stored: &Stored) -> Result<Arc<Response>, Failure> {
        let (head, size) = unpack_head(stored)?;
        let body = self.unpack_body(stored, size).await?;
        Ok(Arc::new(Response::restore(&self.budget, head, body)))
    }

    /// It outlasts an outage.
    async fn unpack_body(&self, stored: &Stored, size: u64) -> Result<Kept, Failure> {
        let mut spool = Spool::new(&self.budget, Priority::Movable, Some(size), true);
        let no_room = |cause| FailureKind::Overloaded.because(cause);
        if !stored.body.is_empty() {
            spool.push(stored.body.clone()).await.map_err(no_room)?;
        }
        while spool.len() < size {
            let arguments = json!({ "name": stored.name, "index": spool.len() / PIECE });
            let turn = self.piece_turns.acquire().await;
            let piece = self
                .outbox
                .ask(Step::new(Script::GetPiece, &arguments))
                .await;
            drop(turn);
            let expected = PIECE.min(size - spool.len());
            match piece {
                Ok(Some::<Bytes>(piece)) if piece.len() as u64 == expected => {
                    spool.push(piece).await.map_err(no_room)?;
                }
                Ok(_) => return Err(FailureKind::Lost.because("a piece of a body is gone")),
                Err(_) => self.recovery().await,
            }
        }
        Ok(spool.finish())
    }
}

/// With the size of the body.
pub fn unpack_head(stored: &Stored) -> Result<(Parts, u64), Failure> {
    let about: AboutResponse = serde_json::from_slice(&stored.about).map_err(damaged)?;
    let (mut head, ()) = http::Response::new(()).into_parts();
    head.status = StatusCode::from_u16(about.status).map_err(damaged)?;
    head.headers = fields_of(stored).unpack();
    if let Some(reason) = about.reason {
        (head.extensions).insert(ReasonPhrase::try_from(reason).map_err(damaged)?);
    }
    Ok((head, about.size))
}

fn fields_of(stored: &Stored) -> Fields {
    Fields::from_bytes(stored.fields.to_vec())
}

async fn read_piece(body: &Kept, index: u64) -> Result<Bytes, Down> {
    let piece = body.fetch(index * PIECE, PIECE).await;
    piece.map_err(|cause| {
        tracing::error!("cannot read a temporary file: {cause}");
        Down { is_in_doubt: false }
    })
}

fn damaged(cause: impl std::fmt::Display) -> Failure {
    FailureKind::Lost.because(format_args!("its record is damaged: {cause}"))
}
