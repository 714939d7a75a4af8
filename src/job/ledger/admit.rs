//! A request's arrival: it joins a job, reuses a result, or gets a job of its own.

use super::records::{Job, Ticket, Written};
use super::{Download, Ledger, Phase, Role, Source, Started, Topic};
use crate::job::audience::Claimant;
use crate::job::{
    AttemptId, Claim, Fingerprint, JobNumber, Join, KeyRules, Name, Permit, RETRY_WINDOW, Request,
    Room, Tenant, TicketKey, Time,
};

/// Ending a job visits each of its tickets in one step, which must not hold up a shared store.
const MOST_JOINED_ON_NODES: usize = 10_000;

pub struct Admitted<R> {
    /// Its first visit has begun.
    pub ticket: TicketKey,
    /// A job that got a slot at once. Making its call is up to whoever asked.
    pub call: Option<Started<R>>,
    /// False if the client must not be redirected: it has come for a result that is ready,
    /// or an id would lead nowhere.
    pub may_get_id: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    QueueFull,
    /// The request's tenant is at `tenant_max_queue`.
    TenantQueueFull,
    /// The Idempotency-Key was used before, for another request.
    KeyMismatch,
    /// The Idempotency-Key was used before, when callers were told apart by other rules.
    KeyUncertain,
    /// The caller has an unfinished download, and would join another response's tail to it.
    CannotResume,
    /// The request needs a promise that only a working store can make.
    StoreDown,
    /// A shared store was lost while it was taking a write, so another node may run that.
    InDoubt,
}

/// How a request comes to share an existing job.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Shares {
    /// It joins the call, or picks up a result that nobody collected.
    Call,
    /// Its client was sent back to the original URL for this result.
    Returned,
    Cache,
    Replay,
    Resume,
}

impl<R: Request> Ledger<R> {
    pub fn admit(&mut self, request: &R, now: Time) -> Result<Admitted<R>, Refusal> {
        self.admit_work(request, false, now)
    }

    /// The limits on a queue do not apply to work that `is_promised`.
    pub(super) fn admit_work(
        &mut self,
        request: &R,
        is_promised: bool,
        now: Time,
    ) -> Result<Admitted<R>, Refusal> {
        let claim = request.claim();
        if claim.needs_store() && self.is_down_for(request.limits()) {
            return Err(Refusal::StoreDown);
        }
        let mut permit = None;
        let shared = match claim.join {
            Join::Never => None,
            Join::Read { key, fresh } => {
                let download = self.find_download(request, now);
                let ranged = self.find_ranged(request, download, fresh, now);
                if ranged.is_none() && download.is_some() && request.would_splice() {
                    return Err(Refusal::CannotResume);
                }
                permit = ranged.map(|it| it.2);
                let shared = (ranged.map(|(job, how, _)| (job, how)))
                    .or_else(|| self.find_result(request, key, fresh, now))
                    .or_else(|| self.find_open(key, now));
                if let Some((job, it)) = download.filter(|it| shared.map(|it| it.0) != Some(it.0)) {
                    self.doubt_download(job, it.downloader.caller);
                }
                shared
            }
            Join::Keyed { key, rules, .. } => self.find_keyed(request, key, rules, now)?,
        };
        let may_get_id = match self.role {
            Role::Sole => self.phase == Phase::Serving,
            Role::StandIn => false,
            Role::Node { .. } => true,
        };
        if let Some((job, how)) = shared {
            let permit = permit.or_else(|| self.permit(job, request));
            return Ok(Admitted {
                ticket: self.share(request, (job, how), permit, now),
                call: None,
                may_get_id: may_get_id && !matches!(how, Shares::Returned | Shares::Resume),
            });
        }

        let limits = *self.tables.limits(claim.route).unwrap_or(request.limits());
        let is_keyed = matches!(claim.join, Join::Keyed { .. });
        // A job whose time has come under a `rate` goes before this one, even if its timer is late.
        self.dispatch(now);
        let room = self.tables.room(&limits, is_keyed, !claim.runs_once(), now);
        if room != Room::Slot && !is_promised {
            if let Some(Tenant {
                id,
                max_queue: Some(most),
            }) = request.tenant()
                && self.tables.has_queued(claim.route, id, most)
            {
                return Err(Refusal::TenantQueueFull);
            }
            if room == Room::None {
                return Err(Refusal::QueueFull);
            }
        }
        self.note_write(&claim);
        let ticket = self.tables.next_ticket();
        let job = self.create_job(request.clone(), ticket, now);
        self.issue_ticket(request, ticket, job, Source::Call, now);
        match claim.join {
            Join::Read { key, .. } => self.tables.list(Name::Open(key), job),
            Join::Keyed { .. } => self.list_key(job),
            Join::Never => {}
        }
        if claim.needs_store() {
            self.store(job);
        }
        let mut call = None;
        if room == Room::Slot {
            self.tables
                .take_slot(&limits, AttemptId(ticket.0), job, now);
            call = Some(self.begin_attempt(job, AttemptId(ticket.0), now));
        } else {
            self.enqueue(job, now);
        }
        Ok(Admitted {
            ticket,
            call,
            may_get_id,
        })
    }

