//! What becomes of work when a process stops, or when a store loses its latest steps.

use std::sync::Arc;

use super::finish::was_not_done;
use super::records::{Ending, Job, Pickup, Rerun, State, Ticket, Written};
use super::snapshot::{JobRecord, Recorded, TicketRecord};
use super::{Attempt, Item, Ledger, Role, Topic};
use crate::job::audience::Audience;
use crate::job::{
    AttemptId, Claim, FailureKind, JobNumber, JobState, Join, Name, Permit, Request, Response,
    RouteLimits, TicketKey, Time, Work,
};

/// A read that was running at this many crashes may be what causes them.
pub(super) const MOST_CRASHES: u8 = 3;

/// Why an attempt ended with no outcome.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Interruption {
    /// Its call was never begun.
    Unsent,
    /// Its process has stopped in good order.
    HandedBack,
    Crashed,
    /// It has ended, in a step that the store has lost.
    Forgotten,
}

/// What an earlier process left in a store.
pub struct Recovered<R: Request> {
    pub jobs: Vec<RecoveredJob<R>>,
    /// Each names one of `jobs`.
    pub tickets: Vec<RecoveredTicket<R>>,
}

pub type RecoveredTicket<R> = (TicketRecord<R>, Option<<R as Request>::Deposit>);

pub struct RecoveredJob<R: Request> {
    pub record: JobRecord<R>,
    pub deposit: Option<R::Deposit>,
    /// False if its route has left the config, so that no process will run it.
    pub has_route: bool,
}

impl<R: Request> Ledger<R> {
    /// Frees the slot of an attempt that will not finish, and settles what its job does next.
    pub fn take_back(&mut self, id: AttemptId, number: JobNumber, how: Interruption, now: Time) {
        let had_slot = self.tables.has_slot(id);
        self.tables.free_slot(id);
        if !had_slot || !self.has_job(number) {
            return self.dispatch(now);
        }
        let job = self.job(number);
        let claim = job.claim;
        match job.state {
            // It had been given the slot, and not yet been started.
            State::Queued { .. } => self.enqueue(number, now),
            State::Running { .. } if job.attempt == Some(id) => {
                self.interrupt(number, how, true, now);
            }
            State::Ended(_) => self.interrupt_stream(number, now),
            _ => {}
        }
        self.note_write(&claim);
        self.dispatch(now);
    }

    /// A stream that no client has taken is lost with the process that was receiving it.
    fn interrupt_stream(&mut self, number: JobNumber, now: Time) {
        let ending = self.job(number).ending_mut();
        if let Some(ending) = ending.filter(|it| it.response_is(Response::is_live)) {
            let stream =
                std::mem::replace(&mut ending.outcome, Err(FailureKind::Interrupted.into()));
            self.effects.discarded.extend(stream.ok());
            for key in self.tickets_of(number) {
                self.settle_ticket(key);
            }
            self.settle_job(number, now);
        }
    }

    /// What a crash means for a job that was running.
    fn interrupt(&mut self, number: JobNumber, how: Interruption, has_route: bool, now: Time) {
        let (limits, job) = (self.limits(number), self.job(number));
        let (claim, attempt) = (job.claim, job.attempt);
        match how {
            Interruption::Unsent => self.undo_start(number),
            // Sent or not, it must not be sent again, and its callback may yet come.
            _ if claim.work == Work::Callback => return self.await_callback(number, now),
            Interruption::HandedBack if claim.is_repeatable() => self.extend_wait(number, now),
            Interruption::HandedBack | Interruption::Crashed | Interruption::Forgotten => {
                job.is_suspect |= how == Interruption::Forgotten;
                job.crashes = job.crashes.saturating_add(1);
                let has_tries_left = job.crashes < MOST_CRASHES || claim.work == Work::Batch;
                let may_rerun = claim.is_repeatable() || limits.rerun_interrupted;
                if !(may_rerun && has_route && has_tries_left) {
                    self.end(number, Err(FailureKind::Interrupted.into()), None, now);
                    // The process may only have stalled, so its result is still wanted.
                    if let Some(job) = self.jobs.get_mut(&number) {
                        job.attempt = attempt.filter(|_| claim.work == Work::Call);
                    }
                    return;
                }
                self.extend_wait(number, now);
            }
        }
        self.touch_job(number);
        self.effects.woken.push(Topic::Job(number));
        self.enqueue(number, now);
    }

    /// Forgets an attempt that sent nothing.
    pub(super) fn undo_start(&mut self, number: JobNumber) {
        let job = self.job(number);
        job.attempt = None;
        // Only a job that has run before has a deadline of its own.
        job.started.take_if(|_| job.rerun.is_none());
    }

    /// A job that has run has had its turn, so `queue_timeout` from its arrival does not apply. Yet it
    /// cannot wait for ever for its upstream, or for a node that has its route.
    fn extend_wait(&mut self, number: JobNumber, now: Time) {
        let (limits, job) = (self.limits(number), self.job(number));
        let gives_up = now + limits.queue_timeout + job.limits.result_ttl;
        job.rerun = job.started.map(|_| Rerun::new(None, gives_up));
    }

