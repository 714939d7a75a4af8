//! Giving up a ticket, as its client may, or a whole job, as an operator may.

use super::{Ledger, Topic};
use crate::job::{FailureKind, Id, JobNumber, Join, Request, TicketKey, Time, Work};

impl<R: Request> Ledger<R> {
    /// `None` for an unknown id, and false if its job had ended.
    pub fn cancel(&mut self, id: Id, now: Time) -> Option<bool> {
        let key = self.by_id(id, now)?;
        Some(self.cancel_ticket(key, now))
    }

    /// Ends a job for all its tickets, and says how. `None` if it is not under way.
    pub fn cancel_job(&mut self, number: JobNumber, now: Time) -> Option<FailureKind> {
        if !self.has_job(number) || self.job(number).ending().is_some() {
            return None;
        }
        let job = self.job(number);
        let kind = match job.started {
            None => FailureKind::Cancelled,
            Some(_) => FailureKind::Abandoned,
        };
        if let Some(attempt) = job.attempt.filter(|_| job.is_running()) {
            self.tables.abort(attempt);
            self.effects.woken.push(Topic::Attempt(attempt));
        }
        self.end(number, Err(kind.into()), None, now);
        Some(kind)
    }

    /// Whether the job with this number arrived at another time, as one may after a restart.
    pub fn is_not_created_at(&mut self, number: JobNumber, created: Time) -> bool {
        self.has_job(number) && !self.job(number).created.is_same_millisecond(created)
    }

    pub(super) fn cancel_ticket(&mut self, key: TicketKey, now: Time) -> bool {
        let number = self.ticket(key).job;
        let job = self.job(number);
        if job.tickets.len() == 1 || job.ending().is_some() {
            return self.cancel_job(number, now).is_some();
        }
        // The job goes on for its other tickets, so a new one holds this ticket's end.
        let own = self.split_off(key, now);
        // History lists it only to show how a webhook went.
        let is_listed = self.ticket(key).webhook().is_some();
        let job = self.job(own);
        (job.had_id, job.claim.work) = (is_listed, Work::Call);
        if let Join::Keyed { .. } = job.claim.join {
            job.claim.join = Join::Never;
        }
        self.end(own, Err(FailureKind::Abandoned.into()), None, now);
        true
    }
}
