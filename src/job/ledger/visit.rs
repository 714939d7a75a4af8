//! A client's visits to its ticket. Each begins with `admit` or `attend`, and ends with a
//! successful `collect`, with `send_away` or with `hang_up`.

use std::time::Duration;

use super::records::{Expected, Pickup, State};
use super::{Ledger, Report, Topic, Undelivered};
use crate::job::{
    Attempt, Deliverable, Failure, FailureKind, Fingerprint, Id, JobNumber, Join, NO_JOIN, Name,
    Note, RETURN_GRACE, Request, Response, TicketKey, Time,
};

/// How a ticket came by its result.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Source {
    Call,
    Cache,
    /// It repeats an Idempotency-Key.
    Replay,
    /// It asks for the rest of a download.
    Resume,
}

/// An outcome on its way to a client, for [`Ledger::delivered`].
#[derive(Clone, Copy)]
pub struct Delivery {
    pub job: JobNumber,
    pub ticket: TicketKey,
    /// The caller, if it may resume the download.
    pub downloader: Option<Fingerprint>,
    /// History shows the job as not delivered.
    pub is_awaited: bool,
    /// Only the result's last range is sent, to a client that may still want the others.
    pub is_only_tail: bool,
}

pub struct Answer<R: Request> {
    pub outcome: Result<Deliverable<R::Response>, Failure>,
    pub has_effects: bool,
    pub source: Source,
    /// The first answer of a ticket that needed no call of its own.
    pub saved_call: bool,
    pub age: Duration,
    /// Set when [`Ledger::delivered`] should hear of the last byte.
    pub receipt: Option<Delivery>,
    /// For a write whose client has no id: what history is to be told if the last byte is never written.
    pub if_undelivered: Option<Box<Report<R>>>,
}

/// What decides whether a request that holds an id may wait on its ticket.
pub struct TicketState<R: Request> {
    pub chain: R::Chain,
    /// Its browser has shown its cookie.
    pub is_bound: bool,
    /// Its client has begun to receive the outcome.
    pub is_collected: bool,
    /// The outcome's last byte was written.
    pub is_delivered: bool,
}

impl<R: Request> Answer<R> {
    /// For a client that is given an outcome which no ticket holds.
    pub fn without_ticket(
        outcome: Result<Deliverable<R::Response>, Failure>,
        has_effects: bool,
    ) -> Self {
        Answer {
            outcome,
            has_effects,
            source: Source::Call,
            saved_call: false,
            age: Duration::ZERO,
            receipt: None,
            if_undelivered: None,
        }
    }
}

impl<R: Request> Ledger<R> {
    /// Looks at a ticket without visiting it, and binds it if the request `is_from_its_browser`.
    pub fn inspect(
        &mut self,
        id: Id,
        is_from_its_browser: impl FnOnce(&R::Chain) -> bool,
        now: Time,
    ) -> Option<TicketState<R>> {
        let key = self.by_id(id, now)?;
        let ticket = self.ticket(key);
        let state = TicketState {
            chain: ticket.promise.clone()?.1,
            is_bound: ticket.is_bound,
            is_collected: ticket.pickup == Pickup::Done,
            is_delivered: ticket.delivered.is_some(),
        };
        if !state.is_bound && is_from_its_browser(&state.chain) {
            ticket.is_bound = true;
            self.touch_ticket(key);
        }
        Some(state)
    }

    /// Keeps a read's result for its client's next request, which will be for the original URL.
    /// `client` stands for the client and that URL. Returns false if the request would not find the
    /// result, or if this job came of that client's failing to find an earlier one.
    pub fn send_back(&mut self, id: Id, client: Fingerprint, now: Time) -> bool {
        let Some(number) = self.by_id(id, now).map(|key| self.tickets[&key].job) else {
            return false;
        };
        let job = self.jobs.get_mut(&number).expect("a ticket has a job");
        let (Join::Read { key, .. }, State::Ended(ending)) = (job.claim.join, &mut job.state)
        else {
            return false;
        };
        let mark = self.tables.mark(client);
        if mark.is_some_and(|until| now < until && until <= job.created + NO_JOIN) {
            self.tables.set_mark(client, None);
            return false;
        }
        let earlier = ending.expected.take().filter(|it| now < it.until);
        ending.expected = Some(Box::new(Expected {
            clients: earlier.map_or(0, |it| it.clients) + 1,
            until: now + RETURN_GRACE,
            mark: client,
        }));
        job.is_listed = true;
        self.tables.set_mark(client, Some(now + NO_JOIN));
        self.tables.list(Name::Ready(key), number);
        self.settle_job(number, now);
        true
    }