    /// Lets a job that ended as `interrupted` end again, with the result of its stalled attempt.
    pub(super) fn reopen_if_interrupted(&mut self, number: JobNumber, request: &R) {
        let job = self.job(number);
        if job.ending().is_some() {
            job.state = State::Running { is_offered: false };
            job.request = Some(request.clone());
        }
    }

    /// Takes up records that a store kept in another form. No attempt of theirs is still under way.
    pub fn restore(&mut self, mut recovered: Recovered<R>, now: Time) {
        recovered.jobs.sort_by_key(|job| job.record.sender);
        let jobs = recovered.jobs.into_iter();
        let jobs: Vec<_> = jobs.map(|job| self.restore_job(job)).collect();
        let tickets = recovered.tickets.into_iter();
        let tickets: Vec<_> = tickets.map(|it| self.restore_ticket(it, now)).collect();

        // A keyed part is written even if its batch never was.
        let batches = tickets.iter().filter_map(|key| self.tickets[key].part());
        let orphaned =
            batches.filter(|it| self.role == Role::Sole && !self.jobs.contains_key(&it.batch));
        for part in Vec::from_iter(orphaned) {
            self.release_parts(part.batch, now);
        }
        for (number, has_route) in jobs {
            // The end of a batch ends its parts too.
            if self.jobs.contains_key(&number) {
                self.resume(number, has_route, now);
            }
        }
        for key in tickets {
            self.settle_ticket(key);
        }
    }

    fn restore_job(&mut self, recovered: RecoveredJob<R>) -> (JobNumber, bool) {
        let JobRecord { number, claim, .. } = recovered.record;
        let record = recovered.record;
        let (state, request, written) = match record.state {
            Recorded::Dormant(request) => (State::Dormant, Some(request), Written::Queued),
            Recorded::Queued(request) => (State::QUEUED, Some(request), Written::Queued),
            Recorded::Running(request) => (
                State::Running { is_offered: false },
                Some(request),
                Written::Running,
            ),
            Recorded::Awaiting(request) => (State::Awaiting, Some(request), Written::Running),
            Recorded::Ended {
                outcome,
                at,
                delivered,
                is_delivered,
                downloads,
            } => {
                for download in &downloads {
                    self.tables
                        .list(Name::Download(download.downloader.caller), number);
                }
                // Writes since an ended read are unknown, so it is offered to no later request.
                let audience = match claim.join {
                    Join::Keyed { key, content, .. } => Audience::Repeats { key, content },
                    Join::Never | Join::Read { .. } => Audience::Sender,
                };
                let ending = Ending {
                    delivered,
                    is_delivered,
                    downloads,
                    ..Ending::new(outcome, audience, at)
                };
                (State::Ended(ending.into()), None, Written::Ended)
            }
        };
        let job = Job {
            state,
            request,
            had_id: record.had_id,
            crashes: record.crashes,
            retries: record.retries,
            rerun: record.gives_up.map(|it| Rerun::new(record.not_before, it)),
            started: record.started,
            tokens: record.tokens,
            joined: record.joined,
            written: (self.role == Role::Sole).then_some(written),
            _deposit: recovered.deposit,
            ..Job::new(claim, record.limits, record.sender, record.created)
        };
        let is_key_forgotten = job.ending().is_some_and(|it| was_not_done(&it.outcome));
        self.insert_job(number, Box::new(job));
        self.list_tokens(number);
        if !is_key_forgotten {
            self.list_key(number);
        }
        (number, recovered.has_route)
    }

    fn restore_ticket(&mut self, (record, deposit): RecoveredTicket<R>, now: Time) -> TicketKey {
        let mut ticket = Ticket {
            request: record.request,
            promise: Some((record.id, record.chain)),
            permit: self.job(record.job).response().map(|_| Permit::restored()),
            is_bound: record.is_bound,
            pickup: record.delivered.map_or(Pickup::NotDue, |_| Pickup::Done),
            sent_away: Some(now),
            delivered: record.delivered,
            is_written: true,
            _deposit: deposit,
            ..Ticket::new(record.job, record.source, record.created)
        };
        ticket.change_extras(|it| {
            (it.part, it.downloader, it.webhook) = (record.part, record.downloader, record.webhook);
        });
        self.insert_ticket(record.key, Box::new(ticket));
        record.key
    }

    fn insert_ticket(&mut self, key: TicketKey, ticket: Box<Ticket<R>>) {
        self.job(ticket.job).tickets.insert(key);
        if let Some(id) = ticket.id() {
            self.tables.set_id(id, Some(key));
        }
        if let Some(part) = ticket.part() {
            self.tables.set_part(part.batch, key, true);
        }
        self.tickets.insert(key, ticket);
    }

