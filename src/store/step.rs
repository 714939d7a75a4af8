//! Runs a step in whichever store has its records.
//!
//! Redis may run a step's closure several times, and keeps only the last run. So the closure must
//! change nothing but the ledger that it is given.

use std::pin::Pin;
use std::task::{Context, Poll, Waker};
use std::time::Instant;

use tokio::sync::oneshot;

use super::redis::{Partition, RedisStore};
use super::{Down, Effects, Ledger, Slot, Store};
use crate::config::{PartitionId, Route};
use crate::job::{Id, JobNumber, Time};

/// Which store has a ticket or a job.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Backend {
    Memory,
    Redis(PartitionId),
}

/// What becomes of a step that finds the store down.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum IfDown {
    Fail,
    /// The same, and a store that is full counts as down.
    FailIfFull,
    /// The step is made once the store is back.
    Wait,
}

/// A step's result. The step is made whether or not this is awaited, and at once if it is in memory.
pub enum Step<T> {
    Made(Option<T>),
    Sent(oneshot::Receiver<Result<T, Down>>),
}

impl Store {
    fn backend(&self, partition: impl FnOnce(&RedisStore) -> PartitionId) -> Backend {
        (self.0.redis.as_ref()).map_or(Backend::Memory, |it| Backend::Redis(partition(it)))
    }

    pub(super) fn backend_of_id(&self, id: Id) -> Backend {
        self.backend(|it| it.partition_of_id(id))
    }

    pub(super) fn backend_of_job(&self, job: JobNumber) -> Backend {
        self.backend(|it| it.partition_of_job(job))
    }

    /// Where the route's new jobs go.
    pub(super) fn backend_of_route(&self, route: &Route) -> Backend {
        self.backend(|_| route.partition)
    }

    /// Every place in which a job can be looked up.
    pub(super) fn backends(&self) -> Vec<Backend> {
        match &self.0.redis {
            Some(redis) => {
                Vec::from_iter(redis.partitions().iter().map(|it| Backend::Redis(it.id)))
            }
            None => vec![Backend::Memory],
        }
    }

    pub(super) fn redis(&self) -> &RedisStore {
        (self.0.redis.as_ref()).expect("only a store on Redis has partitions")
    }

    pub(super) fn partition(&self, id: PartitionId) -> &Partition {
        self.redis().partition(id)
    }

    pub(super) fn redis_for(&self, backend: Backend) -> Option<&Partition> {
        match backend {
            Backend::Memory => None,
            Backend::Redis(id) => Some(self.partition(id)),
        }
    }

    /// Makes a new id lead to `backend`.
    pub(super) fn id_in(&self, backend: Backend, id: Id) -> Id {
        self.redis_for(backend).map_or(id, |it| it.own_id(id))
    }

    /// Returns when a step that found `backend` down is worth trying again.
    pub(super) async fn recovery(&self, backend: Backend) {
        match self.redis_for(backend) {
            Some(redis) => redis.recovery().await,
            // Only a journal can be down, and no step fails for that.
            None => std::future::pending().await,
        }
    }

    pub(super) fn step<T: Send + 'static>(
        &self,
        backend: Backend,
        rule: impl Fn(&mut Ledger, Time) -> T + Send + 'static,
    ) -> Step<T> {
        self.step_then(backend, IfDown::Fail, rule, |_, result| result)
    }

    /// For a step that nobody waits for, and that must not be lost in an outage.
    pub(super) fn post(&self, backend: Backend, rule: impl Fn(&mut Ledger, Time) + Send + 'static) {
        drop(self.step_then(backend, IfDown::Wait, rule, |_, ()| ()));
    }

    /// `then` runs once the step has been made, before any task hears of it, and must take no step.
    /// It can wrap the result in a guard, which cleans up if nobody is waiting any more.
    pub(super) fn step_then<T: Send + 'static, U: Send + 'static>(
        &self,
        backend: Backend,
        if_down: IfDown,
        rule: impl Fn(&mut Ledger, Time) -> T + Send + 'static,
        then: impl FnOnce(&Store, T) -> U + Send + 'static,
    ) -> Step<U> {
        match self.redis_for(backend) {
            Some(redis) => Step::Sent(redis.submit(if_down, move |it, now| rule(it, now), then)),
            None => {
                Step::Made(Some(self.in_memory(|state, now| {
                    then(self, rule(state.ledger.rules(), now))
                })))
            }
        }
    }

    pub fn now(&self) -> Time {
        self.time_of(Instant::now())
    }

    /// Must be called in the order of the steps, so that no waiter misses a change.
    pub(super) fn update_waiters(&self, effects: &Effects) -> Vec<Waker> {
        if effects.woken.is_empty() && effects.watching.is_empty() {
            return Vec::new();
        }
        let mut waiters = self.0.waiters.lock();
        let wakers = waiters.take(&effects.woken);
        for (topic, waiter) in &effects.watching {
            waiters.watch(*topic, *waiter);
        }
        wakers
    }

    /// Does the rest of what a step has left to do. No lock may be held.
    pub(super) fn act_on(&self, backend: Backend, effects: Effects, wakers: Vec<Waker>) {
        wakers.into_iter().for_each(Waker::wake);
        self.note_incidents(backend, &effects);
        (effects.webhooks_due.into_iter()).for_each(|it| self.0.webhooks.push(it));
        if effects.started.is_empty() && effects.ended.is_empty() && effects.requeued.is_empty() {
            return;
        }
        // There is no observer once the process is exiting, and nothing may be sent then.
        if let Some(observer) = self.observer() {
            let news = effects.ended.iter().filter(|it| !it.is_repeated);
            news.for_each(|it| observer.ended(it));
            (effects.requeued.iter()).for_each(|(request, why)| observer.requeued(request, *why));
            for started in effects.started {
                observer.clone().start(Slot::new(self, backend, started));
            }
        }
    }
}

impl<T> Unpin for Step<T> {}

impl<T> Future for Step<T> {
    type Output = Result<T, Down>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        match self.get_mut() {
            Step::Made(result) => Poll::Ready(Ok(result.take().expect("a step is awaited once"))),
            Step::Sent(reply) => {
                let lost = Err(Down { is_in_doubt: true });
                Pin::new(reply).poll(cx).map(|it| it.unwrap_or(lost))
            }
        }
    }
}
