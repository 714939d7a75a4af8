//! Which hash slot of a Redis Cluster has each upstream's jobs.
//!
//! One step can touch only one hash slot. So the store is made of partitions, each with a hash slot of its
//! own, and all that one step may need is kept in one of them.

use std::sync::Arc;

use super::{ConcurrencyScope, Config, Route, StoreKind};

/// The hash tags and their slots, which are part of the stored format. There is one in each sixteenth of the
/// slots, so that shards with equal ranges have equal shares.
const TAGS: [(&str, u16); 16] = [
    ("jobs", 9631),
    ("jobs804", 511),
    ("jobs914", 1534),
    ("jobs369", 2565),
    ("jobs279", 3588),
    ("jobs509", 4611),
    ("jobs419", 5634),
    ("jobs729", 6657),
    ("jobs639", 7680),
    ("jobs669", 8693),
    ("jobs62", 10751),
    ("jobs842", 11773),
    ("jobs229", 12785),
    ("jobs182", 13825),
    ("jobs74", 14856),
    ("jobs854", 15882),
];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct PartitionId(pub u8);

impl PartitionId {
    /// The only partition of a Redis that is no cluster.
    pub const FIRST: PartitionId = PartitionId(0);
    pub(super) const COUNT_ON_CLUSTER: u8 = TAGS.len() as u8;

    pub fn hash_tag(self) -> &'static str {
        TAGS[usize::from(self.0)].0
    }

    pub fn hash_slot(self) -> u16 {
        TAGS[usize::from(self.0)].1
    }
}

impl Config {
    /// Why the jobs of a route's upstream must be in the first partition of a cluster, if they must.
    pub fn reason_to_share_partition(&self, route: &Route) -> Option<&'static str> {
        let has_keys = |it: &Arc<Route>| it.idempotency && it.upstream.id() == route.upstream.id();
        let is_per_node = matches!(
            &self.storage.store,
            StoreKind::Redis(it) if it.concurrency_scope == ConcurrencyScope::Node
        );
        if self.batch.is_some() {
            Some("a batch may call any upstream")
        } else if self.routes.iter().any(has_keys) {
            Some("an Idempotency-Key holds across routes")
        } else if is_per_node && route.upstream.name.is_none() {
            Some("its URL may differ from node to node")
        } else {
            None
        }
    }

    pub(super) fn partition_routes(&mut self) {
        let StoreKind::Redis(redis) = &self.storage.store else {
            return;
        };
        let count = u64::from(redis.partition_count());
        for index in 0..self.routes.len() {
            let route = &self.routes[index];
            let partition = match count == 1 || self.reason_to_share_partition(route).is_some() {
                true => PartitionId::FIRST,
                false => PartitionId((route.upstream.id().0 % count) as u8),
            };
            Arc::make_mut(&mut self.routes[index]).partition = partition;
        }
    }
}
