//! Where jobs and tickets live. [`Store`] is the one interface, whichever store the config names.
//!
//! Each of its operations is a *step*: a closure that calls the rules in `job/`. `step.rs` runs the
//! closure in memory or as a transaction in Redis, and is the only place that has to know which.
//! SQLite is a journal of the memory store.

mod admit;
mod attempt;
mod clock;
mod dispatch;
pub mod history;
mod hooks;
mod incidents;
mod look;
mod memory;
mod receipt;
pub mod redis;
pub mod sqlite;
mod step;
mod survey;
mod tickets;
mod visit;
mod waiters;
mod webhooks;
mod writes;

use std::sync::{Arc, OnceLock, Weak};
use std::task::Waker;
use std::time::Instant;

use parking_lot::Mutex;
use tokio::sync::Semaphore;

pub use admit::AdmitOptions;
pub use attempt::{AttemptWatcher, RunningJob, Slot};
pub use clock::Clock;
pub use hooks::Callee;
pub use receipt::Receipt;
pub use survey::Census;
pub use tickets::StatusWatcher;
pub use visit::{Promise, Visit};

use crate::config::{Config, StoreKind};
use crate::job::{self, Failure, Id, JobNumber, Medium, Phase, Role, ServerSet, Setback, Time};
use crate::message::{Budget, Chain, Reclaim, Request, Response};
use dispatch::UpstreamView;
use memory::MemoryStore;
use redis::RedisStore;
use waiters::Waiters;
use webhooks::DueWebhooks;

type Ledger = job::Ledger<Arc<Request>>;
type Effects = job::Effects<Arc<Request>>;
type Started = job::Started<Arc<Request>>;
pub type Answer = job::Answer<Arc<Request>>;
pub type Status = job::Status<Arc<Request>>;
pub type TicketState = job::TicketState<Arc<Request>>;
pub type Stage = job::Stage<Arc<Request>>;
pub type Report = job::Report<Arc<Request>>;
pub type Outcome = Result<Arc<Response>, Failure>;

/// The store could not be asked, or did not answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Down {
    /// The step may have taken effect all the same.
    pub is_in_doubt: bool,
}

/// Hears of what steps leave to be done. It is never called while the store is locked.
pub trait Observer: Send + Sync {
    /// A job has been given a slot, and its call must be made.
    fn start(self: Arc<Self>, slot: Slot);
    fn ended(&self, report: &Report);
    fn requeued(&self, request: &Request, setback: Setback);
    /// A write's client has left without its answer, and has no id to come back with.
    fn undelivered(&self, entry: &history::Entry);
    /// A write's id has expired, and no client has had its answer.
    fn expired_undelivered(&self, job: JobNumber, chain: &Chain);
}

/// A handle, which is cheap to clone.
#[derive(Clone)]
pub struct Store(Arc<Inner>);

struct Inner {
    /// With Redis, this serves only the requests that Redis cannot take.
    memory: MemoryStore,
    redis: Option<RedisStore>,
    /// Locked while a change to it is applied, so that changes reach each store in order.
    upstreams: Mutex<UpstreamView>,
    clock: Clock,
    waiters: Mutex<Waiters>,
    webhooks: DueWebhooks,
    /// One for each entry that may wait to be added to the history in Redis.
    incident_places: Arc<Semaphore>,
    phase: tokio::sync::watch::Sender<Phase>,
    observer: OnceLock<Weak<dyn Observer>>,
}

impl Store {
    pub fn new(config: &Arc<Config>, budget: &Budget, clock: Clock) -> Store {
        let upstreams = UpstreamView {
            config: config.clone(),
            down: Default::default(),
        };
        let (role, redis) = match &config.storage.store {
            StoreKind::Redis(it) => (Role::StandIn, Some(RedisStore::new(&upstreams, it, budget))),
            StoreKind::Default | StoreKind::Sqlite(_) | StoreKind::Memory => (Role::Sole, None),
        };
        let inner = Arc::new(Inner {
            memory: MemoryStore::new(&upstreams, role),
            redis,
            upstreams: upstreams.into(),
            clock,
            waiters: Mutex::default(),
            webhooks: DueWebhooks::new(),
            incident_places: Semaphore::new(incidents::MOST_WAITING).into(),
            phase: Default::default(),
            observer: OnceLock::new(),
        });
        let store = Store(inner);
        budget.reclaim_from(Arc::downgrade(&store.0) as _);
        store
    }

    /// Must come before any step. Starts the tasks that act on deadlines, and joins Redis if that is
    /// the store.
    pub async fn open(&self, observer: Weak<dyn Observer>) -> Result<(), redis::StoreError> {
        self.0.observer.get_or_init(|| observer);
        tokio::spawn(self.clone().sweep_memory());
        match self.0.redis {
            Some(_) => redis::open(self).await,
            None => Ok(()),
        }
    }

    /// Must come before any request for a route that is new.
    pub fn configure(&self, config: &Arc<Config>, down: ServerSet) {
        let mut upstreams = self.0.upstreams.lock();
        (upstreams.config, upstreams.down) = (config.clone(), down);
        self.configure_memory(&upstreams);
        self.0.redis.as_ref().inspect(|it| it.configure(&upstreams));
        self.wake_queue_watchers();
    }

    pub fn time_of(&self, instant: Instant) -> Time {
        self.0.clock.time_of(instant)
    }

    /// Returns when a step for `id` that found the store down is worth trying again.
    pub async fn recovery_for(&self, id: Id) {
        self.recovery(self.backend_of_id(id)).await;
    }

    pub fn phase(&self) -> Phase {
        *self.0.phase.borrow()
    }

    /// Returns once no more connections are accepted.
    pub async fn closing(&self) {
        let mut phase = self.0.phase.subscribe();
        let _ = phase.wait_for(|it| *it >= Phase::Closing).await;
    }

    pub fn enter(&self, phase: Phase) {
        self.0.phase.send_replace(phase);
        self.in_memory(|state, _| state.ledger.rules().enter(phase));
        self.0.redis.as_ref().inspect(|it| it.tend_soon());
        self.wake_all();
    }

    /// Whether shutdown must wait for some job or client.
    pub fn owes_work(&self) -> bool {
        self.in_memory(|state, now| state.ledger.rules().owes_work(now))
            || self.0.redis.as_ref().is_some_and(RedisStore::owes_work)
    }

    /// Hands back what this process still has, so that no other need wait for its lease.
    pub async fn close(&self) {
        if let Some(redis) = &self.0.redis {
            redis.resign().await;
        }
    }

    /// There is none once the process is exiting.
    fn observer(&self) -> Option<Arc<dyn Observer>> {
        self.0.observer.get()?.upgrade()
    }

    /// Has every waiting task look again.
    fn wake_all(&self) {
        let wakers = self.0.waiters.lock().take_where(|_| true);
        wakers.into_iter().for_each(Waker::wake);
    }
}

impl Reclaim for Inner {
    fn reclaim(self: Arc<Self>, medium: Medium) -> bool {
        Store(self).evict(medium)
    }
}

#[cfg(test)]
#[path = "../../tests/rules/mod.rs"]
mod tests;
