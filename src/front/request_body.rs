//! Reads a request's body to its end, to keep it or to discard it.

use http::header::CONNECTION;
use http::{HeaderValue, Method};
use http_body_util::BodyExt;
use hyper::body::Body as _;

use super::context::Front;
use super::cors::Cors;
use super::problem::Problem;
use super::reply::{Pending, Reply};
use crate::config::Route;
use crate::job::Fingerprint;
use crate::message::coding::CodingFault;
use crate::message::{
    BodyDigest, Budget, Decoded, Head, Inbound, Kept, Priority, Spool, Upload, UploadFault,
    repeat_digest,
};

const LARGEST_UNDIGESTED: usize = 4 << 10;

/// Returns the body with its digest, which for a small one is left at its default.
pub async fn read_body(
    budget: &Budget,
    priority: Priority,
    may_use_disk: bool,
    upload: &mut Upload,
) -> Result<(Kept, Fingerprint), Problem> {
    let mut spool = Spool::new(budget, priority, upload.size_hint().exact(), may_use_disk);
    let mut digest = BodyDigest::default();
    while !upload.is_end_stream()
        && let Some(frame) = upload.frame().await
    {
        let chunk = frame?.into_data().unwrap_or_default();
        // New work that is this small stays in memory.
        let is_whole = spool.len() == 0 && upload.is_end_stream() && priority == Priority::NewWork;
        if !is_whole || chunk.len() > LARGEST_UNDIGESTED {
            digest.update(&chunk);
        }
        spool.push(chunk).await?;
    }
    Ok((spool.finish(), digest.finish()))
}

/// Refuses a body that must be decompressed to take a tracking id, and cannot be. For a request with an
/// Idempotency-Key, returns the digest by which a retry is known, if the plain one will not do.
pub async fn examine(
    route: &Route,
    head: &Head,
    body: &Kept,
) -> Result<Option<Fingerprint>, Problem> {
    let takes_id = route.vendor().is_some_and(|it| it.send.is_in_body());
    let has_key = matches!(head.idempotency_key(route), Ok(Some(_)));
    if !takes_id && !has_key {
        return Ok(None);
    }
    // Boxed, so that a request which needs neither does not pay for this future.
    Box::pin(async move {
        let content = match Decoded::from_client(&head.fields, body, route.max_request_body).await {
            Err(fault) if takes_id || matches!(fault, CodingFault::Unreadable(_)) => {
                return Err(fault.into());
            }
            // What to make of this body is the upstream's business, and its exact bytes still name it.
            Err(_) => return Ok(None),
            Ok(content) => content,
        };
        match has_key {
            true => Ok(repeat_digest(head.fields.content_type(), &content).await?),
            false => Ok(None),
        }
    })
    .await
}

/// Runs `reply` after discarding a body that means nothing, such as one that is resent on every hop.
///
/// After a 303, some clients keep their POST's `Content-Length` on the GET and send no body. So a GET
/// is answered without waiting for its body, and its connection is then closed.
pub fn after_discarding_body(
    front: &Front,
    method: &Method,
    body: Inbound,
    limit: u64,
    cors: &Cors,
    reply: impl Future<Output = Reply> + Send + 'static,
) -> Result<Pending<Reply>, Problem> {
    if body.is_end_stream() {
        return Ok(Box::pin(reply));
    }
    let cors = cors.clone();
    if matches!(*method, Method::GET | Method::HEAD) {
        let upload = Upload::optional(body, limit);
        return Ok(Box::pin(async move {
            let replied = beside_discarding(upload, reply.await).await;
            replied.unwrap_or_else(|fault| Problem::from(fault).response(&cors).into())
        }));
    }
    let upload = front.upload(body, limit)?;
    Ok(Box::pin(async move {
        match discard(upload).await {
            Ok(()) => reply.await,
            Err(fault) => Problem::from(fault).response(&cors).into(),
        }
    }))
}

async fn discard(mut upload: Upload) -> Result<(), UploadFault> {
    while upload.frame().await.transpose()?.is_some() {}
    Ok(())
}

/// A request may be held on its bare socket only once its body has been read. Until then, only the body
/// shows that its client has left.
async fn beside_discarding(upload: Upload, reply: Reply) -> Result<Reply, UploadFault> {
    let mut answer = match reply {
        Reply::Now(outgoing) => Box::pin(std::future::ready(outgoing)),
        Reply::Held(answer) => answer,
    };
    tokio::select! {
        biased;
        discarded = discard(upload) => discarded.map(|()| Reply::Held(answer)),
        mut outgoing = &mut answer => {
            let fields = outgoing.response.headers_mut();
            fields.insert(CONNECTION, HeaderValue::from_static("close"));
            Ok(Reply::Now(outgoing))
        }
    }
}
