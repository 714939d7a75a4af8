//! Clients that leave or stall.

use anyhow::{Context, Result, bail, ensure};
use futures_util::{StreamExt, stream};
use http::Response;
use http_body_util::{BodyExt, StreamBody};
use hyper::body::{Frame, Incoming};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::{Duration, sleep, timeout};

use super::faults::expect_cut_short;
use super::{MIB, Visit};
use crate::answer::Answer;
use crate::config::READ_TIMEOUT;
use crate::order::{Order, get};

/// By then longhold must have given up on a client that stalls.
const STALL: Duration = READ_TIMEOUT.saturating_mul(3);
/// More than the sockets on the way can buffer.
const UNBUFFERABLE: usize = 8 * MIB;

/// A client that left a read asks again, and must get its answer.
pub async fn leave_while_held(visit: Visit) -> Result<()> {
    let order = visit.read_or_write(visit.pick(&["/api", "/block", "/pass"]));
    let mut gate = visit.gate(&order);
    let patience = async {
        gate.arrival().await?;
        sleep(Duration::from_millis(visit.draw(0..500) as u64)).await;
        anyhow::Ok(())
    };
    tokio::select! {
        early = visit.follow(&order, order.request()) => bail!("too early: {}", early?),
        ended = patience => ended?,
    }
    drop(gate);
    match order.is_write() {
        true => visit.expect_calls(&order, 1),
        false => visit.complete(&order).await.map(drop),
    }
}

/// A result that was kept is still there afterwards.
pub async fn leave_in_download(visit: Visit) -> Result<()> {
    let (order, response, hop) = download(&visit, 2 * MIB).await?;
    let frame = response.into_body().frame().await.context("no body")??;
    let start = frame.into_data().unwrap_or_default();
    ensure!(order.right_body().starts_with(&start), "a wrong start");
    if let Some(hop) = hop {
        visit.collect(&order, &hop).await?;
    }
    Ok(())
}

pub async fn never_follow(visit: Visit) -> Result<()> {
    let size = if visit.draw(0..20) == 0 {
        2 * MIB
    } else {
        2000
    };
    let agent = visit.pick(&["curl/8.5.0", "python-httpx/0.27.0", "unheard-of/1"]);
    let order = visit.read_or_write("/api").header("user-agent", agent);
    let order = order.size(size);
    let mut gate = visit.gate(&order);
    visit.promise(&order).await?;
    gate.arrival().await.map(drop)
}

pub async fn stall_in_head(visit: Visit) -> Result<()> {
    let mut socket = visit.client().connect().await?;
    let head = b"POST /api HTTP/1.1\r\nHost: stalled\r\nContent-Length: 5";
    socket.write_all(&head[..visit.draw(1..head.len())]).await?;
    socket.flush().await?;
    let mut said = Vec::new();
    // A reset ends it as well as a close does.
    let _ = (timeout(STALL, socket.read_to_end(&mut said)).await).context("it is still open")?;
    let is_refusal = said.is_empty() || said.starts_with(b"HTTP/1.1 4");
    ensure!(is_refusal, "it got {:?}", String::from_utf8_lossy(&said));
    Ok(())
}

pub async fn stall_in_upload(visit: Visit) -> Result<()> {
    let order = visit.write("/api").upload(visit.pick(&[2000, 3 * MIB]));
    let length = order.body.len();
    let order = order.header("content-length", &length.to_string());
    let request = order.request().map(|body| {
        let half = stream::iter([Ok(Frame::data(body.slice(..length / 2)))]);
        BodyExt::boxed(StreamBody::new(half.chain(stream::pending())))
    });
    let response = timeout(STALL, visit.begin(request)).await;
    let answer = Answer::read(response.context("it is still open")??).await?;
    answer.expect_problem(400, "bad_request")?;
    visit.expect_calls(&order, 0)
}

pub async fn stall_in_download(visit: Visit) -> Result<()> {
    let (order, response, _) = download(&visit, UNBUFFERABLE).await?;
    sleep(STALL).await;
    expect_cut_short(&order, response).await
}

/// Begins a download that is passed, streamed or kept. The last kind has the URL of its hop.
async fn download(
    visit: &Visit,
    size: usize,
) -> Result<(Order, Response<Incoming>, Option<String>)> {
    let (route, is_kept) = visit.pick(&[("/pass", false), ("/api", false), ("/api", true)]);
    let order = visit.read(route).size(size);
    let mut hop = None;
    if is_kept {
        let _gate = visit.gate(&order);
        hop = Some(visit.promise(&order).await?);
    }
    let request = hop.as_deref().map_or_else(|| order.request(), get);
    let response = visit.open(&order, request).await?;
    ensure!(response.status() == 200, "it got {}", response.status());
    Ok((order, response, hop))
}
