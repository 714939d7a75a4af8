//! A call's end, and which of its job's tickets keep the response.

use super::records::{Ending, State};
use super::{Attempt, Ledger, Report, Source, Topic, Undelivered};
use crate::job::audience::{Audience, Claimant};
use crate::job::{
    Doubt, Failure, FailureKind, JobNumber, Join, NO_JOIN, Name, Permit, Request, Response,
    Sharing, TicketKey, Time, Work,
};

/// Statuses by which an upstream says that it did nothing, so that a key may be tried again.
const NOT_DONE: [u16; 7] = [401, 403, 408, 409, 425, 429, 503];

/// Why a response should go straight to a client instead of being kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StreamReason {
    /// It is a stream, or too large to keep.
    Unbounded,
    /// It is large, and keeping it would be wasted on a client that needs no id.
    Large,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Offer {
    /// The job has ended with the response. Its slot stays taken until [`Ledger::free_slot`].
    Taken,
    /// The job's only client may come back.
    Later,
    /// The job has no client, and no effect to wait for.
    Unwanted,
    Declined,
}

impl Attempt {
    /// For giving the response straight to the request that was sent.
    pub fn permit<R: Request>(self) -> Option<Permit> {
        Audience::Sender.permit::<R>(Claimant::Sender)
    }
}

impl<R: Request> Ledger<R> {
    /// Ends a call whose result nobody but its sender's first visit could want, and that visit with
    /// it. The caller then serves the response itself, and nothing needs to be kept.
    pub fn finish_alone(&mut self, attempt: Attempt, now: Time) -> Option<Permit> {
        if !self.is_running(attempt) || !self.has_ticket(attempt.sender) {
            return None;
        }
        let job = &self.jobs[&attempt.job];
        let claim = job.claim;
        let limits = self.tables.limits(claim.route).unwrap_or(&job.limits);
        let is_kept_for_later = match claim.join {
            _ if claim.work != Work::Call => true,
            Join::Never => false,
            Join::Read { .. } => !limits.cache_ttl.is_zero(),
            Join::Keyed { .. } => true,
        };
        let is_alone =
            job.tickets.len() == 1 && job.tickets.loaded().next() == Some(attempt.sender);
        if is_kept_for_later || !is_alone || job.had_id {
            return None;
        }
        self.tickets.remove(&attempt.sender);
        self.close_to_joiners(attempt.job);
        self.remove_job(attempt.job);
        self.free_slot(attempt.id, &claim, now);
        attempt.permit::<R>()
    }

    /// Frees an attempt's slot, and ends its job unless something else already has. The sender
    /// `is_served` if its client has been given the outcome.
    pub fn finish(
        &mut self,
        (attempt, request): (Attempt, &R),
        outcome: Result<R::Response, Failure>,
        is_served: bool,
        now: Time,
    ) {
        // A late failure says more about a stalled process than about the upstream.
        let is_taken = self.is_running(attempt) || (self.is_latest(attempt) && outcome.is_ok());
        if is_taken {
            self.reopen_if_interrupted(attempt.job, request);
            self.end(
                attempt.job,
                outcome,
                is_served.then_some(attempt.sender),
                now,
            );
        } else {
            self.effects.discarded.extend(outcome.ok());
        }
        self.free_slot(attempt.id, &request.claim(), now);
    }

