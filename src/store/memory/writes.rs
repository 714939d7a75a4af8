//! Read your writes: which jobs are too old for a later request to join.
//!
//! A write stamps its scopes rather than visiting each job in them, so it costs the same however
//! many there are. A scope is tracked only while some read is in it.

use std::collections::hash_map::Entry;

use foldhash::HashMap;

use super::schedule::shrink;
use crate::job::{JobNumber, Scope};

#[derive(Default)]
pub struct Writes(HashMap<Scope, Stamp>);

struct Stamp {
    reads: u32,
    first_open: JobNumber,
}

impl Writes {
    pub fn track(&mut self, scopes: [Scope; 2]) {
        for scope in scopes {
            let unwritten = Stamp {
                reads: 0,
                first_open: JobNumber(0),
            };
            self.0.entry(scope).or_insert(unwritten).reads += 1;
        }
    }

    pub fn untrack(&mut self, scopes: [Scope; 2]) {
        for scope in scopes {
            if let Entry::Occupied(mut stamp) = self.0.entry(scope) {
                stamp.get_mut().reads -= 1;
                if stamp.get().reads == 0 {
                    stamp.remove();
                }
            }
        }
    }

    /// Closes every job in `scopes` with a number below `next`.
    pub fn close(&mut self, scopes: [Scope; 2], next: JobNumber) {
        for scope in scopes {
            if let Some(stamp) = self.0.get_mut(&scope) {
                stamp.first_open = next;
            }
        }
    }

    pub fn is_open(&self, job: JobNumber, scopes: [Scope; 2]) -> bool {
        let open = |scope| self.0.get(scope).is_none_or(|it| job >= it.first_open);
        scopes.iter().all(open)
    }

    pub fn shrink(&mut self) {
        shrink(&mut self.0);
    }

    #[cfg(test)]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}
