//! Things ordered by the moment they fall due.

use std::collections::BTreeSet;
use std::hash::Hash;

use foldhash::HashMap;

use crate::job::{Item, Time};

#[derive(Default)]
pub struct Schedule(BTreeSet<(Time, Item)>);

impl Schedule {
    pub fn reschedule(&mut self, item: Item, old: Option<Time>, new: Option<Time>) {
        if old != new {
            old.map(|due| self.0.remove(&(due, item)));
            self.0.extend(new.map(|due| (due, item)));
        }
    }

    pub fn next(&self) -> Option<Time> {
        self.0.first().map(|(due, _)| *due)
    }

    pub fn first_due(&self, now: Time) -> Option<Item> {
        let (due, item) = self.0.first()?;
        (*due <= now).then_some(*item)
    }
}

/// Gives back the room that a burst left in `table`.
pub fn shrink<K: Eq + Hash, V>(table: &mut HashMap<K, V>) {
    let wanted = table.len().max(256) * 2;
    if table.capacity() > wanted * 4 {
        table.shrink_to(wanted);
    }
}
