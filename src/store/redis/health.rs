//! What the log and the metrics say of the store. One outage is logged once, however many partitions it takes.

use std::collections::BTreeSet;

use crate::config::PartitionId;

/// An outage whose cause keeps changing must not fill the log.
const MOST_CAUSES: usize = 16;

#[derive(Default)]
pub struct Health {
    troubles: BTreeSet<(PartitionId, Trouble)>,
    /// Those that the log has for this outage.
    causes: BTreeSet<String>,
    risks: BTreeSet<String>,
    pub counts: RedisCounts,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Trouble {
    Unusable,
    Full,
}

/// On a cluster, each partition that is affected counts.
#[derive(Clone, Copy, Default)]
pub struct RedisCounts {
    /// How often this node has found another server than before, or one that has restarted.
    pub failovers: u64,
    /// How often the server lacked steps that this node had made.
    pub losses: u64,
    /// The fewest that a primary has connected. `None` unless every primary has said.
    pub replicas: Option<usize>,
}

impl Health {
    pub fn note_down(&mut self, partition: PartitionId, trouble: Trouble, cause: String) {
        if self.troubles.is_empty() {
            tracing::error!(cause, "the store is down");
        } else if !self.causes.contains(&cause) && self.causes.len() < MOST_CAUSES {
            tracing::error!(cause, "the store stays down");
        }
        self.troubles.insert((partition, trouble));
        if self.causes.len() < MOST_CAUSES {
            self.causes.insert(cause);
        }
    }

    pub fn note_up(&mut self, partition: PartitionId, trouble: Trouble) {
        if self.troubles.remove(&(partition, trouble)) && self.troubles.is_empty() {
            self.causes.clear();
            tracing::info!("the store is back");
        }
    }

    pub fn note_risk(&mut self, risk: String) {
        if !self.risks.contains(&risk) {
            tracing::warn!("the store cannot keep every promise: {risk}");
            self.risks.insert(risk);
        }
    }
}
