//! Requests that must not join for a while, because their last response could not be shared; and
//! clients that were sent back to the original URL, and have not come for their response.

use crate::job::{Fingerprint, NO_JOIN, Time};

/// Losing a mark only makes some clients wait longer, so a cache may hold them.
pub struct Marks(moka::sync::Cache<Fingerprint, Time>);

impl Marks {
    const ENTRY_BYTES: u64 = 384;

    pub fn within(bytes: u64) -> Marks {
        let cache = moka::sync::Cache::builder()
            .max_capacity(bytes / Self::ENTRY_BYTES)
            .eviction_policy(moka::policy::EvictionPolicy::lru())
            .time_to_live(NO_JOIN);
        Marks(cache.build())
    }

    pub fn get(&self, key: Fingerprint) -> Option<Time> {
        self.0.get(&key)
    }

    pub fn set(&self, key: Fingerprint, until: Option<Time>) {
        match until {
            Some(until) => self.0.insert(key, until),
            None => self.0.invalidate(&key),
        }
    }
}
