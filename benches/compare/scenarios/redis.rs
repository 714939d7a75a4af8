//! Jobs through Redis: how many, at what cost to Redis, and how soon another node has the result.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use redis::InfoDict;
use tokio::task::JoinSet;

use crate::bullmq::Node;
use crate::client::Connection;
use crate::contestant::{Contestant, Server};
use crate::machine::Machine;
use crate::origin::Origin;
use crate::report::Row;
use crate::rounds::{Figure, median, medians_of};

pub const WIDTH: usize = 64;
pub const WARM_UP: Duration = Duration::from_secs(2);
pub const SPAN: Duration = Duration::from_secs(5);
pub const MOST_JOBS: usize = 1_000_000;
pub const ALWAYS_AN_ID: &str = "first_hold = '0s'";
const ORDER: &str = r#"{"amount": 42}"#;

#[derive(Clone, Copy)]
enum Side {
    Longhold(&'static str),
    BullMq,
}

struct Setup {
    origin: Origin,
    redis: Server,
    /// All processes share these cores, since the two sides divide their work differently.
    cores: [usize; 2],
}

pub async fn beside_bullmq(machine: &Machine) -> Result<Vec<Row>> {
    let sides = [
        ("longhold", Side::Longhold("")),
        ("longhold with ids", Side::Longhold(ALWAYS_AN_ID)),
        ("BullMQ", Side::BullMq),
    ];
    let [rate, trips, commands, cpu] = medians_of(3, &sides, async |&side| {
        let setup = Setup::new(machine).await?;
        let (cores, redis) = (&setup.cores, setup.redis.address);
        setup.origin.release(MOST_JOBS);
        match side {
            Side::Longhold(settings) => {
                let node = setup.node(machine, settings).await?;
                setup
                    .measure(async |span| submit(node.address, &["orders"], span).await)
                    .await
            }
            Side::BullMq => {
                let _worker = Node::worker(cores, redis, setup.origin.address).await?;
                setup
                    .measure(async |span| Node::submit(cores, redis, span).await)
                    .await
            }
        }
    })
    .await?;
    let rows = |side: usize, what: &str| {
        let row = |measure, unit, figures: &[Figure; 3]| {
            Row::new(
                format!("{measure}, {what}"),
                unit,
                &[figures[side], figures[2]],
            )
        };
        [
            row("jobs a second through Redis", "jobs/s", &rate).at_least(3.0),
            row("Redis round trips per job", "trips", &trips),
            row("Redis commands per job", "commands", &commands),
            row("Redis CPU per job", "µs", &cpu).must_reach(0.5),
        ]
    };
    let both = [
        rows(0, "answered on the first request"),
        rows(1, "each with an id and a hop"),
    ];
    Ok(both.into_iter().flatten().collect())
}

pub async fn across_nodes(machine: &Machine) -> Result<Vec<Row>> {
    let places = [("another node", 1), ("on the same node", 0)];
    let [delay] = medians_of(3, &places, async |&place| {
        let setup = Setup::new(machine).await?;
        let nodes = [
            setup.node(machine, ALWAYS_AN_ID).await?,
            setup.node(machine, ALWAYS_AN_ID).await?,
        ];
        let mut submitter = Connection::open(nodes[0].address).await?;
        let mut collector = Connection::open(nodes[place].address).await?;
        let mut delays = Vec::new();
        for job in 0..200 {
            let target = format!("/orders/{job}");
            submitter.send(&target, ORDER).await?;
            let redirect = submitter.response().await?;
            collector.send(redirect.expect_redirect()?, "").await?;
            // Nothing tells a client that its hop is being held.
            tokio::time::sleep(Duration::from_millis(5)).await;
            setup.origin.release(1);
            collector.response().await?.expect_body(&target)?;
            delays.push(setup.origin.last_answer().elapsed().as_secs_f64() * 1e3);
        }
        Ok([median(delays)])
    })
    .await?;
    let measure = "from the upstream's answer on one node to the client's on another";
    Ok(vec![Row::new(measure, "ms", &delay)])
}

impl Setup {
    async fn new(machine: &Machine) -> Result<Setup> {
        let (origin, cores) = (Origin::echoing()?, [machine.load_core, machine.proxy_core]);
        let redis = Contestant::redis().on_cores(&cores);
        Ok(Setup {
            redis: redis.start(machine, origin.address).await?,
            origin,
            cores,
        })
    }

    async fn node(&self, machine: &Machine, settings: &str) -> Result<Server> {
        let store = format!("redis://{}", self.redis.address);
        let node =
            Contestant::longhold(&format!("{settings}\nconcurrency = {WIDTH}")).set("store", store);
        node.on_cores(&self.cores)
            .start(machine, self.origin.address)
            .await
    }

    /// Jobs a second, and then what [`Setup::meters`] counts for each job.
    async fn measure(
        &self,
        submit: impl AsyncFn(Duration) -> Result<(usize, f64)>,
    ) -> Result<[f64; 4]> {
        let (early_jobs, _) = submit(WARM_UP).await?;
        let before = self.meters()?;
        let (jobs, seconds) = submit(SPAN).await?;
        let after = self.meters()?;
        self.origin.expect_calls(early_jobs + jobs).await?;
        let per_job = |meter: usize| (after[meter] - before[meter]) / jobs as f64;
        Ok([jobs as f64 / seconds, per_job(0), per_job(1), per_job(2)])
    }

    /// Redis's reads from its sockets, its commands with those of scripts, and its CPU in microseconds.
    fn meters(&self) -> Result<[f64; 3]> {
        let mut connection = redis::Client::open(format!("redis://{}", self.redis.address))?;
        let info: InfoDict = redis::cmd("INFO").arg("stats").query(&mut connection)?;
        Ok([
            info.get("total_reads_processed")
                .context("no count of reads")?,
            info.get("total_commands_processed")
                .context("no count of commands")?,
            self.redis.process.cpu()?.as_secs_f64() * 1e6,
        ])
    }
}

/// Gives the jobs that were done, and the seconds that they took. Each client keeps to one of `routes`.
pub async fn submit(
    node: SocketAddr,
    routes: &[&'static str],
    span: Duration,
) -> Result<(usize, f64)> {
    let (start, mut submitters) = (Instant::now(), JoinSet::new());
    for client in 0..WIDTH {
        let mut connection = Connection::open(node).await?;
        let route = routes[client % routes.len()];
        submitters.spawn(async move {
            let mut jobs = 0;
            while start.elapsed() < span {
                let target = format!("/{route}/{client}/{jobs}");
                connection.send(&target, ORDER).await?;
                let mut result = connection.response().await?;
                if let Ok(hop) = result.expect_redirect() {
                    result = connection.get(hop).await?;
                }
                result.expect_body(&target)?;
                jobs += 1;
            }
            Ok(jobs)
        });
    }
    let jobs: Result<usize> = submitters.join_all().await.into_iter().sum();
    Ok((jobs?, start.elapsed().as_secs_f64()))
}
