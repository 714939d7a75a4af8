//! Reads a request's body to its end, to keep it or to discard it.

use http::header::CONNECTION;
use http::{HeaderValue, Method};
use http_body_util::BodyExt;
use hyper::body::Body as _;

use super::context::Front;
use super::cors::Cors;
use super::problem::Problem;
use super::reply::{Pending, Reply};
use crate::job::Fingerprint;
use crate::message::{BodyDigest, Budget, Inbound, Kept, Priority, Spool, Upload, UploadFault};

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

/// Reads a callback or a progress report. Its job was admitted earlier, so it is not new work.
pub async fn read_hook_body(
    front: &Front,
    body: Inbound,
    limit: u64,
    may_use_disk: bool,
) -> Result<Kept, Problem> {
    let mut upload = front.upload(body, limit)?;
    let priority = match may_use_disk {
        true => Priority::Movable,
        false => Priority::Promised,
    };
    let (body, _) = read_body(&front.engine.budget, priority, may_use_disk, &mut upload).await?;
    Ok(body)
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
