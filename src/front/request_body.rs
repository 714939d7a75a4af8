//! Reads a request's body to its end, to keep it or to discard it.

use http_body_util::BodyExt;
use hyper::body::Body as _;

use super::context::Front;
use super::cors::Cors;
use super::problem::Problem;
use super::reply::{Pending, Reply};
use crate::job::Fingerprint;
use crate::message::{BodyDigest, Budget, Inbound, Kept, Priority, Spool, Upload};

pub async fn read_body(
    budget: &Budget,
    priority: Priority,
    may_use_disk: bool,
    mut upload: Upload,
) -> Result<(Kept, Fingerprint), Problem> {
    let mut spool = Spool::new(budget, priority, upload.size_hint().exact(), may_use_disk);
    let mut digest = BodyDigest::default();
    while let Some(frame) = upload.frame().await {
        let chunk = frame?.into_data().unwrap_or_default();
        digest.update(&chunk);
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
    let upload = front.upload(body, limit)?;
    let priority = match may_use_disk {
        true => Priority::Movable,
        false => Priority::Promised,
    };
    let (body, _) = read_body(&front.engine.budget, priority, may_use_disk, upload).await?;
    Ok(body)
}

/// Runs `reply` after discarding a body that means nothing, such as one that is resent on every hop.
pub fn after_discarding_body(
    front: &Front,
    body: Inbound,
    limit: u64,
    cors: &Cors,
    reply: impl Future<Output = Reply> + Send + 'static,
) -> Result<Pending<Reply>, Problem> {
    let (mut upload, cors) = (front.upload(body, limit)?, cors.clone());
    Ok(Box::pin(async move {
        while let Some(frame) = upload.frame().await {
            if let Err(fault) = frame {
                return Problem::from(fault).response(&cors).into();
            }
        }
        reply.await
    }))
}
