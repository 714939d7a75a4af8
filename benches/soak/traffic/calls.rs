//! One well-behaved client, and an upstream that answers.

use anyhow::Result;

use super::{MIB, Visit};
use crate::order::{Behaviour, Order, get};

pub async fn quick_read(visit: Visit) -> Result<()> {
    let status = visit.pick(&[200, 200, 200, 404, 500]);
    visit.once(&visit.read("/api").status(status)).await
}

pub async fn quick_write(visit: Visit) -> Result<()> {
    let status = visit.pick(&[200, 201, 409, 503]);
    visit.once(&visit.write("/api").status(status)).await
}

pub async fn chain(visit: Visit) -> Result<()> {
    let order = visit.read_or_write("/api");
    let order = order.size(visit.pick(&[100, 5000, 5000, 100_000]));
    after_hops(&visit, &order, visit.draw(2..8)).await
}

/// The result races the move to a task of its own, the parking and the first redirect.
pub async fn ends_with_hold(visit: Visit) -> Result<()> {
    let order = visit.read_or_write("/api");
    visit
        .once(&order.delay_ms(visit.draw(80..320) as u64))
        .await
}

pub async fn blocked(visit: Visit) -> Result<()> {
    let order = visit.read_or_write("/block").delay_ms(700);
    order.check(&visit.fetch(order.request()).await?)
}

pub async fn passed(visit: Visit) -> Result<()> {
    let delay = visit.pick(&[0, 0, 0, 400]);
    let order = visit.read_or_write("/pass").delay_ms(delay);
    order.check(&visit.fetch(order.request()).await?)
}

/// Passed if the client asks for a stream, and otherwise a job that turns out to be one.
pub async fn event_stream(visit: Visit) -> Result<()> {
    let accept = visit.pick(&["text/event-stream", "*/*"]);
    let order = visit.read("/api").header("accept", accept);
    let order = order
        .behaviour(Behaviour::Trickle)
        .delay_ms(visit.pick(&[0, 500]));
    visit.once(&order).await
}

pub async fn large_upload(visit: Visit) -> Result<()> {
    let order = visit.write(visit.pick(&["/api", "/api", "/pass"]));
    let order = order.upload(visit.draw(MIB + 1..3 * MIB));
    visit.once(&order.delay_ms(visit.pick(&[0, 600]))).await
}

pub async fn large_download(visit: Visit) -> Result<()> {
    let size = visit.draw(MIB + 1..3 * MIB);
    match visit.draw(0..3) {
        0 => visit.once(&visit.read("/pass").size(size)).await,
        1 => visit.once(&visit.read("/api").size(size)).await,
        _ => after_hops(&visit, &visit.read("/api").size(size), 1).await,
    }
}

/// These calls take long enough that many are under way at each reload.
pub async fn on_changing_route(visit: Visit) -> Result<()> {
    let order = visit.read_or_write(visit.pick(&["/moving", "/fleeting"]));
    visit
        .once(&order.delay_ms(visit.draw(0..2500) as u64))
        .await
}

async fn after_hops(visit: &Visit, order: &Order, redirects: usize) -> Result<()> {
    let gate = visit.gate(order);
    let mut hop = visit.promise(order).await?;
    for _ in 1..redirects {
        hop = visit.hop(order, get(&hop)).await?;
    }
    drop(gate);
    visit.collect(order, &hop).await?;
    visit.expect_calls(order, 1)
}
