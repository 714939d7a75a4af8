//! What an operator can see and do.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::history::{ArchiveError, Entry, Query};
use super::redis::RedisCounts;
use super::{Down, Store};
use crate::config::Config;
use crate::job::{FailureKind, JobNumber, Load, QueueReason, Time, Uncollected};

/// What a store has in hand.
#[derive(Default)]
pub struct Census {
    /// By name, which a route shares with the one that it has replaced.
    pub routes: BTreeMap<String, Load>,
    /// Why the queue of each route that has one is not empty.
    pub queue_reasons: BTreeMap<String, QueueReason>,
    pub paused: BTreeSet<Arc<str>>,
    /// By client family.
    pub uncollected: BTreeMap<String, Uncollected>,
    /// Whether it takes new jobs.
    pub is_up: bool,
    /// Some of Redis did not answer, so no count is known.
    pub is_incomplete: bool,
    pub redis: Option<RedisCounts>,
}

#[derive(Debug, thiserror::Error)]
pub enum Unreadable {
    #[error("the store is down")]
    Down,
    #[error(transparent)]
    Archive(#[from] ArchiveError),
}

impl Census {
    /// `None` if the count may lack what Redis has.
    pub fn known<T>(&self, count: T) -> Option<T> {
        (!self.is_incomplete).then_some(count)
    }

    pub(super) fn add(&mut self, route: &str, load: Load, reason: QueueReason) {
        if load.queued > 0 {
            self.queue_reasons.entry(route.into()).or_insert(reason);
        }
        if load != Load::default() {
            let total = self.routes.entry(route.into()).or_default();
            total.queued += load.queued;
            total.running += load.running;
        }
    }
}

impl Store {
    pub async fn census(&self, config: &Config) -> Census {
        let routes = config
            .routes
            .iter()
            .map(|it| (it.name.clone(), Load::default()));
        let mut census = Census {
            routes: routes.collect(),
            ..Census::default()
        };
        self.count_memory(config, &mut census);
        if let Some(redis) = &self.0.redis {
            redis.count(&mut census).await;
        }
        census
    }

    /// Jobs, live and past.
    pub async fn jobs(&self, query: Query) -> Result<Vec<Entry>, Unreadable> {
        match &self.0.redis {
            Some(redis) => redis.page(&query).await.map_err(|_| Unreadable::Down),
            None => Ok(self.page_memory(query).await?),
        }
    }

    /// Ends a job for every client that shares it, and says how. `None` if it is not under way, or if
    /// `created` is not its time.
    pub async fn cancel_job(
        &self,
        job: JobNumber,
        created: Option<Time>,
    ) -> Result<Option<FailureKind>, Down> {
        let ending = self.step(self.backend_of_job(job), move |ledger, now| {
            let is_other = created.is_some_and(|it| ledger.is_not_created_at(job, it));
            (!is_other).then(|| ledger.cancel_job(job, now))
        });
        let Some(ending) = ending.await? else {
            return Ok(None);
        };
        match self.clear_end(job).await {
            true => Ok(ending),
            false => Err(Down { is_in_doubt: true }),
        }
    }
}