    /// Whether some client of the attempt's job has been given an id. A batch's part has one too, but
    /// its response reaches the client as data.
    pub fn has_client_with_id(&mut self, attempt: Attempt) -> bool {
        let is_part =
            self.has_ticket(attempt.sender) && self.ticket(attempt.sender).part().is_some();
        !is_part && self.has_job(attempt.job) && self.job(attempt.job).had_id
    }

    pub fn attend(&mut self, id: Id, now: Time) -> Option<(TicketKey, R::Chain)> {
        let key = self.by_id(id, now)?;
        let ticket = self.ticket(key);
        let ((_, chain), number) = (ticket.promise.clone()?, ticket.job);
        (ticket.visits_here, ticket.is_redirected) = (ticket.visits_here + 1, false);
        if let State::Dormant = self.job(number).state {
            self.activate(number, now);
        }
        self.wake_offer(number);
        Some((key, chain))
    }

    /// For a visit whose client has the head of a redirect. Returns whether the client should follow it
    /// now, because an outcome or a stream is waiting.
    pub fn await_redirected(&mut self, key: TicketKey) -> bool {
        if !self.has_ticket(key) {
            return true;
        }
        self.ticket(key).is_redirected = true;
        let state = &self.jobs[&self.tickets[&key].job].state;
        matches!(state, State::Running { is_offered: true }) || self.outcome_for(key).is_some()
    }

    /// Tells a call which has a stream on offer that a client has come or gone.
    fn wake_offer(&mut self, number: JobNumber) {
        let job = self.job(number);
        if let (State::Running { is_offered: true }, Some(attempt)) = (&job.state, job.attempt) {
            self.effects.woken.push(Topic::Attempt(attempt));
        }
    }

    /// Gives a visited ticket an id, with which it outlives its visits. The id must not leave
    /// before [`Ledger::id_clearance`] says so.
    pub fn promise(&mut self, key: TicketKey, id: Id, chain: R::Chain) {
        // An earlier step, whose reply was lost, may have given it one.
        if !self.has_ticket(key) || self.ticket(key).promise.is_some() {
            return;
        }
        let limits = self.limits(self.tickets[&key].job);
        // Nothing would be left to come back to.
        let is_too_late = key >= self.first_late && !limits.is_journaled();
        if !self.is_down_for(&limits) && !is_too_late {
            self.give_id(key, (id, chain));
            self.store_ticket(key);
        }
    }

    pub(super) fn give_id(&mut self, key: TicketKey, promise: (Id, R::Chain)) {
        if let Some(report) = self.take_report(key) {
            self.add_to_history(report);
        }
        self.tables.set_id(promise.0, Some(key));
        let ticket = self.ticket(key);
        (ticket.promise, ticket.is_written) = (Some(promise), false);
        let number = ticket.job;
        if !std::mem::replace(&mut self.job(number).had_id, true) {
            self.touch_job(number);
        }
    }

    /// Ends a visit whose client is told to come back.
    pub fn send_away(&mut self, key: TicketKey, now: Time) {
        self.leave(key, Some(now), now);
    }

    pub fn hang_up(&mut self, key: TicketKey, now: Time) {
        self.leave(key, None, now);
    }

    /// What a ticket's client may be told of its job's end, if anything yet.
    pub fn outcome_for(&self, key: TicketKey) -> Option<Result<Deliverable<R::Response>, Failure>> {
        let ticket = &self.tickets[&key];
        let ending = self.jobs[&ticket.job].ending();
        let outcome = ending
            .filter(|_| self.may_reveal(ticket.job))?
            .outcome
            .clone();
        Some(outcome.and_then(|response| match ticket.permit {
            Some(permit) => Ok(permit.allow(response)),
            None => Err(FailureKind::Interrupted.into()),
        }))
    }

