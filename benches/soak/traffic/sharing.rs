//! Requests that must share a call, and requests that must not.

use anyhow::{Result, ensure};
use futures_util::future::try_join_all;

use super::Visit;
use crate::answer::Answer;
use crate::order::{Behaviour, Order};

pub async fn joined(visit: Visit) -> Result<()> {
    let order = visit.read(visit.pick(&["/api", "/shared"]));
    together(&visit, &vec![order.clone(); visit.draw(2..7)]).await?;
    visit.expect_calls(&order, 1)
}

/// Three callers come from one address, and differ only in a credential or a cookie.
pub async fn distinct_callers(visit: Visit) -> Result<()> {
    let order = visit.read(visit.pick(&["/api", "/shared"]));
    let callers = [
        order.clone().header("authorization", "Bearer other"),
        order.clone().header("cookie", "uid=other"),
        order.clone(),
    ];
    together(&visit, &callers).await?;
    visit.expect_calls(&order, 3)
}

pub async fn cookies(visit: Visit) -> Result<()> {
    let order = visit.read("/shared").behaviour(Behaviour::SetCookie);
    let answers = together(&visit, &[order.clone(), order.clone()]).await?;
    let [first, second] = [0, 1].map(|it| answers[it].header("set-cookie"));
    ensure!(first != second, "two clients were given one cookie");
    visit.expect_calls(&order, 2)
}

pub async fn cached(visit: Visit) -> Result<()> {
    let order = visit.read("/cached");
    visit.once(&order).await?;
    visit.once(&order).await
}

/// One repeat comes while the call runs, one after it, and one with another body.
pub async fn keyed(visit: Visit) -> Result<()> {
    let order = visit.write("/keyed");
    let key = format!("key-{}", order.script.number);
    let order = order.header("idempotency-key", &key);
    together(&visit, &[order.clone(), order.clone()]).await?;

    let replay = visit.complete(&order).await?;
    let is_marked = replay.header("idempotent-replayed") == "true";
    ensure!(is_marked, "a replay is not marked as one");

    let other = order.clone().upload(order.body.len() + 1);
    let refusal = visit.fetch(other.request()).await?;
    refusal.expect_problem(422, "idempotency_mismatch")?;
    visit.expect_calls(&order, 1)
}

/// The origin answers these orders, which have one number, only once each of them has an id.
async fn together(visit: &Visit, orders: &[Order]) -> Result<Vec<Answer>> {
    let gate = visit.gate(&orders[0]);
    let hops = try_join_all(orders.iter().map(|order| visit.promise(order))).await?;
    drop(gate);
    let chains = orders.iter().zip(&hops);
    try_join_all(chains.map(|(order, hop)| visit.collect(order, hop))).await
}
