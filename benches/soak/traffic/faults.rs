//! Upstreams that fail. The client must learn of it, and a write must not be sent again.

use anyhow::{Result, bail, ensure};
use http::Response;
use http_body_util::BodyExt;
use hyper::body::Incoming;

use super::Visit;
use crate::order::{Behaviour, Order};

pub async fn closed(visit: Visit) -> Result<()> {
    let order = visit.read_or_write(visit.pick(&["/api", "/pass"]));
    let order = order
        .behaviour(Behaviour::Close)
        .delay_ms(visit.pick(&[0, 400]));
    fails(&visit, &order, 502, "upstream_failed").await
}

pub async fn cut(visit: Visit) -> Result<()> {
    let order = visit.read_or_write("/api").behaviour(Behaviour::Cut);
    let order = order.delay_ms(visit.pick(&[0, 400]));
    fails(&visit, &order, 502, "upstream_failed").await
}

/// The head has gone out, so only a broken connection or stream can tell the client.
pub async fn cut_stream(visit: Visit) -> Result<()> {
    let order = visit.read_or_write("/pass").behaviour(Behaviour::Cut);
    match visit.open(&order, order.request()).await {
        Ok(response) => expect_cut_short(&order, response).await,
        // The break may overtake the head.
        Err(_) => visit.expect_calls(&order, 1),
    }
}

pub async fn hung(visit: Visit) -> Result<()> {
    let order = visit.read_or_write("/impatient");
    let _gate = visit.gate(&order);
    fails(&visit, &order, 504, "upstream_timeout").await
}

/// The bytes that come are the right ones, and then there is an error in place of an end.
pub async fn expect_cut_short(order: &Order, response: Response<Incoming>) -> Result<()> {
    ensure!(response.status() == 200, "it got {}", response.status());
    let (mut body, mut due) = (response.into_body(), order.right_body());
    while let Some(frame) = body.frame().await {
        let Ok(frame) = frame else {
            return Ok(());
        };
        let piece = frame.into_data().unwrap_or_default();
        ensure!(due.starts_with(&piece), "wrong bytes before the cut");
        due = due.slice(piece.len()..);
    }
    bail!("the body ended as if whole, {} bytes short", due.len())
}

async fn fails(visit: &Visit, order: &Order, status: u16, code: &str) -> Result<()> {
    let answer = visit.follow(order, order.request()).await?;
    answer.expect_problem(status, code)?;
    // A read that meets a closed connection may be sent again.
    match order.is_write() {
        true => visit.expect_calls(order, 1),
        false => Ok(()),
    }
}
