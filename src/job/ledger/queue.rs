//! A job's way from the queue to its call. Which job is next is up to the store's tables.

use super::records::{Job, State};
use super::{Attempt, Interruption, Ledger, Started, Topic};
use crate::job::{AttemptId, Claim, Doubt, JobNumber, Request, Time};

impl<R: Request> Ledger<R> {
    /// Queues a dormant job. It is promised work, so `max_queue` does not apply.
    pub(super) fn activate(&mut self, number: JobNumber, now: Time) {
        let job = self.job(number);
        job.created = now;
        let sender = job.sender;
        if job.claim.needs_store() {
            self.store(number);
        }
        self.touch_job(number);
        self.enqueue(number, now);
        self.settle_ticket(sender);
    }

    pub(super) fn enqueue(&mut self, number: JobNumber, now: Time) {
        self.job(number).has_waited = true;
        self.take_place(number, now);
    }

    /// Puts a job where its arrival places it in the queue. It starts at once if there is room.
    pub(super) fn take_place(&mut self, number: JobNumber, now: Time) {
        let (limits, job) = (self.limits(number), self.job(number));
        if !job.is_queued() {
            job.state = State::QUEUED;
        }
        if let Some(rerun) = &mut job.rerun {
            rerun.not_before = None;
        }
        let tenant = job.request.as_ref().and_then(R::tenant).map(|it| it.id);
        let arrival = job.sender;
        self.tables.enqueue(&limits, arrival, number, tenant);
        self.dispatch(now);
        self.settle_job(number, now);
    }

    pub(super) fn dequeue(&mut self, number: JobNumber) {
        let (limits, arrival) = (self.limits(number), self.job(number).sender);
        self.tables.dequeue(&limits, arrival, number);
        self.effects.woken.push(Topic::Queue(limits.upstream));
    }

    /// Starts every job that there is room for.
    pub fn dispatch(&mut self, now: Time) {
        while let Some((attempt, number)) = self.tables.next_attempt(now) {
            self.start(attempt, number, now);
        }
    }

    /// Starts a job that has been taken out of its queue and given a slot, or else frees the slot.
    pub fn start(&mut self, attempt: AttemptId, number: JobNumber, now: Time) {
        if !self.tables.has_slot(attempt) || !self.has_job(number) {
            return self.free_unused_slot(attempt);
        }
        if !self.job(number).is_queued() {
            // If it is running by this attempt, this step was made before, and its call never began.
            self.tables.refund_start(attempt);
            return self.take_back(attempt, number, Interruption::Unsent, now);
        }
        let upstream = self.limits(number).upstream;
        self.effects.woken.push(Topic::Queue(upstream));
        if let Some(reason) = self.reason_not_to_send(number, now) {
            self.free_unused_slot(attempt);
            return self.end(number, Err(reason.into()), None, now);
        }
        // The slot is from before the store may have lost data. Another node may have had one since, and
        // have yet to report that it sent the job.
        if self.job(number).claim.runs_once() && self.tables.doubt(number) == Doubt::Unresolved {
            self.free_unused_slot(attempt);
            return self.enqueue(number, now);
        }
        if self.is_held_back(number) {
            return self.free_unused_slot(attempt);
        }
        let started = self.begin_attempt(number, attempt, now);
        self.note_write(&started.request.claim());
        self.effects.started.push(started);
        self.effects.woken.push(Topic::Job(number));
        self.touch_job(number);
        self.settle_job(number, now);
    }

    fn free_unused_slot(&mut self, attempt: AttemptId) {
        self.tables.refund_start(attempt);
        self.tables.free_slot(attempt);
    }

    pub(super) fn begin_attempt(
        &mut self,
        number: JobNumber,
        id: AttemptId,
        now: Time,
    ) -> Started<R> {
        let job = self.job(number);
        job.state = State::Running { is_offered: false };
        (job.attempt, job.started) = (Some(id), Some(now));
        let request = job.request.clone().expect("the job has not ended");
        Started {
            attempt: Attempt {
                id,
                job: number,
                sender: job.sender,
            },
            retries: job.retries,
            server: self.tables.server_of(id),
            tokens: self.tokens(number, &request),
            request,
        }
    }

    /// A write counts until its call is over, which for a stream is after its job's end.
    pub fn free_slot(&mut self, attempt: AttemptId, claim: &Claim, now: Time) {
        self.note_write(claim);
        self.tables.free_slot(attempt);
        self.dispatch(now);
    }

    /// Whether the job is running, and by this attempt.
    pub(super) fn is_running(&mut self, attempt: Attempt) -> bool {
        let is_its = |job: &Job<R>| job.attempt == Some(attempt.id) && job.is_running();
        self.has_job(attempt.job) && is_its(self.job(attempt.job))
    }

    /// Whether the job still wants this attempt's result.
    pub(super) fn is_latest(&mut self, attempt: Attempt) -> bool {
        self.has_job(attempt.job) && self.job(attempt.job).attempt == Some(attempt.id)
    }
}
