//! The tasks of this process that wait for a ticket, a job or a queue to change.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::{Poll, Waker};

use crate::job::{Topic, WaiterId};

/// A waiter is listed from the step in which it looked, until its topic is woken. So one that finds
/// itself missing has something new to see.
#[derive(Default)]
pub struct Waiters(BTreeMap<(Topic, WaiterId), Option<Waker>>);

pub fn new_id() -> WaiterId {
    static LAST: AtomicU64 = AtomicU64::new(0);
    WaiterId(LAST.fetch_add(1, Ordering::Relaxed))
}

impl Waiters {
    pub fn watch(&mut self, topic: Topic, waiter: WaiterId) {
        self.0.entry((topic, waiter)).or_default();
    }

    /// Ready if the topic has been woken since the waiter began to watch it.
    pub fn poll(&mut self, topic: Topic, waiter: WaiterId, waker: &Waker) -> Poll<()> {
        match self.0.get_mut(&(topic, waiter)) {
            Some(slot) => *slot = Some(waker.clone()),
            None => return Poll::Ready(()),
        }
        Poll::Pending
    }

    pub fn forget(&mut self, topic: Topic, waiter: WaiterId) {
        self.0.remove(&(topic, waiter));
    }

    /// Removes the waiters of `topics`, for the caller to wake.
    pub fn take(&mut self, topics: &[Topic]) -> Vec<Waker> {
        let mut wakers = Vec::new();
        for &topic in topics {
            let all = (topic, WaiterId(0))..=(topic, WaiterId(u64::MAX));
            wakers.extend(self.0.extract_if(all, |_, _| true).filter_map(|it| it.1));
        }
        wakers
    }

    pub fn take_where(&mut self, is_woken: impl Fn(Topic) -> bool) -> Vec<Waker> {
        let taken = self.0.extract_if(.., |(topic, _), _| is_woken(*topic));
        taken.filter_map(|it| it.1).collect()
    }
}
