//! Jobs and tickets, and the steps that change them.
//!
//! A step changes records and then *settles* them (see `expiry`), which works out their deadlines
//! and removes what nothing needs. What the outside must do about a step is left in [`Effects`].
//!
//! A store in memory keeps one ledger with every record. A shared store makes an empty one for each
//! step, which loads the records that the step touches. So a step begins with `has_job`,
//! `has_ticket` or `by_id`, and must allow for a record that another node has removed.

mod admit;
mod batch;
mod callback;
mod cancel;
mod census;
mod delivery;
mod download;
mod drain;
mod durable;
mod expiry;
mod finish;
mod queue;
mod records;
mod recovery;
mod requeue;
mod snapshot;
mod status;
mod visit;
mod webhook;

use std::sync::Arc;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use super::{
    AttemptId, Claim, Failure, Id, JobNumber, JoinedIds, Note, Request, RouteLimits, ServerId,
    Tables, TicketKey, Time, UpstreamId, WaiterId,
};

pub use admit::{Admitted, Refusal};
pub use batch::Part;
pub use callback::{Token, Tokens};
pub use census::Uncollected;
pub use delivery::Undelivered;
pub use download::Download;
pub use drain::{HandOver, Phase};
pub use durable::Clearance;
pub use finish::{Offer, StreamReason};
pub use records::{Deadlines, Job, Medium, Ticket};
pub use recovery::{Interruption, Recovered, RecoveredJob, RecoveredTicket};
pub use requeue::Setback;
pub use snapshot::{Change, JobRecord, Recorded, TicketRecord};
pub use status::{Progress, Stage, Status};
pub use visit::{Answer, Delivery, Source, TicketState};
pub use webhook::{WEBHOOK_LEASE, Webhook, WebhookAttempt, WebhookOutcome, WebhookState};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Item {
    Ticket(TicketKey),
    Job(JobNumber),
}

/// What a task can wait for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Topic {
    /// The ticket's outcome, or the fate of its id.
    Ticket(TicketKey),
    /// Any change to the job's status.
    Job(JobNumber),
    /// The attempt is to stop, or a client has come for its stream.
    Attempt(AttemptId),
    /// A job has left one of the upstream's queues.
    Queue(UpstreamId),
}

/// Which processes work on a ledger's jobs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// This process is the only one.
    Sole,
    /// This process serves what a shared store cannot take. Ids and tokens are looked up in the
    /// shared store, so it gives out none.
    StandIn,
    /// This process is one node, and `has_peers` if another is taking work.
    Node { has_peers: bool },
}

/// The rules are methods of `Ledger<R>`, to which a store's `Ledger<R, ItsTables>` coerces.
pub struct Ledger<R: Request, T: ?Sized = dyn Tables<R>> {
    pub jobs: HashMap<JobNumber, Box<Job<R>>>,
    pub tickets: HashMap<TicketKey, Box<Ticket<R>>>,
    pub effects: Effects<R>,
    pub phase: Phase,
    pub role: Role,
    /// The first request to arrive after shutdown began.
    first_late: TicketKey,
    journal: durable::Journal,
    pub tables: T,
}

pub struct Effects<R: Request> {
    /// The topics whose waiters should look again.
    pub woken: Vec<Topic>,
    /// Waiters to be woken by later steps.
    pub watching: Vec<(Topic, WaiterId)>,
    pub started: Vec<Started<R>>,
    pub ended: Vec<Report<R>>,
    /// The requests of jobs that have gone back to their queues, and why.
    pub requeued: Vec<(R, Setback)>,
    pub webhooks_due: Vec<WebhookAttempt>,
    /// For the history of jobs that have ended.
    pub notes: Vec<(JobNumber, Note)>,
    pub undelivered: Vec<Undelivered<R>>,
    /// Dropping these may close a file or free a slot, so it is left to the caller.
    pub discarded: Vec<R::Response>,
}

/// One try at a job. The ledger takes its result until another attempt has begun.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Attempt {
    pub id: AttemptId,
    pub job: JobNumber,
    /// The ticket whose request is sent.
    pub sender: TicketKey,
}

/// A call to make. It holds a slot until it is finished.
pub struct Started<R> {
    pub attempt: Attempt,
    pub request: R,
    pub tokens: Option<Arc<Tokens>>,
    pub server: Option<ServerId>,
    /// How many times `retry` has sent the job back to its queue.
    pub retries: u8,
}

