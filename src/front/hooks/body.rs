//! Reads the body of a callback or a report. Its job was admitted earlier, so it is not new work.

use bytes::Bytes;
use http_body_util::BodyExt;

use crate::front::context::Front;
use crate::front::problem::Problem;
use crate::front::request_body::read_body;
use crate::message::{Inbound, Kept, Priority, Spool};

/// As much as a request's head may take by default, which is not counted either.
const LARGEST_UNCOUNTED: u64 = 64 << 10;

pub async fn read(
    front: &Front,
    body: Inbound,
    limit: u64,
    may_use_disk: bool,
) -> Result<Kept, Problem> {
    let (budget, mut upload) = (&front.engine.budget, front.upload(body, limit)?);
    let (body, _) = read_body(budget, priority(may_use_disk), may_use_disk, &mut upload).await?;
    Ok(body)
}

/// Reads a body that may be from anyone, since its signature is not checked yet. A large one counts as
/// new work, so that it cannot take the room that is kept for promised results. A small one is not
/// counted until [`count_verified`], so that it gets through when new work is refused.
pub async fn read_unverified(
    front: &Front,
    body: Inbound,
    limit: u64,
    may_use_disk: bool,
) -> Result<Kept, Problem> {
    let mut upload = front.upload(body, limit)?;
    let mut start = Vec::new();
    while start.len() as u64 <= LARGEST_UNCOUNTED {
        match upload.frame().await {
            Some(frame) => start.extend(frame?.into_data().unwrap_or_default()),
            None => return Ok(Kept::Memory(start.into())),
        }
    }
    let mut spool = Spool::new(&front.engine.budget, Priority::NewWork, None, may_use_disk);
    spool.push(start.into()).await?;
    while let Some(frame) = upload.frame().await {
        spool.push(frame?.into_data().unwrap_or_default()).await?;
    }
    Ok(spool.finish())
}

pub async fn count_verified(
    front: &Front,
    body: Kept,
    may_use_disk: bool,
) -> Result<Kept, Problem> {
    match body {
        Kept::Memory(bytes) if bytes.len() as u64 <= LARGEST_UNCOUNTED => {
            keep(front, bytes, may_use_disk).await
        }
        counted => Ok(counted),
    }
}

pub async fn keep(front: &Front, bytes: Bytes, may_use_disk: bool) -> Result<Kept, Problem> {
    let (budget, len) = (&front.engine.budget, Some(bytes.len() as u64));
    let mut spool = Spool::new(budget, priority(may_use_disk), len, may_use_disk);
    spool.push(bytes).await?;
    Ok(spool.finish())
}

fn priority(may_use_disk: bool) -> Priority {
    match may_use_disk {
        true => Priority::Movable,
        false => Priority::Promised,
    }
}
