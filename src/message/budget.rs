//! Counts memory and disk against their limits.
//!
//! New work is refused a little before a limit is reached, which leaves the rest to the results
//! that were already promised.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock, Weak};

use crate::job::Medium;

/// A handle: every clone counts against the same limits.
#[derive(Clone)]
pub struct Budget(Arc<Meters>);

struct Meters {
    memory: Meter,
    disk: Meter,
    /// Bodies that went to disk only because memory was full. They still count against new work.
    displaced: Arc<AtomicU64>,
    reclaim: OnceLock<Weak<dyn Reclaim>>,
}

/// Frees something that may be lost, or returns false if there is nothing.
pub trait Reclaim: Send + Sync {
    fn reclaim(self: Arc<Self>, medium: Medium) -> bool;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Priority {
    NewWork,
    /// A result's body, which could go to disk instead.
    Movable,
    Promised,
}

struct Meter {
    used: Arc<AtomicU64>,
    limit: AtomicU64,
}

/// Bytes counted as used until this is dropped.
pub struct Charge {
    counter: Arc<AtomicU64>,
    bytes: u64,
}

impl Budget {
    pub fn new(memory: u64, disk: u64) -> Budget {
        let meter = |limit| Meter {
            used: Arc::default(),
            limit: AtomicU64::new(limit),
        };
        Budget(Arc::new(Meters {
            memory: meter(memory),
            disk: meter(disk),
            displaced: Arc::default(),
            reclaim: OnceLock::new(),
        }))
    }

    /// What is already counted stays, even past a lower limit.
    pub fn set_limits(&self, memory: u64, disk: u64) {
        self.0.memory.limit.store(memory, Relaxed);
        self.0.disk.limit.store(disk, Relaxed);
    }

    pub fn used(&self, medium: Medium) -> u64 {
        self.meter(medium).used.load(Relaxed)
    }

    pub fn reclaim_from(&self, source: Weak<dyn Reclaim>) {
        self.0.reclaim.get_or_init(|| source);
    }

    /// Evicts what it must to make room, so it must not be called during a store's step.
    pub fn charge(&self, medium: Medium, priority: Priority, bytes: u64) -> Option<Charge> {
        let meter = self.meter(medium);
        let fits = |used: u64| {
            let wanted = used.checked_add(bytes)?;
            (wanted <= self.ceiling(medium, priority)).then_some(wanted)
        };
        while meter.used.fetch_update(Relaxed, Relaxed, fits).is_err() {
            // Emptying the store would not help a charge that is larger than the limit.
            if bytes > meter.limit.load(Relaxed)
                || !self.0.reclaim.get()?.upgrade()?.reclaim(medium)
            {
                return None;
            }
        }
        Some(Charge {
            counter: meter.used.clone(),
            bytes,
        })
    }

    /// Memory for a new request, unless either limit has been reached.
    pub fn admit(&self, bytes: u64) -> Option<Charge> {
        if self.0.disk.used.load(Relaxed) > 0 {
            self.charge(Medium::Disk, Priority::NewWork, 0)?;
        }
        self.charge(Medium::Memory, Priority::NewWork, bytes)
    }

    /// For what an earlier process promised, perhaps under higher limits.
    pub fn overdraw(&self, medium: Medium, bytes: u64) -> Charge {
        Charge::force(&self.meter(medium).used, bytes)
    }

    pub(super) fn displace(&self, bytes: u64) -> Charge {
        Charge::force(&self.0.displaced, bytes)
    }

    fn meter(&self, medium: Medium) -> &Meter {
        match medium {
            Medium::Memory => &self.0.memory,
            Medium::Disk => &self.0.disk,
        }
    }

    fn ceiling(&self, medium: Medium, priority: Priority) -> u64 {
        let limit = self.meter(medium).limit.load(Relaxed);
        match (priority, medium) {
            (Priority::NewWork, Medium::Memory) => {
                (limit - limit / 8).saturating_sub(self.0.displaced.load(Relaxed))
            }
            (Priority::NewWork, Medium::Disk) => limit - limit / 8,
            (Priority::Movable, Medium::Memory) => limit - limit / 16,
            (Priority::Movable | Priority::Promised, _) => limit,
        }
    }
}

impl Charge {
    fn force(counter: &Arc<AtomicU64>, bytes: u64) -> Charge {
        counter.fetch_add(bytes, Relaxed);
        let counter = counter.clone();
        Charge { counter, bytes }
    }

    /// Moves `bytes` of this charge to a new one.
    pub fn split_off(&mut self, bytes: u64) -> Charge {
        let bytes = bytes.min(self.bytes);
        self.bytes -= bytes;
        Charge {
            counter: self.counter.clone(),
            bytes,
        }
    }

    /// Adds this to `total`, which must count the same thing.
    pub(super) fn add_to(mut self, total: &mut Option<Charge>) {
        match total {
            Some(total) => total.bytes += std::mem::take(&mut self.bytes),
            None => *total = Some(self),
        }
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        if self.bytes > 0 {
            self.counter.fetch_sub(self.bytes, Relaxed);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn room_is_left_for_promised_results_once_new_work_is_refused() {
        let budget = Budget::new(1600, 0);
        let admitted = budget.admit(1400);
        assert!(admitted.is_some() && budget.admit(1).is_none());
        let charge = |priority, bytes| budget.charge(Medium::Memory, priority, bytes);
        assert!(charge(Priority::Movable, 100).is_some());
        assert!(charge(Priority::Movable, 101).is_none());
        assert!(charge(Priority::Promised, 200).is_some());
        assert!(charge(Priority::Promised, 201).is_none());
        drop(admitted);
        assert!(budget.admit(1400).is_some());
    }

    #[test]
    fn a_full_disk_and_displaced_bodies_both_refuse_new_work() {
        let budget = Budget::new(1600, 800);
        let on_disk = budget.charge(Medium::Disk, Priority::Promised, 701);
        assert!(on_disk.is_some() && budget.admit(1).is_none());
        drop(on_disk);
        let _displaced = budget.displace(1000);
        assert!(budget.admit(400).is_some() && budget.admit(401).is_none());
    }
}
