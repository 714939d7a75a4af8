//! Whether a job costs more when many tenants wait. The queue is as long with few as with many.

use std::net::SocketAddr;

use anyhow::{Result, ensure};

use crate::client::{Connection, HEADERS};
use crate::contestant::{Contestant, Server};
use crate::machine::Machine;
use crate::origin::Origin;
use crate::report::Row;
use crate::rounds::{Figure, medians_of};

const JOBS: usize = 100_000;
/// Both the connections that queue jobs and the calls that run at once.
const WIDTH: usize = 50;
/// Calls answered in one step. Each step has the origin's time limit to itself.
const STEP: usize = 1_000;
const CASES: [(&str, usize); 2] = [("100,000 tenants", JOBS), ("with 10 tenants", 10)];

pub async fn run(machine: &Machine) -> Result<Vec<Row>> {
    let [queue, drain] = medians_of(3, &CASES, async |&tenants| {
        let origin = Origin::echoing()?;
        let proxy = longhold(tenants).start(machine, origin.address).await?;
        let [cost] = micros(&origin, tenants, [&proxy]).await?;
        Ok(cost)
    })
    .await?;
    let mut rows = Vec::from(both_rows("CPU", [queue, drain]));

    // One round, since three would outlast a scenario's limit.
    let [queue, drain, redis_queue, redis_drain] = medians_of(1, &CASES, async |&tenants| {
        let origin = Origin::echoing()?;
        let redis = Contestant::redis().on_cores(&[machine.second_core]);
        let redis = redis.start(machine, origin.address).await?;
        let node = longhold(tenants).set("store", format!("redis://{}", redis.address));
        let node = node.start(machine, origin.address).await?;
        let [ours, its] = micros(&origin, tenants, [&node, &redis]).await?;
        Ok([ours[0], ours[1], its[0], its[1]])
    })
    .await?;
    rows.extend(both_rows("on Redis, longhold's CPU", [queue, drain]));
    rows.extend(both_rows("Redis CPU", [redis_queue, redis_drain]));
    Ok(rows)
}

fn both_rows(cpu: &str, [queue, drain]: [[Figure; 2]; 2]) -> [Row; 2] {
    [("queue", queue), ("start and end", drain)].map(|(work, figures)| {
        let measure = format!("{cpu} to {work} a job, with 100,000 tenants waiting");
        Row::new(measure, "µs", &figures).must_reach(2.0)
    })
}

/// Each tenant has room for just its share of the jobs, and the route for more.
fn longhold(tenants: usize) -> Contestant {
    Contestant::longhold(&format!(
        "first_hold = '0s'\nconcurrency = {WIDTH}\nmax_queue = {}\nlimits.memory = '4GiB'\n\
         tenant = 'header:X-Tenant'\ntenant_max_queue = {}",
        2 * JOBS,
        JOBS / tenants
    ))
}

/// For each server, of which longhold is the first: its CPU to queue a job, and to start and end one.
async fn micros<const N: usize>(
    origin: &Origin,
    tenants: usize,
    servers: [&Server; N],
) -> Result<[[f64; 2]; N]> {
    let cpu = || Result::<Vec<_>>::from_iter(servers.map(|it| it.process.cpu()));
    let (proxy, admin) = (servers[0].address, servers[0].admin_address()?);
    tell_route(admin, "pause").await?;
    let empty = cpu()?;
    fill(proxy, tenants).await?;
    let full = cpu()?;
    origin.expect_calls(0).await?;

    tell_route(admin, "resume").await?;
    for answered in (STEP..=JOBS).step_by(STEP) {
        origin.release(STEP);
        origin.expect_calls(JOBS.min(answered + WIDTH)).await?;
    }
    let drained = cpu()?;
    Ok(std::array::from_fn(|server| {
        [full[server] - empty[server], drained[server] - full[server]]
            .map(|spent| spent.as_secs_f64() * 1e6 / JOBS as f64)
    }))
}

async fn fill(proxy: SocketAddr, tenants: usize) -> Result<()> {
    let request = |job: usize| {
        let tenant = job % tenants;
        format!("GET /job/{job} HTTP/1.1\r\n{HEADERS}X-Tenant: {tenant:06}\r\n\r\n")
    };
    let mut connections = Vec::new();
    for _ in 0..WIDTH {
        connections.push(Connection::open(proxy).await?);
    }
    for first in (0..JOBS).step_by(WIDTH) {
        for (job, connection) in (first..).zip(&mut connections) {
            connection.write(request(job).as_bytes()).await?;
        }
        for connection in &mut connections {
            connection.response().await?.expect_redirect()?;
        }
    }
    // A refusal now, and none before, shows that longhold has told the tenants apart.
    connections[0].write(request(JOBS).as_bytes()).await?;
    let refusal = connections[0].response().await?;
    ensure!(refusal.status == 429, "a full tenant got {refusal}");
    Ok(())
}

async fn tell_route(admin: SocketAddr, action: &str) -> Result<()> {
    let mut connection = Connection::open(admin).await?;
    let request = format!("POST /routes/default/{action} HTTP/1.1\r\nHost: {admin}\r\n\r\n");
    connection.write(request.as_bytes()).await?;
    connection.response().await?.expect_json()?;
    Ok(())
}