    /// Closes older reads on a write's path, and those from its address, to later requests.
    pub fn note_write(&mut self, claim: &Claim) {
        if claim.is_write {
            self.tables.note_write(claim.scopes);
        }
    }

    pub(super) fn find(&mut self, name: Name) -> Option<JobNumber> {
        self.tables.find(name).filter(|it| self.has_job(*it))
    }

    /// The result that a read with a `Range` is known to continue.
    fn find_ranged(
        &mut self,
        request: &R,
        download: Option<(JobNumber, Download)>,
        is_fresh_wanted: bool,
        now: Time,
    ) -> Option<(JobNumber, Shares, Permit)> {
        if is_fresh_wanted {
            return None;
        }
        match download.and_then(|it| Some((it.0, self.permit_to_resume(it, request)?))) {
            Some((job, permit)) => Some((job, Shares::Resume, permit)),
            None => (self.find_validated(request, now)).map(|(job, it)| (job, Shares::Cache, it)),
        }
    }

    fn find_open(&mut self, key: Fingerprint, now: Time) -> Option<(JobNumber, Shares)> {
        let number = self.find(Name::Open(key))?;
        let job = &self.jobs[&number];
        let is_full =
            matches!(self.role, Role::Node { .. }) && job.tickets.len() >= MOST_JOINED_ON_NODES;
        let is_joinable = !is_full
            && job.ending().is_none()
            && self.tables.is_current(number, job.claim.scopes)
            && self.tables.mark(key).is_none_or(|until| until <= now);
        is_joinable.then_some((number, Shares::Call))
    }

    fn find_keyed(
        &mut self,
        request: &R,
        key: Fingerprint,
        rules: KeyRules,
        now: Time,
    ) -> Result<Option<(JobNumber, Shares)>, Refusal> {
        match self.find_key(key, now) {
            Some((.., its))
                if its.is_known() && its.name == rules.name && its.identity != rules.identity =>
            {
                return Err(Refusal::KeyUncertain);
            }
            Some((job, its, _)) if request.has_content(its) => {
                return Ok(Some((job, Shares::Replay)));
            }
            Some(_) => return Err(Refusal::KeyMismatch),
            None => {}
        }
        let is_uncertain = self.tables.has_other_rules(rules)
            || (request.format_1_keys().into_iter())
                .any(|key| self.find_key(key, now).is_some_and(|it| !it.2.is_known()));
        match is_uncertain {
            true => Err(Refusal::KeyUncertain),
            false => Ok(None),
        }
    }

    /// The job that has an Idempotency-Key, with its request's content and the key's rules.
    pub(super) fn find_key(
        &mut self,
        key: Fingerprint,
        now: Time,
    ) -> Option<(JobNumber, Fingerprint, KeyRules)> {
        let number = self.find(Name::Key(key))?;
        let job = &self.jobs[&number];
        let has_expired = (job.ending()).is_some_and(|it| it.at + job.limits.result_ttl <= now);
        match job.claim.join {
            Join::Keyed { content, rules, .. } if !has_expired => Some((number, content, rules)),
            _ => None,
        }
    }

    /// A result that the client was sent back for, a cached one, or one that nobody collected.
    fn find_result(
        &mut self,
        request: &R,
        key: Fingerprint,
        is_fresh_wanted: bool,
        now: Time,
    ) -> Option<(JobNumber, Shares)> {
        let number = self.find(Name::Ready(key))?;
        let (limits, is_for_it) = (self.limits(number), self.permit(number, request).is_some());
        let job = self.jobs.get_mut(&number)?;
        let scopes = job.claim.scopes;
        let ending = job.ending_mut()?;
        if is_for_it && ending.expected_until().is_some_and(|until| now < until) {
            let expected = ending.expected.as_mut()?;
            expected.clients -= 1;
            self.tables.set_mark(expected.mark, None);
            return Some((number, Shares::Returned));
        }
        // A client that has seen newer data must never be shown this again.
        if is_fresh_wanted || !self.tables.is_current(number, scopes) {
            self.unlist(number);
            self.settle_job(number, now);
            return None;
        }
        if !is_for_it || !ending.is_reusable() {
            return None;
        }
        if now < ending.at + ending.cached_for(&limits) {
            return Some((number, Shares::Cache));
        }
        if ending.collected || now >= ending.at + RETRY_WINDOW.min(limits.result_ttl) {
            return None;
        }
        if ending.is_for_one()
            && let Some(&owner) = self.tickets_of(number).first()
        {
            let ticket = self.ticket(owner);
            if ticket.is_waiting(now) || ticket.request.is_none() || ticket.webhook().is_some() {
                return None;
            }
            self.split_off(owner, now);
        }
        self.job(number).ending_mut()?.collected = true;
        Some((number, Shares::Call))
    }