/// How a job ended, for the operator.
#[derive(Clone)]
pub struct Report<R> {
    pub job: JobNumber,
    pub sender: TicketKey,
    pub claim: Claim,
    pub request: R,
    pub outcome: Result<u16, Failure>,
    pub response_bytes: Option<u64>,
    pub created: Time,
    pub started: Option<Time>,
    pub ended: Time,
    pub tickets: usize,
    pub joined: JoinedIds,
    pub is_notable: bool,
    /// `None` for a batch's part, whose outcome goes into the batch's.
    pub is_delivered: Option<bool>,
    pub has_webhook: bool,
    /// The end was reported before, and this is only for history.
    pub is_repeated: bool,
}

impl<R: Request> Default for Effects<R> {
    fn default() -> Self {
        Effects {
            woken: Vec::new(),
            watching: Vec::new(),
            started: Vec::new(),
            ended: Vec::new(),
            requeued: Vec::new(),
            webhooks_due: Vec::new(),
            notes: Vec::new(),
            undelivered: Vec::new(),
            discarded: Vec::new(),
        }
    }
}

impl<R: Request, T: Tables<R> + 'static> Ledger<R, T> {
    pub fn new(tables: T, role: Role) -> Self {
        Ledger {
            jobs: HashMap::default(),
            tickets: HashMap::default(),
            effects: Effects::default(),
            phase: Phase::Serving,
            role,
            first_late: TicketKey(u64::MAX),
            journal: durable::Journal::default(),
            tables,
        }
    }

    pub fn rules(&mut self) -> &mut Ledger<R> {
        self
    }

    /// What the steps since the last call left to do, if anything.
    pub fn take_effects(&mut self) -> Option<Effects<R>> {
        let effects = &self.effects;
        let none = effects.woken.is_empty()
            && effects.watching.is_empty()
            && effects.started.is_empty()
            && effects.ended.is_empty()
            && effects.requeued.is_empty()
            && effects.webhooks_due.is_empty()
            && effects.notes.is_empty()
            && effects.undelivered.is_empty()
            && effects.discarded.is_empty();
        (!none).then(|| std::mem::take(&mut self.effects))
    }
}

impl<R: Request> Ledger<R> {
    /// Has `waiter` woken by the next step that touches `topic`.
    pub fn watch(&mut self, topic: Topic, waiter: WaiterId) {
        self.effects.watching.push((topic, waiter));
    }

    pub fn has_job(&mut self, number: JobNumber) -> bool {
        self.jobs.contains_key(&number) || {
            let loaded = self.tables.load_job(number);
            loaded.is_some_and(|job| self.jobs.insert(number, job).is_none())
        }
    }

    /// A ticket is loaded together with its job.
    pub fn has_ticket(&mut self, key: TicketKey) -> bool {
        if self.tickets.contains_key(&key) {
            return true;
        }
        let loaded = self.tables.load_ticket(key);
        let Some(ticket) = loaded.filter(|it| self.has_job(it.job)) else {
            return false;
        };
        self.job(ticket.job).tickets.note_loaded(key);
        self.tickets.insert(key, ticket);
        true
    }

    /// The ticket that an id leads to, unless that has expired.
    fn by_id(&mut self, id: Id, now: Time) -> Option<TicketKey> {
        let key = self.tables.find_id(id).filter(|it| self.has_ticket(*it))?;
        let ticket = &self.tickets[&key];
        let expires = match ticket.webhook() {
            Some(_) => self.cookie_expires(key),
            None => ticket.deadlines.due,
        };
        (ticket.id() == Some(id) && expires.is_none_or(|it| now < it)).then_some(key)
    }

    /// All of a job's tickets, oldest first.
    fn tickets_of(&mut self, number: JobNumber) -> Vec<TicketKey> {
        if !self.job(number).tickets.is_loaded() {
            for key in self.tables.stored_tickets(number) {
                self.has_ticket(key);
            }
        }
        self.job(number).tickets.loaded().collect()
    }

    /// The settings of a job's route now, or else those that the job was admitted under.
    fn limits(&self, number: JobNumber) -> RouteLimits {
        let job = &self.jobs[&number];
        *self.tables.limits(job.claim.route).unwrap_or(&job.limits)
    }

    fn job(&mut self, number: JobNumber) -> &mut Job<R> {
        let job = self.jobs.get_mut(&number);
        job.expect("the step has found this job")
    }

    fn ticket(&mut self, key: TicketKey) -> &mut Ticket<R> {
        let ticket = self.tickets.get_mut(&key);
        ticket.expect("the step has found this ticket")
    }
}
