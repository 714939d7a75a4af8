//! What has happened so far in one store's run.

use std::collections::HashMap;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Instant;

use parking_lot::Mutex;

use crate::client::Protocol;

/// After this many faults the traffic stops, since more would say nothing new.
const ENOUGH_FAULTS: usize = 50;

pub struct Tally {
    store: &'static str,
    began: Instant,
    /// Visits that went as they should, by kind and then by protocol.
    visits: Mutex<HashMap<&'static str, [usize; 2]>>,
    pub requests: AtomicUsize,
    pub writes: AtomicUsize,
    pub repeated_writes: AtomicUsize,
    pub faults: AtomicUsize,
    /// The longest delay in starting a visit. If it is seconds, longhold may have seen the driver stall.
    pub worst_lag_ms: AtomicUsize,
}

impl Tally {
    pub fn new(store: &'static str) -> Self {
        Self {
            store,
            began: Instant::now(),
            visits: Mutex::default(),
            requests: 0.into(),
            writes: 0.into(),
            repeated_writes: 0.into(),
            faults: 0.into(),
            worst_lag_ms: 0.into(),
        }
    }

    pub fn note_visit(&self, kind: &'static str, protocol: Protocol) {
        self.visits.lock().entry(kind).or_default()[protocol as usize] += 1;
    }

    pub fn visits(&self, kind: &str, protocol: Protocol) -> usize {
        let visits = self.visits.lock();
        visits.get(kind).map_or(0, |it| it[protocol as usize])
    }

    pub fn note_write(&self, target: &str, nth: u8) {
        self.writes.fetch_add(1, Relaxed);
        if nth > 1 {
            self.repeated_writes.fetch_add(1, Relaxed);
            self.say(format!("FAULT: the write {target} was sent {nth} times"));
        }
    }

    pub fn fault(&self, what: String) {
        if self.faults.fetch_add(1, Relaxed) < ENOUGH_FAULTS {
            self.say(format!("FAULT: {what}"));
        }
    }

    pub fn has_seen_enough(&self) -> bool {
        self.faults.load(Relaxed) + self.repeated_writes.load(Relaxed) >= ENOUGH_FAULTS
    }

    pub fn say(&self, what: String) {
        eprintln!("{} at {:.1?}: {what}", self.store, self.began.elapsed());
    }
}
