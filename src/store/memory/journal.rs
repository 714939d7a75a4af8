//! The steps between the memory store and the journal's thread, which writes it to disk.

use std::collections::BTreeSet;
use std::future::poll_fn;
use std::sync::Arc;
use std::thread::Thread;

use tokio::sync::oneshot;

use super::State;
use crate::job::{self, Attempt, Clearance, JobNumber, Note, TicketKey, Time, Topic};
use crate::message::{IN_MEMORY_LIMIT, Message, Request, Response};
use crate::store::history::{Archive, Unwritten};
use crate::store::{Ledger, Store, waiters};

pub type Change = job::Change<Arc<Request>>;
pub type Recovered = job::Recovered<Arc<Request>>;

/// A large body to write in pieces, between other commits, before the step that will refer to it.
pub struct Staging {
    pub message: Message,
    /// Dropped when it is on disk, or cannot be.
    _done: oneshot::Sender<()>,
}

/// All that has happened since the last batch.
pub struct Batch {
    pub changes: Vec<Change>,
    pub ended: Vec<Unwritten>,
    pub notes: Vec<(JobNumber, Note)>,
    pub pauses: Option<Pauses>,
    pub now: Time,
}

/// All the routes that are paused, after some change to them.
pub struct Pauses {
    pub routes: BTreeSet<Arc<str>>,
    waiting: Vec<oneshot::Sender<()>>,
}

impl Pauses {
    /// Tells those who made the change that it is on disk.
    pub fn confirm(self) {
        self.waiting.into_iter().for_each(|it| _ = it.send(()));
    }
}

impl State {
    pub(super) fn has_work_for_journal(&mut self) -> bool {
        self.ledger.rules().has_changes()
            || !self.history.is_empty()
            || !self.notes.is_empty()
            || !self.staging.is_empty()
            || self.unwritten_pauses.is_some()
    }
}

impl Store {
    /// Must be the first step. `next_job` is above every number that a job has had.
    pub(in crate::store) fn restore(
        &self,
        (recovered, next_job): (Recovered, JobNumber),
        paused: BTreeSet<Arc<str>>,
        writer: Thread,
        history: Arc<dyn Archive + Send + Sync>,
    ) {
        self.0.memory.journal.get_or_init(|| (writer, history));
        let senders = recovered.jobs.iter().map(|it| it.record.sender);
        let last_ticket = senders
            .chain(recovered.tickets.iter().map(|it| it.0.key))
            .max();
        self.in_memory(|State { ledger, .. }, now| {
            ledger.tables.next_job = next_job;
            ledger.tables.next_ticket = TicketKey(last_ticket.map_or(1, |it| it.0 + 1));
            ledger.tables.queue.paused = paused;
            ledger.rules().restore(recovered, now);
        });
    }

    /// Waits until a job may be sent. False means that it must not be.
    pub(in crate::store) async fn clear_call(&self, attempt: Attempt) -> bool {
        self.clear(attempt.job, |ledger| ledger.call_clearance(attempt))
            .await
    }

    /// Waits until a job's end is on disk. False means that it cannot be just now.
    pub(in crate::store) async fn clear_end(&self, job: JobNumber) -> bool {
        self.clear(job, |ledger| ledger.end_clearance(job)).await
    }

    async fn clear(&self, job: JobNumber, ask: impl Fn(&mut Ledger) -> Clearance) -> bool {
        let (topic, waiter) = (Topic::Job(job), waiters::new_id());
        let look = |state: &mut State, _| {
            let clearance = ask(state.ledger.rules());
            if clearance == Clearance::Wait {
                state.ledger.rules().watch(topic, waiter);
            }
            clearance
        };
        while self.0.memory.has_journal() {
            match self.in_memory(look) {
                Clearance::Wait => {
                    poll_fn(|cx| self.0.waiters.lock().poll(topic, waiter, cx.waker())).await;
                }
                settled => return settled == Clearance::Go,
            }
        }
        true
    }

    /// Tries again to stage a result that was served without its copy. False if none is needed.
    pub(in crate::store) fn restage(&self, job: JobNumber) -> bool {
        self.in_memory(|state, _| {
            let result = state.ledger.jobs.get(&job).and_then(|it| it.response());
            let Some(message) = result.cloned().map(Message::Response) else {
                return false;
            };
            let has_copy = message.copy().get().is_some();
            match has_copy {
                true => state.ledger.rules().touch_job(job),
                false => state.staging.push(Staging {
                    message,
                    _done: oneshot::channel().0,
                }),
            }
            !has_copy
        })
    }

    /// Those of `jobs` whose results' cookies no ticket can be given any more.
    pub(in crate::store) fn with_unneeded_cookies(
        &self,
        jobs: &BTreeSet<JobNumber>,
    ) -> Vec<JobNumber> {
        let jobs = jobs.iter().copied();
        self.in_memory(|state, _| {
            jobs.filter(|it| !state.ledger.rules().needs_cookies(*it))
                .collect()
        })
    }

    /// Returns false if the result is large, should be on disk, and did not fit.
    pub(in crate::store) async fn stage_result(
        &self,
        job: JobNumber,
        response: &Arc<Response>,
    ) -> bool {
        let message = Message::Response(response.clone());
        if !is_large(&message) || !self.in_memory(|state, _| state.ledger.rules().is_stored(job)) {
            return true;
        }
        self.stage(message.clone()).await;
        message.copy().get().is_some()
    }

    /// Returns once a large message is on disk, or has failed to get there.
    pub(in crate::store) async fn stage(&self, message: Message) {
        if !is_large(&message) || message.copy().get().is_some() {
            return;
        }
        let (_done, staged) = oneshot::channel();
        self.in_memory(|state, _| {
            if !state.ledger.rules().is_down() {
                state.staging.push(Staging { message, _done });
            }
        });
        let _ = staged.await;
    }

    /// `written` or `not_written` must follow, unless the batch is empty.
    pub(in crate::store) fn take_batch(&self, staging: &mut impl Extend<Staging>) -> Batch {
        self.in_memory(|state, now| {
            staging.extend(state.staging.drain(..));
            Batch {
                changes: state.ledger.rules().take_changes(),
                ended: state.history.take(),
                notes: std::mem::take(&mut state.notes),
                pauses: state.unwritten_pauses.take().map(|waiting| Pauses {
                    routes: state.ledger.tables.queue.paused.clone(),
                    waiting,
                }),
                now,
            }
        })
    }

    pub(in crate::store) fn written(&self, batch: &Batch) {
        self.in_memory(|state, now| state.ledger.rules().written(&batch.changes, now));
    }

    pub(in crate::store) fn not_written(&self, batch: Batch, may_have_it: bool) {
        let Batch {
            changes,
            ended,
            notes,
            pauses,
            ..
        } = batch;
        let abandoned = self.in_memory(|state, now| {
            state.history.put_back(ended);
            state.notes.splice(..0, notes);
            if pauses.is_some() {
                state.unwritten_pauses.get_or_insert_default();
            }
            state.ledger.rules().not_written(&changes, may_have_it, now);
            std::mem::take(&mut state.staging)
        });
        drop(abandoned);
    }
}

pub fn is_large(message: &Message) -> bool {
    message.body().is_some_and(|it| it.len() > IN_MEMORY_LIMIT)
}
