//! A stored job or ticket as a journal writes it, and gives it back.

use std::sync::Arc;

use super::records::State;
use super::{Download, Item, Ledger, Part, Phase, Source, Tokens, Webhook};
use crate::job::{
    Claim, Downloader, Failure, FailureKind, Id, JobNumber, JoinedIds, Request, Response,
    RouteLimits, TicketKey, Time,
};

pub enum Change<R: Request> {
    Job(JobRecord<R>),
    Ticket(TicketRecord<R>),
    Gone(Item),
}

#[derive(Clone)]
pub struct JobRecord<R: Request> {
    pub number: JobNumber,
    pub claim: Claim,
    pub sender: TicketKey,
    pub had_id: bool,
    pub crashes: u8,
    pub retries: u8,
    /// This and the next are set only while it is queued.
    pub not_before: Option<Time>,
    pub gives_up: Option<Time>,
    pub created: Time,
    pub started: Option<Time>,
    pub tokens: Option<Arc<Tokens>>,
    pub joined: Option<Box<JoinedIds>>,
    pub limits: Arc<RouteLimits>,
    pub state: Recorded<R>,
}

#[derive(Clone)]
pub enum Recorded<R: Request> {
    Dormant(R),
    Queued(R),
    Running(R),
    Awaiting(R),
    Ended {
        outcome: Result<R::Response, Failure>,
        at: Time,
        delivered: Option<Time>,
        is_delivered: bool,
        downloads: Vec<Download>,
    },
}

#[derive(Clone)]
pub struct TicketRecord<R: Request> {
    pub key: TicketKey,
    pub job: JobNumber,
    pub id: Id,
    pub chain: R::Chain,
    pub part: Option<Part>,
    /// Only while its job has not ended.
    pub request: Option<R>,
    /// What it has been given instead, for the store to see what of `chain` that still needs.
    pub response: Option<R::Response>,
    pub source: Source,
    pub is_bound: bool,
    pub created: Time,
    pub delivered: Option<Time>,
    pub downloader: Option<Box<Downloader>>,
    pub webhook: Option<Box<Webhook>>,
}

impl<R: Request> Ledger<R> {
    pub(super) fn change(&self, item: Item) -> Change<R> {
        let record = match item {
            Item::Job(number) => self.job_record(number).map(Change::Job),
            Item::Ticket(key) => self.ticket_record(key).map(Change::Ticket),
        };
        record.unwrap_or(Change::Gone(item))
    }

    fn job_record(&self, number: JobNumber) -> Option<JobRecord<R>> {
        let job = self.jobs.get(&number).filter(|it| it.written.is_some())?;
        let hands_back = self.phase == Phase::Exiting && job.claim.is_repeatable();
        let request = || job.request.clone();
        let state = match &job.state {
            State::Dormant => Recorded::Dormant(request()?),
            State::Queued { .. } => Recorded::Queued(request()?),
            State::Running { .. } if hands_back => Recorded::Queued(request()?),
            State::Running { .. } => Recorded::Running(request()?),
            State::Awaiting => Recorded::Awaiting(request()?),
            State::Ended(ending) => Recorded::Ended {
                outcome: match ending.response_is(Response::is_live) {
                    true => Err(FailureKind::Interrupted.into()),
                    false => ending.outcome.clone(),
                },
                at: ending.at,
                delivered: ending.delivered,
                is_delivered: ending.is_delivered,
                downloads: ending.downloads.clone(),
            },
        };
        Some(JobRecord {
            number,
            claim: job.claim,
            sender: job.sender,
            had_id: job.had_id,
            crashes: job.crashes,
            retries: job.retries,
            not_before: job.not_before(),
            gives_up: job.gives_up().filter(|_| job.is_queued()),
            created: job.created,
            started: job.started,
            tokens: job.tokens.clone(),
            joined: job.joined.clone(),
            limits: job.limits.clone(),
            state,
        })
    }

    fn ticket_record(&self, key: TicketKey) -> Option<TicketRecord<R>> {
        let ticket = self.tickets.get(&key)?;
        let (id, chain) = ticket
            .promise
            .clone()
            .filter(|_| self.is_stored(ticket.job))?;
        let job = &self.jobs[&ticket.job];
        Some(TicketRecord {
            key,
            job: ticket.job,
            id,
            chain,
            part: ticket.part(),
            request: ticket.request.clone().filter(|_| job.ending().is_none()),
            response: job.response().filter(|it| !it.is_live()).cloned(),
            source: ticket.source,
            is_bound: ticket.is_bound,
            created: ticket.created,
            delivered: ticket.delivered,
            downloader: ticket.downloader().map(Box::new),
            webhook: ticket.webhook().cloned().map(Box::new),
        })
    }
}

impl<R: Request> Change<R> {
    pub(super) fn item(&self) -> Item {
        match self {
            Change::Job(record) => Item::Job(record.number),
            Change::Ticket(record) => Item::Ticket(record.key),
            Change::Gone(item) => *item,
        }
    }
}
