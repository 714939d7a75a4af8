//! Looking at a ticket without waiting for its result.

use std::sync::Arc;
use std::time::Duration;

use super::records::{Pickup, State};
use super::{Ledger, Topic};
use crate::job::{
    Deliverable, Failure, Id, JobNumber, Pace, QueueReason, RETURN_GRACE, Request, RouteId,
    TicketKey, Time, UpstreamId,
};

/// Only ever reported, never invented.
#[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Progress {
    pub done: f64,
    pub total: Option<f64>,
    pub message: Option<Box<str>>,
}

pub struct Status<R: Request> {
    pub chain: R::Chain,
    pub job: JobNumber,
    pub upstream: UpstreamId,
    pub stage: Stage<R>,
    /// Set while it is queued.
    pub queue_reason: Option<QueueReason>,
    pub progress: Option<Arc<Progress>>,
    /// A queued job gets its estimate from [`Ledger::time_in_queue`], in a step of its own, since on a
    /// shared store a step that reads many jobs cannot count on them all to stand still.
    pub eta: Option<Duration>,
    /// The jobs that have the slots which this one waits for.
    pub blocking: Vec<JobNumber>,
    pub has_effects: bool,
    /// Some client has had the outcome.
    pub is_delivered: bool,
    pub created: Time,
    pub started: Option<Time>,
}

pub enum Stage<R: Request> {
    /// With the number of jobs ahead.
    Queued(usize),
    Running,
    AwaitingCallback,
    Ended(Result<Deliverable<R::Response>, Failure>, Time),
}

impl<R: Request> Ledger<R> {
    pub fn status(&mut self, id: Id, now: Time) -> Option<Status<R>> {
        let key = self.by_id(id, now)?;
        let ticket = self.ticket(key);
        let number = ticket.job;
        // Whoever asks means to collect. Noting that at every poll would make each one a write.
        if ticket
            .sent_away
            .is_none_or(|at| now.since(at) > RETURN_GRACE / 5)
        {
            ticket.sent_away = Some(now);
        }
        if let State::Dormant = self.job(number).state {
            self.activate(number, now);
        }
        if self.job(number).ending().is_some() {
            self.set_pickup(key, Pickup::Done);
        }
        self.status_of(key, now)
    }

    pub(super) fn status_of(&mut self, key: TicketKey, now: Time) -> Option<Status<R>> {
        let ticket = self.ticket(key);
        let ((_, chain), number) = (ticket.promise.clone()?, ticket.job);
        let outcome = self.outcome_for(key);
        // A status can hold the whole result, so the next read must not pick that up.
        if let Some(ending) = self.job(number).ending_mut() {
            ending.collected = true;
        }
        let (job, limits) = (&self.jobs[&number], self.limits(number));
        let stage = match (&job.state, outcome) {
            (State::Ended(ending), Some(outcome)) => Stage::Ended(outcome, ending.at),
            (State::Awaiting, _) => Stage::AwaitingCallback,
            (State::Running { .. }, _) => Stage::Running,
            (State::Ended(_), None) if job.started.is_some() => Stage::Running,
            _ if job.not_before().is_some() => Stage::Queued(0),
            _ => Stage::Queued(self.tables.ahead_of(&limits, job.sender, number)),
        };
        let queue_reason = matches!(stage, Stage::Queued(_)).then(|| match job.not_before() {
            Some(_) => QueueReason::Retry,
            None => self.tables.queue_reason(&limits),
        });
        let blocking = match queue_reason {
            Some(QueueReason::Concurrency) => self.tables.blocking(&limits),
            _ => Vec::new(),
        };
        let eta = match (&stage, job.started) {
            (Stage::Queued(_) | Stage::Ended(..), _) | (_, None) => None,
            (_, Some(started)) => Pace(self.tables.durations(limits.route))
                .for_started(now.since(started), job.progress.as_deref()),
        };
        Some(Status {
            chain,
            job: number,
            upstream: limits.upstream,
            stage,
            queue_reason,
            eta,
            blocking,
            progress: job.progress.clone(),
            has_effects: job.claim.has_effects(),
            is_delivered: job.ending().is_some_and(|it| it.is_delivered),
            created: job.created,
            started: job.started,
        })
    }

    /// How long until a queued job of `route` ends. This changes nothing.
    pub fn time_in_queue(
        &mut self,
        route: RouteId,
        ahead: usize,
        blocking: &[JobNumber],
        now: Time,
    ) -> Option<Duration> {
        // Only a call's own progress counts. It may be far slower than its route's others, and a job that
        // has ended keeps its slot for as long as its response streams.
        let free_in = |number: &JobNumber| {
            let job = self
                .has_job(*number)
                .then(|| &self.jobs[number])
                .filter(|it| it.is_running())?;
            job.progress.as_ref()?.time_left(now.since(job.started?))
        };
        let free_in = blocking.iter().filter_map(free_in).collect();
        Pace(self.tables.durations(route)).for_queued(ahead, free_in)
    }

    pub fn report_progress(&mut self, number: JobNumber, progress: Arc<Progress>) {
        if self.has_job(number) && self.job(number).ending().is_none() {
            self.job(number).progress = Some(progress);
            self.effects.woken.push(Topic::Job(number));
        }
    }
}
