//! One file a scenario. To add one, write its `run` and name it in `ALL`.

mod batch;
mod bulk;
mod depth;
mod fanout;
mod flood;
mod held;
mod hop;
mod quick;
mod redis;
mod restart;
mod shards;
mod spill;
mod status;
mod submit;
mod tail;
mod tenants;

use std::pin::Pin;

use anyhow::{Result, bail};

use crate::machine::Machine;
use crate::report::Row;

type Run = fn(&Machine) -> Pin<Box<dyn Future<Output = Result<Vec<Row>>> + '_>>;

pub struct Scenario {
    pub name: &'static str,
    pub run: Run,
}

const fn scenario(name: &'static str, run: Run) -> Scenario {
    Scenario { name, run }
}

const ALL: &[Scenario] = &[
    scenario("quick", |machine| Box::pin(quick::one_thread(machine))),
    scenario("held", |machine| Box::pin(held::run(machine))),
    scenario("secure", |machine| Box::pin(held::over_tls(machine))),
    scenario("fanout", |machine| Box::pin(fanout::run(machine))),
    scenario("tail", |machine| Box::pin(tail::run(machine))),
    scenario("bulk", |machine| Box::pin(bulk::run(machine))),
    scenario("hop", |machine| Box::pin(hop::run(machine))),
    scenario("threads", |machine| Box::pin(quick::two_threads(machine))),
    scenario("spill", |machine| Box::pin(spill::run(machine))),
    scenario("depth", |machine| Box::pin(depth::run(machine))),
    scenario("flood", |machine| Box::pin(flood::run(machine))),
    scenario("sqlite", |machine| Box::pin(quick::on_sqlite(machine))),
    scenario("submit", |machine| Box::pin(submit::run(machine))),
    scenario("restart", |machine| Box::pin(restart::run(machine))),
    scenario("batch", |machine| Box::pin(batch::run(machine))),
    scenario("status", |machine| Box::pin(status::run(machine))),
    scenario("redis", |machine| Box::pin(redis::beside_bullmq(machine))),
    scenario("shards", |machine| Box::pin(shards::busiest(machine))),
    scenario("nodes", |machine| Box::pin(redis::across_nodes(machine))),
    scenario("tenants", |machine| Box::pin(tenants::run(machine))),
];

/// The named scenarios, or all of them if none is named.
pub fn choose(names: &[String]) -> Result<Vec<&'static Scenario>> {
    let known: Vec<&str> = ALL.iter().map(|scenario| scenario.name).collect();
    if let Some(name) = names.iter().find(|name| !known.contains(&name.as_str())) {
        bail!(
            "no scenario is named {name}; there are: {}",
            known.join(", ")
        );
    }
    let wanted = |name| names.is_empty() || names.iter().any(|wanted| wanted == name);
    Ok(ALL.iter().filter(|each| wanted(each.name)).collect())
}