    /// `None` unless the job has a response that `request` may have.
    fn permit(&self, number: JobNumber, request: &R) -> Option<Permit> {
        let ending = self.jobs[&number].ending()?;
        let response = ending.outcome.as_ref().ok()?;
        ending.audience.permit(Claimant::Other(request, response))
    }

    fn share(
        &mut self,
        request: &R,
        (job, how): (JobNumber, Shares),
        permit: Option<Permit>,
        now: Time,
    ) -> TicketKey {
        let source = match how {
            Shares::Call | Shares::Returned => Source::Call,
            Shares::Cache => Source::Cache,
            Shares::Replay => Source::Replay,
            Shares::Resume => Source::Resume,
        };
        self.note_joined(job, request);
        let key = self.tables.next_ticket();
        let has_ended = self.job(job).ending().is_some();
        let ticket = self.issue_ticket(request, key, job, source, now);
        (ticket.permit, ticket.saves_call) = (permit, how != Shares::Returned);
        if has_ended {
            self.allow_resume(key, how == Shares::Resume);
            self.ticket(key).request = None;
        }
        self.settle_job(job, now);
        key
    }

    fn issue_ticket(
        &mut self,
        request: &R,
        key: TicketKey,
        job: JobNumber,
        source: Source,
        now: Time,
    ) -> &mut Ticket<R> {
        let ticket = Ticket {
            request: Some(request.clone()),
            visits_here: 1,
            _deposit: Some(request.deposit()),
            ..Ticket::new(job, source, now)
        };
        self.job(job).tickets.insert(key);
        self.tickets.entry(key).or_insert(Box::new(ticket))
    }

    /// The new job is dormant until it is started or queued.
    fn create_job(&mut self, request: R, sender: TicketKey, now: Time) -> JobNumber {
        let (number, claim) = (self.tables.next_job(), request.claim());
        let mut job = Box::new(Job::new(claim, request.limits().clone(), sender, now));
        (job._deposit, job.request) = (Some(request.deposit()), Some(request));
        self.insert_job(number, job);
        number
    }

    pub(super) fn insert_job(&mut self, number: JobNumber, job: Box<Job<R>>) {
        if let Join::Read { .. } = job.claim.join {
            self.tables.track_read(job.claim.scopes, true);
        }
        self.jobs.insert(number, job);
    }

    pub(super) fn list_key(&mut self, number: JobNumber) {
        if let Join::Keyed { key, rules, .. } = self.job(number).claim.join {
            self.job(number).is_listed = true;
            self.tables.list(Name::Key(key), number);
            self.tables.set_key_rules(rules, number, true);
        }
    }

    /// Moves a ticket out of its job, into a dormant one of its own.
    pub(super) fn split_off(&mut self, key: TicketKey, now: Time) -> JobNumber {
        let ticket = self.ticket(key);
        let (old, had_id) = (ticket.job, ticket.promise.is_some());
        let request = ticket.request.clone();
        let request = request.expect("a ticket keeps its request until its result is certain");
        self.job(old).tickets.remove(key);
        self.effects
            .woken
            .extend([Topic::Job(old), Topic::Ticket(key)]);
        let own = self.create_job(request, key, now);
        let (limits, is_stored) = (self.job(old).limits.clone(), had_id && self.is_stored(old));
        let job = self.job(own);
        job.tickets.insert(key);
        (job.limits, job.had_id) = (limits, had_id);
        job.written = is_stored.then_some(Written::Nothing);
        let ticket = self.ticket(key);
        (ticket.job, ticket.saves_call, ticket.permit) = (own, false, None);
        ticket.change_extras(|it| it.downloader = None);
        self.touch_job(own);
        self.touch_ticket(key);
        self.settle_ticket(key);
        own
    }
}