    fn resume(&mut self, number: JobNumber, has_route: bool, now: Time) {
        let job = self.job(number);
        let failure = match job.started {
            None => FailureKind::RouteGone,
            Some(_) => FailureKind::Interrupted,
        };
        if let (Join::Read { key, .. }, false, true) = (
            job.claim.join,
            matches!(job.state, State::Dormant | State::Ended(_)),
            has_route,
        ) {
            self.tables.list(Name::Open(key), number);
        }
        let is_due = self.job(number).not_before().is_none();
        match self.job(number).state {
            State::Dormant | State::Queued { .. } if !has_route => {
                self.end(number, Err(failure.into()), None, now);
            }
            State::Queued { .. } if is_due => {
                if self.job(number).rerun.is_none() {
                    self.extend_wait(number, now);
                }
                self.enqueue(number, now);
            }
            State::Running { .. } => {
                self.interrupt(number, Interruption::Crashed, has_route, now);
                // The old attempt's mark on disk must not let a new attempt be sent.
                if let Some(job) = self.jobs.get_mut(&number)
                    && (job.is_queued() || job.is_running())
                {
                    job.written = job.written.and(Some(Written::Queued));
                }
            }
            _ => self.settle_job(number, now),
        }
    }

    /// Puts back a call that this process is making, as it last saw the job and its sender's ticket, so that
    /// the call ends with its real result although the store has lost its start.
    pub fn readopt(
        &mut self,
        attempt: Attempt,
        mut job: Box<Job<R>>,
        sender: Option<(TicketKey, Box<Ticket<R>>)>,
        now: Time,
    ) {
        let number = attempt.job;
        if !self.has_job(number) {
            (job.tickets, job.deadlines) = Default::default();
            job.is_listed = false;
            let join = job.claim.join;
            self.insert_job(number, job);
            if let Join::Keyed { key, .. } = join
                && self.find_key(key, now).is_none()
            {
                self.list_key(number);
            }
        } else if self.job(number).sender == attempt.sender && self.job(number).ending().is_none() {
            if self.job(number).is_queued() {
                self.dequeue(number);
            }
            let stored = self.job(number);
            (stored.state, stored.attempt) = (job.state, job.attempt);
            (stored.started, stored.tokens) = (job.started, job.tokens);
            stored.had_id |= job.had_id;
        } else {
            return;
        }
        // A batch that ran again would send the parts that the store has lost.
        self.job(number).is_suspect = true;
        self.list_tokens(number);
        self.tables
            .take_slot(&self.limits(number), attempt.id, number, now);
        // A sender that has cancelled has a job of its own.
        if let Some((key, mut ticket)) = sender.filter(|it| it.1.job == number) {
            if !self.has_ticket(key) {
                // The other nodes' visits would never be ended.
                (ticket.visits_elsewhere, ticket.deadlines) = Default::default();
                self.insert_ticket(key, ticket);
            } else if let (None, Some(promise)) = (self.ticket(key).id(), ticket.promise) {
                self.give_id(key, promise);
                let webhook = ticket.extras.and_then(|it| it.webhook);
                self.ticket(key).change_extras(|it| it.webhook = webhook);
            }
            self.settle_ticket(key);
        }
        self.settle_job(number, now);
    }

    /// For a job that this process sent, or ended unsent, in a step which the store has lost. It must
    /// not be sent now, and nor must a repeat of its Idempotency-Key.
    pub fn note_lost_start(
        &mut self,
        (number, sender): (JobNumber, TicketKey),
        claim: Claim,
        limits: &Arc<RouteLimits>,
        now: Time,
    ) {
        let mut suspects = vec![];
        if self.has_job(number) && self.job(number).sender == sender {
            suspects.push(number);
        }
        if let Join::Keyed { key, .. } = claim.join {
            match self.find_key(key, now) {
                Some((repeat, ..)) => suspects.push(repeat),
                None => self.remember_lost_key(claim, limits.clone(), sender, now),
            }
        }
        for number in suspects {
            if self
                .jobs
                .get(&number)
                .is_some_and(|it| it.ending().is_none())
            {
                self.job(number).is_suspect = true;
                self.expire(Item::Job(number), now);
            }
        }
    }

    fn remember_lost_key(
        &mut self,
        claim: Claim,
        limits: Arc<RouteLimits>,
        sender: TicketKey,
        now: Time,
    ) {
        let (number, mut job) = (self.tables.next_job(), Job::new(claim, limits, sender, now));
        job.state =
            State::Ended(Ending::new(Err(FailureKind::Lost.into()), Audience::Sender, now).into());
        self.insert_job(number, Box::new(job));
        self.list_key(number);
        self.settle_job(number, now);
    }

    /// Asks an attempt to stop if its job was cancelled, or is a read that another has taken over.
    /// A write that another attempt has replaced is left to end by itself.
    pub fn review_attempt(&mut self, attempt: Attempt) {
        if self.is_latest(attempt) || !self.has_job(attempt.job) {
            return;
        }
        let job = self.job(attempt.job);
        let is_cancelled = job.public_state() == JobState::Cancelled;
        let is_replaced = job.is_running() && job.claim.is_repeatable();
        if job.sender == attempt.sender && (is_cancelled || is_replaced) {
            self.tables.abort(attempt.id);
            self.effects.woken.push(Topic::Attempt(attempt.id));
        }
    }
}
