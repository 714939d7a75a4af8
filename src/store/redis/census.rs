//! Counts, for operators.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use redis::InfoDict;
use tokio::time::timeout;

use super::command::command;
use super::server::Server;
use super::{Ledger, Partition, RedisCounts, RedisStore};
use crate::config::Route;
use crate::job::{Load, QueueReason, Tables, Time};
use crate::store::step::IfDown;
use crate::store::{Census, Down};

/// Metrics matter most when the store has gone silent, so they do not wait long for it.
const LONGEST_COUNT: Duration = Duration::from_secs(1);

struct Count {
    routes: Vec<(Arc<Route>, Load, QueueReason)>,
    /// By client family.
    uncollected: HashMap<String, i64>,
    expired: HashMap<String, u64>,
    takes_jobs: bool,
    replicas: Option<usize>,
}

impl RedisStore {
    /// Adds what Redis has to the count of this node's own store.
    pub async fn count(&self, census: &mut Census) {
        let count = async |it: &Partition| timeout(LONGEST_COUNT, it.count()).await.ok()?.ok();
        let counts = join_all(self.partitions.iter().map(count)).await;
        census.is_up = (counts.iter()).all(|it| it.as_ref().is_some_and(|it| it.takes_jobs));
        census.is_incomplete = counts.iter().any(Option::is_none);
        census.redis = Some(RedisCounts {
            replicas: counts
                .iter()
                .map(|it| it.as_ref()?.replicas)
                .min()
                .flatten(),
            ..self.health.lock().counts
        });
        for count in counts.into_iter().flatten() {
            for (route, load, reason) in count.routes {
                census.add(&route.name, load, reason);
            }
            for (family, waiting) in count.uncollected {
                let expired = count.expired.get(&family).copied().unwrap_or_default();
                let total = census.uncollected.entry(family).or_default();
                total.waiting += waiting.max(0).unsigned_abs();
                total.expired += expired;
            }
        }
    }
}

impl Partition {
    async fn count(&self) -> Result<Count, Down> {
        // A full Redis refuses this step as it would a new job, and so shows even with no traffic.
        let probe = self.submit(IfDown::FailIfFull, |_, _| (), |_, ()| ());
        let routes = self.ask(count_routes).await?;
        let mut read = redis::pipe();
        read.hgetall(format!("{}uncollected", self.prefix))
            .hgetall(format!("{}expired", self.prefix));
        let (uncollected, expired) = self.query(&read).await?;
        let mut read = redis::pipe();
        let info = self
            .query::<(InfoDict,)>(read.cmd("INFO").arg("replication"))
            .await;
        Ok(Count {
            routes,
            uncollected,
            expired,
            takes_jobs: probe.await == Ok(Ok(())),
            replicas: Server::new(info.ok().map(|it| it.0), None).replicas(),
        })
    }
}

fn count_routes(ledger: &mut Ledger, _: Time) -> Vec<(Arc<Route>, Load, QueueReason)> {
    let tables = &mut ledger.tables;
    let config = tables.context.config.clone();
    let count = |route: &Arc<Route>| {
        let load = tables.ask(command!["LOAD", route.id]);
        let (queued, running) = load.split_once(' ').unwrap_or_default();
        let [queued, running] = [queued, running].map(|it| it.parse().unwrap_or_default());
        (
            route.clone(),
            Load { queued, running },
            tables.queue_reason(&route.limits),
        )
    };
    config.all_routes().map(count).collect()
}
