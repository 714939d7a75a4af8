//! What each store implements. The rules are the same for all, and call only this.
//!
//! The methods find, list and count, and decide nothing. A store that is not in this process may
//! answer with a guess, as long as it throws the step away and runs it again if the guess was wrong.

use std::time::Duration;

use super::{
    AttemptId, Deadlines, Fingerprint, Id, Item, Job, JobNumber, KeyRules, QueueReason, Request,
    RouteId, RouteLimits, Scope, ServerId, TenantId, Ticket, TicketKey, Time,
};

/// Something by which a later request finds a job.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Name {
    /// A read that is queued or running, and may be joined.
    Open(Fingerprint),
    /// A read that has ended, and may be picked up or reused.
    Ready(Fingerprint),
    /// An Idempotency-Key.
    Key(Fingerprint),
    /// What an upstream calls the job.
    Token(Fingerprint),
    /// A caller's download that has begun and not ended.
    Download(Fingerprint),
}

/// Where a new job of a route would go.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Room {
    Slot,
    Queue,
    /// The queue is at `max_queue`.
    None,
}

/// Whether a job was sent in a step that the store has since lost.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Doubt {
    None,
    /// The nodes are still being asked.
    Unresolved,
    /// Nobody is left who could say.
    Unresolvable,
}

pub trait Tables<R: Request> {
    /// A record that the ledger does not have. A store in memory gives the ledger all it has.
    fn load_job(&mut self, _: JobNumber) -> Option<Box<Job<R>>> {
        None
    }
    fn load_ticket(&mut self, _: TicketKey) -> Option<Box<Ticket<R>>> {
        None
    }
    /// The tickets of a job that has some which are not loaded.
    fn stored_tickets(&mut self, _: JobNumber) -> Vec<TicketKey> {
        Vec::new()
    }
    fn doubt(&mut self, _: JobNumber) -> Doubt {
        Doubt::None
    }

    fn next_job(&mut self) -> JobNumber;
    fn next_ticket(&mut self) -> TicketKey;
    /// A route's settings now, if this process has the route.
    fn limits(&self, route: RouteId) -> Option<&RouteLimits>;
    /// Moves a record from the deadlines in `old` to those in `new`.
    fn schedule(&mut self, item: Item, old: &Deadlines, new: &Deadlines);

    fn find(&mut self, name: Name) -> Option<JobNumber>;
    fn list(&mut self, name: Name, job: JobNumber);
    /// Leaves the name alone if a newer job has it.
    fn unlist(&mut self, name: Name, job: JobNumber);

    /// False if no [`Name::Download`] is listed, which spares each read a digest.
    fn may_have_downloads(&self) -> bool {
        true
    }

    fn find_id(&mut self, id: Id) -> Option<TicketKey>;
    fn set_id(&mut self, id: Id, ticket: Option<TicketKey>);

    /// Whether a key with the name in `rules` is listed under other rules.
    fn has_other_rules(&mut self, rules: KeyRules) -> bool;
    fn set_key_rules(&mut self, rules: KeyRules, job: JobNumber, is_listed: bool);

    /// When a mark ends. A store may forget marks early.
    fn mark(&mut self, key: Fingerprint) -> Option<Time>;
    fn set_mark(&mut self, key: Fingerprint, until: Option<Time>);

    /// Says that a read in these scopes has come or gone.
    fn track_read(&mut self, scopes: [Scope; 2], is_tracked: bool);
    fn note_write(&mut self, scopes: [Scope; 2]);
    /// Whether no write in `scopes` has been noted since `read` was created.
    fn is_current(&mut self, read: JobNumber, scopes: [Scope; 2]) -> bool;

    /// A batch's tickets, oldest first.
    fn parts(&mut self, batch: JobNumber) -> Vec<TicketKey>;
    fn set_part(&mut self, batch: JobNumber, ticket: TicketKey, is_listed: bool);

    /// Adds to the counts of outcomes that one kind of client has not come for.
    fn count_uncollected(&mut self, family: &str, waiting: i64, expired: i64);

    /// `may_overtake` is set for a job that can do no harm by running before older ones. While every
    /// server is down, a job with none of its route before it still gets a slot, to try for itself.
    fn room(&mut self, limits: &RouteLimits, is_keyed: bool, may_overtake: bool, now: Time)
    -> Room;
    /// Whether at least `count` of a tenant's jobs are in the route's queue.
    fn has_queued(&mut self, route: RouteId, tenant: TenantId, count: usize) -> bool;
    fn take_slot(&mut self, limits: &RouteLimits, attempt: AttemptId, job: JobNumber, now: Time);
    /// The server that came with an attempt's slot. A shared store chooses that only after the step.
    fn server_of(&self, _: AttemptId) -> Option<ServerId> {
        None
    }
    /// For an attempt that sent nothing, and still has its slot. It no longer counts against its upstream's rate, unless a later
    /// one has begun.
    fn refund_start(&mut self, attempt: AttemptId);
    /// Also ends any request to abort the attempt. Freeing a slot twice changes nothing.
    fn free_slot(&mut self, attempt: AttemptId);
    /// Asks whoever makes the attempt's call to stop.
    fn abort(&mut self, attempt: AttemptId);
    /// Whether this process has the attempt's slot.
    fn has_slot(&mut self, attempt: AttemptId) -> bool;

    /// Jobs leave a queue in the order of their `arrival`, except that tenants take turns.
    fn enqueue(
        &mut self,
        limits: &RouteLimits,
        arrival: TicketKey,
        job: JobNumber,
        tenant: Option<TenantId>,
    );
    fn dequeue(&mut self, limits: &RouteLimits, arrival: TicketKey, job: JobNumber);
    /// Takes a job that there is room for out of its queue, and gives it a slot. A shared store
    /// does that after the step instead, and has the chosen node call `Ledger::start`.
    fn next_attempt(&mut self, now: Time) -> Option<(AttemptId, JobNumber)>;
    /// Other routes are in the way only while the upstream itself has no room.
    fn ahead_of(&mut self, limits: &RouteLimits, arrival: TicketKey, job: JobNumber) -> usize;
    fn queue_reason(&mut self, limits: &RouteLimits) -> QueueReason;
    /// The jobs that have the route's slots if those are all taken, and otherwise its upstream's. It is
    /// empty if they are more than [`super::MOST_BLOCKING`].
    fn blocking(&mut self, limits: &RouteLimits) -> Vec<JobNumber>;

    fn note_duration(&mut self, route: RouteId, duration: Duration);
    /// How long the route's latest jobs took.
    fn durations(&mut self, route: RouteId) -> Vec<Duration>;
}
