//! Jobs that the upstream reaches from its side: to report progress, or to answer by callback.

use std::sync::Arc;

use super::records::State;
use super::{Attempt, Ledger, Role, Topic};
use crate::job::{Claim, Fingerprint, JobNumber, Name, Request, RouteId, Time, Work};

/// What an upstream calls a job. Neither is any ticket's id.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Tokens {
    /// Goes in the job's own URLs, and is all the credential that they need.
    pub url: Box<str>,
    /// For a vendor's fixed URL. It is short enough to guess, so it counts only with the secret.
    pub tracking: Option<Box<str>>,
}

#[derive(Clone, Copy, Debug)]
pub enum Token<'a> {
    Url(&'a str),
    Tracking(&'a str),
}

/// The job that an upstream has named by a token.
pub struct Callee<R: Request> {
    pub job: JobNumber,
    pub route: RouteId,
    /// For a job that had ended before a restart, whose route only its tickets know.
    pub chain: Option<R::Chain>,
    /// `None` once the job has ended.
    pub request: Option<R>,
    /// The job has no vendor, whose callbacks would count only with its secret.
    pub takes_own_callback: bool,
}

impl Token<'_> {
    /// One kind of token never finds a job by the other.
    pub fn name(self) -> Name {
        let (kind, text) = match self {
            Token::Url(text) => (b"u", text),
            Token::Tracking(text) => (b"t", text),
        };
        let hash = blake3::hash(&[kind, text.as_bytes()].concat());
        Name::Token(Fingerprint(std::array::from_fn(|at| hash.as_bytes()[at])))
    }
}

impl Tokens {
    pub(super) fn names(&self) -> impl Iterator<Item = Name> {
        let tracking = self.tracking.as_deref().map(Token::Tracking);
        let tokens = std::iter::once(Token::Url(&self.url)).chain(tracking);
        tokens.map(Token::name)
    }
}

impl<R: Request> Ledger<R> {
    pub fn callee(&mut self, token: Name) -> Option<Callee<R>> {
        let number = self.find(token)?;
        let job = &self.jobs[&number];
        let promise = |key| self.tickets.get(&key)?.promise.clone();
        let has_vendor = job.tokens.as_ref()?.tracking.is_some();
        job.started.map(|_| Callee {
            job: number,
            route: job.claim.route,
            chain: (job.tickets.loaded().find_map(promise)).map(|(_, chain)| chain),
            request: job.request.clone(),
            takes_own_callback: job.claim.work == Work::Callback && !has_vendor,
        })
    }

    /// The upstream has taken the job, and will call back. Its slot is free.
    pub fn acknowledge(&mut self, attempt: Attempt, claim: &Claim, now: Time) {
        if self.is_running(attempt) {
            self.await_callback(attempt.job, now);
        }
        self.free_slot(attempt.id, claim, now);
    }

    pub(super) fn await_callback(&mut self, number: JobNumber, now: Time) {
        let job = self.job(number);
        (job.state, job.attempt) = (State::Awaiting, None);
        self.touch_job(number);
        self.effects.woken.push(Topic::Job(number));
        self.settle_job(number, now);
    }

    /// Ends the job, even ahead of its acknowledgement. A repeat changes nothing.
    pub fn call_back(&mut self, token: Name, response: R::Response, now: Time) {
        match self.find(token).map(|it| (it, &self.jobs[&it].state)) {
            Some((number, State::Running { .. } | State::Awaiting)) => {
                self.end(number, Ok(response), None, now);
            }
            _ => self.effects.discarded.push(response),
        }
    }

    /// The tokens of a job that is about to be sent. It keeps them if it is sent again.
    pub(super) fn tokens(&mut self, number: JobNumber, request: &R) -> Option<Arc<Tokens>> {
        if self.role != Role::StandIn && self.job(number).tokens.is_none() {
            let is_free = |it: &Tokens| it.names().all(|name| self.tables.find(name).is_none());
            let tokens = std::iter::from_fn(|| request.mint_tokens()).find(is_free)?;
            self.job(number).tokens = Some(Arc::new(tokens));
            self.list_tokens(number);
        }
        self.job(number).tokens.clone()
    }

    pub(super) fn list_tokens(&mut self, number: JobNumber) {
        for name in self.jobs[&number].tokens.iter().flat_map(|it| it.names()) {
            self.tables.list(name, number);
        }
    }
}
