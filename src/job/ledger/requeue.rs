//! An attempt that came to nothing, after which its job may go back to its place in the queue.

use std::time::Duration;

use super::records::{Rerun, State};
use super::recovery::MOST_CRASHES;
use super::{Attempt, Ledger, Topic};
use crate::job::{Request, Time};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Setback {
    /// No connection could be made, so nothing was sent.
    Unconnected { has_other_server: bool },
    /// The server broke off, and another one is up.
    ServerLost,
    /// The route's `retry` asks for another attempt after this long.
    Retry(Duration),
}

impl Setback {
    pub const NAMES: [&str; 3] = ["unconnected", "server_lost", "retry"];

    pub fn name(self) -> &'static str {
        let [unconnected, server_lost, retry] = Setback::NAMES;
        match self {
            Setback::Unconnected { .. } => unconnected,
            Setback::ServerLost => server_lost,
            Setback::Retry(_) => retry,
        }
    }
}

impl<R: Request> Ledger<R> {
    /// Frees the attempt's slot and queues its job again. Returns false if the job must end instead.
    pub fn requeue(&mut self, attempt: Attempt, setback: Setback, now: Time) -> bool {
        if !self.is_running(attempt) {
            return false;
        }
        let number = attempt.job;
        let limits = self.limits(number);
        if let Setback::Unconnected { .. } = setback {
            self.tables.refund_start(attempt.id);
        }
        let job = self.job(number);
        let is_repeatable = job.claim.is_repeatable();
        match setback {
            // A client that has been told nothing and has not waited is better served by a quick error.
            Setback::Unconnected { has_other_server }
                if has_other_server || job.has_waited || job.had_id =>
            {
                self.undo_start(number);
            }
            Setback::ServerLost if is_repeatable && job.crashes + 1 < MOST_CRASHES => {
                job.crashes += 1;
                job.rerun = Some(Rerun::new(None, now + limits.queue_timeout));
            }
            Setback::Retry(after) if is_repeatable => {
                job.retries = job.retries.saturating_add(1);
                let due = now + after;
                job.rerun = Some(Rerun::new(Some(due), due + limits.queue_timeout));
            }
            _ => return false,
        }
        let job = self.job(number);
        (job.state, job.attempt, job.progress) = (State::QUEUED, None, None);
        let (request, not_before) = (job.request.clone(), job.not_before());
        self.effects
            .requeued
            .extend(request.map(|it| (it, setback)));
        self.tables.free_slot(attempt.id);
        self.touch_job(number);
        self.effects.woken.push(Topic::Job(number));
        match not_before {
            None => self.take_place(number, now),
            Some(_) => {
                self.dispatch(now);
                self.settle_job(number, now);
            }
        }
        true
    }
}
