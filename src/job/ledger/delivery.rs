//! Whether a job's outcome has reached a client, and what history and the log hear of that.
//!
//! A job's request is erased when the job ends. So a write's ticket that has no id, and therefore no chain
//! to describe it, keeps its request until its client has come for the outcome or has left.

use super::{Ledger, Report};
use crate::job::{
    Failure, Id, Incident, JobNumber, JobState, Note, Request, Response, TicketKey, Time,
};

/// A write whose outcome no client has had.
pub enum Undelivered<R: Request> {
    /// Its client has left, and has no id to come back with.
    Left(Report<R>),
    /// Its client's id has expired.
    Expired(JobNumber, R::Chain),
}

impl<R> Report<R> {
    /// Why history lists the job from its end, if it is not notable.
    pub fn incident(&self) -> Option<Incident> {
        (!self.is_notable && is_failure(self.outcome.as_ref().copied()))
            .then_some(Incident::Failure)
    }
}

/// Whether an outcome is a failure of longhold's or a 5xx of the upstream's. A cancel is neither.
fn is_failure(outcome: Result<u16, &Failure>) -> bool {
    outcome.map_or_else(|it| !it.kind.is_cancellation(), |status| status >= 500)
}

impl<R: Request> Ledger<R> {
    /// Whether history has the job, or will have it when it is looked at.
    pub(super) fn is_in_history(&self, number: JobNumber) -> bool {
        let job = &self.jobs[&number];
        let outcome = job.ending().map(|it| it.outcome.as_ref());
        job.is_notable() || outcome.is_some_and(|it| is_failure(it.map(Response::status)))
    }

    /// Lists the id of a request that shares a job.
    pub(super) fn note_joined(&mut self, number: JobNumber, request: &R) {
        let job = &self.jobs[&number];
        let has_ended = job.ending().is_some();
        let is_full = job.joined.as_ref().is_some_and(|it| it.is_full());
        if is_full || (has_ended && !self.is_in_history(number)) {
            return;
        }
        let Some(id) = request.request_id() else {
            return;
        };
        let joined = self.job(number).joined.get_or_insert_default();
        if joined.add(&id) {
            let note = has_ended.then(|| (number, Note::Joined(*joined.clone())));
            self.effects.notes.extend(note);
            self.touch_job(number);
        }
    }

    /// Whether a ticket of an ended job must keep its request, for [`Ledger::take_report`].
    pub(super) fn keeps_request_for_report(&self, key: TicketKey) -> bool {
        let ticket = &self.tickets[&key];
        ticket.promise.is_none() && self.jobs[&ticket.job].claim.has_effects()
    }

    /// Describes the write of a ticket that has kept its request for this.
    pub(super) fn take_report(&mut self, key: TicketKey) -> Option<Report<R>> {
        let number = self.tickets[&key].job;
        if self.jobs[&number].ending().is_none() || !self.keeps_request_for_report(key) {
            return None;
        }
        let request = self.ticket(key).request.take()?;
        let ending = self.jobs[&number].ending()?;
        Some(self.report(number, &request, &ending.outcome, ending.at))
    }

    /// For a ticket whose id has run out.
    pub(super) fn note_expiry(&mut self, key: TicketKey) {
        let ticket = &self.tickets[&key];
        let job = &self.jobs[&ticket.job];
        let is_lost = job.claim.has_effects()
            && job.public_state() != JobState::Cancelled
            && job.ending().is_some_and(|it| !it.is_delivered);
        if let Some((_, chain)) = ticket.promise.clone().filter(|_| is_lost) {
            (self.effects.undelivered).push(Undelivered::Expired(ticket.job, chain));
        }
    }

    /// For a client that has been sent a status document which holds its job's outcome.
    pub fn delivered_in_status(&mut self, id: Id, now: Time) {
        if let Some(key) = self.by_id(id, now) {
            self.note_delivered(self.tickets[&key].job);
        }
    }

    pub(super) fn note_delivered(&mut self, number: JobNumber) {
        let ending = self.job(number).ending_mut();
        if ending.is_some_and(|it| !std::mem::replace(&mut it.is_delivered, true)) {
            self.effects.notes.push((number, Note::Delivered));
            self.touch_job(number);
        }
    }

    /// Puts an ended job in history, for a ticket that is about to get an id.
    pub(super) fn add_to_history(&mut self, report: Report<R>) {
        if !report.is_notable {
            self.effects.ended.push(Report {
                is_notable: true,
                is_repeated: true,
                ..report
            });
        }
    }
}
