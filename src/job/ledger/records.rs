//! What is kept for a job and for a ticket.
//!
//! A shared store keeps these as they are serialized here, field by field in order. So their order
//! is part of its format. The store itself sees to the fields that are skipped.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Download, Part, Progress, Source, Tokens, Webhook};
use crate::job::audience::{Audience, Downloader};
use crate::job::{
    AttemptId, Claim, Failure, FailureKind, Fingerprint, Id, JobNumber, JobState, JoinedIds,
    Permit, RETURN_GRACE, Request, Response, RouteLimits, Sharing, TicketKey, Time,
};

#[derive(Serialize, Deserialize)]
#[serde(bound = "")]
pub struct Job<R: Request> {
    pub claim: Claim,
    /// Its route's settings on admission. Their `result_ttl` holds whatever the config says later.
    pub limits: Arc<RouteLimits>,
    pub state: State<R::Response>,
    /// Kept until the job has ended.
    #[serde(skip)]
    pub request: Option<R>,
    pub tickets: Tickets,
    /// The ticket whose request is sent, and the job's place in the queue. It may have left.
    pub sender: TicketKey,
    /// The attempt whose result is still wanted. After a crash that may be one which was given up.
    pub attempt: Option<AttemptId>,
    pub had_id: bool,
    /// Later requests can find the job by its Idempotency-Key, or as a ready result.
    pub is_listed: bool,
    /// A store has lost a step in which the job may have been sent.
    pub is_suspect: bool,
    /// How many times its process or its server stopped while it ran.
    pub crashes: u8,
    /// How many times `retry` has sent it back to its queue.
    pub retries: u8,
    /// It has had to queue, so it waits out an upstream that is down.
    pub has_waited: bool,
    /// This and the next are boxed, since few jobs have one, and a job of over 256 bytes takes 320.
    pub rerun: Option<Box<Rerun>>,
    pub joined: Option<Box<JoinedIds>>,
    pub created: Time,
    /// Also set while it waits to run again.
    pub started: Option<Time>,
    pub tokens: Option<Arc<Tokens>>,
    pub progress: Option<Arc<Progress>>,
    pub deadlines: Deadlines,
    /// `None` unless a journal has the job, or is about to.
    #[serde(skip)]
    pub written: Option<Written>,
    #[serde(skip)]
    pub _deposit: Option<R::Deposit>,
}

#[derive(Serialize, Deserialize)]
#[serde(bound = "")]
pub enum State<S> {
    /// Owed to a client that went away, and queued when that comes back.
    Dormant,
    Queued {
        /// When its last ticket left.
        abandoned: Option<Time>,
    },
    Running {
        /// Its response is a stream, which waits for a client to come.
        is_offered: bool,
    },
    /// Acknowledged, and waiting for its callback.
    Awaiting,
    Ended(Box<Ending<S>>),
}

/// The wait of a job that has run, and is to run again.
#[derive(Serialize, Deserialize)]
pub struct Rerun {
    /// When it is given up in the queue, in place of `queue_timeout` after its arrival.
    pub gives_up: Time,
    /// Set while it waits for a retry's backoff. It has no place in its queue until then.
    pub not_before: Option<Time>,
}

/// What a journal last took of a job.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Written {
    Nothing,
    Queued,
    Running,
    Ended,
}

#[derive(Serialize, Deserialize)]
#[serde(bound = "")]
pub struct Ending<S> {
    #[serde(skip, default = "lost")]
    pub outcome: Result<S, Failure>,
    pub at: Time,
    pub audience: Audience,
    /// Some client has begun to receive the outcome.
    pub collected: bool,
    /// How long the response itself allows a cache to reuse it.
    pub fresh_for: Option<Duration>,
    pub expected: Option<Box<Expected>>,
    /// When the result of an Idempotency-Key was first written to its last byte.
    pub delivered: Option<Time>,
    /// Some client has had the outcome. This is kept only for a job that is in history.
    pub is_delivered: bool,
    pub downloads: Vec<Download>,
}

/// The clients that were sent back to the original URL for a response.
#[derive(Serialize, Deserialize)]
pub struct Expected {
    pub clients: u32,
    pub until: Time,
    /// The mark of the last of them.
    pub mark: Fingerprint,
}

/// A job's tickets. Most jobs have one, which needs no allocation. Only their number is serialized.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(from = "usize", into = "usize")]
pub struct Tickets {
    oldest: Option<TicketKey>,
    /// Boxed, so that a job stays within 256 bytes.
    #[expect(clippy::box_collection)]
    others: Option<Box<BTreeSet<TicketKey>>>,
    /// How many more a shared store has.
    unloaded: u32,
}

