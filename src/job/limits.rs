//! A route's settings, as far as the rules go.

use std::time::Duration;

use serde::{Deserialize, Serialize};

/// A digest of what makes a route the same one, across reloads and on every node.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct RouteId(pub u64);

/// Routes with the same upstream id share one cap on calls.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct UpstreamId(pub u64);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RouteLimits {
    pub route: RouteId,
    pub upstream: UpstreamId,
    pub concurrency: usize,
    pub upstream_concurrency: usize,
    pub max_queue: usize,
    pub queue_timeout: Duration,
    /// From the start of a call to its callback.
    pub timeout: Duration,
    pub result_ttl: Duration,
    pub cache_ttl: Duration,
    pub cache_force: bool,
    pub rerun_interrupted: bool,
    pub durability: Durability,
}

/// What becomes of a route's jobs when the process stops.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Durability {
    #[default]
    None,
    /// A journal writes each job to disk once it has an id or a key.
    Journaled,
    /// Every step is made in a store that other nodes share.
    Shared,
}

/// What a route has in hand.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Load {
    pub queued: usize,
    pub running: usize,
}

impl RouteLimits {
    pub fn is_journaled(&self) -> bool {
        self.durability == Durability::Journaled
    }
}
