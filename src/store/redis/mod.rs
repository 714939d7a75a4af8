//! Redis as the store of many nodes.
//!
//! A step runs the same rules as in memory, on a ledger that holds only the records it touches
//! (`transaction`). What it has assumed and what it has changed go to Redis together (`commit`), and a
//! script makes the changes if the assumptions hold. If not, the step runs again on fresh records.
//! One task sends all of a node's steps for a partition, in batches over one connection (`link`).
//! Only a cluster has more than one partition.

mod archive;
mod before;
mod bodies;
mod cache;
mod census;
mod cluster;
mod command;
mod commit;
mod connection;
mod dialer;
mod fault;
mod format_1;
mod health;
mod history;
mod in_hand;
mod link;
mod membership;
mod migration;
mod notifications;
mod numbers;
mod outbox;
mod partition;
mod reconnect;
mod record;
mod script;
mod sentinel;
mod server;
mod transaction;
mod verdicts;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use futures_util::future::{join_all, try_join_all};
use parking_lot::Mutex;

pub use archive::RedisArchive;
pub use fault::StoreError;
pub use health::RedisCounts;
pub use partition::Partition;
pub use reconnect::open;

use super::{Down, UpstreamView};
use crate::config::{Config, PartitionId, Redis};
use crate::job::{self, Id, JobNumber};
use crate::message::{Budget, Request, random};
use health::Health;
use partition::Context;
use transaction::Transaction;

type Ledger = job::Ledger<Arc<Request>, Transaction>;

/// New for each process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct NodeId(u64);

/// This node's end of the store.
pub struct RedisStore {
    node: NodeId,
    settings: Redis,
    /// A node joins them all, since an earlier config may have left jobs in any.
    partitions: Box<[Partition]>,
    /// The partitions in which a route has shared reads since this node started.
    with_shared_reads: Mutex<BTreeSet<PartitionId>>,
    /// The highest job number that this node has heard of. No partition numbers a new job below it.
    last_job: AtomicU64,
    health: Mutex<Health>,
}

impl RedisStore {
    pub fn new(upstreams: &UpstreamView, settings: &Redis, budget: &Budget) -> RedisStore {
        let new = |id| Partition::new(id, upstreams, settings, budget);
        RedisStore {
            node: NodeId(u64::from_be_bytes(random()) >> 16),
            settings: settings.clone(),
            partitions: settings.partitions().map(new).collect(),
            with_shared_reads: Mutex::new(with_shared_reads(&upstreams.config).collect()),
            last_job: AtomicU64::new(0),
            health: Mutex::default(),
        }
    }

    pub fn partitions(&self) -> &[Partition] {
        &self.partitions
    }

    pub fn partition(&self, id: PartitionId) -> &Partition {
        &self.partitions[usize::from(id.0)]
    }

    pub fn partition_of_id(&self, id: Id) -> PartitionId {
        PartitionId(id.partition(self.settings.partition_count()))
    }

    pub fn partition_of_job(&self, job: JobNumber) -> PartitionId {
        PartitionId((job.0 % u64::from(self.settings.partition_count())) as u8)
    }

    /// The partitions that must hear of every write, wherever its job is.
    pub fn partitions_with_shared_reads(&self) -> Vec<PartitionId> {
        match self.partitions.len() {
            1 => vec![PartitionId::FIRST],
            _ => self.with_shared_reads.lock().iter().copied().collect(),
        }
    }

    pub fn configure(&self, upstreams: &UpstreamView) {
        (self.with_shared_reads.lock()).extend(with_shared_reads(&upstreams.config));
        self.partitions
            .iter()
            .for_each(|it| it.configure(upstreams));
    }

    /// Operators are shown the first partition's pauses. So that none is hidden if this fails part way, that
    /// one is the first to pause and the last to resume.
    pub async fn set_paused(&self, route: &str, is_paused: bool) -> Result<(), Down> {
        if !self.partitions.iter().all(Partition::is_up) {
            return Err(Down { is_in_doubt: false });
        }
        let (first, others) = self.partitions.split_at(1);
        for group in if is_paused {
            [first, others]
        } else {
            [others, first]
        } {
            try_join_all(
                group
                    .iter()
                    .map(|it| it.set_paused(route.into(), is_paused)),
            )
            .await?;
        }
        Ok(())
    }

    pub fn tend_soon(&self) {
        self.partitions.iter().for_each(Partition::tend_soon);
    }

    pub fn owes_work(&self) -> bool {
        self.partitions.iter().any(Partition::owes_work)
    }

    /// Hands back what this node still has, so that nobody need wait for its lease.
    pub async fn resign(&self) {
        join_all(self.partitions.iter().map(Partition::resign)).await;
    }

    /// Returns once all that is due has been done.
    #[cfg(test)]
    pub async fn settle(&self) {
        join_all(self.partitions.iter().map(Partition::settle)).await;
    }
}

fn with_shared_reads(config: &Config) -> impl Iterator<Item = PartitionId> {
    let routes = config.routes.iter();
    let sharing = routes.filter(|it| it.mode.has_jobs() && !it.coalesce_methods.is_empty());
    sharing.map(|it| it.partition)
}
