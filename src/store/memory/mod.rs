//! The store that keeps every record in this process, behind one lock.

mod journal;
mod marks;
mod queue;
mod schedule;
mod survey;
mod tables;
mod waiting;
mod writes;

use std::sync::{Arc, OnceLock};
use std::thread::Thread;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};

pub use journal::{Batch, Pauses, Recovered, Staging, is_large};
pub use marks::Marks;
pub use tables::MemoryTables;

use super::history::{Archive, History};
use super::step::Backend;
use super::{Store, UpstreamView};
use crate::job::{Item, JobNumber, Ledger, Medium, Note, Role, RouteLimits, Time};
use crate::message::Request;

/// Deadlines that one step acts on, so that a burst of them does not keep other steps waiting.
const SWEPT_AT_ONCE: usize = 256;
/// How often old history is forgotten.
const LONGEST_SLEEP: Duration = Duration::from_secs(1);

pub struct MemoryStore {
    state: Mutex<State>,
    deadline_moved: Notify,
    /// The journal's thread, and the history that it has written.
    journal: OnceLock<(Thread, Arc<dyn Archive + Send + Sync>)>,
    /// Searches take turns, which leaves the other blocking threads to temporary files.
    search_turn: Arc<tokio::sync::Mutex<()>>,
}

pub struct State {
    pub ledger: Ledger<Arc<Request>, MemoryTables>,
    /// With a journal, only what is still to be written.
    pub(super) history: History,
    /// With a journal, the changes to entries that it has already taken.
    notes: Vec<(JobNumber, Note)>,
    staging: Vec<Staging>,
    /// Set while the journal lacks the latest pause or resume, with those who wait for it.
    pub unwritten_pauses: Option<Vec<oneshot::Sender<()>>>,
    next_sweep: Time,
}

impl MemoryStore {
    pub fn has_journal(&self) -> bool {
        self.journal.get().is_some()
    }

    pub fn new(upstreams: &UpstreamView, role: Role) -> MemoryStore {
        let config = &upstreams.config;
        let mut tables = MemoryTables::new(Marks::within(config.limits.memory_for_marks()));
        configure(&mut tables, upstreams);
        MemoryStore {
            state: Mutex::new(State {
                ledger: Ledger::new(tables, role),
                history: History::new(config.storage.history),
                notes: Vec::new(),
                staging: Vec::new(),
                unwritten_pauses: None,
                next_sweep: Time(0),
            }),
            deadline_moved: Notify::new(),
            journal: OnceLock::new(),
            search_turn: Arc::default(),
        }
    }
}

impl Store {
    /// Makes one step under the lock, and acts on its effects once the lock is free.
    pub(super) fn in_memory<T>(&self, step: impl FnOnce(&mut State, Time) -> T) -> T {
        let memory = &self.0.memory;
        let mut state = memory.state.lock();
        let result = step(&mut state, self.now());
        let effects = state.ledger.take_effects().map(|mut effects| {
            // A stand-in for Redis keeps no history.
            if self.0.redis.is_none() {
                (effects.ended.iter()).for_each(|it| state.history.note_end(it));
            }
            for (job, note) in effects.notes.drain(..) {
                if !state.history.apply(job, &note) && memory.has_journal() {
                    state.notes.push((job, note));
                }
            }
            (self.update_waiters(&effects), effects)
        });
        let journal = memory
            .journal
            .get()
            .filter(|_| state.has_work_for_journal());
        let earlier = (state.ledger.tables.next_due()).filter(|it| *it < state.next_sweep);
        state.next_sweep = earlier.unwrap_or(state.next_sweep);
        drop(state);

        journal.inspect(|(thread, _)| thread.unpark());
        earlier.inspect(|_| memory.deadline_moved.notify_one());
        if let Some((wakers, effects)) = effects {
            self.act_on(Backend::Memory, effects, wakers);
        }
        result
    }

    /// A lower cap stops no call that is running, and a higher one starts jobs at once.
    pub(super) fn configure_memory(&self, upstreams: &UpstreamView) {
        self.in_memory(|State { ledger, .. }, now| {
            configure(&mut ledger.tables, upstreams);
            for number in Vec::from_iter(ledger.jobs.keys().copied()) {
                ledger.rules().expire(Item::Job(number), now);
            }
            ledger.rules().dispatch(now);
        });
    }

    /// Starts the jobs that a server's return allows.
    pub(super) fn update_health_in_memory(&self, upstreams: &UpstreamView) {
        self.in_memory(|State { ledger, .. }, now| {
            configure(&mut ledger.tables, upstreams);
            ledger.rules().dispatch(now);
        });
    }

    /// Gives up the one thing in `medium` that has been spare the longest, if there is any.
    pub(super) fn evict(&self, medium: Medium) -> bool {
        self.in_memory(|State { ledger, .. }, now| {
            let spare = ledger.tables.first_spare(medium, now);
            spare.inspect(|it| ledger.rules().evict(*it, now)).is_some()
        })
    }

    pub(super) async fn sweep_memory(self) {
        loop {
            let moved = self.0.memory.deadline_moved.notified();
            let _ = tokio::time::timeout(self.sweep_memory_once(), moved).await;
            tokio::task::yield_now().await;
        }
    }

    /// Starts the jobs that waited for a rate, acts on some of the deadlines that have passed, and says how
    /// soon to do so again.
    pub(super) fn sweep_memory_once(&self) -> Duration {
        self.in_memory(|state, now| {
            let ledger = &mut state.ledger;
            ledger.rules().dispatch(now);
            for _ in 0..SWEPT_AT_ONCE {
                match ledger.tables.deadlines.first_due(now) {
                    Some(item) => ledger.rules().expire(item, now),
                    None => break,
                }
            }
            schedule::shrink(&mut ledger.jobs);
            schedule::shrink(&mut ledger.tickets);
            ledger.tables.shrink();
            state.history.forget_old(now);
            let latest = now + LONGEST_SLEEP;
            state.next_sweep = (ledger.tables.next_due()).map_or(latest, |it| it.min(latest));
            state.next_sweep.since(now)
        })
    }
}

fn configure(tables: &mut MemoryTables, upstreams: &UpstreamView) {
    let config = &upstreams.config;
    // A stand-in for Redis hears nothing of other nodes' writes, so it must cache nothing.
    let may_cache = !config.storage.is_shared();
    tables.configure(config.all_routes().map(|route| RouteLimits {
        cache_ttl: route.limits.cache_ttl * may_cache.into(),
        ..*route.limits
    }));
    for (route, rules) in upstreams.dispatch_rules() {
        tables.queue.set_rules(route, rules);
    }
}