    /// Ends the visit with the job's outcome, if there is one. A `peek` sees only the head, and so
    /// does not count as having the result.
    pub fn collect(&mut self, key: TicketKey, peek: bool, now: Time) -> Option<Answer<R>> {
        let outcome = self.has_ticket(key).then(|| self.outcome_for(key))??;
        let downloader = (!peek).then(|| self.begin_download(key, now)).flatten();
        let if_undelivered = self.take_report(key).map(Box::new);
        let number = self.ticket(key).job;
        let is_in_history = self.is_in_history(number);
        let ticket = self.tickets.get_mut(&key)?;
        let job = self.jobs.get_mut(&number)?;
        let (claim, ending) = (job.claim, job.ending_mut()?);
        let is_awaited = is_in_history && !ending.is_delivered;
        let is_kept = ticket.promise.is_some()
            || is_awaited
            || downloader.is_some()
            || matches!(claim.join, Join::Keyed { .. });
        let answer = Answer {
            outcome,
            has_effects: claim.has_effects(),
            source: ticket.source,
            saved_call: std::mem::take(&mut ticket.saves_call),
            age: now.since(ending.at),
            receipt: (is_kept && !peek).then_some(Delivery {
                job: number,
                ticket: key,
                downloader,
                is_awaited,
                is_only_tail: false,
            }),
            if_undelivered,
        };
        // Only a read's result can go to a later request. Even a head alone gives a cookie away.
        ending.collected |=
            matches!(claim.join, Join::Read { .. }) && (!peek || ending.is_for_one());
        if !peek {
            ticket.request = None;
            let is_live = ending.response_is(Response::is_live);
            self.set_pickup(key, Pickup::Done);
            if is_live {
                self.revoke(key);
            }
        }
        self.send_away(key, now);
        Some(answer)
    }

    fn leave(&mut self, key: TicketKey, sent_away: Option<Time>, now: Time) {
        if !self.has_ticket(key) {
            return;
        }
        let left = self
            .take_report(key)
            .filter(|it| it.is_delivered == Some(false));
        self.effects.undelivered.extend(left.map(Undelivered::Left));
        let ticket = self.ticket(key);
        // A node that was taken for dead has had its visits ended for it.
        ticket.visits_here = ticket.visits_here.saturating_sub(1);
        ticket.sent_away = sent_away;
        let number = ticket.job;
        self.wake_offer(number);
        self.settle_ticket(key);
        self.settle_job(number, now);
    }

    /// Notes that the last byte of a result was written.
    pub fn delivered(&mut self, delivery: Delivery, now: Time) {
        let number = delivery.job;
        if !self.has_job(number) {
            let note = delivery.is_awaited.then_some((number, Note::Delivered));
            return self.effects.notes.extend(note);
        }
        if delivery.is_awaited {
            self.note_delivered(number);
        }
        if delivery.is_only_tail {
            return;
        }
        let job = self.job(number);
        if let (Join::Keyed { .. }, Some(ending)) = (job.claim.join, job.ending_mut())
            && ending.delivered.is_none()
        {
            ending.delivered = Some(now);
            self.touch_job(number);
        }
        let began_on = (delivery.downloader).and_then(|it| self.end_download(number, it));
        for key in std::iter::once(delivery.ticket).chain(began_on) {
            if self.has_ticket(key) && self.ticket(key).delivered.is_none() {
                let ticket = self.ticket(key);
                ticket.delivered = Some(now);
                ticket.change_extras(|it| it.downloader = None);
                self.touch_ticket(key);
                self.settle_ticket(key);
            }
        }
        self.settle_job(number, now);
    }

    pub(super) fn revoke(&mut self, key: TicketKey) {
        self.touch_ticket(key);
        self.set_pickup(key, Pickup::NotDue);
        self.ticket(key).change_extras(|it| it.webhook = None);
        if let Some((id, _)) = self.ticket(key).promise.take() {
            self.tables.set_id(id, None);
        }
    }
}