#[derive(Serialize, Deserialize)]
#[serde(bound = "")]
pub struct Ticket<R: Request> {
    pub job: JobNumber,
    /// Kept while the ticket could still need a call of its own, or a report that its write was not delivered.
    #[serde(skip)]
    pub request: Option<R>,
    #[serde(skip)]
    pub promise: Option<(Id, R::Chain)>,
    /// Set once its job has a response.
    pub permit: Option<Permit>,
    pub source: Source,
    /// It shares a call that another ticket caused, and has not had the result yet.
    pub saves_call: bool,
    /// Its browser has shown its cookie, so the id alone no longer fetches the result.
    pub is_bound: bool,
    pub pickup: Pickup,
    /// Its client is reading a redirect that trickles, and can have the outcome only on its next visit.
    pub is_redirected: bool,
    /// Boxed, since few tickets have any, and a ticket of over 128 bytes takes 160.
    pub extras: Option<Box<Extras>>,
    /// `result_ttl` counts from this, if it is after the job's end.
    pub created: Time,
    /// Requests that wait on this ticket now, in this process and on other nodes.
    #[serde(skip)]
    pub visits_here: u32,
    #[serde(skip)]
    pub visits_elsewhere: u32,
    /// When its client was last told to come back; `None` if it hung up instead.
    pub sent_away: Option<Time>,
    pub delivered: Option<Time>,
    pub deadlines: Deadlines,
    /// A journal has its id.
    #[serde(skip)]
    pub is_written: bool,
    #[serde(skip)]
    pub _deposit: Option<R::Deposit>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Extras {
    /// Set if the ticket's client is a batch.
    pub part: Option<Part>,
    /// Set while the ticket has a result that is not delivered, and whose download could be resumed.
    pub downloader: Option<Box<Downloader>>,
    /// Set until it is delivered or given up.
    pub webhook: Option<Box<Webhook>>,
}

/// Whether a ticket's client has come for its outcome.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Pickup {
    NotDue,
    Due,
    Done,
    Missed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Medium {
    Memory,
    Disk,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Deadlines {
    /// When the record must be settled again.
    pub due: Option<Time>,
    /// From when it may be evicted, and where its result's body is.
    pub spare: Option<(Time, Medium)>,
}

fn lost<S>() -> Result<S, Failure> {
    Err(FailureKind::Lost.into())
}

impl<R: Request> Job<R> {
    /// A dormant job with no request and no ticket.
    pub(super) fn new(
        claim: Claim,
        limits: Arc<RouteLimits>,
        sender: TicketKey,
        now: Time,
    ) -> Self {
        Job {
            claim,
            limits,
            state: State::Dormant,
            request: None,
            tickets: Tickets::default(),
            sender,
            attempt: None,
            had_id: false,
            is_listed: false,
            is_suspect: false,
            crashes: 0,
            retries: 0,
            has_waited: false,
            rerun: None,
            joined: None,
            created: now,
            started: None,
            tokens: None,
            progress: None,
            deadlines: Deadlines::default(),
            written: None,
            _deposit: None,
        }
    }

    pub fn ending(&self) -> Option<&Ending<R::Response>> {
        match &self.state {
            State::Ended(ending) => Some(ending),
            _ => None,
        }
    }

    pub fn ending_mut(&mut self) -> Option<&mut Ending<R::Response>> {
        match &mut self.state {
            State::Ended(ending) => Some(ending),
            _ => None,
        }
    }

    pub fn response(&self) -> Option<&R::Response> {
        self.ending()?.outcome.as_ref().ok()
    }

    pub fn is_running(&self) -> bool {
        matches!(self.state, State::Running { .. })
    }

    pub fn is_queued(&self) -> bool {
        matches!(self.state, State::Queued { .. })
    }

    pub fn not_before(&self) -> Option<Time> {
        self.rerun.as_ref()?.not_before.filter(|_| self.is_queued())
    }

    pub fn gives_up(&self) -> Option<Time> {
        self.rerun.as_ref().map(|it| it.gives_up)
    }

    /// Whether history lists the job however it ends: it has had an id, a key or a callback.
    pub fn is_notable(&self) -> bool {
        self.had_id || self.claim.needs_store()
    }

    pub fn public_state(&self) -> JobState {
        match &self.state {
            State::Dormant | State::Queued { .. } => JobState::Queued,
            State::Running { .. } => JobState::Running,
            State::Awaiting => JobState::AwaitingCallback,
            State::Ended(ending) => JobState::of(&ending.outcome),
        }
    }
}

impl<S> State<S> {
    pub(super) const QUEUED: Self = State::Queued { abandoned: None };
}

impl Rerun {
    pub(super) fn new(not_before: Option<Time>, gives_up: Time) -> Box<Rerun> {
        Box::new(Rerun {
            gives_up,
            not_before,
        })
    }
}

impl<S: Response> Ending<S> {
    pub fn new(outcome: Result<S, Failure>, audience: Audience, at: Time) -> Self {
        Ending {
            outcome,
            at,
            audience,
            collected: false,
            fresh_for: None,
            expected: None,
            downloads: Vec::new(),
            is_delivered: false,
            delivered: None,
        }
    }

    pub fn response_is(&self, test: impl FnOnce(&S) -> bool) -> bool {
        self.outcome.as_ref().is_ok_and(test)
    }

    /// Whether only one of the reads that share the job can have the response.
    pub fn is_for_one(&self) -> bool {
        self.audience.sharing() == Some(Sharing::One)
    }

    pub fn cached_for(&self, limits: &RouteLimits) -> Duration {
        match self.fresh_for {
            _ if self.audience.sharing() != Some(Sharing::Cacheable) => Duration::ZERO,
            Some(fresh_for) if !limits.cache_force => fresh_for.min(limits.cache_ttl),
            _ => limits.cache_ttl,
        }
    }

    /// Until when a client that was sent back to the original URL may come for the response.
    pub fn expected_until(&self) -> Option<Time> {
        let expected = self.expected.as_ref().filter(|it| it.clients > 0);
        expected.map(|it| it.until)
    }

    /// Whether a read that did not join could be given this response.
    pub fn is_reusable(&self) -> bool {
        self.response_is(|it| (200..300).contains(&it.status()) && !it.is_live())
    }
}

impl Tickets {
    pub fn len(&self) -> usize {
        let others = self.others.as_ref().map_or(0, |it| it.len());
        usize::from(self.oldest.is_some()) + others + self.unloaded as usize
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn is_loaded(&self) -> bool {
        self.unloaded == 0
    }

    /// Oldest first.
    pub fn loaded(&self) -> impl Iterator<Item = TicketKey> {
        let others = self.others.iter().flat_map(|it| it.iter().copied());
        self.oldest.into_iter().chain(others)
    }

    pub(super) fn insert(&mut self, key: TicketKey) {
        match &mut self.oldest {
            None => self.oldest = Some(key),
            Some(oldest) => {
                self.others.get_or_insert_default().insert(key.max(*oldest));
                *oldest = key.min(*oldest);
            }
        }
    }

    pub(super) fn remove(&mut self, key: TicketKey) {
        match self.oldest == Some(key) {
            true => self.oldest = self.others.as_mut().and_then(|it| it.pop_first()),
            false => drop(self.others.as_mut().map(|it| it.remove(&key))),
        }
    }

    pub(super) fn note_loaded(&mut self, key: TicketKey) {
        self.unloaded = self.unloaded.saturating_sub(1);
        self.insert(key);
    }
}

impl From<usize> for Tickets {
    fn from(unloaded: usize) -> Tickets {
        Tickets {
            unloaded: unloaded.try_into().unwrap_or(u32::MAX),
            ..Tickets::default()
        }
    }
}

impl From<Tickets> for usize {
    fn from(tickets: Tickets) -> usize {
        tickets.len()
    }
}

impl<R: Request> Ticket<R> {
    /// A ticket with no request, id or visit.
    pub(super) fn new(job: JobNumber, source: Source, now: Time) -> Self {
        Ticket {
            job,
            request: None,
            promise: None,
            permit: None,
            source,
            saves_call: false,
            is_bound: false,
            pickup: Pickup::NotDue,
            is_redirected: false,
            extras: None,
            created: now,
            visits_here: 0,
            visits_elsewhere: 0,
            sent_away: None,
            delivered: None,
            deadlines: Deadlines::default(),
            is_written: false,
            _deposit: None,
        }
    }

    pub fn id(&self) -> Option<Id> {
        self.promise.as_ref().map(|(id, _)| *id)
    }

    pub fn is_visited(&self) -> bool {
        self.visits_here + self.visits_elsewhere > 0
    }

    pub fn is_waiting(&self, now: Time) -> bool {
        self.is_visited() || self.sent_away.is_some_and(|at| now < at + RETURN_GRACE)
    }

    pub fn part(&self) -> Option<Part> {
        self.extras.as_ref()?.part
    }

    pub fn downloader(&self) -> Option<Downloader> {
        self.extras.as_ref()?.downloader.as_deref().copied()
    }

    pub fn webhook(&self) -> Option<&Webhook> {
        self.extras.as_ref()?.webhook.as_deref()
    }

    pub fn change_extras(&mut self, change: impl FnOnce(&mut Extras)) {
        let mut extras = self.extras.take().map(|it| *it).unwrap_or_default();
        change(&mut extras);
        if extras.part.is_some() || extras.downloader.is_some() || extras.webhook.is_some() {
            self.extras = Some(Box::new(extras));
        }
    }

    pub fn has_hung_up(&self) -> bool {
        !self.is_visited() && self.sent_away.is_none() && self.webhook().is_none()
    }

    /// Whether it has the id of a browser's page load.
    pub fn is_page(&self) -> bool {
        self.id().is_some_and(Id::is_navigation)
    }
}
