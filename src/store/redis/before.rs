//! The records as a run of a step found them, kept so that its changes can be worked out.

use std::sync::Arc;

use bytes::Bytes;

use super::NodeId;
use super::cache::StoredJob;
use super::record::{Job, Ticket, Visitors};
use crate::job::{AttemptId, JobNumber, JobState, Join, TicketKey, Time};
use crate::message::{Request, Response};

/// A job as the run found it. The default is one that does not exist.
#[derive(Default)]
pub struct JobBefore {
    /// The decoded job, until the ledger takes it.
    pub unclaimed: Option<Box<Job>>,
    pub request: Option<Arc<Request>>,
    /// A ticket to fetch again with the job, if that has changed.
    pub ticket: Option<TicketKey>,
    pub needs_all_tickets: bool,
    /// The cache lacks some of what the run needed of this job.
    pub is_wanting: bool,
    /// The job exists, and its record could be read.
    pub is_sound: bool,
    pub version: String,
    pub record: Bytes,
    pub message: Bytes,
    pub response: Option<Arc<Response>>,
    pub watchers: Vec<NodeId>,
    pub attempt: Option<AttemptId>,
    pub timer: Option<Timer>,
    pub listed_as: Option<HistoryState>,
}

/// A ticket as the run found it. The default is a new one.
#[derive(Default)]
pub struct TicketBefore {
    pub job: Option<JobNumber>,
    pub stored: Bytes,
    pub visitors: Visitors,
    pub request: Option<Arc<Request>>,
    pub timer: Option<Timer>,
}

/// The sorted set in which a record's deadline is listed, and the deadline.
pub type Timer = (&'static str, Time);
/// What history shows of an unfinished job that can change. The last is the length of its joined ids.
pub type HistoryState = (JobState, Time, Option<Time>, usize);

impl JobBefore {
    pub fn new(stored: &StoredJob, decoded: Option<(Box<Job>, Vec<NodeId>)>) -> JobBefore {
        let (job, watchers) = decoded.unzip();
        JobBefore {
            version: stored.version.clone(),
            record: stored.record.clone(),
            message: stored.message.clone(),
            watchers: watchers.unwrap_or_default(),
            request: job.as_ref().and_then(|it| it.request.clone()),
            response: job.as_ref().and_then(|it| it.response().cloned()),
            attempt: job.as_ref().and_then(|it| it.attempt),
            timer: job.as_deref().and_then(job_timer),
            listed_as: job.as_deref().and_then(history_state),
            is_sound: job.is_some(),
            unclaimed: job,
            ..JobBefore::default()
        }
    }
}

impl TicketBefore {
    pub fn new(stored: Bytes, ticket: &Ticket, visitors: Visitors) -> TicketBefore {
        TicketBefore {
            job: Some(ticket.job),
            stored,
            visitors,
            request: ticket.request.clone(),
            timer: ticket_timer(ticket),
        }
    }
}

/// Only the deadlines in `deadlines` go by a route's settings, and so are looked at again after a reload.
pub fn job_timer(job: &Job) -> Option<Timer> {
    let is_fixed = job.ending().is_some() && !matches!(job.claim.join, Join::Read { .. });
    Some((
        if is_fixed { "expiry" } else { "deadlines" },
        job.deadlines.due?,
    ))
}

pub fn ticket_timer(ticket: &Ticket) -> Option<Timer> {
    Some(("expiry", ticket.deadlines.due?))
}

pub fn history_state(job: &Job) -> Option<HistoryState> {
    let is_listed = job.is_notable() && job.ending().is_none();
    let joined = job.joined.as_ref().map_or(0, |it| it.0.len());
    is_listed.then(|| (job.public_state(), job.created, job.started, joined))
}
