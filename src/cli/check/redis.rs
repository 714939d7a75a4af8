//! What the config means for a Redis that has replicas or shards.

use super::section;
use crate::config::{Config, Route, StoreKind, Topology};

pub fn describe(config: &Config) -> Vec<String> {
    let StoreKind::Redis(redis) = &config.storage.store else {
        return Vec::new();
    };
    let replicas = match (redis.replicas, &redis.url.topology) {
        (0, Topology::Single) => None,
        (0, _) => Some("A failover may lose the latest jobs, since `store_replicas` is 0.".into()),
        (1, _) => Some("An id is given, and a write is sent, once 1 replica has it.".into()),
        (count, _) => Some(format!(
            "An id is given, and a write is sent, once {count} replicas have it."
        )),
    };
    let has_slots = redis.url.topology == Topology::Cluster;
    let with_jobs =
        (config.routes.iter()).filter(|it| has_slots && it.mode.has_jobs() && !it.is_batch);
    let slots = section(
        "Each upstream's jobs are in one hash slot:",
        with_jobs.map(|it| slot(config, it)),
    );
    replicas.into_iter().chain(slots).collect()
}

fn slot(config: &Config, route: &Route) -> String {
    let line = format!("  - {}: {}", route.upstream, route.partition.hash_slot());
    match config.reason_to_share_partition(route) {
        Some(reason) => format!("{line}, the shared one, since {reason}"),
        None => line,
    }
}