    /// Ends the job with a response that is still arriving, if its only client is here to take that.
    pub fn offer_stream(
        &mut self,
        attempt: Attempt,
        reason: StreamReason,
        response: &R::Response,
        now: Time,
    ) -> Offer {
        let number = attempt.job;
        if !self.is_running(attempt) || self.job(number).claim.needs_store() {
            return Offer::Declined;
        }
        if reason == StreamReason::Unbounded {
            self.job(number).state = State::Running { is_offered: true };
            self.close_to_joiners(number);
            self.choose_audience(number, response, None, now);
        }
        let is_alone = self.job(number).tickets.len() == 1;
        let only = is_alone.then(|| self.tickets_of(number).pop()).flatten();
        let offer = match (reason, only.map(|key| (key, &self.tickets[&key]))) {
            (_, Some((_, ticket))) if ticket.part().is_some() || ticket.webhook().is_some() => {
                Offer::Declined
            }
            (StreamReason::Large, Some((key, ticket))) => {
                match key == attempt.sender && ticket.promise.is_none() && ticket.visits_here > 0 {
                    true => Offer::Taken,
                    false => Offer::Declined,
                }
            }
            (StreamReason::Large, None) => Offer::Declined,
            // The client's next request may reach another node, which could not give it the stream.
            (StreamReason::Unbounded, Some((key, ticket))) if ticket.is_redirected => {
                self.effects.woken.push(Topic::Ticket(key));
                Offer::Later
            }
            (StreamReason::Unbounded, Some((_, ticket))) if ticket.visits_here > 0 => Offer::Taken,
            (StreamReason::Unbounded, Some(_)) => Offer::Later,
            (StreamReason::Unbounded, None) if self.jobs[&number].claim.is_write => Offer::Declined,
            (StreamReason::Unbounded, None) => Offer::Unwanted,
        };
        if offer == Offer::Taken {
            self.end(number, Ok(response.clone()), None, now);
        }
        offer
    }

    /// `served` is a ticket whose client has been given the outcome already.
    pub(super) fn end(
        &mut self,
        number: JobNumber,
        outcome: Result<R::Response, Failure>,
        served: Option<TicketKey>,
        now: Time,
    ) {
        if self.job(number).is_queued() {
            self.dequeue(number);
        }
        let claim = self.job(number).claim;
        let outcome = outcome.map_err(|failure| self.qualify(number, failure));
        let request = self.jobs[&number]
            .request
            .as_ref()
            .expect("a job ends once");
        let mut report = self.report(number, request, &outcome, now);
        self.note_write(&claim);
        self.close_to_joiners(number);

        let audience = match &outcome {
            Ok(response) => self.choose_audience(number, response, served, now),
            Err(_) => Audience::Sender,
        };
        let mut ending = Ending::new(outcome, audience, now);
        let is_part = self.has_ticket(report.sender) && self.ticket(report.sender).part().is_some();
        (ending.collected, ending.is_delivered) = (served.is_some(), served.is_some() || is_part);
        report.is_delivered = (!is_part).then_some(served.is_some());
        match (claim.join, &ending.outcome) {
            (Join::Read { key, .. }, Ok(response)) => {
                ending.fresh_for = response.fresh_for(now);
                if ending.is_reusable() && self.tables.is_current(number, claim.scopes) {
                    self.tables.list(Name::Ready(key), number);
                    self.job(number).is_listed = true;
                }
            }
            (Join::Keyed { .. }, _) if was_not_done(&ending.outcome) => self.unlist(number),
            _ => {}
        }

        let job = self.job(number);
        // A retry may still take a response that only one ticket can have.
        let may_be_displaced = ending.is_for_one() && job.is_listed;
        (job.state, job.request, job.attempt) = (State::Ended(ending.into()), None, None);
        for key in self.tickets_of(number) {
            self.allow_resume(key, false);
            report.has_webhook |= self.ticket(key).webhook().is_some();
            let is_needed = may_be_displaced || self.keeps_request_for_report(key);
            self.ticket(key).request.take_if(|_| !is_needed);
            self.touch_ticket(key);
            self.settle_ticket(key);
        }
        self.touch_job(number);
        if self.may_reveal(number) {
            self.wake_all_of(number);
        }
        if let (Ok(_), Some(started), true) = (&report.outcome, report.started, report.is_notable) {
            self.tables.note_duration(claim.route, now.since(started));
        }
        if claim.has_effects() && report.tickets == 0 && served.is_none() {
            (self.effects.undelivered).push(Undelivered::Left(report.clone()));
        }
        self.effects.ended.push(report);
        self.settle_job(number, now);
    }

