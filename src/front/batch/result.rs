//! Writes the outcomes of a batch's parts as one response.

use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use http::header::{CONTENT_TYPE, HeaderValue};
use http::response::Parts;
use serde::Serialize;
use serde_json::value::RawValue;
use serde_json::{Map, Value};

use super::parse::Plan;
use crate::config::Route;
use crate::front::cors::Cors;
use crate::front::problem::Problem;
use crate::front::{deliver, negotiate};
use crate::job::{Failure, FailureKind};
use crate::message::coding::{CodingFault, Codings};
use crate::message::{Body, Budget, Decoded, Fields, Kept, NoRoom, Priority, Spool, embed, escape};
use crate::store::Answer;

/// Entries are gathered into writes of about this size.
const CHUNK: usize = 64 << 10;

/// How one part ended.
pub type PartOutcome = Result<Answer, Problem>;

#[derive(Serialize)]
struct Entry<'a> {
    id: &'a Value,
    status: u16,
    headers: Map<String, Value>,
    #[serde(flatten)]
    content: Content,
}

#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
enum Content {
    Body(Option<Box<RawValue>>),
    BodyBase64(String),
}

pub async fn assemble(
    budget: &Budget,
    route: &Arc<Route>,
    plan: &Plan,
    outcomes: Vec<PartOutcome>,
) -> Result<(Parts, Kept), Failure> {
    let no_room = |cause: NoRoom| FailureKind::Overloaded.because(cause);
    let mut spool = Spool::new(budget, Priority::Movable, None, route.persist);
    let mut text = br#"{"responses":["#.to_vec();
    for (index, (part, outcome)) in plan.parts.iter().zip(outcomes).enumerate() {
        if index > 0 {
            text.push(b',');
        }
        let room = (route.max_response_body).saturating_sub(spool.len() + text.len() as u64);
        match entry(budget, route, &part.id, outcome, room).await {
            Ok(entry) => text.extend(entry),
            Err(problem) => text.extend(problem_entry(&part.id, &problem)),
        }
        if text.len() >= CHUNK {
            spool
                .push(std::mem::take(&mut text).into())
                .await
                .map_err(no_room)?;
            tokio::task::yield_now().await;
        }
    }
    text.extend(b"]}\n");
    spool.push(text.into()).await.map_err(no_room)?;
    let (mut head, ()) = http::Response::new(()).into_parts();
    (head.headers).insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    Ok((head, spool.finish()))
}

/// A response that does not fit fails alone, so that the other parts' are not lost with it.
async fn entry(
    budget: &Budget,
    batch: &Route,
    id: &Value,
    outcome: PartOutcome,
    room: u64,
) -> Result<Vec<u8>, Problem> {
    let answer = outcome?;
    let (response, mut head) = deliver::result(&answer)?;
    // A response that was shared may have another caller's id.
    head.headers.remove(&batch.forwarding.request_id_header);
    let failed = |kind| Problem::Failed {
        kind,
        is_write: answer.has_effects,
    };
    let body = response.kept_body().filter(|it| it.len() <= room);
    let body = body.ok_or(failed(FailureKind::TooLarge))?;
    let content = match Decoded::from_upstream(&response.fields, body, room).await {
        Ok(content) => content,
        Err(CodingFault::TooLarge(_)) => return Err(failed(FailureKind::TooLarge)),
        // The caller gets the bytes, with the header that says how they are coded.
        Err(_) => body.clone().into(),
    };
    negotiate::describe_decoded(&mut head.headers, &content);
    let entry = match body {
        Kept::Memory(bytes) if content.codings.is_empty() => write(id, &head, bytes),
        _ => {
            let id = id.clone();
            let written = content.inspect(budget, move |bytes| write(&id, &head, &bytes));
            written
                .await
                .map_err(|_| failed(FailureKind::Overloaded))?
                .0
        }
    };
    Some(entry)
        .filter(|it| it.len() as u64 <= room)
        .ok_or(failed(FailureKind::TooLarge))
}

fn problem_entry(id: &Value, problem: &Problem) -> Vec<u8> {
    let (mut head, body) = problem.response(&Cors::default()).into_parts();
    head.headers.remove(http::header::CONNECTION);
    match body {
        Body::Whole(bytes) => write(id, &head, &bytes),
        Body::Stream(_) => write(id, &head, &Bytes::new()),
    }
}

fn write(id: &Value, head: &Parts, body: &[u8]) -> Vec<u8> {
    let text = |value: &HeaderValue| {
        Value::from(String::from_utf8_lossy(&escape::restore(value.as_bytes())))
    };
    let header = |name: &http::HeaderName| {
        let mut values: Vec<_> = head.headers.get_all(name).iter().map(text).collect();
        let value = if values.len() == 1 {
            values.remove(0)
        } else {
            values.into()
        };
        (name.to_string(), value)
    };
    let fields = Fields::pack(&head.headers);
    let is_plain = Codings::of(&fields).is_ok_and(|it| it.is_empty());
    let content = match is_plain
        .then(|| embed(fields.content_type(), body))
        .flatten()
    {
        _ if body.is_empty() => Content::Body(None),
        Some(json) => Content::Body(Some(json)),
        None => Content::BodyBase64(BASE64_STANDARD.encode(body)),
    };
    let entry = Entry {
        id,
        status: head.status.as_u16(),
        headers: head.headers.keys().map(header).collect(),
        content,
    };
    serde_json::to_vec(&entry).expect("it is plain data")
}
