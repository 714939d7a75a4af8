//! Many identical requests on one slow call: how soon after its answer the last client has it.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use tokio::task::JoinSet;

use crate::client::Connection;
use crate::contestant::Contestant;
use crate::machine::Machine;
use crate::origin::{Origin, noise};
use crate::process::own_cpu;
use crate::report::Row;
use crate::rounds::medians;

const CLIENTS: usize = 1_000;
const CALL: Duration = Duration::from_secs(6);
const BODY_SIZE: usize = 512;

pub async fn run(machine: &Machine) -> Result<Vec<Row>> {
    let contestants = [Contestant::longhold(""), Contestant::varnish()];
    let mut most_calls = contestants.each_ref().map(|each| (each.name, 0.0_f64));
    let figures = medians(5, contestants, async |each| {
        let (delay, calls) = fan_out(machine, each).await?;
        for (_, most) in most_calls.iter_mut().filter(|(name, _)| *name == each.name) {
            *most = most.max(calls as f64);
        }
        Ok(delay.as_secs_f64() * 1e3)
    })
    .await?;
    let delay = "1,000 identical requests on a 6 s call: from its answer to the last client's";
    let calls = "1,000 identical requests: upstream calls";
    Ok(vec![
        Row::new(delay, "ms", &figures).must_reach(1.0).aim(0.5),
        Row::new(calls, "call", &most_calls).must_reach(1.0),
    ])
}

async fn fan_out(machine: &Machine, contestant: &Contestant) -> Result<(Duration, usize)> {
    let body = noise(BODY_SIZE);
    let origin = Origin::serving(body.clone())?;
    let proxy = contestant.start(machine, origin.address).await?;
    // Varnish listens before it can serve. This also gives both a pooled connection to call on.
    origin.release(1);
    let mut first = Connection::open(proxy.address).await?;
    first.get("/first").await?.expect_body(&body)?;

    let call_ends = Instant::now() + CALL;
    let mut clients = JoinSet::new();
    for _ in 0..CLIENTS {
        let mut connection = Connection::open(proxy.address).await?;
        connection.send("/report", "").await?;
        // Each client returns its connection, since closing now would be work for the proxy while it is timed.
        clients.spawn(async move { (connection.response().await, Instant::now(), connection) });
    }
    proxy.process.settle().await?;
    ensure!(Instant::now() < call_ends, "the clients arrived too slowly");
    tokio::time::sleep_until(call_ends.into()).await;

    let before = (proxy.process.cpu()?, own_cpu()?);
    origin.release(CLIENTS);
    let finished = clients.join_all().await;
    eprintln!(
        "  CPU: {:.1?} in the proxy, {:.1?} in the clients",
        proxy.process.cpu()? - before.0,
        own_cpu()? - before.1
    );
    let answered = origin.last_answer();
    let mut last = answered;
    for (response, at, _) in finished {
        response?.expect_body(&body)?;
        last = last.max(at);
    }
    origin.expect_calls(2).await?;
    Ok((last - answered, origin.calls() - 1))
}