    /// A failure that says "not sent" is untrue of a write that an earlier attempt may have sent.
    fn qualify(&mut self, number: JobNumber, failure: Failure) -> Failure {
        let job = &self.jobs[&number];
        let is_untrue = !failure.kind.may_have_run()
            && job.claim.has_effects()
            && (job.crashes > 0 || job.is_suspect || self.tables.doubt(number) != Doubt::None);
        match is_untrue {
            true => FailureKind::Interrupted.because(failure),
            false => failure,
        }
    }

    pub(super) fn report(
        &self,
        number: JobNumber,
        request: &R,
        outcome: &Result<R::Response, Failure>,
        now: Time,
    ) -> Report<R> {
        let job = &self.jobs[&number];
        Report {
            job: number,
            sender: job.sender,
            claim: job.claim,
            request: request.clone(),
            outcome: outcome.as_ref().map(Response::status).map_err(Clone::clone),
            response_bytes: outcome.as_ref().ok().and_then(Response::len),
            created: job.created,
            started: job.started,
            ended: now,
            tickets: job.tickets.len(),
            joined: job.joined.as_deref().cloned().unwrap_or_default(),
            is_notable: job.is_notable(),
            is_delivered: Some(job.ending().is_some_and(|it| it.is_delivered)),
            has_webhook: false,
            is_repeated: false,
        }
    }

    pub(super) fn close_to_joiners(&mut self, number: JobNumber) {
        if let Join::Read { key, .. } = self.job(number).claim.join {
            self.tables.unlist(Name::Open(key), number);
        }
    }

    /// Gives a permit to each ticket that may have the response. The others leave the job, for calls of
    /// their own.
    fn choose_audience(
        &mut self,
        number: JobNumber,
        response: &R::Response,
        served: Option<TicketKey>,
        now: Time,
    ) -> Audience {
        let keys = self.tickets_of(number);
        let job = &self.jobs[&number];
        let sent = job.request.as_ref().expect("the job has not ended");
        let audience = Audience::of(sent, response);
        let permit = |key| match &self.tickets[&key].request {
            _ if key == job.sender => audience.permit::<R>(Claimant::Sender),
            Some(request) => audience.permit(Claimant::Other(request, response)),
            // A late result follows an end that erased the requests. A repeat of a key was like the one sent.
            None if self.tickets[&key].source == Source::Replay => {
                audience.permit(Claimant::Other(sent, response))
            }
            None => None,
        };
        let mut permits: Vec<_> = keys.into_iter().map(|key| (key, permit(key))).collect();
        if audience.sharing() == Some(Sharing::One) {
            // The first who is still waiting gets it, or else the oldest.
            let mut permitted = permits.iter().filter(|it| it.1.is_some()).map(|it| it.0);
            let oldest = permitted.clone().next();
            let waiting = permitted.find(|key| self.tickets[key].is_waiting(now));
            let chosen = served.or(waiting).or(oldest);
            for (key, permit) in &mut permits {
                permit.take_if(|_| Some(*key) != chosen);
            }
        }
        let mut is_called_again = false;
        for (key, permit) in permits {
            let ticket = self.ticket(key);
            ticket.permit = permit;
            if permit.is_none() && ticket.request.is_some() {
                // A retry loop leaves a trail of ids that nobody will ask for again.
                let is_wanted = !ticket.has_hung_up();
                let own = self.split_off(key, now);
                if is_wanted {
                    self.activate(own, now);
                    is_called_again = true;
                }
            }
        }
        if is_called_again && let Join::Read { key, .. } = self.job(number).claim.join {
            self.tables.set_mark(key, Some(now + NO_JOIN));
        }
        audience
    }
}

pub(super) fn was_not_done(outcome: &Result<impl Response, Failure>) -> bool {
    match outcome {
        Ok(response) => NOT_DONE.contains(&response.status()),
        Err(failure) => !failure.kind.may_have_run(),
    }
}
