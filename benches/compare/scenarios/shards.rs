//! How much of the work of three upstreams is left to the busiest shard of a Redis Cluster.

use anyhow::{Context, Result};
use redis::InfoDict;

use super::redis::{ALWAYS_AN_ID, MOST_JOBS, SPAN, WARM_UP, WIDTH, submit};
use crate::contestant::Contestant;
use crate::machine::Machine;
use crate::origin::Origin;
use crate::report::Row;
use crate::rounds::medians_of;
use crate::support::redis::Redis;
use crate::support::replicated::Wiring;
use crate::support::sharded::Sharded;

/// Their hash slots are in different thirds of the range.
const UPSTREAMS: [&str; 3] = ["orders", "reports", "billing"];

struct AsBesideBullMq;

impl Wiring for AsBesideBullMq {
    fn settings(&self, _: &str) -> String {
        "appendfsync everysec\nauto-aof-rewrite-percentage 0".into()
    }
}

pub async fn busiest(machine: &Machine) -> Result<Vec<Row>> {
    let sides = [("three shards", 3), ("with one shard", 1)];
    let [cpu] = medians_of(3, &sides, async |&shards| {
        let cluster = Sharded::start(shards, false, &AsBesideBullMq);
        let origin = Origin::echoing()?;
        origin.release(MOST_JOBS);
        let route = |name| {
            format!(
                "[upstreams.{name}]\nservers = ['http://{}']\n\
                 [[route]]\npath = '/{name}'\nupstream = '{name}'\n",
                origin.address
            )
        };
        let routes = UPSTREAMS.map(route).concat();
        let node =
            Contestant::longhold(&format!("{ALWAYS_AN_ID}\nconcurrency = {WIDTH}\n{routes}"));
        let node = node
            .set("store", cluster.url(""))
            .start(machine, origin.address)
            .await?;
        let (early_jobs, _) = submit(node.address, &UPSTREAMS, WARM_UP).await?;
        let times = || {
            cluster
                .servers
                .iter()
                .map(cpu_micros)
                .collect::<Result<Vec<_>>>()
        };
        let before = times()?;
        let (jobs, _) = submit(node.address, &UPSTREAMS, SPAN).await?;
        let used = times()?
            .into_iter()
            .zip(before)
            .map(|(after, before)| after - before);
        let most = used.fold(0.0, f64::max);
        origin.expect_calls(early_jobs + jobs).await?;
        Ok([most / jobs as f64])
    })
    .await?;
    let measure = "CPU of the busiest of three shards per job of three upstreams";
    Ok(vec![Row::new(measure, "µs", &cpu)])
}

fn cpu_micros(server: &Redis) -> Result<f64> {
    let info: InfoDict = server.ask("INFO cpu");
    let seconds = |name| info.get::<f64>(name).context("no CPU time");
    Ok((seconds("used_cpu_user")? + seconds("used_cpu_sys")?) * 1e6)
}
